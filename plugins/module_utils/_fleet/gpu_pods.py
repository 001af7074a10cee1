"""This module finds the users' pods that would lose their GPUs if the driver were removed or restarted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from .._api.driver import GpuResources
from .._common.data import dig
from .._k8s.kinds import CLAIM, POD
from .._k8s.names import OPERAND_LABEL
from .._k8s.pod_spec import ContainerSpec
from .._k8s.snapshot import Query, list_newest
from .._k8s.views import Pod
from .fleet import Fleet
from .gpu_resources import DRA_DRIVERS, GpuResourceRule, extended_resources
from .jobs.job import Jobs
from .jobs.keys import job_keys
from .pools import Pool
from .workloads import by_node

UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"
_NO_DEVICES = ("void", "none", "")
_NVIDIA_RUNTIME_CLASSES = ("nvidia", "nvidia-cdi", "nvidia-legacy")


class GpuUse(Enum):
    NONE = auto()
    # The pod requests an extended resource or has a DRA claim.
    REQUESTED = auto()
    # The pod reaches a GPU through NVIDIA's runtime or the host's devices, unknown to Kubernetes.
    UNDECLARED = auto()


def _sees_gpus(container: ContainerSpec, *, has_nvidia_runtime: bool) -> bool:
    """Under NVIDIA's runtime, most images expose all GPUs unless the pod sets NVIDIA_VISIBLE_DEVICES."""
    for variable in container.env:
        if variable["name"] == "NVIDIA_VISIBLE_DEVICES":
            # A value from a reference is not known here, so it counts as all GPUs.
            return variable.get("value", "all") not in _NO_DEVICES
    return has_nvidia_runtime


def _has_undeclared_gpu_access(pod: Pod, *, has_nvidia_runtime: bool) -> bool:
    pod_spec = pod.pod_spec
    if any(_sees_gpus(container, has_nvidia_runtime=has_nvidia_runtime) for container in pod_spec.all_containers):
        return True
    return any(path.startswith("/dev/nvidia") for path in pod_spec.host_paths)


@dataclass(frozen=True)
class _MayBeInGpuJob:
    """This filter runs while pods are listed, so it takes any extended resource or RuntimeClass to be NVIDIA's.

    It is a class because a watch stays open only while its query compares equal.
    """

    group_by: tuple[str, ...]

    def __call__(self, pod: Pod) -> bool:
        if extended_resources(pod) or pod.has_claims or job_keys(pod, self.group_by):
            return True
        return _has_undeclared_gpu_access(pod, has_nvidia_runtime=bool(pod.pod_spec.runtime_class_name))


_CANDIDATES = Query(POD, labels=f"!{OPERAND_LABEL}", fields=f"spec.nodeName!=,{UNFINISHED_PODS}")


def job_labels(fleet: Fleet) -> tuple[str, ...]:
    """A job can span pools, so the `groupBy` of any pool counts for all."""
    policies = (pool.spec.driver.upgrade_policy for pool in fleet.pools_by_name.values())
    return tuple(dict.fromkeys(label for policy in policies for label in policy.jobs.group_by))


def job_pod_queries(operand_namespaces: Iterable[str], group_by: tuple[str, ...]) -> list[Query]:
    """Most pods of a large fleet are operands, so the first query leaves out their label.

    The second finds pods that have copied the label in other namespaces.
    """
    other_namespaces = "".join(f",metadata.namespace!={name}" for name in sorted(operand_namespaces))
    unlabelled = _CANDIDATES._replace(keep=_MayBeInGpuJob(group_by))
    return [unlabelled, unlabelled._replace(labels=OPERAND_LABEL, fields=unlabelled.fields + other_namespaces)]


class GpuPods:
    """This class finds the pods that use GPUs. Operand pods do not count, since NVIDIA's driver manager stops them."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._scope = fleet.scope
        self._operand_namespaces = fleet.scopes_by_namespace.keys()
        self._resource_rule = GpuResourceRule(fleet.scope.snapshot)
        self._runtime_classes = {fleet.policy.spec.operator.runtime_class, *_NVIDIA_RUNTIME_CLASSES} - {""}
        self._group_by = job_labels(fleet)
        self._uses: dict[str, GpuUse] = {}

    def on_nodes(self, node_names: Iterable[str]) -> list[Pod]:
        """Return the pods that use a GPU on these nodes."""
        candidates = (pod for name in node_names for pod in self._candidates_by_node.get(name, []))
        return [pod for pod in candidates if self.use_of(pod) != GpuUse.NONE]

    @cached_property
    def jobs(self) -> Jobs:
        without_gpu = [pod for pod in self.possible_job_pods if self.use_of(pod) == GpuUse.NONE]
        return Jobs.group(self.on_nodes(self._candidates_by_node), without_gpu, self._group_by)

    @property
    def possible_job_pods(self) -> list[Pod]:
        """Return the pods that may use a GPU, or belong to a job that does."""
        return [pod for on_node in self._candidates_by_node.values() for pod in on_node]

    def is_ours(self, pod: Pod) -> bool:
        is_operand = bool(pod.operand) and pod.namespace in self._operand_namespaces
        return is_operand or self._scope.owner.controls(pod) or pod.controller.uid in self._operand_daemon_sets

    @cached_property
    def _operand_daemon_sets(self) -> set[str]:
        """After a takeover, the pods that have yet to be replaced lack our label."""
        return {daemon_set.uid for daemon_set in self._scope.daemon_sets if daemon_set.operand}

    def use_of(self, pod: Pod) -> GpuUse:
        """Return how the pod gets a GPU, if it does."""
        if pod.uid not in self._uses:
            self._uses[pod.uid] = self._find_use(pod)
        return self._uses[pod.uid]

    def _find_use(self, pod: Pod) -> GpuUse:
        overrides = self._overrides_on(pod.node_name)
        resources = sorted(extended_resources(pod))
        if any(self._resource_rule.is_gpu(resource, overrides) for resource in resources):
            return GpuUse.REQUESTED
        if pod.has_claims and pod.uid in self._gpu_claim_consumers:
            return GpuUse.REQUESTED
        has_nvidia_runtime = pod.pod_spec.runtime_class_name in self._runtime_classes
        if _has_undeclared_gpu_access(pod, has_nvidia_runtime=has_nvidia_runtime):
            return GpuUse.UNDECLARED
        return GpuUse.NONE

    def _overrides_on(self, node_name: str) -> GpuResources:
        return _overrides_of(self._pools_by_node.get(node_name, self._fleet.policy))

    @cached_property
    def _pools_by_node(self) -> dict[str, Pool]:
        """Return each node's pool. If all pools agree on `gpuResources`, return nothing, and save reading the nodes."""
        fleet = self._fleet
        policy_overrides = _overrides_of(fleet.policy).dump()
        if all(_overrides_of(pool).dump() == policy_overrides for pool in fleet.pools):
            return {}
        return {node.name: fleet.pool_of(node) for node in self._scope.snapshot.nodes()}

    @cached_property
    def _candidates_by_node(self) -> dict[str, list[Pod]]:
        queries = job_pod_queries(self._operand_namespaces, self._group_by)
        self._scope.snapshot.prefetch(queries)
        return by_node(pod for query in queries for pod in self._scope.snapshot.pods(query) if not self.is_ours(pod))

    @cached_property
    def _gpu_claim_consumers(self) -> set[str]:
        """Return the UIDs of the pods for which a ResourceClaim with an NVIDIA device is reserved."""
        uids: set[str] = set()
        for claim in list_newest(self._scope.snapshot, Query(CLAIM)):
            devices = dig(claim, "status", "allocation", "devices", "results") or []
            if any(device["driver"] in DRA_DRIVERS for device in devices):
                uids.update(consumer["uid"] for consumer in claim["status"].get("reservedFor", []))
        return uids


def _overrides_of(pool: Pool) -> GpuResources:
    return pool.spec.driver.upgrade_policy.gpu_resources


def pod_names(pods: Iterable[Pod]) -> list[str]:
    return sorted(pod.qualified_name for pod in pods)
