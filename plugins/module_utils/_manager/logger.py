"""This module writes the operator's log: every change, and every problem once."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from .._common.context import ProgressCallback
from .._common.secrets import redact
from .._common.text import truncate_lines, truncate_list
from .._common.times import timestamp
from .._engine.plan import Step
from .._k8s.kinds import LEASE, NODE
from .reconciliation import Reconciliation

# A shorter wait is part of any rolling update, so it is not logged.
LOG_WAITS_AFTER_SECONDS = 10
_MAX_REMEMBERED_LINES = 1000
_LIBRARY_REPEAT_SECONDS = 3600


class NewProblems(NamedTuple):
    """These were logged for the first time after a reconciliation."""

    failures: list[str]
    waits: list[str]
    # Everything is ready again, after a failure or a wait that was logged.
    has_recovered: bool


def describe_step(step: Step) -> str:
    return f"{'evict' if step.verb == 'evict' else step.action} {step.key}: {step.why}{step.progress_suffix}"


def _describe_changes(steps: Iterable[Step]) -> Iterator[str]:
    """A rollout labels every node at its start. Nodes share a line for such a change, though not for their upgrade."""
    for _, group in groupby(steps, lambda step: (step.key.kind, step.why, step.log_progress)):
        first, *others = alike = list(group)
        if others and first.key.kind == NODE and not first.log_progress:
            yield f"update Nodes {truncate_list([step.key.name for step in alike], 10)}: {first.why}"
        else:
            yield from map(describe_step, alike)


class Logger:
    def __init__(self, progress: ProgressCallback, secrets: Set[str]) -> None:
        self._progress = progress
        self._secrets = secrets
        self._lock = threading.Lock()
        # These are remembered until everything is ready, since a crashing pod goes round the same few states for ever.
        self._logged: dict[str, None] = {}
        self._waiting_since: dict[str, float] = {}
        self._last_lines: dict[str, str] = {}
        self._has_changed_since_ready = True
        self._has_logged_problem = False

    @property
    def requeue_at(self) -> list[float]:
        """Return the times at which a wait will have lasted long enough to be logged."""
        return [
            since + LOG_WAITS_AFTER_SECONDS for line, since in self._waiting_since.items() if line not in self._logged
        ]

    def log(self, line: str) -> None:
        # A secret that contains white space would no longer be found once the line is joined.
        line = redact(line, set(self._secrets))
        with self._lock:
            self._progress(f"{timestamp(datetime.now(UTC))} {' '.join(line.split())}")

    def log_if_changed(self, topic: str, line: str) -> None:
        if self._last_lines.get(topic, "") != line:
            self._last_lines[topic] = line
            if line:
                self.log(line)

    @contextmanager
    def capturing_library_errors(self) -> Iterator[None]:
        """A library logs why a credential helper failed, and an Ansible worker's stderr would only buffer that."""
        handler = _LibraryHandler(lambda text: self.log(f"warning: {text}"))
        logging.getLogger().addHandler(handler)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(handler)

    def log_changes(self, steps: Sequence[Step]) -> None:
        for line in _describe_changes(step for step in steps if step.key.kind != LEASE):
            self._has_changed_since_ready = True
            self.log(line)

    def log_outcome(self, reconciliation: Reconciliation, now: float) -> NewProblems:
        failures = list(map(str, reconciliation.failures))
        failure_lines = set(failures)
        waits = [line for line in reconciliation.reasons if line not in failure_lines]
        self._waiting_since = {line: self._waiting_since.get(line, now) for line in waits}
        self._log_new("warning", reconciliation.warnings)
        self._log_new("held", reconciliation.holds)
        new_failures = self._log_new("failed", truncate_lines(failures))
        long_waits = [line for line in waits if now - self._waiting_since[line] >= LOG_WAITS_AFTER_SECONDS]
        new_waits = self._log_new("not ready", long_waits)
        if failures or waits:
            if new_failures or new_waits:
                self._has_logged_problem = True
            return NewProblems(new_failures, new_waits, has_recovered=False)

        has_recovered = self._has_logged_problem
        if self._has_changed_since_ready or has_recovered:
            self.log(
                "idle, until a ClusterPolicy or a GPUCluster is stored" if reconciliation.lacks_policy else "ready"
            )
        self._logged = dict.fromkeys(reconciliation.warnings + reconciliation.holds)
        self._has_changed_since_ready = self._has_logged_problem = False
        return NewProblems([], [], has_recovered)

    def _log_new(self, level: str, lines: Iterable[str]) -> list[str]:
        new = []
        for line in lines:
            if line in self._logged:
                # Adding it again moves it to the end, so the lines that were not seen for longest are dropped first.
                del self._logged[line]
            else:
                new.append(line)
                self.log(f"{level}: {line}")
            self._logged[line] = None
        while len(self._logged) > _MAX_REMEMBERED_LINES + len(self._waiting_since):
            del self._logged[next(iter(self._logged))]
        return new


class _LibraryHandler(logging.Handler):
    def __init__(self, log: Callable[[str], None]) -> None:
        super().__init__(logging.ERROR)
        self._log = log
        self._quiet_until: dict[tuple[str, int], float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        source = record.pathname, record.lineno
        if record.name != "ansible" and time.monotonic() >= self._quiet_until.get(source, 0):
            self._quiet_until[source] = time.monotonic() + _LIBRARY_REPEAT_SECONDS
            self._log(record.getMessage())
