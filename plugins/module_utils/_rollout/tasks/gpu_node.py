"""This module is the task of gpu_node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ..._api.scalars import Count, LabelValue
from ..._common.context import TaskContext
from ..._common.errors import FleetError
from ..._engine.cache_guard import with_cache_guard
from ..._engine.conditions import Reason
from ..._engine.options import WaitingOptions
from ..._engine.plan import Failures, Plan
from ..._engine.reconcile import OperatorContext, Outcome, reconcile
from ..._k8s.connection import connect
from ..._k8s.snapshot import Snapshot
from ..._values.parse import validate_options
from ..fleet_state import FleetState
from ..health_stage import failed_checks
from ..maintenance import plan_maintenance, plan_return, warn_if_unable_to_return
from ..named_nodes import require_nodes
from ..neighbours import maintenance_notices
from ..node_state import NodeUpgradeState
from ..started_nodes import withdraw_needless_notices
from .quarantine import run_quarantine
from .result import UpgradeResult


@dataclass(frozen=True, kw_only=True)
class GpuNodeOptions(WaitingOptions):
    name: str
    state: Literal["drained", "serving"]
    holder: str = ""

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> GpuNodeOptions:
        validate_options(wait_timeout=(params["wait_timeout"], Count), holder=(params["holder"], LabelValue))
        if given := [name for name in ("reason", "drain") if params[name]]:
            raise FleetError(f"{given[0]} applies only to a quarantine. Nothing was changed.")
        return cls._build(params)


@dataclass(kw_only=True)
class GpuNodeResult(UpgradeResult):
    has_slot: bool = False
    holder: str = ""


def run_gpu_node(params: Mapping[str, Any], context: TaskContext) -> GpuNodeResult:
    if params["state"] in ("quarantined", "released"):
        return GpuNodeResult(**vars(run_quarantine({**params, "names": [params["name"]]}, context)))
    options = GpuNodeOptions.from_params(params)
    last_seen: NodeUpgradeState | None = None
    retried_checks: set[str] = set()

    def planner(snapshot: Snapshot, now: datetime, _failures: Failures) -> Plan:
        nonlocal last_seen
        state = FleetState.read(snapshot, now, maintained_node=options.name)
        require_nodes("name", [options.name], state.gpu_nodes)
        node = next(node for node in state.gpu_nodes if node.name == options.name)
        # The operator would repeat a failed check for ever.
        if last_seen is None and not isinstance(context, OperatorContext):
            retried_checks.update(failed_checks([node]))
        last_seen = node
        if options.state == "serving":
            plan = plan_return(node, now, retried_checks)
        else:
            plan = plan_maintenance(state.budget, node, now, options.holder, check_mode=context.check_mode)
        if plan.steps and not node.is_in_progress:
            plan.sticky_warnings += warn_if_unable_to_return(state.fleet, node)
        if node.is_in_progress:
            withdraw_needless_notices(state.gpu_nodes, state.rollouts.gates, plan)
        plan.notices += maintenance_notices([node.manifest], now)
        plan.live_reads += state.live_reads(plan.steps)
        return plan

    with connect(options.connection, context) as client:
        guarded = with_cache_guard(planner, client)
        outcome = reconcile(client, guarded, context, wait=options.wait, timeout=options.wait_timeout, use_cache=True)
    result = GpuNodeResult.of_drain(outcome, context, _first_lines(options, outcome, context))
    if last_seen:
        result.has_slot = last_seen.is_under_maintenance and not (last_seen.record.work or last_seen.quarantine)
        result.holder = last_seen.record.holder
    return result


def _first_lines(options: GpuNodeOptions, outcome: Outcome, context: TaskContext) -> list[str]:
    if outcome.failure:
        return []
    if any(hold.reason == Reason.QUARANTINED for hold in outcome.last_plan.holds):
        return [f"{options.name} stays out of service"]
    if context.check_mode and (outcome.steps or not outcome.last_plan.is_ready):
        return [f"{options.name} would be {options.state}"]
    return [f"{options.name} is {options.state}"] if outcome.last_plan.is_ready else []
