"""Runs a pass whenever what the last one read has changed, or a time has come, for as long as this instance leads."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from .._common.errors import ApiError
from .._engine import waiter
from .._engine.reconcile import OperatorContext
from .._k8s.leader_election import LeaderElector
from .._k8s.watch import Watcher
from . import memory
from .logger import Logger
from .metrics import Metrics
from .probes import Heartbeat
from .reconciliation import Module, Pass, described_bug, run_pass
from .status_writer import Publisher

# How soon a signal or a change of leader is noticed.
_TICK = 0.25
# A burst has ended after the first without an event, and counts as ended after the second.
_CALM, _LONGEST_BURST = 0.03, 0.5
# Passes may follow each other for the first. After that each earns a rest of its own length, up to the second, so that
# a cluster that never calms down takes half a core and no more.
_SPRINT, _LONGEST_REST = 5, 10
_FIRST_BACKOFF = 1.0
_POLLING_SECONDS = 10
# While all is ready, only a watch that has gone deaf could hide a change.
_IDLE_RESYNC_SECONDS = 600


class Gate:
    """Every request of a pass goes through `objection`."""

    def __init__(self, election: LeaderElector, pulse: Heartbeat, ending: Callable[[], str]) -> None:
        self.election, self.pulse, self.ending = election, pulse, ending
        self.has_objected = False

    def objection(self) -> str:
        self.pulse.beat("loop")
        objection = self.ending() or ("" if self.election.is_leading else f"{self.election.key} is not held.")
        self.has_objected = self.has_objected or bool(objection)
        return objection


class Loop:
    def __init__(
        self, modules: Sequence[Module], run: OperatorContext, gate: Gate, journal: Logger, metrics: Metrics
    ) -> None:
        self._modules, self._run, self._gate, self._journal, self._metrics = modules, run, gate, journal, metrics
        self._watcher = Watcher(run.client)
        self._publisher = Publisher(run.client, self._watcher, gate.election.identity, run.secrets)
        self._due = self._rested = self._backoff = 0.0
        self._has_watches = True
        self.last: Pass | None = None
        self.has_changed = False

    def turn_until_ended(self) -> None:
        try:
            while not self._gate.ending():
                self._turn()
        finally:
            self._watcher.close()

    def _turn(self) -> None:
        now = time.monotonic()
        if self._gate.objection():
            self._watcher.close()
            self._due = 0
            time.sleep(_TICK)
        elif now < self._rested:
            time.sleep(min(self._rested - now, _TICK))
        elif now >= self._due or self._has_news(min(self._due - now, _TICK)):
            self._take_pass()
            memory.give_back()

    def _has_news(self, seconds: float) -> bool:
        if has_news := self._watcher.wait(seconds):
            self._watcher.await_calm(_CALM, _LONGEST_BURST)
        return has_news

    def _take_pass(self) -> None:
        began, self._gate.has_objected = time.monotonic(), False
        self._watcher.forget()
        done = run_pass(self._modules, self._run, self._journal.changes)
        self.has_changed = self.has_changed or bool(done.steps)
        try:
            self._report(done)
        except Exception as error:  # noqa: BLE001
            done.failures.append(described_bug("replay", error))
            self._journal.review(done, time.monotonic())
        now = time.monotonic()
        self._rested = min(max(self._rested, began - _SPRINT) + 2 * (now - began), now + _LONGEST_REST)
        self._due = 0 if self._gate.has_objected else self._next_time(done, now)
        if not self._gate.has_objected:
            # Without its snapshots, which are most of a pass's memory.
            self.last = Pass(done.results, [], done.failures)

    def _report(self, done: Pass) -> None:
        """The failures of a pass that was interrupted say nothing about the cluster."""
        self._publisher.write_status(done)
        if not self._gate.has_objected:
            self._follow(done)
            self._publisher.record_events(done, self._journal.review(done, time.monotonic()))
            self._metrics.record(done)

    def _follow(self, done: Pass) -> None:
        try:
            self._watcher.follow(done.snapshots)
        except ApiError as error:
            if self._has_watches and error.status:
                self._journal.say(f"warning: a change can take {_POLLING_SECONDS} s to be seen. {error}")
            self._has_watches = False
        else:
            self._has_watches = True

    def _next_time(self, done: Pass, now: float) -> float:
        """An event does not wait for it, or one bad resource would slow the repair of all others."""
        resync = waiter.RESYNC_SECONDS
        self._backoff = min(self._backoff * 2 or _FIRST_BACKOFF, resync) if done.failures else 0
        pauses: list[float] = [resync if done.reasons else _IDLE_RESYNC_SECONDS]
        pauses += [self._backoff * random.uniform(0.8, 1)] if done.failures else []
        pauses += [] if self._has_watches else [_POLLING_SECONDS]
        moment = datetime.now(UTC)
        pauses += [max((one - moment).total_seconds(), _TICK) for plan in done.plans for one in plan.deadlines]
        return min([now + min(pauses), *self._journal.deadlines, *self._publisher.deadlines])
