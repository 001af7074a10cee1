"""This module implements the module driver_modules, from its options to its result."""

from __future__ import annotations

from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..base import HostError, Json, read_text, truncate_list
from ..commands import try_run
from ..facts import OTHER_DRIVERS
from ..processes import find_gpu_processes
from . import kernel
from .markers import OLD_MODULE, UNLOADED_MODULES


def run_driver_modules(module: AnsibleModule) -> Json:
    task = {"built": _build, "unloaded": _unload, "loaded": _load}[module.params["state"]]
    changed = task(module)
    return {"changed": changed, "reboot_required": bool(OLD_MODULE) and module.params["allow_reboot"]}


def _build(module: AnsibleModule) -> bool:
    if kernel.is_built(module.params["version"]):
        return False
    if not module.check_mode:
        kernel.build(read_text(Path("/proc/sys/kernel/osrelease")) or "", module.params["version"])
    return True


def _unload(module: AnsibleModule) -> bool:
    names = list(filter(kernel.is_loaded, module.params["names"] or ["nvidia"]))
    if names and not module.check_mode:
        _try_unload(module, names)
    return bool(names)


def _load(module: AnsibleModule) -> bool:
    names, allow_reboot = module.params["names"] or kernel.MODULES, module.params["allow_reboot"]
    version, loaded = module.params["version"], read_text(Path("/sys/module/nvidia/version"))
    # Anything that calls NVML as root can have loaded the old module again.
    is_stale = bool(version and loaded) and loaded != version
    if not (module.check_mode or any(map(kernel.is_loaded, ("nvidia", *OTHER_DRIVERS.values())))):
        OLD_MODULE.clear()
    if OLD_MODULE and allow_reboot:
        return False
    changes = is_stale or bool(UNLOADED_MODULES) or not all(map(kernel.is_loaded, names))
    if module.check_mode or not changes:
        return changes
    if is_stale and not _try_unload(module, ["nvidia"]):
        return True
    for name in names:
        kernel.load(name)
    if "nvidia_uvm" in names:
        try_run("nvidia-modprobe", "--unified-memory", "--create-nvidia-device-file=0")
    for error in kernel.load_unloaded():
        module.warn(error)
    return True


def _try_unload(module: AnsibleModule, names: list[str]) -> bool:
    """Unload the modules, and return whether that worked. If it did not, and no reboot is allowed, raise HostError."""
    try:
        kernel.unload(names)
    except HostError as error:
        if not module.params["allow_disruption"] and (holders := find_gpu_processes(None)):
            # Nobody has consented to the loss of these processes, which a reboot would end.
            raise HostError(f"{truncate_list(holders)} has a GPU open. Drain the host, and run again.") from error
        if not module.params["allow_reboot"]:
            raise HostError(f"{error}\nUnloading the module needs a reboot. Set driver_allow_reboot=true.") from error
        OLD_MODULE.add()
        return False
    if not kernel.is_loaded("nvidia"):
        OLD_MODULE.clear()
    return True
