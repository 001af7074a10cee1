"""This module evicts the pods of a draining node job by job, each after its notice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from ..._engine.plan import Plan, Step, evict_step
from ..._fleet.jobs.job import Job
from ..._k8s.views import Pod
from ..drain import DrainPlan
from ..node_state import NodeUpgradeState
from .notice import give_notice


def evict_pods(pods: Sequence[Pod]) -> list[Step]:
    return [evict_step(pod, f"evicted from {pod.node_name}") for pod in pods]


class Evictor:
    """One evictor serves all nodes of a plan, so a pod gets one step even if several of them drain its job."""

    def __init__(self, now: datetime) -> None:
        self._now = now
        self._written: set[str] = set()
        # This has the UIDs of the pods that this plan evicts.
        self.evicted: set[str] = set()

    def restrict(self, node: NodeUpgradeState, drain: DrainPlan) -> DrainPlan:
        """Return the drain with the blockers that do not show on the node itself."""
        return drain

    def evict(self, node: NodeUpgradeState, drain: DrainPlan) -> Plan:
        """Evict the pods whose turn it is. Those that follow get their notice now, so that it runs meanwhile."""
        if not drain.evict_now:
            return Plan()
        jobs = node.pod_lister.jobs
        plan, going_now = Plan(), jobs.of_pods(drain.evict_now)
        for job in going_now if drain.blockers else jobs.of_pods(drain.to_evict):
            if notice := give_notice(job, node, self._now):
                plan += replace(notice, conditions=[wait.on_node(node.name) for wait in notice.conditions])
            elif job in going_now:
                plan.steps += evict_pods(self._pods_to_evict(job, node, drain))
        # A full drain takes the pods of no GPU job too, but not before a job that may need them for its checkpoint.
        if not plan.conditions:
            plan.steps += evict_pods([pod for pod in drain.evict_now if not jobs.of(pod)])
        return self._without_repeats(plan)

    def _pods_to_evict(self, job: Job, node: NodeUpgradeState, drain: DrainPlan) -> list[Pod]:
        return [pod for pod in drain.evict_now if node.pod_lister.jobs.of(pod) is job]

    def _without_repeats(self, plan: Plan) -> Plan:
        steps = [step for step in plan.steps if step.before and step.before.uid not in self._written]
        self._written.update(step.before.uid for step in steps if step.before)
        self.evicted.update(step.before.uid for step in steps if step.before and step.verb == "evict")
        keys = {step.key for step in steps}
        return replace(plan, steps=steps, notices=[notice for notice in plan.notices if keys & {*notice.depends_on}])
