"""This module advances the rollouts of all pools by one look at their nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..._api.driver import UpgradePolicy
from ..._engine.plan import Plan, Step
from ..._fleet.jobs.job import Job
from ..._k8s.views import Pod
from ..node_state import NodeUpgradeState, with_policy
from ..units import with_linked_waits
from .events import event_notices
from .gate import Gate
from .holds import Holds
from .interrupted_jobs import with_interruptions
from .lifecycle import CurrentRollouts, Target, by_pool
from .progress import RolloutProgress, observe_progress
from .rollout import HOST_ACTIONS


@dataclass(frozen=True)
class AdvancedRollouts:
    # A pool without a rollout has no gate, and none of its nodes starts.
    gates: Mapping[str, Gate]
    # These are all nodes, each with its rollout's overrides and its verdict on the node's failure.
    nodes: Sequence[NodeUpgradeState]
    # These finish the rollouts that are superseded, and delete the old ones.
    cleanup: Sequence[Step]

    def store(self, now: datetime, evictions: Mapping[str, Mapping[Job, Sequence[Pod]]] | None = None) -> Plan:
        """Return the plan that stores the rollouts and sends their Events. `evictions` are added to them, by pool."""
        plan, by_name = Plan(), {node.name: node for node in self.nodes}
        for pool, gate in self.gates.items():
            rollout = with_interruptions(gate.rollout, (evictions or {}).get(pool, {}), now)
            if steps := rollout.write_steps():
                plan.steps += steps
                plan.notices += event_notices(rollout, by_name, now)
        plan.steps += self.cleanup
        return plan


def advance_rollouts(
    current: CurrentRollouts,
    targets: Mapping[str, Target],
    nodes: Sequence[NodeUpgradeState],
    now: datetime,
    policies: Mapping[str, UpgradePolicy] | None = None,
) -> AdvancedRollouts:
    """A forecast gives `policies`, by pool, in place of the targets' policies with the rollouts' overrides."""
    nodes_by_pool, by_name = by_pool(nodes), {node.name: node for node in nodes}
    gates = {}
    for pool, rollout in current.by_pool.items():
        policy = (policies or {}).get(pool) or rollout.spec.overrides.applied_to(targets[pool].policy)
        governed = with_policy(policy, nodes_by_pool[pool])
        governed = with_linked_waits(governed, Holds(rollout, policy, governed, current.stored, now).due_nodes)
        by_name |= {node.name: node for node in governed}
        progress = observe_progress(rollout, targets[pool], policy, governed, by_name, current.stored, now)
        governed = _with_verdicts(progress, governed)
        by_name |= {node.name: node for node in governed}
        active = [by_name[node.name] for node in progress.active]
        gates[pool] = Gate(replace(progress, active=active), governed, now)
    _share_halts_between_hosts(list(gates.values()))
    return AdvancedRollouts(gates, list(by_name.values()), current.cleanup)


def _share_halts_between_hosts(gates: Sequence[Gate]) -> None:
    """Each pool has its own driver pods, but a playbook does the same work on the hosts of all pools."""
    of_hosts = [gate for gate in gates if gate.rollout.spec.action in HOST_ACTIONS]
    halts = [gate.blocker for gate in of_hosts if gate.progress.halting_failures]
    for gate in of_hosts if halts else ():
        gate.blocker = gate.blocker or halts[0]


def _with_verdicts(progress: RolloutProgress, nodes: Sequence[NodeUpgradeState]) -> list[NodeUpgradeState]:
    excused, last_good = progress.excused_nodes, progress.rollout.last_good_settings
    return [
        replace(node, is_excused=node.name in excused, last_good=last_good)
        if node.is_in_progress or node.name in excused
        else node
        for node in nodes
    ]
