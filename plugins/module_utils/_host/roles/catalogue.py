"""What NVIDIA's packages are called. The names changed over the branches, so each need lists all that can meet it."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..base import Json
from ..packages.base import Package
from .platforms import Platform

NVIDIA, DISTRIBUTION = "nvidia", "distribution"
OPEN, PROPRIETARY = "open", "proprietary"
# The long-term branch that serves everything from Maxwell to Blackwell.
DEFAULT_BRANCH = 580
OPEN_BY_DEFAULT_FROM, OPEN_ONLY_FROM = 560, 615
_IMEX_FROM, _NVSDM_FROM = 550, 570
# From here on, the daemons have versions of their own, and their libraries have the driver's.
_DIRECT_FROM = 620
TOOLKIT = (
    "nvidia-container-toolkit",
    "nvidia-container-toolkit-base",
    "libnvidia-container-tools",
    "libnvidia-container1",
)
TOOLKIT_SITE = "https://nvidia.github.io/libnvidia-container"


class Need(NamedTuple):
    # The first of these that is on offer is taken.
    names: tuple[str, ...]
    has_driver_version: bool = True
    is_optional: bool = False


def branch_of(version: str) -> int:
    return int(version.partition(".")[0])


def is_nvidias(name: str) -> bool:
    """Kernels for NVIDIA's machines have the word in their names too, and other programs need libxnvctrl."""
    is_named = re.search(r"nvidia|^libnv(cuvid|optix|sdm)|^libcuda|^cuda-drivers|^nvlsm$", name)
    return is_precompiled(name) or bool(is_named and not name.startswith("linux-") and "container" not in name)


def is_precompiled(name: str) -> bool:
    return bool(re.match(r"(linux-(modules|objects|signatures)|kmod)-nvidia-\d{3}\b|nvidia-.*-signed-.*kmp", name))


def is_part_of_a_driver(package: Package) -> bool:
    """DCGM and CUDA have small version numbers. A distribution's nvidia-settings works with any driver."""
    has_driver_version = re.fullmatch(r"[3-9]\d\d(\.\d+){0,2}", package.upstream)
    is_tied = is_nvidias(package.name) and package.name != "nvidia-settings"
    return is_tied and bool(has_driver_version or is_apart(package.name))


def is_open(name: str) -> bool:
    return bool(re.search(r"-open\b", name))


def is_apart(name: str) -> bool:
    """It belongs to the driver's set without sharing its version."""
    return name.endswith("-direct") or name == "nvlsm"


def driver_needs(platform: Platform, source: str, branch: int, flavour: str) -> list[Need]:
    """For computing alone, and built by DKMS. The kernel modules come first."""
    tail = "-open" if flavour == OPEN else ""
    # The driver depends on these loosely, so left alone they would come in their newest version.
    persistenced, modprobe = (Need((name,), is_optional=True) for name in ("nvidia-persistenced", "nvidia-modprobe"))
    if (platform.family, source) == ("ubuntu", DISTRIBUTION):
        return [Need((f"nvidia-headless-{branch}-server{tail}",)), Need((f"nvidia-utils-{branch}-server",))]
    if (platform.family, source) == ("debian", DISTRIBUTION):
        names = (f"nvidia{tail}-kernel-dkms", "nvidia-smi", "libcuda1")
        return [*(Need((name,)) for name in names), persistenced._replace(has_driver_version=False)]
    if platform.family == "ubuntu":
        return [
            Need((f"nvidia-dkms-{branch}{tail}", f"nvidia-dkms{tail}")),
            Need((f"libnvidia-compute-{branch}", "libnvidia-compute")),
            Need((f"nvidia-utils-{branch}",), is_optional=True),
            Need(("nvidia-persistenced", f"nvidia-compute-utils-{branch}"), is_optional=True),
            modprobe,
        ]
    if platform.family == "debian":
        kernel, tools = Need((f"nvidia-kernel{tail}-dkms",)), Need(("nvidia-driver-cuda", "nvidia-smi"))
        return [kernel, tools, Need(("libcuda1",), is_optional=True), persistenced, modprobe]
    if platform.family == "sles":
        kinds = [f"nvidia{tail}-driver-{series}{form}" for series in ("G07", "G06") for form in ("", "-kmp-default")]
        tools = Need(("nvidia-compute-utils-G07", "nvidia-compute-utils-G06", "nvidia-computeG05"))
        return [Need((*kinds, f"nvidia{tail}-gfxG05-kmp-default")), tools, persistenced, modprobe]
    kernel = Need(("kmod-nvidia-open-dkms" if tail else "kmod-nvidia-latest-dkms",))
    return [kernel, Need(("nvidia-driver-cuda",)), persistenced, modprobe]


def companion_needs(hardware: Json, branch: int) -> list[Need]:
    """`hardware` is the fact `needs`."""

    def either(name: str, *more: str, is_optional: bool = False) -> Need:
        return Need((name, f"{name}-{branch}", *more), is_optional=is_optional)

    def direct(daemon: str, library: str) -> list[Need]:
        return [Need((f"{library}1", library)), Need((f"{daemon}-direct",), has_driver_version=False)]

    needs, is_direct = [], branch >= _DIRECT_FROM
    if hardware["fabric_manager"]:
        manager = "nvidia-fabricmanager"
        needs += direct(manager, "libnvidia-fmdrv") if is_direct else [either(manager, "nvidia-fabric-manager")]
        needs.append(either("libnvidia-nscq"))
    if hardware["nvlsm"]:
        needs += [Need((name,), has_driver_version=False) for name in ("nvlsm", "infiniband-diags")]
        needs += [either("libnvsdm", is_optional=True)] if branch >= _NVSDM_FROM else []
    if hardware["imex"] and branch >= _IMEX_FROM:
        needs += direct("nvidia-imex", "libnvidia-imex") if is_direct else [either("nvidia-imex")]
    return needs


def successors(name: str, old: int, new: int) -> Need:
    """What takes the place of a package that somebody installed with the old driver."""
    bare = re.sub(rf"-{old}\b", "", name)
    names = (
        re.sub(rf"-{old}\b", f"-{new}", name),
        bare,
        f"{bare}-{new}",
        *(re.sub("G0[67]", series, name) for series in ("G07", "G06")),
    )
    return Need(tuple(dict.fromkeys(names)), is_optional=True)


def decides_the_flavour(name: str) -> bool:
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


def is_for_the_running_kernel(platform: Platform, package: Package) -> bool:
    if platform.family in ("ubuntu", "debian"):
        return True
    kernel = platform.kernel.rpartition("-")[0] if platform.family == "sles" else platform.kernel
    version = re.sub(r"^\d+:", "", package.version)
    return f"{version}.".startswith(f"{kernel.partition(f'.{platform.machine}')[0]}.")
