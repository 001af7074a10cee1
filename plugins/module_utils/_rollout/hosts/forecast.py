"""This module makes the plan of a playbook's work on hosts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import cast

from ..._common.data import Json, checksum
from ..._fleet.advice import NodeAdvice, group_advice
from ..._fleet.jobs.owners import Owners
from ..._k8s.snapshot import EmptySnapshot
from ..forecast.report import plan_of_rollouts
from ..forecast.simulation import Simulation
from ..forecast.table import describe_plan
from ..gpu_rollout.lifecycle import CurrentRollouts
from ..gpu_rollout.request import RolloutRequest
from ..node_state import NodeUpgradeState
from ..record import UpgradeState, update_record
from ..run_options import RunOptions
from .observer import HostFleet
from .reports import Inspection, StepOutcome
from .state import HostState
from .work import HostStep


class _HostSimulation(Simulation):
    """Each host has one step, which takes the time of a node and succeeds."""

    def _show(self, node: NodeUpgradeState) -> None:
        state = cast(HostState, node)
        if state.host:
            host = state.host.model_copy(update={"inspection": Inspection(), "allows_disruption": True})
            state = replace(state, work=replace(state.work, health_checks=()))
            state = replace(state, host=host, steps=[HostStep.TASKS], pending_order=None, host_problem=None)
        if state.host and state.is_upgrading and state.progress.steps:
            work = state.progress.dump(steps=[HostStep.TASKS], has_begun=False, has_rebooted=False)
            state = replace(state, manifest=update_record(state.manifest, work=work))
        super()._show(state)

    def _is_acting(self, node: NodeUpgradeState) -> bool:
        return node.state == UpgradeState.MAINTENANCE and cast(HostState, node).progress.has_begun

    def _with_action(self, node: NodeUpgradeState, *, is_done: bool) -> NodeUpgradeState:
        state = cast(HostState, node)
        if not (is_done and state.host and state.progress.is_touched):
            return state
        host = state.host.model_copy(update={"outcome": StepOutcome(order_id=state.order_id)})
        return replace(state, host=host, is_due=False)


def plan_identity(fleet: HostFleet, nodes: Sequence[HostState]) -> Json:
    """Return what binds a plan to its cluster and to its work."""
    owner = fleet.cluster.owner if fleet.cluster else None
    target = fleet.work.target([node.host for node in nodes if node.host])
    return {"policy_uid": owner.uid if owner else "", "spec_checksum": checksum([fleet.work.action, target.checksum])}


def advice_of_hosts(nodes: Sequence[HostState]) -> list[NodeAdvice]:
    """Return what the driver role has found on the run's hosts."""
    plans = ((node.name, node.host.role_plan) for node in nodes if node.host and node.work.is_driver)
    return group_advice(([name], advice) for name, plan in plans if plan for advice in plan.advice)


def forecast_work(
    fleet: HostFleet,
    current: CurrentRollouts,
    nodes: Sequence[HostState],
    request: RolloutRequest,
    options: RunOptions,
    now: datetime,
) -> Json:
    owners = Owners(fleet.cluster.fleet.scope.snapshot if fleet.cluster else EmptySnapshot())
    plan = plan_of_rollouts(
        current, fleet.targets, nodes, request, owners, now, simulation=_HostSimulation, options=options
    )
    plan["advice"] = [advice.as_dict() for advice in advice_of_hosts(nodes)]
    return {"text": describe_plan(plan), **plan_identity(fleet, nodes), **plan}
