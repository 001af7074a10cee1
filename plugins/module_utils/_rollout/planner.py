"""This module plans driver_upgrade: it advances the nodes in progress, and starts as many more as may go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, Step, patch_step
from .._k8s.views import Node
from .abandon import abandon_upgrades
from .budget import DisruptionBudget
from .drain import plan_drain
from .fleet_state import FleetState
from .gpu_rollout.advance import AdvancedRollouts
from .gpu_rollout.failures import failure_conditions, has_succeeded
from .gpu_rollout.gate import Gate
from .gpu_rollout.holds import HOLDS_THAT_END, group_by_condition
from .gpu_rollout.rollout import plan_crd_if_missing
from .neighbours import maintenance_notices
from .node_state import NodeUpgradeState
from .pending import impact_of
from .queue import start_queued_nodes
from .record import SKIP_LABEL, STATE_LABEL, Purpose, UpgradeState, is_in_progress, keep_drained
from .state_machine import NodeStateMachine, delete_driver_pods, evict_pods


class RunOptions(NamedTuple):
    """These say which nodes one run may start, within the rollouts' limits. It finishes those in progress anyway."""

    only_auto: bool = False
    # The run is about to end, so it starts no further node.
    is_ending: bool = False
    # The run is for another driver than the one that is stored now, so no further node is its business.
    is_superseded: bool = False
    check_mode: bool = False

    def covers(self, node: NodeUpgradeState) -> bool:
        return not self.is_superseded and (node.policy.auto_upgrade or not self.only_auto)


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
    plan = Plan(notices=maintenance_notices((node.manifest for node in nodes), now))
    plan += rollouts.plan
    advancing = [node for node in nodes if node.is_advancing]
    for node in advancing:
        node_plan = _advance(node, gates.get(node.pool), options, now)
        if node.has_given_up_slot:
            node_plan.change_progress(Progress.STALLED, Progress.HELD)
        plan += node_plan
    plan.steps += _keep_maintained_nodes_drained(nodes)
    for gate in gates.values():
        plan += _report_rollout(gate, nodes)

    outdated = [node for node in nodes if node.needs_upgrade and node.pool in gates and options.covers(node)]
    not_started = [node for node in outdated if not node.is_in_progress]
    in_scope = [node for node in not_started if gates[node.pool].rollout.covers(node)]
    plan.steps += _update_state_labels(nodes, in_scope)
    if skipped := [node.name for node in in_scope if node.is_skipped]:
        plan.warnings.append(f"{truncate_list(skipped)} keeps its driver, because of its label {SKIP_LABEL}.")
    if maintained := [
        node.name for node in outdated if node.is_under_maintenance and not gates[node.pool].hold_on(node)
    ]:
        remediation = "Set it to serving with gpu_node, then run again."
        drained = Condition.stalled(Reason.UNDER_MAINTENANCE, "", "drained for maintenance.", remediation)
        plan.conditions.append(drained.on_nodes(maintained))

    holds = [(node, gates[node.pool].hold_on(node)) for node in not_started if not node.is_skipped]
    plan.conditions += group_by_condition((node, hold) for node, hold in holds if hold)
    queue = [node for node, hold in holds if not hold]
    # A preview also tells what the nodes will lose once their window opens, or their pause ends.
    later = [node for node, hold in holds if hold and hold.reason in HOLDS_THAT_END and options.check_mode]
    plan += impact_of([node for node in advancing if node.is_upgrading and not node.has_given_up_slot] + queue + later)
    plan.unstartable_nodes += _halted_nodes(queue, gates)
    _add_countdown(plan)
    plan += start_queued_nodes(nodes, queue, budget, gates, is_ending=options.is_ending)
    plan += _start_taken_nodes(budget, gates, now)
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
    return [] if drain.denied_by_policy else evict_pods(node, drain.to_evict)


def _advance(node: NodeUpgradeState, gate: Gate | None, options: RunOptions, now: datetime) -> Plan:
    if gate is None:
        return NodeStateMachine(node, now).advance()
    machine = NodeStateMachine(node, now, gate.drain_wait(node), is_aborted=gate.rollout.spec.state == "aborted")
    has_failed_to_return = node.record.purpose == Purpose.RETURN_TO_SERVICE and node.record.failed_in_state
    if has_failed_to_return and node.needs_upgrade and options.covers(node) and not gate.hold_on(node):
        plan = machine.enter(UpgradeState.EVICT, "its driver is to be replaced", purpose=Purpose.UPGRADE.value)
    else:
        plan = machine.advance()
    # Which node is the first may change, so until one has succeeded each step checks that the rollout has not.
    return _after_rollout(plan, gate, if_unchanged=not has_succeeded(gate.rollout))


def _start_taken_nodes(budget: DisruptionBudget, gates: Mapping[str, Gate], now: datetime) -> Plan:
    # A new state label changes the node's resourceVersion, so its slot has to wait for the next plan.
    if not all(node.state == UpgradeState.REQUIRED for node in budget.taken):
        return Plan()
    pools = {node.manifest.key: node.pool for node in budget.taken}
    plan = Plan()
    for step in budget.start_steps(now, Purpose.UPGRADE):
        is_start = step.key in pools
        plan += _after_rollout(Plan([step]), gates[pools[step.key]], if_unchanged=True) if is_start else Plan([step])
    return plan


def _after_rollout(plan: Plan, gate: Gate, *, if_unchanged: bool) -> Plan:
    """Make a node's steps wait for its rollout's write. So no node loses a job before the rollout knows of it."""
    key = gate.rollout.key
    if not gate.rollout.manifest.is_stored:
        return plan.defer()
    precondition = key if if_unchanged else None
    plan.steps = [replace(step, depends_on=(*step.depends_on, key), precondition=precondition) for step in plan.steps]
    return plan


def _report_rollout(gate: Gate, nodes: Sequence[NodeUpgradeState]) -> Plan:
    """Report what no single node does: the failures that the rollout remembers, and a wait with no node left."""
    rollout, progress = gate.rollout, gate.progress
    plan = Plan.of(*failure_conditions(rollout, progress.halting_failures, nodes))
    if not rollout.status.remaining and progress.health.wait and rollout.status.phase == "Progressing":
        plan.conditions.append(progress.health.wait.about(rollout.key))
    if excused := progress.excused_nodes:
        plan.warnings.append(f"{rollout.key} goes on although {truncate_list(sorted(excused))} has failed.")
    return plan


def _halted_nodes(queue: Sequence[NodeUpgradeState], gates: Mapping[str, Gate]) -> list[Condition]:
    """A pool that only waits for a node to recover is left out, since the same run may bring that about."""
    halts = {pool: gate.blocker for pool, gate in gates.items() if gate.blocker and gate.rollout.is_halted}
    return [halts[node.pool].on_node(node.name) for node in queue if node.pool in halts]


def _keep_maintained_nodes_drained(nodes: Sequence[NodeUpgradeState]) -> list[Step]:
    steps = []
    for node in nodes:
        if node.state == UpgradeState.MAINTENANCE and not node.is_advancing:
            drained = keep_drained(node.manifest)
            if drained != node.manifest:
                steps.append(patch_step(node.manifest, drained, "kept drained for maintenance", log_progress=True))
    return steps


def _update_state_labels(nodes: Sequence[NodeUpgradeState], not_started: Sequence[NodeUpgradeState]) -> list[Step]:
    steps = []
    for node in not_started:
        if node.state != UpgradeState.REQUIRED:
            steps.append(_set_state_label(node, UpgradeState.REQUIRED, "it needs a driver upgrade"))
    for node in nodes:
        if node.state == UpgradeState.REQUIRED and not node.needs_upgrade:
            steps.append(_set_state_label(node, UpgradeState.DONE, "it needs no upgrade any more"))
    return steps


def _set_state_label(node: NodeUpgradeState, state: UpgradeState, why: str) -> Step:
    return patch_step(node.manifest, node.manifest.with_metadata(labels={STATE_LABEL: state.value}), why)


def _add_countdown(plan: Plan) -> None:
    """Add the number of nodes that are left to the progress line of each node that finishes."""
    remaining = set(plan.upgrades)
    for index, step in enumerate(plan.steps):
        if step.log_progress and isinstance(step.after, Node) and not is_in_progress(step.after):
            remaining.discard(step.key.name)
            plan.steps[index] = replace(step, progress_suffix=f" ({len(remaining)} more in this run)")


def _warn_of_options_without_effect(state: FleetState) -> list[str]:
    warnings, nodes = [], state.gpu_nodes
    keys = {node.policy.topology_key for node in nodes if node.needs_upgrade and not node.is_in_progress}
    for key in sorted(keys - {""}):
        if not any(key in node.manifest.labels for node in nodes):
            warnings.append(f"No GPU node has the topology label {key}, so nodes are upgraded individually.")
    if contested := [node.name for node in nodes if len(state.fleet.nvidia_drivers_selecting(node.manifest)) > 1]:
        names = truncate_list(contested, 10)
        warnings.append(f"Several NVIDIADrivers select {names}, so no pool's driver can be moved there.")
    return warnings
