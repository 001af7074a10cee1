"""Rolls the DaemonSets whose restart harms GPU jobs, on the nodes that have none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._api.scalars import int_or_percent, scaled
from ..._common.text import truncate_list
from ..._engine.plan import Plan, Step, delete_step
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import DAEMON_SET, Key
from ..._k8s.objects import Manifest
from ..._k8s.views import Pod
from ..._operands.base.operand import Operand
from ..common.driver_guard import DriverGuard


def rolls_on_idle_nodes(guard: DriverGuard, operands: Sequence[Operand]) -> list[Key]:
    """With `daemonsets.updateStrategy: OnDelete`, the user deletes these pods like all others."""
    if guard.fleet.policy.spec.daemonsets.update_strategy == "OnDelete":
        return []
    namespace = guard.fleet.scope.namespace
    return [Key(DAEMON_SET, namespace, name) for operand in operands if operand.enabled for name in operand.idle_only]


def roll_idle_nodes(guard: DriverGuard, daemon_sets: Sequence[Key], work: Plan) -> Plan:
    """`work` holds the writes that the DaemonSets get first."""
    plan, scope = Plan(), guard.fleet.scope
    targets = {step.key: step.after for step in work.steps + work.later}
    for live in scope.workloads:
        key = live.key
        target, workload = targets.get(key, live), LiveWorkload(scope, live)
        if key not in daemon_sets or key in work.held or target is None:
            continue
        if target is not live or not live.is_observed:
            plan += _roll(guard, workload, target).postpone()
        elif workload.live.outdated_count:
            plan += _roll(guard, workload, target)
    return plan


def _roll(guard: DriverGuard, workload: LiveWorkload, target: Manifest) -> Plan:
    plan, name = Plan(), target.name
    outdated = [pod for pod in workload.pods if workload.spec_of(pod) != target.pod_spec]
    busy = sorted(node for node in (pod.node_name for pod in outdated) if guard.jobs_on([node]))
    if busy:
        plan.warnings.append(
            f"{name} keeps its old pod on {truncate_list(busy, 10)}, because a restart would harm "
            f"{truncate_list(guard.jobs_on(busy), 20)}. The change arrives with the first run that finds no GPU job there, "
            "or when gpu_node or an upgrade drains the node."
        )
    idle = [pod for pod in outdated if pod.node_name not in busy]
    total = workload.live.desired_count
    limit = scaled(int_or_percent(guard.fleet.policy.spec.daemonsets.rolling_update.max_unavailable), total)
    room = max(limit - (total - sum(pod.is_ready for pod in workload.pods)), 0)
    ready = [pod for pod in idle if pod.is_ready]
    plan.steps = [_replacement(pod, name) for pod in idle if not pod.is_ready or pod in ready[:room]]
    plan.later = [_replacement(pod, name) for pod in ready[room:]]
    if plan.later and not plan.steps and target is workload.live:
        nodes = truncate_list(sorted(pod.node_name for pod in ready[room:]))
        plan.waits.append(f"{target.operand}: the pods of {name} on {nodes} are due to be replaced.")
    return plan


def _replacement(pod: Pod, daemon_set: str) -> Step:
    return replace(delete_step(pod, f"it is outdated, and {pod.node_name} has no GPU job"), rolls=daemon_set)
