"""This module holds the table of the marks by which job systems and schedulers say that pods belong together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._common.data import dig
from ..._k8s.kinds import DEPLOYMENT, JOB, POD, REPLICA_SET, STATEFUL_SET
from ..._k8s.views import Pod

JOB_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"
RAY_CLUSTER = "RayCluster"
_JOB_SET_UID_LABEL = "jobset.sigs.k8s.io/jobset-uid"
_LEADER_WORKER_SET = "LeaderWorkerSet"
_POD_GROUP = "PodGroup"
_MAX_NAME_LENGTH = 253
# A Job's pod has this annotation if each index fails and is retried by itself.
INDEX_FAILURES_ANNOTATION = "batch.kubernetes.io/job-index-failure-count"

_Reader = Callable[[Pod], str]


class JobKey(NamedTuple):
    """A key stays the same when the job restarts."""

    namespace: str
    kind: str
    name: str


def _label(*keys: str) -> _Reader:
    return lambda pod: "-".join(pod.labels[key] for key in keys) if all(map(pod.labels.get, keys)) else ""


def _annotation(key: str) -> _Reader:
    return lambda pod: pod.annotations.get(key, "")


def _field(parent: str, *keys: str) -> _Reader:
    return lambda pod: "-".join(filter(None, (dig(pod, "spec", parent, key) for key in keys)))


def _controller_uid(pod: Pod) -> str:
    """A launcher belongs to a Job of its own, whose UID is not that of the whole."""
    return "" if _is_of_batch_job(pod) else pod.controller.uid


def _is_of_batch_job(pod: Pod) -> bool:
    return pod.controller.kind == JOB.name and pod.controller.get("apiVersion") == JOB.api_version


def _batch_job(pod: Pod) -> str:
    if not _is_of_batch_job(pod):
        return ""
    if INDEX_FAILURES_ANNOTATION in pod.annotations:
        return f"{pod.controller.name}-{pod.annotations.get('batch.kubernetes.io/job-completion-index', '')}"
    return pod.controller.name


class _Mark(NamedTuple):
    kind: str
    name: _Reader
    # The UID tells a job from an earlier one of the same name.
    uid: _Reader = lambda _pod: ""


_LWS = "leaderworkerset.sigs.k8s.io/"
# Where several marks cover the same pods, the first one names the job.
_MARKS = (
    _Mark(_LEADER_WORKER_SET, _label(f"{_LWS}name", f"{_LWS}group-index")),
    _Mark(_LEADER_WORKER_SET, _label(f"{_LWS}group-key")),
    _Mark("JobSet", _label(JOB_SET_LABEL), _label(_JOB_SET_UID_LABEL)),
    _Mark("Kubeflow", _label("training.kubeflow.org/job-name"), _controller_uid),
    _Mark("Volcano", _label("volcano.sh/job-name"), _controller_uid),
    _Mark(RAY_CLUSTER, _label("ray.io/cluster"), _controller_uid),
    _Mark(JOB.name, _batch_job, lambda pod: pod.controller.uid),
    _Mark("PodGang", _label("grove.io/base-podgang")),
    _Mark("PodGang", _label("grove.io/podgang")),
    _Mark(_POD_GROUP, _field("schedulingGroup", "podGroupName")),
    _Mark(_POD_GROUP, _field("workloadRef", "name", "podGroup", "podGroupReplicaKey")),
    _Mark(_POD_GROUP, _label("scheduling.x-k8s.io/pod-group")),
    _Mark(_POD_GROUP, _label("kueue.x-k8s.io/pod-group-name")),
    _Mark(_POD_GROUP, _annotation("kueue.x-k8s.io/pod-group-name")),
    # These two are Volcano's and KAI's.
    _Mark(_POD_GROUP, _annotation("scheduling.k8s.io/group-name")),
    _Mark(_POD_GROUP, _annotation("pod-group-name")),
    _Mark("Workload", _annotation("kueue.x-k8s.io/workload")),
)


def job_keys(pod: Pod, group_by: Sequence[str]) -> dict[JobKey, str]:
    """Return each key that the pod has, with its UID. `group_by` has the user's own labels."""
    found = [(label, pod.labels[label], "") for label in group_by if pod.labels.get(label)]
    marks = [(mark.kind, name, mark.uid(pod)) for mark in _MARKS if (name := mark.name(pod))]
    if marks and marks[0][0] == _LEADER_WORKER_SET:
        # A scheduler's group may span the whole set, whose other groups serve on.
        marks = marks[:1]
    if pod.controller.kind in (REPLICA_SET.name, STATEFUL_SET.name):
        # Volcano makes up a group for all replicas, and names it after their controller's UID.
        marks = [mark for mark in marks if not mark[1].endswith(pod.controller.uid)]
    return {JobKey(pod.namespace, kind, _printable(name)): uid for kind, name, uid in found + marks}


def own_key(pod: Pod) -> tuple[JobKey, str]:
    """Return the key and the UID of a pod that is a job by itself. A StatefulSet brings it back under the same name."""
    return JobKey(pod.namespace, POD.name, pod.name), pod.controller.uid or pod.uid


def owner_key(pod: Pod) -> JobKey:
    """Return what the pod's replacement will have in common with it. A Deployment's may be of another ReplicaSet."""
    controller, suffix = pod.controller, f"-{pod.labels.get('pod-template-hash')}"
    if controller.kind == REPLICA_SET.name and controller.name.endswith(suffix):
        return JobKey(pod.namespace, DEPLOYMENT.name, controller.name.removesuffix(suffix))
    return JobKey(pod.namespace, controller.kind, controller.name)


def lasting_owner_uid(pod: Pod) -> str:
    """Return a UID that the pod's replacement will have too, and a resubmitted job will not. It is empty if none is."""
    if JOB_SET_LABEL in pod.labels:
        return pod.labels.get(_JOB_SET_UID_LABEL, "")
    is_controller_remade = pod.controller.kind == REPLICA_SET.name or any(key.startswith(_LWS) for key in pod.labels)
    return "" if is_controller_remade else pod.controller.uid or pod.uid


def _printable(name: str) -> str:
    """An annotation can hold any text, and a job's name goes into one-line messages."""
    return (name if name.isprintable() else repr(name))[:_MAX_NAME_LENGTH]
