"""This module selects the fabric's packages for a driver that someone else installs and upgrades."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..base import HostError, Json, truncate_list
from ..facts import HostFacts
from ..packages.base import Package, Transaction
from . import catalogue, prerequisites
from .catalogue import PackageRequirement
from .matching import find_all, is_met
from .platforms import Platform


@dataclass(frozen=True)
class UnmanagedSelection:
    """This selection changes only Fabric Manager, NSCQ, NVSDM, NVLSM and IMEX, and never a part of the driver."""

    platform: Platform
    facts: HostFacts | Json
    installed: Sequence[Package]
    # This is the version that nv-fabricmanager reports, since an image may have it without a package.
    fabric_manager_version: str = ""

    @cached_property
    def version(self) -> str:
        driver = self.facts["driver"]
        return str(driver["loaded"] or driver["on_disk"] or driver["library"] or "")

    @cached_property
    def companions(self) -> list[Package]:
        """Return the installed packages that the lock holds."""
        return [package for package in self.installed if catalogue.is_companion(package.name)]

    @cached_property
    def driver_names(self) -> set[str]:
        """Return the names of the driver's own packages. A driver from a runfile has none."""
        return {package.name for package in self.installed if _is_part_of_driver(package)}

    def refusal_reasons(self) -> list[str]:
        driver = self.facts["driver"]
        if not self.version:
            return ["driver_state is unmanaged, but this host has no driver. Install one, or set driver_state=present."]
        versions = sorted(set(filter(None, (driver["loaded"], driver["on_disk"], driver["library"]))))
        if len(versions) > 1:
            return [f"The unmanaged driver has parts of {' and '.join(versions)}. Finish its upgrade, or reboot."]
        return []

    @property
    def is_satisfied(self) -> bool:
        return all(requirement.is_optional for requirement in self._unmet_requirements)

    def package_names(self) -> set[str]:
        return {name for requirement in self._unmet_requirements for name in requirement.names}

    def choose(self, available: Sequence[Package], is_from_nvidia: Callable[[Package], bool]) -> Transaction:
        """Return the transaction that installs the missing packages at exactly the driver's version.

        NVIDIA's come first, because Ubuntu's depend on Ubuntu's driver. An image's vendor may have its own.
        """
        requirements, from_nvidia = self._unmet_requirements, list(filter(is_from_nvidia, available))
        try:
            install = find_all(requirements, self.version, from_nvidia, available, self.platform)
        except HostError:
            try:
                install = find_all(requirements, self.version, available, available, self.platform)
            except HostError as error:
                raise HostError(f"The fabric's packages for driver {self.version} are incomplete. {error}") from error
        names = {package.name for package in install}
        outdated = [
            package.name
            for package in self.companions
            if package.name not in names and package.upstream != self.version
            if not catalogue.has_own_version(package.name)
        ]
        return Transaction(install, sorted(outdated) if install else [])

    def transaction_refusals(self, installs: Sequence[Package], removes: Sequence[str]) -> list[str]:
        """Return a message if a simulated transaction touches the driver."""
        touched = [package.name for package in installs if _is_part_of_driver(package)]
        touched += [name for name in removes if not catalogue.is_companion(name)]
        if not touched:
            return []
        return [
            f"The fabric's packages would also change {truncate_list(touched)}, although the driver is unmanaged. "
            f"Use a repository that has NVIDIA's own packages for {self.version}."
        ]

    @cached_property
    def _unmet_requirements(self) -> list[PackageRequirement]:
        needs = self.facts["needs"]
        hardware = {
            "fabric_manager": needs["fabric_manager"] and self.fabric_manager_version != self.version,
            "nvlsm": needs["nvlsm"],
            "imex": needs["imex"],
        }
        # Only monitoring needs NSCQ, and images leave it out.
        requirements = [
            requirement._replace(is_optional=True) if "libnvidia-nscq" in requirement.names else requirement
            for requirement in catalogue.companion_requirements(hardware, catalogue.branch_of(self.version))
        ]
        requirements += prerequisites.fabric_requirements(self.platform, needs)
        return [
            requirement
            for requirement in requirements
            if not is_met(requirement, self.version, self.installed, self.platform)
        ]


def _is_part_of_driver(package: Package) -> bool:
    is_driver = catalogue.is_driver_package(package) or catalogue.is_precompiled(package.name)
    return is_driver and not catalogue.is_companion(package.name)
