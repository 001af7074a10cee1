"""This module plans what follows a quarantine's cordon: the end of the node's upgrade, and an optional drain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from ..._common.text import truncate_list
from ..._engine.conditions import Progress
from ..._engine.plan import Plan, patch_step
from ..._fleet.gpu_pods import pod_names
from ..._k8s.views import Pod
from ..drain import DrainPlan, plan_drain
from ..gpu_rollout.gate import Gate
from ..node_state import NodeUpgradeState
from ..pending import impact_of
from ..planner import predicted_evictions
from ..record import Purpose, end_work_in_quarantine
from ..state_machine import NodeStateMachine, start_node

_DRAIN = Purpose.QUARANTINE_DRAIN.value


def leave_rollout(node: NodeUpgradeState, gate: Gate | None, now: datetime) -> Plan:
    """End the work on a node that is still advancing. Its rollout is stored first, so no failure is forgotten."""
    plan = NodeStateMachine(node, now).advance()
    return gate.after_rollout(plan, if_unchanged=False) if gate else plan


def plan_isolation(node: NodeUpgradeState, gate: Gate | None, now: datetime, *, drains: bool) -> Plan:
    if not node.is_held_by_quarantine:
        return Plan()
    if node.is_advancing:
        return leave_rollout(node, gate, now)
    if not drains:
        return Plan()
    node = replace(node, awaited_on_linked_nodes=())
    pods, is_draining = _job_pods(node), node.record.purpose == _DRAIN
    if node.manifest.is_not_ready and pods and all(pod.is_terminating for pod in pods):
        warning = f"{truncate_list(pod_names(pods))} was evicted, and stays Terminating while {node.name} is down."
        plan = _end_drain(node) if is_draining else Plan()
        return replace(plan, warnings=[warning])
    if not pods:
        return _end_drain(node) if is_draining else Plan()
    if is_draining:
        return _DrainMachine(node, now).advance()
    if node.is_under_maintenance and not node.record.work:
        return NodeStateMachine(node, now).advance()
    started = start_node(node, now, "", purpose=_DRAIN, work={})
    return Plan([patch_step(node.manifest, started, "its jobs are to be evicted", log_progress=True)])


def warn_of_halts(nodes: Sequence[NodeUpgradeState], gates: Mapping[str, Gate]) -> list[str]:
    own = (gates[pool] for pool in sorted({node.pool for node in nodes} & gates.keys()))
    return [f"The upgrade stays halted: {gate.blocker}" for gate in own if gate.progress.halting_failures]


def preview_drain(node: NodeUpgradeState, now: datetime) -> Plan:
    """Return what a drain would evict, and what would block it."""
    started = node.manifest if node.record.purpose == _DRAIN else start_node(node, now, "", purpose=_DRAIN)
    return drain_impact(replace(node, manifest=started, awaited_on_linked_nodes=()))


def drain_impact(node: NodeUpgradeState) -> Plan:
    impact = impact_of([replace(node, unschedulable_reason=None)], is_drain_only=True)
    refused = {blocker.pod for blocker in plan_drain(node).denied_by_policy}
    impact.evictions = [name for name in impact.evictions if name not in refused]
    evicted = (pod for pod in _job_pods(node) if pod.qualified_name in impact.evictions)
    for job in node.pod_lister.jobs.of_pods(evicted):
        if others := [name for name in job.nodes if name != node.name]:
            impact.notes.append(f"would interrupt {job}, which also runs on {truncate_list(others)}")
    deferred = predicted_evictions(node)
    return replace(impact, deferred=deferred, upgrades=[], upgrade_restarts=[], unstartable_nodes=[])


class _DrainMachine(NodeStateMachine):
    def advance(self) -> Plan:
        return self._drain() or _end_drain(self._node)

    def _evict(self, drain: DrainPlan, timeout: int) -> Plan:
        """Once only pods are left that the policy does not let us evict, the drain does not wait for its timeout."""
        plan = super()._evict(drain, timeout)
        can_go_on = plan.steps or drain.evict_now or drain.stopping or drain.denied_by_budget
        if not (can_go_on or any(blocker.is_retryable for blocker in drain.denied_by_policy)):
            plan.change_progress(Progress.WAITING, Progress.STALLED)
        return plan


def _job_pods(node: NodeUpgradeState) -> list[Pod]:
    return [workload.pod for workload in node.pod_lister.gpu_pods(node.name) if not workload.pod.is_bound_to_node]


def _end_drain(node: NodeUpgradeState) -> Plan:
    return Plan([patch_step(node.manifest, end_work_in_quarantine(node.manifest), "no job is left", log_progress=True)])
