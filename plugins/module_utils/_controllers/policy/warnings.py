"""Warnings about a spec that only its operands or the nodes can give."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..._api.base import Section
from ..._api.cluster_policy import DEFAULTS, ClusterPolicySpec
from ..._api.component import PodSettings
from ..._api.pod_patch import patched_containers
from ..._common.data import Json, dig
from ..._common.text import truncate_list
from ..._fleet.fleet import Fleet
from ..._k8s.kinds import SERVICE_MONITOR
from ..._k8s.objects import Owner
from ..._k8s.views import Node, PodTemplate, Workload
from ..._operands.base.operand import Operand
from ..._operands.nfd import NFD
from ..workloads.apply import mark_as_owned

# By the type of kernel modules, the families and products that it cannot drive.
_UNFIT = {"proprietary": ("blackwell", "rubin", "gh200"), "open": ("maxwell", "pascal", "volta")}


def warn_of_overruled_labels(spec: ClusterPolicySpec, operands: Sequence[Operand], owner: Owner) -> list[str]:
    warnings = []
    for key, value in spec.daemonsets.labels.items():
        overruled = [
            obj.name
            for operand in operands
            for obj in operand.objects
            if operand.enabled and operand.name != NFD and isinstance(obj, Workload)
            if PodTemplate.of(mark_as_owned(obj, operand.name, owner)).labels[key] != value
        ]
        if overruled:
            warnings.append(
                f"daemonsets.labels: {key} is not set on {truncate_list(overruled)}, whose pods are found by it."
            )
    return warnings


def warn_of_unmatched_patches(spec: Section, operands: Sequence[Operand]) -> list[str]:
    workloads = (obj for operand in operands for obj in operand.objects if isinstance(obj, Workload))
    known = {one["name"] for obj in workloads for one in obj.pod_spec.all_containers}
    patches = {type(spec).model_fields[name].alias: one.pod_patch for name, one in spec if isinstance(one, PodSettings)}
    return [
        f"{section}.podPatch names the container {name}, which no pod has. To add one, give it an image."
        for section, patch in patches.items()
        for name in sorted(patched_containers(patch) - known)
    ]


def warn_of_unsupported_modules(fleet: Fleet, nodes: Sequence[Node]) -> list[str]:
    """As far as GPU feature discovery has said what the GPUs are."""
    if all(pool.spec.driver.kernel_module_type == "auto" for pool in fleet.by_name.values()):
        return []
    unfit = defaultdict(list)
    for node in nodes:
        gpu = " ".join(node.labels.get(f"nvidia.com/gpu.{fact}", "") for fact in ("family", "product")).lower()
        for kind in (pool.spec.driver.kernel_module_type for pool in fleet.pools_selecting(node)):
            if any(word in gpu for word in _UNFIT.get(kind, ())):
                unfit[kind].append(node.name)
    return [
        f"kernelModuleType is {kind}, and those modules cannot drive the GPUs of {truncate_list(names)}. Use auto."
        for kind, names in unfit.items()
    ]


def warn_of_openshift_limits(fleet: Fleet) -> list[str]:
    """Said when a spec is stored, and not in every run."""
    is_meant = fleet.openshift or fleet.policy.spec.operator.use_ocp_driver_toolkit
    return [
        "On OpenShift there are no PrometheusRules, and the vGPU manager is not built in the driver toolkit. It has "
        "been tested only against stand-ins, on no real OpenShift."
    ] * bool(is_meant and fleet.policy.is_edited)


def warn_of_missing_monitor_crd(fleet: Fleet, given: Json | None) -> list[str]:
    """The monitor is on by default, so only a user who has set it is told. `given` is the run's own spec."""
    exporter, scope = fleet.policy.spec.dcgm_exporter, fleet.scope
    is_chosen = exporter.service_monitor.dump() != DEFAULTS.dcgm_exporter.service_monitor.dump()
    is_chosen = is_chosen or bool(dig(given, "dcgmExporter", "serviceMonitor"))
    is_wanted = is_chosen and exporter.enabled and exporter.service_monitor.enabled
    if not is_wanted or scope.snapshot.serves(scope.query(SERVICE_MONITOR)):
        return []
    return [
        f"dcgmExporter.serviceMonitor has no effect: the cluster lacks the CRD {SERVICE_MONITOR.crd_name}. Install "
        "the Prometheus Operator, then run again."
    ]
