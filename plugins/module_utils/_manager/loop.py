"""This module is the operator's loop. While it leads, it reconciles after each change and at each requeue time."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from .._engine import waiter
from .._engine.reconcile import OperatorContext
from .._k8s.cache.informers import Informers
from .._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER
from .._k8s.leader_election import LeaderElector
from .fleet_check.check import FleetCheck
from .logger import Logger
from .memory import MemoryReleaser
from .metrics import Metrics
from .reconciliation import Module, Reconciliation, internal_error
from .schedule import Schedule
from .status_and_events import StatusReporter

# A signal or a change of leader is noticed within this time.
_TICK_SECONDS = 0.25
# A change is planned for after this time, so that the rest of its burst comes with it.
_DEBOUNCE_SECONDS = 0.03
# Reconciliations may follow each other for this long. After that, each is followed by a pause of its own length, up
# to the maximum. So a cluster that never calms down takes half a core and no more.
_UNTHROTTLED_SECONDS = 5
_MAX_THROTTLE_SECONDS = 10
# Somebody waits for the outcome of an edit of these, so it ends such a pause.
_EDITED_KINDS = {CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER}
_FIRST_BACKOFF_SECONDS = 1.0
_POLLING_SECONDS = 10
# While everything is ready, only time itself and what admission would say can change a plan unseen.
_IDLE_RESYNC_SECONDS = 600


class RequestGate:
    """Every request of a reconciliation asks `stop_reason` first, so an instance that has lost the Lease sends none."""

    def __init__(self, elector: LeaderElector, beat: Callable[[], None], shutdown_reason: Callable[[], str]) -> None:
        self.elector = elector
        self.shutdown_reason = shutdown_reason
        self.has_stopped_a_request = False
        self._beat = beat

    def stop_reason(self) -> str:
        self._beat()
        reason = self.shutdown_reason() or ("" if self.elector.is_leading else f"{self.elector.key} is not held.")
        if reason:
            self.has_stopped_a_request = True
        return reason


class Loop:
    def __init__(
        self,
        modules: Sequence[Module],
        context: OperatorContext,
        informers: Informers,
        gate: RequestGate,
        logger: Logger,
        metrics: Metrics,
        fleet_check: FleetCheck | None,
    ) -> None:
        self._fleet_check = fleet_check
        self._client = context.client
        self._informers = informers
        self._gate = gate
        self._logger = logger
        self._metrics = metrics
        self._cache = informers.new_cache(context.client)
        self._schedule = Schedule(modules, replace(context, cache=self._cache), self._cache)
        self._reporter = StatusReporter(context.client, self._cache, gate.elector.identity, context.secrets)
        self._memory = MemoryReleaser()
        self._requeue_at = 0.0
        self._resynced_at = -math.inf
        self._resync_seconds = 0.0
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
        """Forget the cluster, since a standby would only load the API server by watching it."""
        if self._fleet_check:
            self._fleet_check.stop()
        self._schedule.forget()
        self._cache.close()
        self._informers.close()
        self._requeue_at = 0

    def _tick(self) -> None:
        if self._gate.stop_reason():
            self._stand_by()
            self._memory.release_if_due()
            time.sleep(_TICK_SECONDS)
        elif self._await_reason_to_reconcile():
            self._reconcile()
            if self._fleet_check:
                self._fleet_check.start()
        elif time.monotonic() >= self._throttled_until:
            self._memory.release_if_due()

    def _await_reason_to_reconcile(self) -> bool:
        """Return False if none has come within a tick."""
        deadline = time.monotonic() + _TICK_SECONDS
        while (now := time.monotonic()) < deadline:
            changed, is_throttled = self._schedule.changed_kinds(), now < self._throttled_until
            if changed & _EDITED_KINDS or (changed and not is_throttled):
                time.sleep(_DEBOUNCE_SECONDS)
                return True
            due_at = max(now if changed else self._requeue_at, self._throttled_until)
            if now >= due_at:
                return True
            if self._cache.wait(min(due_at, deadline) - now):
                # Events that concern no plan are looked at together too.
                time.sleep(_DEBOUNCE_SECONDS)
        return False

    def _reconcile(self) -> None:
        if self.last and not self._requeue_at:
            # The Lease may have been lost to a restart of the API server.
            self._client.await_ready()
        started = time.monotonic()
        self._gate.has_stopped_a_request = False
        if started >= self._resynced_at + self._resync_seconds:
            self._resynced_at = started
            self._schedule.outdate_all()
        reconciliation = self._schedule.run_due_modules(self._logger.log_changes)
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
            # The outcomes are dropped, since their snapshots would outlast the cache.
            self.last = replace(reconciliation, outcomes=[])

    def _report(self, reconciliation: Reconciliation) -> None:
        if self._reporter.write_status(reconciliation):
            # What the modules have planned for the status rests on the one before.
            self._schedule.outdate_all()
        # The failures of an interrupted reconciliation say nothing about the cluster.
        if not self._gate.has_stopped_a_request:
            self._warn_if_polling()
            self._reporter.record_events(reconciliation, self._logger.log_outcome(reconciliation, time.monotonic()))
            self._metrics.record(reconciliation)

    def _warn_if_polling(self) -> None:
        could_watch, self._can_watch = self._can_watch, self._schedule.is_watching
        if could_watch and not self._can_watch:
            cause = self._informers.denial or "The API server serves no watch."
            self._logger.log(f"warning: a change can take {_POLLING_SECONDS} s to be seen. {cause}")

    def _next_requeue(self, reconciliation: Reconciliation, now: float) -> float:
        """An event does not wait for the backoff, or one bad resource would slow the repair of all others."""
        self._resync_seconds = _IDLE_RESYNC_SECONDS if reconciliation.is_ready else waiter.RESYNC_SECONDS
        times = [self._resynced_at + self._resync_seconds, self._schedule.requeue_at]
        if reconciliation.failures:
            self._backoff = min(self._backoff * 2 or _FIRST_BACKOFF_SECONDS, waiter.RESYNC_SECONDS)
            times.append(now + self._backoff * random.uniform(0.8, 1))
        else:
            self._backoff = 0
        if not self._can_watch:
            times.append(now + _POLLING_SECONDS)
        return min([*times, *self._logger.requeue_at, *self._reporter.requeue_at])
