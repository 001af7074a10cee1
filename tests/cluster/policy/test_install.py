"""These tests install the operands with cluster_policy."""

import pytest

from ...lab.api import eventually
from ...lab.machines import add_node
from ..support import (
    DRIVER,
    DRIVER_ONLY,
    EXPORTER,
    FEW_OPERANDS,
    PLUGIN,
    SLIM,
    changed,
    env_of,
    node_labels,
    ours,
    pod_spec,
)

MONITORS = "servicemonitors.monitoring.coreos.com"


def remove_crd(api, name):
    api.delete("CustomResourceDefinition", name)
    eventually(lambda: not api.get("CustomResourceDefinition", name))


def test_preview_of_a_bare_cluster_writes_nothing_and_names_what_the_run_then_does(lab, api, policy):
    remove_crd(api, "clusterpolicies.nvidia.com")
    lab.add_gpu_nodes(1)

    with lab.audit() as requests:
        preview = policy(spec={}, check=True, diff=True)
    result = policy(spec={}, wait=True)

    assert requests.writes == []
    assert (preview["changed"], preview["ready"], result["ready"]) == (True, False, True)
    assert changed(preview) == changed(result)
    assert ("create", "CustomResourceDefinition", "clusterpolicies.nvidia.com") in changed(result)
    assert len(preview["diff"]) == len(preview["changes"])


@pytest.mark.parametrize("discovered", [True, False], ids=["existing NFD", "our NFD"])
def test_converged_run_writes_nothing_and_makes_few_requests(lab, policy, discovered):
    lab.add_gpu_nodes(3, discovered=discovered)
    policy(spec={}, wait=True)

    def is_converged(**params):
        with lab.audit() as requests:
            result = policy(**params)
        others = [(event["verb"], event["requestURI"]) for event in requests if event["verb"] not in ("get", "list")]
        assert not others, result
        assert 0 < len(requests) <= 25
        return not result["changed"] and result["ready"]

    assert is_converged(spec={})
    assert is_converged()
    assert is_converged(state="reconciled")


def test_each_gpu_node_is_written_once_and_others_never(lab, api, policy):
    lab.add_gpu_nodes(3)
    add_node(api, "cpu-0", gpus=0)

    with lab.audit() as requests:
        policy(spec=SLIM, wait=True)

    assert sorted(requests.written("nodes")) == ["gpu-0", "gpu-1", "gpu-2"]
    assert api.get("Node", "gpu-0")["status"]["allocatable"]["nvidia.com/gpu"] == "8"


def test_status_has_the_gpu_operators_states_and_conditions(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=FEW_OPERANDS, wait=True)

    status = api.get("ClusterPolicy", "cluster-policy")["status"]

    assert (status["state"], status["namespace"]) == ("ready", "gpu-operator")
    assert [(entry["type"], entry["status"], entry["reason"]) for entry in status["conditions"]] == [
        ("Ready", "True", "Reconciled"),
        ("Error", "False", "Ready"),
    ]


@pytest.mark.parametrize(("discovered", "reason"), [(True, "NoGPUNodes"), (False, "NFDLabelsMissing")])
def test_cluster_without_gpus_is_ready_and_reports_the_reason(api, policy, discovered, reason):
    add_node(api, "cpu-0", gpus=0, discovered=discovered)

    result = policy(spec=SLIM, wait=True)

    assert api.get("ClusterPolicy", "cluster-policy")["status"]["conditions"][0]["reason"] == reason
    assert len(result["warnings"]) == 1


def test_service_monitors_appear_once_their_crd_does(lab, api, policy):
    spec = {
        **FEW_OPERANDS,
        "nodeStatusExporter": {"enabled": True},
        "dcgmExporter": {"serviceMonitor": {"interval": "1m", "additionalLabels": {"release": "prom"}}},
    }
    policy(spec=spec)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    api.create("CustomResourceDefinition", MONITORS, spec=definition)
    try:
        changes = eventually(lambda: changed(policy(spec=spec)))
        monitor = api.get("ServiceMonitor", EXPORTER)
        service = api.get("Service", EXPORTER)

        assert {name for _, _, name in changes} == {EXPORTER, "nvidia-node-status-exporter"}
        assert monitor["metadata"]["labels"]["release"] == "prom"
        assert monitor["spec"]["endpoints"][0]["interval"] == "1m"
        assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert not policy(spec=spec)["changed"]
    finally:
        remove_crd(api, MONITORS)


def test_mixed_fleet_gets_each_systems_image_and_a_new_system_disturbs_no_other(lab, api, policy):
    lab.add_gpu_nodes(2)
    policy(spec=DRIVER_ONLY, wait=True)
    before = lab.pods()
    add_node(api, "rocky-0", os_id="rocky", os_version="9.4")

    policy(wait=True)

    images = {
        pod["spec"]["nodeName"]: pod["spec"]["containers"][0]["image"]
        for pod in api.list("Pod")
        if DRIVER in pod["metadata"]["name"]
    }
    assert {node: image.rpartition("-")[2] for node, image in images.items()} == {
        "gpu-0": "ubuntu24.04",
        "gpu-1": "ubuntu24.04",
        "rocky-0": "rocky9",
    }
    assert before.items() <= lab.pods().items()


def test_driver_daemon_set_outlives_a_pool_scaled_to_zero(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY, wait=True)
    uid = api.get("DaemonSet", DRIVER)["metadata"]["uid"]
    api.delete_all("Node")

    policy(spec=DRIVER_ONLY)

    assert api.get("DaemonSet", DRIVER)["metadata"]["uid"] == uid


def test_runtime_is_read_from_the_nodes(lab, api, policy):
    lab.add_gpu_nodes(1, runtime="cri-o://1.34.0")
    policy(spec={**FEW_OPERANDS, "toolkit": {}})
    assert env_of(api, "nvidia-container-toolkit-daemonset")["RUNTIME"] == "crio"


def test_resource_made_with_kubectl_gets_defaults_pins_and_a_finalizer(lab, api, policy):
    policy(spec=FEW_OPERANDS)
    lab.reset()
    lab.add_gpu_nodes(1)
    api.create("ClusterPolicy", "mine", spec={"driver": {"version": "580.10"}})

    assert policy(state="reconciled", wait=True)["ready"]

    stored = api.get("ClusterPolicy", "mine")
    assert pod_spec(api, DRIVER)["containers"][0]["image"] == "nvcr.io/nvidia/driver:580.10-ubuntu24.04"
    assert stored["spec"].keys() == {"driver", "gds", "gdrcopy"}
    assert stored["spec"]["driver"]["manager"]["version"] == "v0.12.0"
    assert stored["metadata"]["finalizers"] == ["gpufleet.nvidia/teardown"]


def test_state_reconciled_ignores_a_given_spec_and_warns(lab, policy):
    lab.add_gpu_nodes(1)
    with lab.audit() as requests:
        result = policy(state="reconciled", spec={})
    assert (result["changed"], requests.writes) == (False, [])
    assert "reconciled" in result["warnings"][0]


def test_another_namespace_is_created_and_remembered(lab, api, policy):
    policy(spec=FEW_OPERANDS, namespace="gpus")
    assert not policy(spec=FEW_OPERANDS)["changed"]
    assert api.names("DaemonSet", "gpus") == {EXPORTER, "nvidia-operator-validator"}

    policy(state="absent", wait=True)
    assert api.get("Namespace", "gpus")
    assert not api.names("DaemonSet", "gpus")


class TestNfd:
    def test_nfd_is_deployed_when_no_node_has_its_labels_and_then_stays(self, lab, api, policy):
        lab.add_gpu_nodes(2, discovered=False)

        spec = {**SLIM, "nfd": {}}

        assert policy(spec=spec, wait=True)["ready"]

        assert node_labels(api, "gpu-1")["nvidia.com/gpu.present"] == "true"
        assert len(lab.pods(PLUGIN)) == 2
        assert not policy(spec=spec)["changed"]
        assert len(api.names("Deployment")) == 2

    def test_nfd_is_not_deployed_beside_an_existing_nfd(self, lab, api, policy):
        lab.add_gpu_nodes(1)

        result = policy(spec={**FEW_OPERANDS, "nfd": {"worker": {"hostNetwork": True}}})

        assert "(worker)" in result["warnings"][0]
        assert not [name for _, name in ours(api) if "node-feature-discovery" in name]

    def test_nfd_is_removed_when_disabled_and_the_driver_stays(self, lab, api, policy):
        lab.add_gpu_nodes(1, discovered=False)
        policy(spec={**DRIVER_ONLY, "nfd": {}}, wait=True)
        driver = lab.pods(DRIVER)

        policy(spec=DRIVER_ONLY, wait=True)

        assert not [name for _, name in ours(api) if "node-feature-discovery" in name]
        assert lab.pods(DRIVER) == driver

    def test_rules_and_settings_are_applied(self, lab, api, policy):
        remove_crd(api, "nodefeaturerules.nfd.k8s-sigs.io")
        nfd = {"enabled": True, "nodefeaturerules": True, "gc": {"resources": {"limits": {"memory": "2Gi"}}}}

        policy(spec={**FEW_OPERANDS, "nfd": nfd})

        collector = pod_spec(api, "gpu-operator-node-feature-discovery-gc", "Deployment")["containers"][0]
        assert collector["resources"] == {"limits": {"memory": "2Gi"}, "requests": {"cpu": "10m", "memory": "128Mi"}}
        assert api.names("NodeFeatureRule") == {"nvidia-kernel-modules"}

    def test_taint_that_only_the_operands_tolerate_gives_a_warning(self, lab, api, policy):
        lab.add_gpu_nodes(1, discovered=False)
        add_node(api, "spot-0", discovered=False, taints=[{"key": "spot", "effect": "NoSchedule"}])

        result = policy(
            spec={**FEW_OPERANDS, "nfd": {}, "daemonsets": {"tolerations": [{"key": "spot", "operator": "Exists"}]}},
            wait=True,
        )

        assert all(name in result["warnings"][0] for name in ("NFD", "spot-0", "tolerations"))

    def test_warning_names_the_nodes_that_nfd_has_not_inspected(self, lab, policy):
        lab.add_gpu_nodes(2, discovered=False, taints=[{"key": "sku", "effect": "NoSchedule"}])
        add_node(lab.api, "cpu-0", discovered=False, gpus=0)

        spec = {**FEW_OPERANDS, "nfd": {}}

        assert "cpu-0, gpu-0, gpu-1" in policy(spec=spec, check=True)["warnings"][0]
        warning = policy(spec=spec, wait=True)["warnings"][0]
        assert all(name in warning for name in ("NFD", "gpu-0, gpu-1", "tolerations"))
        assert "cpu-0" not in warning
