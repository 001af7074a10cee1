"""This module reads and writes the metadata that shows who manages a custom resource, and in which namespace.

A resource is managed either by us or by NVIDIA's GPU Operator, never by both.
"""

from __future__ import annotations

from .._common.data import dig
from .._engine.conditions import Reason, RefusedError
from .._engine.guards import TAKEOVER_HINT
from .._k8s.kinds import DEPLOYMENT
from .._k8s.names import OPERATOR_SELECTOR, PREFIX
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot
from .scope import Scope

# The GPU Operator rewrites a DaemonSet on which this annotation is missing or has an unexpected value.
APPLIED_HASH_ANNOTATION = "nvidia.com/last-applied-hash"
# This annotation marks a resource that we have handed back to the GPU Operator.
RELEASED_ANNOTATION = PREFIX + "released"

DEFAULT_NAMESPACE = "gpu-operator"
FINALIZER = PREFIX + "teardown"
# We drop this finalizer, since ours does its job and nobody else would remove it. The GPU Operator adds it again.
_GPU_OPERATOR_FINALIZER = "gpucluster.nvidia.com/dra-resourceclaim"
# The status names the namespace too, but a run can be interrupted before it writes a status.
_NAMESPACE_ANNOTATION = PREFIX + "namespace"


def is_managed_by_gpu_operator(obj: Manifest) -> bool:
    return APPLIED_HASH_ANNOTATION in obj.annotations


def refuse_gpu_operator_objects(scope: Scope, resource: Manifest | None) -> None:
    """Raise RefusedError if the resource or a DaemonSet belongs to the GPU Operator, even one that is not running."""
    if resource and RELEASED_ANNOTATION in resource.annotations:
        raise RefusedError.because(
            Reason.MANAGED_BY_GPU_OPERATOR,
            scope.owner,
            "it has been released to NVIDIA's GPU Operator.",
            TAKEOVER_HINT,
        )
    for daemon_set in scope.daemon_sets:
        if is_managed_by_gpu_operator(daemon_set):
            raise RefusedError.because(
                Reason.MANAGED_BY_GPU_OPERATOR,
                daemon_set.key,
                "it is managed by NVIDIA's GPU Operator.",
                TAKEOVER_HINT,
            )


def recorded_namespace(stored: Manifest | None) -> str:
    """Return the namespace in which the resource's operands were installed, or an empty string."""
    if stored is None:
        return ""
    return str(dig(stored, "status", "namespace") or stored.annotations.get(_NAMESPACE_ANNOTATION, ""))


def resolve_namespace(stored: Manifest | None, requested: str) -> str:
    """Return the namespace for the operands. Raise RefusedError if the request would move existing ones."""
    current = recorded_namespace(stored)
    if stored and current and requested and requested != current:
        raise RefusedError.because(
            Reason.IMMUTABLE_FIELD,
            stored.key,
            f"it runs its operands in the namespace {current}. Moving them to {requested} would restart "
            "them all, so it is not done in place.",
            f"Leave the namespace out; or uninstall (state: absent), then install in {requested}.",
        )
    return current or requested or DEFAULT_NAMESPACE


def operator_namespace(snapshot: Snapshot) -> str:
    """Return the namespace of our operator's Deployment, or an empty string. Its permissions apply only there."""
    deployments = snapshot.deployments(Query(DEPLOYMENT, labels=OPERATOR_SELECTOR))
    return deployments[0].namespace if deployments else ""


def mark_as_managed(resource: Manifest, namespace: str) -> Manifest:
    """Return the resource with our finalizer and its operands' namespace, and without the GPU Operator's marks."""
    finalizers = [name for name in dict.fromkeys([*resource.finalizers, FINALIZER]) if name != _GPU_OPERATOR_FINALIZER]
    annotations = {_NAMESPACE_ANNOTATION: namespace, RELEASED_ANNOTATION: None}
    return resource.with_metadata(finalizers=finalizers, annotations=annotations)
