"""These tests check the operator's RBAC. Kubernetes lets it grant only the permissions that it holds."""

from dataclasses import replace
from itertools import product

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._common.data import merged
from plugins.module_utils._manager.deployment.rbac import cluster_rules, namespace_rules
from plugins.module_utils._operands.base.operand import DriverDaemonSet
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import cluster_policy_operands
from plugins.module_utils._operands.dra.daemon import daemon_role
from plugins.module_utils._operands.gpu_cluster import gpu_cluster_operands
from plugins.module_utils._values.parse import SpecInput, parse

from .test_nothing_is_ignored import FULL_DRA_SPEC, FULL_SPEC, facts_for


def permissions(rules):
    return {
        permission
        for rule in rules
        for permission in product(rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames", ["*"]))
    }


def test_operator_holds_every_permission_that_it_grants():
    exporter = {"enablePodLabels": True, "enablePodUID": True, "serviceMonitor": {"enabled": True}}
    spec, _ = parse(ClusterPolicySpec, SpecInput("spec", merged(FULL_SPEC, {"dcgmExporter": exporter})))
    driver_daemon_sets = [DriverDaemonSet("driver", Placement(POLICY_POOL, "ubuntu24.04"))]
    facts = facts_for(spec, driver_daemon_sets=driver_daemon_sets)
    dra, _ = parse(GpuClusterSpec, SpecInput("spec", merged(FULL_DRA_SPEC, {"dcgmExporter": exporter})))
    operands = cluster_policy_operands(spec, facts) + gpu_cluster_operands(
        dra, replace(facts, dra_version="resource.k8s.io/v1")
    )
    objects = [daemon_role(), *(obj for operand in operands for obj in operand.objects)]

    for kind, operator_rules in [
        ("ClusterRole", cluster_rules("ns")),
        ("Role", cluster_rules("ns") + namespace_rules()),
    ]:
        granted = permissions(rule for obj in objects if obj["kind"] == kind for rule in obj["rules"])
        assert len(granted) > 10
        assert granted - permissions(operator_rules) == set()
