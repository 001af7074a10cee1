"""This module estimates when a rollout will end, from the time that its nodes have taken so far."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

from ..._api.driver import UpgradePolicy
from ..._api.scalars import resolve_int_or_percent
from ..._api.schedule import Schedule
from ..._common.text import describe_count
from ..._common.times import parse_duration
from ..._engine.plan import Step
from ..._k8s.views import Node
from ..record import UpgradeState, state_of
from .progress import RolloutProgress
from .rollout import Rollout
from .waves import Waves


def estimate_end(rollout: Rollout, policy: UpgradePolicy, now: datetime) -> datetime | None:
    """Run the rest forward in batches, through the waves and windows. Return None if nothing says when it would end.

    `policy` has the rollout's overrides applied. Units of several nodes, and blocked ones, are not foreseen.
    """
    status = rollout.status
    if status.phase not in ("Pending", "Progressing", "Soaking") or not status.upgraded:
        return None
    pool_size = status.total + status.out_of_scope
    at_once = min(policy.max_parallel_upgrades or pool_size, resolve_int_or_percent(policy.max_unavailable, pool_size))
    if not at_once:
        return None
    node_time = timedelta(seconds=status.node_seconds / status.upgraded)
    waves = Waves(rollout, policy, {})
    failed = {failure.node for failure in status.failures}
    running = [datetime.fromisoformat(node.started_at) for node in status.in_progress if node.name not in failed]
    moment = max([now, waves.soak_ends_at or now, *(started_at + node_time for started_at in running)])

    schedule, done = Schedule(policy.windows, policy.freezes), status.upgraded + len(running)
    total = done + status.remaining
    ends = [end for end in waves.ends if end < total]
    for wave_end in (*ends, total):
        is_soaking_now = status.soaking_since and done >= wave_end
        while done < wave_end:
            moment = schedule.next_start(moment) + node_time
            done = min(done + at_once, wave_end)
        if wave_end < total and not is_soaking_now:
            moment += parse_duration(policy.soak)
    return moment


def add_countdown(steps: list[Step], progress: RolloutProgress, now: datetime) -> None:
    """Add the rollout's count and estimate to the progress line of the last step that finishes one of its nodes."""
    rollout, status = progress.rollout, progress.rollout.status
    started_at = {node.name: datetime.fromisoformat(node.started_at) for node in status.in_progress}
    finishing = {
        step.key.name: index
        for index, step in enumerate(steps)
        if step.log_progress and step.key.name in started_at and _finishes_node(step)
    }
    if not finishing:
        return
    # The status counts these nodes only in the next plan.
    rollout = rollout.with_status(
        upgraded=status.upgraded + len(finishing),
        node_seconds=status.node_seconds + sum(int((now - started_at[name]).total_seconds()) for name in finishing),
        in_progress=[node for node in status.in_progress if node.name not in finishing],
    )
    end = estimate_end(rollout, progress.policy, now)
    count = describe_count(rollout.status.upgraded, status.total, "node", end - now if end else None)
    last = max(finishing.values())
    steps[last] = replace(steps[last], progress_suffix=f" ({count})")


def _finishes_node(step: Step) -> bool:
    return isinstance(step.after, Node) and state_of(step.after) == UpgradeState.DONE
