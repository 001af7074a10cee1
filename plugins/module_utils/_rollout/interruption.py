"""This module interrupts a job for a rollout: on all of its nodes at once, and only once that is on record.

If the budget has no room for the whole unit, its other nodes are first closed to new pods by a taint. That keeps the
job from starting again on a node that is about to go, which it would then hold.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from .._engine.conditions import Condition, Progress, Reason
from .._fleet.jobs.job import Job
from .._k8s.views import Pod
from .drain import DrainPlan, plan_drain, ready_pods_by_budget
from .gpu_rollout.gate import Gate
from .jobs.evictor import Evictor
from .node_state import NodeUpgradeState
from .units import sharing_jobs, sharing_work


class RolloutEvictor(Evictor):
    def __init__(self, gate: Gate, now: datetime) -> None:
        super().__init__(now)
        self._gate = gate
        self._holds = gate.progress.holds
        self._blockers: dict[str, list[Condition]] = {}
        # These pods have to be on the rollout's record before their evictions are sent.
        self.interrupted: dict[Job, list[Pod]] = defaultdict(list)
        # This has the nodes to close, each with the unit that it is to join.
        self.to_close: dict[str, str] = {}

    def restrict(self, node: NodeUpgradeState, drain: DrainPlan) -> DrainPlan:
        """A job is lost for nothing if one of its nodes then stays blocked, so it stays until all can be drained."""
        if hold := self._holds.by_job.get(node.name):
            blocker = hold.on_node(node.name).with_progress(Progress.STALLED)
            return replace(drain, evict_now=[], denied_by_policy=[*drain.denied_by_policy, blocker])
        jobs = node.pod_lister.jobs.of_pods(drain.to_evict) if drain.to_evict else []
        if not any(len(job.gpu_pods) > 1 and not self._holds.job_limits.is_being_interrupted(job) for job in jobs):
            return drain
        if not (blockers := self._blockers_of_linked_nodes(node)):
            return drain
        elsewhere = [_seen_from(node, blocker) for blocker in blockers if blocker not in drain.blockers]
        return replace(drain, evict_now=[], denied_by_budget=[*drain.denied_by_budget, *elsewhere[:1]])

    def _blockers_of_linked_nodes(self, node: NodeUpgradeState) -> list[Condition]:
        if node.name not in self._blockers:
            group = self._linked_nodes.get(node.name, [node])
            blockers = [blocker for other in group for blocker in plan_drain(other).blockers]
            for job in dict.fromkeys(job for other in group for job in other.jobs):
                blockers += pdbs_that_split(job, group)
            self._blockers |= {other.name: blockers for other in group}
        return self._blockers[node.name]

    def _pods_to_evict(self, job: Job, node: NodeUpgradeState, drain: DrainPlan) -> list[Pod]:
        pods = [pod for pod in drain.to_evict if node.pod_lister.jobs.of(pod) is job]
        if all(pod.uid in self.evicted for pod in pods):
            return []
        unit = self._units.get(node.name, ())
        self.to_close |= {other.name: node.unit for other in unit if not other.is_in_progress}
        if any(_takes_new_pods(other) for other in unit if other.name != node.name):
            return []
        its_nodes = set(job.nodes) - {node.name}
        others = [other for other in self._linked_nodes.get(node.name, ()) if other.name in its_nodes]
        pods += [pod for other in others for pod in plan_drain(other).to_evict if node.pod_lister.jobs.of(pod) is job]
        self.interrupted[job] += pods
        return pods

    @cached_property
    def _linked_nodes(self) -> dict[str, list[NodeUpgradeState]]:
        """Return, for each node, those that jobs link with it."""
        return {node.name: group for group in sharing_jobs(self._drainable_nodes) for node in group}

    @cached_property
    def _units(self) -> dict[str, list[NodeUpgradeState]]:
        """Return, for each node, those that jobs or topology domains link with it."""
        return {node.name: group for group in sharing_work(self._drainable_nodes) for node in group}

    @cached_property
    def _drainable_nodes(self) -> list[NodeUpgradeState]:
        def is_drainable(node: NodeUpgradeState) -> bool:
            if node.is_upgrading:
                return not (node.daemonset_outdated or node.unschedulable_reason)
            return self._gate.may_go_next(node)

        return list(filter(is_drainable, self._holds.due_nodes))


def pdbs_that_split(job: Job, nodes: Sequence[NodeUpgradeState]) -> list[Condition]:
    """Return each PodDisruptionBudget that would let only a part of the job's pods on these nodes go."""
    uids, its_nodes = {pod.uid for pod in job.gpu_pods}, set(job.nodes)
    workloads = [
        workload for node in nodes if node.name in its_nodes for workload in node.pod_lister.gpu_pods(node.name)
    ]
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


def _takes_new_pods(node: NodeUpgradeState) -> bool:
    """A node that has started is cordoned again by its own next step, if somebody has lifted that."""
    return not (node.is_in_progress or node.is_closed)


def _seen_from(node: NodeUpgradeState, blocker: Condition) -> Condition:
    if blocker.subject == node.name:
        return blocker
    return blocker.with_prefix(f"jobs link it with {blocker.subject}, where").on_node(node.name)
