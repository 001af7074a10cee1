"""This module plans driver_upgrade: it advances the nodes in progress, and starts as many more as may go."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from .._common.text import truncate_list
from .._engine.conditions import Progress, Reason
from .._engine.plan import Plan, Step, patch_step
from .abandon import abandon_upgrades
from .budget import DisruptionBudget
from .drain import plan_drain
from .due_nodes import plan_due_nodes
from .fleet_state import FleetState
from .gpu_rollout.advance import AdvancedRollouts
from .gpu_rollout.estimate import add_countdown
from .gpu_rollout.failures import failure_conditions
from .gpu_rollout.gate import Gate
from .gpu_rollout.rollout import plan_crd_if_missing
from .inspector import delete_check_pods, list_check_pods
from .interruption import RolloutEvictor
from .jobs.evictor import evict_pods
from .neighbours import maintenance_notices
from .node_state import NodeUpgradeState, names_with_peers
from .record import STATE_LABEL, Purpose, UpgradeState
from .run_options import RunOptions
from .started_nodes import advance_node, keep_maintained_nodes_drained, restore_cordons, withdraw_needless_notices
from .state_machine import delete_driver_pods


def plan_rollout(state: FleetState, options: RunOptions, now: datetime) -> Plan:
    policy, snapshot = state.fleet.policy, state.fleet.scope.snapshot
    if policy.is_being_deleted:
        plan = abandon_upgrades(snapshot, now)
        cause = (
            f"{policy.scope.owner} is being deleted" if policy.stored else "No ClusterPolicy or GPUCluster is in force"
        )
        plan.warnings.append(f"{cause}, so there is no driver to upgrade to.")
        return plan
    plan = plan_upgrade(state.rollouts, state.budget, options, now)
    plan.steps += _remove_stray_check_pods(state)
    if state.rollouts.gates and (crd := plan_crd_if_missing(snapshot)).is_unfinished:
        plan.defer()
        plan += crd
    for pool in state.fleet.pools_by_name.values():
        if pool.spec_error:
            # A failure would end the wait for the other pools.
            plan.conditions.append(pool.spec_error.with_progress(Progress.STALLED))
    plan.warnings += _warn_of_options_without_effect(state)
    if plan.upgrades:
        plan.sticky_warnings += state.admission_warnings
    if options.check_mode:
        if any(gate.rollout.stored_status and gate.rollout.stored_status.halted_at for gate in state.gates):
            # The real run gives the DaemonSets their target back once the halt has ended.
            plan.conditions = [wait for wait in plan.conditions if wait.reason != Reason.DAEMON_SET_OUTDATED]
        held = {name for hold in plan.holds for name in hold.nodes}
        upgrading = set(plan.upgrades) - held
        plan.deferred += predicted_steps([node for node in state.gpu_nodes if node.name in upgrading])
    return plan


def plan_upgrade(rollouts: AdvancedRollouts, budget: DisruptionBudget, options: RunOptions, now: datetime) -> Plan:
    nodes, gates = rollouts.nodes, rollouts.gates
    evictors = {pool: RolloutEvictor(gate, now) for pool, gate in gates.items()}
    work = Plan(notices=maintenance_notices((node.manifest for node in nodes), now))
    for node in (node for node in nodes if node.is_advancing):
        node_plan = advance_node(node, gates.get(node.pool), evictors.get(node.pool), budget, options, now)
        if node.has_given_up_slot:
            node_plan.change_progress(Progress.STALLED, Progress.HELD)
        work += node_plan
    work.steps += keep_maintained_nodes_drained(nodes)
    withdraw_needless_notices(nodes, gates, work)

    plan = rollouts.store(now, {pool: evictor.interrupted for pool, evictor in evictors.items()})
    plan += work
    for gate in gates.values():
        plan += _report_rollout(gate, nodes)
    to_close = {name: unit for evictor in evictors.values() for name, unit in evictor.to_close.items()}
    plan += plan_due_nodes(rollouts, budget, options, to_close, now)
    plan.steps += restore_cordons(nodes, {step.key for step in plan.steps})
    plan.conditions += [
        node.quarantine.condition.on_node(node.name) for node in nodes if node.quarantine and node.is_held_by_quarantine
    ]
    for gate in gates.values():
        add_countdown(plan.steps, gate.progress, now)
    return plan


def predicted_steps(nodes: Sequence[NodeUpgradeState]) -> list[Step]:
    """Return, for check mode, the net effect of upgrading these nodes."""
    steps = []
    for node in nodes:
        steps += [_set_state_label(node, UpgradeState.DONE, "its driver is replaced"), *predicted_evictions(node)]
        if node.needs_upgrade or node.record.failed_in_state or not node.is_in_progress:
            steps += delete_driver_pods(node)
    return steps


def predicted_evictions(node: NodeUpgradeState) -> list[Step]:
    drain = plan_drain(node)
    if node.record.purpose == Purpose.QUARANTINE_DRAIN:
        refused = {blocker.pod for blocker in drain.denied_by_policy}
        return evict_pods([pod for pod in drain.to_evict if pod.qualified_name not in refused])
    return [] if drain.denied_by_policy else evict_pods(drain.to_evict)


def _report_rollout(gate: Gate, nodes: Sequence[NodeUpgradeState]) -> Plan:
    """Report what no single node does: the failures that the rollout remembers, and a wait with no node left."""
    rollout, progress = gate.rollout, gate.progress
    plan = Plan(conditions=failure_conditions(rollout, progress.halting_failures, nodes), requeue_at=gate.requeue_at)
    if not rollout.status.remaining and progress.health.wait and rollout.status.phase == "Progressing":
        plan.conditions.append(progress.health.wait.about(rollout.key))
    if excused := progress.excused_nodes:
        plan.warnings.append(f"{rollout.key} goes on although {truncate_list(sorted(excused))} has failed.")
    return plan


def _remove_stray_check_pods(state: FleetState) -> list[Step]:
    """The pod of a health check is left over if its node has been deleted, or was released by hand."""
    in_progress, scope = {node.name for node in state.gpu_nodes if node.is_in_progress}, state.fleet.scope
    pods = list_check_pods(scope.snapshot, scope.namespace) if in_progress or state.gates else []
    return delete_check_pods(pod for pod in pods if pod.node_name not in in_progress)


def _set_state_label(node: NodeUpgradeState, state: UpgradeState, why: str) -> Step:
    return patch_step(node.manifest, node.manifest.with_metadata(labels={STATE_LABEL: state.value}), why)


def _warn_of_options_without_effect(state: FleetState) -> list[str]:
    warnings, nodes = [], state.gpu_nodes
    keys = {node.policy.topology_key for node in nodes if node.needs_upgrade and not node.is_in_progress}
    for key in sorted(keys - {""}):
        if not any(key in node.manifest.labels for node in nodes):
            warnings.append(f"No GPU node has the topology label {key}, so nodes are upgraded individually.")
    selecting = state.fleet.nvidia_drivers_selecting
    if contested := names_with_peers(node for node in nodes if len(selecting(node.manifest)) > 1):
        names = truncate_list(contested, 10)
        warnings.append(f"Several NVIDIADrivers select {names}, so no pool's driver can be moved there.")
    return warnings
