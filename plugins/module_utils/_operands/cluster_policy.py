"""The operands of a ClusterPolicy, in the order in which a node comes up."""

from __future__ import annotations

from .._spec.cluster_policy import ClusterPolicySpec
from .config_maps import config_maps
from .dcgm import dcgm
from .dcgm_exporter import dcgm_exporter
from .device_plugin import device_plugin, mps_identity
from .driver import driver
from .gfd import gfd
from .mig_manager import mig_manager
from .nfd import nfd, nfd_rules
from .node_status_exporter import node_status_exporter
from .operand import Facts, Operand
from .runtime_classes import runtime_classes
from .toolkit import toolkit
from .validator import validator

BUILDERS = (
    config_maps,
    runtime_classes,
    nfd,
    nfd_rules,
    driver,
    toolkit,
    device_plugin,
    mps_identity,
    validator,
    gfd,
    dcgm,
    dcgm_exporter,
    mig_manager,
    node_status_exporter,
)


def operands_of(spec: ClusterPolicySpec, facts: Facts) -> list[Operand]:
    return [build(spec, facts) for build in BUILDERS]
