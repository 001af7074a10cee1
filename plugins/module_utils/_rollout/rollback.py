"""This module stores the last good driver again when a rollout that asks for it has halted.

That is all that a rollback does. The next plan sees the new target, and makes a rollout for the nodes that changed.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta

from .._engine.conditions import Condition, Reason
from .._engine.plan import Plan, patch_step
from .._engine.vault import copy_vault_marks
from .._k8s.objects import Manifest
from . import state_machine
from .fleet_state import FleetState
from .gpu_rollout.driver_target import spec_with_driver
from .gpu_rollout.failures import justifies_rollback
from .gpu_rollout.gate import Gate
from .node_state import NodeUpgradeState
from .pending import impact_of
from .planner import predicted_steps


def due_rollbacks(state: FleetState) -> dict[str, Gate]:
    """Return, by pool, the rollouts that are to be rolled back."""
    return {
        pool: gate
        for pool, gate in state.rollouts.gates.items()
        if gate.rollout.status.phase == "Halted" and gate.rollout.spec.rollback and gate.rollout.spec.last_good
        if justifies_rollback(gate.rollout, gate.progress.halting_failures)
        if not state.fleet.pools_by_name[pool].spec_error
    }


def plan_rollbacks(state: FleetState, now: datetime) -> Plan:
    plan = Plan()
    for pool, gate in due_rollbacks(state).items():
        # A kubelet retries a failed pull or start, and one success would make a rollback needless.
        retry = timedelta(seconds=state_machine.KUBELET_RETRY_SECONDS)
        due_at = datetime.fromisoformat(gate.rollout.status.halted_at) + retry
        if now < due_at:
            message = f"it is rolled back in {retry.seconds} s, unless its nodes recover."
            plan += Plan(conditions=[Condition.waiting(Reason.UPGRADE_HALTED, gate.rollout.key, message)])
            plan.requeue_at.append(due_at)
        else:
            plan += _restore_spec(state, pool, gate)
    return plan


def preview_rollbacks(state: FleetState) -> Plan:
    plan, changed = Plan(), nodes_to_roll_back(state)
    for pool, gate in due_rollbacks(state).items():
        plan += _restore_spec(state, pool, gate)
    plan += impact_of(changed)
    plan.deferred += predicted_steps(changed)
    return plan


def nodes_to_roll_back(state: FleetState) -> list[NodeUpgradeState]:
    nodes = []
    for pool, gate in due_rollbacks(state).items():
        since = gate.rollout.target_deployed_at
        with_target = (node for node in state.gpu_nodes if node.pool == pool and node.is_up_to_date)
        nodes += [
            node
            for node in with_target
            if not node.is_held_by_quarantine
            if node.halts_its_pool or (since and node.has_driver_since(since) and not node.is_skipped)
        ]
    return nodes


def _restore_spec(state: FleetState, pool_name: str, gate: Gate) -> Plan:
    pool, rollout = state.fleet.pools_by_name[pool_name], gate.rollout
    if not (pool.stored and rollout.spec.last_good):
        return Plan()
    spec = spec_with_driver(pool, pool.stored["spec"], rollout.spec.last_good.settings)
    restored = copy_vault_marks(Manifest(pool.stored, spec=spec), spec, [rollout.manifest])
    why = f"rolled back to driver {rollout.spec.last_good.version}"
    step = patch_step(pool.stored, restored, why, log_progress=True)
    return Plan([replace(step, depends_on=(rollout.key,), precondition=rollout.key)])
