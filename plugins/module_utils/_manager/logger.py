"""What the loop says: each change, and each problem once."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from .._common.context import ProgressCallback
from .._common.secrets import redact
from .._engine.plan import Step
from .._k8s.kinds import LEASE
from .reconciliation import Pass

# A shorter wait is part of any rollout, and no problem.
LASTING_SECONDS = 10
_REMEMBERED = 1000
_REMINDER_SECONDS = 3600


class News(NamedTuple):
    failures: list[str]
    waits: list[str]
    # Ready again, after a failure or a wait that was told.
    has_recovered: bool


def line_for(step: Step) -> str:
    return f"{'evict' if step.verb == 'evict' else step.action} {step.key}: {step.why}{step.remark}"


class _Library(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.ERROR)
        self._tell = tell
        self._quiet_until: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        place = record.pathname, record.lineno
        if record.name != "ansible" and time.monotonic() >= self._quiet_until.get(place, 0):
            self._quiet_until[place] = time.monotonic() + _REMINDER_SECONDS
            self._tell(record.getMessage())


class Logger:
    def __init__(self, progress: ProgressCallback) -> None:
        self._progress, self._turn = progress, threading.Lock()
        # Kept until all is ready, since a crashing pod goes round the same few states for ever.
        self._told: dict[str, None] = {}
        self._since: dict[str, float] = {}
        self._states: dict[str, str] = {}
        self._owes_ready, self._was_troubled = True, False

    @property
    def deadlines(self) -> list[float]:
        """When a wait will have lasted long enough to be told."""
        return [since + LASTING_SECONDS for line, since in self._since.items() if line not in self._told]

    def say(self, line: str) -> None:
        with self._turn:
            self._progress(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {' '.join(line.split())}")

    def state(self, subject: str, line: str) -> None:
        """Says it if the subject's last line was another."""
        if self._states.get(subject, "") != line:
            self._states[subject] = line
            if line:
                self.say(line)

    @contextmanager
    def hearing_libraries(self, secrets: Set[str]) -> Iterator[None]:
        """The client library logs why a credential helper failed. A worker's stderr would only hoard that."""
        handler = _Library(lambda text: self.say(f"warning: {redact(text, set(secrets))}"))
        logging.getLogger().addHandler(handler)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(handler)

    def changes(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.key.kind != LEASE:
                self._owes_ready = True
                self.say(line_for(step))

    def review(self, done: Pass, now: float) -> News:
        waits = [line for line in done.reasons if not any(line in failure for failure in done.failures)]
        self._since = {line: self._since.get(line, now) for line in waits}
        self._tell("warning", done.warnings)
        failures = self._tell("failed", done.failures)
        lasting = self._tell("not ready", (line for line in waits if now - self._since[line] >= LASTING_SECONDS))
        if done.reasons:
            self._was_troubled = self._was_troubled or bool(failures or lasting)
            return News(failures, lasting, has_recovered=False)
        if self._owes_ready or self._was_troubled:
            self.say("idle, until a ClusterPolicy or a GPUCluster is stored" if done.lacks_policy else "ready")
        news = News([], [], self._was_troubled)
        self._told, self._owes_ready, self._was_troubled = dict.fromkeys(done.warnings), False, False
        return news

    def _tell(self, lead: str, lines: Iterable[str]) -> list[str]:
        new = []
        for line in lines:
            if self._told.pop(line, True):
                new.append(line)
                self.say(f"{lead}: {line}")
            self._told[line] = None
        while len(self._told) > _REMEMBERED + len(self._since):
            del self._told[next(iter(self._told))]
        return new
