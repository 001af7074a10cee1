"""This module lists the operands of a GPUCluster, in the order in which they start on a node."""

from __future__ import annotations

from dataclasses import replace

from .._api.cluster_policy import ClusterPolicySpec
from .._api.gpu_cluster import GpuClusterSpec
from .._k8s.kinds import DRA_VERSIONS
from .base.operand import Facts, Operand
from .cluster_policy import cluster_policy_operands, with_sccs_and_mirror
from .config_maps import config_maps
from .dcgm import dcgm
from .dcgm_exporter import dcgm_exporter
from .dra.controller import controller
from .dra.kubelet_plugin import kubelet_plugin
from .dra.validator import dra_validator
from .driver.openshift import openshift
from .nfd import nfd, nfd_rules


def gpu_cluster_operands(spec: GpuClusterSpec, facts: Facts) -> list[Operand]:
    policy = spec.as_policy()
    operands = [
        *(build(policy, facts) for build in (config_maps, openshift, nfd, nfd_rules)),
        *(build(spec, facts) for build in (kubelet_plugin, controller, dra_validator)),
        *(build(policy, facts) for build in (dcgm, dcgm_exporter)),
    ]
    return [with_sccs_and_mirror(operand, policy, facts) for operand in operands]


def operands_for_inspection(spec: ClusterPolicySpec, dra: GpuClusterSpec | None, facts: Facts) -> list[Operand]:
    """Return the operands of a GPUCluster if one is given, or else those of the ClusterPolicy.

    The DRA API version is assumed and not read from the cluster, so the objects may be inspected but not applied.
    """
    if dra:
        return gpu_cluster_operands(dra, replace(facts, dra_version=DRA_VERSIONS[0]))
    return cluster_policy_operands(spec, facts)
