"""These tests compare the objects that the operand builders make with the cases in fixtures/operand_settings.yaml."""

from pathlib import Path

import pytest
import yaml

from plugins.module_utils._api.cluster_policy import ClusterPolicySpec
from plugins.module_utils._api.gpu_cluster import GpuClusterSpec
from plugins.module_utils._operands.base.operand import DriverDaemonSet, Facts
from plugins.module_utils._operands.base.placement import POLICY_POOL, Placement
from plugins.module_utils._operands.cluster_policy import cluster_policy_operands
from plugins.module_utils._operands.gpu_cluster import gpu_cluster_operands

CASES = yaml.safe_load((Path(__file__).parent / "fixtures" / "operand_settings.yaml").read_text())


def cases_with(*keys):
    return pytest.mark.parametrize(
        "case", [pytest.param(case, id=name) for name, case in CASES.items() if case.keys() & keys]
    )


def build(case):
    """Return the objects of the enabled operands, by "kind/name"."""
    driver_daemon_sets = [DriverDaemonSet("nvidia-driver-daemonset", Placement(POLICY_POOL, "ubuntu24.04"))]
    facts, spec = Facts("gpus", driver_daemon_sets=driver_daemon_sets, **case.get("facts", {})), case.get("spec", {})
    if case.get("gpu_cluster"):
        operands = gpu_cluster_operands(GpuClusterSpec.model_validate(spec), facts)
    else:
        operands = cluster_policy_operands(ClusterPolicySpec.model_validate(spec), facts)
    objects = (obj for operand in operands if operand.enabled for obj in operand.objects)
    return {f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in objects}


@cases_with("adds", "drops")
def test_spec_adds_and_drops_only_the_listed_objects(case):
    default, objects = build({}).keys(), build(case).keys()

    assert objects - default == set(case.get("adds", []))
    assert default - objects == set(case.get("drops", []))


@cases_with("workloads")
def test_pods_get_their_containers_variables_and_host_paths(case):
    objects = build(case)

    for name, expected in case["workloads"].items():
        workload = objects.get(f"DaemonSet/{name}") or objects[f"Deployment/{name}"]
        pod = workload["spec"]["template"]["spec"]
        containers = {container["name"]: container for container in pod.get("initContainers", []) + pod["containers"]}
        if "containers" in expected:
            assert list(containers) == expected["containers"], name
        for container, variables in expected.get("env", {}).items():
            env = {variable["name"]: variable.get("value", "") for variable in containers[container]["env"]}
            assert {key: env.get(key) for key in variables} == variables, f"{name}/{container}"
        host_paths = {volume["hostPath"]["path"] for volume in pod.get("volumes", []) if "hostPath" in volume}
        assert host_paths >= set(expected.get("host_paths", [])), name
        fields = expected.get("pod", {})
        assert {key: pod.get(key) for key in fields} == fields, name


@cases_with("permissions")
def test_roles_grant_what_the_images_need(case):
    objects = build(case)

    for role, needed in case["permissions"].items():
        for resource, verbs in needed.items():
            rules = [rule for rule in objects[role]["rules"] if resource in rule["resources"]]
            assert {verb for rule in rules for verb in rule["verbs"]} >= set(verbs), f"{role}: {resource}"
