"""This module defines the node labels that assign a node to a driver DaemonSet, and names those DaemonSets.

Kubernetes deletes a pod whose node stops matching its selector, even under OnDelete. Drivers therefore select only on
labels that we write: a change of NFD's labels or a user's must not remove a driver.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..._api.nvidia_driver import OWNER_LABEL
from ..._api.scalars import DNS_NAME
from ..._common.data import checksum
from ..._k8s.names import PREFIX
from ..._k8s.pod_spec import PodSpec
from ..._k8s.views import Node

# This is the pool of the ClusterPolicy's own driver. No NVIDIADriver can have a name with capital letters.
POLICY_POOL = "ClusterPolicy"
DAEMON_SET_NAME = "nvidia-driver-daemonset"
KERNEL_LABEL = "nvidia.com/precompiled.kernel-version"

_POOL_KEY = f"{PREFIX}driver-pool"
_OS_KEY = f"{PREFIX}driver-os"
_KERNEL_KEY = f"{PREFIX}driver-kernel"
_ANY_KERNEL = "any"
_RHCOS_PREFIX = "rhcos-"
_SAFE_CHARACTERS = "bcdfghjklmnpqrstvwxz2456789"
_FNV_OFFSET_BASIS = 0x811C9DC5
_FNV_PRIME = 0x01000193


class Placement(NamedTuple):
    """A Placement identifies the driver that a node needs, by its pool, operating system and kernel."""

    pool: str
    os_tag: str
    # Only a precompiled driver is tied to a kernel.
    kernel: str = ""
    # Only a driver built by OpenShift's Driver Toolkit has an RHCOS version, which is stored in the kernel's label.
    rhcos: str = ""

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> Placement | None:
        """Read a placement from a node's labels or a pod's node selector, or return None if they hold none."""
        pool, os_tag, kernel = labels.get(_POOL_KEY), labels.get(_OS_KEY), labels.get(_KERNEL_KEY)
        if not (pool and os_tag and kernel):
            return None
        if kernel.startswith(_RHCOS_PREFIX):
            return cls(pool, os_tag, rhcos=kernel.removeprefix(_RHCOS_PREFIX))
        return cls(pool, os_tag, "" if kernel == _ANY_KERNEL else kernel)

    @property
    def labels(self) -> dict[str, str]:
        if self.kernel:
            kernel = self.kernel
        elif self.rhcos:
            kernel = _RHCOS_PREFIX + self.rhcos
        else:
            kernel = _ANY_KERNEL
        labels = {_POOL_KEY: self.pool, _OS_KEY: self.os_tag, _KERNEL_KEY: kernel}
        if self.pool != POLICY_POOL:
            labels[OWNER_LABEL] = self.pool
        return labels

    def __str__(self) -> str:
        owner = "the ClusterPolicy" if self.pool == POLICY_POOL else f"the pool {self.pool}"
        return f"the driver of {owner} for {self.rhcos or self.tag_suffix}"

    @property
    def tag_suffix(self) -> str:
        """Return the suffix of the driver image's tag."""
        return f"{self.kernel}-{self.os_tag}" if self.kernel else self.os_tag


def node_placement(node: Node) -> Placement | None:
    return Placement.from_labels(node.labels)


def pod_placement(pod_spec: PodSpec) -> Placement | None:
    return Placement.from_labels(pod_spec.node_selector)


def placement_patch(placement: Placement | None) -> dict[str, str | None]:
    """Return a merge patch for a node's labels that replaces its placement, or removes it if None is given."""
    patch: dict[str, str | None] = dict.fromkeys((_POOL_KEY, _OS_KEY, _KERNEL_KEY, OWNER_LABEL))
    if placement:
        patch.update(placement.labels)
    return patch


def sanitize_name(text: str) -> str:
    """Turn a kernel version or an operating system into a part of an object's name."""
    return re.sub(r"(x86_64|aarch64)(_64k)?", "", text).replace("_", ".").removesuffix(".").lower()


def policy_daemon_set_name(placement: Placement) -> str:
    """Return the name that the GPU Operator gives a ClusterPolicy's driver DaemonSet."""
    parts = (placement.rhcos,) if placement.rhcos else (placement.kernel, placement.os_tag)
    return "-".join(sanitize_name(part) for part in (DAEMON_SET_NAME, *parts) if part)


def pool_daemon_set_name(placement: Placement, driver_type: str, uid: str) -> str:
    """Return the name that the GPU Operator gives an NVIDIADriver's DaemonSet."""
    suffix = "-" + _name_hash("-".join(part for part in (uid, placement.kernel, placement.rhcos) if part))
    prefix = f"nvidia-{driver_type}-driver-{sanitize_name(placement.os_tag)}"
    return prefix[: 63 - len(suffix)] + suffix


def _name_hash(text: str) -> str:
    """Return the 32-bit FNV-1a hash of the text, with each decimal digit encoded as a character safe in names."""
    value = _FNV_OFFSET_BASIS
    for byte in text.encode():
        value = (value ^ byte) * _FNV_PRIME % 2**32
    return "".join(_SAFE_CHARACTERS[ord(digit) % len(_SAFE_CHARACTERS)] for digit in str(value))


def distinct_name(name: str, placement: Placement, taken: Collection[str]) -> str:
    """Return `name`, or a variant that ends in a checksum if it is taken or invalid.

    Sanitizing drops the architecture and the case, so two placements can produce the same name.
    """
    if name not in taken and re.fullmatch(DNS_NAME, name):
        return name
    prefix = re.sub(r"[^a-z0-9]+", "-", name)[:54].rstrip("-")
    return f"{prefix}-{checksum(placement)[:8]}"


def kernel_label(kernel: str, taken: Collection[str]) -> str:
    """Return the GPU Operator's label value for a kernel, or a variant with a checksum if it is taken or invalid."""
    sanitized = sanitize_name(kernel)
    if sanitized not in taken and sanitized[:1].isalnum() and sanitized[-1:].isalnum():
        return sanitized
    return f"{kernel[:54]}-{checksum(kernel)[:8]}"
