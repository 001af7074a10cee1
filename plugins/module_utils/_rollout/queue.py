"""This module decides which of the nodes that need an upgrade start now, and says why the others do not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan
from .budget import DisruptionBudget
from .drain import plan_drain, protected_pod
from .gpu_rollout.gate import Gate
from .gpu_rollout.holds import group_by_condition
from .node_state import NodeUpgradeState, names_with_peers
from .order import in_upgrade_order
from .record import UpgradeState
from .units import Unit, find_units

_LEFT_FOR_NEXT_RUN = Condition.waiting(Reason.LEFT_FOR_NEXT_RUN, "", "left for the next run.")


class Queue:
    """The queue takes slots from the budget for the units at its head."""

    def __init__(
        self,
        nodes: Sequence[NodeUpgradeState],
        budget: DisruptionBudget,
        gates: Mapping[str, Gate],
        now: datetime,
        max_units: int = 0,
    ) -> None:
        """`nodes` are all nodes, whether or not they are due. `max_units` limits all pools together, unless it is 0."""
        self._max_units = max_units if len(gates) > 1 else 0
        self._nodes = nodes
        self._budget = budget
        self._gates = gates
        self._now = now
        self._canaries = _unproven_canaries(nodes, gates)
        self._ordered = {name for gate in gates.values() for name in gate.rollout.spec.order}
        # This has one node of each unit that is under way.
        self._units = {node.unit: node.name for node in nodes if node.is_upgrading and not node.has_given_up_slot}
        self._behind_earlier_node: Condition | None = None
        self._blocked: list[tuple[NodeUpgradeState, Condition]] = []
        self._waiting: dict[Condition, list[NodeUpgradeState]] = defaultdict(list)
        # The budget has no room for these nodes, and no node of ours is about to give it any.
        self.stranded: set[str] = set()

    def start(self, due: Sequence[NodeUpgradeState], *, is_ending: bool) -> Plan:
        """Return the conditions of the nodes that get no slot. A run that `is_ending` starts no further node."""
        for unit in self.units_in_order(due):
            self._start_unit(unit, is_ending=is_ending)
        plan = Plan.of(*group_by_condition(self._blocked))
        # Queued nodes are not reported in a plan that starts one.
        if self._budget.taken:
            return plan
        advancing_pools = {node.pool for node in self._nodes if node.is_advancing and not node.has_given_up_slot}
        for wait, group in self._waiting.items():
            progress = wait.progress
            if is_ending:
                progress = Progress.WAITING
            elif group[0].pool in advancing_pools:
                # The conditions of the nodes ahead say whether waiting helps.
                progress = Progress.STALLED
            plan.conditions.append(wait.on_nodes(names_with_peers(group)).with_progress(progress))
        return plan

    def cordon_to_run_empty(self, held: Sequence[NodeUpgradeState]) -> None:
        """Let nodes that a job holds use what is left of maxWaiting. They would keep any wave but the last open."""
        for unit in find_units([node for node in held if node.policy.wait_for_completion.max_waiting]):
            gate = self._gates[unit.pool]
            is_blocked = gate.blocker or any(node.start_blocker for node in unit.nodes)
            if is_blocked or gate.progress.waves.ends or self._not_its_turn(unit):
                continue
            if self._budget.has_room_to_wait(unit) and not gate.start_wait(unit, self._budget):
                self._budget.take(unit, is_waiting=True)

    def units_in_order(self, due: Sequence[NodeUpgradeState]) -> list[Unit]:
        return in_upgrade_order(queued_units(self._nodes, due), self._budget, self._gates, self._now)

    def _start_unit(self, unit: Unit, *, is_ending: bool) -> None:
        gate, not_its_turn = self._gates[unit.pool], self._not_its_turn(unit)
        # A job ends with any node of its unit, so a protected pod holds them all.
        protection = next(filter(None, map(protected_pod, unit.queued)), None)
        startable = []
        for node in unit.queued:
            if blocker := gate.blocker or node.start_blocker or protection:
                self._blocked.append((node, blocker))
            else:
                startable.append(node)
        admitted, denial = self._budget.admit(unit, startable)
        wait = not_its_turn or (None if admitted else denial) or gate.start_wait(unit, self._budget)
        wait = wait or self._no_room_in_run(unit)
        if is_ending:
            wait = wait or _LEFT_FOR_NEXT_RUN
        if wait:
            admitted = []
        self._budget.take(unit, admitted, is_waiting=unit.awaits_jobs)
        if admitted:
            self._units[unit.name] = admitted[0].name

        left = {node.name for node in unit.queued} - {node.name for node in admitted}
        if startable and (reason := wait or denial):
            self._waiting[reason] += [node for node in startable if node.name in left]
        if denial and not admitted and _is_stuck(unit, denial):
            self.stranded |= left
        if (first := min(left & self._ordered, default="")) and not self._behind_earlier_node:
            message = f"waiting for {first}, which comes first in the order."
            self._behind_earlier_node = Condition.stalled(Reason.WAITING_FOR_ORDER, "", message)

    def _no_room_in_run(self, unit: Unit) -> Condition | None:
        if unit.is_under_way or not 0 < self._max_units <= len(self._units):
            return None
        message = (
            f"waiting for a slot: upgrade_serial is {self._max_units}, used by {truncate_list(self._units.values())}."
        )
        return Condition.stalled(Reason.MAX_PARALLEL_UPGRADES, "", message)

    def _not_its_turn(self, unit: Unit) -> Condition | None:
        if unit.is_under_way:
            return None
        has_canary = any(node.name in self._canaries for node in unit.nodes)
        if self._canaries and self._gates[unit.pool].rollout.spec.canary and not has_canary:
            message = f"waiting for the canary {truncate_list(self._canaries)}."
            return Condition.stalled(Reason.WAITING_FOR_CANARY, "", message)
        return self._behind_earlier_node


def queued_units(nodes: Sequence[NodeUpgradeState], due: Sequence[NodeUpgradeState]) -> list[Unit]:
    """Return the units of the due nodes, with those of `nodes` that have started in them."""
    started = [node for node in nodes if node.is_upgrading and not node.has_given_up_slot]
    return find_units([*started, *due]) if due else []


def _is_stuck(unit: Unit, denial: Condition) -> bool:
    """Return whether nothing is on its way that would let the rest of the unit start."""
    started = [node for node in unit.nodes if node.is_in_progress]
    if not started:
        return denial.progress != Progress.WAITING
    has_timed_out = all(node.state == UpgradeState.FAILED for node in started)
    return has_timed_out and any(plan_drain(node).blockers for node in unit.nodes)


def _unproven_canaries(nodes: Sequence[NodeUpgradeState], gates: Mapping[str, Gate]) -> list[str]:
    """A canary holds back the nodes of other pools too, if the same run has named it for them."""
    canaries = {name for gate in gates.values() for name in gate.rollout.spec.canary}
    return [
        node.name
        for node in nodes
        if node.name in canaries and (node.needs_upgrade or node.is_in_progress)
        if not (node.is_exempt_from_rollouts or node.is_excused)
    ]
