"""This module defines Wait, by which everything that a node waits for gets a limit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from .._common.times import format_duration, timestamp
from .._engine.conditions import Condition, Progress


def latest(*moments: datetime | None) -> datetime | None:
    return max(filter(None, moments), default=None)


@dataclass(frozen=True)
class Wait:
    # A wait never runs out if the cluster does not say when it began.
    since: datetime | None
    limit: timedelta

    def not_before(self, moment: datetime | None) -> Wait:
        return replace(self, since=latest(self.since, moment)) if self.since else self

    def has_run_out(self, now: datetime) -> bool:
        return self.since is not None and now - self.since > self.limit

    def judge(self, waiting: Condition, now: datetime, next_step: str) -> Condition:
        """Return `waiting` while there is time left, and from then on a stalled condition with the next step."""
        if self.since is None or not self.has_run_out(now):
            return waiting
        # The message has no running duration, since that would rewrite a stored status all the time.
        overrun = f"That has lasted since {timestamp(self.since)}, beyond the limit of {format_duration(self.limit)}."
        message = f"{waiting.message.removesuffix('.')}. {overrun}"
        return replace(waiting, message=message, remediation=next_step, progress=Progress.STALLED)
