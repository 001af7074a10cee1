"""This module plans the mig role.

The role applies the layout, and installs a unit that restores it at boot and after a change of driver.
"""

from __future__ import annotations

import json
from contextlib import suppress

from .. import agent, readiness, systemd
from ..base import read_text, truncate_list
from ..mig import GpuMigState, MigConfigurator
from ..mig_config import parse
from . import kernel, services, units, variables
from .disruptions import Disruption
from .markers import STOPPED_UNITS, UNLOADED_MODULES
from .plan import Host, Plan

# The CDI spec lists the instances, so its unit is restarted to generate it again.
_SERVICES = (systemd.SENTINEL, systemd.CDI, *systemd.MONITORS)
_DRM = "nvidia_drm"


def plan(params: variables.Mig, host: Host) -> Plan:
    role_plan = Plan()
    if params.state == "absent":
        units.plan_removal(role_plan, systemd.MIG, agent.MIG_LAYOUT)
        return role_plan
    mig = MigConfigurator(host.binding, parse(params.config, "mig_config"), agent.NVML_TIMEOUT)
    gpus = []
    if host.is_preview and readiness.check_driver(host.facts):
        role_plan.add("apply the MIG layout once the driver works")
    else:
        gpus = mig.read()
        mig.check_preconditions(gpus, force=True)
    changing = [gpu for gpu in gpus if gpu.needs_change]
    stopped = [unit.name for unit in services.to_stop(_SERVICES if changing else ())]
    if stopped:
        role_plan.add(f"stop {services.short_names(stopped)}")
    unloads_drm = _is_reset_blocked_by_drm(host, changing)
    if unloads_drm:
        role_plan.add(f"unload {_DRM}")
    if changing:
        layouts = _describe_layouts({gpu.number: str(gpu.desired) for gpu in changing})
        role_plan.add(f"change the layout of {layouts}", _disruption(changing))
    elif gpus:
        role_plan.status = _describe_layouts({gpu.number: str(gpu.layout) for gpu in gpus}) + "."
    units.plan_agent(role_plan, host)
    stored = {"format": agent.MIG_FORMAT, "config": params.config}
    if _stored_layout() != stored:
        role_plan.write(agent.MIG_LAYOUT)
    unit = units.plan_own_service(role_plan, host, systemd.MIG)
    loads_drm = unloads_drm or _DRM in UNLOADED_MODULES.items
    if loads_drm:
        role_plan.add(f"load {_DRM} again")
    restarted = [*STOPPED_UNITS.items, *stopped]
    if restarted:
        role_plan.add(f"start {services.short_names(restarted)} again")
    role_plan.details.update(
        unit=unit,
        stored=stored,
        gpus=[gpu.number for gpu in changing],
        services=list(_SERVICES),
        unload_drm=unloads_drm,
        load_drm=loads_drm,
        start_services=bool(restarted),
    )
    return role_plan


def _is_reset_blocked_by_drm(host: Host, changing: list[GpuMigState]) -> bool:
    """Return whether unloading nvidia_drm saves a reboot. Only Ampere needs a reset for a new MIG mode."""
    ampere = {gpu["index"] for gpu in host.facts["gpus"] if gpu["architecture"] == "ampere"}
    switches = any(
        gpu.number in ampere and gpu.desired and gpu.desired.enabled != gpu.layout.enabled for gpu in changing
    )
    return switches and kernel.is_loaded(_DRM) and not kernel.is_in_use(_DRM)


def _stored_layout() -> object:
    with suppress(ValueError):
        return json.loads(read_text(agent.MIG_LAYOUT) or "")
    return None


def _disruption(gpus: list[GpuMigState]) -> Disruption:
    names = {process["pid"]: process["name"] for gpu in gpus if gpu.differs for process in gpu.processes}
    return Disruption("kills", [f"{name or 'a process'} (pid {pid})" for pid, name in names.items()])


def _describe_layouts(layouts: dict[int, str]) -> str:
    """Describe the layouts, and name together the GPUs that have the same one."""
    return "; ".join(
        f"GPU {truncate_list(number for number, gpu_layout in layouts.items() if gpu_layout == layout)}: {layout}"
        for layout in dict.fromkeys(layouts.values())
    )
