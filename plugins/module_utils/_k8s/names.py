"""This module holds the names, labels and annotations that several folders share."""

from __future__ import annotations

FIELD_MANAGER = "gpufleet"
# The operator's Deployment and its leader election Lease both have this name.
OPERATOR_NAME = "gpufleet-operator"
# The operator's objects do not get OPERAND_LABEL: no ClusterPolicy owns them, and they outlive an uninstall.
OPERATOR_LABELS = {"app": OPERATOR_NAME, "app.kubernetes.io/managed-by": "gpufleet"}
OPERATOR_SELECTOR = ",".join(f"{key}={value}" for key, value in OPERATOR_LABELS.items())
# All our labels, annotations and finalizers start with this prefix.
PREFIX = "gpufleet.nvidia/"
# This label holds the name of the operand that an object belongs to.
OPERAND_LABEL = PREFIX + "operand"
# This annotation on our CRDs holds the release of the collection that wrote them.
VERSION_ANNOTATION = PREFIX + "version"
# This annotation on a custom resource holds the checksums of its values that came from Ansible Vault.
VAULT_MARKS_ANNOTATION = PREFIX + "vaulted"
# Kubernetes keeps the Events of cluster-scoped objects in this namespace.
EVENTS_NAMESPACE = "default"
# This annotation holds a node's progress through a driver upgrade, as JSON.
UPGRADE_RECORD_ANNOTATION = PREFIX + "upgrade"
# Without this annotation, NVIDIA's driver manager evicts by itself, and uncordons before the new driver is built.
AUTO_UPGRADE_ANNOTATION = "nvidia.com/gpu-driver-upgrade-enabled"
# Somebody else had cordoned the node before its upgrade.
WAS_CORDONED_ANNOTATION = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
GPU_RECORD_ANNOTATION = PREFIX + "gpus"
# This annotation has the checksums of the faults that a node had in quarantine, for as long as they last.
KNOWN_FAULTS_ANNOTATION = PREFIX + "known-faults"
# This taint steers new pods away from the nodes that a rollout has yet to upgrade.
UPGRADE_PENDING_TAINT = PREFIX + "upgrade-pending"
KARPENTER_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SCALE_DOWN_DISABLED_ANNOTATION = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
KURED_REBOOT_ANNOTATION = "weave.works/kured-reboot-in-progress"
NVSENTINEL_QUARANTINE_ANNOTATION = "quarantineHealthEvent"
