"""This module advances the rollouts of all pools by one look at their nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..._engine.plan import Plan
from ..node_state import NodeUpgradeState
from .events import event_notices
from .gate import Gate
from .lifecycle import CurrentRollouts, Target, by_pool
from .progress import RolloutProgress, observe_progress


@dataclass(frozen=True)
class AdvancedRollouts:
    # A pool without a rollout has no gate, and none of its nodes starts.
    gates: Mapping[str, Gate]
    # These are all nodes, each with its rollout's overrides and its verdict on the node's failure.
    nodes: Sequence[NodeUpgradeState]
    # This stores the rollouts and sends their Events.
    plan: Plan


def advance_rollouts(
    current: CurrentRollouts, targets: Mapping[str, Target], nodes: Sequence[NodeUpgradeState], now: datetime
) -> AdvancedRollouts:
    nodes_by_pool, by_name = by_pool(nodes), {node.name: node for node in nodes}
    plan, gates = Plan(), {}
    for pool, rollout in current.by_pool.items():
        progress = observe_progress(rollout, targets[pool], nodes_by_pool[pool], by_name, current.stored, now)
        governed = _under_rollout(progress, nodes_by_pool[pool])
        by_name |= {node.name: node for node in governed}
        active = [by_name[node.name] for node in progress.active]
        gates[pool] = Gate(replace(progress, active=active), governed, now)
        if steps := progress.rollout.write_steps():
            plan.steps += steps
            plan.notices += event_notices(progress.rollout, by_name, now)
        plan.requeue_at += gates[pool].requeue_at
    plan.steps += current.cleanup
    return AdvancedRollouts(gates, list(by_name.values()), plan)


def _under_rollout(progress: RolloutProgress, nodes: Sequence[NodeUpgradeState]) -> list[NodeUpgradeState]:
    policy, excused = progress.policy, progress.excused_nodes
    last_good = progress.rollout.last_good_settings
    return [
        node
        if node.policy is policy and not node.is_in_progress and node.name not in excused
        else replace(node, policy=policy, is_excused=node.name in excused, last_good=last_good)
        for node in nodes
    ]
