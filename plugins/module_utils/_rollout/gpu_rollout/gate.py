"""This module decides, from a rollout's progress, whether a node may start and whether it may be drained."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..budget import DisruptionBudget
from ..node_state import NodeUpgradeState
from ..record import UpgradeState
from .failures import halt_condition, has_succeeded
from .progress import RolloutProgress


class Gate:
    """Each rule that a rollout adds to the disruption budget is one answer of its gate."""

    def __init__(self, progress: RolloutProgress, nodes: Sequence[NodeUpgradeState], now: datetime) -> None:
        """`nodes` are those of the rollout's pool."""
        self.progress = progress
        self.rollout = progress.rollout
        self._now = now
        # No node of the pool starts, or loses a job, while this is set.
        self.blocker = self.rollout.problem or self._failure_blocker(nodes)

    def hold_on(self, node: NodeUpgradeState) -> Condition | None:
        return self.progress.holds.of(node)

    def start_wait(self, node: NodeUpgradeState, budget: DisruptionBudget) -> Condition | None:
        """Return why the node has to wait for others. The nodes of one topology domain start together."""
        if self.progress.health.wait:
            return self.progress.health.wait
        is_first, waves = not has_succeeded(self.rollout), self.progress.waves
        # This saves listing the nodes ahead for each node of a last wave that has thousands.
        if not (is_first or waves.ends):
            return waves.wait_before([])
        ahead = {other.name: other for other in (*self.progress.active, *budget.starting_in(node.pool))}
        if budget.unit_of(node) in map(budget.unit_of, ahead.values()):
            return None
        # A node that could not be drained in time lets another one be the first.
        trying = [name for name, other in ahead.items() if other.state != UpgradeState.FAILED or not other.is_untouched]
        if is_first and trying:
            return _waiting_for_first(trying)
        return waves.wait_before(list(ahead))

    def drain_wait(self, node: NodeUpgradeState) -> Condition | None:
        """Return why a node that has started must keep its jobs and its driver for now."""
        first = self.rollout.status.first_node
        is_behind_first = first and first != node.name
        return self.blocker or self.progress.health.wait or (_waiting_for_first([first]) if is_behind_first else None)

    @property
    def requeue_at(self) -> list[datetime]:
        moments = [self.progress.holds.opens_at, self.progress.waves.soak_ends_at]
        return [moment for moment in moments if moment and moment > self._now and self.rollout.status.remaining]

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
    message = f"waiting for {truncate_list(names)}, since only one driver is replaced until one has succeeded."
    return Condition.stalled(Reason.WAITING_FOR_FIRST_NODE, "", message)
