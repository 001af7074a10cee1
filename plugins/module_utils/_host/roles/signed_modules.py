"""This module selects Ubuntu's precompiled modules, which Canonical signs for Secure Boot.

Each kernel has a package, and a metapackage depends on the newest of them. Both have the kernel's version.
Each works with one version of the driver, which shows only in its dependency on nvidia-kernel-common.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from ..base import HostError
from ..packages.base import Package, Transaction, upstream_version, version_key
from .catalogue import OPEN, PackageRequirement
from .matching import newest
from .prerequisites import image_metapackages

# This maps the name and version of a package of modules to the version of the driver that it was built for.
BuiltFor = Mapping[tuple[str, str], str]
NOTHING_KNOWN: BuiltFor = MappingProxyType({})
_MODULES = re.compile(r"linux-modules-nvidia-\d{3}(-server)?-")
_SERVER = "-server"


class ModuleChange(NamedTuple):
    transaction: Transaction
    required_kernel: str = ""
    warnings: tuple[str, ...] = ()


class KernelGuard(NamedTuple):
    """The kernel's metapackages may go only to the kernel of the newest `modules` that has `dependency`.

    The lock leaves the modules free, so they follow each kernel that was built for the locked driver. For any other
    kernel apt would keep the modules back and install the kernel, which would boot without a driver.
    """

    modules: str
    dependency: str
    kernel_metapackages: list[str]


def parse_built_for(records: str) -> BuiltFor:
    """Read the output of apt-cache show."""
    built_for = {}
    for record in records.split("\n\n"):
        fields = dict(re.findall(r"(?m)^(Package|Version|Depends): (.*)$", record))
        if match := re.search(r"nvidia-kernel-common-\S+ \(>?= ([^)]+)\)", fields.get("Depends", "")):
            built_for[fields["Package"], fields["Version"]] = upstream_version(match[1])
    return built_for


def installed_series(installed: Sequence[Package]) -> str | None:
    """Return "-server" or, for the desktop driver, an empty string. Return None if no such modules are installed."""
    return max((match[1] or "" for package in installed if (match := _MODULES.match(package.name))), default=None)


@dataclass(frozen=True)
class SignedModules:
    kernel: str
    branch: int
    flavour: str
    installed: Sequence[Package]

    @cached_property
    def metapackage(self) -> str:
        """Return the name of the modules' metapackage, or an empty string if no metapackage upgrades the kernel."""
        return self._name(self._variant.replace("virtual", "generic")) if self._variant else ""

    @property
    def are_installed(self) -> bool:
        """Return whether the running kernel has the modules, and so has the one that boots next."""
        complete = {package.name: package.version for package in self.installed if package.is_complete}
        follows = not self.metapackage or _abi(complete.get(self.metapackage, "")) >= self._newest_abi
        return follows and self._name(self.kernel) in complete

    def driver_requirements(self) -> list[PackageRequirement]:
        names = (f"nvidia-headless-no-dkms-{self._driver}{self._open_suffix}", f"nvidia-utils-{self._driver}")
        return [PackageRequirement((name,)) for name in names]

    def module_names(self) -> set[str]:
        """Return the names for which `change_to` must know the driver's version."""
        installed = {package.name for package in self._installed_modules}
        return {self._name(self.kernel), self.metapackage, *installed} - {""}

    def package_names(self) -> set[str]:
        return self.module_names() | {package.name for package in self._kernel_metapackages}

    def kernel_guard(self, version: str) -> KernelGuard | None:
        if not self.metapackage:
            return None
        names = sorted(package.name for package in self._kernel_metapackages)
        return KernelGuard(self.metapackage, f"nvidia-kernel-common-{self._driver} (>= {version})", names)

    def change_to(self, version: str, available: Sequence[Package], built_for: BuiltFor) -> ModuleChange:
        """Return what gives the running kernel, and the one that boots next, the modules of this driver version.

        The kernel is upgraded only if the metapackage for this version follows a newer one.
        """
        usable = [
            package
            for package in (*self.installed, *available)
            if built_for.get((package.name, package.version)) == version
        ]
        running = self._best([package for package in usable if package.name == self._name(self.kernel)])
        follower = self._follower([package for package in usable if package.name == self.metapackage])
        warnings = []
        if self.metapackage and not follower:
            problem = f"{self.metapackage} is not available for driver {version} and this host's newest kernel."
            if running not in self.installed:
                raise HostError(f"{problem} Set driver_state=latest, or choose another driver_version.")
            warnings.append(f"{problem} A newer kernel has no driver until you set driver_state=latest.")
        next_kernel = self._kernel_of(follower) if follower else self.kernel
        if not running and next_kernel == self.kernel:
            raise HostError(f"{self._name(self.kernel)} is not available for driver {version}.")
        kernel_upgrade = self._kernel_upgrade(follower, available) if follower else []
        if kernel_upgrade and running:
            warnings.append(f"The precompiled modules bring kernel {next_kernel}, which the next boot will use.")
        wanted = [*filter(None, (running, follower)), *kernel_upgrade]
        kept = {self._name(next_kernel), *(package.name for package in wanted)}
        outdated = [
            package.name
            for package in self._installed_modules
            if package.name not in kept and not (package in usable and self._is_selected_kind(package.name))
        ]
        install = [package for package in wanted if package not in self.installed or not package.is_complete]
        return ModuleChange(Transaction(install, sorted(outdated)), "" if running else next_kernel, tuple(warnings))

    @cached_property
    def _driver(self) -> str:
        series = installed_series(self.installed)
        return f"{self.branch}{_SERVER if series is None else series}"

    @property
    def _open_suffix(self) -> str:
        return "-open" if self.flavour == OPEN else ""

    @property
    def _kernel_flavour(self) -> str:
        """Return the end of the kernel's release, such as generic or gcp-64k."""
        return self.kernel.split("-", 2)[-1]

    @cached_property
    def _installed_modules(self) -> list[Package]:
        return [package for package in self.installed if _MODULES.match(package.name)]

    @cached_property
    def _variant(self) -> str:
        """Return the variant of the newest metapackage for the running kind of kernel, such as generic-hwe-22.04."""
        images = image_metapackages(self.installed)
        variants = [name for name in images if name.replace("virtual", "generic").startswith(self._kernel_flavour)]
        return max(variants, key=lambda name: version_key(images[name].version), default="")

    @cached_property
    def _kernel_metapackages(self) -> list[Package]:
        """Return the installed metapackages of the kernel, its headers and its tools, which share one version."""
        if not self._variant:
            return []
        variants = "|".join(map(re.escape, (self._variant, self._variant.replace("virtual", "generic"))))
        pattern = rf"linux-((image|image-extra|headers|modules-extra|tools|cloud-tools)-)?({variants})"
        return [package for package in self.installed if re.fullmatch(pattern, package.name)]

    @property
    def _newest_abi(self) -> list[int]:
        return _abi(image_metapackages(self.installed)[self._variant].version)

    def _name(self, kernel_or_variant: str) -> str:
        return f"linux-modules-nvidia-{self._driver}{self._open_suffix}-{kernel_or_variant}"

    def _is_selected_kind(self, name: str) -> bool:
        return name.startswith(self._name("")) and ("-open-" in name) == (self.flavour == OPEN)

    def _kernel_of(self, package: Package) -> str:
        return "{}.{}.{}-{}-".format(*_abi(package.version)) + self._kernel_flavour

    def _best(self, packages: Sequence[Package]) -> Package | None:
        return newest(package for package in packages if package in self.installed) or newest(packages)

    def _follower(self, metapackages: Sequence[Package]) -> Package | None:
        """Return the metapackage for the newest installed kernel, or else for a newer one."""
        current = [package for package in metapackages if _abi(package.version) == self._newest_abi]
        return self._best(current or [package for package in metapackages if _abi(package.version) > self._newest_abi])

    def _kernel_upgrade(self, follower: Package, available: Sequence[Package]) -> list[Package]:
        """Return the kernel's metapackages for the kernel of `follower`, unless they are installed.

        The modules would pull in only the kernel's image, without the extra modules that the host may need to boot.
        """
        abi = _abi(follower.version)
        if abi == self._newest_abi:
            return []
        upgrade = []
        for name in (package.name for package in self._kernel_metapackages):
            package = newest(offer for offer in available if offer.name == name and _abi(offer.version) == abi)
            if package is None:
                raise HostError(f"{name} is not available for {self._kernel_of(follower)}, which the modules need.")
            upgrade.append(package)
        return upgrade


def _abi(version: str) -> list[int]:
    """Return the numbers that name a kernel. Its metapackages write them as 6.8.0-51.52 or as 5.15.0.56.54."""
    return version_key(version)[:4]
