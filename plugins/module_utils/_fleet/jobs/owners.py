"""This module reads the objects that own a job, and what they say about when it will end."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from ..._common.data import dig
from ..._common.errors import AccessDenied
from ..._common.times import parse_duration
from ..._k8s.kinds import JOB, Kind
from ..._k8s.names import KARPENTER_DO_NOT_DISRUPT
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import Pod
from .job import Job
from .keys import JOB_SET_LABEL

JOB_SET = Kind("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
VOLCANO_JOB = Kind("batch.volcano.sh/v1alpha1", "Job", "jobs")
KUBEFLOW_JOBS = (
    Kind("kubeflow.org/v2beta1", "MPIJob", "mpijobs"),
    *(
        Kind("kubeflow.org/v1", f"{name}Job", f"{name.lower()}jobs")
        for name in ("MPI", "PyTorch", "TF", "JAX", "Paddle", "XGBoost")
    ),
)
OWNER_KINDS = (JOB, JOB_SET, VOLCANO_JOB, *KUBEFLOW_JOBS)
_KINDS_BY_REFERENCE = {(kind.api_version, kind.name): kind for kind in OWNER_KINDS}
_KUEUE_TIME_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"
_SLURM_DEADLINE = "nodeset.slinky.slurm.net/pod-deadline"

_Filter = Callable[[Manifest], bool]


def controller_kind(obj: Manifest) -> Kind | None:
    """Return the kind of the object's controller, if it is one whose fields we know."""
    return _KINDS_BY_REFERENCE.get((obj.controller.get("apiVersion", ""), obj.controller.kind))


def _is_unfinished(owner: Manifest) -> bool:
    return not owner.has_finished


def _time_limit(obj: Manifest) -> timedelta:
    """Return how long a pod or its owner may run, or zero if there is no limit."""
    limits = (
        obj.labels.get(_KUEUE_TIME_LIMIT),
        dig(obj, "spec", "activeDeadlineSeconds"),
        dig(obj, "spec", "runPolicy", "activeDeadlineSeconds"),
    )
    return min(filter(None, (parse_duration(f"{seconds}s") for seconds in limits if seconds)), default=timedelta())


def _has_time_limit(owner: Manifest) -> bool:
    return _is_unfinished(owner) and bool(_time_limit(owner))


class Owners:
    """Each kind is listed once, when a job first needs it. An owner that may not be read counts as missing."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._listings: dict[Query, dict[tuple[str, str], Manifest]] = {}

    def controller_of(self, pod: Pod, keep: _Filter = _is_unfinished) -> Manifest | None:
        kind = controller_kind(pod)
        return self._find(Query(kind, keep=keep), pod.namespace, pod.controller.name) if kind else None

    def job_set_of(self, pod: Pod, keep: _Filter = _is_unfinished) -> Manifest | None:
        name = pod.labels.get(JOB_SET_LABEL)
        return self._find(Query(JOB_SET, keep=keep), pod.namespace, name) if name else None

    def expected_end(self, job: Job) -> datetime | None:
        """Return when the last of the job's GPU pods must end, if each of them has a hint."""
        ends = []
        for pod in job.gpu_pods:
            end = min(self._end_hints(pod), default=None)
            if end is None:
                return None
            ends.append(end)
        return max(ends)

    def _end_hints(self, pod: Pod) -> Iterator[datetime]:
        started_at = pod.started_at or pod.created_at
        for obj in (pod, self.controller_of(pod, _has_time_limit), self.job_set_of(pod, _has_time_limit)):
            if obj and (limit := _time_limit(obj)):
                start_time = dig(obj, "status", "startTime")
                yield (datetime.fromisoformat(start_time) if start_time else started_at) + limit
        if protected_for := parse_duration(pod.annotations.get(KARPENTER_DO_NOT_DISRUPT, "")):
            yield started_at + protected_for
        with suppress(KeyError, ValueError, OverflowError):
            yield datetime.fromisoformat(pod.annotations[_SLURM_DEADLINE]).astimezone(UTC)

    def _find(self, query: Query, namespace: str, name: str) -> Manifest | None:
        if query not in self._listings:
            self._listings[query] = {}
            with suppress(AccessDenied):
                self._listings[query] = {(obj.namespace, obj.name): obj for obj in self._snapshot.list(query)}
        return self._listings[query].get((namespace, name))
