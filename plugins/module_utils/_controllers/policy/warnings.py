"""This module has the warnings about a spec that depend on its built operands or on the cluster."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..._api.base import Section
from ..._api.cluster_policy import DEFAULTS, ClusterPolicySpec
from ..._api.component import PodSettings
from ..._api.pod_patch import patched_containers
from ..._common.data import Json, dig
from ..._common.text import truncate_lines, truncate_list
from ..._engine.conditions import Reason
from ..._engine.plan import Plan
from ..._fleet.compatibility import Compatibility
from ..._fleet.fleet import Fleet
from ..._fleet.quarantine import is_quarantined
from ..._fleet.scope import Scope
from ..._k8s.kinds import SERVICE_MONITOR
from ..._k8s.objects import Owner
from ..._k8s.snapshot import FULL_NODES
from ..._k8s.views import Node, PodTemplate, Workload
from ..._operands.base.operand import Operand
from ..._operands.dra.common import KUBELET_PLUGIN
from ..._operands.nfd import NFD
from ..workloads.apply import mark_as_owned

_PLUGINS = ("device-plugin", KUBELET_PLUGIN)


def warn_of_overruled_labels(spec: ClusterPolicySpec, operands: Sequence[Operand], owner: Owner) -> list[str]:
    """Warn of `daemonsets.labels` that are not set because a selector needs another value."""
    warnings = []
    for key, value in spec.daemonsets.labels.items():
        overruled = [
            obj.name
            for operand in operands
            if operand.enabled and operand.name != NFD
            for obj in operand.objects
            if isinstance(obj, Workload)
            and PodTemplate.of(mark_as_owned(obj, operand.name, owner)).labels[key] != value
        ]
        if overruled:
            warnings.append(
                f"daemonsets.labels: {key} is not set on {truncate_list(overruled)}, whose pods are selected by it."
            )
    return warnings


def warn_of_cleared_faults(scope: Scope, work: Plan) -> list[str]:
    """A plugin that restarts offers every GPU again, and nothing in the cluster then shows that one was sick."""
    if not any(step.restarts and step.after and step.after.operand in _PLUGINS for step in work.steps):
        return []
    # Ansible compiles what a task imports for each run, and few runs restart a plugin.
    from ..._fleet.gpu_faults.reader import GpuFaultReader

    reader = GpuFaultReader(scope.snapshot, scope.namespace, scope.now)
    nodes = (node for node in scope.snapshot.nodes(FULL_NODES) if not is_quarantined(node))
    faults = (fault for node in nodes for fault in reader.faults_of(node) if fault.is_fatal and fault.is_withdrawn)
    warning = "The plugin's restart offers this GPU to jobs again, and hides its fault."
    return truncate_lines([f"{warning} {fault.condition}" for fault in faults])


def warn_of_unmatched_patches(spec: Section, operands: Sequence[Operand]) -> list[str]:
    workloads = [obj for operand in operands for obj in operand.objects if isinstance(obj, Workload)]
    container_names = {container.name for workload in workloads for container in workload.pod_spec.all_containers}
    warnings = []
    for field, settings in spec:
        if isinstance(settings, PodSettings):
            section = type(spec).model_fields[field].alias
            warnings += [
                f"{section}.podPatch names the container {name}, which no pod has. To add one, give it an image."
                for name in sorted(patched_containers(settings.pod_patch) - container_names)
            ]
    return warnings


def warn_of_unsupported_modules(fleet: Fleet, nodes: Sequence[Node]) -> list[str]:
    """Warn of a `kernelModuleType` that blocks nodes. The advice on versions has the cases that do not block."""
    if all(pool.spec.driver.kernel_module_type == "auto" for pool in fleet.pools_by_name.values()):
        return []
    compatibility, blocked = Compatibility(fleet), defaultdict(list)
    for node in nodes:
        if (blocker := compatibility.blocker(node)) and blocker.reason == Reason.KERNEL_MODULES_UNSUPPORTED:
            blocked[blocker].append(node.name)
    return [str(blocker.on_nodes(names)) for blocker, names in blocked.items()]


def warn_of_openshift_limits(fleet: Fleet) -> list[str]:
    """Warn only in the run that stores a new or edited spec."""
    targets_openshift = fleet.openshift or fleet.policy.spec.operator.use_ocp_driver_toolkit
    if not (targets_openshift and fleet.policy.is_edited):
        return []
    return [
        "On OpenShift there are no PrometheusRules, and the vGPU manager is not built in the driver toolkit. OpenShift "
        "support has been tested only against stand-ins, on no real OpenShift."
    ]


def warn_of_missing_monitor_crd(fleet: Fleet, given: Json | None) -> list[str]:
    """Warn only a user who has configured the ServiceMonitor, since it is on by default. `given` is the run's spec."""
    exporter, scope = fleet.policy.spec.dcgm_exporter, fleet.scope
    differs_from_default = exporter.service_monitor.dump() != DEFAULTS.dcgm_exporter.service_monitor.dump()
    is_configured = differs_from_default or bool(dig(given, "dcgmExporter", "serviceMonitor"))
    is_wanted = is_configured and exporter.enabled and exporter.service_monitor.enabled
    if not is_wanted or scope.snapshot.serves(scope.query(SERVICE_MONITOR)):
        return []
    return [
        f"dcgmExporter.serviceMonitor has no effect: the cluster lacks the CRD {SERVICE_MONITOR.crd_name}. Install "
        "the Prometheus Operator, then run again."
    ]
