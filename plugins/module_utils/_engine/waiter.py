"""How long a run waits for a plan with nothing to write, what wakes it, and what it says meanwhile."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from .._common.context import ProgressCallback
from .._common.errors import AccessDenied, ApiError
from .._k8s.live_snapshot import LiveSnapshot
from .._k8s.watch import Watcher
from .plan import Plan

# Even without `wait`, a run stays this long after its last write for Kubernetes to catch up, to finish what it began.
SETTLE_SECONDS = 60
# Another run's edit takes several writes, and a pass that an event puts between them can see a dead end that is none.
STALL_SECONDS = 3
# Long enough for a reboot, or for somebody else's drain.
HOPE_SECONDS = 1800
FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# A shorter wait is not shown.
_NOTICEABLE_SECONDS = 1
# For what changes with time alone, and is no deadline.
RESYNC_SECONDS = 60


class Waiter:
    """With a `watcher`, a rest ends at the next event or deadline. Without, it ends after a growing pause."""

    def __init__(self, watcher: Watcher | None, progress: ProgressCallback, *, wait: bool, timeout: float) -> None:
        self._watcher, self._progress, self._wait, self._timeout = watcher, progress, wait, timeout
        self._last_write = self._pass_began = time.monotonic()
        self._end = self._last_write + timeout
        self._pause = FIRST_PAUSE
        self._stalled_at: float | None = None
        self._shown: set[str] = set()
        self._is_denied = False

    def before_reading(self) -> None:
        self._pass_began = time.monotonic()
        if self._watcher:
            self._watcher.forget()

    def after_writing(self) -> None:
        self._last_write, self._pause, self._stalled_at = time.monotonic(), FIRST_PAUSE, None

    def rest(self, snapshot: LiveSnapshot, plan: Plan) -> bool:
        """False, at once, if there is nothing more to wait for."""
        now = time.monotonic()
        until = self._patience(plan, now) if self._wait and not plan.failures else now
        reasons = plan.reasons if until > now else plan.settling
        if plan.settling:
            until = max(until, self._last_write + min(SETTLE_SECONDS, self._timeout))
        if until <= now:
            return False
        # A large cluster is not asked again for twice as long as it took to answer.
        earliest = now + 2 * (now - self._pass_began)
        noticeable = self._last_write + _NOTICEABLE_SECONDS
        if self._watcher and self._follow(self._watcher, snapshot):
            due = [now + (deadline - datetime.now(UTC)).total_seconds() for deadline in plan.deadlines]
            latest = min(until, now + RESYNC_SECONDS, *due)
            if now >= noticeable or not self._watcher.wait(min(noticeable, latest) - time.monotonic()):
                self._show(reasons)
                self._watcher.wait(latest - time.monotonic())
        else:
            if now >= noticeable:
                self._show(reasons)
            earliest, self._pause = max(earliest, now + self._pause), min(self._pause * 1.5, _LONGEST_PAUSE)
        time.sleep(max(earliest - time.monotonic(), 0))
        return True

    def verdict(self, plan: Plan) -> str:
        if plan.waits or plan.settling or (plan.hopes and time.monotonic() >= self._end):
            return f"Not ready after {self._timeout:g} s (wait_timeout)."
        return (
            f"Not ready, and nothing has moved for {HOPE_SECONDS} s."
            if plan.hopes
            else "Not ready, and waiting will not help."
        )

    def _follow(self, watcher: Watcher, snapshot: LiveSnapshot) -> bool:
        """A watch only shortens a wait, so a run does without."""
        if self._is_denied:
            return False
        try:
            watcher.follow([snapshot])
        except ApiError as error:
            self._is_denied = isinstance(error, AccessDenied)
            return False
        return True

    def _patience(self, plan: Plan, now: float) -> float:
        """Until when the plan is worth waiting for."""
        is_stalled = not (plan.waits or plan.settling or plan.hopes)
        self._stalled_at = (self._stalled_at or now) if is_stalled else None
        if self._stalled_at:
            return min(self._stalled_at + STALL_SECONDS, self._end) if plan.stalls and self._watcher else now
        return self._end if plan.waits or plan.settling else min(self._last_write + HOPE_SECONDS, self._end)

    def _show(self, reasons: list[str]) -> None:
        for line in reasons:
            if line not in self._shown:
                self._progress(line)
        self._shown = set(reasons)
