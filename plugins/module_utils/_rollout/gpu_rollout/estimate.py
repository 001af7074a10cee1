"""This module estimates when a rollout will end, from the time that its nodes have taken so far."""

from __future__ import annotations

from datetime import datetime, timedelta

from ..._api.driver import UpgradePolicy
from ..._api.scalars import resolve_int_or_percent
from ..._api.schedule import Schedule
from ..._common.times import parse_duration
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
