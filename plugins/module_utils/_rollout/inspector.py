"""This module reads from a snapshot what shows whether a node is healthy: its GPUs, and the pods of its checks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from .._common.secrets import redact
from .._engine.plan import Step, delete_step
from .._engine.vault import marked_values
from .._fleet.facts import runtime_of
from .._fleet.fleet import Fleet
from .._fleet.gpu_inventory import GpuInventory, read_inventory
from .._fleet.scope import dra_version
from .._fleet.workloads import by_node
from .._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER, POD
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot
from .._k8s.views import Pod
from .._operands.base.operand import Facts
from .._operands.health_check import HEALTH_CHECK_LABEL, CheckPod, check_pod
from .._operands.validator import VALIDATOR
from .node_state import NodeUpgradeState

if TYPE_CHECKING:
    from .pod_lister import SnapshotPodLister


def list_check_pods(snapshot: Snapshot, namespace: str) -> list[Pod]:
    """Labels get copied, so a pod is ours only if a policy is its controller."""
    pods = snapshot.pods(Query(POD, namespace, HEALTH_CHECK_LABEL))
    return [pod for pod in pods if pod.controller.kind in (CLUSTER_POLICY.name, GPU_CLUSTER.name)]


def delete_check_pods(pods: Iterable[Pod]) -> list[Step]:
    return [delete_step(pod, "its health check is over") for pod in pods if not pod.is_terminating]


class SnapshotInspector:
    def __init__(self, fleet: Fleet, pod_lister: SnapshotPodLister) -> None:
        self._fleet = fleet
        self._scope = fleet.scope
        self._pod_lister = pod_lister

    def inventory(self, node: NodeUpgradeState) -> GpuInventory:
        manifest = self._pod_lister.full_nodes.get(node.name, node.manifest)
        dra_snapshot = self._scope.snapshot if self._fleet.policy.gpu_cluster_spec else None
        return read_inventory(manifest, self._pod_lister.operand_pods(node.name), dra_snapshot)

    def checks(self, node: NodeUpgradeState) -> list[CheckPod]:
        spec, owner = self._fleet.policy.spec, self._scope.owner
        return [
            check_pod(check, node.manifest, spec, self._facts, owner, self._privileged_account)
            for check in node.policy.health_checks
        ]

    def check_pods(self, node_name: str) -> Sequence[Pod]:
        return self._check_pods.get(node_name, [])

    def exists(self, obj: Manifest) -> bool:
        return self._scope.snapshot.get(obj.key) is not None

    def log_of(self, pod: Pod, container: str, lines: int) -> str:
        """A log goes into the node's annotation, and a check may print what a vault gave it."""
        secrets = {value for pool in self._fleet.pools_by_name.values() for value in marked_values(pool.resource)}
        return str(redact(self._scope.snapshot.log_of(pod.key, container, lines), secrets))

    @cached_property
    def _check_pods(self) -> dict[str, list[Pod]]:
        return by_node(list_check_pods(self._scope.snapshot, self._scope.namespace))

    @cached_property
    def _facts(self) -> Facts:
        runtime = runtime_of(self._fleet, list(self._pod_lister.full_nodes.values()))
        version = dra_version(self._scope.snapshot) if self._fleet.policy.gpu_cluster_spec else ""
        return Facts(self._scope.namespace, runtime=runtime, dra_version=version)

    @cached_property
    def _privileged_account(self) -> str:
        """On OpenShift, only a pod with the ServiceAccount of an operand may be privileged."""
        accounts = (workload.pod_spec.service_account_name for workload in self._scope.workloads_of(VALIDATOR))
        return next(filter(None, accounts), "default")
