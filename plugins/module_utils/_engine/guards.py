"""Who holds a Lease, as far as its own times tell."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime

from .._common.errors import AccessDenied, FleetError
from .._common.version import VERSION
from .._k8s.kinds import DEPLOYMENT, LEASE
from .._k8s.names import VERSION_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot

# Helm and OLM give it the same name.
GPU_OPERATOR_DEPLOYMENTS = Query(DEPLOYMENT, fields="metadata.name=gpu-operator")
GPU_OPERATOR_LEASES = Query(LEASE, fields="metadata.name=53822513.nvidia.com")
TAKEOVER_HINT = (
    "Nothing was changed. To take over, run cluster_policy or gpu_cluster with takeover: true (operands_takeover)."
)
_CLOCK_SKEW_SECONDS = 15


def refuse_newer_release(crd: Manifest | None) -> None:
    """Two releases would undo each other's writes, and restart the operands each time."""
    stored = crd.annotations.get(VERSION_ANNOTATION, "") if crd else ""
    theirs, ours = ([int(number) for number in re.findall(r"\d{1,9}", one)[:3]] for one in (stored, VERSION))
    if crd and theirs > ours:
        raise FleetError(
            f"This is gpufleet.nvidia {VERSION}, and the cluster is run by {stored}. Nothing was changed. Upgrade the "
            "collection, or the operator's image. To go back on purpose, first run: kubectl annotate crd "
            f"{crd.name} {VERSION_ANNOTATION}-"
        )


def active_lease_holder(lease: Manifest, now: datetime, clock_skew: int) -> str:
    spec = lease.get("spec", {})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return ""
    age = (now - datetime.fromisoformat(spec["renewTime"])).total_seconds()
    return str(spec["holderIdentity"]) if age < spec.get("leaseDurationSeconds", 0) + clock_skew else ""


def gpu_operator_lease_holder(lease: Manifest, now: datetime) -> str:
    return active_lease_holder(lease, now, _CLOCK_SKEW_SECONDS)


def refuse_while_gpu_operator_runs(snapshot: Snapshot, now: datetime) -> None:
    """Whoever may not see it cannot write what it manages either."""
    signs = []
    with suppress(AccessDenied):
        signs += [
            f"{one.key} has replicas" for one in snapshot.list(GPU_OPERATOR_DEPLOYMENTS) if one["spec"].get("replicas")
        ]
        signs += [
            f"{one.key} is held" for one in snapshot.list(GPU_OPERATOR_LEASES) if gpu_operator_lease_holder(one, now)
        ]
    if signs:
        raise FleetError(f"NVIDIA's GPU Operator is running ({signs[0]}), and would undo our writes. {TAKEOVER_HINT}")
