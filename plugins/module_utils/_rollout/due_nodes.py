"""This module plans for the nodes that need an upgrade and have not started."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from .._common.text import truncate_list
from .._engine.conditions import Condition, Reason
from .._engine.plan import Plan, Step, patch_step
from .._fleet.node_labels import SKIP_LABEL
from .budget import DisruptionBudget
from .gpu_rollout.advance import AdvancedRollouts
from .gpu_rollout.gate import Gate
from .gpu_rollout.holds import HOLDS_THAT_END, group_by_condition
from .gpu_rollout.sick_nodes import warn_of_faults
from .node_state import NodeUpgradeState, names_with_peers
from .pending import impact_of
from .queue import Queue
from .record import STATE_LABEL, UpgradeState
from .run_options import RunOptions
from .steering import mark_nodes


def plan_due_nodes(
    rollouts: AdvancedRollouts,
    budget: DisruptionBudget,
    options: RunOptions,
    to_close: Mapping[str, str],
    now: datetime,
) -> Plan:
    """Mark the nodes that have yet to start, start those whose turn it is, and report on the others."""
    nodes, gates, plan = rollouts.nodes, rollouts.gates, Plan()
    outdated = [node for node in nodes if node.needs_upgrade and node.pool in gates and options.covers(node)]
    outdated = [node for node in outdated if not node.is_held_by_quarantine]
    not_started = [node for node in outdated if not node.is_in_progress]
    in_scope = [node for node in not_started if gates[node.pool].rollout.covers(node)]
    if skipped := names_with_peers(node for node in in_scope if node.is_skipped):
        plan.warnings.append(f"{truncate_list(skipped)} is left as it is, because of its label {SKIP_LABEL}.")
    if maintained := [
        node.name for node in outdated if node.is_under_maintenance and not gates[node.pool].hold_on(node)
    ]:
        remediation = "Set it to serving with gpu_node, then run again."
        drained = Condition.stalled(Reason.UNDER_MAINTENANCE, "", "drained for maintenance.", remediation)
        plan.conditions.append(drained.on_nodes(maintained))

    holds = [(node, gates[node.pool].hold_on(node)) for node in not_started if not node.is_skipped]
    plan.conditions += group_by_condition((node, hold) for node, hold in holds if hold)
    due = [node for node, hold in holds if not hold]
    # A preview also tells what the nodes will lose once their window opens, or their pause ends.
    later = [node for node, hold in holds if hold and hold.reason in HOLDS_THAT_END and options.check_mode]
    held_by_jobs = {name for gate in gates.values() for name in gate.progress.holds.by_job}
    started = [
        node for node in nodes if node.is_upgrading and not (node.has_given_up_slot or node.name in held_by_jobs)
    ]
    started = [node for node in started if not (node.pool in gates and gates[node.pool].progress.holds.by_fault(node))]
    plan.sticky_warnings += warn_of_faults(started + due + later)
    plan += impact_of(started + due + later, has_forecast=options.check_mode)
    plan.unstartable_nodes += _halted_nodes(due, gates)

    queue = Queue(nodes, budget, gates, now, options.max_units)
    plan += queue.start(due, is_ending=options.is_ending)
    if not options.is_ending:
        queue.cordon_to_run_empty([node for node in not_started if node.name in held_by_jobs])
    starts = _start_taken_nodes(budget, gates, now)
    starts += _void_reservations(budget, gates, {step.key.name for step in starts})

    # A node gets only one write in a plan, so the marks leave out those that start.
    starting = {step.key.name for step in starts}
    others = [node for node in nodes if node.name not in starting]
    closed = {**to_close, **_staying_closed(nodes, gates, queue.stranded)}
    plan.steps += mark_nodes(others, gates, {node.name for node in in_scope}, closed)
    plan.steps += budget.lease_steps() + starts
    return plan


def _staying_closed(
    nodes: Sequence[NodeUpgradeState], gates: Mapping[str, Gate], stranded: Collection[str]
) -> dict[str, str]:
    """Return the unit of each closed node that can still go next."""
    closed = (node for node in nodes if node.is_closed and node.pool in gates and node.name not in stranded)
    return {node.name: node.unit for node in closed if gates[node.pool].may_go_next(node)}


def _start_taken_nodes(budget: DisruptionBudget, gates: Mapping[str, Gate], now: datetime) -> list[Step]:
    # A new state label changes the node's resourceVersion, so its slot has to wait for the next plan.
    is_labelled = all(node.state == UpgradeState.REQUIRED for node in budget.taken)
    if not (is_labelled and all(gates[node.pool].rollout.manifest.is_stored for node in budget.taken)):
        budget.give_back()
        return []
    plan = Plan()
    for node in budget.taken:
        step = budget.start_step(node, now, node.start_record)
        plan += gates[node.pool].after_rollout(Plan([step]), if_unchanged=True)
    return plan.steps


def _void_reservations(budget: DisruptionBudget, gates: Mapping[str, Gate], starting: Collection[str]) -> list[Step]:
    """A killed run can leave a slot with a node that is held by now. Any write of the node frees that slot."""
    stuck = (node for node in budget.reserved if node.pool in gates and not gates[node.pool].may_go_next(node))
    return [
        patch_step(node.manifest, node.manifest.with_metadata(labels={STATE_LABEL: None}), "it gives up its slot")
        for node in stuck
        if node.state == UpgradeState.REQUIRED and node.name not in starting
    ]


def _halted_nodes(queue: Sequence[NodeUpgradeState], gates: Mapping[str, Gate]) -> list[Condition]:
    """A pool that only waits for a node to recover is left out, since the same run may bring that about."""
    halts = {pool: gate.blocker for pool, gate in gates.items() if gate.blocker and gate.rollout.is_halted}
    return [halts[node.pool].on_node(node.name) for node in queue if node.pool in halts]
