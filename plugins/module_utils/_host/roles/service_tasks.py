"""This module implements the modules gpu_holders, gpu_services and pending_work."""

from __future__ import annotations

import re
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..base import HostError, Json
from ..commands import output_of
from ..facts import gather_facts
from ..processes import GpuProcess, find_gpu_processes, stop_gpu_processes
from . import disruptions, services
from .markers import STOPPED_UNITS, PendingMarker

DISRUPTIONS = {
    "unload": disruptions.of_unload,
    "restart": disruptions.of_restart,
    "daemon_reload": disruptions.of_daemon_reload,
}


def find_holders(binding: str | None, timeout: int) -> list[GpuProcess]:
    """Return the processes that use a GPU. Only NVML can tell jobs from monitors, but it would load the module."""
    if binding and Path("/sys/module/nvidia").exists():
        return find_gpu_processes(gather_facts(Path("/"), binding, output_of, timeout))
    return find_gpu_processes(None)


def run_gpu_holders(module: AnsibleModule) -> Json:
    params = module.params
    disruption = DISRUPTIONS[params["affected_by"]](find_holders(params["nvml_binding"], params["timeout"]))
    holders = [process for process in disruption.affected if isinstance(process, GpuProcess)]
    if params["if_found"] == "fail":
        disruption.refuse(params["consent_variable"] or "")
    kills = params["if_found"] == "kill" and bool(holders)
    if kills and not module.check_mode:
        stop_gpu_processes(holders)
    return {"changed": kills, "holders": [process._asdict() for process in holders]}


def run_gpu_services(module: AnsibleModule) -> Json:
    if module.params["state"] == "stopped":
        names = [unit.name for unit in services.to_stop(module.params["names"] or services.DRIVER_DEPENDENT)]
        if names and not module.check_mode:
            services.stop(names)
    else:
        names = STOPPED_UNITS.items
        # A failure is only a warning, because the later checks judge the host.
        if not module.check_mode and (failed := services.start_again()):
            module.warn(f"{services.short_names(failed)} did not start again.")
    return {"changed": bool(names), "units": names}


def run_pending_work(module: AnsibleModule) -> Json:
    for name in module.params["names"]:
        if not re.fullmatch(r"\w[\w.@-]*", name):
            raise HostError(f"names: {name!r} cannot be the name of a file. Nothing was changed.")
    is_wanted = module.params["state"] == "present"
    differing = [marker for marker in map(PendingMarker, module.params["names"]) if bool(marker) != is_wanted]
    for marker in [] if module.check_mode else differing:
        if is_wanted:
            marker.add()
        else:
            marker.clear()
    return {"changed": bool(differing)}
