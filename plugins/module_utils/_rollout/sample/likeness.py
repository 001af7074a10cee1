"""This module decides which nodes are alike, so that what a planner finds for one of them holds for all."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ..._common.data import dig
from ..._fleet.gpu_faults.monitors import is_handled_by_nvsentinel
from ..._fleet.gpu_faults.reader import gpu_faults, shortfalls_of
from ..._fleet.gpu_inventory import is_changing_mig_layout, newest_devices
from ..._fleet.node_gpus import CLOUD_LABELS
from ..._fleet.node_labels import NFD_PREFIX
from ..._fleet.quarantine import is_quarantined
from ..._fleet.workloads import is_driver
from ..._k8s.objects import Manifest
from ..._k8s.views import Node, Pod
from ..jobs.notice import has_notice
from ..neighbours import passed_over
from ..record import REQUESTED_ANNOTATION, is_in_progress, pending_taint
from .criteria import Criteria

# The planners read no other labels than these, NVIDIA's, ours, and those that a selector names.
_READ_PREFIXES = (NFD_PREFIX, "microk8s.io/", "node-role.kubernetes.io/", "kubernetes.io/os", *CLOUD_LABELS)
# No plan depends on these two of NVIDIA's labels, and few nodes have the same values.
_UNIQUE_LABELS = ("nvidia.com/gfd.timestamp", "nvidia.com/gpu.clique")


class NodeContents(NamedTuple):
    node: Node
    # These are the pods in the operands' namespaces.
    operand_pods: Sequence[Pod]
    job_pods: Sequence[Pod]
    slices: Sequence[Manifest]
    is_due_for_host_work: bool


def likeness_of(contents: NodeContents, criteria: Criteria, now: datetime) -> int | None:
    """Return a hash that is equal for nodes which differ only in their names and their jobs.

    It is None for a node that has to be looked at by itself, because time alone can change what it needs.
    """
    node = contents.node
    if not _is_at_rest(contents, now):
        return None
    facts = (
        frozenset(label for label in node.labels.items() if _is_read(label[0], criteria)),
        _of_nvidia(node.annotations),
        _of_nvidia(node.capacity),
        _of_nvidia(node.allocatable),
        frozenset(node.taints),
        frozenset((entry["type"], entry["status"]) for entry in dig(node, "status", "conditions") or ()),
        (node.container_runtime_version, node.kubelet_version, node.kernel_version),
        frozenset(_likeness_of_pod(pod, criteria) for pod in contents.operand_pods),
        tuple(_likeness_of_device(device) for _, device in newest_devices(contents.slices)),
        tuple(node.name in approved for approved in criteria.approved_nodes),
        contents.is_due_for_host_work,
    )
    return hash(facts)


def _is_at_rest(contents: NodeContents, now: datetime) -> bool:
    node, taint = contents.node, pending_taint(contents.node)
    is_under_way = is_in_progress(node) or REQUESTED_ANNOTATION in node.annotations or (taint and taint.value)
    is_out_of_service = node.is_cordoned or node.is_not_ready or is_quarantined(node) or passed_over(node)
    if is_under_way or is_out_of_service or is_changing_mig_layout(node) or is_handled_by_nvsentinel(node):
        return False
    if any(pod.operand and not pod.is_ready for pod in contents.operand_pods) or any(
        map(has_notice, contents.job_pods)
    ):
        return False
    # Only the plugin's own log says whether a GPU that is not allocatable has a fault.
    return not (shortfalls_of(node) or gpu_faults(node, now, contents.slices))


def _is_read(label: str, criteria: Criteria) -> bool:
    if label.startswith(_READ_PREFIXES) or label in criteria.words:
        return True
    return "nvidia" in label and label not in _UNIQUE_LABELS


def _of_nvidia(entries: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    """Our own prefix has that word too."""
    return frozenset(entry for entry in entries.items() if "nvidia" in entry[0])


def _likeness_of_pod(pod: Pod, criteria: Criteria) -> Hashable:
    """A pod's labels have the hash of the template that it was made from."""
    times = criteria.rollback_times if is_driver(pod) else ()
    is_newer = tuple(pod.created_at >= time for time in times)
    return pod.controller.uid or pod.uid, frozenset(pod.labels.items()), pod.is_ready, is_newer


def _likeness_of_device(device: Mapping[str, object]) -> Hashable:
    attributes = (dig(device, "attributes", name) for name in ("type", "productName", "architecture", "driverVersion"))
    return str([*attributes, device.get("taints")])
