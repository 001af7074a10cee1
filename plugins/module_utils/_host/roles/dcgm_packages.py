"""This module selects the packages of DCGM 4, which must all have one version."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from ..._versions.checks import cuda_major
from ..base import HostError, Json, truncate_list
from ..facts import HostFacts
from ..packages.base import Package, Transaction, version_key
from .catalogue import branch_of
from .matching import newest

_PREFIX, _VERSION_3 = "datacenter-gpu-manager-4", "datacenter-gpu-manager"
_CORE = f"{_PREFIX}-core"
# Release 4.7 moved the programs and the library into packages of their own.
_SPLIT_OFF = ("dcgmi", "libdcgm", "nv-hostengine")
# These patterns match every package of DCGM 4, also those that come only as dependencies.
PATTERNS = (f"{_PREFIX}-*", *_SPLIT_OFF)


def is_dcgm_package(name: str) -> bool:
    return name == _VERSION_3 or any(fnmatchcase(name, pattern) for pattern in PATTERNS)


def package_names(cuda_versions: Sequence[int]) -> list[str]:
    """Return the packages for these major versions of CUDA. The proprietary ones have most of the diagnostics."""
    for_cuda = [f"{_PREFIX}-{kind}cuda{cuda}" for kind in ("", "proprietary-") for cuda in cuda_versions]
    return [_CORE, f"{_PREFIX}-proprietary", *for_cuda]


def cuda_of_branch(branch: int) -> int:
    """Older drivers get the packages for CUDA 12 too."""
    return max(cuda_major(branch), 12)


@dataclass(frozen=True)
class DcgmSelection:
    """A selection keeps the installed version of DCGM, even version 3, unless the request rules it out."""

    facts: HostFacts | Json
    installed: Sequence[Package]
    # The version is full, a beginning such as 4.4, or empty.
    version: str = ""
    is_latest: bool = False

    @cached_property
    def packages(self) -> list[Package]:
        return [package for package in self.installed if is_dcgm_package(package.name)]

    @cached_property
    def current(self) -> str:
        return next((package.upstream for package in self.packages if package.name in (_CORE, _VERSION_3)), "")

    @cached_property
    def cuda_versions(self) -> list[int]:
        """Return the driver's major version of CUDA. CUDA 13 dropped the GPUs before Turing, so they need 12 too."""
        reported, driver = self.facts["nvml"]["cuda_version"], self.facts["driver"]["library"]
        if not (reported or driver):
            raise HostError("DCGM's packages depend on the driver's version of CUDA, and this host has no driver.")
        major = int(reported.partition(".")[0]) if reported else cuda_of_branch(branch_of(str(driver)))
        return sorted({major, min(major, 12)} if self.facts["needs"]["last_branch"] else {major})

    @property
    def is_satisfied(self) -> bool:
        """Return whether the installed packages serve the driver, so that no repository has to be queried."""
        if self.is_latest or not self._allows(self.current):
            return False
        names = {package.name for package in self.packages}
        agree = all(package.is_complete and package.upstream == self.current for package in self.packages)
        return agree and (_VERSION_3 in names or self._required <= names)

    def package_names(self) -> set[str]:
        installed = {package.name for package in self.packages} - {_VERSION_3}
        return {*package_names(self.cuda_versions), *_SPLIT_OFF, *installed}

    def choose(self, available: Sequence[Package]) -> tuple[str, Transaction]:
        """Return the version, and the transaction that brings every package of DCGM to it."""
        if self.is_satisfied:
            return self.current, Transaction()
        names = self.package_names()
        offers = [package for package in (*self.packages, *available) if package.name in names]
        versions = sorted({package.upstream for package in offers}, key=version_key, reverse=True)
        complete = [
            version
            for version in versions
            if self._required <= {package.name for package in offers if package.upstream == version}
        ]
        allowed = list(filter(self._allows, complete))
        if not allowed:
            raise HostError(
                f"DCGM {self.version or 4} is not available as {', '.join(sorted(self._required))}. "
                f"Available versions: {truncate_list(complete) or 'none'}."
            )
        version = self.current if self.current in allowed and not self.is_latest else allowed[0]
        at_version = [package for package in offers if package.upstream == version]
        wanted = {name: newest(package for package in at_version if package.name == name) for name in sorted(names)}
        kept = {package[:2] for package in self.packages if package.is_complete}
        install = [package for package in wanted.values() if package and package[:2] not in kept]
        remove = sorted(package.name for package in self.packages if not wanted.get(package.name))
        return version, Transaction(install, remove)

    @property
    def _required(self) -> set[str]:
        return {_CORE, *(f"{_PREFIX}-cuda{cuda}" for cuda in self.cuda_versions)}

    def _allows(self, version: str) -> bool:
        return bool(version) and (not self.version or f"{version}.".startswith(f"{self.version}."))
