"""What a node is, from its labels, its driver pod and the devices that it publishes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._api.nvidia_driver import OWNER_LABEL
from .._common.data import Json, dig
from .._fleet.gpu_resources import NVIDIA_GPU_RESOURCE
from .._fleet.node_labels import GFD_PRODUCT, reported_kernel, reported_os
from .._k8s.kinds import RESOURCE_SLICE
from .._k8s.snapshot import Query, Snapshot, list_newest
from .._k8s.views import Node, Pod
from .._operands.base.containers import COMPONENT
from .._operands.base.gpu_access import GPU_DRIVER
from .._operands.base.placement import POLICY_POOL, placement_of
from .._operands.driver.daemon_set import NVIDIA_DRIVER_COMPONENT
from .._operands.driver.install import CONTAINER
from .._rollout.record import state_of

DRIVER_PODS = f"{COMPONENT}={NVIDIA_DRIVER_COMPONENT}"
_SLICES = Query(RESOURCE_SLICE, fields=f"spec.driver={GPU_DRIVER}")


def driver_versions(pods: Iterable[Pod]) -> dict[str, str]:
    """By node, as the tag of its driver pod's image has it. Empty for an image that is named by its digest."""
    return {
        pod.node_name: _version_in(container["image"])
        for pod in pods
        for container in pod.pod_spec["containers"]
        if container["name"] == CONTAINER and not pod.is_terminating
    }


def _version_in(image: str) -> str:
    return image.partition("@")[0].rpartition("/")[2].partition(":")[2].partition("-")[0]


def published_devices(snapshot: Snapshot) -> dict[str, list[Json]]:
    """By node, the attributes of each device that NVIDIA's DRA driver offers."""
    found: dict[str, list[Json]] = defaultdict(list)
    for one in list_newest(snapshot, _SLICES):
        devices = one["spec"].get("devices") or []
        found[one["spec"].get("nodeName")] += [device.get("basic", device).get("attributes", {}) for device in devices]
    return found


def describe(node: Node, pod_version: str, devices: Sequence[Json]) -> Json:
    labels, placement, state = node.labels, placement_of(node), state_of(node)
    first = devices[0] if devices else {}
    addresses = {one["type"]: one["address"] for one in reversed(dig(node, "status", "addresses") or [])}
    is_policys = placement is not None and placement.pool == POLICY_POOL
    return {
        "name": node.name,
        "address": addresses.get("InternalIP") or addresses.get("ExternalIP") or "",
        # As GPU feature discovery spells it.
        "product": labels.get(GFD_PRODUCT) or (dig(first, "productName", "string") or "").replace(" ", "-"),
        "gpus": _count(node, "capacity") or len(devices),
        "allocatable": _count(node, "allocatable") or len(devices),
        "driver": _driver(pod_version, labels.get("nvidia.com/cuda.driver-version.full") or _published(first)),
        "pool": POLICY_POOL if is_policys else labels.get(OWNER_LABEL, ""),
        "clique": labels.get("nvidia.com/gpu.clique", ""),
        "upgrade_state": state.value if state else "",
        "os": reported_os(node),
        "kernel": reported_kernel(node) or dig(node, "status", "nodeInfo", "kernelVersion") or "",
        "ready": not node.is_not_ready,
        "cordoned": node.is_cordoned,
    }


def _count(node: Node, part: str) -> int:
    amounts = (dig(node, "status", part) or {}).items()
    return sum(_number(amount) for name, amount in amounts if NVIDIA_GPU_RESOURCE.match(name))


def _number(quantity: str) -> int:
    """Time slicing can make it 1k."""
    return int(quantity.removesuffix("k")) * 1000 ** quantity.endswith("k") if re.fullmatch(r"\d+k?", quantity) else 0


def _published(attributes: Json) -> str:
    """As a semantic version, 580.105.08 has lost a zero, and 550.78 has gained one."""
    version = dig(attributes, "driverVersion", "version") or ""
    return re.sub(r"(?<=\.)(?=\d$)", "0", version).removesuffix(".00")


def _driver(of_pod: str, reported: str) -> str:
    """A precompiled driver's tag has only the branch. A label can be left from the driver before."""
    return reported if not of_pod or reported.startswith(f"{of_pod}.") else of_pod
