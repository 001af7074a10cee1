"""This module plans the sentinel role. Only the role's unit writes the sentinel file, so that the file stays true."""

from __future__ import annotations

from functools import partial

from .. import readiness, sentinel, systemd
from ..base import HostError
from ..conditions import Condition, ReadinessReason
from ..facts import HostFacts
from ..systemd import SENTINEL
from . import services
from .container_toolkit import CDI_SPEC, cdi_spec_matches
from .plan import Host, Plan, Step
from .variables import Sentinel


def plan(params: Sentinel, host: Host) -> Plan:
    if params.state == "absent":
        is_ours = services.is_installed(SENTINEL) and not sentinel.is_owned_by_container(sentinel.PATH)
        files = [sentinel.PATH] if is_ours else []
        return Plan(services.uninstall_steps(SENTINEL, host, *files))
    sentinel.refuse_if_owned_by_container(sentinel.PATH)
    steps = services.install_agent_steps(host) + services.install_steps(SENTINEL, _unit_file(), host)
    if steps or services.AGENT_CHANGED or not systemd.unit(SENTINEL).is_active:
        steps.append(services.AGENT_CHANGED.clear_after(services.start_step(SENTINEL)))
    if not params.wait:
        return Plan(steps)
    if host.check_mode and (conditions := readiness.check_host(host.facts)):
        wait = Step.placeholder("wait until CUDA works, and the sentinel says Ready")
        return Plan([*steps, wait], notes=[f"Current state: {condition.explanation}" for condition in conditions])
    return Plan(steps, partial(_verify, host, 0 if host.check_mode else params.timeout))


def _unit_file() -> str:
    mark_not_ready = services.agent_command("withdraw")
    return f"""\
[Unit]
Description=Says in {sentinel.PATH} whether CUDA works
{services.BEFORE_WORKLOADS}
StartLimitIntervalSec=0

[Service]
ExecStartPre={mark_not_ready}
ExecStart={services.agent_command("watch")}
ExecStopPost={mark_not_ready}
Restart=always
RestartSec=2
"""


def _verify(host: Host, timeout: int) -> str:
    facts: HostFacts = host.facts

    def check() -> list[Condition]:
        nonlocal facts
        facts = host.gather_facts()
        if conditions := readiness.check_host(facts):
            # The unit does not query the GPUs while it believes them ready, so a restart makes it notice.
            if not host.check_mode and sentinel.read(sentinel.PATH) == sentinel.READY:
                systemd.start(SENTINEL, restart=True)
            return conditions
        content = sentinel.read(sentinel.PATH)
        if content == sentinel.READY:
            return []
        message, remediation = f"{sentinel.PATH} says {content!r}.", f"Read journalctl -u {SENTINEL}."
        return [Condition(ReadinessReason.SENTINEL_NOT_READY, message, remediation, SENTINEL, retryable=True)]

    readiness.wait_until_ready(check, timeout)
    prerequisite = readiness.missing_cuda_prerequisite(facts)
    if not prerequisite and not cdi_spec_matches(facts["driver"]["loaded"] or "", CDI_SPEC):
        raise HostError(
            f"{CDI_SPEC} was generated for another driver, so containers would not start. "
            "Run the container_toolkit role to generate it again."
        )
    versions = f"driver {facts['driver']['loaded']} and CUDA {facts['nvml']['cuda_version']}"
    if prerequisite:
        return f"Ready, with {versions}. CUDA was not tested, because it has no device without {prerequisite}."
    count = len(facts["gpus"])
    return f"Ready: CUDA works on {count} {'GPU' if count == 1 else 'GPUs'}, with {versions}."
