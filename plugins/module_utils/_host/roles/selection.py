"""This module selects a host's driver, and computes the transaction that installs it. It runs no command."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..base import HostError, Json, truncate_list
from ..facts import HostFacts
from ..packages.base import Package, Transaction, version_key
from . import catalogue
from .catalogue import DISTRIBUTION, NVIDIA, OPEN, PROPRIETARY, PackageRequirement, branch_of
from .platforms import Platform

AUTO = "auto"


class DriverRequest(NamedTuple):
    # The version is a branch, a full version, or empty.
    version: str = ""
    is_latest: bool = False
    flavour: str = AUTO
    source: str = AUTO


class Choice(NamedTuple):
    version: str
    transaction: Transaction
    # This is true if the transaction installs the kernel modules.
    replaces_modules: bool = False
    note: str = ""


@dataclass(frozen=True)
class DriverSelection:
    """A selection keeps the installed driver, whoever installed it, unless the request rules it out."""

    request: DriverRequest
    platform: Platform
    # The air-gap listing has no host, so it passes a plain mapping with only the facts that it needs.
    facts: HostFacts | Json
    installed: Sequence[Package]

    @cached_property
    def driver_packages(self) -> list[Package]:
        return [package for package in self.installed if catalogue.is_driver_package(package)]

    @cached_property
    def precompiled(self) -> list[str]:
        return sorted(package.name for package in self.installed if catalogue.is_precompiled(package.name))

    @cached_property
    def current(self) -> str:
        """Return the installed driver's version, or an empty string. A helper such as nvidia-modprobe is no driver."""
        library = self.facts["driver"]["library"]
        modules = [
            package.upstream
            for package in self.driver_packages
            if "." in package.upstream and catalogue.provides_kernel_modules(package.name)
        ]
        if any(package.upstream == library for package in self.driver_packages):
            return str(library)
        return modules[0] if modules else ""

    @cached_property
    def branch(self) -> int:
        default = min(catalogue.DEFAULT_BRANCH, self.facts["needs"]["last_branch"] or catalogue.DEFAULT_BRANCH)
        return branch_of(self.request.version or self.current or str(default))

    @cached_property
    def current_flavour(self) -> str:
        by_name = OPEN if any(catalogue.is_open(package.name) for package in self.driver_packages) else PROPRIETARY
        has_modules = any(catalogue.provides_kernel_modules(package.name) for package in self.driver_packages)
        return str(self.facts["driver"]["on_disk_modules"] or (by_name if has_modules else ""))

    @cached_property
    def flavour(self) -> str:
        needed = self.facts["needs"]["kernel_modules"]
        if self.request.flavour != AUTO:
            return self.request.flavour
        if needed != "any":
            return str(needed)
        if self.branch >= catalogue.OPEN_ONLY_FROM:
            return OPEN
        return self.current_flavour or (OPEN if self.branch >= catalogue.OPEN_BY_DEFAULT_FROM else PROPRIETARY)

    @cached_property
    def source(self) -> str:
        def is_from(source: str) -> bool:
            tools = catalogue.driver_requirements(self.platform, source, branch_of(self.current), OPEN)[1]
            return any(package.name == tools.names[0] for package in self.driver_packages)

        if self.request.source != AUTO:
            return self.request.source
        return DISTRIBUTION if self.current and is_from(DISTRIBUTION) and not is_from(NVIDIA) else NVIDIA

    def refusal_reasons(self) -> list[str]:
        """Return a message for each reason why this host cannot have the requested driver."""
        needed, last_branch = self.facts["needs"]["kernel_modules"], self.facts["needs"]["last_branch"]
        reasons = []
        if self.precompiled:
            # Locked precompiled modules would not follow a kernel upgrade.
            reasons.append(
                f"The installed driver has precompiled modules, {self.precompiled[0]}, which cannot be locked. "
                "Remove that driver first, with driver_state=absent."
            )
        if needed not in ("any", self.flavour):
            reasons.append(f"These GPUs work only with the {needed} kernel modules. Unset driver_kernel_modules.")
        if last_branch and self.branch > last_branch:
            reasons.append(f"Branch {self.branch} no longer supports these GPUs. Set driver_version to {last_branch}.")
        elif self.flavour == PROPRIETARY and self.branch >= catalogue.OPEN_ONLY_FROM:
            reasons.append(f"Branch {self.branch} has no proprietary kernel modules. Unset driver_kernel_modules.")
        return reasons

    @cached_property
    def keeps_version(self) -> bool:
        return bool(self.current) and self.request.version in ("", self.current, str(branch_of(self.current)))

    @cached_property
    def is_complete(self) -> bool:
        """Return whether the installed driver has all its packages, at one version and in the requested flavour."""
        driver = self.facts["driver"]
        versions_agree = driver["library"] == self.current and driver["on_disk"] in (None, self.current)
        return (
            versions_agree
            and self.current_flavour == self.flavour
            and all(package.is_complete for package in self.driver_packages)
        )

    @property
    def is_satisfied(self) -> bool:
        """Return whether the installed packages satisfy the request, so that no repository has to be queried."""
        return (
            self.keeps_version
            and not self.request.is_latest
            and not self._unmet_requirements(self.current, with_optional=False)
        )

    def package_names(self) -> set[str]:
        """Return the name of every package that may have to be installed."""
        return {
            name
            for requirement in [*self._requirements(is_new=True), *self._carried_over_requirements()]
            for name in requirement.names
        }

    def choose(self, available: Sequence[Package], is_from_source: Callable[[Package], bool]) -> Choice:
        """Return the newest version that the request allows and whose packages are all available."""
        from_source = [package for package in available if is_from_source(package)]
        modules = self._requirements(is_new=True)[0]
        module_versions = {package.upstream for package in from_source if package.name in modules.names}
        versions = sorted(module_versions, key=version_key, reverse=True)
        first_problem = ""
        for version in self._candidates(versions):
            requirements = self._unmet_requirements(version, with_optional=True)
            matches = {
                requirement: _best_package(requirement, version, from_source, available) for requirement in requirements
            }
            missing = [
                requirement
                for requirement, package in matches.items()
                if package is None and not requirement.is_optional
            ]
            if not missing:
                transaction = self._transaction(version, list(filter(None, matches.values())), from_source)
                return Choice(version, transaction, self._is_new(version), first_problem)
            if not first_problem:
                details = " ".join(_describe_missing(requirement, version, from_source) for requirement in missing)
                first_problem = f"Driver {version} cannot be installed completely. {details}"
        if first_problem:
            raise HostError(first_problem)
        raise HostError(
            f"No driver of branch {self.branch} is available as {' or '.join(modules.names[:2])}. "
            f"Available versions: {truncate_list(versions) or 'none'}."
        )

    def _candidates(self, available_versions: Sequence[str]) -> list[str]:
        """Return the versions to try, best first."""
        if "." in self.request.version:
            return [self.request.version]
        on_branch = [version for version in available_versions if branch_of(version) == self.branch]
        if self.keeps_version:
            newer = [version for version in on_branch if version_key(version) > version_key(self.current)]
            return [*(newer if self.request.is_latest else []), self.current]
        # A distribution may have one branch and no other.
        any_branch_allowed = not self.request.version and self.source == DISTRIBUTION
        if on_branch or not any_branch_allowed:
            return on_branch
        return [version for version in available_versions if branch_of(version) < self.branch]

    def _is_new(self, version: str) -> bool:
        return version != self.current or not self.is_complete

    def _requirements(self, *, is_new: bool) -> list[PackageRequirement]:
        driver = catalogue.driver_requirements(self.platform, self.source, self.branch, self.flavour) if is_new else []
        return driver + catalogue.companion_requirements(self.facts["needs"], self.branch)

    def _unmet_requirements(self, version: str, *, with_optional: bool) -> list[PackageRequirement]:
        def is_met(requirement: PackageRequirement) -> bool:
            installed = [
                package for package in self.installed if package.name in requirement.names and package.is_complete
            ]
            return any(package.upstream == version or not requirement.has_driver_version for package in installed)

        is_new = self._is_new(version)
        requirements = [
            requirement
            for requirement in self._requirements(is_new=is_new)
            if with_optional or not requirement.is_optional
        ]
        return [
            requirement
            for requirement in requirements
            if not is_met(requirement) or (is_new and requirement.has_driver_version)
        ]

    def _carried_over_requirements(self) -> list[PackageRequirement]:
        """Return the successors of the other packages of the old driver, such as its graphics libraries."""
        has_flavour = self.current_flavour == self.flavour
        return [
            catalogue.successor_requirement(package.name, branch_of(self.current), self.branch)
            for package in (self.driver_packages if self.current else ())
            if not catalogue.has_own_version(package.name)
            and (has_flavour or not catalogue.provides_kernel_modules(package.name))
        ]

    def _transaction(self, version: str, wanted: list[Package], from_source: Sequence[Package]) -> Transaction:
        if not self._is_new(version):
            return Transaction(wanted)
        requirements = self._requirements(is_new=True)
        required = {name for requirement in requirements for name in requirement.names}
        carried_over = (
            _best_package(requirement, version, from_source, ())
            for requirement in self._carried_over_requirements()
            if not required & set(requirement.names)
        )
        install = list({package.name: package for package in [*wanted, *filter(None, carried_over)]}.values())
        kept_names = {package.name for package in install}
        kept_names |= {
            name for requirement in requirements if not requirement.has_driver_version for name in requirement.names
        }
        old_packages = [
            package
            for package in self.driver_packages
            if package.upstream == self.current or package.name.endswith("-direct") or "." not in package.upstream
        ]
        # A repair removes nothing, because installed packages that are no longer available are still the right ones.
        if version == self.current and self.current_flavour in ("", self.flavour):
            return Transaction(install, [])
        return Transaction(install, sorted({package.name for package in old_packages} - kept_names))


def _best_package(
    requirement: PackageRequirement, version: str, from_source: Sequence[Package], from_anywhere: Iterable[Package]
) -> Package | None:
    """Return the newest package of the first name that can meet the requirement."""
    if requirement.has_driver_version:
        candidates = [package for package in from_source if package.upstream == version]
    else:
        candidates = [package for package in from_source if package.name in requirement.names] or list(from_anywhere)
    for name in requirement.names:
        if best := newest(package for package in candidates if package.name == name):
            return best
    return None


def newest(packages: Iterable[Package]) -> Package | None:
    return max(packages, key=lambda package: version_key(package.version), default=None)


def _describe_missing(requirement: PackageRequirement, version: str, from_source: Sequence[Package]) -> str:
    named = [package for package in from_source if package.name in requirement.names]
    if not named:
        return f"{' or '.join(requirement.names[:2])} is not available."
    branch = version.partition(".")[0]
    closest = [package for package in named if package.upstream.partition(".")[0] == branch] or named
    versions = sorted({package.upstream for package in closest}, key=version_key, reverse=True)
    return f"{closest[0].name} is not available at {version}, only at {truncate_list(versions)}."
