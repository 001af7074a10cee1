"""How an operand's pod gets at GPUs that jobs are using: through NVIDIA's runtime, or by a claim with admin access."""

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

GPU_DRIVER, DOMAIN_DRIVER = "gpu.nvidia.com", "compute-domain.nvidia.com"


class GpuAccess(NamedTuple):
    # Arguments for `daemon_set`.
    pod: Json
    init: Sequence[Container] = ()
    claim: str = ""
    objects: Sequence[Manifest] = ()
    rules: Sequence[Json] = ()


def stack_suffix(facts: Facts) -> str:
    """What tells the names of a GPUCluster's DCGM and exporter from those of a ClusterPolicy's."""
    return "-dra" if facts.dra_version else ""


def all_gpus(
    spec: ClusterPolicySpec, facts: Facts, template: str, container: str, markers: Mount | None = None
) -> GpuAccess:
    if not facts.dra_version:
        return GpuAccess({"gpus_for": container}, [await_toolkit(spec, markers)])
    access = admin_claim(facts, template, "admin-gpus", allocationMode="All")
    return access._replace(rules=[rule(CLAIM_TEMPLATE.group, "resourceclaims", READ)])


def admin_claim(facts: Facts, template: str, claim: str, **amount: object) -> GpuAccess:
    devices = {"deviceClassName": GPU_DRIVER, "adminAccess": True, **amount}
    request = {"name": claim, **(devices if facts.dra_version.endswith("/v1beta1") else {"exactly": devices})}
    content = {"spec": {"devices": {"requests": [request]}}}
    obj = manifest(CLAIM_TEMPLATE.at(facts.dra_version), template, facts.namespace, spec=content)
    pod = {"resourceClaims": [{"name": claim, "resourceClaimTemplateName": template}]}
    return GpuAccess(pod, claim=claim, objects=[obj])
