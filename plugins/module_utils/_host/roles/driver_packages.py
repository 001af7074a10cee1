"""The driver's packages: finding a set that matches, and locking it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..base import HostError
from ..commands import find
from ..packages.base import Manager, Package, Repository, Transaction, place_of
from . import catalogue, kernel, repositories
from .catalogue import NVIDIA
from .plan import Step
from .platforms import KEYS, NVIDIA_REPOSITORIES
from .selection import Choice, Selection, newest
from .variables import Driver

REPOSITORY, EPEL = "gpufleet-nvidia-driver", "gpufleet-epel-dkms"
_KERNEL_MATCH = "kernel-devel-matched"


class DriverPackages:
    def __init__(self, selection: Selection, manager: Manager, wishes: Driver) -> None:
        self.selection, self.manager, self.platform = selection, manager, selection.platform
        self._mirror, self._key, self._epel = wishes.repository, wishes.repository_key, wishes.epel_repository
        self.url = (self._mirror or self.platform.nvidia_repository) if selection.source == NVIDIA else None

    def choose(self) -> Choice:
        """Asks the repositories only if something is missing."""
        selection, manager = self.selection, self.manager
        lacks_module = not selection.facts["driver"]["on_disk"]
        has_moved = self._mirror and repositories.has_moved(manager, REPOSITORY, self._mirror)
        lacks_headers = not kernel.has_headers(self.platform.kernel)
        if selection.is_settled and not (has_moved or manager.lock_tools() or (lacks_module and lacks_headers)):
            return Choice(selection.current, Transaction())
        self.open(self._repository())
        tools = [*catalogue.header_names(self.platform), *self._header_followers(), *manager.lock_tools(), "dkms"]
        tools += [_KERNEL_MATCH] * manager.is_rpm
        offers = manager.offers({*selection.names(), *tools})
        try:
            choice = selection.choose(offers, self._is_from_source)
            more = [self._any(name, offers) for name in manager.lock_tools()]
            if choice.replaces_modules or lacks_module:
                more += self._headers(offers) if lacks_headers else []
                more += self._for_later_kernels(offers) + self._kernel_match(offers)
                self._provide_dkms(offers)
        except HostError as error:
            raise repositories.with_complaint(manager, str(error)) from error
        return choice._replace(transaction=Transaction([*choice.transaction.install, *more], choice.transaction.remove))

    def open(self, added: Sequence[Repository] = ()) -> None:
        self.manager.open(added, self._lockable(self.selection.installed))

    def locking(self, version: str, *, is_due: bool) -> list[Step]:
        """With no version, it lifts the lock."""

        def state(installed: Sequence[Package]) -> tuple[list[Package], set[str], Package | None]:
            parts = [one for one in installed if version and catalogue.is_part_of_a_driver(one)]
            matching = sorted(one for one in parts if one.upstream == version)
            leader = min(matching, key=lambda one: not catalogue.decides_the_flavour(one.name), default=None)
            return parts, self._lockable(installed), leader

        if not is_due and self.manager.is_locked(*state(self.selection.installed)):
            return []
        text = f"lock the driver's packages at {version}" if version else "lift the lock on the driver's packages"
        return [Step(text, lambda: self.manager.lock(*state(self.manager.installed())))]

    def lock_what_is_there(self) -> None:
        """After a failure, when it is not known how far the package manager got."""
        versions = Counter(one.upstream for one in self.manager.installed() if catalogue.is_part_of_a_driver(one))
        for step in self.locking(next((version for version, _ in versions.most_common(1)), ""), is_due=True):
            step.do()

    def _lockable(self, installed: Sequence[Package]) -> set[str]:
        """The driver's parts, and those of earlier drivers. A user's lock on the toolkit, say, is none of ours."""
        gone = {name for name in self.manager.locked_names() if catalogue.is_nvidias(name)}
        gone -= {package.name for package in installed}
        return gone | {package.name for package in installed if catalogue.is_part_of_a_driver(package)}

    def _repository(self) -> list[Repository]:
        if self.selection.source != NVIDIA:
            return []
        key_name = self.platform.key_name
        if not self.url or not (self._key or key_name or self.manager.is_configured(self.url, REPOSITORY)):
            raise HostError(
                f"{self.platform.title} on {self.platform.machine} is none of {', '.join(KEYS)}, on x86_64 or arm64. "
                "To try it anyway, set driver_repository and driver_repository_key."
            )
        return repositories.to_add(self.manager, REPOSITORY, self.url, self._key or f"{self.url}/{key_name}")

    def _is_from_source(self, offer: Package) -> bool:
        if self.url:
            return offer.place == place_of(self.url)
        # Only Debian and Ubuntu build packages of their own, and those must not be mixed with NVIDIA's.
        is_nvidias = NVIDIA_REPOSITORIES in offer.place or offer.place == place_of(self._mirror or "none:none")
        return self.manager.is_rpm or not is_nvidias

    def _headers(self, offers: Sequence[Package]) -> list[Package]:
        names = catalogue.header_names(self.platform)
        fitting = [
            one for one in offers if one.name in names and catalogue.is_for_the_running_kernel(self.platform, one)
        ]
        if not fitting:
            raise HostError(
                f"The headers of the running kernel, {self.platform.kernel}, are not on offer as {names[0]}. "
                "Mirrors drop old ones: upgrade the kernel and reboot, or install them by hand."
            )
        return fitting[:1]

    def _kernel_match(self, offers: Sequence[Package]) -> list[Package]:
        """DKMS asks for this one, whose newest version would bring a new kernel along."""
        matches = [] if find("dkms") else [one for one in offers if one.name == _KERNEL_MATCH]
        return [one for one in matches if catalogue.is_for_the_running_kernel(self.platform, one)][:1]

    def _header_followers(self) -> list[str]:
        """Without the metapackage for its headers, the next kernel would boot without a driver."""
        if self.manager.is_rpm:
            return []
        names = {package.name for package in self.selection.installed}
        images = [name for name in names if name.startswith("linux-image-") and name[len("linux-image-")].isalpha()]
        return sorted({name.replace("-image-", "-headers-") for name in images if "unsigned" not in name} - names)

    def _for_later_kernels(self, offers: Sequence[Package]) -> list[Package]:
        names = self._header_followers()
        return list(filter(None, (newest(one for one in offers if one.name == name) for name in names)))

    def _provide_dkms(self, offers: Sequence[Package]) -> None:
        """Red Hat's family has it only in EPEL, from which nothing else is taken. The driver's packages ask for it."""
        if self.platform.family == "rhel" and not find("dkms") and not any(one.name == "dkms" for one in offers):
            release, machine = self.platform.release, self.platform.machine
            url, key = f"{self._epel}/{release}/Everything/{machine}", f"{self._epel}/RPM-GPG-KEY-EPEL-{release}"
            self.open([*self.manager.added, *repositories.to_add(self.manager, EPEL, url, key, only="dkms")])

    def _any(self, name: str, offers: Sequence[Package]) -> Package:
        found = newest(one for one in offers if one.name == name)
        if found is None:
            raise HostError(f"{name}, without which the driver cannot be locked, is not on offer.")
        return found
