"""This module says which jobs a rollout must leave alone: interrupted, unapproved and quarantined ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ..._api.driver import UpgradePolicy
from ..._api.rollout import InterruptedJob
from ..._common.data import checksum
from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason
from ..._fleet.jobs.job import Job, Jobs
from ..._fleet.jobs.keys import JobKey, lasting_owner_uid
from ..node_state import NodeUpgradeState
from ..record import short_uid
from ..units import sharing_work
from .interrupted_jobs import is_same_job, key_of
from .rollout import Rollout


def job_ids(job: Job, key: JobKey) -> list[str]:
    """Return what a plan holds to approve the job under one of its keys. Checksums keep a large plan small."""
    return sorted(checksum([key, uid])[:12] for uid in set(map(lasting_owner_uid, job.gpu_pods)))


def owner_id(job: Job) -> str:
    """Return what a plan holds to approve the replacements of a job that is a single pod."""
    return checksum([job.owner, lasting_owner_uid(job.gpu_pods[0])])[:12] if job.owner else ""


class JobLimits:
    def __init__(self, rollout: Rollout, policy: UpgradePolicy, stored: Sequence[Rollout]) -> None:
        """`stored` has the rollouts of all pools."""
        self._rollout = rollout
        self._limit = policy.jobs.max_interruptions
        # A job can move between pools, and one edit often upgrades several.
        since = timestamp(rollout.manifest.created_at) if rollout.manifest.is_stored else None
        others = (other for other in stored if other.spec.pool != rollout.spec.pool and since)
        self._entries = [
            *rollout.status.interrupted_jobs,
            *(
                entry.model_copy(update={"pods": []})
                for other in others
                for entry in other.status.interrupted_jobs
                if since and entry.interrupted_at >= since
            ),
        ]

    def held_nodes(self, nodes: Sequence[NodeUpgradeState]) -> dict[str, Condition]:
        """Return the reason for each node that a job holds, or that has to go together with such a node."""
        has_limits = self._entries or self._rollout.spec.approved_plan or self._limit == 0
        if not (has_limits or (nodes and nodes[0].pod_lister.quarantined_nodes)):
            return {}
        direct = {node.name: hold for node in nodes if (hold := self.hold_on_node(node))}
        holds = dict(direct)
        for group in sharing_work([node for node in nodes if node.is_untouched]) if direct else ():
            if holder := next((node.name for node in group if node.name in direct), None):
                shared = replace(
                    direct[holder], message=f"it goes together with {holder}, which is {direct[holder].message}"
                )
                holds |= {node.name: shared for node in group if node.name not in direct}
        return holds

    def hold_on_job(self, job: Job, node: NodeUpgradeState) -> Condition | None:
        """Return why the job must not be interrupted for this node, or not again."""
        return self._hold_for_quarantine(job, node) or self._reached_limit(job, node.pod_lister.jobs)

    def _reached_limit(self, job: Job, jobs: Jobs) -> Condition | None:
        if sum(entry.count for entry in self._entries_of(job)) >= self._limit:
            cause = "has interrupted already" if self._limit else "may not interrupt"
            message = f"held by {job}, which {self._rollout.key} {cause}."
            remediation = "That lasts until the job ends, or you raise upgradePolicy.jobs.maxInterruptions."
            return _hold(Reason.JOB_ALREADY_INTERRUPTED, job, message, remediation)
        if not self._is_approved(job, jobs):
            remediation = "That lasts until the job ends, or you approve a new plan."
            return _hold(
                Reason.JOB_NOT_APPROVED, job, f"held by {job}, which is not in the approved plan.", remediation
            )
        return None

    def is_being_interrupted(self, job: Job) -> bool:
        return any(entry.pods for entry in self._entries_of(job))

    def depends_on_new_pods(self, job: Job) -> bool:
        """Return whether a pod that has just come to another node could forbid the job's eviction.

        It may have made a partly evicted job whole again, or be more than the plan has approved of its owner.
        """
        uids = {short_uid(pod.uid) for pod in job.pods}
        is_partly_evicted = any(not uids.issuperset(entry.pods) for entry in self._entries_of(job))
        return is_partly_evicted or not self._is_approved_by_name(job)

    def _hold_for_quarantine(self, job: Job, node: NodeUpgradeState) -> Condition | None:
        """A quarantine spares the node's jobs, and a job ends with any of its pods."""
        quarantined = node.pod_lister.quarantined_nodes
        # A node that is being released does not hold itself.
        for name in (name for name in job.nodes if name in quarantined and name != node.name) if quarantined else ():
            if any(pod.node_name == name and not pod.is_terminating for pod in job.gpu_pods):
                message = f"held by {job}, which runs on the quarantined node {name}."
                remediation = "That lasts until the job ends, or you quarantine that node with quarantine_drain=true."
                return _hold(Reason.JOB_ON_QUARANTINED_NODE, job, message, remediation)
        return None

    def hold_on_node(self, node: NodeUpgradeState) -> Condition | None:
        """A job whose eviction is on record already holds nothing."""
        for job in () if node.never_evicts else node.jobs:
            if hold := self.hold_on_job(job, node):
                on_record = {uid for entry in self._entries_of(job) for uid in entry.pods}
                pods = (workload.pod for workload in node.pod_lister.gpu_pods(node.name))
                if any(node.pod_lister.jobs.of(pod) is job and short_uid(pod.uid) not in on_record for pod in pods):
                    return hold
        return None

    def _entries_of(self, job: Job) -> list[InterruptedJob]:
        entries = (entry for name in {key.name for key in job.uids} for entry in self._entries_by_name.get(name, ()))
        return [entry for entry in entries if is_same_job(job, key_of(entry), entry.uid)]

    @cached_property
    def _entries_by_name(self) -> dict[str, list[InterruptedJob]]:
        by_name = defaultdict(list)
        for entry in self._entries:
            by_name[entry.name].append(entry)
        return by_name

    def _is_approved_by_name(self, job: Job) -> bool:
        plan = self._rollout.spec.approved_plan
        return plan is None or any(plan.job_ids.issuperset(job_ids(job, key)) for key in job.uids)

    def _is_approved(self, job: Job, jobs: Jobs) -> bool:
        plan = self._rollout.spec.approved_plan
        if plan is None or self._is_approved_by_name(job):
            return True
        # A pod replaces an approved one unless its owner has been scaled up.
        return job.owner is not None and jobs.pods_per_owner[job.owner] <= plan.replicas_by_owner.get(owner_id(job), 0)


def _hold(reason: Reason, job: Job, message: str, remediation: str) -> Condition:
    return replace(Condition.held(reason, "", message, remediation), pod=job.gpu_pods[0].qualified_name)
