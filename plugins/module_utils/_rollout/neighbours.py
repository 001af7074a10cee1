"""This module reads and writes the marks by which we keep out of the way of autoscalers and kured, and they of ours."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from .._common.data import Json, dig
from .._common.times import parse_duration, timestamp
from .._engine.conditions import Condition, Reason
from .._engine.plan import Step, conditions_step
from .._k8s.names import KARPENTER_DO_NOT_DISRUPT, KURED_REBOOT_ANNOTATION
from .._k8s.views import Node, Pod
from .record import (
    BEFORE_RESTART,
    Purpose,
    UpgradeRecord,
    UpgradeState,
    is_in_progress,
    state_of,
)

# Karpenter's taint had the second key before its version 1.
_REMOVAL_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": "cluster-autoscaler",
    "karpenter.sh/disrupted": "Karpenter",
    "karpenter.sh/disruption": "Karpenter",
}
_MAINTENANCE_IN_PROGRESS, _DRAIN_IN_PROGRESS, _DRAINED = "MaintenanceInProgress", "DrainInProgress", "Drained"
# A maintenance condition with this reason is ours.
_CONDITION_REASON = "GpuFleetMaintenance"


def passed_over(node: Node) -> Condition | None:
    """Return why the node is left to another tool."""
    if remover := next((_REMOVAL_TAINTS[taint.key] for taint in node.taints if taint.key in _REMOVAL_TAINTS), None):
        cause = f"{remover} is removing it"
    elif node.is_terminating:
        cause = "it is being deleted"
    elif KURED_REBOOT_ANNOTATION in node.annotations:
        cause = "kured is rebooting it"
    else:
        return None
    return Condition.held(Reason.NODE_PASSED_OVER, "", f"passed over for as long as {cause}.")


def do_not_disrupt(pod: Pod, now: datetime) -> Condition | None:
    """Return why Karpenter's annotation protects the pod. It is `true`, or a duration from the pod's start."""
    value = pod.annotations.get(KARPENTER_DO_NOT_DISRUPT, "")
    duration = parse_duration(value)
    message = f"{pod.qualified_name} has the annotation {KARPENTER_DO_NOT_DISRUPT}"
    remediation = "Let it finish, remove the annotation, or set upgradePolicy.podDeletion.force."
    if value == "true" or (duration and pod.started_at is None):
        return Condition.stalled(Reason.DO_NOT_DISRUPT, "", f"{message}.", remediation)
    if pod.started_at and duration and now < pod.started_at + duration:
        until = timestamp(pod.started_at + duration)
        return Condition.waiting(Reason.DO_NOT_DISRUPT, "", f"{message} until {until}.", remediation)
    return None


def maintenance_notices(nodes: Iterable[Node], now: datetime) -> list[Step]:
    """Return the writes that make the nodes' maintenance conditions say what we are doing to them."""
    patches = ((node, _condition_patches(node, now)) for node in nodes)
    return [conditions_step(node, patch) for node, patch in patches if patch]


def _condition_patches(node: Node, now: datetime) -> list[Json]:
    conditions = dig(node, "status", "conditions") or []
    ours = {entry["type"] for entry in conditions if entry.get("reason") == _CONDITION_REASON}
    if not ours and not is_in_progress(node):
        return []
    wanted = _wanted_conditions(node)
    patches: list[Json] = [{"type": name, "$patch": "delete"} for name in sorted(ours.difference(wanted))]
    work = "maintenance" if UpgradeRecord.of(node).purpose != Purpose.UPGRADE else "a driver upgrade"
    fields = {"status": "True", "reason": _CONDITION_REASON, "message": f"gpufleet has taken the node for {work}."}
    times = dict.fromkeys(("lastTransitionTime", "lastHeartbeatTime"), timestamp(now))
    # A condition that another tool has set stays as it is.
    return patches + [{"type": name, **fields, **times} for name in wanted if not node.condition(name).is_true]


def _wanted_conditions(node: Node) -> list[str]:
    if not is_in_progress(node):
        return []
    state = state_of(node)
    is_draining = state in BEFORE_RESTART or (
        state == UpgradeState.FAILED and not UpgradeRecord.of(node).failed_in_state
    )
    return [_MAINTENANCE_IN_PROGRESS, _DRAIN_IN_PROGRESS if is_draining else _DRAINED]
