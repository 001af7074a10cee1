"""This module bounds how often the fleet is checked."""

from __future__ import annotations

# A check is followed by a pause of this many times its length, so checks take a tenth of the time at most.
PAUSE_FACTOR = 9
MIN_PAUSE_SECONDS = 10
# A check that was slow only because the API server was down must not put off the next one for long.
MAX_PAUSE_SECONDS = 300


class Pace:
    def __init__(self) -> None:
        self._paused_until = 0.0
        self._urgent_at: float | None = None

    def allows(self, now: float) -> bool:
        return now >= self._paused_until or (self._urgent_at is not None and now >= self._urgent_at)

    def record(self, started: float, ended: float, urgent_at: float | None) -> None:
        """One urgent check may interrupt a pause, so that a sick node of a large fleet does not wait minutes more."""
        has_interrupted = started < self._paused_until
        self._urgent_at = None if has_interrupted else urgent_at
        pause = max(MIN_PAUSE_SECONDS, PAUSE_FACTOR * (ended - started)) + max(self._paused_until - started, 0)
        self._paused_until = ended + min(pause, MAX_PAUSE_SECONDS)
