"""This module builds the pod of a health check, which runs once on a cordoned node."""

from __future__ import annotations

from typing import NamedTuple

from .._api.cluster_policy import ClusterPolicySpec
from .._api.health_check import HealthCheck
from .._common.data import Json, checksum, compact, merged
from .._k8s.kinds import POD
from .._k8s.names import PREFIX
from .._k8s.objects import Manifest, Owner
from .._k8s.pod_spec import PodSpec, affinity_to_node
from .._k8s.views import Node, Pod, manifest
from .base.containers import AS_ROOT, PRIVILEGED, Container, render_containers
from .base.daemon_set import nri_gpu_annotations, runtime_class
from .base.gpu_access import admin_claim
from .base.operand import Facts
from .mirror import with_mirrored_images

HEALTH_CHECK_LABEL = PREFIX + "health-check"
_DCGM_CONTAINER = "dcgm-diag"
_NAME = "gpufleet-check"
# The cordon is a taint too. The driver runs on the node, so its other taints are no reason to keep a check away.
_TOLERATE_ALL = {"operator": "Exists"}
# The kubelet ends the pod this much later than a run would, so a run can still read the log of one that hangs.
_DEADLINE_MARGIN_SECONDS = 60


class CheckPod(NamedTuple):
    check: HealthCheck
    # Its name changes with the check's definition.
    pod: Pod
    # These objects must exist before the pod can start.
    prerequisites: list[Manifest]


def check_pod(
    check: HealthCheck, node: Node, spec: ClusterPolicySpec, facts: Facts, owner: Owner, service_account: str
) -> CheckPod:
    """`service_account` is for DCGM's pod, which has to be privileged."""
    pod_spec, annotations, prerequisites = check_pod_spec(check, spec, facts), {}, []
    if check.dcgm_diag and facts.dra_version:
        access = admin_claim(facts, _NAME, "gpus", allocationMode="All")
        pod_spec, prerequisites = PodSpec(pod_spec | access.daemon_set_args), list(access.objects)
    elif check.dcgm_diag:
        annotations = nri_gpu_annotations(spec, _DCGM_CONTAINER)
    if check.dcgm_diag:
        pod_spec["serviceAccountName"] = service_account
    on_node = {
        # The scheduler places the pod, because only it can allocate a DRA claim.
        "affinity": affinity_to_node(node.name),
        "nodeName": None,
        "nodeSelector": None,
        "tolerations": [*pod_spec.tolerations, _TOLERATE_ALL],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": min(int(check.time_limit.total_seconds()) + _DEADLINE_MARGIN_SECONDS, 2**31 - 1),
    }
    pod = manifest(
        POD,
        f"{_NAME}-{check.name[:30].rstrip('-')}-{checksum([node.uid, check.dump()])[:10]}",
        facts.namespace,
        labels={HEALTH_CHECK_LABEL: check.name},
        annotations=annotations,
        spec=merged(dict(with_mirrored_images(pod_spec, spec.image_mirror)), on_node),
    )
    owned = [obj.with_metadata(ownerReferences=[owner.reference]) for obj in (pod, *prerequisites)]
    return CheckPod(check, Pod(owned[0]), owned[1:])


def check_pod_spec(check: HealthCheck, spec: ClusterPolicySpec, facts: Facts) -> PodSpec:
    """Return what the check runs, on whichever node and without the mirror."""
    if not check.dcgm_diag:
        return PodSpec(check.pod_spec)
    # dcgmi starts a host engine of its own, so the check works without the DCGM operand.
    container = Container(
        _DCGM_CONTAINER,
        spec.dcgm,
        command=["dcgmi", "diag", "--run", str(check.dcgm_diag.level), "--json"],
        claim="gpus" if facts.dra_version else "",
        security_context=PRIVILEGED | AS_ROOT,
    )
    runtime: Json = compact(runtimeClassName=None if facts.dra_version else runtime_class(spec, facts))
    return PodSpec(render_containers([], [container]) | runtime | {"automountServiceAccountToken": False})
