"""Which driver DaemonSet serves a node, as labels that we write and keep.

Kubernetes deletes a pod whose node stops matching, even under OnDelete. A driver that selected on NFD's labels, or on
a user's, would go whenever those change.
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

# The pool of the ClusterPolicy's own driver. No resource can have this name.
POLICY_POOL = "ClusterPolicy"
DAEMON_SET_NAME = "nvidia-driver-daemonset"
KERNEL_LABEL = "nvidia.com/precompiled.kernel-version"

_POOL, _OS, _KERNEL = (f"{PREFIX}driver-{part}" for part in ("pool", "os", "kernel"))
_ANY_KERNEL, _RHCOS = "any", "rhcos-"
_SAFE_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class Placement(NamedTuple):
    pool: str
    os_tag: str
    # Only for a precompiled driver.
    kernel: str = ""
    # Only for a driver that OpenShift's toolkit builds. It stands for a kernel, and shares that label.
    rhcos: str = ""

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> Placement | None:
        """From a node's labels or a pod's node selector."""
        pool, os_tag, kernel = labels.get(_POOL), labels.get(_OS), labels.get(_KERNEL)
        if not (pool and os_tag and kernel):
            return None
        if kernel.startswith(_RHCOS):
            return cls(pool, os_tag, rhcos=kernel.removeprefix(_RHCOS))
        return cls(pool, os_tag, "" if kernel == _ANY_KERNEL else kernel)

    @property
    def labels(self) -> dict[str, str]:
        owner = {} if self.pool == POLICY_POOL else {OWNER_LABEL: self.pool}
        kernel = self.kernel or (_RHCOS + self.rhcos if self.rhcos else _ANY_KERNEL)
        return {_POOL: self.pool, _OS: self.os_tag, _KERNEL: kernel, **owner}

    def __str__(self) -> str:
        owner = "the ClusterPolicy" if self.pool == POLICY_POOL else f"the pool {self.pool}"
        return f"the driver of {owner} for {self.rhcos or self.build}"

    @property
    def build(self) -> str:
        """What the driver image's tag ends in."""
        return f"{self.kernel}-{self.os_tag}" if self.kernel else self.os_tag


def placement_of(node: Node) -> Placement | None:
    return Placement.of(node.labels)


def placement_in(pod_spec: PodSpec) -> Placement | None:
    return Placement.of(pod_spec.get("nodeSelector", {}))


def placement_patch(placement: Placement | None) -> dict[str, str | None]:
    return {**dict.fromkeys((_POOL, _OS, _KERNEL, OWNER_LABEL)), **(placement.labels if placement else {})}


def as_name(text: str) -> str:
    """A kernel version or a system as part of an object's name."""
    return re.sub(r"(x86_64|aarch64)(_64k)?", "", text).replace("_", ".").removesuffix(".").lower()


def policy_set_name(placement: Placement) -> str:
    parts = (placement.rhcos,) if placement.rhcos else (placement.kernel, placement.os_tag)
    return "-".join(as_name(part) for part in (DAEMON_SET_NAME, *parts) if part)


def pool_set_name(placement: Placement, driver_type: str, uid: str) -> str:
    """The GPU Operator's name, which ends in a 32-bit FNV-1a hash with each digit turned into a letter."""
    number = 0x811C9DC5
    for byte in "-".join(filter(None, (uid, placement.kernel, placement.rhcos))).encode():
        number = (number ^ byte) * 0x01000193 % 2**32
    suffix = "-" + "".join(_SAFE_LETTERS[ord(digit) % len(_SAFE_LETTERS)] for digit in str(number))
    return f"nvidia-{driver_type}-driver-{as_name(placement.os_tag)}"[: 63 - len(suffix)] + suffix


def distinct_name(name: str, placement: Placement, taken: Collection[str]) -> str:
    """Cleaning drops the architecture and the case, so two placements can come to one name, or to an invalid one."""
    if name not in taken and re.fullmatch(DNS_NAME, name):
        return name
    return f"{re.sub(r'[^a-z0-9]+', '-', name)[:54].rstrip('-')}-{checksum(placement)[:8]}"


def kernel_label(kernel: str, taken: Collection[str]) -> str:
    """The GPU Operator's label value, unless that is invalid or stands for another kernel already."""
    cleaned = as_name(kernel)
    if cleaned not in taken and cleaned[:1].isalnum() and cleaned[-1:].isalnum():
        return cleaned
    return f"{kernel[:54]}-{checksum(kernel)[:8]}"
