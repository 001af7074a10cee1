"""This module keeps a cache from deciding that an object can be removed."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

from .._k8s.client import Client
from .._k8s.kinds import POD
from .._k8s.live_snapshot import LiveSnapshot
from .._k8s.snapshot import Snapshot
from .plan import Failures, Plan, Step

_Planner = Callable[[Snapshot, datetime, Failures], Plan]


def with_live_removals(planner: _Planner, client: Client) -> _Planner:
    """Return a planner that makes its plan again from the API server if that removes an object.

    An object is removed because no job, pod or node is left to need it, and a cache cannot prove that. It is rare
    enough to read everything, except for a pod, whose deletion names its own live reads.
    """

    def plan_removals_live(snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        plan = planner(snapshot, now, failures)
        removes = any(_is_removal(step) and step.key not in failures for step in plan.steps)
        if removes and not isinstance(snapshot, LiveSnapshot):
            return planner(LiveSnapshot(client), now, failures)
        return plan

    return plan_removals_live


def _is_removal(step: Step) -> bool:
    return step.after is None and step.key.kind != POD and not step.is_bookkeeping
