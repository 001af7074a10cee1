"""This module finds out which GPUs a node has, and remembers that where it limits the choice of a driver."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from .._common.data import compact, dig
from .._common.errors import AccessDenied
from .._k8s.kinds import NODE_FEATURE_RULE, RESOURCE_SLICE, Kind
from .._k8s.names import GPU_RECORD_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot, list_newest
from .._k8s.views import Node
from .._operands.base.gpu_access import GPU_DRA_DRIVER
from .._versions.gpus import Gpu
from .node_labels import GPU_PRODUCT_LABEL, NFD_PREFIX

RESOURCE_SLICES = Query(RESOURCE_SLICE, fields=f"spec.driver={GPU_DRA_DRIVER}")
_NODE_FEATURE = Kind(NODE_FEATURE_RULE.api_version, "NodeFeature", "nodefeatures")
# A NodeFeature is large, so all of them are listed only for more nodes than this.
MAX_SINGLE_READS = 10
_FAMILY_LABEL = "nvidia.com/gpu.family"
_PCI_PREFIX = f"{NFD_PREFIX}pci-"
# These are a device's class, vendor and id. Without the class, it might be an NVSwitch.
_PCI_GPU = re.compile(r"030[02]_10de_([0-9a-f]{4})(?![0-9a-f])")
# GKE, the Cluster Autoscaler on AWS and Karpenter name the product before a node has any driver.
CLOUD_LABELS = (
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
)
_named_gpu = lru_cache(maxsize=256)(Gpu.named)


class GpuRecord(NamedTuple):
    """GFD's labels and the DRA driver's devices vanish with the driver, so a node keeps this in an annotation."""

    family: str = ""
    product: str = ""
    # These describe the driver that the node keeps, while that of its pool cannot run on its GPUs.
    version: str = ""
    kernel_module_type: str = ""
    repository: str = ""
    image: str = ""
    # Commas separate the names of these Secrets.
    pull_secrets: str = ""

    @classmethod
    def of(cls, node: Node) -> GpuRecord:
        if GPU_RECORD_ANNOTATION not in node.annotations:
            return cls()
        stored = node.json_annotation(GPU_RECORD_ANNOTATION)
        return cls(**{name: stored[name] for name in cls._fields if isinstance(stored.get(name), str)})

    def written_to(self, node: Node) -> Node:
        if self == GpuRecord.of(node):
            return node
        value = json.dumps(compact(**self._asdict()), sort_keys=True) if any(self) else None
        return node.with_metadata(annotations={GPU_RECORD_ANNOTATION: value})


def gpus_from_gfd(node: Node) -> tuple[Gpu, ...]:
    family, product = node.labels.get(_FAMILY_LABEL, ""), node.labels.get(GPU_PRODUCT_LABEL, "")
    return (_named_gpu(family, product),) if family or product else ()


def gpus_known_without_driver(node: Node) -> tuple[Gpu, ...]:
    """The PCI bus shows the GPUs as they are now, so it comes before the record."""
    labels, record = node.labels, GpuRecord.of(node)
    if gpus := _gpus_in(key.removeprefix(_PCI_PREFIX) for key in labels if key.startswith(_PCI_PREFIX)):
        return gpus
    if record.family:
        return (_named_gpu(record.family, record.product),)
    return tuple(_named_gpu("", labels[key]) for key in CLOUD_LABELS if key in labels)


def gpus_from_nfd(snapshot: Snapshot, node_names: Collection[str]) -> dict[str, tuple[Gpu, ...]]:
    """NFD's worker lists every PCI device in a NodeFeature with the node's name, whichever of them it labels."""
    queries = [Query(_NODE_FEATURE, fields=f"metadata.name={name}") for name in node_names]
    if len(queries) > MAX_SINGLE_READS:
        queries = [Query(_NODE_FEATURE, keep=_has_gpus)]
    try:
        features = [feature for query in queries for feature in snapshot.list(query)]
    except AccessDenied:
        return {}
    return {feature.name: _gpus_in_feature(feature) for feature in features if feature.name in node_names}


def _gpus_in_feature(feature: Manifest) -> tuple[Gpu, ...]:
    elements = dig(feature, "spec", "features", "instances", "pci.device", "elements") or []
    devices = (element.get("attributes", {}) for element in elements)
    return _gpus_in("_".join(str(device.get(name)) for name in ("class", "vendor", "device")) for device in devices)


def _has_gpus(feature: Manifest) -> bool:
    return bool(_gpus_in_feature(feature))


def slices_by_node(snapshot: Snapshot) -> dict[str, list[Manifest]]:
    """Return the ResourceSlices of NVIDIA's DRA driver, by the name of their node."""
    by_node: dict[str, list[Manifest]] = {}
    for resource_slice in list_newest(snapshot, RESOURCE_SLICES):
        by_node.setdefault(resource_slice["spec"].get("nodeName", ""), []).append(resource_slice)
    return by_node


def gpus_from_dra(snapshot: Snapshot) -> dict[str, tuple[Gpu, ...]]:
    """Return each node's kinds of GPUs, from the ResourceSlices of NVIDIA's DRA driver."""
    found = defaultdict(set)
    for resource_slice in list_newest(snapshot, RESOURCE_SLICES):
        for device in resource_slice["spec"].get("devices") or []:
            # Version v1beta1 has the attributes one level deeper.
            attributes = device.get("basic", device).get("attributes", {})
            names = [dig(attributes, name, "string") or "" for name in ("architecture", "productName")]
            if any(names):
                found[resource_slice["spec"].get("nodeName")].add(_named_gpu(*names))
    return {name: tuple(sorted(gpus)) for name, gpus in found.items()}


def _gpus_in(pci_devices: Iterable[str]) -> tuple[Gpu, ...]:
    matches = filter(None, map(_PCI_GPU.match, pci_devices))
    return tuple(sorted({Gpu.with_pci_id(int(match[1], 16)) for match in matches}))
