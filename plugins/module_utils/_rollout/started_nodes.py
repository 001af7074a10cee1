"""This module plans for the nodes that are in progress, under the orders of their rollouts."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from .._engine.plan import Plan, Step, patch_step
from .._fleet.quarantine import keep_quarantined
from .._k8s.kinds import NODE, Key
from .._k8s.views import Node
from .budget import DisruptionBudget
from .drain import plan_drain
from .gpu_rollout.failures import has_succeeded
from .gpu_rollout.gate import Gate
from .jobs.evictor import Evictor
from .jobs.notice import withdraw_notices
from .node_state import NodeUpgradeState
from .record import Purpose, UpgradeState, keep_drained, state_of
from .run_options import RunOptions
from .state_machine import Orders


def advance_node(
    node: NodeUpgradeState,
    gate: Gate | None,
    evictor: Evictor | None,
    budget: DisruptionBudget,
    options: RunOptions,
    now: datetime,
) -> Plan:
    orders = Orders(retried_checks=options.retried_checks)
    if gate is None:
        return options.machine(node, now, orders).advance()
    orders = orders._replace(
        drain_wait=gate.drain_wait(node),
        job_hold=gate.progress.holds.by_job.get(node.name),
        fault_hold=gate.progress.holds.by_fault(node),
        may_run_empty=budget.is_waiting_without_slot(node),
        is_aborted=gate.rollout.spec.state == "aborted",
    )
    machine = options.machine(node, now, orders, evictor)
    has_failed_to_return = node.record.purpose == Purpose.RETURN_TO_SERVICE and node.record.failed_in_state
    is_due = node.needs_upgrade and options.covers(node) and not node.is_held_by_quarantine
    if has_failed_to_return and is_due and not gate.hold_on(node):
        plan = machine.enter(UpgradeState.EVICT, "its driver is to be replaced", purpose=Purpose.UPGRADE.value)
    else:
        plan = machine.advance()
    next_states = [state_of(step.after) for step in plan.steps if isinstance(step.after, Node)]
    if node.is_waiting and UpgradeState.EVICT in next_states:
        plan = budget.end_wait(node, plan)
    # Which node is the first may change, so until one has succeeded each step checks that the rollout has not.
    return gate.after_rollout(plan, if_unchanged=not has_succeeded(gate.rollout))


def withdraw_needless_notices(nodes: Sequence[NodeUpgradeState], gates: Mapping[str, Gate], work: Plan) -> None:
    """Add steps to `work` that take the notice from each pod whose job is on no node that will still be draining."""
    started = [node for node in nodes if node.is_in_progress and node.policy.jobs.notice]
    if not started:
        return
    written = {step.key for step in work.all_steps}
    moved = {step.key.name: state_of(step.after) for step in work.steps if isinstance(step.after, Node)}

    def is_draining(node: NodeUpgradeState) -> bool:
        state, gate = moved.get(node.name, node.state), gates.get(node.pool)
        if gate and gate.blocker and node.is_upgrading and node.is_untouched:
            return False
        is_unblocked = state == UpgradeState.FAILED and not plan_drain(node).blockers
        return is_unblocked or state in (UpgradeState.EVICT, UpgradeState.DRAIN)

    due = {pod.uid for node in started if is_draining(node) for job in node.jobs for pod in job.pods}
    notified = started[0].pod_lister.notified_pods()
    if withdrawals := withdraw_notices([pod for pod in notified if pod.uid not in due and pod.key not in written]):
        # No run looks for notices once the last node is back in service, so that step waits for these.
        keys = tuple(step.key for step in withdrawals)
        work.steps = withdrawals + [
            replace(step, depends_on=step.depends_on + keys) if step.key.kind == NODE else step for step in work.steps
        ]


def keep_maintained_nodes_drained(nodes: Sequence[NodeUpgradeState]) -> list[Step]:
    steps = []
    for node in nodes:
        if node.state == UpgradeState.MAINTENANCE and not node.is_advancing:
            drained = keep_drained(node.manifest)
            if drained != node.manifest:
                steps.append(patch_step(node.manifest, drained, "kept drained for maintenance", log_progress=True))
    return steps


def restore_cordons(nodes: Sequence[NodeUpgradeState], written: Collection[Key] = ()) -> list[Step]:
    """Cordon the quarantined nodes that somebody has uncordoned. Those in `written` have a step already."""
    kept = ((node.manifest, keep_quarantined(node.manifest)) for node in nodes if node.quarantine)
    return [
        patch_step(before, after, "kept in quarantine", log_progress=True)
        for before, after in kept
        if after != before and before.key not in written
    ]
