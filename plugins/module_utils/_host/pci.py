"""This module finds NVIDIA's hardware on the PCI bus, which works without a driver, and derives its needs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict

from .._versions.gpus import OPEN, PROPRIETARY, Gpu, last_branch
from .base import Json, read_text
from .conditions import Condition, Reason
from .isolation import ReportStep, UnresponsiveError, run_isolated

_NVIDIA, _MELLANOX, _CONNECTX_7 = 0x10DE, 0x15B3, 0x1021
_GPU_CLASSES, _BRIDGE_CLASS = (0x0300, 0x0302), 0x0680
_NVSWITCHES = (0x1AC2, 0x1AF1, 0x22A3)
# The fabric of GB200, GB300 and Vera Rubin NVL is managed from the rack's switch trays.
_RACK_SCALE = (0x2941, 0x31C2, 0x31C3, 0x3041, 0x307F)
# A read from a device that does not answer gives all ones. A virtual function has them only in its first four bytes.
_NO_ANSWER = b"\xff" * 16
# An HGX B200 or B300 reaches its NVSwitches through PCI functions with this mark in their vital product data.
_SWITCH_MARK = b"SW_MNG"


class DeviceFacts(TypedDict):
    address: str
    device_id: str
    driver: str | None


class PciFacts(TypedDict):
    gpus: list[DeviceFacts]
    nvswitches: list[DeviceFacts]
    nvlink_bridges: list[DeviceFacts]
    passed_through: list[DeviceFacts]


class HardwareNeeds(TypedDict):
    kernel_modules: str
    # This is the last driver branch that supports the GPUs, or None if the newest one does.
    last_branch: int | None
    fabric_manager: bool
    nvlsm: bool
    imex: bool


class Device(NamedTuple):
    address: str
    vendor: int
    id: int
    pci_class: int
    driver: str | None
    is_virtual: bool

    @property
    def facts(self) -> DeviceFacts:
        return {"address": self.address, "device_id": f"{self.id:04x}", "driver": self.driver}


def gather_pci_facts(root: Path, timeout: float) -> tuple[PciFacts, HardwareNeeds, list[Condition]]:
    """Return the facts `pci` and `needs`, and the problems that the PCI bus shows."""
    bus = root / "sys/bus/pci/devices"
    devices = [device for device in map(_read_device, sorted(bus.glob("*"))) if device and not device.is_virtual]
    nvidia_devices = [device for device in devices if device.vendor == _NVIDIA]
    # A device that is passed through to a virtual machine needs nothing from this host.
    passed_through = [device for device in nvidia_devices if device.driver and "vfio" in device.driver]
    gpus = [device for device in nvidia_devices if device.pci_class in _GPU_CLASSES and device not in passed_through]
    switches = [
        device
        for device in nvidia_devices
        if device.pci_class == _BRIDGE_CLASS and device.id in _NVSWITCHES and device not in passed_through
    ]
    may_have_bridges = any(Gpu.with_pci_id(gpu.id).family in ("blackwell", "rubin") for gpu in gpus)
    candidates = [
        device for device in devices if may_have_bridges and (device.vendor, device.id) == (_MELLANOX, _CONNECTX_7)
    ]
    bridges, bridge_conditions = _find_bridges(bus, candidates, timeout)
    needs, needs_conditions = _hardware_needs(
        [gpu.id for gpu in gpus], has_switches=bool(switches), has_bridges=bool(bridges)
    )
    pci: PciFacts = {
        "gpus": [device.facts for device in gpus],
        "nvswitches": [device.facts for device in switches],
        "nvlink_bridges": [device.facts for device in bridges],
        "passed_through": [
            device.facts for device in passed_through if device.pci_class in (*_GPU_CLASSES, _BRIDGE_CLASS)
        ],
    }
    off_bus = [_off_bus_condition(gpu) for gpu in gpus if _is_off_bus(bus / gpu.address)]
    return pci, needs, off_bus + bridge_conditions + needs_conditions


def _is_off_bus(device: Path) -> bool:
    """Return whether the device no longer answers. sysfs still lists it, with the ids that it had at boot."""
    try:
        with open(device / "config", "rb", buffering=0) as config:
            return config.read(len(_NO_ANSWER)) == _NO_ANSWER
    except OSError:
        return False


def _off_bus_condition(gpu: Device) -> Condition:
    message = f"The GPU at {gpu.address} has fallen off the PCI bus."
    return Condition(Reason.GPU_OFF_BUS, message, "Reboot the machine. If it recurs, have it inspected.", gpu.address)


def _read_device(path: Path) -> Device | None:
    try:
        vendor, device, pci_class = (int(read_text(path / name) or "", 16) for name in ("vendor", "device", "class"))
    except ValueError:
        # The device was removed while the bus was being read.
        return None
    driver = (path / "driver").readlink().name if (path / "driver").is_symlink() else None
    return Device(path.name, vendor, device, pci_class >> 8, driver, (path / "physfn").is_symlink())


def _find_bridges(bus: Path, candidates: list[Device], timeout: float) -> tuple[list[Device], list[Condition]]:
    """Return the NVLink bridges among the ConnectX-7 devices, and a condition if some may have been missed.

    Only the vital product data tells a bridge from a network card. Reading it queries the device, and can hang.
    """
    if not candidates:
        return [], []
    bridges, unreadable = [], []
    try:
        for answer in run_isolated(partial(_read_product_data, bus, candidates), timeout):
            device = candidates[answer["index"]]
            if answer["is_bridge"]:
                bridges.append(device)
            elif answer["is_bridge"] is None:
                unreadable.append(device.address)
    except UnresponsiveError as error:
        return bridges, [Condition(Reason.NVSWITCH_DETECTION_FAILED, f"{error}, so NVSwitches may have been missed.")]
    if bridges or not unreadable:
        return bridges, []
    addresses = ", ".join(unreadable)
    message = f"The product data of {addresses} cannot be read, so NVSwitches may have been missed."
    return [], [Condition(Reason.NVSWITCH_DETECTION_FAILED, message, "Run as root.", subject=addresses)]


def _read_product_data(bus: Path, devices: list[Device], report_step: ReportStep) -> Iterator[Json]:
    for index, device in enumerate(devices):
        report_step(f"Reading the product data of {device.address}")
        try:
            yield {"index": index, "is_bridge": _SWITCH_MARK in (bus / device.address / "vpd").read_bytes()}
        except OSError as error:
            yield {"index": index, "is_bridge": None if isinstance(error, PermissionError) else False}


def _hardware_needs(ids: list[int], *, has_switches: bool, has_bridges: bool) -> tuple[HardwareNeeds, list[Condition]]:
    """Return the fact `needs`, and a condition if no driver supports all the GPUs."""
    gpus = list(map(Gpu.with_pci_id, ids))
    # A small Kepler card beside newer GPUs is there for a display, and its last branch is too old for most of them.
    gpus = [gpu for gpu in gpus if gpu.family not in ("kepler", "") or gpu.is_product("TESLA")] or gpus
    module_types = {gpu.kernel_modules for gpu in gpus}
    needs: HardwareNeeds = {
        "kernel_modules": next((name for name in (OPEN, PROPRIETARY) if name in module_types), "any"),
        "last_branch": last_branch(gpus),
        "fabric_manager": has_switches or has_bridges,
        "nvlsm": has_bridges,
        "imex": any(device in _RACK_SCALE for device in ids),
    }
    if module_types >= {OPEN, PROPRIETARY}:
        message = "Some GPUs work only with the open kernel modules, and others only with the proprietary ones."
        return needs, [Condition(Reason.INCOMPATIBLE_GPUS, message, "Move one kind of GPU to another host.")]
    return needs, []
