"""This module plans driver_upgrade: it advances the nodes in progress, and starts as many more as may go."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from .._common.errors import AccessDenied
from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason, RefusedError
from .._engine.guards import active_lease_holder
from .._engine.plan import Plan, Step, patch_step
from .._k8s.kinds import LEASE
from .._k8s.names import OPERATOR_NAME
from .._k8s.snapshot import Query
from .._k8s.views import Node
from .budget import DisruptionBudget
from .drain import plan_drain
from .failure import halted_nodes, halted_pools
from .fleet_state import FleetState
from .node_state import NodeUpgradeState
from .pending import impact_of
from .queue import RolloutOptions, start_queued_nodes
from .record import SKIP_LABEL, STATE_LABEL, Purpose, UpgradeState, abandon_upgrades, is_in_progress, keep_drained
from .state_machine import NodeStateMachine, delete_driver_pods, evict_pods

_CLOCK_SKEW_SECONDS = 120


def plan_rollout(state: FleetState, options: RolloutOptions, now: datetime, *, check_mode: bool) -> Plan:
    policy = state.fleet.policy
    if policy.is_being_deleted:
        plan = abandon_upgrades(state.all_nodes)
        cause = (
            f"{policy.scope.owner} is being deleted" if policy.stored else "No ClusterPolicy or GPUCluster is in force"
        )
        plan.warnings.append(f"{cause}, so there is no driver to upgrade to.")
        return plan
    plan = plan_upgrade(state.gpu_nodes, state.budget, options, now)
    for pool in state.fleet.pools_by_name.values():
        if pool.spec_error:
            # A failure would end the wait for the other pools.
            plan.conditions.append(pool.spec_error.with_progress(Progress.STALLED))
    plan.warnings += _warn_of_options_without_effect(state, options)
    if plan.upgrades:
        plan.sticky_warnings += state.admission_warnings
    if check_mode:
        upgrading = set(plan.upgrades)
        plan.deferred += predicted_steps([node for node in state.gpu_nodes if node.name in upgrading])
    return plan


def plan_upgrade(
    nodes: Sequence[NodeUpgradeState], budget: DisruptionBudget, options: RolloutOptions, now: datetime
) -> Plan:
    plan, halts = Plan(), halted_pools(nodes)
    advancing = [node for node in nodes if node.is_advancing]
    for node in advancing:
        machine = NodeStateMachine(node, now, halts.get(node.pool))
        has_failed_to_return = node.record.purpose == Purpose.RETURN_TO_SERVICE and node.record.failed_in_state
        if has_failed_to_return and node.needs_upgrade and options.covers(node):
            plan += machine.enter(UpgradeState.EVICT, "its driver is to be replaced", purpose=Purpose.UPGRADE.value)
        else:
            plan += machine.advance()
    plan.steps += _keep_maintained_nodes_drained(nodes)

    outdated = [node for node in nodes if node.needs_upgrade and options.covers(node)]
    not_started = [node for node in outdated if not node.is_in_progress]
    plan.steps += _update_state_labels(nodes, not_started)
    if skipped := [node.name for node in not_started if node.is_skipped]:
        plan.warnings.append(f"{truncate_list(skipped)} keeps its driver, because of its label {SKIP_LABEL}.")
    if maintained := [node.name for node in outdated if node.is_under_maintenance]:
        remediation = "Set it to serving with gpu_node, then run again."
        drained = Condition.stalled(
            Reason.UNDER_MAINTENANCE, truncate_list(maintained), "drained for maintenance.", remediation
        )
        plan.conditions.append(replace(drained, nodes=tuple(maintained)))

    queue = [node for node in not_started if not node.is_skipped]
    plan += impact_of([node for node in advancing if node.record.purpose == Purpose.UPGRADE] + queue)
    plan.unstartable_nodes += halted_nodes(queue, nodes)
    _add_countdown(plan)
    plan += start_queued_nodes(nodes, queue, budget, options, halts)
    # A new state label changes the node's resourceVersion, so its slot has to wait for the next plan.
    if all(node.state == UpgradeState.REQUIRED for node in budget.taken):
        plan.steps += budget.start_steps(now, Purpose.UPGRADE)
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


def refuse_limits_beside_an_operator(state: FleetState, limits: Sequence[str]) -> None:
    """A running operator starts on every node that has autoUpgrade on, as soon as the spec is stored."""
    scope = state.fleet.scope
    if not (limits and any(node.expects_driver and node.policy.auto_upgrade for node in state.gpu_nodes)):
        return
    with suppress(AccessDenied):
        for lease in scope.snapshot.list(Query(LEASE, fields=f"metadata.name={OPERATOR_NAME}")):
            if holder := active_lease_holder(lease, scope.now, _CLOCK_SKEW_SECONDS):
                raise RefusedError.because(
                    Reason.OPERATOR_IGNORES_LIMITS,
                    "",
                    f"The operator ({holder}) upgrades every node while autoUpgrade is on, so "
                    f"{truncate_list(limits, 5)} would not hold.",
                    "First store upgradePolicy.autoUpgrade: false, or stop the operator.",
                )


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


def _warn_of_options_without_effect(state: FleetState, options: RolloutOptions) -> list[str]:
    warnings, nodes = [], state.gpu_nodes
    if options.selector.requirements and not any(options.selector.selects(node.manifest.labels) for node in nodes):
        warnings.append("node_selector matches no GPU node.")
    keys = {state.budget.topology_key_of(node) for node in nodes if node.needs_upgrade and not node.is_in_progress}
    for key in sorted(keys - {""}):
        if not any(key in node.manifest.labels for node in nodes):
            warnings.append(f"No GPU node has the topology label {key}, so nodes are upgraded individually.")
    if contested := [node.name for node in nodes if len(state.fleet.nvidia_drivers_selecting(node.manifest)) > 1]:
        names = truncate_list(contested, 10)
        warnings.append(f"Several NVIDIADrivers select {names}, so no pool's driver can be moved there.")
    return warnings
