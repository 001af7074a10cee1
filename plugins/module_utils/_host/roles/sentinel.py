"""This module plans the sentinel role. Only the role's unit writes the sentinel file, so that the file stays true."""

from __future__ import annotations

from .. import readiness, sentinel
from ..systemd import SENTINEL
from . import units, verification
from .markers import AGENT_CHANGED
from .plan import Host, Plan
from .variables import Sentinel


def plan(params: Sentinel, host: Host) -> Plan:
    role_plan = Plan()
    if params.state == "absent":
        is_ours = units.is_installed(SENTINEL) and not sentinel.is_owned_by_container(sentinel.PATH)
        units.plan_removal(role_plan, SENTINEL, *([sentinel.PATH] if is_ours else []))
        return role_plan
    sentinel.refuse_if_owned_by_container(sentinel.PATH)
    has_new_agent = units.plan_agent(role_plan, host)
    role_plan.details["unit"] = units.plan_own_service(role_plan, host, SENTINEL, AGENT_CHANGED, restart=has_new_agent)
    if not params.wait or (role_plan.steps and not host.is_preview):
        role_plan.details["wait"] = params.wait
        return role_plan
    conditions = readiness.check_host(host.facts)
    if conditions and host.is_preview:
        role_plan.add("wait until CUDA works, and the sentinel says Ready")
        role_plan.notes += [f"Current state: {condition.explanation}" for condition in conditions]
    elif not (conditions or role_plan.steps) and sentinel.read(sentinel.PATH) == sentinel.READY:
        role_plan.status = verification.cuda_status(host.facts)
    role_plan.details["wait"] = not role_plan.status and not (host.is_preview and role_plan.steps)
    return role_plan
