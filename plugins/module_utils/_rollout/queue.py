"""This module decides which of the nodes that need an upgrade start now, and says why the others do not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan
from .._fleet.pod_conditions import NODE_NOT_READY
from .budget import DisruptionBudget
from .drain import plan_drain, protected_pod
from .gpu_rollout.gate import Gate
from .gpu_rollout.holds import group_by_condition
from .gpu_rollout.rollout import ranks_of_named_nodes
from .node_state import NodeUpgradeState

_LEFT_FOR_NEXT_RUN = Condition.waiting(Reason.LEFT_FOR_NEXT_RUN, "", "left for the next run.")


def start_queued_nodes(
    nodes: Sequence[NodeUpgradeState],
    queue: Sequence[NodeUpgradeState],
    budget: DisruptionBudget,
    gates: Mapping[str, Gate],
    *,
    is_ending: bool,
) -> Plan:
    """Take slots from the budget for the head of the queue, and return the conditions of the rest.

    A run that `is_ending` starts no further node.
    """
    canaries = _unproven_canaries(nodes, gates)
    behind_canary = Condition.stalled(
        Reason.WAITING_FOR_CANARY, "", f"waiting for the canary {truncate_list(canaries)}."
    )
    behind_earlier_node = None
    ordered = {name for gate in gates.values() for name in gate.rollout.spec.order}
    blocked: list[tuple[NodeUpgradeState, Condition]] = []
    queued: dict[Condition, list[NodeUpgradeState]] = defaultdict(list)
    for unit in _units_in_order(queue, budget, gates):
        gate = gates[unit[0].pool]
        is_behind_canary = canaries and gate.rollout.spec.canary and not any(node.name in canaries for node in unit)
        not_its_turn = behind_canary if is_behind_canary else behind_earlier_node
        # A job in a topology domain ends with any of its nodes, so a protected pod holds them all.
        protection = next(filter(None, map(protected_pod, unit)), None)
        for node in unit:
            if blocker := gate.blocker or _start_blocker(node) or protection:
                blocked.append((node, blocker))
            elif wait := not_its_turn or budget.denial_reason(node) or gate.start_wait(node, budget):
                queued[wait].append(node)
            elif is_ending:
                queued[_LEFT_FOR_NEXT_RUN].append(node)
            else:
                budget.take(node)
                continue
            if node.name in ordered and not behind_earlier_node:
                message = f"waiting for {node.name}, which comes first in the order."
                behind_earlier_node = Condition.stalled(Reason.WAITING_FOR_ORDER, "", message)

    plan = Plan.of(*group_by_condition(blocked))
    # Queued nodes are not reported in a plan that starts one.
    if budget.taken:
        return plan
    advancing_pools = {node.pool for node in nodes if node.is_advancing and not node.has_given_up_slot}
    for wait, group in queued.items():
        progress = wait.progress
        if is_ending:
            progress = Progress.WAITING
        elif group[0].pool in advancing_pools:
            # The conditions of the nodes ahead say whether waiting helps.
            progress = Progress.STALLED
        plan.conditions.append(wait.on_nodes(node.name for node in group).with_progress(progress))
    return plan


def _unproven_canaries(nodes: Sequence[NodeUpgradeState], gates: Mapping[str, Gate]) -> list[str]:
    """A canary holds back the nodes of other pools too, if the same run has named it for them."""
    canaries = {name for gate in gates.values() for name in gate.rollout.spec.canary}
    return [
        node.name
        for node in nodes
        if node.name in canaries and (node.needs_upgrade or node.is_in_progress)
        if not (node.is_skipped or node.is_excused)
    ]


def _start_blocker(node: NodeUpgradeState) -> Condition | None:
    return NODE_NOT_READY if node.manifest.is_not_ready else node.daemonset_outdated or node.unschedulable_reason


def _units_in_order(
    queue: Sequence[NodeUpgradeState], budget: DisruptionBudget, gates: Mapping[str, Gate]
) -> list[list[NodeUpgradeState]]:
    """Group the queue by topology domain. Each domain goes where its first node would."""
    ranks = ranks_of_named_nodes([gate.rollout for gate in gates.values()])
    reserved = {node.name for node in budget.reserved}

    def position(node: NodeUpgradeState) -> tuple[object, ...]:
        return ranks.get(node.name, len(ranks)), node.name not in reserved, _upgrade_order(node, gates[node.pool])

    units = defaultdict(list)
    for node in sorted(queue, key=position):
        units[node.pool, budget.unit_of(node)].append(node)
    return list(units.values())


def _upgrade_order(node: NodeUpgradeState, gate: Gate) -> tuple[object, ...]:
    """Broken nodes go first and blocked ones last. Idle ones go early, so a bad driver shows before a job is lost."""
    drain = plan_drain(node)
    # In a rollback, a failed validator marks a broken node too. Otherwise it is not worth listing all validators.
    validators = node.pod_lister.validator_pods(node.name) if gate.rollout.spec.reverts_pods_since else []
    is_working = node.are_drivers_ready and all(pod.is_ready for pod in validators)
    return bool(drain.blockers), is_working, not node.manifest.is_cordoned, bool(drain.to_evict), node.name
