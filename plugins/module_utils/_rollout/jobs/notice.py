"""This module tells a job's pods when they will be evicted. The annotation is also our only record of that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ..._common.times import parse_duration, timestamp
from ..._engine.conditions import Condition, Reason
from ..._engine.events import build_event
from ..._engine.plan import Plan, Step, create_step, patch_step
from ..._fleet.jobs.job import Job
from ..._k8s.names import FIELD_MANAGER, PREFIX
from ..._k8s.views import Pod
from ..node_state import NodeUpgradeState

EVICT_AT_ANNOTATION = PREFIX + "evict-at"
# A timestamp drops the fraction of a second, which must not shorten the notice.
_ROUNDING = timedelta(seconds=1)


def has_notice(pod: Pod) -> bool:
    return EVICT_AT_ANNOTATION in pod.annotations


def announced_time(pods: Iterable[Pod], node: NodeUpgradeState, now: datetime) -> datetime | None:
    """Return when these pods were told that they go. A notice from before the node's drain, or too far off, is void."""
    earliest = datetime.fromtimestamp(node.record.started, UTC)
    latest = now + parse_duration(node.policy.jobs.notice) + _ROUNDING
    times = []
    for pod in filter(has_notice, pods):
        with suppress(ValueError, OverflowError):
            times.append(datetime.fromisoformat(pod.annotations[EVICT_AT_ANNOTATION]).astimezone(UTC))
    return max((moment for moment in times if earliest < moment <= latest), default=None)


def give_notice(job: Job, node: NodeUpgradeState, now: datetime) -> Plan | None:
    """Return a plan for as long as the job has yet to be told, or its time has not come."""
    notice = parse_duration(node.policy.jobs.notice)
    if not notice:
        return None
    evict_at = announced_time(job.gpu_pods, node, now) or (now + notice + _ROUNDING).replace(microsecond=0)
    if now >= evict_at:
        return None
    when = timestamp(evict_at)
    wait = Condition.waiting(Reason.JOB_NOTIFIED, "", f"waiting until {when}, when {job} is evicted (jobs.notice).")
    plan = Plan(conditions=[wait], requeue_at=[evict_at])
    purpose = "maintenance" if node.is_under_maintenance or node.quarantine else "a driver upgrade"
    message = f"The GPU pods of {job} will be evicted at {when}, for {purpose}. Write a checkpoint before then."
    for pod in job.pods:
        if pod.annotations.get(EVICT_AT_ANNOTATION) != when:
            plan.steps.append(_annotate(pod, when, f"told that it is evicted at {when}"))
            event = build_event(pod, "Warning", "EvictionScheduled", message, now, source={"component": FIELD_MANAGER})
            plan.notices.append(replace(create_step(event, "EvictionScheduled"), depends_on=(pod.key,)))
    return plan


def withdraw_notices(pods: Sequence[Pod]) -> list[Step]:
    return [_annotate(pod, None, "no longer due for eviction") for pod in pods if not pod.is_terminating]


def _annotate(pod: Pod, when: str | None, why: str) -> Step:
    annotated = pod.with_metadata(annotations={EVICT_AT_ANNOTATION: when})
    return patch_step(pod, annotated, why, any_version=True, log_progress=True)
