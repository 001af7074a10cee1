"""This module decides which of the operator's modules have to run, and keeps the last outcome of the others."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from .._engine.plan import Step
from .._engine.reconcile import OperatorContext
from .._k8s.cache.cache import Cache
from .._k8s.kinds import Kind
from .._k8s.snapshot import Snapshot
from .reconciliation import Module, ModuleRun, Reconciliation, run_module

# A requeue time that has passed already does not make a busy loop.
_MIN_REQUEUE_SECONDS = 0.25


@dataclass(frozen=True)
class _LastRun:
    run: ModuleRun
    requeue_at: float

    @property
    def snapshots(self) -> list[Snapshot]:
        return [outcome.snapshot for outcome in self.run.outcomes if outcome.snapshot]


class Schedule:
    def __init__(self, modules: Sequence[Module], context: OperatorContext, cache: Cache) -> None:
        self._modules = modules
        self._context = context
        self._cache = cache
        # The key is the module's position.
        self._last_runs: dict[int, _LastRun] = {}
        self._outdated: set[int] = set()

    def forget(self) -> None:
        self._last_runs.clear()

    def outdate_all(self) -> None:
        """Have every module run in the next reconciliation, whenever that is."""
        self._outdated = set(self._last_runs)

    @property
    def requeue_at(self) -> float:
        return min((last.requeue_at for last in self._last_runs.values()), default=math.inf)

    @property
    def is_watching(self) -> bool:
        return all(map(self._cache.is_watching, self._snapshots))

    def changed_kinds(self) -> set[Kind]:
        """Return the kinds of which something has changed that a module has read."""
        return self._cache.changed_kinds(self._snapshots)

    def run_due_modules(self, on_steps: Callable[[Sequence[Step]], None]) -> Reconciliation:
        for position, module in enumerate(self._modules):
            if self._is_due(position):
                # The last snapshot goes first, since two that were read live would double the memory.
                self._last_runs.pop(position, None)
                self._outdated.discard(position)
                run = run_module(module, self._context)
                self._last_runs[position] = _LastRun(run, _requeue_time(run))
                on_steps(run.steps)
        return Reconciliation.of([last.run for _, last in sorted(self._last_runs.items())])

    @property
    def _snapshots(self) -> list[Snapshot]:
        return [snapshot for last in self._last_runs.values() for snapshot in last.snapshots]

    def _is_due(self, position: int) -> bool:
        last = self._last_runs.get(position)
        if last is None or position in self._outdated or time.monotonic() >= last.requeue_at:
            return True
        # An outcome with steps is not kept, or they would be reported again.
        if last.run.failures or last.run.steps or not all(map(self._cache.is_watching, last.snapshots)):
            return True
        return bool(self._cache.changed_kinds(last.snapshots))


def _requeue_time(run: ModuleRun) -> float:
    moments = (moment for outcome in run.outcomes for moment in outcome.last_plan.requeue_at)
    delays = (max((moment - datetime.now(UTC)).total_seconds(), _MIN_REQUEUE_SECONDS) for moment in moments)
    return time.monotonic() + min(delays, default=math.inf)
