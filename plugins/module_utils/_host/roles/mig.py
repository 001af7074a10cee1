"""The mig role: the layout now, and a unit that restores it at boot and after a change of driver."""

from __future__ import annotations

import json
from functools import partial

from .. import agent, readiness, systemd
from ..base import HostError, listed
from ..files import File
from ..mig import Gpu, Mig
from ..mig_config import parse
from . import services, variables
from .host import Host
from .plan import Harm, Plan, Step, writing


def plan(wishes: variables.Mig, host: Host) -> Plan:
    if wishes.state == "absent":
        return Plan(services.uninstalling(systemd.MIG, host, agent.MIG_LAYOUT))
    config = wishes.config
    mig, result = Mig(host.binding, parse(config, "mig_config"), agent.NVML_SECONDS), Plan()
    stored = File(agent.MIG_LAYOUT, json.dumps({"format": agent.MIG_FORMAT, "config": config}, indent=2) + "\n")
    keeping = services.installing_agent(host) + writing([stored]) + services.installing(systemd.MIG, _unit(), host)
    if host.is_preview and readiness.of_driver(host.facts):
        return Plan([Step.foreseen("apply the MIG layout once the driver works"), *keeping])
    gpus = mig.read()
    mig.refuse(gpus, force=True)
    due = [gpu for gpu in gpus if gpu.needs_work]
    # The CDI spec lists the instances, so it is made again.
    names = (systemd.SENTINEL, systemd.CDI, *systemd.MONITORS)
    units = [unit for unit in systemd.units(*names) if unit.is_running] if due else []
    result.steps += services.pausing(units) + ([_applying(mig, gpus, result)] if due else []) + keeping
    if not systemd.unit(systemd.MIG).is_active:
        result.steps.append(result.unless_rebooting(services.starting(systemd.MIG)))
    result.steps += services.resuming(units, result)
    result.recover, result.verify = partial(services.resume, result), partial(_layouts, mig, result)
    return result


def _applying(mig: Mig, gpus: list[Gpu], result: Plan) -> Step:
    def apply() -> None:
        mig.apply(gpus)
        result.needs_reboot = any(gpu.differs for gpu in mig.read())

    processes = {one["pid"]: one["name"] or "a process" for gpu in gpus if gpu.differs for one in gpu.processes}
    harm = Harm("kills", lambda: [f"{name} (pid {pid})" for pid, name in processes.items()])
    layouts = _grouped({gpu.number: str(gpu.wanted) for gpu in gpus if gpu.needs_work})
    return Step(f"change the layout of {layouts}", apply, harm)


def _layouts(mig: Mig, result: Plan) -> str:
    gpus = mig.read()
    if result.needs_reboot:
        return f"GPU {listed(gpu.number for gpu in gpus if gpu.differs)} takes its new mode only after a reboot."
    if wrong := [gpu.number for gpu in gpus if gpu.differs]:
        raise HostError(f"GPU {listed(wrong)} has lost its layout again. Does a MIG manager run on this host?")
    return _grouped({gpu.number: str(gpu.layout) for gpu in gpus}) + "."


def _grouped(layouts: dict[int, str]) -> str:
    return "; ".join(
        f"GPU {listed(number for number, one in layouts.items() if one == layout)}: {layout}"
        for layout in dict.fromkeys(layouts.values())
    )


def _unit() -> str:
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
