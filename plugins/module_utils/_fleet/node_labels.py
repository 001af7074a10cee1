"""This module reads a node's labels, and decides which deploy labels it gets.

Each operand's DaemonSet selects the nodes on which its deploy label, `nvidia.com/gpu.deploy.<name>`, is "true".
"""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .._k8s.names import PREFIX
from .._k8s.timed_labels import PAUSE
from .._k8s.views import Node
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX, GPU_PRESENT_LABEL
from .._operands.dra.common import DRA_VALIDATOR, KUBELET_PLUGIN
from .._operands.driver.daemon_set import DRIVER
from .._operands.driver.operating_systems import os_tag
from .gpu_inventory import MIG_CONFIG_LABEL


def _deploy_labels(*names: str) -> list[str]:
    return [DEPLOY_LABEL_PREFIX + name for name in names]


_NVIDIA_PREFIX = "nvidia.com/"
NFD_PREFIX = "feature.node.kubernetes.io/"
# This annotation lists the nvidia.com/ labels that we set, which tells them apart from a user's.
OUR_LABELS_ANNOTATION = PREFIX + "labels"

# A user sets this label to "false" to keep every operand off a node.
ALL_OPERANDS_LABEL = DEPLOY_LABEL_PREFIX + "operands"
# A user sets this label to "true" to keep upgrades off a node.
SKIP_LABEL = "nvidia.com/gpu-driver-upgrade.skip"
DRA_DRIVER_LABEL = DEPLOY_LABEL_PREFIX + KUBELET_PLUGIN
VM_DRIVER_LABELS = set(_deploy_labels("vfio-manager", "vgpu-manager"))
# Removing one of these labels takes the GPUs away from the node's jobs or virtual machines.
DRIVER_LABELS = {DEPLOY_LABEL_PREFIX + "driver", *VM_DRIVER_LABELS}
_MIG_MANAGER_LABEL = DEPLOY_LABEL_PREFIX + "mig-manager"

_CONTAINER_NODE_LABELS = _deploy_labels(
    "driver",
    "container-toolkit",
    "device-plugin",
    "gpu-feature-discovery",
    "dcgm",
    "dcgm-exporter",
    "node-status-exporter",
    "operator-validator",
    "client",
)
_DRA_NODE_LABELS = _deploy_labels("driver", KUBELET_PLUGIN, DRA_VALIDATOR, "dcgm-dra", "dcgm-exporter-dra", "client")
_ANY_VM_LABELS = _deploy_labels("sandbox-validator", "cc-manager", "client")
_PASSTHROUGH_LABELS = _ANY_VM_LABELS + _deploy_labels("vfio-manager", "kata-manager")
_VGPU_LABELS = _ANY_VM_LABELS + _deploy_labels("vgpu-manager", "vgpu-device-manager", "sandbox-device-plugin")
# The key is the node's workload and the sandbox mode.
_VM_NODE_LABELS = {
    ("vm-passthrough", "kubevirt"): _PASSTHROUGH_LABELS + _deploy_labels("sandbox-device-plugin"),
    ("vm-passthrough", "kata"): _PASSTHROUGH_LABELS + _deploy_labels("kata-sandbox-device-plugin"),
    ("vm-vgpu", "kubevirt"): _VGPU_LABELS,
    ("vm-vgpu", "kata"): _VGPU_LABELS,
}
_ALL_DEPLOY_LABELS = {_MIG_MANAGER_LABEL}.union(_CONTAINER_NODE_LABELS, _DRA_NODE_LABELS, *_VM_NODE_LABELS.values())

# 10de is NVIDIA's PCI vendor ID. Depending on its configuration, NFD puts the device class before it.
_NVIDIA_PCI_LABELS = [f"{NFD_PREFIX}pci-{device}.present" for device in ("10de", "0302_10de", "0300_10de")]
_OS_LABELS = [f"{NFD_PREFIX}system-os_release.{name}" for name in ("ID", "VERSION_ID")]
GPU_PRODUCT_LABEL = "nvidia.com/gpu.product"
DRIVER_VERSION_LABEL = "nvidia.com/cuda.driver-version.full"
# GPU Feature Discovery (GFD) sets the labels that start with these.
_GFD_LABEL_PREFIXES = (
    "nvidia.com/cuda.",
    "nvidia.com/mig.capable",
    GPU_PRODUCT_LABEL,
    "nvidia.com/gpu.family",
    "nvidia.com/gpu.machine",
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu.clique",
    "nvidia.com/gpu.compute.",
    "nvidia.com/gpu.mode",
)


def has_nfd_labels(node: Node) -> bool:
    return any(key.startswith(NFD_PREFIX) for key in node.labels)


def is_gpu_node(node: Node) -> bool:
    return node.labels.get(GPU_PRESENT_LABEL) == "true"


def was_found_by_nfd(node: Node) -> bool:
    """Return whether we marked the node as a GPU node because of NFD's labels, rather than a user by hand."""
    return is_gpu_node(node) and GPU_PRESENT_LABEL in labels_set_by_us(node)


def runs_operands(node: Node) -> bool:
    return is_gpu_node(node) and node.labels.get(ALL_OPERANDS_LABEL) != "false"


def is_awaiting_discovery(node: Node, key: str) -> bool:
    """Return whether the label comes from NFD or GFD, and that program has no label on the node at the moment."""
    if key.startswith(NFD_PREFIX):
        return not has_nfd_labels(node)
    return key.startswith(_GFD_LABEL_PREFIXES) and GPU_PRODUCT_LABEL not in node.labels


def wants_driver(node: Node) -> bool:
    return node.labels.get(DEPLOY_LABEL_PREFIX + "driver") == "true"


def has_lost_its_gpu(node: Node) -> bool:
    """Return whether NFD reports PCI devices on the node, and none of them is NVIDIA's."""
    if not node.labels.keys().isdisjoint(_NVIDIA_PCI_LABELS):
        return False
    devices = [key for key in node.labels if key.startswith(f"{NFD_PREFIX}pci-")]
    return bool(devices) and not any("10de" in key for key in devices)


def is_pausable_label(label: str) -> bool:
    """Return whether pausing the label takes pods that use the driver off a node."""
    return label.startswith(DEPLOY_LABEL_PREFIX) and label not in (ALL_OPERANDS_LABEL, DEPLOY_LABEL_PREFIX + DRIVER)


def is_paused(value: str) -> bool:
    """NVIDIA's driver manager and MIG manager pause an operand by changing the value of its deploy label."""
    return PAUSE in value


def reported_os(node: Node) -> str:
    os_id, version = map(node.labels.get, _OS_LABELS)
    return os_tag(os_id, version) if os_id and version else ""


def reported_kernel(node: Node) -> str:
    return node.labels.get(f"{NFD_PREFIX}kernel-version.full", "")


def reported_rhcos(node: Node) -> str:
    return node.labels.get(f"{NFD_PREFIX}system-os_release.OSTREE_VERSION", "")


def workload_of(node: Node, spec: ClusterPolicySpec) -> str:
    """Return what the node's GPUs are for: `container`, `vm-passthrough` or `vm-vgpu`."""
    sandbox = spec.sandbox_workloads
    if not sandbox.enabled:
        return "container"
    workload = node.labels.get("nvidia.com/gpu.workload.config")
    return workload if workload in ("container", "vm-passthrough", "vm-vgpu") else sandbox.default_workload


def has_gpu(labels: dict[str, str]) -> bool:
    """Return whether the labels show a GPU. NFD's labels come and go with its pods, so their absence proves nothing."""
    nfd_values = [labels[key] for key in _NVIDIA_PCI_LABELS if key in labels]
    if nfd_values:
        return "true" in nfd_values
    return labels.get(GPU_PRESENT_LABEL) == "true"


def with_deploy_labels(node: Node, spec: ClusterPolicySpec, *, is_dra: bool = False, keep_label: str = "") -> Node:
    """Return the node with the labels that it should have. The label `keep_label` is never removed.

    A value that someone else chose stays, such as `false`, `pre-installed` or a pause.
    """
    labels = node.labels
    is_gpu_present = has_gpu(labels)
    if not is_gpu_present and not is_gpu_node(node):
        return node
    changes: dict[str, str | None] = {GPU_PRESENT_LABEL: "true" if is_gpu_present else "false"}
    kept = {keep_label}
    if is_gpu_present and labels.get(ALL_OPERANDS_LABEL) != "false":
        wanted = _deploy_labels_for(node, spec, is_dra=is_dra)
        kept.update(wanted)
        changes |= {key: "true" for key in wanted if not labels.get(key)}
        # The MIG manager runs only on nodes that use the device plugin.
        if DEPLOY_LABEL_PREFIX + "device-plugin" in wanted:
            kept.add(_MIG_MANAGER_LABEL)
            changes |= _missing_mig_labels(labels, spec)
    # An empty label stays. It means the same as no label, and NVIDIA's driver manager would write it again.
    changes |= {key: None for key in _ALL_DEPLOY_LABELS - kept if labels.get(key) == "true"}
    return _with_recorded_changes(node, changes)


def _deploy_labels_for(node: Node, spec: ClusterPolicySpec, *, is_dra: bool) -> list[str]:
    if is_dra:
        return _DRA_NODE_LABELS
    return _VM_NODE_LABELS.get((workload_of(node, spec), spec.sandbox_workloads.mode), _CONTAINER_NODE_LABELS)


def _missing_mig_labels(labels: dict[str, str], spec: ClusterPolicySpec) -> dict[str, str]:
    if not _is_mig_capable(labels):
        return {}
    missing = {}
    if not labels.get(_MIG_MANAGER_LABEL):
        missing[_MIG_MANAGER_LABEL] = "true"
    if spec.mig_manager.enabled and spec.mig_manager.config.default and MIG_CONFIG_LABEL not in labels:
        missing[MIG_CONFIG_LABEL] = spec.mig_manager.config.default
    return missing


def _is_mig_capable(labels: dict[str, str]) -> bool:
    if labels.get("nvidia.com/vgpu.host-driver-version"):
        return False
    if "nvidia.com/mig.capable" in labels:
        return labels["nvidia.com/mig.capable"] == "true"
    return any(model in labels.get(GPU_PRODUCT_LABEL, "").lower() for model in ("h100", "a100", "a30"))


def _with_recorded_changes(node: Node, changes: dict[str, str | None]) -> Node:
    """Return the node with these labels set or, for None, removed, and with its list of our labels updated."""
    labels = node.labels
    changes = {key: value for key, value in changes.items() if value != labels.get(key)}
    if not changes:
        return node
    added = {key for key, value in changes.items() if value}
    removed = changes.keys() - added
    our_labels = (labels_set_by_us(node) | added) - removed
    return node.with_metadata(labels=changes, annotations=_annotation_listing(our_labels))


def adopt_labels(node: Node) -> Node:
    """Return the node with the GPU Operator's labels recorded as ours."""
    adopted = {key for key in (GPU_PRESENT_LABEL, *_ALL_DEPLOY_LABELS) if node.labels.get(key) == "true"}
    if not adopted:
        return node
    return node.with_metadata(annotations=_annotation_listing(labels_set_by_us(node) | adopted))


def labels_set_by_us(node: Node) -> set[str]:
    return {_NVIDIA_PREFIX + name for name in node.annotations.get(OUR_LABELS_ANNOTATION, "").split(",") if name}


def _annotation_listing(our_labels: set[str]) -> dict[str, str | None]:
    """Return the annotation patch that records these labels as ours. With no labels, it removes the annotation."""
    names = sorted(key.removeprefix(_NVIDIA_PREFIX) for key in our_labels)
    return {OUR_LABELS_ANNOTATION: ",".join(names) or None}
