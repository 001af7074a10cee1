"""`ansible_facts.nvidia`: the hardware, the driver and NVML's view, and in words what is wrong with them."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from pathlib import Path

from .base import Json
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
    facts.update(survey_pci(root, timeout), driver=driver_versions(root, run), hostname=hostname())
    facts["has_gpu"] = bool(facts["pci"]["gpus"] or facts["gpus"])
    if facts["has_gpu"]:
        facts["problems"] += [*driver_problems(facts), *(line for gpu in facts["gpus"] for line in _gpu_problems(gpu))]
    return facts


def driver_problems(facts: Json) -> Iterator[str]:
    nvml, on_bus = facts["nvml"], facts["pci"]["gpus"]
    for other in OTHER_DRIVERS:
        if taken := [gpu["address"] for gpu in on_bus if gpu["driver"] == other]:
            yield f"{other} holds {', '.join(taken)}. Blacklist it, and reboot."
    if line := nvml_problem(facts):
        yield line
    addresses = [gpu["pci_address"] for gpu in facts["gpus"]]
    if nvml["state"] == "ok" and len(on_bus) > len(addresses):
        unseen = [gpu["address"] for gpu in on_bus if gpu["address"] not in addresses]
        yield f"NVML sees {len(addresses)} of {len(on_bus)} GPUs. Read what dmesg says of {', '.join(unseen)}."


def nvml_problem(facts: Json) -> str:
    driver, nvml = facts["driver"], facts["nvml"]
    if driver["mismatch"] or nvml["state"] == "mismatch":
        names = {"loaded": "the loaded module", "on_disk": "the module on disk", "library": "the library"}
        versions = ", ".join(f"{what} is {driver[key] or 'unknown'}" for key, what in names.items())
        is_installed_whole = driver["on_disk"] and driver["library"] in (None, driver["on_disk"])
        way = "Reload the module, or reboot." if is_installed_whole else "Install one version of the whole driver."
        return f"The driver's parts differ: {versions}. {way}"
    if nvml["state"] == "no_library" and driver["loaded"]:
        return "The kernel module is loaded, but the host has no NVML library, as is usual under a driver container."
    if nvml["state"] == "no_library":
        return "No driver is installed. The driver role installs one."
    if nvml["state"] == "no_driver":
        way = "Read dmesg for the cause." if driver["on_disk"] else "None is built for the running kernel."
        return f"The kernel module is not loaded. {way}"
    if nvml["state"] != "ok":
        return f"NVML does not work: {nvml['error']}. Read dmesg for the cause."
    return ""


def unusable(gpu: Json) -> str:
    causes, advice = ", ".join(gpu["errors"].values()), "Look for its Xid in dmesg; it may take a reset or a reboot."
    return "" if gpu["state"] == "ok" else f"{_subject(gpu)} cannot be used: {causes}. {advice}"


def fabric_problem(gpu: Json) -> str:
    fabric = gpu["fabric"]
    return str(fabric["error"] or fabric["state"].replace("_", " ")) if fabric and not fabric["ready"] else ""


def _subject(gpu: Json) -> str:
    return f"GPU {gpu['index']}" + (f" ({gpu['pci_address']})" if gpu["pci_address"] else "")


def _gpu_problems(gpu: Json) -> Iterator[str]:
    subject, rows, fabric = _subject(gpu), gpu["remapped_rows"] or {}, gpu["fabric"] or {}
    if line := unusable(gpu):
        yield line
    if rows.get("failed"):
        yield f"{subject} has run out of spare memory rows. Have it replaced."
    elif rows.get("pending"):
        yield f"{subject} has memory rows waiting to be remapped. Reset it."
    if gpu["recovery_action"] not in (None, "none"):
        yield f"{subject} asks for a recovery action: {gpu['recovery_action']}."
    if state := fabric_problem(gpu):
        finding = f"has not joined the NVLink fabric ({state}), so CUDA fails with error 802"
        yield f"{subject} {finding}. Check Fabric Manager."
    elif fabric.get("health") not in (None, "healthy"):
        yield f"{subject} reports its fabric as {fabric['health'].replace('_', ' ')}. Read Fabric Manager's log."
