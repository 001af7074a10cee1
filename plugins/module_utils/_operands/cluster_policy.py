"""This module lists the operands of a ClusterPolicy, in the order in which they start on a node."""

from __future__ import annotations

from .._api.cluster_policy import ClusterPolicySpec
from .base.operand import Facts, Operand
from .config_maps import config_maps
from .dcgm import dcgm
from .dcgm_exporter import dcgm_exporter
from .device_plugin import device_plugin, mps_service_account
from .driver.daemon_set import driver
from .driver.openshift import openshift, with_sccs
from .gfd import gfd
from .mig_manager import mig_manager
from .mirror import with_mirror
from .nfd import nfd, nfd_rules
from .node_status_exporter import node_status_exporter
from .runtime_classes import runtime_classes
from .sandbox.cc_manager import cc_manager
from .sandbox.device_plugins import kata_plugin, kubevirt_plugin
from .sandbox.validator import sandbox_validator
from .sandbox.vfio_manager import vfio_manager
from .sandbox.vgpu_device_manager import vgpu_device_manager
from .sandbox.vgpu_manager import vgpu_manager
from .toolkit import toolkit
from .validator import validator

BUILDERS = (
    config_maps,
    openshift,
    runtime_classes,
    nfd,
    nfd_rules,
    driver,
    toolkit,
    device_plugin,
    mps_service_account,
    validator,
    gfd,
    dcgm,
    dcgm_exporter,
    mig_manager,
    node_status_exporter,
    vfio_manager,
    vgpu_manager,
    vgpu_device_manager,
    cc_manager,
    sandbox_validator,
    kubevirt_plugin,
    kata_plugin,
)


def cluster_policy_operands(spec: ClusterPolicySpec, facts: Facts) -> list[Operand]:
    return [with_sccs_and_mirror(build(spec, facts), spec, facts) for build in BUILDERS]


def with_sccs_and_mirror(operand: Operand, spec: ClusterPolicySpec, facts: Facts) -> Operand:
    """Apply what every operand needs after it is built: OpenShift's SCCs and the image mirror."""
    return with_mirror(with_sccs(operand, facts), spec.image_mirror, facts)
