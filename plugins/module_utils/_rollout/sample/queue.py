"""This module tells the sampler where each node stands in its rollout, so that a sample has the head of the queue."""

from __future__ import annotations

from datetime import datetime

from ..fleet_state import FleetState
from ..gpu_rollout.failures import has_succeeded
from ..order import positions_of
from ..queue import queued_units
from ..run_options import RunOptions
from .sampler import Standing


def standings_in(state: FleetState, options: RunOptions, as_of: datetime) -> dict[str, Standing]:
    """Return the standing of each node whose pool has a rollout. The positions are those at the time `as_of`."""
    gates = state.rollouts.gates
    nodes = [node for node in state.gpu_nodes if node.pool in gates and not node.is_in_progress]
    outdated = (node for node in nodes if node.needs_upgrade and not node.is_exempt_from_rollouts)
    holds = {node.name: gates[node.pool].hold_on(node) for node in outdated}
    due = [node for node in nodes if node.name in holds and not holds[node.name] and options.covers(node)]

    standings = {}
    for node in nodes:
        deployed_at, hold = gates[node.pool].rollout.target_deployed_at, holds.get(node.name)
        has_got_target = bool(deployed_at and node.has_driver_since(deployed_at))
        standings[node.name] = Standing(("not due", hold and hold.reason, has_got_target))
    for unit, position in positions_of(queued_units(state.gpu_nodes, due), state.budget, gates, as_of).items():
        # A first success changes the order, and a unit that waits for its jobs can start when no other has a slot.
        kind = "due", has_succeeded(gates[unit.pool].rollout), unit.awaits_jobs
        standings |= {node.name: Standing(kind) for node in unit.queued}
        standings[unit.queued[0].name] = Standing(kind, position)
    return standings
