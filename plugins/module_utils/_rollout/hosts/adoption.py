"""This module takes up the due nodes that are out of service already, and so cannot start from the queue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime

from ..._common.data import Json
from ..._engine.conditions import Reason
from ..._engine.plan import Plan
from ..gpu_rollout.gate import Gate
from ..health_stage import UNCHECKED
from ..node_state import NodeUpgradeState
from ..pending import host_work_condition, in_progress_condition
from ..record import UpgradeState
from ..stage import Stage
from .reports import Host
from .state import HostState
from .work import Work

# Release 0.1.0 drained a node for its host's driver under this holder, and kept no record of the work.
_HOLDER_IN_FORMAT_1 = "upgrade"


def adopt_nodes(nodes: Sequence[HostState], gates: Mapping[str, Gate], plan: Plan, now: datetime) -> Plan:
    """`plan` is the planner's own. Its advice to return a drained node to service does not apply to these."""
    adoptions = Plan()
    plan.conditions = [condition for condition in plan.conditions if condition.reason != Reason.UNDER_MAINTENANCE]
    written = {step.key for step in plan.steps}
    for node in nodes:
        gate = gates.get(node.pool)
        is_unfinished = is_left_by_format_1(node, node.host, node.work)
        if (
            not (gate and node.host and node.is_due and node.is_in_progress)
            or node.is_upgrading
            or node.manifest.key in written
        ):
            continue
        if node.record.work:
            adoptions.conditions.append(host_work_condition(node, "it").on_node(node.name))
        elif not (node.is_under_maintenance or node.state == UpgradeState.FAILED):
            adoptions.conditions.append(in_progress_condition(node, "it", "Finish that first.").on_node(node.name))
        elif wait := None if is_unfinished else gate.hold_on(node) or gate.blocker or gate.turn_without_slot(node):
            adoptions.conditions.append(wait.on_node(node.name))
        else:
            adoptions += gate.after_rollout(_adopt(node, now), if_unchanged=True)
    return adoptions


def is_left_by_format_1(node: NodeUpgradeState, host: Host | None, work: Work) -> bool:
    has_marker = work.is_driver and host is not None and host.marker_at_start is not None
    return has_marker and node.record.holder == _HOLDER_IN_FORMAT_1 and not node.record.work


def _adopt(node: HostState, now: datetime) -> Plan:
    """A node that gpu_node has drained goes back to whoever did that. A failed one returns only once it validates."""
    stays_drained = node.is_under_maintenance and not is_left_by_format_1(node, node.host, node.work)
    record: Json = node.start_record | {
        "work": node.new_progress.dump(stays_drained=stays_drained, is_touched=not stays_drained)
    }
    if stays_drained:
        record["holder"] = node.record.holder
    why = "it is out of service already, and gets its work now"
    return Stage(node, now).enter(
        UpgradeState.EVICT, why, failed_in_state="", pods_to_replace=[], **UNCHECKED, **record
    )
