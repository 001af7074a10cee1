"""This module plans the mig role.

The role applies the layout, and installs a unit that restores it at boot and after a change of driver.
"""

from __future__ import annotations

import json
from functools import partial

from .. import agent, readiness, systemd
from ..base import HostError, truncate_list
from ..files import File
from ..mig import GpuMigState, MigConfigurator
from ..mig_config import parse
from . import services, variables
from .plan import Disruption, Host, Plan, Step, write_steps


def plan(params: variables.Mig, host: Host) -> Plan:
    if params.state == "absent":
        return Plan(services.uninstall_steps(systemd.MIG, host, agent.MIG_LAYOUT))
    config = params.config
    mig, role_plan = MigConfigurator(host.binding, parse(config, "mig_config"), agent.NVML_TIMEOUT), Plan()
    stored = File(agent.MIG_LAYOUT, json.dumps({"format": agent.MIG_FORMAT, "config": config}, indent=2) + "\n")
    restore_steps = (
        services.install_agent_steps(host)
        + write_steps([stored])
        + services.install_steps(systemd.MIG, _unit_file(), host)
    )
    if host.check_mode and readiness.check_driver(host.facts):
        return Plan([Step.placeholder("apply the MIG layout once the driver works"), *restore_steps])
    gpus = mig.read()
    mig.check_preconditions(gpus, force=True)
    needs_change = any(gpu.needs_change for gpu in gpus)
    # The CDI spec lists the instances, so its unit is restarted to generate it again.
    names = (systemd.SENTINEL, systemd.CDI, *systemd.MONITORS)
    units = [unit for unit in systemd.units(*names) if unit.is_running] if needs_change else []
    role_plan.steps += services.stop_steps(units)
    if needs_change:
        role_plan.steps.append(_apply_step(mig, gpus, role_plan))
    role_plan.steps += restore_steps
    if not systemd.unit(systemd.MIG).is_active:
        role_plan.steps.append(role_plan.unless_rebooting(services.start_step(systemd.MIG)))
    role_plan.steps += services.restart_steps(units, role_plan)
    role_plan.recover = partial(services.restart_stopped_units, role_plan)
    role_plan.verify = partial(_verify, mig, role_plan)
    return role_plan


def _apply_step(mig: MigConfigurator, gpus: list[GpuMigState], role_plan: Plan) -> Step:
    def apply() -> None:
        mig.apply(gpus)
        role_plan.needs_reboot = any(gpu.differs for gpu in mig.read())

    processes = {
        process["pid"]: process["name"] or "a process" for gpu in gpus if gpu.differs for process in gpu.processes
    }
    disruption = Disruption("kills", lambda: [f"{name} (pid {pid})" for pid, name in processes.items()])
    layouts = _describe_layouts({gpu.number: str(gpu.desired) for gpu in gpus if gpu.needs_change})
    return Step(f"change the layout of {layouts}", apply, disruption)


def _verify(mig: MigConfigurator, role_plan: Plan) -> str:
    gpus = mig.read()
    if role_plan.needs_reboot:
        return f"GPU {truncate_list(gpu.number for gpu in gpus if gpu.differs)} takes its new mode only after a reboot."
    if reverted := [gpu.number for gpu in gpus if gpu.differs]:
        raise HostError(
            f"GPU {truncate_list(reverted)} has lost its layout again. Check for a MIG manager on this host."
        )
    return _describe_layouts({gpu.number: str(gpu.layout) for gpu in gpus}) + "."


def _describe_layouts(layouts: dict[int, str]) -> str:
    """Describe the layouts, and name together the GPUs that have the same one."""
    return "; ".join(
        f"GPU {truncate_list(number for number, gpu_layout in layouts.items() if gpu_layout == layout)}: {layout}"
        for layout in dict.fromkeys(layouts.values())
    )


def _unit_file() -> str:
    return f"""\
[Unit]
Description=Restores the MIG layout in {agent.MIG_LAYOUT}
ConditionPathExists=/sys/module/nvidia
After=systemd-modules-load.service {systemd.PERSISTENCED} {systemd.FABRIC_MANAGER}
Before={" ".join(systemd.MONITORS)} nvidia-cdi-refresh.service docker.service
{services.BEFORE_WORKLOADS}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={services.agent_command("restore_mig")}
"""
