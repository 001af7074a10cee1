"""This module describes a node from its labels, its driver pod and the devices that it publishes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._api.nvidia_driver import OWNER_LABEL
from .._common.data import Json, dig
from .._fleet.gpu_inventory import newest_devices
from .._fleet.gpu_resources import NVIDIA_GPU_RESOURCE
from .._fleet.node_gpus import slices_by_node
from .._fleet.node_labels import DRIVER_VERSION_LABEL, GPU_PRODUCT_LABEL, reported_kernel, reported_os
from .._k8s.snapshot import Snapshot
from .._k8s.views import Node, Pod
from .._operands.base.containers import COMPONENT_LABEL
from .._operands.base.placement import POLICY_POOL, node_placement
from .._operands.driver.daemon_set import NVIDIA_DRIVER_COMPONENT
from .._operands.driver.install import DRIVER_CONTAINER
from .._rollout.record import state_of

DRIVER_POD_SELECTOR = f"{COMPONENT_LABEL}={NVIDIA_DRIVER_COMPONENT}"


class Device(NamedTuple):
    """NVIDIA's DRA driver publishes these attributes for each device."""

    product: str = ""
    driver_version: str = ""
    # No taint keeps claims away from it.
    is_usable: bool = True


@dataclass(frozen=True)
class NodeFacts:
    """The RETURN section of fleet_info describes these fields."""

    name: str
    address: str
    product: str
    gpus: int
    allocatable: int
    driver: str
    pool: str
    clique: str
    upgrade_state: str
    os: str
    kernel: str
    ready: bool
    cordoned: bool


def describe_node(node: Node, driver_pod_version: str, devices: Sequence[Device]) -> NodeFacts:
    labels, placement, state = node.labels, node_placement(node), state_of(node)
    device = devices[0] if devices else Device()
    addresses = node.addresses("InternalIP") + node.addresses("ExternalIP")
    reported_version = labels.get(DRIVER_VERSION_LABEL) or device.driver_version
    return NodeFacts(
        name=node.name,
        address=addresses[0] if addresses else "",
        # GPU feature discovery writes a product with hyphens.
        product=labels.get(GPU_PRODUCT_LABEL) or device.product.replace(" ", "-"),
        gpus=count_gpus(node.capacity) or len(devices),
        allocatable=count_gpus(node.allocatable) or sum(device.is_usable for device in devices),
        driver=_driver_version(driver_pod_version, reported_version),
        pool=POLICY_POOL if placement and placement.pool == POLICY_POOL else labels.get(OWNER_LABEL, ""),
        clique=labels.get("nvidia.com/gpu.clique", ""),
        upgrade_state=state.value if state else "",
        os=reported_os(node),
        kernel=reported_kernel(node) or node.kernel_version,
        ready=not node.is_not_ready,
        cordoned=node.is_cordoned,
    )


def driver_versions(pods: Iterable[Pod]) -> dict[str, str]:
    """Return the version in the tag of each node's driver image. An image that is named by digest has none."""
    return {
        pod.node_name: _version_in(container.image)
        for pod in pods
        if not pod.is_terminating and (container := pod.pod_spec.container(DRIVER_CONTAINER))
    }


def published_devices(snapshot: Snapshot) -> dict[str, list[Device]]:
    """Return the devices that NVIDIA's DRA driver offers on each node."""
    slices = slices_by_node(snapshot)
    return {node: [_device(fields) for _, fields in newest_devices(of_node)] for node, of_node in slices.items()}


def _device(fields: Json) -> Device:
    return Device(
        dig(fields, "attributes", "productName", "string") or "",
        _from_semantic_version(dig(fields, "attributes", "driverVersion", "version") or ""),
        all(taint["effect"] == "None" for taint in fields.get("taints") or []),
    )


def _version_in(image: str) -> str:
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    return tag.partition("-")[0]


def _from_semantic_version(version: str) -> str:
    """As a semantic version, 580.105.08 has lost a zero, and 550.78 has gained one."""
    return re.sub(r"(?<=\.)(?=\d$)", "0", version).removesuffix(".00")


def count_gpus(resources: Mapping[str, str]) -> int:
    return sum(_parse_count(quantity) for name, quantity in resources.items() if NVIDIA_GPU_RESOURCE.match(name))


def _parse_count(quantity: str) -> int:
    # Time slicing can make the count so large that Kubernetes writes it as 1k.
    return int(quantity.replace("k", "000")) if re.fullmatch(r"\d+k?", quantity) else 0


def _driver_version(of_pod: str, reported: str) -> str:
    """A precompiled driver's tag has only the branch, and a node's label can be left over from an earlier driver."""
    return reported if not of_pod or reported.startswith(f"{of_pod}.") else of_pod
