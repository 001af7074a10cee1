"""Finds NVIDIA's GPU Operator, beside which nothing of ours may write."""

from __future__ import annotations

from .._common.data import dig
from .._engine.conditions import Reason, RefusedError
from .._engine.guards import (
    TAKEOVER_HINT,
)
from .._k8s.kinds import DEPLOYMENT
from .._k8s.names import OPERATOR_SELECTOR, PREFIX
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot
from .scope import Scope

# It rewrites a DaemonSet whose annotation is missing or is not the one that it expects.
APPLIED_HASH_ANNOTATION = "nvidia.com/last-applied-hash"
RELEASED_ANNOTATION = PREFIX + "released"

DEFAULT_NAMESPACE = "gpu-operator"
FINALIZER = PREFIX + "teardown"
# Ours does its job, and nobody would remove it. The GPU Operator puts it back by itself.
_THEIR_FINALIZER = "gpucluster.nvidia.com/dra-resourceclaim"
# The status names the namespace too, but a run can be cut short before it writes one.
_NAMESPACE = PREFIX + "namespace"


def is_managed_by_gpu_operator(daemon_set: Manifest) -> bool:
    return APPLIED_HASH_ANNOTATION in daemon_set.annotations


def refuse_gpu_operator_objects(scope: Scope, resource: Manifest | None) -> None:
    """For a GPU Operator that is stopped, or yet to come back."""
    if resource and RELEASED_ANNOTATION in resource.annotations:
        raise RefusedError.because(
            Reason.MANAGED_BY_GPU_OPERATOR,
            scope.owner,
            f"{scope.owner} has been released to NVIDIA's GPU Operator.",
            TAKEOVER_HINT,
        )
    for live in scope.daemon_sets:
        if is_managed_by_gpu_operator(live):
            raise RefusedError.because(
                Reason.MANAGED_BY_GPU_OPERATOR,
                live.key,
                f"{live.key} is managed by NVIDIA's GPU Operator.",
                TAKEOVER_HINT,
            )


def recorded_namespace(stored: Manifest | None) -> str:
    if stored is None:
        return ""
    return str(dig(stored, "status", "namespace") or stored.annotations.get(_NAMESPACE, ""))


def namespace_for(stored: Manifest | None, requested: str) -> str:
    current = recorded_namespace(stored)
    if stored and current and requested and requested != current:
        raise RefusedError.because(
            Reason.IMMUTABLE_FIELD,
            stored.key,
            f"{stored.key} runs its operands in the namespace {current}. Moving them to {requested} would restart "
            "them all, so it is not done in place.",
            f"Leave the namespace out; or uninstall (state: absent), then install in {requested}.",
        )
    return current or requested or DEFAULT_NAMESPACE


def operators_namespace(snapshot: Snapshot) -> str:
    """Where the operator's Deployment runs, if there is one. Its rights hold only there."""
    return next((live.key.namespace for live in snapshot.list(Query(DEPLOYMENT, labels=OPERATOR_SELECTOR))), "")


def mark_as_managed(resource: Manifest, namespace: str) -> Manifest:
    finalizers = [name for name in dict.fromkeys([*resource.finalizers, FINALIZER]) if name != _THEIR_FINALIZER]
    return resource.with_metadata(finalizers=finalizers, annotations={_NAMESPACE: namespace, RELEASED_ANNOTATION: None})
