"""This module gathers `ansible_facts.nvidia`: the hardware, the driver, NVML's view, and their problems."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from .base import Json, read_text
from .conditions import Condition, Reason, nvml_condition
from .gpus import gather_nvml_facts
from .pci import gather_pci_facts

# These drivers can claim a GPU before NVIDIA's does. Each name on the PCI bus maps to its kernel module.
OTHER_DRIVERS = {"nouveau": "nouveau", "nova_core": "nova_core", "NovaCore": "nova_core"}
_LIBRARIES = ("usr/lib/*-linux-gnu/libnvidia-ml.so.1", "usr/lib64/libnvidia-ml.so.1")
# A command runner returns a command's output, or an empty string if the command fails or is not installed.
CommandRunner = Callable[[list[str]], str]
# Debian renames the module, and reaches it through an alias that modinfo does not follow.
_MODULE_NAMES = ("nvidia", "nvidia-current", "nvidia-current-open")
_VERSION = r"\d+(?:\.\d+)+"


def hostname() -> str:
    """Return the name that a kubelet would give this host's node."""
    return socket.gethostname().lower()


def gather_facts(root: Path, binding: str, run: CommandRunner, timeout: float, driver_root: str | None = None) -> Json:
    """Return the value of `ansible_facts.nvidia`. `binding` is the path of pynvml.py."""
    libraries = [path for pattern in _LIBRARIES for path in Path(driver_root).glob(pattern)] if driver_root else []
    # NVML comes first, because starting it can load the kernel module.
    facts = gather_nvml_facts(binding, timeout, str(libraries[0]) if libraries else "")
    hardware, conditions = gather_pci_facts(root, timeout)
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
    if condition := nvml_condition(facts):
        yield condition
    addresses = [gpu["pci_address"] for gpu in facts["gpus"]]
    if facts["nvml"]["state"] == "ok" and len(pci_gpus) > len(addresses):
        missing = ", ".join(gpu["address"] for gpu in pci_gpus if gpu["address"] not in addresses)
        message = f"NVML sees {len(addresses)} of {len(pci_gpus)} GPUs."
        yield Condition(Reason.GPU_MISSING, message, f"Search dmesg for {missing}.", subject=missing)


def unusable_condition(gpu: Json) -> Condition | None:
    """Return a condition if the GPU is lost, hangs or cannot be opened."""
    if gpu["state"] == "ok":
        return None
    predicate = f"cannot be used: {', '.join(gpu['errors'].values())}"
    remediation = "Look for its Xid in dmesg; it may take a reset or a reboot."
    return _gpu_condition(gpu, Reason.GPU_UNUSABLE, predicate, remediation)


def fabric_problem(gpu: Json) -> str:
    """Return the fabric error or state of a GPU that has not joined its fabric, or else an empty string."""
    fabric = gpu["fabric"]
    if not fabric or fabric["ready"]:
        return ""
    return str(fabric["error"] or fabric["state"].replace("_", " "))


def _gpu_condition(gpu: Json, reason: Reason, predicate: str, remediation: str = "") -> Condition:
    subject = f"GPU {gpu['index']}"
    address = f" ({gpu['pci_address']})" if gpu["pci_address"] else ""
    return Condition(reason, f"{subject}{address} {predicate}.", remediation, subject)


def _gpu_conditions(gpu: Json) -> Iterator[Condition]:
    rows, fabric = gpu["remapped_rows"] or {}, gpu["fabric"] or {}
    if condition := unusable_condition(gpu):
        yield condition
    if rows.get("failed"):
        yield _gpu_condition(gpu, Reason.ROW_REMAP_FAILED, "has run out of spare memory rows", "Have it replaced.")
    elif rows.get("pending"):
        yield _gpu_condition(gpu, Reason.ROW_REMAP_PENDING, "has memory rows waiting to be remapped", "Reset it.")
    if gpu["recovery_action"] not in (None, "none"):
        predicate = f"asks for a recovery action: {gpu['recovery_action']}"
        yield _gpu_condition(gpu, Reason.RECOVERY_ACTION_REQUIRED, predicate)
    if state := fabric_problem(gpu):
        predicate = f"has not joined the NVLink fabric ({state}), so CUDA fails with error 802"
        condition = _gpu_condition(gpu, Reason.FABRIC_NOT_READY, predicate, "Check Fabric Manager.")
        yield condition._replace(retryable=not fabric["error"])
    elif fabric.get("health") not in (None, "healthy"):
        predicate = f"reports its fabric as {fabric['health'].replace('_', ' ')}"
        yield _gpu_condition(gpu, Reason.FABRIC_UNHEALTHY, predicate, "Read Fabric Manager's log.")


def driver_versions(root: Path, run: CommandRunner) -> Json:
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
