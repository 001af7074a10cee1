"""This module groups the users' pods into jobs. A job is the pods that lose their work together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from ..._k8s.kinds import POD, REPLICA_SET
from ..._k8s.views import Pod
from ..gpu_resources import requested_gpus
from .keys import JobKey, job_keys, own_key, owner_key


@dataclass(frozen=True, eq=False)
class Job:
    key: JobKey
    # This has each key that any of its pods has, with the UID that goes with it, or an empty one.
    uids: Mapping[JobKey, str]
    # No pod in these two is terminating.
    gpu_pods: Sequence[Pod]
    other_pods: Sequence[Pod] = ()

    def __str__(self) -> str:
        return f"{self.key.namespace}/{self.key.name}"

    @property
    def pods(self) -> list[Pod]:
        return [*self.gpu_pods, *self.other_pods]

    @cached_property
    def nodes(self) -> list[str]:
        """Return the nodes on which it uses GPUs."""
        return sorted({pod.node_name for pod in self.gpu_pods})

    @cached_property
    def gpus(self) -> int:
        return sum(map(requested_gpus, self.gpu_pods))

    @cached_property
    def started_at(self) -> datetime:
        return min(pod.started_at or pod.created_at for pod in self.gpu_pods)

    @property
    def is_replica(self) -> bool:
        """A ReplicaSet's pod never comes back. What replaces it is another replica."""
        return self.key.kind == POD.name and self.gpu_pods[0].controller.kind == REPLICA_SET.name

    @cached_property
    def owner(self) -> JobKey | None:
        """Return the controller of a job that is a single pod, since its replacement may have another name."""
        pod = self.gpu_pods[0]
        return owner_key(pod) if self.key.kind == POD.name and pod.controller else None


class Jobs:
    """This is an index of all jobs that use a GPU."""

    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self.all = list(jobs)
        self._by_pod = {pod.uid: job for job in self.all for pod in job.pods}

    @classmethod
    def group(cls, gpu_pods: Sequence[Pod], other_pods: Sequence[Pod], group_by: Sequence[str]) -> Jobs:
        """A pod with several keys belongs to the job of the key that covers the most pods."""
        pods = [pod for pod in (*gpu_pods, *other_pods) if not (pod.is_terminating or pod.is_bound_to_node)]
        keys = {pod.uid: job_keys(pod, group_by) for pod in pods}
        sizes = Counter(key for of_pod in keys.values() for key in of_pod)
        members = defaultdict(list)
        for pod in pods:
            # Kueue and KAI give each replica a group of its own.
            is_lone_replica = pod.controller.kind == REPLICA_SET.name and all(
                sizes[key] == 1 and key.kind not in group_by for key in keys[pod.uid]
            )
            if is_lone_replica or not keys[pod.uid]:
                keys[pod.uid] = dict([own_key(pod)]) | keys[pod.uid]
                members[own_key(pod)[0]].append(pod)
            else:
                members[max(keys[pod.uid], key=sizes.__getitem__)].append(pod)

        with_gpu, jobs = {pod.uid for pod in gpu_pods}, []
        for key, group in members.items():
            uids: dict[JobKey, str] = {}
            for pod in group:
                uids |= {alias: uid or uids.get(alias, "") for alias, uid in keys[pod.uid].items()}
            if workers := [pod for pod in group if pod.uid in with_gpu]:
                jobs.append(Job(key, uids, workers, [pod for pod in group if pod.uid not in with_gpu]))
        return cls(jobs)

    def of(self, pod: Pod) -> Job | None:
        return self._by_pod.get(pod.uid)

    def of_pods(self, pods: Iterable[Pod]) -> list[Job]:
        return list(dict.fromkeys(filter(None, map(self.of, pods))))

    @cached_property
    def pods_per_owner(self) -> Counter[JobKey]:
        return Counter(job.owner for job in self.all if job.owner)
