"""This module is the task of rollout_info."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..._api.driver import UpgradePolicy
from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.errors import AccessDenied
from ..._common.times import format_duration, timestamp
from ..._engine.conditions import Condition, ConditionError, Reason
from ..._engine.options import ClusterOptions
from ..._engine.task import TaskResult
from ..._engine.vault import marked_values
from ..._fleet.pools import read_pools, stored_policy
from ..._k8s.connection import connect
from ..._k8s.kinds import EVENT, GPU_ROLLOUT
from ..._k8s.live_snapshot import LiveSnapshot
from ..._k8s.names import EVENTS_NAMESPACE
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import POLICIES, POOLS, ROLLOUTS, Query
from ..gpu_rollout.estimate import estimate_end
from ..gpu_rollout.failures import as_condition
from ..gpu_rollout.rollout import HOST_ACTIONS, Rollout, read_rollouts

_EVENTS = Query(EVENT, EVENTS_NAMESPACE, fields=f"involvedObject.kind={GPU_ROLLOUT.name}")
_MAX_EVENTS = 100


@dataclass(frozen=True, kw_only=True)
class RolloutInfoOptions(ClusterOptions):
    name: str = ""

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> RolloutInfoOptions:
        return cls._build(params)


@dataclass(frozen=True)
class RolloutReport:
    """The RETURN section of rollout_info describes these fields."""

    name: str
    action: str
    pool: str
    target: str
    last_good: str
    state: str
    phase: str
    message: str
    progress: str
    upgraded: int
    total: int
    in_progress: list[str]
    out_of_scope: int
    failures: list[Condition]
    accepted_failures: list[str]
    node_selector: str
    age: str
    created: str
    finished: str
    estimated_end: str
    events: list[Json]


@dataclass(kw_only=True)
class RolloutInfoResult(TaskResult):
    rollouts: list[RolloutReport]
    summary: list[str]


def run_rollout_info(params: Mapping[str, Any], context: TaskContext) -> RolloutInfoResult:
    options, now = RolloutInfoOptions.from_params(params), datetime.now(UTC)
    with connect(options.connection, context) as client:
        snapshot = LiveSnapshot(client)
        snapshot.prefetch([ROLLOUTS, *POLICIES, POOLS])
        stored = read_rollouts(snapshot, ("ContainerDriver", *HOST_ACTIONS))
        rollouts = [rollout for rollout in stored if options.name in ("", rollout.key.name)]
        policy = stored_policy(snapshot, now)
        policies = {pool.name: pool.spec.driver.upgrade_policy for pool in (policy, *read_pools(policy, {}))}
        events: list[Manifest] = []
        # The Events only add to the status.
        with suppress(AccessDenied):
            events = snapshot.list(_EVENTS) if rollouts else []
    if options.name and not rollouts:
        raise ConditionError.because(Reason.NOT_FOUND, "name", f"there is no {GPU_ROLLOUT.name} {options.name}.")
    context.secrets.update(*(marked_values(rollout.manifest) for rollout in rollouts))

    rollouts.sort(key=lambda rollout: (rollout.manifest.created_at, rollout.revision), reverse=True)
    reports = [_report(rollout, policies.get(rollout.spec.pool), events, now) for rollout in rollouts]
    summary = list(map(_summarize, rollouts, reports))
    return RolloutInfoResult(rollouts=reports, summary=summary or ["There is no rollout."])


def _report(rollout: Rollout, policy: UpgradePolicy | None, events: Sequence[Manifest], now: datetime) -> RolloutReport:
    spec, status, created_at = rollout.spec, rollout.status, rollout.manifest.created_at
    end = estimate_end(rollout, spec.overrides.applied_to(policy), now) if policy else None
    own_events = (event for event in events if event["involvedObject"].get("uid") == rollout.manifest.uid)
    return RolloutReport(
        name=rollout.key.name,
        action=spec.action,
        pool=spec.pool,
        target=spec.target.version,
        last_good=spec.last_good.version if spec.last_good else "",
        state=spec.state,
        phase=status.phase,
        message=status.message,
        progress=status.progress,
        upgraded=status.upgraded,
        total=status.total,
        in_progress=[node.name for node in status.in_progress],
        out_of_scope=status.out_of_scope,
        failures=list(map(as_condition, status.failures)),
        accepted_failures=spec.accepted_failures,
        node_selector=spec.node_selector,
        age=format_duration(now - created_at),
        created=timestamp(created_at),
        finished=status.finished_at,
        estimated_end=timestamp(end) if end else "",
        events=list(map(_describe_event, sorted(own_events, key=lambda event: event.resource_version)[-_MAX_EVENTS:])),
    )


def _describe_event(event: Manifest) -> Json:
    return {
        "time": event.get("lastTimestamp") or "",
        "reason": event.get("reason", ""),
        "node": event.get("related", {}).get("name", ""),
        "message": event.get("message", ""),
    }


def _summarize(rollout: Rollout, report: RolloutReport) -> str:
    line = f"{report.name}: {rollout.change}, {report.phase}, {report.progress or 'no'} nodes, {report.age} old."
    estimate = f"It should end at {report.estimated_end}." if report.estimated_end else ""
    return " ".join(filter(None, [line, report.message, estimate]))
