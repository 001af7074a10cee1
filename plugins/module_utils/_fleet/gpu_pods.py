"""Finds the users' pods that would lose their GPUs with the driver."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property

from .._api.driver import GpuResources
from .._common.data import dig
from .._k8s.kinds import CLAIM, POD
from .._k8s.names import OPERAND_LABEL
from .._k8s.snapshot import Query, list_newest
from .._k8s.views import Pod
from .fleet import Fleet
from .gpu_resources import DRA_DRIVERS, GpuResourceRule, extended_resources
from .pools import Pool
from .workloads import by_node

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"
_NO_DEVICES = ("void", "none", "")


class GpuUse(Enum):
    NONE = auto()
    # By a resource or a DRA claim.
    REQUESTED = auto()
    # Through NVIDIA's runtime or the host's devices, which Kubernetes knows nothing of.
    UNDECLARED = auto()


def _has_claims(pod: Pod) -> bool:
    """The scheduler makes a claim for a pod that asks for a DeviceClass as an extended resource."""
    return pod.pod_spec.has_resource_claims or bool(dig(pod, "status", "extendedResourceClaimStatus"))


def _reaches_gpu(pod: Pod, *, has_runtime: bool) -> bool:
    """Under NVIDIA's runtime, most images switch all GPUs on unless the pod says otherwise."""
    choices = (
        next((one.get("value", "all") for one in c.get("env", []) if one["name"] == "NVIDIA_VISIBLE_DEVICES"), None)
        for c in pod.pod_spec.all_containers
    )
    paths = (dig(volume, "hostPath", "path") or "" for volume in pod.pod_spec.get("volumes", []))
    return any(has_runtime if choice is None else choice not in _NO_DEVICES for choice in choices) or any(
        path.startswith("/dev/nvidia") for path in paths
    )


def _may_use_gpu(pod: Pod) -> bool:
    has_runtime = "runtimeClassName" in pod.pod_spec
    return bool(extended_resources(pod)) or _has_claims(pod) or _reaches_gpu(pod, has_runtime=has_runtime)


_CANDIDATES = Query(POD, labels=f"!{OPERAND_LABEL}", fields=f"spec.nodeName!=,{UNFINISHED_PODS}", keep=_may_use_gpu)


class GpuPods:
    """The operands' pods do not count: NVIDIA's driver manager stops those."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._scope, self._homes = fleet, fleet.scope, fleet.scopes.keys()
        self._rule = GpuResourceRule(fleet.scope.snapshot)
        self._runtimes = (fleet.policy.spec.operator.runtime_class, "nvidia", "nvidia-cdi", "nvidia-legacy")

    def on(self, nodes: Iterable[str]) -> list[Pod]:
        return [pod for node in nodes for pod in self._candidates.get(node, []) if self.use_of(pod) != GpuUse.NONE]

    def is_ours(self, pod: Pod) -> bool:
        is_operand = bool(pod.operand) and pod.namespace in self._homes
        return is_operand or self._scope.owner.controls(pod)

    def use_of(self, pod: Pod) -> GpuUse:
        overrides = self._overrides_on(pod.node_name)
        requests_gpu = any(self._rule.is_gpu(resource, overrides) for resource in sorted(extended_resources(pod)))
        if requests_gpu or (_has_claims(pod) and pod.uid in self._claimants):
            return GpuUse.REQUESTED
        has_runtime = pod.pod_spec.get("runtimeClassName") in self._runtimes
        return GpuUse.UNDECLARED if _reaches_gpu(pod, has_runtime=has_runtime) else GpuUse.NONE

    def _overrides_on(self, node: str) -> GpuResources:
        pool = self._pools_by_node.get(node, self._fleet.policy)
        return pool.spec.driver.upgrade_policy.gpu_resources

    @cached_property
    def _pools_by_node(self) -> dict[str, Pool]:
        """Empty where all pools agree on `gpuResources`, which saves reading the nodes."""
        fleet = self._fleet
        usual = fleet.policy.spec.driver.upgrade_policy.gpu_resources.dump()
        if all(pool.spec.driver.upgrade_policy.gpu_resources.dump() == usual for pool in fleet.pools):
            return {}
        return {node.name: fleet.pool_of(node) for node in self._scope.snapshot.nodes()}

    @cached_property
    def _candidates(self) -> dict[str, list[Pod]]:
        # The operands have most of a large fleet's pods. Elsewhere, anyone can have copied their label.
        elsewhere = "".join(f",metadata.namespace!={home}" for home in sorted(self._homes))
        queries = [_CANDIDATES, _CANDIDATES._replace(labels=OPERAND_LABEL, fields=_CANDIDATES.fields + elsewhere)]
        self._scope.snapshot.prefetch(queries)
        return by_node(pod for query in queries for pod in self._scope.snapshot.pods(query) if not self.is_ours(pod))

    @cached_property
    def _claimants(self) -> set[str]:
        return {
            consumer["uid"]
            for claim in list_newest(self._scope.snapshot, Query(CLAIM))
            for device in dig(claim, "status", "allocation", "devices", "results") or []
            if device["driver"] in DRA_DRIVERS
            for consumer in claim["status"].get("reservedFor", [])
        }


def pod_names(pods: Iterable[Pod]) -> list[str]:
    return sorted(pod.qualified_name for pod in pods)
