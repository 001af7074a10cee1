"""This module puts the units of a queue in the order that loses least."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from .budget import DisruptionBudget
from .drain import plan_drain
from .gpu_rollout.failures import has_succeeded
from .gpu_rollout.gate import Gate
from .gpu_rollout.rollout import ranks_of_named_nodes
from .node_state import NodeUpgradeState
from .units import Unit

# An eviction is taken to cost each GPU of a job this long, or as long as the job has left if that is less.
_LOST_TIME = timedelta(hours=1)


def in_upgrade_order(
    units: Sequence[Unit], budget: DisruptionBudget, gates: Mapping[str, Gate], now: datetime
) -> list[Unit]:
    """Return the units that have queued nodes. Within each, the nodes are in order too, in case not all fit."""
    positions, node_position = positions_of(units, budget, gates, now), _node_order(budget, gates)
    ordered = sorted(positions, key=positions.__getitem__)
    return [Unit(sorted(unit.nodes, key=node_position)) if len(unit.nodes) > 1 else unit for unit in ordered]


def positions_of(
    units: Sequence[Unit], budget: DisruptionBudget, gates: Mapping[str, Gate], now: datetime
) -> dict[Unit, tuple[Any, ...]]:
    """Return the key by which each unit that has queued nodes is sorted."""
    node_position, positions = _node_order(budget, gates), {}
    for unit in (unit for unit in units if unit.queued):
        rank, is_unreserved, *_ = min(map(node_position, unit.queued))
        priority, first = _priority(unit, gates[unit.pool], now), unit.queued[0]
        positions[unit] = not unit.is_under_way, rank, is_unreserved, priority, first.position, first.name
    return positions


def _node_order(
    budget: DisruptionBudget, gates: Mapping[str, Gate]
) -> Callable[[NodeUpgradeState], tuple[int, bool, bool, bool]]:
    ranks = ranks_of_named_nodes([gate.rollout for gate in gates.values()])
    reserved = {node.name for node in budget.reserved}
    return lambda node: (ranks.get(node.name, len(ranks)), node.name not in reserved, not node.unit, not node.is_idle)


class _Priority(NamedTuple):
    """Units are sorted by these fields, in this order. False comes before True."""

    is_blocked: bool
    is_working: bool
    # Idle nodes go early, so that a bad driver shows before a job is lost.
    is_busy: bool
    is_in_service: bool
    lacks_idle_first_node: bool
    waits_long: bool
    long_wait: timedelta
    runs_on: bool
    lost_gpu_time: timedelta
    gpu_age: timedelta


def _priority(unit: Unit, gate: Gate, now: datetime) -> _Priority:
    nodes = unit.queued
    ends = map(nodes[0].pod_lister.expected_end, unit.jobs)
    times_left = [max(end - now, timedelta()) if end else timedelta.max for end in ends]
    lost_times = [min(time, _LOST_TIME) for time in times_left]
    ends_soon = bool(lost_times) and _LOST_TIME not in lost_times
    waits_long = unit.awaits_jobs and not ends_soon
    return _Priority(
        is_blocked=any(plan_drain(node).blockers for node in nodes),
        is_working=all(_is_working(node, gate) for node in nodes),
        is_busy=not all(node.is_idle for node in nodes),
        is_in_service=not all(node.manifest.is_cordoned for node in nodes),
        lacks_idle_first_node=not (has_succeeded(gate.rollout) or any(node.is_idle for node in nodes)),
        waits_long=waits_long,
        long_wait=max(times_left, default=timedelta.max) if waits_long else timedelta(),
        runs_on=not ends_soon,
        lost_gpu_time=sum((job.gpus * time for job, time in zip(unit.jobs, lost_times, strict=True)), timedelta()),
        gpu_age=sum((job.gpus * (now - job.started_at) for job in unit.jobs), timedelta()),
    )


def _is_working(node: NodeUpgradeState, gate: Gate) -> bool:
    # In a rollback, a failed validator marks a broken node too. Otherwise it is not worth listing all validators.
    validators = node.pod_lister.validator_pods(node.name) if gate.rollout.spec.reverts_pods_since else []
    return node.are_drivers_ready and all(pod.is_ready for pod in validators)
