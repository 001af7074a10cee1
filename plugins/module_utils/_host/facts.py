"""`ansible_facts.nvidia`: the hardware, the driver and NVML's view, and in words what is wrong with them."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from pathlib import Path

from .base import Json
from .conditions import Condition, Reason
from .gpus import survey_nvml
from .pci import survey_pci
from .versions import Command, driver_versions

# By the name on the PCI bus, the module of each driver that may have taken a GPU first.
OTHER_DRIVERS = {"nouveau": "nouveau", "nova_core": "nova_core", "NovaCore": "nova_core"}
_LIBRARIES = ("usr/lib/*-linux-gnu/libnvidia-ml.so.1", "usr/lib64/libnvidia-ml.so.1")


def hostname() -> str:
    """As a kubelet names its node."""
    return socket.gethostname().lower()


def gather(root: Path, binding: str, run: Command, timeout: float, driver_root: str | None = None) -> Json:
    libraries = [one for place in _LIBRARIES for one in Path(driver_root).glob(place)] if driver_root else []
    # NVML comes first, because starting it can load the kernel module.
    facts = survey_nvml(binding, timeout, str(libraries[0]) if libraries else "")
    hardware, conditions = survey_pci(root, timeout)
    facts.update(hardware, driver=driver_versions(root, run), hostname=hostname())
    facts["has_gpu"] = bool(facts["pci"]["gpus"] or facts["gpus"])
    if facts["has_gpu"]:
        conditions.extend(driver_conditions(facts))
        for gpu in facts["gpus"]:
            conditions.extend(_gpu_conditions(gpu))
    facts["conditions"] = [condition.as_fact() for condition in conditions]
    facts["problems"] = [condition.text for condition in conditions]
    return facts


def driver_conditions(facts: Json) -> Iterator[Condition]:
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


def nvml_problem(facts: Json) -> str:
    """Return the text of the NvmlUnavailable condition, or an empty string if NVML works."""
    condition = _nvml_condition(facts)
    return condition.text if condition else ""


def _nvml_condition(facts: Json) -> Condition | None:
    driver, state = facts["driver"], facts["nvml"]["state"]
    if driver["mismatch"] or state == "mismatch":
        parts = {"loaded": "the loaded module", "on_disk": "the module on disk", "library": "the library"}
        versions = ", ".join(f"{part} is {driver[key] or 'unknown'}" for key, part in parts.items())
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


def unusable_condition(gpu: Json) -> Condition | None:
    """Return a condition if the GPU is lost, hangs or cannot be opened."""
    if gpu["state"] == "ok":
        return None
    finding = f"cannot be used: {', '.join(gpu['errors'].values())}"
    remediation = "Look for its Xid in dmesg; it may take a reset or a reboot."
    return _gpu_condition(gpu, Reason.GPU_UNUSABLE, finding, remediation)


def fabric_problem(gpu: Json) -> str:
    """Return the fabric error or state of a GPU that has not joined its fabric, or else an empty string."""
    fabric = gpu["fabric"]
    if not fabric or fabric["ready"]:
        return ""
    return str(fabric["error"] or fabric["state"].replace("_", " "))


def _gpu_condition(gpu: Json, reason: Reason, finding: str, remediation: str = "") -> Condition:
    subject = f"GPU {gpu['index']}"
    address = f" ({gpu['pci_address']})" if gpu["pci_address"] else ""
    return Condition(reason, f"{subject}{address} {finding}.", remediation, subject)


def _gpu_conditions(gpu: Json) -> Iterator[Condition]:
    rows, fabric = gpu["remapped_rows"] or {}, gpu["fabric"] or {}
    if condition := unusable_condition(gpu):
        yield condition
    if rows.get("failed"):
        yield _gpu_condition(gpu, Reason.ROW_REMAP_FAILED, "has run out of spare memory rows", "Have it replaced.")
    elif rows.get("pending"):
        yield _gpu_condition(gpu, Reason.ROW_REMAP_PENDING, "has memory rows waiting to be remapped", "Reset it.")
    if gpu["recovery_action"] not in (None, "none"):
        finding = f"asks for a recovery action: {gpu['recovery_action']}"
        yield _gpu_condition(gpu, Reason.RECOVERY_ACTION_REQUIRED, finding)
    if state := fabric_problem(gpu):
        finding = f"has not joined the NVLink fabric ({state}), so CUDA fails with error 802"
        condition = _gpu_condition(gpu, Reason.FABRIC_NOT_READY, finding, "Check Fabric Manager.")
        yield condition._replace(retryable=not fabric["error"])
    elif fabric.get("health") not in (None, "healthy"):
        finding = f"reports its fabric as {fabric['health'].replace('_', ' ')}"
        yield _gpu_condition(gpu, Reason.FABRIC_UNHEALTHY, finding, "Read Fabric Manager's log.")
