"""Notices a fight with another writer that spans the passes of a loop, and slows our side of it."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import NamedTuple

from .._common.data import checksum, merged
from .._k8s.kinds import LEASE, Key
from .plan import Step

# After that many equal writes, an object gets one in each pause, until it has needed none for the quiet time.
FREE_WRITES, PAUSE_SECONDS, _QUIET_SECONDS = 10, 60, 300
_PRECONDITIONS = {"preconditions": None, "metadata": {"uid": None, "resourceVersion": None}}


class _Series(NamedTuple):
    content: str
    writes: int
    last: float


class WriteRateLimiter:
    def __init__(self) -> None:
        self._series: dict[Key, _Series] = {}

    def objections(self, steps: Iterable[Step]) -> dict[Key, str]:
        now = time.monotonic()
        self._series = {key: one for key, one in self._series.items() if now - one.last < _QUIET_SECONDS}
        return {
            step.key: f"{step.key} does not stay as it is written ({step.why}), so it is put right only every "
            f"{PAUSE_SECONDS} s. Look for another writer."
            for step in steps
            if self._earlier(step) >= FREE_WRITES and now - self._series[step.key].last < PAUSE_SECONDS
        }

    def note(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.key.kind != LEASE:
                self._series[step.key] = _Series(_content(step), self._earlier(step) + 1, time.monotonic())

    def _earlier(self, step: Step) -> int:
        series = self._series.get(step.key)
        return series.writes if series and series.content == _content(step) else 0


def _content(step: Step) -> str:
    return checksum(merged(step.body, _PRECONDITIONS))
