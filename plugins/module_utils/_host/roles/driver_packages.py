"""This module finds a matching set of driver packages."""

from __future__ import annotations

from collections.abc import Sequence

from ..base import HostError
from ..commands import which
from ..packages.base import Package, PackageManager, Repository, Transaction, normalize_url
from . import catalogue, kernel, lock, repositories
from .catalogue import NVIDIA
from .platforms import KEYS, NVIDIA_REPOSITORIES
from .selection import Choice, DriverSelection, newest
from .variables import Driver

REPOSITORY, EPEL = "gpufleet-nvidia-driver", "gpufleet-epel-dkms"
_KERNEL_MATCH = "kernel-devel-matched"


class DriverPackages:
    def __init__(self, selection: DriverSelection, manager: PackageManager, params: Driver) -> None:
        self.selection, self.manager, self.platform = selection, manager, selection.platform
        self._mirror, self._key, self._epel = params.repository, params.repository_key, params.epel_repository
        self.url = (self._mirror or self.platform.nvidia_repository) if selection.source == NVIDIA else None

    def choose(self) -> Choice:
        """Return the driver to install, with its build tools. Query the repositories only if something is missing."""
        selection, manager = self.selection, self.manager
        lacks_module = not selection.facts["driver"]["on_disk"]
        has_moved = self._mirror and repositories.has_moved(manager, REPOSITORY, self._mirror)
        lacks_headers = not kernel.has_headers(self.platform.kernel)
        if selection.is_satisfied and not (has_moved or manager.lock_tools() or (lacks_module and lacks_headers)):
            return Choice(selection.current, Transaction())
        self.load_repositories(self._repository())
        tools = [*catalogue.header_names(self.platform), *self._header_metapackages(), *manager.lock_tools(), "dkms"]
        if manager.is_rpm:
            tools.append(_KERNEL_MATCH)
        available = manager.available_packages({*selection.package_names(), *tools})
        try:
            choice = selection.choose(available, self._is_from_source)
            extra_packages = [self._lock_tool(name, available) for name in manager.lock_tools()]
            if choice.replaces_modules or lacks_module:
                if lacks_headers:
                    extra_packages += self._headers(available)
                extra_packages += self._headers_for_later_kernels(available) + self._kernel_match(available)
                self._provide_dkms(available)
        except HostError as error:
            raise repositories.error_with_refresh_errors(manager, str(error)) from error
        return choice._replace(
            transaction=Transaction([*choice.transaction.install, *extra_packages], choice.transaction.remove)
        )

    def load_repositories(self, added: Sequence[Repository] = ()) -> None:
        self.manager.load_repositories(added, lock.lockable(self.manager, self.selection.installed))

    def _repository(self) -> list[Repository]:
        if self.selection.source != NVIDIA:
            return []
        key_name = self.platform.key_name
        if not self.url or not (self._key or key_name or self.manager.is_configured(self.url, REPOSITORY)):
            raise HostError(
                f"{self.platform.title} on {self.platform.machine} is not supported. "
                f"The supported systems are {', '.join(KEYS)}, on x86_64 or arm64. "
                "To try it anyway, set driver_repository and driver_repository_key."
            )
        return repositories.repositories_to_add(
            self.manager, REPOSITORY, self.url, self._key or f"{self.url}/{key_name}"
        )

    def _is_from_source(self, package: Package) -> bool:
        if self.url:
            return package.origin == normalize_url(self.url)
        # Only Debian and Ubuntu build packages of their own, and those must not be mixed with NVIDIA's.
        is_from_mirror = bool(self._mirror) and package.origin == normalize_url(self._mirror)
        is_from_nvidia = NVIDIA_REPOSITORIES in package.origin or is_from_mirror
        return self.manager.is_rpm or not is_from_nvidia

    def _headers(self, available: Sequence[Package]) -> list[Package]:
        names = catalogue.header_names(self.platform)
        matching = [
            package
            for package in available
            if package.name in names and catalogue.matches_running_kernel(self.platform, package)
        ]
        if not matching:
            raise HostError(
                f"The headers of the running kernel, {self.platform.kernel}, are not available as {names[0]}. "
                "Mirrors drop old headers. Upgrade the kernel and reboot, or install the headers by hand."
            )
        return matching[:1]

    def _kernel_match(self, available: Sequence[Package]) -> list[Package]:
        """Return kernel-devel-matched for the running kernel.

        DKMS requires this package, and its newest version would pull in a new kernel.
        """
        matches = [] if which("dkms") else [package for package in available if package.name == _KERNEL_MATCH]
        return [package for package in matches if catalogue.matches_running_kernel(self.platform, package)][:1]

    def _header_metapackages(self) -> list[str]:
        """Return the missing metapackages for headers, without which the next kernel would boot without a driver."""
        if self.manager.is_rpm:
            return []
        names = {package.name for package in self.selection.installed}
        images = [name for name in names if name.startswith("linux-image-") and name[len("linux-image-")].isalpha()]
        return sorted({name.replace("-image-", "-headers-") for name in images if "unsigned" not in name} - names)

    def _headers_for_later_kernels(self, available: Sequence[Package]) -> list[Package]:
        names = self._header_metapackages()
        return list(filter(None, (newest(package for package in available if package.name == name) for name in names)))

    def _provide_dkms(self, available: Sequence[Package]) -> None:
        """Add EPEL, for DKMS only, on a Red Hat family host that has no other source of it.

        The driver's packages depend on DKMS.
        """
        if (
            self.platform.family == "rhel"
            and not which("dkms")
            and not any(package.name == "dkms" for package in available)
        ):
            release, machine = self.platform.release, self.platform.machine
            url, key = f"{self._epel}/{release}/Everything/{machine}", f"{self._epel}/RPM-GPG-KEY-EPEL-{release}"
            epel = repositories.repositories_to_add(self.manager, EPEL, url, key, only_package="dkms")
            self.load_repositories([*self.manager.added, *epel])

    def _lock_tool(self, name: str, available: Sequence[Package]) -> Package:
        package = newest(candidate for candidate in available if candidate.name == name)
        if package is None:
            raise HostError(f"{name} is not available, and the driver cannot be locked without it.")
        return package
