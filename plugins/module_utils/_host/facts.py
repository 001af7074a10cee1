"""This module gathers `ansible_facts.nvidia`: the hardware, the driver, NVML's view, and their problems."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict

from .base import read_text
from .conditions import Condition, ConditionFacts, Reason
from .gpus import GpuFacts, NvmlFacts, gather_nvml_facts
from .pci import HardwareNeeds, PciFacts, gather_pci_facts
from .xid_facts import KernelLogFacts, gather_xid_facts

# These drivers can claim a GPU before NVIDIA's does. Each name on the PCI bus maps to its kernel module.
OTHER_DRIVERS = {"nouveau": "nouveau", "nova_core": "nova_core", "NovaCore": "nova_core"}
_LIBRARIES = ("usr/lib/*-linux-gnu/libnvidia-ml.so.1", "usr/lib64/libnvidia-ml.so.1")
# A command runner returns a command's output, or an empty string if the command fails or is not installed.
CommandRunner = Callable[[list[str]], str]
# Debian renames the module, and reaches it through an alias that modinfo does not follow.
_MODULE_NAMES = ("nvidia", "nvidia-current", "nvidia-current-open")
_RESET = "Stop the GPU's processes and run nvidia-smi --gpu-reset, or reboot."
# A GPU that asks for one of these recovery actions must get no new work. Each maps to the next step.
_BLOCKING_ACTIONS = {
    "gpu_reset": _RESET,
    "bus_reset": "Reboot the host.",
    "node_reboot": "Reboot the host.",
    "system_reboot": "Reboot the machine.",
    "drain_p2p": "Stop the processes that use peer-to-peer traffic. The GPU then names its next action.",
    "drain_and_reset": "Let the running jobs finish, and then reset the GPU or reboot.",
}
# The GPU itself still works. IMEX may run in a pod, which could not recover if it had to wait for the host.
_OTHER_ACTIONS = {"recover_imex_domain": "Restart IMEX on the hosts of its domain."}
_VERSION = r"\d+(?:\.\d+)+"


class DriverFacts(TypedDict):
    """These facts hold the versions of the driver's parts, and whether each module is open or proprietary."""

    loaded: str | None
    loaded_modules: str | None
    on_disk: str | None
    on_disk_modules: str | None
    library: str | None
    mismatch: bool


class HostFacts(TypedDict):
    """These facts are `ansible_facts.nvidia`. The module gpu_facts documents each of them."""

    nvml: NvmlFacts
    gpus: list[GpuFacts]
    pci: PciFacts
    needs: HardwareNeeds
    driver: DriverFacts
    kernel_log: KernelLogFacts
    hostname: str
    has_gpu: bool
    working_gpus: int | None
    conditions: list[ConditionFacts]
    problems: list[str]


def hostname() -> str:
    """Return the name that a kubelet would give this host's node."""
    return socket.gethostname().lower()


def gather_facts(
    root: Path, binding: str, run: CommandRunner, timeout: float, driver_root: str | None = None
) -> HostFacts:
    """Return the value of `ansible_facts.nvidia`. `binding` is the path of pynvml.py."""
    libraries = [path for pattern in _LIBRARIES for path in Path(driver_root).glob(pattern)] if driver_root else []
    # NVML comes first, because starting it can load the kernel module.
    nvml, gpus = gather_nvml_facts(binding, timeout, str(libraries[0]) if libraries else "")
    pci, needs, conditions = gather_pci_facts(root, timeout)
    facts: HostFacts = {
        "nvml": nvml,
        "gpus": gpus,
        "pci": pci,
        "needs": needs,
        "driver": driver_versions(root, run),
        "kernel_log": {"error": None, "xids": []},
        "hostname": hostname(),
        "has_gpu": bool(pci["gpus"] or gpus),
        "working_gpus": sum(map(_is_working, gpus)) if nvml["state"] == "ok" else None,
        "conditions": [],
        "problems": [],
    }
    if facts["has_gpu"]:
        facts["kernel_log"], xid_conditions = gather_xid_facts(root, run, gpus)
        # An Xid comes first, because it is the cause of whatever else is wrong with its GPU.
        conditions[:0] = xid_conditions
        conditions.extend(driver_conditions(facts))
        for gpu in facts["gpus"]:
            conditions.extend(_gpu_conditions(gpu))
    facts["conditions"] = [condition.as_dict() for condition in conditions]
    facts["problems"] = [condition.explanation for condition in conditions]
    return facts


def driver_conditions(facts: HostFacts) -> Iterator[Condition]:
    """Yield the problems that keep the driver from serving every GPU on the PCI bus."""
    pci_gpus = facts["pci"]["gpus"]
    for driver in OTHER_DRIVERS:
        if bound := [gpu["address"] for gpu in pci_gpus if gpu["driver"] == driver]:
            message = f"{driver} holds {', '.join(bound)}."
            yield Condition(Reason.CONFLICTING_DRIVER, message, "Blacklist it, and reboot.", subject=driver)
    if condition := _nvml_condition(facts):
        yield condition
    addresses = [gpu["pci_address"] for gpu in facts["gpus"]]
    if facts["nvml"]["state"] == "ok" and len(pci_gpus) > len(addresses):
        missing = ", ".join(gpu["address"] for gpu in pci_gpus if gpu["address"] not in addresses)
        message = f"NVML sees {len(addresses)} of {len(pci_gpus)} GPUs."
        yield Condition(Reason.GPU_MISSING, message, f"Search dmesg for {missing}.", subject=missing)


def _nvml_condition(facts: HostFacts) -> Condition | None:
    driver, state = facts["driver"], facts["nvml"]["state"]
    if driver["mismatch"] or state == "mismatch":
        parts = {
            "the loaded module": driver["loaded"],
            "the module on disk": driver["on_disk"],
            "the library": driver["library"],
        }
        versions = ", ".join(f"{part} is {version or 'unknown'}" for part, version in parts.items())
        message = f"The driver's parts differ: {versions}."
        if driver["on_disk"] and driver["library"] in (None, driver["on_disk"]):
            remediation = "Reload the module, or reboot."
        else:
            remediation = "Install one version of the whole driver."
    elif state == "ok":
        return None
    elif state == "no_library" and driver["loaded"]:
        message = "The kernel module is loaded, but the host has no NVML library, as is usual under a driver container."
        remediation = ""
    elif state == "no_library":
        message, remediation = "No driver is installed.", "The driver role installs one."
    elif state == "no_driver":
        message = "The kernel module is not loaded."
        remediation = "Read dmesg for the cause." if driver["on_disk"] else "Build it for the running kernel."
    else:
        message, remediation = f"NVML does not work: {facts['nvml']['error']}.", "Read dmesg for the cause."
    return Condition(Reason.NVML_UNAVAILABLE, message, remediation)


def unusable_condition(gpu: GpuFacts) -> Condition | None:
    """Return a condition if the GPU is lost, hangs or cannot be opened."""
    if gpu["state"] == "ok":
        return None
    predicate = f"cannot be used: {', '.join(gpu['errors'].values())}"
    remediation = "Look for its Xid in dmesg; it may take a reset or a reboot."
    return _gpu_condition(gpu, Reason.GPU_UNUSABLE, predicate, remediation)


def fault_conditions(gpu: GpuFacts) -> Iterator[Condition]:
    """Yield the faults for which a GPU that still answers must get no new work.

    Rows that wait to be remapped are none: their pages are out of use, and NVIDIA allows new work until the next reset.
    """
    if gpu["remapped_rows"] and gpu["remapped_rows"]["failed"]:
        yield _gpu_condition(gpu, Reason.ROW_REMAP_FAILED, "has run out of spare memory rows", "Have it replaced.")
    if remediation := _BLOCKING_ACTIONS.get(gpu["recovery_action"] or ""):
        yield _recovery_condition(gpu, remediation)


def _is_working(gpu: GpuFacts) -> bool:
    return gpu["state"] == "ok" and not any(fault_conditions(gpu))


def _recovery_condition(gpu: GpuFacts, remediation: str) -> Condition:
    predicate = f"asks for a recovery action: {gpu['recovery_action']}"
    return _gpu_condition(gpu, Reason.RECOVERY_ACTION_REQUIRED, predicate, remediation)


def fabric_problem(gpu: GpuFacts) -> str:
    """Return the fabric error or state of a GPU that has not joined its fabric, or else an empty string."""
    fabric = gpu["fabric"]
    if not fabric or fabric["ready"]:
        return ""
    return fabric["error"] or fabric["state"].replace("_", " ")


def _gpu_condition(gpu: GpuFacts, reason: Reason, predicate: str, remediation: str = "") -> Condition:
    subject = f"GPU {gpu['index']}"
    address = f" ({gpu['pci_address']})" if gpu["pci_address"] else ""
    return Condition(reason, f"{subject}{address} {predicate}.", remediation, subject)


def _gpu_conditions(gpu: GpuFacts) -> Iterator[Condition]:
    rows, fabric = gpu["remapped_rows"], gpu["fabric"]
    if condition := unusable_condition(gpu):
        yield condition
    yield from fault_conditions(gpu)
    if rows and rows["pending"] and not rows["failed"]:
        yield _gpu_condition(gpu, Reason.ROW_REMAP_PENDING, "has memory rows waiting to be remapped", "Reset it.")
    if (action := gpu["recovery_action"]) and action not in ("none", *_BLOCKING_ACTIONS):
        yield _recovery_condition(gpu, _OTHER_ACTIONS.get(action, ""))
    if not fabric:
        return
    if state := fabric_problem(gpu):
        predicate = f"has not joined the NVLink fabric ({state}), so CUDA fails with error 802"
        condition = _gpu_condition(gpu, Reason.FABRIC_NOT_READY, predicate, "Check Fabric Manager.")
        yield condition._replace(retryable=not fabric["error"])
    elif fabric["health"] and fabric["health"] != "healthy":
        predicate = f"reports its fabric as {fabric['health'].replace('_', ' ')}"
        yield _gpu_condition(gpu, Reason.FABRIC_UNHEALTHY, predicate, "Read Fabric Manager's log.")


def driver_versions(root: Path, run: CommandRunner) -> DriverFacts:
    """Return the versions of the loaded module, the module on disk and the library, which NVML needs to agree."""
    loaded = read_text(root / "sys/module/nvidia/version")
    banner = read_text(root / "proc/driver/nvidia/version")
    module = next(filter(None, (run(["modinfo", name]) for name in _MODULE_NAMES)), "")
    fields = dict(re.findall(r"(?m)^(version|license): +(.+)$", module))
    on_disk, library = fields.get("version"), _library_version(run)
    return {
        "loaded": loaded,
        "loaded_modules": _module_type("Open Kernel Module" in banner) if banner else None,
        "on_disk": on_disk,
        "on_disk_modules": _module_type("GPL" in fields["license"]) if "license" in fields else None,
        "library": library,
        "mismatch": len({loaded, on_disk, library} - {None}) > 1,
    }


def _module_type(is_open: bool) -> str:
    return "open" if is_open else "proprietary"


def _library_version(run: CommandRunner) -> str | None:
    for path in re.findall(r"(?m)^\s*libnvidia-ml\.so\.1 .*=> (.+)$", run(["ldconfig", "-p"])):
        if match := re.search(rf"\.so\.({_VERSION})$", Path(path).resolve().name):
            return match[1]
    return None
