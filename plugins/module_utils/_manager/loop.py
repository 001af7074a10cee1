"""This module is the operator's loop. While it leads, it reconciles after each event and at each requeue time.

Between two reconciliations, it checks the fleet when that is due.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from .._common.errors import ApiError
from .._engine import waiter
from .._engine.reconcile import OperatorContext
from .._k8s.leader_election import LeaderElector
from .._k8s.watch import Watcher
from .fleet_check.check import FleetCheck
from .logger import Logger
from .memory import release_memory
from .metrics import Metrics
from .probes import Heartbeat
from .reconciliation import Module, Reconciliation, internal_error, run_modules
from .status_and_events import StatusReporter

# A signal or a change of leader is noticed within this time.
_TICK_SECONDS = 0.25
# A burst of events is over after this long without one, and at the latest after the maximum.
_DEBOUNCE_SECONDS = 0.03
_MAX_DEBOUNCE_SECONDS = 0.5
# Reconciliations may follow each other for this long. After that, each is followed by a pause of its own length, up
# to the maximum. So a cluster that never calms down takes half a core and no more.
_UNTHROTTLED_SECONDS = 5
_MAX_THROTTLE_SECONDS = 10
_FIRST_BACKOFF_SECONDS = 1.0
_POLLING_SECONDS = 10
# While everything is ready, only a watch that has silently died could hide a change.
_IDLE_RESYNC_SECONDS = 600


class RequestGate:
    """Every request of a reconciliation asks `stop_reason` first, so an instance that has lost the Lease sends none."""

    def __init__(self, elector: LeaderElector, heartbeat: Heartbeat, shutdown_reason: Callable[[], str]) -> None:
        self.elector = elector
        self.shutdown_reason = shutdown_reason
        self.has_stopped_a_request = False
        self._heartbeat = heartbeat

    def stop_reason(self) -> str:
        self._heartbeat.beat("loop")
        reason = self.shutdown_reason() or ("" if self.elector.is_leading else f"{self.elector.key} is not held.")
        if reason:
            self.has_stopped_a_request = True
        return reason


class Loop:
    def __init__(
        self,
        modules: Sequence[Module],
        context: OperatorContext,
        gate: RequestGate,
        logger: Logger,
        metrics: Metrics,
        fleet_check: FleetCheck | None,
    ) -> None:
        self._fleet_check = fleet_check
        self._modules = modules
        self._context = context
        self._gate = gate
        self._logger = logger
        self._metrics = metrics
        self._watcher = Watcher(context.client)
        self._reporter = StatusReporter(context.client, self._watcher, gate.elector.identity, context.secrets)
        self._requeue_at = 0.0
        self._throttled_until = 0.0
        self._backoff = 0.0
        self._can_watch = True
        self.last: Reconciliation | None = None
        self.has_changed = False

    def run_until_shutdown(self) -> None:
        try:
            while not self._gate.shutdown_reason():
                self._tick()
        finally:
            self._stand_by()

    def _stand_by(self) -> None:
        self._watcher.close()
        self._requeue_at = 0
        if self._fleet_check:
            self._fleet_check.stand_by()

    def _tick(self) -> None:
        now = time.monotonic()
        if self._gate.stop_reason():
            self._stand_by()
            time.sleep(_TICK_SECONDS)
        elif now < self._throttled_until:
            time.sleep(min(self._throttled_until - now, _TICK_SECONDS))
        else:
            if now >= self._requeue_at or self._wait_for_event(min(self._requeue_at - now, _TICK_SECONDS)):
                self._reconcile()
                release_memory()
            # The check comes second, so that it does not delay the repair of the change that woke both.
            if self._fleet_check and self._fleet_check.is_due:
                self._gate.has_stopped_a_request = False
                self._fleet_check.run(lambda: self._gate.has_stopped_a_request)
                release_memory()

    def _wait_for_event(self, seconds: float) -> bool:
        if has_event := self._watcher.wait(seconds):
            self._watcher.debounce(_DEBOUNCE_SECONDS, _MAX_DEBOUNCE_SECONDS)
        return has_event

    def _reconcile(self) -> None:
        started = time.monotonic()
        self._gate.has_stopped_a_request = False
        self._watcher.clear_events()
        reconciliation = run_modules(self._modules, self._context, self._logger.log_changes)
        if reconciliation.steps:
            self.has_changed = True
        try:
            self._report(reconciliation)
        except Exception as error:  # noqa: BLE001
            reconciliation.failures.append(internal_error("replay", error))
            self._logger.log_outcome(reconciliation, time.monotonic())
        now = time.monotonic()
        earned_pause_ends = max(self._throttled_until, started - _UNTHROTTLED_SECONDS) + 2 * (now - started)
        self._throttled_until = min(earned_pause_ends, now + _MAX_THROTTLE_SECONDS)
        if self._gate.has_stopped_a_request:
            self._requeue_at = 0
        else:
            self._requeue_at = self._next_requeue(reconciliation, now)
            # The outcomes are dropped, since their snapshots are most of the memory.
            self.last = replace(reconciliation, outcomes=[])

    def _report(self, reconciliation: Reconciliation) -> None:
        self._reporter.write_status(reconciliation)
        # The failures of an interrupted reconciliation say nothing about the cluster.
        if not self._gate.has_stopped_a_request:
            self._watch(reconciliation)
            self._reporter.record_events(reconciliation, self._logger.log_outcome(reconciliation, time.monotonic()))
            self._metrics.record(reconciliation)

    def _watch(self, reconciliation: Reconciliation) -> None:
        try:
            self._watcher.follow(reconciliation.snapshots)
        except ApiError as error:
            if self._can_watch and error.status:
                self._logger.log(f"warning: a change can take {_POLLING_SECONDS} s to be seen. {error}")
            self._can_watch = False
        else:
            self._can_watch = True

    def _next_requeue(self, reconciliation: Reconciliation, now: float) -> float:
        """An event does not wait for the backoff, or one bad resource would slow the repair of all others."""
        delays: list[float] = [_IDLE_RESYNC_SECONDS if reconciliation.is_ready else waiter.RESYNC_SECONDS]
        if reconciliation.failures:
            self._backoff = min(self._backoff * 2 or _FIRST_BACKOFF_SECONDS, waiter.RESYNC_SECONDS)
            delays.append(self._backoff * random.uniform(0.8, 1))
        else:
            self._backoff = 0
        if not self._can_watch:
            delays.append(_POLLING_SECONDS)
        for plan in reconciliation.plans:
            delays += [max((moment - datetime.now(UTC)).total_seconds(), _TICK_SECONDS) for moment in plan.requeue_at]
        return min([now + min(delays), *self._logger.requeue_at, *self._reporter.requeue_at])
