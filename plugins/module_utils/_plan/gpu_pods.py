"""Finds the users' pods that would lose their GPUs with the driver."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property

from .._data import dig
from .._objects import CLAIM, OPERAND_LABEL, POD, Manifest, containers_of, name_of, namespace_of, operand_of, uid_of
from .._operands.gpu_access import DOMAIN_DRIVER, GPU_DRIVER
from .dra.api import list_newest
from .fleet import Fleet
from .snapshot import Query
from .workloads import by_node

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# The plugins for virtual machines name a resource after its GPU or vGPU type, in capitals. NVIDIA's NICs have none.
GPU_RESOURCE = re.compile(r"nvidia\.com/(p?gpu|mig-|[A-Z\d])")
_NO_DEVICES = ("void", "none", "")


class Use(Enum):
    NONE = auto()
    # By a resource or a DRA claim.
    ASKED = auto()
    # Through NVIDIA's runtime or the host's devices, which Kubernetes knows nothing of.
    HIDDEN = auto()


def _requests_gpu(pod: Manifest) -> bool:
    return any(
        GPU_RESOURCE.match(name) and amount != "0"
        for container in containers_of(pod["spec"])
        for part in ("limits", "requests")
        for name, amount in (dig(container, "resources", part) or {}).items()
    )


def _reaches_gpu(pod: Manifest, *, has_runtime: bool) -> bool:
    """Under NVIDIA's runtime, most images switch all GPUs on unless the pod says otherwise."""
    choices = (
        next((one.get("value", "all") for one in c.get("env", []) if one["name"] == "NVIDIA_VISIBLE_DEVICES"), None)
        for c in containers_of(pod["spec"])
    )
    paths = (dig(volume, "hostPath", "path") or "" for volume in pod["spec"].get("volumes", []))
    return any(has_runtime if choice is None else choice not in _NO_DEVICES for choice in choices) or any(
        path.startswith("/dev/nvidia") for path in paths
    )


def _may_use_gpu(pod: Manifest) -> bool:
    spec = pod["spec"]
    return _requests_gpu(pod) or "resourceClaims" in spec or _reaches_gpu(pod, has_runtime="runtimeClassName" in spec)


_CANDIDATES = Query(POD, labels=f"!{OPERAND_LABEL}", fields=f"spec.nodeName!=,{UNFINISHED}", keep=_may_use_gpu)


class GpuPods:
    """The operands' pods do not count: NVIDIA's driver manager stops those."""

    def __init__(self, fleet: Fleet) -> None:
        self._scope, self._homes = fleet.scope, fleet.scopes.keys()
        self._runtimes = (fleet.policy.spec.operator.runtime_class, "nvidia", "nvidia-cdi", "nvidia-legacy")

    def on(self, nodes: Iterable[str]) -> list[Manifest]:
        return [pod for node in nodes for pod in self._candidates.get(node, []) if self.use_of(pod) != Use.NONE]

    def is_ours(self, pod: Manifest) -> bool:
        is_operand = bool(operand_of(pod)) and namespace_of(pod) in self._homes
        return is_operand or self._scope.owner.controls(pod)

    def use_of(self, pod: Manifest) -> Use:
        if _requests_gpu(pod) or ("resourceClaims" in pod["spec"] and uid_of(pod) in self._claimants):
            return Use.ASKED
        has_runtime = pod["spec"].get("runtimeClassName") in self._runtimes
        return Use.HIDDEN if _reaches_gpu(pod, has_runtime=has_runtime) else Use.NONE

    @cached_property
    def _candidates(self) -> dict[str, list[Manifest]]:
        # The operands have most of a large fleet's pods. Elsewhere, anyone can have copied their label.
        elsewhere = "".join(f",metadata.namespace!={home}" for home in sorted(self._homes))
        queries = [_CANDIDATES, _CANDIDATES._replace(labels=OPERAND_LABEL, fields=_CANDIDATES.fields + elsewhere)]
        self._scope.snapshot.expect(queries)
        return by_node(pod for query in queries for pod in self._scope.snapshot.list(query) if not self.is_ours(pod))

    @cached_property
    def _claimants(self) -> set[str]:
        return {
            consumer["uid"]
            for claim in list_newest(self._scope.snapshot, Query(CLAIM))
            for device in dig(claim, "status", "allocation", "devices", "results") or []
            if device["driver"] in (GPU_DRIVER, DOMAIN_DRIVER)
            for consumer in claim["status"].get("reservedFor", [])
        }


def pod_name(pod: Manifest) -> str:
    return f"{namespace_of(pod)}/{name_of(pod)}"


def pod_names(pods: Iterable[Manifest]) -> list[str]:
    return sorted(map(pod_name, pods))
