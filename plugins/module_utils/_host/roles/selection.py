"""This module selects a host's driver, and computes the transaction that installs it. It runs no command."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ..._versions.checks import gpu_mismatches
from ..._versions.data import OPEN_BY_DEFAULT_FROM, OPEN_ONLY_FROM
from ..._versions.gpus import gpus_of_host
from ..._versions.model import Advice, Reason, Setup
from ..base import HostError, Json, truncate_list
from ..facts import HostFacts
from ..packages.base import Package, Transaction, version_key
from . import catalogue, prerequisites, stubs
from .catalogue import DISTRIBUTION, NVIDIA, OPEN, PROPRIETARY, PackageRequirement, branch_of
from .matching import best_package, find_all, is_met
from .matching import newest as newest
from .platforms import Platform
from .signed_modules import NOTHING_KNOWN, BuiltFor, ModuleChange, SignedModules, installed_series

AUTO = "auto"
DKMS, PRECOMPILED = "dkms", "precompiled"


class DriverRequest(NamedTuple):
    # The version is a branch, a full version, or empty.
    version: str = ""
    is_latest: bool = False
    flavour: str = AUTO
    source: str = AUTO
    build: str = AUTO


class Choice(NamedTuple):
    version: str
    transaction: Transaction
    # This is true if the transaction installs the kernel modules.
    replaces_modules: bool = False
    # This says why a newer version was skipped.
    note: str = ""
    # If this names a kernel, the running one has no modules of this version, and the host must boot that one.
    required_kernel: str = ""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class DriverSelection:
    """A selection keeps the installed driver, whoever installed it, unless the request rules it out."""

    request: DriverRequest
    platform: Platform
    # The air-gap listing has no host, so it passes a plain mapping with only the facts that it needs.
    facts: HostFacts | Json
    installed: Sequence[Package]
    # This is true if Secure Boot is on, and the key that DKMS signs with is not enrolled.
    rejects_dkms_modules: bool = False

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
            if package not in self._stubs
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
        # The GPUs that need the proprietary modules have no say in a branch that has dropped them.
        is_dropped = needed == PROPRIETARY and self.branch > (self.facts["needs"]["last_branch"] or self.branch)
        if needed != "any" and not is_dropped:
            return str(needed)
        if self.branch >= OPEN_ONLY_FROM:
            return OPEN
        return self.current_flavour or (OPEN if self.branch >= OPEN_BY_DEFAULT_FROM else PROPRIETARY)

    @cached_property
    def current_build(self) -> str:
        """Return how the installed modules were built. Where a host has both kinds, the kernel loads those of DKMS."""
        has_dkms_package = any(package.name.startswith("nvidia-dkms") for package in self.driver_packages)
        return DKMS if has_dkms_package or installed_series(self.installed) is None else PRECOMPILED

    @cached_property
    def build(self) -> str:
        if self.request.build != AUTO:
            return self.request.build
        needs_signature = self.rejects_dkms_modules and not self.current
        if needs_signature and self.platform.family == "ubuntu" and self.request.source != NVIDIA:
            return PRECOMPILED
        return self.current_build

    @cached_property
    def signed_modules(self) -> SignedModules | None:
        """Return Ubuntu's precompiled modules for this host, or None if DKMS builds the modules."""
        if self.build != PRECOMPILED or self.platform.family != "ubuntu":
            return None
        return SignedModules(self.platform.kernel, self.branch, self.flavour, self.installed)

    @cached_property
    def source(self) -> str:
        if self.request.source != AUTO:
            return self.request.source
        return DISTRIBUTION if self.signed_modules else self._current_source

    @cached_property
    def _current_source(self) -> str:
        def is_from(source: str) -> bool:
            tools = catalogue.driver_requirements(self.platform, source, branch_of(self.current), OPEN)[1]
            return any(package.name == tools.names[0] for package in self.driver_packages)

        is_from_distribution = self.current and is_from(DISTRIBUTION) and not is_from(NVIDIA)
        return DISTRIBUTION if is_from_distribution or self.current_build == PRECOMPILED else NVIDIA

    @cached_property
    def _stubs(self) -> list[Package]:
        return stubs.installed_stubs(self.driver_packages)

    def refusal_reasons(self) -> list[str]:
        """Return a message for each reason why this host cannot have the requested driver."""
        # If no version is asked for, the host is meant to keep the branch that it runs.
        loaded = "" if self.request.version else self.facts["driver"].get("loaded")
        reasons = stubs.installed_refusals(branch_of(loaded) if loaded else self.branch, self.driver_packages)
        if self.precompiled and self.platform.family != "ubuntu":
            # Locked, these modules would not follow a kernel upgrade. Unlocked, they would outrun their libraries.
            reasons.append(
                f"The installed driver has precompiled modules, {self.precompiled[0]}, which cannot be locked. "
                "Keep it with driver_state=unmanaged, or remove it first with driver_state=absent."
            )
        if self.build == PRECOMPILED and (self.platform.family, self.source) != ("ubuntu", DISTRIBUTION):
            reasons.append(
                "Precompiled modules come only from Ubuntu's own archive. "
                "Set driver_build=dkms, or on Ubuntu unset driver_source."
            )
        reasons += [blocker.explanation for blocker in self.blockers]
        if self.flavour == PROPRIETARY and self.branch >= OPEN_ONLY_FROM and not self.blockers:
            reasons.append(f"Branch {self.branch} has no proprietary kernel modules. Unset driver_kernel_modules.")
        return reasons

    @cached_property
    def blockers(self) -> list[Advice]:
        """Return why the requested driver cannot run on this host's GPUs."""
        gpus = gpus_of_host(self.facts)
        way_out = f"Set driver_version to {self.facts['needs']['last_branch']}."
        return [
            advice._replace(remediation=way_out) if advice.reason == Reason.DRIVER_UNSUPPORTED else advice
            for advice in gpu_mismatches(Setup(gpus, str(self.branch), self.flavour))
            if advice.blocks
        ]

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
            and self.current_build == self.build
            and all(package.is_complete for package in self.driver_packages)
        )

    @property
    def is_satisfied(self) -> bool:
        """Return whether the installed packages satisfy the request, so that no repository has to be queried."""
        return (
            self.keeps_version
            and not self.request.is_latest
            and not self._unmet_requirements(self.current, with_optional=False)
            and (self.signed_modules is None or self.signed_modules.are_installed)
        )

    def package_names(self) -> set[str]:
        """Return the name of every package that may have to be installed."""
        requirements = [*self._requirements(is_new=True), *self._carried_over_requirements()]
        names = {name for requirement in requirements for name in requirement.names}
        if self.signed_modules:
            names |= self.signed_modules.package_names()
        return names | prerequisites.package_names(self.platform, self.installed)

    def choose(
        self,
        available: Sequence[Package],
        is_from_source: Callable[[Package], bool],
        built_for: BuiltFor = NOTHING_KNOWN,
    ) -> Choice:
        """Return the newest version that the request allows and whose packages are all available.

        Only precompiled modules need `built_for`.
        """
        from_source = [package for package in available if is_from_source(package)]
        modules = self._requirements(is_new=True)[0]
        module_versions = {package.upstream for package in from_source if package.name in modules.names}
        versions = sorted(module_versions, key=version_key, reverse=True)
        first_problem = ""
        for version in self._candidates(versions):
            try:
                return self._choice(version, from_source, available, built_for)._replace(note=first_problem)
            except HostError as error:
                first_problem = first_problem or f"Driver {version} cannot be installed completely. {error}"
        problem = first_problem or (
            f"No driver of branch {self.branch} is available as {' or '.join(modules.names[:2])}. "
            f"Available versions: {truncate_list(versions) or 'none'}."
        )
        if self.signed_modules and self.rejects_dkms_modules:
            problem += " Secure Boot needs Ubuntu's signed modules, or driver_build=dkms with an enrolled key."
        raise HostError(problem)

    def _choice(
        self, version: str, from_source: Sequence[Package], available: Sequence[Package], built_for: BuiltFor
    ) -> Choice:
        """Return the choice of this version. Raise HostError if a package is missing for it."""
        requirements, is_new = self._unmet_requirements(version, with_optional=True), self._is_new(version)
        wanted = find_all(requirements, version, from_source, available, self.platform)
        transaction = self._transaction(version, wanted, from_source)
        if self.signed_modules:
            modules = self.signed_modules.change_to(version, from_source, built_for)
        else:
            modules = ModuleChange(Transaction(remove=self.precompiled if is_new else []))
        transaction = Transaction(
            [*transaction.install, *modules.transaction.install], [*transaction.remove, *modules.transaction.remove]
        )
        return Choice(version, transaction, is_new, required_kernel=modules.required_kernel, warnings=modules.warnings)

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
        platform, needs = self.platform, self.facts["needs"]
        requirements = []
        if is_new and self.signed_modules:
            requirements += self.signed_modules.driver_requirements()
        elif is_new:
            requirements += catalogue.driver_requirements(platform, self.source, self.branch, self.flavour)
        requirements += catalogue.library_requirements(platform, self.source, self.branch)
        requirements += catalogue.companion_requirements(needs, self.branch)
        if self.build == DKMS and (is_new or not self.facts["driver"]["on_disk"]):
            requirements += prerequisites.build_requirements(platform, self.flavour)
        return requirements + prerequisites.fabric_requirements(platform, needs)

    def _unmet_requirements(self, version: str, *, with_optional: bool) -> list[PackageRequirement]:
        is_new = self._is_new(version)
        requirements = [
            requirement
            for requirement in self._requirements(is_new=is_new)
            if with_optional or not requirement.is_optional
        ]
        return [
            requirement
            for requirement in requirements
            if not is_met(requirement, version, self.installed, self.platform)
            or (is_new and requirement.has_driver_version)
        ]

    def _carried_over_requirements(self) -> list[PackageRequirement]:
        """Return the successors of the other packages of the old driver, such as its graphics libraries."""
        has_flavour = self.current_flavour == self.flavour
        if self.signed_modules and self._current_source != DISTRIBUTION:
            # Ubuntu has packages with NVIDIA's names too, but they conflict with its server driver.
            return []
        return [
            catalogue.successor_requirement(package.name, branch_of(self.current), self.branch)
            for package in (self.driver_packages if self.current else ())
            if not catalogue.has_own_version(package.name)
            and not (self.signed_modules and re.match(r"nvidia-(dkms|headless)-\d", package.name))
            and (has_flavour or not catalogue.provides_kernel_modules(package.name))
        ]

    def _transaction(self, version: str, wanted: list[Package], from_source: Sequence[Package]) -> Transaction:
        if not self._is_new(version):
            return Transaction(wanted)
        requirements = self._requirements(is_new=True)
        required = {name for requirement in requirements for name in requirement.names}
        carried_over = (
            best_package(requirement, version, from_source, (), self.platform)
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
        ] + self._stubs
        # A repair removes nothing, because installed packages that are no longer available are still the right ones.
        if version == self.current and self.current_flavour in ("", self.flavour) and self.current_build == self.build:
            return Transaction(install, [])
        return Transaction(install, sorted({package.name for package in old_packages} - kept_names))
