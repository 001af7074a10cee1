"""This module says how many GPUs a node should offer, going by the labels of GPU feature discovery (GFD).

GFD labels each resource with the `count` of its devices and the `replicas` of each. The plugin offers their product.
"""

from __future__ import annotations

import re

from .._k8s.names import PREFIX
from .._k8s.views import Node
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .gpu_inventory import MIG_CONFIG_LABEL, MIG_STATE_LABEL, read_inventory

# With this label a user says that the node offers fewer GPUs than it has on purpose.
IGNORE_COUNT_LABEL = PREFIX + "ignore-gpu-count"
_WHOLE_GPU = "nvidia.com/gpu"
_COMPARED_OPERANDS = ("device-plugin", "gpu-feature-discovery")


def expected_gpus(node: Node) -> dict[str, int]:
    """Return the node's capacity by resource, or more where GFD has counted more. `node` must have its status."""
    return {**read_inventory(node, [], None).capacity, **counted_beyond_capacity(node)}


def counted_beyond_capacity(node: Node) -> dict[str, int]:
    """Return the capacity that GFD's labels call for, for each resource that has less and can be compared."""
    inventory = read_inventory(node, [], None)
    # The kubelet keeps the capacity of a resource that no plugin serves any more, with none of it allocatable.
    served = {name: count for name, count in inventory.capacity.items() if inventory.allocatable.get(name)}
    # The plugin may rename a shared resource, and GFD's labels keep the plain name.
    plain_names = {name: name.removesuffix(".shared") for name in served}
    is_split = len(set(plain_names.values())) < len(served)
    if is_split or not all(_number(node, f"{plain}.count") for plain in plain_names.values()):
        # Some of the devices that GFD has counted may be offered under another name.
        return {}
    counted = {}
    for name, plain in plain_names.items():
        count, replicas = _number(node, f"{plain}.count"), _number(node, f"{plain}.replicas") or 1
        # GFD and the plugin take up a new number of replicas at different times.
        may_have_other_replicas = served[name] % count == 0 or served[name] % replicas != 0
        if served[name] < count * replicas and not may_have_other_replicas and _is_comparable(node, plain):
            counted[name] = count * replicas
    return counted


def ignores_gpu_count(node: Node) -> bool:
    return node.labels.get(IGNORE_COUNT_LABEL) == "true"


def _is_comparable(node: Node, resource: str) -> bool:
    labels = node.labels
    is_stopped = any(labels.get(DEPLOY_LABEL_PREFIX + name, "true") != "true" for name in _COMPARED_OPERANDS)
    if is_stopped or ignores_gpu_count(node) or labels.get(MIG_STATE_LABEL, "success") != "success":
        return False
    if resource == _WHOLE_GPU and labels.get("nvidia.com/mig.strategy") == "mixed":
        # GFD's count then includes the GPUs in MIG mode, which the plugin does not offer whole.
        is_mig_off = (labels.get(MIG_CONFIG_LABEL), labels.get(MIG_STATE_LABEL)) == ("all-disabled", "success")
        return is_mig_off or labels.get("nvidia.com/mig.capable") == "false"
    return True


def _number(node: Node, label: str) -> int:
    value = node.labels.get(label, "")
    return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else 0
