"""This module keeps a rollout's list of the jobs that it has interrupted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime

from ..._api.rollout import InterruptedJob
from ..._common.times import timestamp
from ..._fleet.jobs.job import Job, Jobs
from ..._fleet.jobs.keys import JobKey
from ..._k8s.views import Pod
from ..record import short_uid
from .rollout import Rollout

# An object in etcd has a size limit. The jobs that are forgotten first have long since been steered away.
MAX_REMEMBERED = 4000


def key_of(entry: InterruptedJob) -> JobKey:
    return JobKey(entry.namespace, entry.kind, entry.name)


def is_same_job(job: Job, key: JobKey, uid: str) -> bool:
    """Return whether the key and the short UID mean this job. A UID that either side lacks does not count against."""
    return key in job.uids and (not uid or short_uid(job.uids[key]) in ("", uid))


def with_interruptions(rollout: Rollout, evictions: Mapping[Job, Sequence[Pod]], now: datetime) -> Rollout:
    """Record that these pods are about to be evicted. A replica is left out, because it never comes back."""
    if not evictions:
        return rollout
    entries = {key_of(entry): entry for entry in rollout.status.interrupted_jobs}
    for job, pods in evictions.items():
        if job.is_replica:
            continue
        uids = {short_uid(pod.uid) for pod in pods}
        earlier = next(
            (entries[key] for key in job.uids if key in entries and is_same_job(job, key, entries[key].uid)), None
        )
        if earlier and uids.issubset(earlier.pods):
            continue
        entries.pop(key_of(earlier) if earlier else job.key, None)
        entries[job.key] = InterruptedJob.model_construct(
            **job.key._asdict(),
            uid=short_uid(job.uids[job.key]),
            count=earlier.count + 1 if earlier else 1,
            interrupted_at=timestamp(now),
            pods=sorted(uids),
            size=len(job.gpu_pods),
        )
    return rollout.with_status(interrupted_jobs=list(entries.values())[-MAX_REMEMBERED:])


def has_evictions_left(rollout: Rollout) -> bool:
    return any(entry.pods for entry in rollout.status.interrupted_jobs)


def without_finished_evictions(rollout: Rollout, jobs: Jobs) -> Rollout:
    """An interruption is over when its pods have gone, or when the job runs again although some have not."""
    jobs_by_pod = {short_uid(pod.uid): job for job in jobs.all for pod in job.pods}

    def is_over(entry: InterruptedJob) -> bool:
        left = [jobs_by_pod[uid] for uid in entry.pods if uid in jobs_by_pod]
        if not left:
            return True
        return len(left) < len(entry.pods) and sum(pod.is_ready for pod in left[0].gpu_pods) >= entry.size

    entries = [
        entry.model_copy(update={"pods": []}) if entry.pods and is_over(entry) else entry
        for entry in rollout.status.interrupted_jobs
    ]
    return rollout.with_status(interrupted_jobs=entries)
