"""This module adds to a planner the two precautions against a stale cache that hold for any plan."""

from __future__ import annotations

from datetime import datetime

from .._common.data import dig
from .._k8s.client import Client
from .._k8s.kinds import CLAIM, POD, Key
from .._k8s.live_snapshot import LiveSnapshot
from .._k8s.snapshot import Query, Snapshot, newest_dra_query
from .._k8s.views import Pod
from .plan import Failures, Plan, Planner, Step

# For more claims than this, one list is cheaper.
_MAX_CLAIMS = 200


def with_cache_guard(planner: Planner, client: Client) -> Planner:
    """Return a planner that makes its plan again from the API server if that removes an object.

    An object is removed because no job, pod or node is left to need it, and a cache cannot prove that. It is rare
    enough to read everything, except for a pod, whose deletion names its own live reads.
    """

    def guarded_plan(snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        plan = planner(snapshot, now, failures)
        if not snapshot.is_from_cache:
            return plan
        if any(_is_removal(step) and step.key not in failures for step in plan.steps):
            plan = planner(LiveSnapshot(client), now, failures)
            plan.live_reads = []
        plan.live_reads += _claims_of_listed_pods(snapshot, plan)
        return plan

    return guarded_plan


def _is_removal(step: Step) -> bool:
    return step.after is None and step.key.kind != POD and not step.is_bookkeeping


def _claims_of_listed_pods(snapshot: Snapshot, plan: Plan) -> list[Key | Query]:
    """A pod whose ResourceClaim is not yet allocated in the cache looks like one without a GPU."""
    queries = (read for read in plan.live_reads if isinstance(read, Query) and read.kind == POD)
    pods = (pod for query in queries for pod in snapshot.pods(query) if pod.has_claims and not pod.operand)
    names = sorted({(pod.namespace, name) for pod in pods for name in _claim_names(pod)})
    claims = newest_dra_query(snapshot, Query(CLAIM)) if names else None
    if claims is None:
        return []
    return [claims] if len(names) > _MAX_CLAIMS else [Key(claims.kind, namespace, name) for namespace, name in names]


def _claim_names(pod: Pod) -> list[str]:
    """Only the pod's status names a claim that was made from a template, or for an extended resource."""
    entries = [
        *(dig(pod, "spec", "resourceClaims") or []),
        *(dig(pod, "status", "resourceClaimStatuses") or []),
        dig(pod, "status", "extendedResourceClaimStatus") or {},
    ]
    return [entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")]
