"""This module plans gpu_node: it drains one node for maintenance, and returns it to service."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace
from datetime import datetime

from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, patch_step
from .._fleet.fleet import Fleet
from .._fleet.node_labels import SKIP_LABEL
from .admission import PodAdmission
from .budget import DisruptionBudget
from .drain import protected_pod
from .health_stage import UNCHECKED
from .node_state import NodeUpgradeState
from .pending import host_work_condition, impact_of, in_progress_condition
from .planner import predicted_evictions
from .record import Purpose, UpgradeState
from .started_nodes import restore_cordons
from .state_machine import NodeStateMachine, Orders, start_node
from .units import Unit


def plan_maintenance(
    budget: DisruptionBudget, node: NodeUpgradeState, now: datetime, holder: str = "", *, check_mode: bool
) -> Plan:
    # Maintenance takes this node alone, whatever else its jobs run on.
    node = replace(node, awaited_on_linked_nodes=())
    machine, unit = NodeStateMachine(node, now), Unit([node])
    in_service = [] if node.is_held_by_quarantine else [node]
    if node.record.work and node.state != UpgradeState.FAILED:
        plan = Plan.of(host_work_condition(node, "it").on_node(node.name))
    elif node.is_in_progress and node.is_under_maintenance and not node.record.work:
        plan = machine.advance()
    elif node.is_in_progress and (not node.is_upgrading or node.state == UpgradeState.FAILED):
        plan = machine.enter(
            UpgradeState.EVICT, "taken for maintenance", purpose=Purpose.MAINTENANCE.value, holder=holder, work={}
        )
    elif node.is_in_progress:
        plan = _wait_for_upgrade(node)
    elif node.is_skipped:
        skipped = Condition.stalled(Reason.UPGRADE_SKIPPED, "", f"it is labelled {SKIP_LABEL}.", "Remove the label.")
        return Plan(conditions=[skipped.on_node(node.name)], unstartable_nodes=[skipped.on_node(node.name)])
    elif denial := protected_pod(node) or budget.admit(unit, in_service, for_maintenance=True)[1]:
        plan = Plan.of(denial.on_node(node.name))
        plan.unstartable_nodes += plan.conditions_with(Progress.STALLED)
    elif node.is_held_by_quarantine:
        # It is out of service already, so it needs no slot.
        started = start_node(node, now, "", purpose=Purpose.MAINTENANCE.value, holder=holder)
        plan = Plan([patch_step(node.manifest, started, "taken for maintenance", log_progress=True)])
    else:
        budget.take(unit)
        start = budget.start_step(node, now, {"purpose": Purpose.MAINTENANCE.value, "holder": holder})
        plan = Plan([*budget.lease_steps(), start])
    # Maintenance replaces no driver, so only the impact of the drain counts.
    impact = impact_of([replace(node, unschedulable_reason=None)])
    plan += replace(impact, upgrades=[], upgrade_restarts=[], unstartable_nodes=[])
    if check_mode:
        plan.deferred += predicted_evictions(node)
    return plan


def plan_return(node: NodeUpgradeState, now: datetime, retried_checks: Set[str] = frozenset()) -> Plan:
    if node.quarantine and not (node.is_under_maintenance or node.record.purpose == Purpose.RETURN_TO_SERVICE):
        return Plan(restore_cordons([node]), conditions=[node.quarantine.condition.on_node(node.name)])
    if not node.is_in_progress:
        if node.manifest.is_cordoned:
            return Plan(warnings=[f"{node.name} stays cordoned, because somebody else cordoned it."])
        return Plan()
    machine = NodeStateMachine(node, now, Orders(retried_checks=retried_checks))
    if node.is_under_maintenance:
        why, purpose = "its maintenance is over", Purpose.RETURN_TO_SERVICE.value
        return machine.enter(UpgradeState.VALIDATE, why, purpose=purpose, pods_to_replace=[], work={}, **UNCHECKED)
    return machine.advance() if node.record.purpose == Purpose.RETURN_TO_SERVICE else _wait_for_upgrade(node)


def warn_if_unable_to_return(fleet: Fleet, node: NodeUpgradeState) -> list[str]:
    """Warn if admission would refuse the operands' pods after maintenance. The drain still goes ahead."""
    denial = PodAdmission(fleet).first_denial(node.pod_lister.paused_daemon_sets(node.manifest), node.name)
    return [f"{node.name} cannot return to service as things stand, because {denial}"] if denial else []


def _wait_for_upgrade(node: NodeUpgradeState) -> Plan:
    return Plan.of(
        in_progress_condition(node, "it", "If nothing is upgrading it, run driver_upgrade.").on_node(node.name)
    )
