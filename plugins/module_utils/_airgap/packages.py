"""The packages that a driver container, or the roles for hosts, ask a package manager for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._common.data import Json
from .._host.base import HostError
from .._host.packages.dnf import LOCK_TOOL
from .._host.roles import catalogue
from .._host.roles.catalogue import NVIDIA, Need
from .._host.roles.platforms import Platform
from .._host.roles.selection import Request, Selection
from .systems import System

_SYSTEMS_OWN, ANY_KERNEL = "the system's own repositories", "KERNEL"
_RED_HATS = ("rhel", "rocky", "almalinux", "centos", "ol")
# By who needs them, the fact `needs` of that hardware. Each adds to the one before.
_HARDWARE = {
    "hosts with NVSwitches": {"fabric_manager": True, "nvlsm": False, "imex": False},
    "HGX B200 and B300 hosts": {"fabric_manager": True, "nvlsm": True, "imex": False},
    "GB200 and GB300 hosts": {"fabric_manager": True, "nvlsm": True, "imex": True},
}


class HostDriver(NamedTuple):
    request: Request
    architecture: str


def of_driver_container(system: System) -> list[Json] | None:
    """As the script nvidia-driver in NVIDIA's images has it. None for a system whose script is not known."""
    kernel = system.kernel or ANY_KERNEL
    if system.os_id == "ubuntu":
        names = [f"linux-{part}-{kernel}" for part in ("headers", "image", "modules")]
    elif system.os_id in _RED_HATS:
        names = [*(f"{part}-{kernel}" for part in ("kernel-headers", "kernel-devel", "kernel")), "gcc"]
        names += ["elfutils-libelf", "elfutils-libelf-devel"]
    else:
        return None
    return _entries(system, "driver pods", _SYSTEMS_OWN, (Need((name,), False) for name in names))


def of_hosts(system: System, wanted: HostDriver) -> list[Json] | None:
    """None for a system that the roles do not support."""
    platform = _platform(system, wanted.architecture)
    if platform is None:
        return None
    facts = {
        "needs": {"kernel_modules": "any", "last_branch": None},
        "driver": {"library": None, "on_disk_modules": None},
    }
    choice, version = Selection(wanted.request, platform, facts, ()), wanted.request.version
    place = (platform.nvidia_repository if choice.source == NVIDIA else None) or _SYSTEMS_OWN
    needs = catalogue.driver_needs(platform, choice.source, choice.branch, choice.flavour)
    found = _entries(system, "hosts", place, needs, version)
    for who, hardware in _HARDWARE.items():
        further = [need for need in catalogue.companion_needs(hardware, choice.branch) if need not in needs]
        found, needs = found + _entries(system, who, place, further, version), needs + further
    is_apt, is_red_hats = platform.family in ("ubuntu", "debian"), platform.family == "rhel"
    # Only Amazon Linux has further names that are not for a special kernel.
    headers = catalogue.header_names(platform)[: 2 if platform.family == "amzn" and system.kernel else 1]
    found += _entries(system, "hosts", _SYSTEMS_OWN, [Need(headers, not is_apt)], system.kernel)
    found += _entries(
        system, "hosts", _SYSTEMS_OWN, [Need((LOCK_TOOL,), False)] * (platform.family in ("rhel", "amzn"))
    )
    found += _entries(system, "hosts", "EPEL" if is_red_hats else _SYSTEMS_OWN, [Need(("dkms",), False)])
    toolkit = f"{catalogue.TOOLKIT_SITE}/stable/{'deb' if is_apt else 'rpm'}"
    return found + _entries(system, "hosts", toolkit, (Need((name,), False) for name in catalogue.TOOLKIT))


def _platform(system: System, architecture: str) -> Platform | None:
    kernel = system.kernel or ANY_KERNEL + "-default" * (system.os_id == "sles")
    ids = ["rhel" if system.os_id in _RED_HATS else system.os_id]
    try:
        return Platform.of(system.tag, ids, system.version, architecture, kernel)
    except HostError:
        return None


def _entries(system: System, who: str, repository: str, needs: Iterable[Need], version: str = "") -> list[Json]:
    return [
        {
            "system": str(system),
            "needed_by": who,
            "repository": repository,
            "names": list(need.names),
            "version": version * need.has_driver_version,
            "optional": need.is_optional,
        }
        for need in needs
    ]
