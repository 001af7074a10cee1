"""This module restarts the pods whose restart harms GPU jobs, but only on nodes that have no such job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._api.scalars import parse_int_or_percent, resolve_int_or_percent
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, Step, delete_step
from ..._fleet.pools import Pool
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import DAEMON_SET, Key
from ..._k8s.objects import Manifest
from ..._k8s.views import Pod
from ..._operands.base.operand import Operand
from ..common.driver_guard import DriverGuard
from ..workloads.stalled_update import lost_nodes, unavailable_nodes


def idle_only_daemon_sets(policy: Pool, operands: Sequence[Operand]) -> list[Key]:
    # With this strategy, the user deletes these pods like all others.
    if policy.spec.daemonsets.update_strategy == "OnDelete":
        return []
    namespace = policy.scope.namespace
    return [Key(DAEMON_SET, namespace, name) for operand in operands if operand.enabled for name in operand.idle_only]


def restart_pods_on_idle_nodes(guard: DriverGuard, daemon_sets: Sequence[Key], work: Plan) -> Plan:
    """Plan to delete outdated pods on idle nodes. `work` holds the writes that the DaemonSets get first."""
    plan, scope = Plan(), guard.fleet.scope
    targets = {step.key: step.after for step in work.all_steps}
    for live in scope.workloads:
        target = targets.get(live.key, live)
        if live.key not in daemon_sets or live.key in work.held or target is None:
            continue
        if target is not live or not live.is_observed:
            plan += _restart_outdated_pods(guard, LiveWorkload(scope, live), target).defer()
        elif live.outdated_count:
            plan += _restart_outdated_pods(guard, LiveWorkload(scope, live), target)
    return plan


def _restart_outdated_pods(guard: DriverGuard, workload: LiveWorkload, target: Manifest) -> Plan:
    plan, spec = Plan(), target.pod_spec
    outdated = [pod for pod in workload.pods if workload.spec_of(pod) != spec]
    busy_nodes = {pod.node_name for pod in outdated if guard.jobs_on([pod.node_name])}
    if busy_nodes:
        plan.warnings.append(
            f"{target.name} keeps its old pod on {truncate_list(sorted(busy_nodes), 10)}, because a restart would harm "
            f"{truncate_list(guard.jobs_on(busy_nodes), 20)}. The change arrives with the first run that finds no GPU "
            "job there, or when gpu_node or an upgrade drains the node."
        )
    idle = [pod for pod in outdated if pod.node_name not in busy_nodes]
    ready, unready = [pod for pod in idle if pod.is_ready], [pod for pod in idle if not pod.is_ready]
    if not idle:
        return plan
    total = workload.live.desired_count
    max_unavailable = resolve_int_or_percent(
        parse_int_or_percent(guard.fleet.policy.spec.daemonsets.rolling_update.max_unavailable), total
    )
    allowed = max(max_unavailable - len(unavailable_nodes(workload, spec) - lost_nodes(workload, spec)), 0)
    plan.steps = [_delete_outdated(pod, target.name) for pod in unready + ready[:allowed]]
    plan.deferred = [_delete_outdated(pod, target.name) for pod in ready[allowed:]]
    if plan.deferred and not plan.steps and target is workload.live:
        nodes = sorted(pod.node_name for pod in ready[allowed:])
        message = f"the pods of {target.name} on {truncate_list(nodes)} are due to be replaced."
        plan.conditions.append(Condition(Reason.POD_OUTDATED, target.operand, message, nodes=tuple(nodes)))
    return plan


def _delete_outdated(pod: Pod, daemon_set: str) -> Step:
    step = delete_step(pod, f"it is outdated, and {pod.node_name} has no GPU job")
    return replace(step, outdated_pod_of=daemon_set)
