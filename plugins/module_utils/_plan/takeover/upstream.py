"""Finds NVIDIA's GPU Operator, beside which nothing of ours may write."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime

from ..._errors import AccessDenied, FleetError
from ..._objects import DAEMON_SET, DEPLOYMENT, LEASE, PREFIX, Manifest, annotations_of, key_of
from ..leases import live_holder
from ..scope import Scope
from ..snapshot import Query, Snapshot

# Helm and OLM give it the same name.
OPERATORS = Query(DEPLOYMENT, fields="metadata.name=gpu-operator")
LEASES = Query(LEASE, fields="metadata.name=53822513.nvidia.com")
# It rewrites a DaemonSet whose annotation is missing or is not the one that it expects.
APPLIED_HASH = "nvidia.com/last-applied-hash"
RELEASED = PREFIX + "released"
_WAY = "Nothing was changed. To take over, run cluster_policy or gpu_cluster with takeover: true (operands_takeover)."
_CLOCK_SKEW_SECONDS = 15


def lease_holder(lease: Manifest, now: datetime) -> str:
    return live_holder(lease, now, _CLOCK_SKEW_SECONDS)


def is_theirs(daemon_set: Manifest) -> bool:
    return APPLIED_HASH in annotations_of(daemon_set)


def refuse_while_it_runs(snapshot: Snapshot, now: datetime) -> None:
    """Whoever may not see it cannot write what it manages either."""
    signs = []
    with suppress(AccessDenied):
        signs += [f"{key_of(one)} has replicas" for one in snapshot.list(OPERATORS) if one["spec"].get("replicas")]
        signs += [f"{key_of(one)} is held" for one in snapshot.list(LEASES) if lease_holder(one, now)]
    if signs:
        raise FleetError(f"NVIDIA's GPU Operator is running ({signs[0]}), and would undo our writes. {_WAY}")


def refuse_what_is_its(scope: Scope, resource: Manifest | None) -> None:
    """For a GPU Operator that is stopped, or yet to come back."""
    if RELEASED in annotations_of(resource):
        raise FleetError(f"{scope.owner} has been released to NVIDIA's GPU Operator. {_WAY}")
    for live in scope.live(DAEMON_SET):
        if is_theirs(live):
            raise FleetError(f"{key_of(live)} is managed by NVIDIA's GPU Operator. {_WAY}")
