"""This module gives an operand access to GPUs that jobs may be using, through NVIDIA's runtime or a DRA claim."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._api.cluster_policy import ClusterPolicySpec
from ..._common.data import Json
from ..._k8s.kinds import CLAIM_TEMPLATE
from ..._k8s.objects import Manifest
from ..._k8s.views import manifest
from .containers import Container, Mount
from .init_containers import await_toolkit
from .operand import Facts
from .resources import READ, rule

GPU_DRA_DRIVER = "gpu.nvidia.com"
COMPUTE_DOMAIN_DRA_DRIVER = "compute-domain.nvidia.com"


class GpuAccess(NamedTuple):
    """A GpuAccess holds everything that an operand has to add so that its container sees GPUs."""

    daemon_set_args: Json
    init_containers: Sequence[Container] = ()
    claim: str = ""
    objects: Sequence[Manifest] = ()
    rules: Sequence[Json] = ()


def dra_suffix(facts: Facts) -> str:
    """Return the suffix that distinguishes the DCGM operands of a GPUCluster from those of a ClusterPolicy."""
    return "-dra" if facts.dra_version else ""


def access_to_all_gpus(
    spec: ClusterPolicySpec, facts: Facts, template_name: str, container_name: str, markers: Mount | None = None
) -> GpuAccess:
    """Give a container access to all GPUs of its node, in the way that the cluster allocates them."""
    if not facts.dra_version:
        return GpuAccess({"gpu_container": container_name}, [await_toolkit(spec, markers)])
    access = admin_claim(facts, template_name, "admin-gpus", allocationMode="All")
    return access._replace(rules=[rule(CLAIM_TEMPLATE.group, "resourceclaims", READ)])


def admin_claim(facts: Facts, template_name: str, claim: str, **allocation: object) -> GpuAccess:
    """Request GPUs with DRA's admin access, which does not take them away from jobs."""
    devices = {"deviceClassName": GPU_DRA_DRIVER, "adminAccess": True, **allocation}
    if facts.dra_version.endswith("/v1beta1"):
        request = {"name": claim, **devices}
    else:
        request = {"name": claim, "exactly": devices}
    template_spec = {"spec": {"devices": {"requests": [request]}}}
    claim_template = manifest(
        CLAIM_TEMPLATE.with_version(facts.dra_version), template_name, facts.namespace, spec=template_spec
    )
    resource_claims = [{"name": claim, "resourceClaimTemplateName": template_name}]
    return GpuAccess({"resourceClaims": resource_claims}, claim=claim, objects=[claim_template])
