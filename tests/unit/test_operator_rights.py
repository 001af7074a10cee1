"""Kubernetes lets the operator grant only what it may do itself."""

from dataclasses import replace
from itertools import product

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._common.data import merged
from plugins.module_utils._manager.deployment.rbac import cluster_rules, namespace_rules
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import operands_of
from plugins.module_utils._operands.dra.daemon import daemon_role
from plugins.module_utils._operands.gpu_cluster import dra_operands_of
from plugins.module_utils._values.parse import SpecInput, parse

from .test_nothing_is_ignored import EVERYTHING, EVERYTHING_OF_DRA


def rights(rules):
    return {
        right
        for one in rules
        for right in product(one["apiGroups"], one["resources"], one["verbs"], one.get("resourceNames", ["*"]))
    }


def test_it_holds_every_right_that_any_operand_is_granted():
    exporter = {"enablePodLabels": True, "enablePodUID": True, "serviceMonitor": {"enabled": True}}
    spec, _ = parse(ClusterPolicySpec, SpecInput("spec", merged(EVERYTHING, {"dcgmExporter": exporter})))
    sets = [DriverDaemonSet("driver", Placement(POLICY_POOL, "ubuntu24.04"))]
    facts = Facts("ns", "containerd", spec.defined_config_maps, sets, True, True)
    dra, _ = parse(GpuClusterSpec, SpecInput("spec", merged(EVERYTHING_OF_DRA, {"dcgmExporter": exporter})))
    operands = operands_of(spec, facts) + dra_operands_of(dra, replace(facts, dra_version="resource.k8s.io/v1"))
    objects = [daemon_role(), *(obj for operand in operands for obj in operand.objects)]

    for kind, held in [("ClusterRole", cluster_rules("ns")), ("Role", cluster_rules("ns") + namespace_rules())]:
        granted = rights(rule for obj in objects if obj["kind"] == kind for rule in obj["rules"])
        assert len(granted) > 10
        assert granted - rights(held) == set()
