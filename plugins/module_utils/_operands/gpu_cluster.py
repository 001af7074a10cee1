"""The operands of a GPUCluster, in the order in which a node comes up."""

from __future__ import annotations

from .._spec.gpu_cluster import GpuClusterSpec
from .cluster_policy import finished
from .config_maps import config_maps
from .dcgm import dcgm
from .dcgm_exporter import dcgm_exporter
from .dra.controller import controller
from .dra.kubelet_plugin import kubelet_plugin
from .dra.validator import dra_validator
from .nfd import nfd, nfd_rules
from .openshift import openshift
from .operand import Facts, Operand


def dra_operands_of(spec: GpuClusterSpec, facts: Facts) -> list[Operand]:
    policy = spec.as_policy()
    operands = [
        *(build(policy, facts) for build in (config_maps, openshift, nfd, nfd_rules)),
        *(build(spec, facts) for build in (kubelet_plugin, controller, dra_validator)),
        *(build(policy, facts) for build in (dcgm, dcgm_exporter)),
    ]
    return [finished(operand, policy, facts) for operand in operands]
