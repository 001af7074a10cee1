"""All that a pass does differently for a ClusterPolicy and for a GPUCluster."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..._api.crd import cluster_policy_crd, gpu_cluster_crd
from ..._api.gpu_cluster import GPU_CLUSTER_NAME
from ..._engine.plan import Plan
from ..._fleet.facts import policy_facts
from ..._fleet.fleet import Fleet
from ..._fleet.pools import DEFAULT_NAME
from ..._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER, Key
from ..._k8s.objects import Manifest
from ..._k8s.views import Node
from ..._operands.base.operand import Operand
from ..._operands.cluster_policy import operands_of
from ..common.driver_guard import DriverGuard
from ..common.store import ResourceRequest
from .uninstall import uninstall


class Stack(NamedTuple):
    module: str
    default_name: str
    crd: Callable[[], Manifest]
    # Given the nodes, the operands and a plan for what is none.
    operands: Callable[[Fleet, Sequence[Node]], tuple[list[Operand], Plan]]
    # Where the policy is not stored, this removes what an earlier uninstall had to leave.
    uninstall: Callable[[DriverGuard, ResourceRequest, Mapping[Key, str]], Plan]


def _policy_operands(fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
    return operands_of(fleet.policy.spec, policy_facts(fleet, nodes)), Plan()


# Every task is a new process, and a ClusterPolicy has no use for what these two import.
def _dra_operands(fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
    from ..dra.install import dra_operands

    return dra_operands(fleet, nodes)


def _uninstall_dra(guard: DriverGuard, request: ResourceRequest, failures: Mapping[Key, str]) -> Plan:
    from ..dra.uninstall import uninstall_dra

    return uninstall_dra(guard, request, failures)


STACKS = {
    CLUSTER_POLICY: Stack("cluster_policy", DEFAULT_NAME, cluster_policy_crd, _policy_operands, uninstall),
    GPU_CLUSTER: Stack("gpu_cluster", GPU_CLUSTER_NAME, gpu_cluster_crd, _dra_operands, _uninstall_dra),
}
