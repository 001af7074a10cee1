"""The labels that draw operands to GPU nodes, as a function of one node."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .._k8s.names import PREFIX
from .._k8s.views import Node
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX, GPU_PRESENT_LABEL
from .._operands.dra.kubelet_plugin import KUBELET_PLUGIN
from .._operands.dra.validator import DRA_VALIDATOR
from .._operands.driver.operating_systems import os_tag

NFD_PREFIX = "feature.node.kubernetes.io/"
ALL_OPERANDS_LABEL = DEPLOY_LABEL_PREFIX + "operands"

_NVIDIA = "nvidia.com/"
_OPERANDS = "driver container-toolkit device-plugin gpu-feature-discovery dcgm dcgm-exporter node-status-exporter"
_EVERY_GPU_NODE = [DEPLOY_LABEL_PREFIX + name for name in f"{_OPERANDS} operator-validator client".split()]
DRA_DRIVER_LABEL = DEPLOY_LABEL_PREFIX + KUBELET_PLUGIN
_DRA_OPERANDS = ("driver", KUBELET_PLUGIN, DRA_VALIDATOR, "dcgm-dra", "dcgm-exporter-dra", "client")
_EVERY_DRA_NODE = [DEPLOY_LABEL_PREFIX + name for name in _DRA_OPERANDS]
_FOR_ANY_VM = "sandbox-validator cc-manager client"
_VM_OPERANDS = {
    ("vm-passthrough", "kubevirt"): f"{_FOR_ANY_VM} vfio-manager kata-manager sandbox-device-plugin",
    ("vm-passthrough", "kata"): f"{_FOR_ANY_VM} vfio-manager kata-manager kata-sandbox-device-plugin",
    **{
        ("vm-vgpu", mode): f"{_FOR_ANY_VM} vgpu-manager vgpu-device-manager sandbox-device-plugin"
        for mode in ("kubevirt", "kata")
    },
}
_EVERY_VM_NODE = {key: [DEPLOY_LABEL_PREFIX + name for name in names.split()] for key, names in _VM_OPERANDS.items()}
VM_DRIVER_LABELS = {DEPLOY_LABEL_PREFIX + name for name in ("vfio-manager", "vgpu-manager")}
# With one of these labels goes what the node's jobs or machines have their GPUs from.
DRIVER_LABELS = {DEPLOY_LABEL_PREFIX + "driver", *VM_DRIVER_LABELS}
_MIG_MANAGER = DEPLOY_LABEL_PREFIX + "mig-manager"
_SWITCHES = {*_EVERY_GPU_NODE, *_EVERY_DRA_NODE, _MIG_MANAGER, *(key for row in _EVERY_VM_NODE.values() for key in row)}
_MIG_CONFIG = "nvidia.com/mig.config"
_GPU_FOUND = [f"{NFD_PREFIX}pci-{device}.present" for device in ("10de", "0302_10de", "0300_10de")]
_OS_LABELS = [f"{NFD_PREFIX}system-os_release.{name}" for name in ("ID", "VERSION_ID")]
GPU_PRODUCT_LABEL = "nvidia.com/gpu.product"
_GFD_FACTS = (
    "cuda. mig.capable gpu.product gpu.family gpu.machine gpu.memory gpu.count gpu.clique gpu.compute. gpu.mode"
)
_GFD_LABELS = tuple(_NVIDIA + name for name in _GFD_FACTS.split())
# The nvidia.com/ labels that we filled in, which tells them from a user's.
OUR_LABELS_ANNOTATION = PREFIX + "labels"


def has_nfd_labels(node: Node) -> bool:
    return any(key.startswith(NFD_PREFIX) for key in node.labels)


def is_gpu_node(node: Node) -> bool:
    return node.labels.get(GPU_PRESENT_LABEL) == "true"


def was_found_by_nfd(node: Node) -> bool:
    return is_gpu_node(node) and GPU_PRESENT_LABEL in labels_set_by_us(node)


def runs_operands(node: Node) -> bool:
    return is_gpu_node(node) and node.labels.get(ALL_OPERANDS_LABEL) != "false"


def is_undiscovered(node: Node, key: str) -> bool:
    """Whether the label is one of NFD's or GFD's, and the node has none of theirs at the moment."""
    if key.startswith(NFD_PREFIX):
        return not has_nfd_labels(node)
    return key.startswith(_GFD_LABELS) and GPU_PRODUCT_LABEL not in node.labels


def wants_driver(node: Node) -> bool:
    return node.labels.get(DEPLOY_LABEL_PREFIX + "driver") == "true"


def has_lost_its_gpu(node: Node) -> bool:
    """NFD reports the node's PCI devices, and none is NVIDIA's."""
    if not node.labels.keys().isdisjoint(_GPU_FOUND):
        return False
    devices = [key for key in node.labels if key.startswith(f"{NFD_PREFIX}pci-")]
    return bool(devices) and not any("10de" in key for key in devices)


def is_paused(value: str) -> bool:
    return "paused-for-" in value


def reported_os(node: Node) -> str:
    os_id, version = map(node.labels.get, _OS_LABELS)
    return os_tag(os_id, version) if os_id and version else ""


def reported_kernel(node: Node) -> str:
    return node.labels.get(f"{NFD_PREFIX}kernel-version.full", "")


def reported_rhcos(node: Node) -> str:
    return node.labels.get(f"{NFD_PREFIX}system-os_release.OSTREE_VERSION", "")


def workload_of(node: Node, spec: ClusterPolicySpec) -> str:
    sandbox, chosen = spec.sandbox_workloads, node.labels.get("nvidia.com/gpu.workload.config")
    if not sandbox.enabled:
        return "container"
    return chosen if chosen in ("container", "vm-passthrough", "vm-vgpu") else sandbox.default_workload


def with_deploy_labels(node: Node, spec: ClusterPolicySpec, *, is_dra: bool = False, spared: str = "") -> Node:
    """`node` as it should be. Values that others chose stay: `false`, a pause, `pre-installed`. So does `spared`."""
    labels = node.labels
    is_found = has_gpu(labels)
    if not is_found and not is_gpu_node(node):
        return node
    changes: dict[str, str | None] = {GPU_PRESENT_LABEL: "true" if is_found else "false"}
    for_vms = _EVERY_VM_NODE.get((workload_of(node, spec), spec.sandbox_workloads.mode))
    switches = _EVERY_DRA_NODE if is_dra else for_vms or _EVERY_GPU_NODE
    if not is_found or labels.get(ALL_OPERANDS_LABEL) == "false":
        switches = []
    kept = {*switches, spared}
    changes |= {key: "true" for key in switches if not labels.get(key)}
    if switches and not (is_dra or for_vms):
        kept.add(_MIG_MANAGER)
        if _is_mig_capable(labels):
            default_layout = spec.mig_manager.enabled and spec.mig_manager.config.default
            if not labels.get(_MIG_MANAGER):
                changes[_MIG_MANAGER] = "true"
            if default_layout and _MIG_CONFIG not in labels:
                changes[_MIG_CONFIG] = default_layout
    # An empty label stays. It means the same as none, and NVIDIA's driver manager would write it again.
    changes |= {key: None for key in _SWITCHES - kept if labels.get(key) == "true"}
    changes = {key: value for key, value in changes.items() if value != labels.get(key)}
    if not changes:
        return node
    filled = {key for key, value in changes.items() if value}
    ours = (labels_set_by_us(node) | filled) - (changes.keys() - filled)
    return node.with_metadata(labels=changes, annotations=_record_of(ours))


def adopt_labels(node: Node) -> Node:
    """`node` with the GPU Operator's labels noted as ours."""
    theirs = {key for key in (GPU_PRESENT_LABEL, *_SWITCHES) if node.labels.get(key) == "true"}
    return node.with_metadata(annotations=_record_of(labels_set_by_us(node) | theirs)) if theirs else node


def _record_of(keys: set[str]) -> dict[str, str | None]:
    return {OUR_LABELS_ANNOTATION: ",".join(sorted(key.removeprefix(_NVIDIA) for key in keys)) or None}


def labels_set_by_us(node: Node) -> set[str]:
    return {_NVIDIA + name for name in node.annotations.get(OUR_LABELS_ANNOTATION, "").split(",") if name}


def has_gpu(labels: dict[str, str]) -> bool:
    """NFD's labels come and go with its pods and its configuration, so their absence proves nothing."""
    found = [labels[key] for key in _GPU_FOUND if key in labels]
    return "true" in found if found else labels.get(GPU_PRESENT_LABEL) == "true"


def _is_mig_capable(labels: dict[str, str]) -> bool:
    if labels.get("nvidia.com/vgpu.host-driver-version"):
        return False
    if "nvidia.com/mig.capable" in labels:
        return labels["nvidia.com/mig.capable"] == "true"
    return any(model in labels.get(GPU_PRODUCT_LABEL, "").lower() for model in ("h100", "a100", "a30"))
