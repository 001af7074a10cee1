"""This module runs the check of the fleet, which quarantines sick nodes and feeds the metrics.

A check runs the doctor on each node that has changed, which can take seconds. So it is no part of a reconciliation, and
has its own thread, its own snapshots and its own pace.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from ..._common.context import TaskContext
from ..._common.errors import FleetError
from ..._common.garbage_collector import garbage_collector_paused
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, conditions_of
from ..._engine.rate_limiter import WriteRateLimiter
from ..._engine.reconcile import OperatorContext, reconcile
from ..._engine.result import ReconcileResult
from ..._fleet.fleet import read_fleet
from ..._k8s.cache.informers import Informers
from ..._k8s.client import Client
from ..._k8s.snapshot import Snapshot
from ..._rollout.sample.plans import on_sample
from ..._rollout.sample.sampler import JobsRead
from ..logger import Logger
from ..memory import return_free_memory
from ..probes import Heartbeat
from ..reconciliation import Module, Reconciliation, internal_error, run_module
from . import quarantine
from .gauges import Gauge, Sample
from .nodes import has_waiting_nodes, node_samples
from .pace import Pace
from .rollouts import ObservedRollout, observe_rollouts

_RESYNC_SECONDS = 60
_IDLE_RESYNC_SECONDS = 600
_TICK_SECONDS = 0.25
# A check that was told to stop sends no further request, so it need not be waited for any longer than this.
_STOP_SECONDS = 5


@dataclass(frozen=True)
class _Findings:
    quarantine: Sequence[Sample] = ()
    rollouts: Sequence[ObservedRollout] = ()
    nodes: Sequence[Sample] = ()
    # This is None until the first check has ended.
    has_failed: bool | None = None


def quarantine_module(client: Client, planner: quarantine.AutoQuarantine) -> Module:
    def run(context: TaskContext) -> ReconcileResult:
        sampled = on_sample(planner.plan, quarantine.AutoQuarantine, JobsRead.NONE)
        outcome = reconcile(client, sampled, context, wait=False, timeout=0)
        planner.note_events_sent()
        return ReconcileResult.of(outcome, context)

    return Module("quarantine", run)


class FleetCheck:
    def __init__(
        self,
        context: OperatorContext,
        informers: Informers,
        stop_reason: Callable[[], str],
        heartbeat: Heartbeat,
        logger: Logger,
        quarantine_limit: int | str | None,
    ) -> None:
        """Without `quarantine_limit`, the check writes nothing."""
        self._new_checker = partial(_Checker, context, informers, stop_reason, heartbeat, logger, quarantine_limit)
        self._checker: _Checker | None = None
        self.has_changed = False

    def start(self) -> None:
        if self._checker is None:
            self._checker = self._new_checker()
            self._checker.start()

    def stop(self) -> None:
        """Forget the fleet, since what is known will be out of date if this instance leads again."""
        checker, self._checker = self._checker, None
        if checker:
            checker.stopped.set()
            checker.join(_STOP_SECONDS)
            self.has_changed |= checker.has_changed

    def samples(self) -> Iterator[Sample]:
        checker, now = self._checker, datetime.now(UTC)
        findings = checker.findings if checker else _Findings()
        if findings.has_failed is not None:
            yield Gauge.CHECK_FAILED.sample(int(findings.has_failed))
        yield from (*findings.nodes, *findings.quarantine)
        for rollout in findings.rollouts:
            yield from rollout.samples(now)


class _Checker(threading.Thread):
    """This thread checks the fleet for as long as the instance leads."""

    def __init__(
        self,
        context: OperatorContext,
        informers: Informers,
        stop_reason: Callable[[], str],
        heartbeat: Heartbeat,
        logger: Logger,
        quarantine_limit: int | str | None,
    ) -> None:
        super().__init__(daemon=True)
        self._operator_stop_reason = stop_reason
        self._heartbeat = heartbeat
        self._logger = logger
        client = context.client.with_stop_reason(self._stop_reason)
        self._cache = informers.new_cache(client)
        self._context = replace(context, client=client, cache=self._cache, rate_limiter=WriteRateLimiter())
        limit = quarantine_limit
        self._planner = None if limit is None else quarantine.AutoQuarantine(limit, quarantine.CONFIRMATION)
        self._snapshots: list[Snapshot] = []
        self._pace, self._requeue_at = Pace(), 0.0
        self._was_interrupted = False
        # The server's thread reads the findings, so they are replaced in one assignment.
        self.findings = _Findings()
        self.stopped = threading.Event()
        self.has_changed = False

    def run(self) -> None:
        try:
            while not self.stopped.is_set():
                if not self._stop_reason() and self._is_due():
                    self._check()
                    return_free_memory()
                self.stopped.wait(_TICK_SECONDS)
        finally:
            self._cache.close()
            # A thread that has died of a bug fails the probe instead.
            if self.stopped.is_set():
                self._heartbeat.forget_fleet_check()

    def _stop_reason(self) -> str:
        self._heartbeat.beat("fleet check")
        reason = self._operator_stop_reason() or ("The check was stopped." if self.stopped.is_set() else "")
        self._was_interrupted |= bool(reason)
        return reason

    def _is_due(self) -> bool:
        # This is asked during a pause too, since it lets go of the objects' earlier versions.
        has_changes = bool(self._cache.changed_kinds(self._snapshots))
        now = time.monotonic()
        return self._pace.allows(now) and (has_changes or now >= self._requeue_at)

    def _check(self) -> None:
        """A part that fails keeps its earlier findings, and holds up no other part."""
        started = self._requeue_at = time.monotonic()
        self._was_interrupted, self._snapshots = False, []
        quarantining = self._quarantine()
        findings, failures = self.findings, list(quarantining.failures)
        if self._planner:
            findings = replace(findings, quarantine=self._planner.samples)
        # The quarantine's last snapshot has the nodes as they are after its writes.
        snapshots = (outcome.snapshot for outcome in quarantining.outcomes if outcome.snapshot)
        snapshot = next(snapshots, None) or self._cache.snapshot()
        for update in (_with_rollouts, _with_nodes):
            try:
                with garbage_collector_paused():
                    findings = update(findings, snapshot, datetime.now(UTC))
            except FleetError as error:
                failures += conditions_of(error)
            except Exception as error:  # noqa: BLE001
                failures.append(internal_error("the doctor", error))
        # The failures of an interrupted check say nothing about the cluster.
        if self._was_interrupted:
            return
        self.findings, self._snapshots = replace(findings, has_failed=bool(failures)), [snapshot]
        self._log(failures, quarantining.holds)

        # Without watches, the resync notices a change.
        is_idle = self._cache.is_watching(snapshot) and not (failures or has_waiting_nodes(findings.nodes))
        now = time.monotonic()
        moments = (moment for plan in quarantining.plans for moment in plan.requeue_at)
        confirmations = [now + (moment - datetime.now(UTC)).total_seconds() for moment in moments]
        self._requeue_at = min([now + (_IDLE_RESYNC_SECONDS if is_idle else _RESYNC_SECONDS), *confirmations])
        self._pace.record(started, now, urgent_at=min(confirmations, default=None))

    def _quarantine(self) -> Reconciliation:
        modules = [quarantine_module(self._context.client, self._planner)] if self._planner else []
        reconciliation = Reconciliation.of([run_module(module, self._context) for module in modules])
        self._logger.log_changes(reconciliation.steps)
        self.has_changed |= bool(reconciliation.steps)
        return reconciliation

    def _log(self, failures: Sequence[Condition], holds: Sequence[str]) -> None:
        causes = truncate_list(dict.fromkeys(map(str, failures)))
        self._logger.log_if_changed("check", f"warning: the fleet could not be checked. {causes}" if causes else "")
        self._logger.log_if_changed("quarantine", f"warning: {' '.join(holds)}" if holds else "")


def _with_rollouts(findings: _Findings, snapshot: Snapshot, now: datetime) -> _Findings:
    return replace(findings, rollouts=observe_rollouts(read_fleet(snapshot, now)))


def _with_nodes(findings: _Findings, snapshot: Snapshot, now: datetime) -> _Findings:
    checked_at = Gauge.CHECK_TIMESTAMP_SECONDS.sample(now.timestamp())
    return replace(findings, nodes=[*node_samples(snapshot, now), checked_at])
