"""This module holds everything that the reconciler does differently for a ClusterPolicy and for a GPUCluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._api.crd import cluster_policy_crd, gpu_cluster_crd
from ..._api.gpu_cluster import GPU_CLUSTER_NAME
from ..._engine.plan import Failures, Plan
from ..._fleet.facts import policy_facts
from ..._fleet.fleet import Fleet
from ..._fleet.pools import DEFAULT_POLICY_NAME
from ..._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER
from ..._k8s.objects import Manifest
from ..._k8s.views import Node
from ..._operands.base.operand import Operand
from ..._operands.cluster_policy import cluster_policy_operands
from ..common.driver_guard import DriverGuard
from ..common.store import ResourceRequest


class PolicyKind(NamedTuple):
    module: str
    default_name: str
    crd: Callable[[], Manifest]
    # This returns the operands, and a plan for objects that belong to no operand.
    operands: Callable[[Fleet, Sequence[Node]], tuple[list[Operand], Plan]]
    # Where the policy is no longer stored, this removes what an earlier uninstall had to leave.
    uninstall: Callable[[DriverGuard, ResourceRequest, Failures], Plan]


def _cluster_policy_operands(fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
    return cluster_policy_operands(fleet.policy.spec, policy_facts(fleet, nodes)), Plan()


# Ansible compiles what a task imports for each run, so these three import their code only when it is needed.
def _gpu_cluster_operands(fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
    from ..dra.install import build_dra_operands

    return build_dra_operands(fleet, nodes)


def _uninstall(guard: DriverGuard, request: ResourceRequest, failures: Failures) -> Plan:
    from .uninstall import uninstall

    return uninstall(guard, request, failures)


def _uninstall_dra(guard: DriverGuard, request: ResourceRequest, failures: Failures) -> Plan:
    from ..dra.uninstall import uninstall_dra

    return uninstall_dra(guard, request, failures)


POLICY_KINDS = {
    CLUSTER_POLICY: PolicyKind(
        "cluster_policy", DEFAULT_POLICY_NAME, cluster_policy_crd, _cluster_policy_operands, _uninstall
    ),
    GPU_CLUSTER: PolicyKind("gpu_cluster", GPU_CLUSTER_NAME, gpu_cluster_crd, _gpu_cluster_operands, _uninstall_dra),
}
