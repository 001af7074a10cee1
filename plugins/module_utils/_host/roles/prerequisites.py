"""This module knows what a driver needs from the distribution, and what NVIDIA's packages do not pull in."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..packages.base import Package
from ..pci import HardwareNeeds
from .catalogue import OPEN, PackageRequirement
from .matching import newest
from .platforms import Platform

# Each of these systems has a repository that is off by default. The package shows whether it is on.
_OPTIONAL_REPOSITORIES = {
    "debian": (
        "nvidia-installer-cleanup",
        "Debian's own driver, and NVIDIA's 535, need the component contrib, which this host lacks. "
        "Add it to apt's sources. Debian's own driver also needs non-free and non-free-firmware.",
    ),
    "sles": (
        "dkms",
        "No repository of this host has dkms. Enable PackageHub. SUSEConnect --list-extensions shows the command.",
    ),
}


class LaterKernels(NamedTuple):
    """These metapackages bring along, with each later kernel, what the driver needs for it."""

    install: list[Package]
    warnings: list[str]


def compiler_packages(platform: Platform) -> tuple[str, ...]:
    """Return the packages of the C and C++ compilers that built the kernel, or none if it was the default gcc.

    Another version can reject the kernel's flags, as gcc 11 of Ubuntu 22.04 does those of its 6.8 kernels. Debian's
    headers depend on their compiler, and name it to DKMS.
    """
    compiler = platform.kernel_compiler
    if platform.family == "ubuntu" and (match := re.fullmatch(r"(?:.*-)?gcc-(\d+)", compiler)):
        return f"gcc-{match[1]}", f"g++-{match[1]}"
    if platform.family == "amzn" and (match := re.fullmatch(r"gcc(\d+)-gcc", compiler)):
        return f"gcc{match[1]}", f"gcc{match[1]}-c++"
    return ()


def build_requirements(platform: Platform, flavour: str) -> list[PackageRequirement]:
    """Return what DKMS needs, besides the headers, to build modules that load."""
    compilers = compiler_packages(platform)
    if not compilers and flavour == OPEN and platform.family in ("rhel", "amzn", "sles"):
        # The open modules have parts in C++.
        compilers = ("gcc-c++",)
    requirements = [PackageRequirement((name,), has_driver_version=False) for name in compilers]
    if platform.family == "amzn":
        # The driver links to the DRM modules. Amazon Linux names its newer kernels by their series.
        series = ".".join(platform.kernel.split(".")[:2])
        for part, is_optional in (("modules-extra", False), ("modules-extra-common", True)):
            names = (f"kernel-{part}", f"kernel{series}-{part}")
            requirements.append(_for_running_kernel(*names)._replace(is_optional=is_optional))
    return requirements


def fabric_requirements(platform: Platform, hardware: HardwareNeeds | Mapping[str, bool]) -> list[PackageRequirement]:
    """Return the package with the module ib_umad, if NVLSM needs it and the running kernel lacks it."""
    if platform.family == "ubuntu" and platform.lacks_ib_umad and hardware["nvlsm"]:
        return [_for_running_kernel(f"linux-modules-extra-{platform.kernel}")]
    return []


def image_metapackages(installed: Sequence[Package]) -> dict[str, Package]:
    """Return the debs that bring each new kernel, by their variant, such as generic-hwe-22.04 or cloud-amd64."""
    pattern = r"linux-image-(?!unsigned|extra)([a-z].*)"
    return {match[1]: package for package in installed if (match := re.fullmatch(pattern, package.name))}


def package_names(platform: Platform, installed: Sequence[Package]) -> set[str]:
    """Return the names whose availability `for_later_kernels` and `repository_advice` must know."""
    names = set(_metapackages(installed, headers=True, extra_modules=True))
    return names | set(_OPTIONAL_REPOSITORIES.get(platform.family, ())[:1])


def for_later_kernels(
    platform: Platform,
    installed: Sequence[Package],
    available: Sequence[Package],
    *,
    headers: bool,
    extra_modules: bool = False,
) -> LaterKernels:
    """Return the missing metapackages, without which the next kernel would boot without a driver or a fabric.

    None of them installs a new kernel. Ubuntu's extra modules and, from Debian 13, the headers depend on their kernel,
    so they are taken only at the version of the kernel's own metapackage.
    """
    result = LaterKernels([], [])
    headers_need_kernel = platform.family == "debian" and platform.release not in ("11", "12")
    for name, image in _metapackages(installed, headers=headers, extra_modules=extra_modules).items():
        offers = [package for package in available if package.name == name]
        matching = [package for package in offers if package.version == image.version]
        needs_kernel = headers_need_kernel or "extra" in name
        if package := newest(matching if matching or needs_kernel else offers):
            result.install.append(package)
        elif offers:
            result.warnings.append(
                f"{name} was not installed, because it would bring a newer kernel. "
                f"Install it with the next kernel, or the GPUs will not work under that kernel."
            )
    return result


def repository_advice(platform: Platform, installed: Sequence[Package], available: Sequence[Package]) -> str:
    """Return the repository that may be missing, as an addition to a refusal, or an empty string."""
    name, advice = _OPTIONAL_REPOSITORIES.get(platform.family, ("", ""))
    return "" if any(package.name == name for package in (*installed, *available)) else advice


def _for_running_kernel(*names: str) -> PackageRequirement:
    return PackageRequirement(names, has_driver_version=False, has_kernel_version=True)


def _metapackages(installed: Sequence[Package], *, headers: bool, extra_modules: bool) -> dict[str, Package]:
    """Return the name of each missing metapackage, with the kernel's metapackage that it goes with."""
    wanted = {}
    for variant, image in image_metapackages(installed).items():
        if headers:
            wanted[f"linux-headers-{variant}"] = image
        if extra_modules:
            wanted[f"linux-{'image' if variant.startswith('virtual') else 'modules'}-extra-{variant}"] = image
    installed_names = {package.name for package in installed}
    return {name: image for name, image in wanted.items() if name not in installed_names}
