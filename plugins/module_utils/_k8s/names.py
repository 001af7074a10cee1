"""This module holds the names, labels and annotations that several folders share."""

from __future__ import annotations

FIELD_MANAGER = "gpufleet"
# Of the operator's Lease, and of its Deployment.
OPERATOR_NAME = "gpufleet-operator"
# Not the operands' label: no ClusterPolicy owns the operator's objects, and they outlive an uninstall.
OPERATOR_LABELS = {"app": OPERATOR_NAME, "app.kubernetes.io/managed-by": "gpufleet"}
OPERATOR_SELECTOR = ",".join(f"{key}={value}" for key, value in OPERATOR_LABELS.items())
PREFIX = "gpufleet.nvidia/"
OPERAND_LABEL = PREFIX + "operand"
# On our CRDs, the release of the collection that wrote them.
VERSION_ANNOTATION = PREFIX + "version"
# On a custom resource, the checksums of its values that came from a vault.
VAULT_MARKS = PREFIX + "vaulted"
# Kubernetes keeps the Events of an object without a namespace there.
EVENTS_NAMESPACE = "default"
# This annotation holds a node's progress through a driver upgrade, as JSON.
UPGRADE_RECORD = PREFIX + "upgrade"
