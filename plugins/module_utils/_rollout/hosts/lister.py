"""This module shows the planner what runs on the hosts. A Slurm job appears as one pod on each of its nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from datetime import UTC, datetime
from functools import cached_property

from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason
from ..._fleet.gpu_pods import GpuUse
from ..._fleet.jobs.job import Job, Jobs
from ..._fleet.jobs.keys import JobKey
from ..._k8s.kinds import POD
from ..._k8s.views import DaemonSet, Node, Pod, manifest
from ..workloads import PodLister, WorkloadPod
from .reports import Host, SlurmJob

# Each pod of a Slurm job has this label, which waitForCompletion selects. Its value counts the GPUs.
SLURM_JOB_LABEL = "slurm-job"
_HIDDEN_JOB = SlurmJob(id="", user="slurm", name="unlisted")


class _SlurmJob(Job):
    @cached_property
    def gpus(self) -> int:
        """Unlike a pod with a claim, a job that asks for no GPU has none."""
        return sum(int(pod.labels[SLURM_JOB_LABEL]) for pod in self.gpu_pods)


class HostPodLister:
    def __init__(
        self,
        cluster: PodLister | None,
        hosts: Sequence[Host],
        outside_cluster: Collection[str],
        rebooted: Collection[str],
        now: datetime,
    ) -> None:
        """`outside_cluster` names the nodes that `cluster` does not know, and `rebooted` those that lose all pods."""
        self._cluster = cluster
        self._outside_cluster = outside_cluster
        self._rebooted = rebooted
        self._slurm_pods: dict[str, list[WorkloadPod]] = defaultdict(list)
        self._slurm_ends: dict[JobKey, datetime | None] = {}
        self._slurm_jobs = self._add_slurm_jobs(hosts, now)
        # The run starts none of these nodes.
        self.holds: dict[str, Condition] = {}

    @cached_property
    def jobs(self) -> Jobs:
        return Jobs([*(self._cluster.jobs.all if self._cluster else ()), *self._slurm_jobs])

    @property
    def quarantined_nodes(self) -> Set[str]:
        """Slurm's are not needed, since its jobs are never interrupted."""
        return self._cluster.quarantined_nodes if self._cluster else set()

    def expected_end(self, job: Job) -> datetime | None:
        if self._cluster is None or job.key in self._slurm_ends:
            return self._slurm_ends.get(job.key)
        return self._cluster.expected_end(job)

    def notified_pods(self) -> Sequence[Pod]:
        return self._cluster.notified_pods() if self._cluster else []

    def gpu_pods(self, node_name: str) -> Sequence[WorkloadPod]:
        if (cluster := self._cluster_of(node_name)) is None:
            return self._slurm_pods[node_name]
        pods = cluster.gpu_pods(node_name)
        if node_name not in self._rebooted:
            return pods
        others = (workload for workload in cluster.workload_pods(node_name) if _must_leave_before_reboot(workload))
        return [*pods, *(workload._replace(gpu_use=GpuUse.REQUESTED) for workload in others)]

    def workload_pods(self, node_name: str) -> Sequence[WorkloadPod]:
        if (cluster := self._cluster_of(node_name)) is None:
            return self._slurm_pods[node_name]
        drained = {workload.pod.uid: workload for workload in self.gpu_pods(node_name)}
        return [drained.get(workload.pod.uid, workload) for workload in cluster.workload_pods(node_name)]

    def validator_pods(self, node_name: str) -> Sequence[Pod]:
        return cluster.validator_pods(node_name) if (cluster := self._cluster_of(node_name)) else []

    def paused_daemon_sets(self, node: Node) -> Sequence[DaemonSet]:
        return cluster.paused_daemon_sets(node) if (cluster := self._cluster_of(node.name)) else []

    def passed_over(self, node_name: str) -> Condition | None:
        cluster = self._cluster_of(node_name)
        return self.holds.get(node_name) or (cluster.passed_over(node_name) if cluster else None)

    def fatal_fault(self, node_name: str) -> Condition | None:
        return cluster.fatal_fault(node_name) if (cluster := self._cluster_of(node_name)) else None

    def awaited_plugin(self, validator: Pod) -> Condition | None:
        return self._cluster.awaited_plugin(validator) if self._cluster else None

    def diagnose(self, pod: Pod) -> Condition:
        return self._cluster.diagnose(pod) if self._cluster else Condition.waiting(Reason.POD_STARTING, "", "")

    def _cluster_of(self, node_name: str) -> PodLister | None:
        return None if node_name in self._outside_cluster else self._cluster

    def _add_slurm_jobs(self, hosts: Sequence[Host], now: datetime) -> list[Job]:
        pods: dict[JobKey, list[Pod]] = defaultdict(list)
        for host in hosts:
            node = host.slurm_node
            for job in (node.jobs or [_HIDDEN_JOB]) if node and node.is_busy else ():
                name = "".join(filter(str.isprintable, job.name))[:60]
                key = JobKey(job.user, "Slurm", f"{name}[{job.id or host.node_name}]")
                pods[key].append(_as_pod(key, job, host.name, now))
                self._slurm_pods[host.name].append(WorkloadPod(pods[key][-1], GpuUse.REQUESTED))
                self._slurm_ends[key] = datetime.fromtimestamp(job.end, UTC) if job.end else None
        return [_SlurmJob(key, {key: ""}, members) for key, members in pods.items()]


def _must_leave_before_reboot(workload: WorkloadPod) -> bool:
    """A pod without a GPU stays if the kubelet starts it again, and an eviction would lose it or its data."""
    pod = workload.pod
    if workload.gpu_use != GpuUse.NONE or pod.is_bound_to_node:
        return False
    restarts_in_place = pod.pod_spec.get("restartPolicy", "Always") == "Always"
    is_better_left = not pod.controller or pod.pod_spec.has_empty_dir or pod.tolerates_cordon
    return not (restarts_in_place and is_better_left and not (workload.protection or workload.do_not_disrupt))


def _as_pod(key: JobKey, job: SlurmJob, host_name: str, now: datetime) -> Pod:
    spec = {"nodeName": host_name, "containers": []}
    started_at = datetime.fromtimestamp(job.start, UTC) if job.start else now
    pod = manifest(POD, key.name, key.namespace, labels={SLURM_JOB_LABEL: str(job.gpus)}, spec=spec)
    return Pod(pod.with_metadata(uid=f"{key.name}@{host_name}", creationTimestamp=timestamp(started_at)))
