"""Finds NVIDIA's GPU Operator, beside which nothing of ours may write."""

from __future__ import annotations

from .._common.data import dig
from .._common.errors import FleetError
from .._engine.guards import (
    TAKEOVER_HINT,
)
from .._k8s.objects import (
    DAEMON_SET,
    DEPLOYMENT,
    OPERATOR_SELECTOR,
    PREFIX,
    Manifest,
    annotations_of,
    finalizers_of,
    key_of,
    with_metadata,
)
from .._k8s.snapshot import Query, Snapshot
from .scope import Scope

# It rewrites a DaemonSet whose annotation is missing or is not the one that it expects.
APPLIED_HASH = "nvidia.com/last-applied-hash"
RELEASED = PREFIX + "released"

DEFAULT_NAMESPACE = "gpu-operator"
FINALIZER = PREFIX + "teardown"
# Ours does its job, and nobody would remove it. The GPU Operator puts it back by itself.
_THEIR_FINALIZER = "gpucluster.nvidia.com/dra-resourceclaim"
# The status names the namespace too, but a run can be cut short before it writes one.
_NAMESPACE = PREFIX + "namespace"


def is_managed_by_gpu_operator(daemon_set: Manifest) -> bool:
    return APPLIED_HASH in annotations_of(daemon_set)


def refuse_gpu_operator_objects(scope: Scope, resource: Manifest | None) -> None:
    """For a GPU Operator that is stopped, or yet to come back."""
    if RELEASED in annotations_of(resource):
        raise FleetError(f"{scope.owner} has been released to NVIDIA's GPU Operator. {TAKEOVER_HINT}")
    for live in scope.live(DAEMON_SET):
        if is_managed_by_gpu_operator(live):
            raise FleetError(f"{key_of(live)} is managed by NVIDIA's GPU Operator. {TAKEOVER_HINT}")


def recorded_namespace(stored: Manifest | None) -> str:
    return str(dig(stored, "status", "namespace") or annotations_of(stored).get(_NAMESPACE, ""))


def namespace_for(stored: Manifest | None, requested: str) -> str:
    current = recorded_namespace(stored)
    if stored and current and requested and requested != current:
        raise FleetError(
            f"{key_of(stored)} runs its operands in the namespace {current}. Moving them to {requested} would restart "
            "them all, so it is not done in place. Nothing was changed. Leave the namespace out; or uninstall "
            f"(state: absent), then install in {requested}."
        )
    return current or requested or DEFAULT_NAMESPACE


def operators_namespace(snapshot: Snapshot) -> str:
    """Where the operator's Deployment runs, if there is one. Its rights hold only there."""
    return next((key_of(live).namespace for live in snapshot.list(Query(DEPLOYMENT, labels=OPERATOR_SELECTOR))), "")


def mark_as_managed(resource: Manifest, namespace: str) -> Manifest:
    finalizers = [name for name in dict.fromkeys([*finalizers_of(resource), FINALIZER]) if name != _THEIR_FINALIZER]
    return with_metadata(resource, finalizers=finalizers, annotations={_NAMESPACE: namespace, RELEASED: None})
