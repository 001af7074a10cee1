"""Finds the users' pods that would lose their GPUs with the driver."""

from __future__ import annotations

from collections.abc import Collection

from .._data import dig
from .._objects import POD, Kind, Manifest, containers_of, name_of, operand_of
from .scope import Scope
from .snapshot import Query

_RESOURCES = ("nvidia.com/gpu", "nvidia.com/mig-")
_DRA_DRIVER = "gpu.nvidia.com"
_CLAIM_KINDS = [Kind(f"resource.k8s.io/{v}", "ResourceClaim", "resourceclaims") for v in ("v1", "v1beta2", "v1beta1")]


def _requests_gpu(pod: Manifest) -> bool:
    return any(
        name.startswith(_RESOURCES) and amount != "0"
        for container in containers_of(pod["spec"])
        for part in ("limits", "requests")
        for name, amount in (dig(container, "resources", part) or {}).items()
    )


def _may_use_gpu(pod: Manifest) -> bool:
    return _requests_gpu(pod) or "resourceClaims" in pod["spec"] or "runtimeClassName" in pod["spec"]


_CANDIDATES = Query(POD, fields="spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed", keep=_may_use_gpu)


def gpu_pods(scope: Scope, nodes: Collection[str], runtime_class: str) -> list[Manifest]:
    """By resource, by DRA claim, or by NVIDIA's runtime, which gives a pod GPUs that it never asked for."""
    pods = [
        pod
        for pod in (scope.snapshot.list(_CANDIDATES) if nodes else [])
        if pod["spec"]["nodeName"] in nodes and not operand_of(pod) and not scope.owner.controls(pod)
    ]
    claimants = _claimants(scope) if any("resourceClaims" in pod["spec"] for pod in pods) else set()
    runtimes = (runtime_class, "nvidia", "nvidia-cdi", "nvidia-legacy")
    return [
        pod
        for pod in pods
        if _requests_gpu(pod) or pod["metadata"]["uid"] in claimants or pod["spec"].get("runtimeClassName") in runtimes
    ]


def pod_names(pods: list[Manifest]) -> list[str]:
    return sorted(f"{pod['metadata']['namespace']}/{name_of(pod)}" for pod in pods)


def _claimants(scope: Scope) -> set[str]:
    queries = (Query(kind) for kind in _CLAIM_KINDS)
    claims = next((scope.snapshot.list(query) for query in queries if scope.snapshot.serves(query)), [])
    return {
        consumer["uid"]
        for claim in claims
        for device in dig(claim, "status", "allocation", "devices", "results") or []
        if device["driver"] == _DRA_DRIVER and not device.get("adminAccess")
        for consumer in claim["status"].get("reservedFor", [])
    }
