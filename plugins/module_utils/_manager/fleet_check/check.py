"""This module runs the check of the fleet, which quarantines sick nodes and feeds the metrics.

A check reads every node in full and runs the doctor. So it is no part of a reconciliation, and has its own watches and
its own pace.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ..._common.context import TaskContext
from ..._common.errors import FleetError
from ..._common.garbage_collector import garbage_collector_paused
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, conditions_of
from ..._engine.reconcile import OperatorContext, reconcile
from ..._engine.result import ReconcileResult
from ..._fleet.fleet import read_fleet
from ..._k8s.client import Client
from ..._k8s.live_snapshot import LiveSnapshot
from ..._k8s.watch import Watcher
from ..logger import Logger
from ..reconciliation import Module, Reconciliation, internal_error, run_modules
from . import quarantine
from .gauges import Gauge, Sample
from .nodes import has_waiting_nodes, node_samples
from .pace import Pace
from .rollouts import ObservedRollout, observe_rollouts

_RESYNC_SECONDS = 60
_IDLE_RESYNC_SECONDS = 600


@dataclass(frozen=True)
class _Findings:
    quarantine: Sequence[Sample] = ()
    rollouts: Sequence[ObservedRollout] = ()
    nodes: Sequence[Sample] = ()
    # This is None until the first check has ended.
    has_failed: bool | None = None


def quarantine_module(client: Client, planner: quarantine.AutoQuarantine) -> Module:
    def run(context: TaskContext) -> ReconcileResult:
        return ReconcileResult.of(reconcile(client, planner.plan, context, wait=False, timeout=0), context)

    return Module("quarantine", run)


class FleetCheck:
    def __init__(self, context: OperatorContext, logger: Logger, quarantine_limit: int | str | None) -> None:
        """Without `quarantine_limit`, the check writes nothing."""
        self._context = context
        self._logger = logger
        self._quarantine_limit = quarantine_limit
        self._watcher = Watcher(context.client)
        self.has_changed = False
        self.stand_by()

    def stand_by(self) -> None:
        """Forget the fleet, since what is known will be out of date if this instance leads again."""
        self._watcher.close()
        limit = self._quarantine_limit
        self._planner = None if limit is None else quarantine.AutoQuarantine(limit, quarantine.CONFIRMATION)
        # The server's thread reads the findings, so they are replaced in one assignment.
        self._findings = _Findings()
        self._pace, self._requeue_at = Pace(), 0.0

    @property
    def is_due(self) -> bool:
        now = time.monotonic()
        return self._pace.allows(now) and (now >= self._requeue_at or self._watcher.wait(0))

    def samples(self) -> Iterator[Sample]:
        findings, now = self._findings, datetime.now(UTC)
        if findings.has_failed is not None:
            yield Gauge.CHECK_FAILED.sample(int(findings.has_failed))
        yield from (*findings.nodes, *findings.quarantine)
        for rollout in findings.rollouts:
            yield from rollout.samples(now)

    def run(self, was_interrupted: Callable[[], bool]) -> None:
        """A part that fails keeps its earlier findings, and holds up no other part."""
        started = self._requeue_at = time.monotonic()
        self._watcher.clear_events()
        quarantining = self._quarantine()
        # The quarantine's last snapshot has the nodes already, as they are after its writes.
        snapshot = next(iter(quarantining.snapshots), None) or LiveSnapshot(self._context.client)
        findings, failures = self._findings, list(quarantining.failures)
        if self._planner:
            findings = replace(findings, quarantine=self._planner.samples)
        for update in (_with_rollouts, _with_nodes):
            try:
                with garbage_collector_paused():
                    findings = update(findings, snapshot)
            except FleetError as error:
                failures += conditions_of(error)
            except Exception as error:  # noqa: BLE001
                failures.append(internal_error("the doctor", error))
        # The failures of an interrupted check say nothing about the cluster.
        if was_interrupted():
            return
        self._findings = replace(findings, has_failed=bool(failures))
        self._log(failures, quarantining.holds)

        is_watching = False
        # Without watches, the resync notices a change.
        with suppress(Exception):
            self._watcher.follow([snapshot])
            is_watching = True
        is_idle = is_watching and not (failures or has_waiting_nodes(findings.nodes))
        now = time.monotonic()
        moments = (moment for plan in quarantining.plans for moment in plan.requeue_at)
        confirmations = [now + (moment - datetime.now(UTC)).total_seconds() for moment in moments]
        self._requeue_at = min([now + (_IDLE_RESYNC_SECONDS if is_idle else _RESYNC_SECONDS), *confirmations])
        self._pace.record(started, now, urgent_at=min(confirmations, default=None))

    def _quarantine(self) -> Reconciliation:
        modules = [quarantine_module(self._context.client, self._planner)] if self._planner else []
        reconciliation = run_modules(modules, self._context, self._logger.log_changes)
        self.has_changed |= bool(reconciliation.steps)
        return reconciliation

    def _log(self, failures: Sequence[Condition], holds: Sequence[str]) -> None:
        causes = truncate_list(dict.fromkeys(map(str, failures)))
        self._logger.log_if_changed("check", f"warning: the fleet could not be checked. {causes}" if causes else "")
        self._logger.log_if_changed("quarantine", f"warning: {' '.join(holds)}" if holds else "")


def _with_rollouts(findings: _Findings, snapshot: LiveSnapshot) -> _Findings:
    return replace(findings, rollouts=observe_rollouts(read_fleet(snapshot, datetime.now(UTC))))


def _with_nodes(findings: _Findings, snapshot: LiveSnapshot) -> _Findings:
    now = datetime.now(UTC)
    samples = node_samples(read_fleet(snapshot, now), now)
    return replace(findings, nodes=[*samples, Gauge.CHECK_TIMESTAMP_SECONDS.sample(now.timestamp())])
