"""This module knows the names of NVIDIA's packages for each system and driver branch."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._versions.gpus import OPEN as OPEN
from ..._versions.gpus import PROPRIETARY as PROPRIETARY
from ..packages.base import Package
from ..pci import HardwareNeeds
from .platforms import Platform

NVIDIA, DISTRIBUTION = "nvidia", "distribution"
# The default is the long-term branch that supports everything from Maxwell to Blackwell.
DEFAULT_BRANCH = 580
_IMEX_FROM, _NVSDM_FROM = 550, 570
# Before these branches, no compute package depends on the rpm with NVML, or the deb with libnvidia-cfg.
_RPM_REQUIRES_NVML_FROM, _DEB_REQUIRES_CFG_FROM = 560, 580
# From this branch on, the rpm nvidia-driver-common has libraries that had packages of their own.
_RPM_COMMON_FROM = 610
# From this branch on, the daemons have versions of their own, and their libraries have the driver's version.
_DIRECT_FROM = 620
TOOLKIT = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
TOOLKIT_SITE = "https://nvidia.github.io/libnvidia-container"


class PackageRequirement(NamedTuple):
    """A requirement stands for one package. It lists alternative names, because the names changed between branches."""

    # The first name that is available is installed.
    names: tuple[str, ...]
    has_driver_version: bool = True
    is_optional: bool = False
    # The version of such a package is that of the running kernel.
    has_kernel_version: bool = False


def branch_of(version: str) -> int:
    return int(version.partition(".")[0])


def is_nvidia_package(name: str) -> bool:
    """Return whether the package belongs to NVIDIA's driver stack.

    Kernels for NVIDIA's machines do not, although their names match. Nor does libxnvctrl, which other programs need.
    """
    name_matches = re.search(r"nvidia|^libnv(cuvid|optix|sdm)|^libcuda|^cuda-drivers|^nvlsm$", name)
    return is_precompiled(name) or bool(name_matches and not name.startswith("linux-") and "container" not in name)


def is_precompiled(name: str) -> bool:
    """Return whether the package holds or follows modules that were built for one kernel, by whichever vendor."""
    patterns = (
        r"linux-(modules|objects)-nvidia-\d{3}\b",
        r"linux-signatures-nvidia-",
        r"kmod-nvidia-(\d{3}\b|dc-|open|latest)",
        r"nvidia-.*-signed-.*kmp",
    )
    return not name.endswith("-dkms") and any(re.match(pattern, name) for pattern in patterns)


def is_companion(name: str) -> bool:
    """Return whether the package is part of Fabric Manager, NSCQ, NVSDM, NVLSM or IMEX."""
    return bool(re.match(r"nvidia-(fabric-?manager|imex)|libnvidia-(nscq|fmdrv|imex)|libnvsdm|nvlsm$", name))


def branch_in_name(name: str) -> int | None:
    match = re.search(r"-([3-9]\d\d)(-|$)", name)
    return int(match[1]) if match else None


def is_driver_package(package: Package) -> bool:
    """Return whether the package must be upgraded and locked together with the driver.

    DCGM and CUDA are told apart by their small version numbers. A distribution's nvidia-settings works with any driver.
    """
    has_driver_version = re.fullmatch(r"[3-9]\d\d(\.\d+){0,2}", package.upstream)
    is_driver_specific = is_nvidia_package(package.name) and package.name != "nvidia-settings"
    return is_driver_specific and bool(has_driver_version or has_own_version(package.name))


def is_open(name: str) -> bool:
    return bool(re.search(r"-open\b", name))


def has_own_version(name: str) -> bool:
    """Return whether the package belongs to the driver's set without sharing the driver's version."""
    return name.endswith("-direct") or name == "nvlsm"


def driver_requirements(platform: Platform, source: str, branch: int, flavour: str) -> list[PackageRequirement]:
    """Return the packages of a compute-only driver that DKMS builds. The kernel modules come first."""
    open_suffix = "-open" if flavour == OPEN else ""
    # The driver's dependency on these has no version, so the package manager would install their newest version.
    persistenced, modprobe = (
        PackageRequirement((name,), is_optional=True) for name in ("nvidia-persistenced", "nvidia-modprobe")
    )
    if (platform.family, source) == ("ubuntu", DISTRIBUTION):
        return [
            PackageRequirement((f"nvidia-headless-{branch}-server{open_suffix}",)),
            PackageRequirement((f"nvidia-utils-{branch}-server",)),
        ]
    if (platform.family, source) == ("debian", DISTRIBUTION):
        names = (f"nvidia{open_suffix}-kernel-dkms", "nvidia-smi", "libcuda1")
        return [*(PackageRequirement((name,)) for name in names), persistenced._replace(has_driver_version=False)]
    if platform.family == "ubuntu":
        return [
            PackageRequirement((f"nvidia-dkms-{branch}{open_suffix}", f"nvidia-dkms{open_suffix}")),
            PackageRequirement((f"libnvidia-compute-{branch}", "libnvidia-compute")),
            PackageRequirement((f"nvidia-utils-{branch}",), is_optional=True),
            PackageRequirement(("nvidia-persistenced", f"nvidia-compute-utils-{branch}"), is_optional=True),
            modprobe,
        ]
    if platform.family == "debian":
        kernel, tools = (
            PackageRequirement((f"nvidia-kernel{open_suffix}-dkms",)),
            PackageRequirement(("nvidia-driver-cuda", "nvidia-smi")),
        )
        return [kernel, tools, PackageRequirement(("libcuda1",), is_optional=True), persistenced, modprobe]
    if platform.family == "sles":
        module_names = [
            f"nvidia{open_suffix}-driver-{series}{form}" for series in ("G07", "G06") for form in ("", "-kmp-default")
        ]
        tools = PackageRequirement(("nvidia-compute-utils-G07", "nvidia-compute-utils-G06", "nvidia-computeG05"))
        return [
            PackageRequirement((*module_names, f"nvidia{open_suffix}-gfxG05-kmp-default")),
            tools,
            persistenced,
            modprobe,
        ]
    kernel = PackageRequirement(("kmod-nvidia-open-dkms" if open_suffix else "kmod-nvidia-latest-dkms",))
    requirements = [kernel, PackageRequirement(("nvidia-driver-cuda",)), persistenced, modprobe]
    if branch < _RPM_REQUIRES_NVML_FROM:
        # These branches have no compute-only set, because the modules require nvidia-driver, and with it Xorg.
        requirements += [PackageRequirement((name,)) for name in ("nvidia-driver-NVML", "nvidia-driver")]
    if branch >= _RPM_COMMON_FROM:
        requirements.append(PackageRequirement(("nvidia-driver-common",), is_optional=True))
    return requirements


def library_requirements(platform: Platform, source: str, branch: int) -> list[PackageRequirement]:
    """Return the libraries that the driver's programs open without depending on them.

    They can be added to a driver that is in use.
    """
    if (platform.family, source) != ("ubuntu", NVIDIA):
        return []
    names = (f"libnvidia-cfg1-{branch}", "libnvidia-cfg1")
    return [PackageRequirement(names, is_optional=branch >= _DEB_REQUIRES_CFG_FROM)]


def companion_requirements(hardware: HardwareNeeds | Mapping[str, bool], branch: int) -> list[PackageRequirement]:
    """Return the packages, such as Fabric Manager, that the hardware needs. `hardware` is the fact `needs`."""

    def with_or_without_branch(name: str, *other_names: str, is_optional: bool = False) -> PackageRequirement:
        return PackageRequirement((name, f"{name}-{branch}", *other_names), is_optional=is_optional)

    def daemon_and_library(daemon: str, library: str) -> list[PackageRequirement]:
        return [
            PackageRequirement((f"{library}1", library)),
            PackageRequirement((f"{daemon}-direct",), has_driver_version=False),
        ]

    requirements, is_direct = [], branch >= _DIRECT_FROM
    if hardware["fabric_manager"]:
        manager = "nvidia-fabricmanager"
        requirements += (
            daemon_and_library(manager, "libnvidia-fmdrv")
            if is_direct
            else [with_or_without_branch(manager, "nvidia-fabric-manager")]
        )
        requirements.append(with_or_without_branch("libnvidia-nscq"))
    if hardware["nvlsm"]:
        requirements += [
            PackageRequirement((name,), has_driver_version=False) for name in ("nvlsm", "infiniband-diags")
        ]
        if branch >= _NVSDM_FROM:
            requirements.append(with_or_without_branch("libnvsdm", is_optional=True))
    if hardware["imex"] and branch >= _IMEX_FROM:
        requirements += (
            daemon_and_library("nvidia-imex", "libnvidia-imex")
            if is_direct
            else [with_or_without_branch("nvidia-imex")]
        )
    return requirements


def successor_requirement(name: str, old_branch: int, new_branch: int) -> PackageRequirement:
    """Return the requirement that replaces a package of the old branch in the new branch."""
    unversioned = re.sub(rf"-{old_branch}\b", "", name)
    names = (
        re.sub(rf"-{old_branch}\b", f"-{new_branch}", name),
        unversioned,
        f"{unversioned}-{new_branch}",
        *(re.sub("G0[67]", series, name) for series in ("G07", "G06")),
    )
    return PackageRequirement(tuple(dict.fromkeys(names)), is_optional=True)


def provides_kernel_modules(name: str) -> bool:
    """Return whether the package holds or pulls in the kernel modules, and so makes them open or proprietary."""
    return bool(
        re.search(r"dkms|kmod-nvidia|kmp|kernel-source|-open\b|headless|^cuda-drivers|^nvidia-driver-(\d|G0)", name)
    )


def header_names(platform: Platform) -> tuple[str, ...]:
    if platform.family in ("ubuntu", "debian"):
        return (f"linux-headers-{platform.kernel}",)
    if platform.family == "sles":
        return (f"kernel-{platform.kernel.rpartition('-')[2]}-devel",)
    # Amazon Linux names its newer kernels by their series.
    series = ".".join(platform.kernel.split(".")[:2])
    return ("kernel-devel", f"kernel{series}-devel", f"kernel-{platform.kernel.partition('+')[2] or 'uek'}-devel")


def matches_running_kernel(platform: Platform, package: Package) -> bool:
    if platform.family in ("ubuntu", "debian"):
        return True
    kernel = platform.kernel.rpartition("-")[0] if platform.family == "sles" else platform.kernel
    version = re.sub(r"^\d+:", "", package.version)
    return f"{version}.".startswith(f"{kernel.partition(f'.{platform.machine}')[0]}.")
