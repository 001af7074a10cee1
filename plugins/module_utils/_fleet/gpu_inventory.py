"""This module counts the GPUs that a node offers, and notes the settings on which that number depends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._api.scalars import parse_quantity
from .._common.data import Json, checksum
from .._k8s.kinds import RESOURCE_SLICE
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot, list_newest
from .._k8s.timed_labels import MIG_STATE
from .._k8s.views import Node, Pod
from .._operands.base.containers import CONFIG_CHECKSUM_ENV
from .._operands.base.gpu_access import GPU_DRA_DRIVER
from .._operands.dra.common import KUBELET_PLUGIN
from .gpu_resources import is_gpu_resource_name

MIG_CONFIG_LABEL = "nvidia.com/mig.config"
MIG_STATE_LABEL = MIG_STATE
MIG_MANAGER = "mig-manager"
# These labels, and these variables of these operands, decide how GPUs are partitioned and shared.
_LAYOUT_LABELS = (
    MIG_CONFIG_LABEL,
    MIG_STATE_LABEL,
    "nvidia.com/device-plugin.config",
    "nvidia.com/gpu.workload.config",
)
_LAYOUT_OPERANDS = ("device-plugin", MIG_MANAGER, KUBELET_PLUGIN)
_LAYOUT_VARIABLES = (CONFIG_CHECKSUM_ENV, "MIG_STRATEGY", "DEFAULT_CONFIG", "FEATURE_GATES", "NVIDIA_VISIBLE_DEVICES")


class GpuInventory(NamedTuple):
    # These two count by the name of an extended resource or of the DRA driver.
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    # Two inventories can be compared only if they have the same checksum here.
    layout: str = ""


def is_changing_mig_layout(node: Node) -> bool:
    return node.labels.get(MIG_STATE_LABEL) in ("pending", "rebooting")


def read_inventory(node: Node, operand_pods: Sequence[Pod], dra_snapshot: Snapshot | None) -> GpuInventory:
    """`node` must have its status. `dra_snapshot` is given if the DRA driver offers the GPUs."""
    capacity, allocatable = _count_resources(node.capacity), _count_resources(node.allocatable)
    if dra_snapshot:
        devices = [device for _, device in newest_devices(list_newest(dra_snapshot, resource_slices_of(node.name)))]
        usable = [device for device in devices if all(taint["effect"] == "None" for taint in device.get("taints", []))]
        capacity, allocatable = {GPU_DRA_DRIVER: len(devices)}, {GPU_DRA_DRIVER: len(usable)}
    offered = {name: count for name, count in capacity.items() if count}
    return GpuInventory(offered, allocatable, _layout_checksum(node, operand_pods))


def resource_slices_of(node_name: str) -> Query:
    return Query(RESOURCE_SLICE, fields=f"spec.driver={GPU_DRA_DRIVER},spec.nodeName={node_name}")


def newest_devices(slices: Sequence[Manifest]) -> list[tuple[str, Json]]:
    """Return the name and the fields of each device in a node's ResourceSlices, in its pool's newest generation."""
    specs = sorted((resource_slice["spec"] for resource_slice in slices), key=lambda spec: spec["pool"]["generation"])
    newest = {spec["pool"].get("name"): spec["pool"]["generation"] for spec in specs}
    return [
        # Version v1beta1 has a device's fields one level deeper.
        (device["name"], device.get("basic", device))
        for spec in specs
        if spec["pool"]["generation"] == newest[spec["pool"].get("name")]
        for device in spec.get("devices") or []
    ]


def _count_resources(resources: Mapping[str, str]) -> dict[str, int]:
    return {name: int(parse_quantity(amount)) for name, amount in resources.items() if is_gpu_resource_name(name)}


def _layout_checksum(node: Node, operand_pods: Sequence[Pod]) -> str:
    """The pods are asked and not the spec, since some get a new configuration only when their node is drained."""
    settings = {
        f"{pod.operand}/{container.name}": [container.env_values.get(name) for name in _LAYOUT_VARIABLES]
        for pod in operand_pods
        if pod.operand in _LAYOUT_OPERANDS
        for container in pod.pod_spec.containers
    }
    return checksum([[node.labels.get(label) for label in _LAYOUT_LABELS], settings])
