"""This module reads from a plan which nodes of a sample have to be looked at by themselves."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from datetime import datetime

from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Failures, Plan, Planner
from ..._k8s.kinds import NODE
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import Pod
from .sampler import Findings, JobsRead, Sampler

# These apply to any number of alike nodes, whatever jobs they run. Their conditions name a representative's peers too.
_SHARED_REASONS = frozenset(
    {
        *(Reason.UPGRADE_REQUIRED, Reason.UPGRADE_SKIPPED, Reason.POD_OUTDATED, Reason.DAEMON_SET_OUTDATED),
        *(Reason.OUT_OF_SCOPE, Reason.NODE_NOT_APPROVED, Reason.OUTSIDE_WINDOW, Reason.FROZEN),
        *(Reason.ROLLOUT_PAUSED, Reason.ROLLOUT_ABORTED, Reason.UPGRADE_HALTED, Reason.UPGRADED_NODE_UNHEALTHY),
        *(Reason.MAX_PARALLEL_UPGRADES, Reason.MAX_UNAVAILABLE, Reason.LEFT_FOR_NEXT_RUN, Reason.SOAKING),
        *(Reason.WAITING_FOR_CANARY, Reason.WAITING_FOR_FIRST_NODE, Reason.WAITING_FOR_ORDER, Reason.WAITING_FOR_WAVE),
    }
)


def on_sample(planner: Planner, identity: Hashable, jobs: JobsRead = JobsRead.OF_STARTED_ROLLOUTS) -> Planner:
    """Return a planner that works on a sample whenever it reads from a cache. `identity` tells it from others."""

    def plan(snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        def examine(sample: Snapshot) -> tuple[Plan, Findings]:
            plan = planner(sample, now, failures)
            return plan, Findings(singled_out_by(plan, sample))

        return Sampler.of(snapshot, identity, jobs).examine(snapshot, now, examine)

    return plan


def singled_out_by(plan: Plan, sample: Snapshot) -> set[str]:
    """Return the nodes for which the plan has a step, or a condition that it does not give to their peers."""
    names = {step.key.name for step in (*plan.steps, *plan.notices) if step.key.kind == NODE}
    names.update(step.before.node_name for step in plan.steps if isinstance(step.before, Pod))
    representatives = [node.name for node in sample.nodes() if sample.peers_of(node.name)]
    for condition in (*plan.conditions, *plan.blockers):
        names.update(_named_alone(condition, representatives, sample))
    return names


def _named_alone(condition: Condition, representatives: list[str], sample: Snapshot) -> Iterator[str]:
    if condition.reason not in _SHARED_REASONS:
        yield from condition.nodes
    elif representatives:
        named = set(condition.nodes)
        yield from (name for name in representatives if name in named and not named.issuperset(sample.peers_of(name)))
