"""This module decides, from a rollout's progress, whether a node may start and whether it may be drained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan
from ..budget import DisruptionBudget
from ..drain import protected_pod
from ..node_state import NodeUpgradeState
from ..record import UpgradeState
from ..units import Unit
from .failures import halt_condition, has_succeeded
from .progress import RolloutProgress, waits_without_slot


class Gate:
    """Each rule that a rollout adds to the disruption budget is one answer of its gate."""

    def __init__(self, progress: RolloutProgress, nodes: Sequence[NodeUpgradeState], now: datetime) -> None:
        """`nodes` are those of the rollout's pool."""
        self.progress = progress
        self.rollout = progress.rollout
        self._now = now
        self._left_out = {node.name for node in nodes if node.is_exempt_from_rollouts}
        # No node of the pool starts, or loses a job, while this is set.
        self.blocker = self.rollout.problem or self._failure_blocker(nodes)

    def hold_on(self, node: NodeUpgradeState) -> Condition | None:
        return self.progress.holds.of(node)

    def may_go_next(self, node: NodeUpgradeState) -> bool:
        """Return whether only its turn keeps a node from starting, whichever run is asked."""
        if node.is_in_progress or node.is_exempt_from_rollouts or not node.needs_upgrade:
            return False
        return not (self.blocker or self.hold_on(node) or node.start_blocker or protected_pod(node))

    def steers(self, node: NodeUpgradeState) -> bool:
        """Return whether new jobs should prefer other nodes. That ends with the rollout, or when it halts."""
        rollout, holds = self.rollout, self.progress.holds
        has_begun = rollout.status.started_at or not (holds.by_state or holds.by_schedule)
        is_going_on = has_begun and rollout.spec.state != "aborted" and not rollout.is_halted
        return bool(is_going_on and node.needs_upgrade and not node.is_exempt_from_rollouts and rollout.covers(node))

    def start_wait(self, unit: Unit, budget: DisruptionBudget) -> Condition | None:
        """Return why the unit has to wait for others."""
        if self.progress.health.wait or unit.is_under_way:
            return self.progress.health.wait
        is_first, waves = not has_succeeded(self.rollout), self.progress.waves
        # This saves listing the nodes ahead for each node of a last wave that has thousands.
        if not (is_first or waves.ends):
            return waves.wait_before([])
        ahead = {other.name: other for other in (*self.progress.active, *budget.starting_in(unit.pool))}
        if any(node.name in ahead for node in unit.nodes):
            return None
        if is_first and (trying := [name for name, other in ahead.items() if self._is_trying(other)]):
            # A node that is only about to start has no conditions yet, and may be one that gpu_node takes.
            has_started = any(ahead[name].is_in_progress for name in trying)
            return _waiting_for_first(trying).with_progress(Progress.STALLED if has_started else Progress.WAITING)
        return waves.wait_before(list(ahead))

    def turn_without_slot(self, node: NodeUpgradeState) -> Condition | None:
        """Return why a node that is out of service already, and so needs no slot, has to wait for others."""
        canaries = [name for name in self.rollout.spec.canary if name not in self._left_out]
        if canaries and node.name not in canaries and not has_succeeded(self.rollout):
            return Condition.stalled(
                Reason.WAITING_FOR_CANARY, "", f"waiting for the canary {truncate_list(canaries)}."
            )
        return self.progress.health.wait or self.progress.waves.wait_before(
            [other.name for other in self.progress.active]
        )

    def drain_wait(self, node: NodeUpgradeState) -> Condition | None:
        """Return why a node that has started must keep its jobs and its driver for now."""
        first = self.rollout.status.first_node
        is_behind_first = first and first != node.name
        return self.blocker or self.progress.health.wait or (_waiting_for_first([first]) if is_behind_first else None)

    def after_rollout(self, plan: Plan, *, if_unchanged: bool) -> Plan:
        """Make a node's steps wait for its rollout's write. So no node loses a job before the rollout knows of it."""
        key = self.rollout.key
        if not self.rollout.manifest.is_stored:
            return plan.defer()
        precondition = key if if_unchanged else None
        plan.steps = [
            replace(step, depends_on=(*step.depends_on, key), precondition=step.precondition or precondition)
            for step in plan.steps
        ]
        return plan

    @property
    def requeue_at(self) -> list[datetime]:
        moments = [self.progress.holds.opens_at, self.progress.waves.soak_ends_at]
        return [moment for moment in moments if moment and moment > self._now and self.rollout.status.remaining]

    def _is_trying(self, node: NodeUpgradeState) -> bool:
        """A node that could not be drained in time, or that only runs empty, lets another one be the first."""
        is_blocked = node.state == UpgradeState.FAILED and node.is_untouched
        return not (is_blocked or waits_without_slot(node, self.progress.holds, self._now))

    def _failure_blocker(self, nodes: Sequence[NodeUpgradeState]) -> Condition | None:
        if self.progress.halting_failures:
            return halt_condition(self.rollout, self.progress.halting_failures)
        # These failed with an earlier target, or are being tried again.
        if recovering := [node.name for node in nodes if node.halts_its_pool]:
            message = f"held back until {truncate_list(recovering)} has recovered."
            return Condition.stalled(Reason.UPGRADE_HALTED, "", message)
        return None


def _waiting_for_first(names: Sequence[str]) -> Condition:
    """The first node's own conditions say whether waiting helps."""
    message = f"waiting for {truncate_list(names)}, since only one node is changed until one has succeeded."
    return Condition.stalled(Reason.WAITING_FOR_FIRST_NODE, "", message)
