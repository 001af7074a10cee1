"""The operands' namespace, and the labels that it has for them."""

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

# Only where a namespace has this may a claim reach GPUs that are in use.
ADMIN_ACCESS = "resource.kubernetes.io/admin-access"
_POD_SECURITY = {f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ("enforce", "audit", "warn")}
# OpenShift's own Prometheus is meant only for the namespace that the GPU Operator has there.
_MONITORING, _MONITORED = "openshift.io/cluster-monitoring", "nvidia-gpu-operator"
# The labels that we set, each with the value that it had before.
_BEFORE = PREFIX + "labels"


def required_namespace_labels(
    name: str, *, has_claims: bool, is_privileged: bool, is_openshift: bool
) -> dict[str, str]:
    return {
        **({ADMIN_ACCESS: "true"} if has_claims else {}),
        **(_POD_SECURITY if is_privileged or is_openshift else {}),
        **({_MONITORING: "true"} if is_openshift and name == _MONITORED else {}),
    }


def ensure_namespace(snapshot: Snapshot, name: str, labels: Mapping[str, str] | None) -> Plan:
    """Without `labels`, those that it has are left alone."""
    live = snapshot.get(Key(NAMESPACE, "", name))
    if live is None:
        return Plan([create_step(_labelled(manifest(NAMESPACE, name), labels or {}), "the operands run in it")])
    if live.is_terminating:
        raise RefusedError.because(
            Reason.TERMINATING, "", f"The namespace {name} is being deleted.", "Run again once it is gone."
        )
    return Plan() if labels is None else _relabel(live, labels)


def restore_namespace(snapshot: Snapshot, name: str) -> Plan:
    live = snapshot.get(Key(NAMESPACE, "", name))
    return _relabel(live, {}) if live else Plan()


def _relabel(live: Manifest, wanted: Mapping[str, str]) -> Plan:
    after = _labelled(live, wanted)
    return Plan([patch_step(live, after, "the operands' labels changed")] if after != live.with_metadata() else [])


def _labelled(namespace: Manifest, wanted: Mapping[str, str]) -> Manifest:
    labels = namespace.labels
    try:
        before = dict(json.loads(namespace.annotations.get(_BEFORE, "{}")))
    except (TypeError, ValueError):
        before = {}
    # Monitoring that somebody switched off stays off.
    changes = {
        key: value
        for key, value in wanted.items()
        if labels.get(key) != value and not (key == _MONITORING and key in labels)
    }
    restored = {key: value for key, value in before.items() if key not in wanted}
    record = {key: labels.get(key) for key in changes} | {key: value for key, value in before.items() if key in wanted}
    note = json.dumps(record, sort_keys=True) if record else None
    return namespace.with_metadata(labels=restored | changes, annotations={_BEFORE: note})
