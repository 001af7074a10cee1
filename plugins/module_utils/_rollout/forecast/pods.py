"""This module shows the users' pods as they would be at some point of a forecast."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import replace
from datetime import datetime

from ..._engine.conditions import Condition, Progress, Reason
from ..._fleet.jobs.job import Job, Jobs
from ..._k8s.views import DaemonSet, Node, Pod
from ..workloads import PodLister, WorkloadPod


class PodChanges:
    """These are what the forecast has done to the pods of a snapshot so far."""

    def __init__(self, snapshot: PodLister) -> None:
        self.snapshot = snapshot
        # Both are by the pod's UID.
        self.gone: set[str] = set()
        self.rewritten: dict[str, Pod] = {}

    def remove(self, pod: Pod) -> Job | None:
        """Remove the pod with the rest of its job, and return that. A job is taken not to land on a due node again."""
        job = self.snapshot.jobs.of(pod)
        if pod.uid not in self.gone:
            self.gone.update(member.uid for member in (job.pods if job else [pod]))
        return job


class ForecastPodLister:
    """Like a snapshot, one lister serves one plan. It knows the jobs of the nodes that it is given."""

    def __init__(self, changes: PodChanges, node_names: Collection[str], now: datetime) -> None:
        self._changes = changes
        self._snapshot = changes.snapshot
        self._now = now
        self._gpu_pods: dict[str, list[WorkloadPod]] = {}
        pods = (workload.pod for name in node_names for workload in self._snapshot.gpu_pods(name))
        originals = self._snapshot.jobs.of_pods(pod for pod in pods if pod.uid not in changes.gone)
        self._originals = {self._as_rewritten(job): job for job in originals}
        self._jobs = Jobs(self._originals)
        self._jobs.pods_per_owner = self._snapshot.jobs.pods_per_owner

    @property
    def jobs(self) -> Jobs:
        return self._jobs

    @property
    def quarantined_nodes(self) -> Set[str]:
        return self._snapshot.quarantined_nodes

    def expected_end(self, job: Job) -> datetime | None:
        return self._snapshot.expected_end(job)

    def notified_pods(self) -> list[Pod]:
        return []

    def gpu_pods(self, node_name: str) -> list[WorkloadPod]:
        if node_name not in self._gpu_pods:
            # The pods of a DaemonSet that a deploy label pauses stop at once.
            workloads = self._snapshot.gpu_pods(node_name)
            self._gpu_pods[node_name] = self._present(workload for workload in workloads if not workload.deploy_labels)
        return self._gpu_pods[node_name]

    def workload_pods(self, node_name: str) -> list[WorkloadPod]:
        return self._present(self._snapshot.workload_pods(node_name))

    def validator_pods(self, node_name: str) -> list[Pod]:
        return []

    def paused_daemon_sets(self, node: Node) -> list[DaemonSet]:
        return []

    def passed_over(self, node_name: str) -> Condition | None:
        return self._snapshot.passed_over(node_name)

    def fatal_fault(self, node_name: str) -> Condition | None:
        return self._snapshot.fatal_fault(node_name)

    def awaited_plugin(self, validator: Pod) -> Condition | None:
        return None

    def diagnose(self, pod: Pod) -> Condition:
        return Condition.waiting(Reason.POD_STARTING, "", "its pod is starting.")

    def _present(self, workloads: Iterable[WorkloadPod]) -> list[WorkloadPod]:
        gone, rewritten = self._changes.gone, self._changes.rewritten
        return [
            workload._replace(
                pod=rewritten.get(workload.pod.uid, workload.pod), do_not_disrupt=self._protection(workload)
            )
            for workload in workloads
            if not (workload.pod.uid in gone or workload.pod.is_terminating)
        ]

    def _protection(self, workload: WorkloadPod) -> Condition | None:
        """A protection for a duration is also a hint of when the job ends."""
        protection, job = workload.do_not_disrupt, self._snapshot.jobs.of(workload.pod)
        if protection is None or protection.progress != Progress.WAITING:
            return protection
        end = self._snapshot.expected_end(job) if job else None
        return protection if end and self._now < end else None

    def _as_rewritten(self, job: Job) -> Job:
        rewritten = self._changes.rewritten
        if not any(pod.uid in rewritten for pod in job.gpu_pods):
            return job

        def current(pods: Sequence[Pod]) -> list[Pod]:
            return [rewritten.get(pod.uid, pod) for pod in pods]

        return replace(job, gpu_pods=current(job.gpu_pods), other_pods=current(job.other_pods))
