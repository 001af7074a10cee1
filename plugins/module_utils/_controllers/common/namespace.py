"""This module creates the operands' namespace, sets the labels that they need on it, and restores those later."""

from __future__ import annotations

import json
from collections.abc import Mapping

from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, create_step, patch_step
from ..._k8s.kinds import NAMESPACE, Key
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import manifest

# A ResourceClaim can have admin access to GPUs that are in use only in a namespace with this label.
ADMIN_ACCESS_LABEL = "resource.kubernetes.io/admin-access"
_PRIVILEGED_LABELS = {f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ("enforce", "audit", "warn")}
# OpenShift's own Prometheus is meant only for the namespace that the GPU Operator has there.
_MONITORING_LABEL = "openshift.io/cluster-monitoring"
_MONITORED_NAMESPACE = "nvidia-gpu-operator"
# This annotation maps each label that we set to the value that it had before.
_ORIGINAL_LABELS = PREFIX + "labels"


def required_namespace_labels(
    name: str, *, has_claims: bool, is_privileged: bool, is_openshift: bool
) -> dict[str, str]:
    labels = {}
    if has_claims:
        labels[ADMIN_ACCESS_LABEL] = "true"
    if is_privileged or is_openshift:
        labels |= _PRIVILEGED_LABELS
    if is_openshift and name == _MONITORED_NAMESPACE:
        labels[_MONITORING_LABEL] = "true"
    return labels


def ensure_namespace(snapshot: Snapshot, name: str, labels: Mapping[str, str] | None) -> Plan:
    """Create the namespace or update its labels. If `labels` is None, existing labels are left as they are."""
    live = snapshot.get(Key(NAMESPACE, "", name))
    if live is None:
        return Plan([create_step(_with_labels(manifest(NAMESPACE, name), labels or {}), "the operands run in it")])
    if live.is_terminating:
        message = f"The namespace {name} is being deleted."
        raise RefusedError.because(Reason.TERMINATING, "", message, "Run again once it is gone.")
    return Plan() if labels is None else _relabel(live, labels)


def restore_namespace(snapshot: Snapshot, name: str) -> Plan:
    """Give the labels that we set their original values."""
    live = snapshot.get(Key(NAMESPACE, "", name))
    return _relabel(live, {}) if live else Plan()


def _relabel(live: Manifest, wanted: Mapping[str, str]) -> Plan:
    after = _with_labels(live, wanted)
    if after == live.with_metadata():
        return Plan()
    return Plan([patch_step(live, after, "the operands' labels changed")])


def _with_labels(namespace: Manifest, wanted: Mapping[str, str]) -> Manifest:
    """Return the namespace with the wanted labels. Any other label that we set gets its original value back."""
    labels = namespace.labels
    changes = {key: value for key, value in wanted.items() if labels.get(key) != value}
    if _MONITORING_LABEL in labels:
        # Monitoring that an administrator turned off stays off.
        changes.pop(_MONITORING_LABEL, None)
    recorded = namespace.json_annotation(_ORIGINAL_LABELS)
    restored = {key: value for key, value in recorded.items() if key not in wanted}
    originals = {key: labels.get(key) for key in changes}
    originals |= {key: value for key, value in recorded.items() if key in wanted}
    annotation = json.dumps(originals, sort_keys=True) if originals else None
    return namespace.with_metadata(labels=restored | changes, annotations={_ORIGINAL_LABELS: annotation})
