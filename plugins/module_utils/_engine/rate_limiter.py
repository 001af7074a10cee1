"""This module slows the operator down where another controller keeps reverting one of its writes."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import NamedTuple

from .._common.data import checksum, merged
from .._k8s.kinds import LEASE, Key
from .conditions import Condition, Reason
from .plan import Step

# After this many equal writes, an object gets one write for each pause.
FREE_WRITES = 10
PAUSE_SECONDS = 60
# The limit is lifted once the object has needed no write for this long.
_RESET_SECONDS = 300
_WITHOUT_PRECONDITIONS = {"preconditions": None, "metadata": {"uid": None, "resourceVersion": None}}


class _WriteHistory(NamedTuple):
    content: str
    writes: int
    last_write: float


class WriteRateLimiter:
    def __init__(self) -> None:
        self._history: dict[Key, _WriteHistory] = {}

    def throttled(self, steps: Iterable[Step]) -> dict[Key, Condition]:
        """Return a failure for each step that must not be applied yet."""
        now = time.monotonic()
        self._history = {key: entry for key, entry in self._history.items() if now - entry.last_write < _RESET_SECONDS}
        return {
            step.key: Condition.failed(
                Reason.WRITE_CONFLICT,
                step.key,
                f"another controller keeps reverting it ({step.why}). Retrying every {PAUSE_SECONDS} s.",
                "Look for another writer.",
            )
            for step in steps
            if self._equal_writes(step) >= FREE_WRITES and now - self._history[step.key].last_write < PAUSE_SECONDS
        }

    def record(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.key.kind != LEASE:
                self._history[step.key] = _WriteHistory(_content(step), self._equal_writes(step) + 1, time.monotonic())

    def _equal_writes(self, step: Step) -> int:
        entry = self._history.get(step.key)
        return entry.writes if entry and entry.content == _content(step) else 0


def _content(step: Step) -> str:
    return checksum(merged(step.body, _WITHOUT_PRECONDITIONS))
