"""This module decides how long a run waits when it has nothing to write, and what wakes it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from .._common.context import ProgressCallback
from .._k8s.snapshot import Snapshot
from .conditions import Condition, Progress
from .plan import Plan
from .progress import WaitLog
from .reader import Reader

# Even without `wait`, a run stays this long after its last write, so that it can finish what it began.
SETTLE_SECONDS = 60
# Another run's edit takes several writes, and a reconcile between two of them can look stalled when it is not.
STALL_SECONDS = 3
# This is long enough for a reboot, or for somebody else's drain.
UNCERTAIN_SECONDS = 1800
# A run with watches still plans this often, for what changes with time alone.
RESYNC_SECONDS = 60
FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 2.0
_LOG_AFTER_SECONDS = 1
# A plan from a cache costs the API server nothing, so a pause after it only saves our own CPU.
_MAX_CACHED_PAUSE_SECONDS = 1.0


class Waiter:
    """With watches, a wait ends at the next change or requeue time. Without them, the waiter polls with backoff."""

    def __init__(self, reader: Reader, progress: ProgressCallback, *, wait: bool, timeout: float) -> None:
        self._reader = reader
        self._wait_log = WaitLog(progress)
        self.waits_for_result = wait
        self._timeout = timeout
        self._last_write = self._read_started = time.monotonic()
        self._deadline = self._last_write + timeout
        self._backoff = FIRST_BACKOFF_SECONDS
        self._stalled_at: float | None = None

    def before_reading(self) -> None:
        self._read_started = time.monotonic()

    def after_writing(self) -> None:
        self._last_write = time.monotonic()
        self._backoff = FIRST_BACKOFF_SECONDS
        self._stalled_at = None

    def wait_for_change(self, snapshot: Snapshot, plan: Plan) -> bool:
        """Wait until the cluster is worth reading again. Return False at once if there is nothing to wait for."""
        now = time.monotonic()
        until = self._give_up_at(plan, now) if self.waits_for_result and not plan.failures else now
        # A run that is about to give up tells why in its failure.
        is_waiting = until > now and self._stalled_at is None
        reasons = plan.unready_conditions if is_waiting else plan.conditions_with(Progress.SETTLING)
        if plan.is_settling:
            until = max(until, self._last_write + min(SETTLE_SECONDS, self._timeout))
        if until <= now:
            return False
        if self._reader.start_cache():
            return True
        # An upgrade counts its nodes itself.
        if is_waiting and not plan.upgrades:
            self._wait_log.count_nodes(reasons)
        # A large cluster is left alone for twice as long as it took to answer.
        next_read = now + 2 * (now - self._read_started)
        log_at = self._last_write + _LOG_AFTER_SECONDS
        if self._reader.is_watching(snapshot):
            next_read = min(next_read, now + _MAX_CACHED_PAUSE_SECONDS)
            requeues = [now + (moment - datetime.now(UTC)).total_seconds() for moment in plan.requeue_at]
            wake_at = min(until, now + RESYNC_SECONDS, *requeues)
            if now >= log_at or not self._reader.await_change(snapshot, min(log_at, wake_at)):
                self._log(plan, reasons, is_waiting=is_waiting)
                self._reader.await_change(snapshot, wake_at)
        else:
            if now >= log_at:
                self._log(plan, reasons, is_waiting=is_waiting)
            next_read = max(next_read, now + self._backoff)
            self._backoff = min(self._backoff * 1.5, _MAX_BACKOFF_SECONDS)
        time.sleep(max(next_read - time.monotonic(), 0))
        return True

    def explain_giving_up(self, plan: Plan) -> str:
        is_uncertain = bool(plan.conditions_with(Progress.UNCERTAIN))
        if _is_progressing(plan) or (is_uncertain and time.monotonic() >= self._deadline):
            return f"Not ready after {self._timeout:g} s (wait_timeout)."
        if is_uncertain:
            return f"Not ready, and nothing has moved for {UNCERTAIN_SECONDS} s."
        return "Not ready, and waiting will not help."

    def _log(self, plan: Plan, reasons: Sequence[Condition], *, is_waiting: bool) -> None:
        self._wait_log.log(reasons)
        # An upgrade's stages have timeouts of their own.
        if is_waiting and _is_progressing(plan) and not plan.upgrades:
            self._wait_log.log_limit(reasons, timedelta(seconds=max(self._deadline - time.monotonic(), 0)))

    def _give_up_at(self, plan: Plan, now: float) -> float:
        if _is_progressing(plan):
            self._stalled_at = None
            return self._deadline
        if plan.conditions_with(Progress.UNCERTAIN):
            self._stalled_at = None
            return min(self._last_write + UNCERTAIN_SECONDS, self._deadline)
        self._stalled_at = self._stalled_at or now
        if self._reader.may_watch and plan.conditions_with(Progress.STALLED):
            return min(self._stalled_at + STALL_SECONDS, self._deadline)
        return now


def _is_progressing(plan: Plan) -> bool:
    return bool(plan.conditions_with(Progress.WAITING, Progress.SETTLING))
