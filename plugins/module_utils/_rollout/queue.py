"""This module decides which of the nodes that need an upgrade start now, and says why the others do not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan
from .._fleet.pod_conditions import NODE_NOT_READY
from .._k8s.selectors import Selector
from .budget import DisruptionBudget
from .drain import plan_drain
from .node_state import NodeUpgradeState

_LEFT_FOR_NEXT_RUN = Condition.waiting(Reason.LEFT_FOR_NEXT_RUN, "", "left for the next run.")


class RolloutOptions(NamedTuple):
    """These say which nodes a run may start, and in what order. It finishes those in progress in any case."""

    selector: Selector = Selector()
    only_auto: bool = False
    canary: Sequence[str] = ()
    order: Sequence[str] = ()
    excluded: Collection[str] = ()
    # The run is about to end, so it starts no further node.
    is_ending: bool = False

    def covers(self, node: NodeUpgradeState) -> bool:
        is_selected = node.name in self.canary or self.selector.selects(node.manifest.labels)
        return is_selected and node.name not in self.excluded and (node.policy.auto_upgrade or not self.only_auto)


def start_queued_nodes(
    nodes: Sequence[NodeUpgradeState],
    queue: Sequence[NodeUpgradeState],
    budget: DisruptionBudget,
    options: RolloutOptions,
    halts: Mapping[str, Condition],
) -> Plan:
    """Take slots from the budget for the head of the queue, and return the conditions of the rest."""
    canaries = [
        node.name for node in nodes if node.name in options.canary and (node.needs_upgrade or node.is_in_progress)
    ]
    behind_canary = Condition.stalled(
        Reason.WAITING_FOR_CANARY, "", f"waiting for the canary {truncate_list(canaries)}."
    )
    behind_earlier_node = None
    ordered = set(options.order)
    blocked: dict[Condition, list[NodeUpgradeState]] = defaultdict(list)
    queued: dict[Condition, list[NodeUpgradeState]] = defaultdict(list)
    for unit in _units_in_order(queue, budget, options):
        is_behind_canary = canaries and not any(node.name in canaries for node in unit)
        not_its_turn = behind_canary if is_behind_canary else behind_earlier_node
        for node in unit:
            if blocker := _start_blocker(node) or halts.get(node.pool):
                blocked[blocker].append(node)
            elif wait := not_its_turn or budget.denial_reason(node):
                queued[wait].append(node)
            elif options.is_ending:
                queued[_LEFT_FOR_NEXT_RUN].append(node)
            else:
                budget.take(node)
                continue
            if node.name in ordered and not behind_earlier_node:
                message = f"waiting for {node.name}, which comes first in the order."
                behind_earlier_node = Condition.stalled(Reason.WAITING_FOR_ORDER, "", message)

    plan = Plan.of(*(_on_nodes(blocker, group) for blocker, group in blocked.items()))
    # Queued nodes are not reported in a plan that starts one.
    if budget.taken:
        return plan
    advancing_pools = {node.pool for node in nodes if node.is_advancing}
    for wait, group in queued.items():
        progress = wait.progress
        if options.is_ending:
            progress = Progress.WAITING
        elif group[0].pool in advancing_pools:
            # The conditions of the nodes ahead say whether waiting helps.
            progress = Progress.STALLED
        plan.conditions.append(_on_nodes(wait, group).with_progress(progress))
    return plan


def _start_blocker(node: NodeUpgradeState) -> Condition | None:
    return NODE_NOT_READY if node.manifest.is_not_ready else node.daemonset_outdated or node.unschedulable_reason


def _on_nodes(condition: Condition, nodes: Sequence[NodeUpgradeState]) -> Condition:
    names = sorted(node.name for node in nodes)
    return replace(condition, subject=truncate_list(names), nodes=tuple(names))


def _units_in_order(
    queue: Sequence[NodeUpgradeState], budget: DisruptionBudget, options: RolloutOptions
) -> list[list[NodeUpgradeState]]:
    """Group the queue by topology domain. Each domain goes where its first node would."""
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys([*options.canary, *options.order]))}
    reserved = {node.name for node in budget.reserved}

    def position(node: NodeUpgradeState) -> tuple[object, ...]:
        return ranks.get(node.name, len(ranks)), node.name not in reserved, _upgrade_order(node)

    units = defaultdict(list)
    for node in sorted(queue, key=position):
        units[node.pool, budget.unit_of(node)].append(node)
    return list(units.values())


def _upgrade_order(node: NodeUpgradeState) -> tuple[object, ...]:
    """Broken nodes go first and blocked ones last. Idle ones go early, so a bad driver shows before a job is lost."""
    drain = plan_drain(node)
    return bool(drain.blockers), node.are_drivers_ready, not node.manifest.is_cordoned, bool(drain.to_evict), node.name
