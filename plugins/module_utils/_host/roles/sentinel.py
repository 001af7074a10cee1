"""The sentinel role. Only its unit writes the file, so that what the file says stays true."""

from __future__ import annotations

from functools import partial

from .. import readiness, sentinel, systemd
from ..base import HostError, Json
from ..systemd import SENTINEL
from . import cdi, services
from .host import Host
from .plan import Plan, Step
from .variables import Sentinel


def plan(wishes: Sentinel, host: Host) -> Plan:
    if wishes.state == "absent":
        is_ours = services.is_installed(SENTINEL) and not sentinel.is_a_containers(sentinel.PATH)
        return Plan(services.uninstalling(SENTINEL, host, *[sentinel.PATH] * is_ours))
    sentinel.refuse_a_containers(sentinel.PATH)
    steps = services.installing_agent(host) + services.installing(SENTINEL, _unit(), host)
    if steps or services.AGENT_CHANGED or not systemd.unit(SENTINEL).is_active:
        steps.append(services.AGENT_CHANGED.settled_by(services.starting(SENTINEL)))
    if not wishes.wait:
        return Plan(steps)
    if host.is_preview and (problems := readiness.of_host(host.facts)):
        wait = Step.foreseen("wait until CUDA works, and the sentinel says Ready")
        return Plan([*steps, wait], notes=[f"As it is now: {problem.text}" for problem in problems])
    return Plan(steps, partial(_verify, host, 0 if host.is_preview else wishes.timeout))


def _unit() -> str:
    withdraw = services.agent_command("withdraw")
    return f"""\
[Unit]
Description=Says in {sentinel.PATH} whether CUDA works
{services.BEFORE_WORKLOADS}
StartLimitIntervalSec=0

[Service]
ExecStartPre={withdraw}
ExecStart={services.agent_command("watch")}
ExecStopPost={withdraw}
Restart=always
RestartSec=2
"""


def _verify(host: Host, timeout: int) -> str:
    facts: Json = {}

    def look() -> list[readiness.Problem]:
        facts.update(host.look())
        if problems := readiness.of_host(facts):
            # While all seems well, the unit does not look at the GPUs.
            if not host.is_preview and sentinel.read(sentinel.PATH) == sentinel.READY:
                systemd.start(SENTINEL, afresh=True)
            return problems
        content = sentinel.read(sentinel.PATH)
        late = readiness.Problem(f"{sentinel.PATH} says {content!r}. Read journalctl -u {SENTINEL}.", is_final=False)
        return [] if content == sentinel.READY else [late]

    readiness.await_none(look, timeout)
    if not (cdi.is_for(facts["driver"]["loaded"], cdi.SPEC) or readiness.cuda_awaits(facts)):
        way = "The container_toolkit role writes it again."
        raise HostError(f"{cdi.SPEC} was made for another driver, so containers would not start. {way}")
    count = len(facts["gpus"])
    driver = f"driver {facts['driver']['loaded']} and CUDA {facts['nvml']['cuda_version']}"
    if lack := readiness.cuda_awaits(facts):
        return f"Ready, with {driver}. CUDA was not tried, since it has no device without {lack}."
    return f"Ready: CUDA works on {count} GPU{'s' * (count != 1)}, with {driver}."
