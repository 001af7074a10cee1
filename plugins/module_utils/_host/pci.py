"""NVIDIA's hardware as the PCI bus shows it, which needs no driver, and what that hardware needs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .base import Json, read_text
from .conditions import Condition, Reason
from .isolation import Announce, NoAnswer, isolated

_NVIDIA, _MELLANOX, _CONNECTX_7 = 0x10DE, 0x15B3, 0x1021
_GPU_CLASSES, _BRIDGE_CLASS = (0x0300, 0x0302), 0x0680
_NVSWITCHES = (0x1AC2, 0x1AF1, 0x22A3)
# NVIDIA numbers its devices by generation. These are the first ids of Maxwell, Turing and Blackwell.
_MAXWELL, _TURING, _BLACKWELL = 0x1340, 0x1E00, 0x2900
_GRACE_HOPPER = (0x2342, 0x2348)
# GB200 and GB300. Their fabric is managed from the rack's switch trays.
_RACK_SCALE = (0x2941, 0x31C2)
# In the product data of the functions behind which an HGX B200 or B300 has its switches.
_SWITCH_MARK = b"SW_MNG"


class Device(NamedTuple):
    address: str
    vendor: int
    id: int
    kind: int
    driver: str | None
    is_virtual: bool

    @property
    def facts(self) -> Json:
        return {"address": self.address, "device_id": f"{self.id:04x}", "driver": self.driver}


def survey_pci(root: Path, timeout: float) -> tuple[Json, list[Condition]]:
    """Return the facts `pci` and `needs`, and the problems that the PCI bus shows."""
    bus = root / "sys/bus/pci/devices"
    devices = [device for device in map(_read, sorted(bus.glob("*"))) if device and not device.is_virtual]
    ours = [device for device in devices if device.vendor == _NVIDIA]
    # A device that a virtual machine has is none of this host's business.
    passed = [device for device in ours if device.driver and "vfio" in device.driver]
    gpus = [device for device in ours if device.kind in _GPU_CLASSES and device not in passed]
    switches = [one for one in ours if one.kind == _BRIDGE_CLASS and one.id in _NVSWITCHES and one not in passed]
    has_blackwell = any(gpu.id >= _BLACKWELL for gpu in gpus)
    suspects = [one for one in devices if has_blackwell and (one.vendor, one.id) == (_MELLANOX, _CONNECTX_7)]
    bridges, problems = _bridges(bus, suspects, timeout)
    needs, clashes = _needs([gpu.id for gpu in gpus], has_switches=bool(switches), has_bridges=bool(bridges))
    found = {
        "gpus": gpus,
        "nvswitches": switches,
        "nvlink_bridges": bridges,
        "passed_through": [device for device in passed if device.kind in (*_GPU_CLASSES, _BRIDGE_CLASS)],
    }
    pci = {name: [device.facts for device in group] for name, group in found.items()}
    return {"pci": pci, "needs": needs}, problems + clashes


def _read(path: Path) -> Device | None:
    try:
        vendor, device, kind = (int(read_text(path / name) or "", 16) for name in ("vendor", "device", "class"))
    except ValueError:
        # It was removed while the bus was being read.
        return None
    driver = (path / "driver").readlink().name if (path / "driver").is_symlink() else None
    return Device(path.name, vendor, device, kind >> 8, driver, (path / "physfn").is_symlink())


def _bridges(bus: Path, suspects: list[Device], timeout: float) -> tuple[list[Device], list[Condition]]:
    """They look like any ConnectX-7, but for their product data. Reading that asks the device itself."""
    found, unread = [], []
    try:
        for answer in isolated(partial(_product_data, bus, suspects), timeout) if suspects else ():
            device = suspects[answer["index"]]
            found += [device] if answer["is_bridge"] else []
            unread += [device.address] if answer["is_bridge"] is None else []
    except NoAnswer as error:
        return found, [Condition(Reason.NVSWITCH_DETECTION_FAILED, f"{error}, so NVSwitches may have been missed.")]
    if found or not unread:
        return found, []
    addresses = ", ".join(unread)
    message = f"The product data of {addresses} cannot be read, so NVSwitches may have been missed."
    return [], [Condition(Reason.NVSWITCH_DETECTION_FAILED, message, "Run as root.", subject=addresses)]


def _product_data(bus: Path, devices: list[Device], announce: Announce) -> Iterator[Json]:
    for index, device in enumerate(devices):
        announce(f"Reading the product data of {device.address}")
        try:
            yield {"index": index, "is_bridge": _SWITCH_MARK in (bus / device.address / "vpd").read_bytes()}
        except OSError as error:
            yield {"index": index, "is_bridge": None if isinstance(error, PermissionError) else False}


def _needs(ids: list[int], *, has_switches: bool, has_bridges: bool) -> tuple[Json, list[Condition]]:
    oldest = min(ids, default=_TURING)
    needs_open = any(device >= _BLACKWELL or device in _GRACE_HOPPER for device in ids)
    needs_proprietary = oldest < _TURING
    needs = {
        "kernel_modules": "open" if needs_open else "proprietary" if needs_proprietary else "any",
        "last_branch": 470 if oldest < _MAXWELL else 580 if needs_proprietary else None,
        "fabric_manager": has_switches or has_bridges,
        "nvlsm": has_bridges,
        "imex": any(device in _RACK_SCALE for device in ids),
    }
    if needs_open and needs_proprietary:
        message = "Some GPUs work only with the open kernel modules, and others only with the proprietary ones."
        return needs, [Condition(Reason.INCOMPATIBLE_GPUS, message, "Move one kind of GPU to another host.")]
    return needs, []
