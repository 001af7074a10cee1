"""This module keeps a run from writing beside a newer release, or beside NVIDIA's GPU Operator."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime

from .._common.errors import AccessDenied
from .._common.version import VERSION
from .._k8s.kinds import DEPLOYMENT, LEASE
from .._k8s.names import VERSION_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot
from .conditions import Reason, RefusedError

# Helm and OLM give the Deployment the same name.
GPU_OPERATOR_DEPLOYMENTS = Query(DEPLOYMENT, fields="metadata.name=gpu-operator")
GPU_OPERATOR_LEASES = Query(LEASE, fields="metadata.name=53822513.nvidia.com")
TAKEOVER_HINT = "To take over, run cluster_policy or gpu_cluster with takeover: true (operands_takeover)."
_CLOCK_SKEW_SECONDS = 15


def refuse_newer_release(crd: Manifest | None) -> None:
    """Two releases would undo each other's writes, and restart the operands each time."""
    if crd is None:
        return
    stored = crd.annotations.get(VERSION_ANNOTATION, "")
    if _version_numbers(stored) > _version_numbers(VERSION):
        raise RefusedError.because(
            Reason.NEWER_RELEASE,
            "",
            f"This is gpufleet.nvidia {VERSION}, and the cluster is run by {stored}.",
            "Upgrade the collection, or the operator's image. To go back on purpose, first run: "
            f"kubectl annotate crd {crd.name} {VERSION_ANNOTATION}-",
        )


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]


def refuse_while_gpu_operator_runs(snapshot: Snapshot, now: datetime) -> None:
    evidence = []
    # A user who may not see the GPU Operator cannot write what it manages either.
    with suppress(AccessDenied):
        deployments = snapshot.deployments(GPU_OPERATOR_DEPLOYMENTS)
        evidence += [f"{deployment.key} has replicas" for deployment in deployments if deployment.replicas]
        leases = snapshot.list(GPU_OPERATOR_LEASES)
        evidence += [f"{lease.key} is held" for lease in leases if gpu_operator_lease_holder(lease, now)]
    if evidence:
        message = f"NVIDIA's GPU Operator is running ({evidence[0]}), and would undo our writes."
        raise RefusedError.because(Reason.GPU_OPERATOR_RUNNING, "", message, TAKEOVER_HINT)


def gpu_operator_lease_holder(lease: Manifest, now: datetime) -> str:
    return active_lease_holder(lease, now, _CLOCK_SKEW_SECONDS)


def active_lease_holder(lease: Manifest, now: datetime, clock_skew_seconds: int) -> str:
    """Return who holds the Lease, or an empty string if by its own times it has expired."""
    spec = lease.get("spec", {})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return ""
    age = (now - datetime.fromisoformat(spec["renewTime"])).total_seconds()
    return str(spec["holderIdentity"]) if age < spec.get("leaseDurationSeconds", 0) + clock_skew_seconds else ""
