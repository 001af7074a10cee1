"""This module shows a node to the planner as a rollout of work on hosts sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from typing import Any

from ..._common.data import Json
from ..._engine.conditions import Condition
from ..._fleet.quarantine import Quarantine, quarantine_of
from ..gpu_rollout.rollout import playbook_of
from ..node_state import NodeUpgradeState
from ..record import Purpose, UpgradeState
from .reports import Host
from .work import HostStep, Work, WorkRecord


@dataclass(frozen=True, kw_only=True)
class HostState(NodeUpgradeState):
    """To all other runs, a node that has started is under maintenance. So none of them takes it further."""

    work: Work
    # This is None for a node that is not among the run's hosts.
    host: Host | None = None
    # These are the checksum of its pool's target, and the steps that bring the host there.
    target: str = ""
    steps: Sequence[HostStep] = ()
    is_due: bool = False
    is_done: bool = False
    # It was done, and has been quarantined since. The run no longer contacts it.
    is_done_but_quarantined: bool = False
    # It had failed before this run began, and the run tries it again.
    is_retried: bool = False
    may_roll_back: bool = False
    # The run is ending, so it returns the node to service unless the work has begun.
    is_run_ending: bool = False
    # Nothing is known about the node until the host has carried out its last order.
    pending_order: Condition | None = None

    @classmethod
    def of(cls, node: NodeUpgradeState, **changes: Any) -> HostState:
        values = {part.name: getattr(node, part.name) for part in fields(NodeUpgradeState)}
        return cls(**values | changes)

    @cached_property
    def progress(self) -> WorkRecord:
        return WorkRecord.parse(self.record.work)

    @cached_property
    def quarantine(self) -> Quarantine | None:
        return (self.host and self.host.slurm_quarantine) or quarantine_of(self.manifest)

    @property
    def is_held_by_quarantine(self) -> bool:
        """A run that repairs a quarantined host works on it as on any other."""
        return self.quarantine is not None and not (self.host and self.host.is_under_repair)

    @property
    def order_id(self) -> str:
        return f"{self.record.started}-{self.progress.order_number}"

    @property
    def is_in_kubernetes(self) -> bool:
        return self.host is not None and self.host.is_in_kubernetes

    @property
    def is_upgrading(self) -> bool:
        """Return whether this playbook has started it. To the planner, maintenance is an upgrade too."""
        return self.is_in_progress and self.progress.action == self.work.action

    @property
    def is_with_rollout(self) -> bool:
        return self.is_upgrading

    @property
    def is_advancing(self) -> bool:
        return self.is_in_progress and bool(self.record.work)

    @property
    def is_under_maintenance(self) -> bool:
        return super().is_under_maintenance and not self.record.work

    @property
    def is_untouched(self) -> bool:
        return not (self.progress.is_touched or self.record.failed_in_state)

    @property
    def has_failed(self) -> bool:
        return self.state == UpgradeState.FAILED and bool(self.record.failed_in_state)

    @property
    def begins_again(self) -> bool:
        """Return whether it has started, and its record is not for the attempt that this run makes."""
        has_work = self.host is not None and not self.work.only_sets_state
        has_work = has_work and not self.is_held_by_quarantine
        return self.is_upgrading and has_work and (self.is_retried or self.progress.target != self.target)

    @property
    def is_work_complete(self) -> bool:
        """Return whether it has started, and only has to validate."""
        progress = self.progress
        return (
            self.is_upgrading and progress.is_touched and not (progress.steps or progress.recovery or self.begins_again)
        )

    @cached_property
    def needs_upgrade(self) -> bool:
        if not self.is_upgrading or self.is_untouched or self.is_held_by_quarantine:
            return self.is_due
        return self.begins_again or bool(self.progress.steps and not self.record.failed_in_state)

    @property
    def needs_rollout(self) -> bool:
        return self.needs_upgrade or (self.is_upgrading and not (self.is_untouched or self.is_held_by_quarantine))

    @property
    def halts_its_pool(self) -> bool:
        has_failed = self.is_upgrading and bool(self.record.failed_in_state) and not self.begins_again
        return has_failed and not (self.is_skipped or self.is_excused or self.has_failed_in_quarantine)

    @property
    def is_watched(self) -> bool:
        return (self.host is not None or self.is_done) and not self.quarantine

    def has_driver_since(self, moment: datetime) -> bool:
        return self.is_done

    def was_changed_before_quarantine(self, rollout_began: datetime) -> bool:
        is_in_mid_work = self.is_upgrading and not (self.is_untouched or self.has_failed_in_quarantine)
        return self.is_done_but_quarantined or (self.is_held_by_quarantine and is_in_mid_work)

    @property
    def has_finished_upgrade(self) -> bool:
        return (self.is_done or self.is_done_but_quarantined) and not self.is_upgrading

    @property
    def has_ready_driver(self) -> bool:
        return self.are_drivers_ready and self.host_problem is None

    @property
    def start_blocker(self) -> Condition | None:
        """A node that is NotReady may start, since the work is often meant to repair it."""
        return self.unschedulable_reason

    @property
    def parallel_limit_name(self) -> str:
        return "the lower of upgrade_serial and maxParallelUpgrades" if self.is_in_kubernetes else "upgrade_serial"

    @property
    def start_record(self) -> Json:
        holder = playbook_of(self.work.action)
        return {"purpose": Purpose.MAINTENANCE.value, "holder": holder, "work": self.new_progress.dump()}

    @property
    def new_progress(self) -> WorkRecord:
        return WorkRecord(action=self.work.action, target=self.target, steps=list(self.steps))

    @property
    def recovery_advice(self) -> str:
        state = "" if self.host and self.host.scheduler == "none" else "It stays drained. "
        advice = f"{state}Fix the cause and run the {playbook_of(self.work.action)} playbook again"
        previous = self.progress.previous_driver
        return (
            f"{advice}, or run it with driver_version={previous}." if self.work.is_driver and previous else f"{advice}."
        )

    @property
    def restarted_daemon_sets(self) -> tuple[str, ...]:
        return tuple(daemon_set.name for daemon_set in self.pod_lister.paused_daemon_sets(self.manifest))

    @property
    def _is_before_drain(self) -> bool:
        return self.never_evicts or super()._is_before_drain
