"""This module decides whether an extended resource is an NVIDIA GPU, whichever plugin advertises it."""

from __future__ import annotations

import re
from functools import cached_property

from .._api.driver import GpuResources
from .._api.scalars import parse_quantity
from .._common.data import dig, walk_strings
from .._k8s.kinds import DEVICE_CLASS
from .._k8s.snapshot import Query, Snapshot, list_newest
from .._k8s.views import Pod
from .._operands.base.gpu_access import COMPUTE_DOMAIN_DRA_DRIVER, GPU_DRA_DRIVER

DRA_DRIVERS = (GPU_DRA_DRIVER, COMPUTE_DOMAIN_DRA_DRIVER)
# Plugins for virtual machines name a resource after its GPU or vGPU type, in capitals. Names of NICs have no capitals.
NVIDIA_GPU_RESOURCE = re.compile(r"nvidia\.com/(p?gpu|mig-|[A-Z\d])")
# The device plugin can rename a resource, and people name it after the product.
_PRODUCT_NAME = re.compile(r"nvidia\.com/(g?[abh]|[lptv])\d+|nvidia\.com/(tesla|rtx)")
_GPU_WORD = re.compile(r"gpu(?!direct)|cuda")
# Plugins that share a GPU have further resources for its memory and its cores.
_GPU_QUOTA = re.compile(r"mem|core")
_OTHER_DEVICES = {"rdma", "sriov", "roce", "ib", "infiniband", "hca", "mlnx", "nic", "net", "network", "efa"}
_OTHER_VENDORS = {"amd", "intel"}
# Kubernetes offers every DeviceClass under this prefix.
_DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


def extended_resources(pod: Pod) -> set[str]:
    """Return the names of the extended resources that any of the pod's containers asks for."""
    return {
        name
        for container in pod.pod_spec.all_containers
        for amounts in (container.limits, container.requests)
        for name, amount in amounts.items()
        if "/" in name and amount != "0"
    }


def requested_gpus(pod: Pod) -> int:
    """Return how many GPUs, or parts of one, the pod asks for. A pod that does not say, as with a claim, has one."""
    amounts = (container.requests | container.limits for container in pod.pod_spec.containers)
    counts = (
        int(parse_quantity(amount))
        for of_container in amounts
        for name, amount in of_container.items()
        if is_gpu_resource_name(name) and not _GPU_QUOTA.search(name)
    )
    return sum(counts) or 1


def is_gpu_resource_name(resource: str) -> bool:
    """Return whether the resource is an NVIDIA GPU, judging by its name alone."""
    if NVIDIA_GPU_RESOURCE.match(resource):
        return True
    # The end of a domain such as example.net says nothing about the device.
    name = resource.lower().replace(".net/", "/")
    words = set(re.split(r"[^a-z]+", name))
    if words & _OTHER_DEVICES or words & _OTHER_VENDORS:
        return False
    return bool(_PRODUCT_NAME.match(name) or _GPU_WORD.search(name))


class GpuResourceRule:
    """This rule judges a resource by the user's overrides, then by its name, then by the cluster's DeviceClasses."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def is_gpu(self, resource: str, overrides: GpuResources) -> bool:
        if resource in overrides.exclude:
            return False
        return (
            resource in overrides.include or is_gpu_resource_name(resource) or resource in self._device_class_resources
        )

    @cached_property
    def _device_class_resources(self) -> set[str]:
        """Return the resource names of the DeviceClasses that select devices of NVIDIA's DRA drivers."""
        names = set()
        for device_class in list_newest(self._snapshot, Query(DEVICE_CLASS)):
            expressions = walk_strings(dig(device_class, "spec", "selectors"))
            if any(driver in expression for expression in expressions for driver in DRA_DRIVERS):
                names.add(_DEVICE_CLASS_PREFIX + device_class.name)
                names.add(dig(device_class, "spec", "extendedResourceName") or "")
        return names
