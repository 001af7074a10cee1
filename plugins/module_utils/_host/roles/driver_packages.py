"""This module finds a matching set of driver packages."""

from __future__ import annotations

from collections.abc import Sequence

from ..base import HostError
from ..commands import which
from ..packages.apt import Apt
from ..packages.base import Package, PackageManager, Repository, Transaction, normalize_url
from . import catalogue, kernel, lock, prerequisites, repositories, stubs
from .catalogue import NVIDIA
from .platforms import NVIDIA_REPOSITORIES
from .selection import DKMS, Choice, DriverSelection
from .signed_modules import NOTHING_KNOWN, BuiltFor, parse_built_for
from .variables import Driver

REPOSITORY, EPEL = "gpufleet-nvidia-driver", "gpufleet-epel-dkms"
_KERNEL_MATCH = "kernel-devel-matched"
# Up to this branch, NVIDIA's packages for Debian depend on some from the component contrib.
_NEEDS_CONTRIB_UNTIL = 535


class DriverPackages:
    def __init__(self, selection: DriverSelection, manager: PackageManager, params: Driver) -> None:
        self.selection, self.manager, self.platform = selection, manager, selection.platform
        self._mirror, self._key, self._epel = params.repository, params.repository_key, params.epel_repository
        self.url = (self._mirror or self.platform.nvidia_repository) if selection.source == NVIDIA else None
        self._available: list[Package] = []

    def choose(self) -> Choice:
        """Return the driver to install, with its build tools. Query the repositories only if something is missing."""
        selection, manager = self.selection, self.manager
        uses_dkms, lacks_module = selection.build == DKMS, not selection.facts["driver"]["on_disk"]
        has_moved = self._mirror and repositories.has_moved(manager, REPOSITORY, self._mirror)
        cannot_build = uses_dkms and lacks_module and not kernel.has_headers(self.platform.kernel)
        if selection.is_satisfied and not (has_moved or manager.lock_tools() or cannot_build):
            return Choice(selection.current, Transaction())
        self.load_repositories(self._repository())
        tools = [*catalogue.header_names(self.platform), *manager.lock_tools(), "dkms"]
        if manager.is_rpm:
            tools.append(_KERNEL_MATCH)
        available = self._available = manager.available_packages({*selection.package_names(), *tools})
        try:
            choice = selection.choose(available, self._is_from_source, self._built_for())
            builds = uses_dkms and (choice.replaces_modules or lacks_module)
            build_tools = self._build_tools(available) if builds else []
            lock_tools = repositories.lock_tools(manager, available)
        except HostError as error:
            raise self._explained(error) from error
        needs_extra_modules = bool(prerequisites.fabric_requirements(self.platform, selection.facts["needs"]))
        later = prerequisites.for_later_kernels(
            self.platform, selection.installed, available, headers=builds, extra_modules=needs_extra_modules
        )
        install = [*choice.transaction.install, *lock_tools, *build_tools, *later.install]
        return choice._replace(
            transaction=Transaction(install, choice.transaction.remove), warnings=(*choice.warnings, *later.warnings)
        )

    def simulate(self, choice: Choice, reference: Package | None) -> Transaction:
        """Return the choice's transaction with all that it removes. Raise HostError if it strays from the branch."""
        try:
            simulated = repositories.simulate(self.manager, choice.transaction, reference)
        except HostError as error:
            if choice.transaction.install:
                raise self._explained(error) from error
            raise
        if choice.version and (refusals := stubs.transaction_refusals(choice.version, simulated.install)):
            raise HostError("\n".join(refusals))
        return Transaction(choice.transaction.install, simulated.remove)

    def load_repositories(self, added: Sequence[Repository] = ()) -> None:
        self.manager.load_repositories(added, lock.lockable(self.manager, self.selection.installed))

    def _repository(self) -> list[Repository]:
        if self.selection.source != NVIDIA:
            return []
        return repositories.nvidia_repository(self.manager, self.platform, REPOSITORY, self._mirror, self._key)

    def _built_for(self) -> BuiltFor:
        signed = self.selection.signed_modules
        if signed and isinstance(self.manager, Apt):
            return parse_built_for(self.manager.records(signed.module_names()))
        return NOTHING_KNOWN

    def _explained(self, error: HostError) -> HostError:
        """Return the error, with the repository that may be missing and those that could not be read."""
        selection, advice = self.selection, ""
        if self.platform.family != "debian" or selection.source != NVIDIA or selection.branch <= _NEEDS_CONTRIB_UNTIL:
            advice = prerequisites.repository_advice(self.platform, selection.installed, self._available)
        return repositories.error_with_refresh_errors(self.manager, f"{error}\n{advice}".strip())

    def _build_tools(self, available: Sequence[Package]) -> list[Package]:
        headers = [] if kernel.has_headers(self.platform.kernel) else self._headers(available)
        self._provide_dkms(available)
        return headers + self._kernel_match(available)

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
