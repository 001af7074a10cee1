"""This module interrupts a job for a rollout: on all of its nodes at once, and only once that is on record.

If the budget has no room for all of the job's nodes, the others are vacated first. Their taint keeps the job from
starting there again, only to be evicted a second time, and they go next.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from .._engine.conditions import Condition, Progress, Reason
from .._fleet.jobs.job import Job
from .._k8s.views import Pod
from .drain import DrainPlan, plan_drain, ready_pods_by_budget
from .gpu_rollout.gate import Gate
from .jobs.evictor import Evictor
from .node_state import NodeUpgradeState


class RolloutEvictor(Evictor):
    def __init__(self, gate: Gate, nodes: Mapping[str, NodeUpgradeState], now: datetime) -> None:
        """`nodes` has the nodes of all pools."""
        super().__init__(now)
        self._gate = gate
        self._nodes = nodes
        self._drains: dict[Job, list[tuple[NodeUpgradeState, DrainPlan]]] = {}
        self._blockers: dict[Job, list[Condition]] = {}
        # These pods have to be on the rollout's record before their evictions are sent.
        self.interrupted: dict[Job, list[Pod]] = defaultdict(list)
        # This has the nodes to vacate, each with the unit that it is to join.
        self.to_vacate: dict[str, str] = {}

    def restrict(self, node: NodeUpgradeState, drain: DrainPlan) -> DrainPlan:
        """A job is lost for nothing if one of its nodes then stays blocked, so it stays until all can be drained."""
        if hold := self._gate.progress.holds.by_job.get(node.name):
            blocker = hold.on_node(node.name).with_progress(Progress.STALLED)
            return replace(drain, evict_now=[], denied_by_policy=[*drain.denied_by_policy, blocker])
        limits = self._gate.progress.holds.job_limits
        jobs = node.pod_lister.jobs.of_pods(drain.to_evict) if drain.to_evict else []
        intact = [job for job in jobs if len(job.gpu_pods) > 1 and not limits.is_being_interrupted(job)]
        blockers = [blocker for job in intact for blocker in self._blockers_of(job, node)]
        if not blockers:
            return drain
        elsewhere = [_seen_from(node, blocker) for blocker in blockers if blocker not in drain.blockers]
        return replace(drain, evict_now=[], denied_by_budget=[*drain.denied_by_budget, *elsewhere[:1]])

    def _blockers_of(self, job: Job, node: NodeUpgradeState) -> list[Condition]:
        if job not in self._blockers or not node.policy.jobs.together:
            drains = self._drains_of(job, node)
            self._blockers[job] = [blocker for _, drain in drains for blocker in drain.blockers]
            self._blockers[job] += split_by_budget(job, [other for other, _ in drains])
        return self._blockers[job]

    def _pods_to_evict(self, job: Job, node: NodeUpgradeState, drain: DrainPlan) -> list[Pod]:
        drains = [(other, of_other) for other, of_other in self._drains_of(job, node) if other.name != node.name]
        open_nodes = [other.name for other, _ in drains if not _is_closed(other)]
        self.to_vacate |= {other.name: node.unit for other, _ in drains if not other.is_in_progress}
        if open_nodes:
            return []
        jobs = node.pod_lister.jobs
        pods = [pod for plan in (drain, *(plan for _, plan in drains)) for pod in plan.to_evict if jobs.of(pod) is job]
        self.interrupted[job] += pods
        return [pod for pod in pods if pod.uid not in self.evicted]

    def _drains_of(self, job: Job, node: NodeUpgradeState) -> Sequence[tuple[NodeUpgradeState, DrainPlan]]:
        """Return the job's nodes that are drained together with `node`, or right after it."""
        if not node.policy.jobs.together:
            return [(node, plan_drain(node))]
        if job not in self._drains:
            others = (self._nodes[name] for name in job.nodes if name in self._nodes)
            due = (other for other in others if other is node or (other.pool == node.pool and self._is_due(other)))
            self._drains[job] = [(other, plan_drain(other)) for other in due]
        return self._drains[job]

    def _is_due(self, node: NodeUpgradeState) -> bool:
        if not node.is_in_progress:
            return self._gate.may_go_next(node)
        return node.is_upgrading and node.needs_upgrade and not (node.is_skipped or node.start_blocker)


def split_by_budget(job: Job, nodes: Sequence[NodeUpgradeState]) -> list[Condition]:
    """Return each PodDisruptionBudget that would let only a part of the job's pods on these nodes go."""
    uids = {pod.uid for pod in job.gpu_pods}
    workloads = [workload for node in nodes for workload in node.pod_lister.gpu_pods(node.name)]
    conditions = []
    for budget, pods in ready_pods_by_budget([workload for workload in workloads if workload.pod.uid in uids]).items():
        if 0 < budget.disruptions_allowed < len(pods):
            message = (
                f"the {len(pods)} pods of {job} have to go together, and {budget.name} allows "
                f"{budget.disruptions_allowed}."
            )
            blocker = Condition.stalled(
                Reason.POD_DISRUPTION_BUDGET, "", message, "Let it finish, or relax the budget."
            )
            conditions.append(replace(blocker.on_node(pods[0].node_name), pod=pods[0].qualified_name))
    return conditions


def _is_closed(node: NodeUpgradeState) -> bool:
    """Return whether the scheduler puts no new pod on the node."""
    return node.manifest.is_cordoned if node.is_in_progress else bool(node.unit)


def _seen_from(node: NodeUpgradeState, blocker: Condition) -> Condition:
    if blocker.subject == node.name:
        return blocker
    return blocker.with_prefix(f"it shares a job with {blocker.subject}, where").on_node(node.name)
