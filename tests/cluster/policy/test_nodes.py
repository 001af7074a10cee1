"""These tests check the labels of nodes, and the conditions that say why a node is not ready."""

import pytest

from ...lab.api import eventually
from ...lab.machines import NFD, add_node, change_machine
from ..support import (
    DRIVER,
    DRIVER_ONLY,
    EXPORTER,
    FEW_OPERANDS,
    PLUGIN,
    SLIM,
    condition_of,
    drivers,
    node_labels,
    pod_spec,
)

DEPLOY = "nvidia.com/gpu.deploy."


@pytest.fixture
def installed_driver(lab, policy):
    """Install the driver and the validator on one GPU node."""
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY, wait=True)


def test_opt_out_stays_and_the_node_counts_as_ready_without_that_operand(lab, api, policy):
    add_node(api, "gpu-0", labels={DEPLOY + "dcgm-exporter": "false", DEPLOY + "driver": "pre-installed"})

    policy(spec={**SLIM, "dcgmExporter": {}}, wait=True)

    assert node_labels(api, "gpu-0")[DEPLOY + "dcgm-exporter"] == "false"
    assert (lab.pods(EXPORTER), lab.pods(DRIVER), len(lab.pods(PLUGIN))) == ({}, {}, 1)


def test_paused_value_stays_and_is_the_reason(installed_few, api, policy):
    api.label("gpu-1", {DEPLOY + "dcgm-exporter": "paused-for-mig-change"})

    result = policy()

    assert not result["changed"]
    paused = result["conditions"][0]
    assert (paused["reason"], paused["subject"], paused["nodes"]) == ("OperandPaused", "dcgm-exporter", ["gpu-1"])
    assert "1/2" in paused["message"]
    assert DEPLOY + "dcgm-exporter" in paused["message"]


def test_tainted_node_is_not_ready_though_every_daemon_set_is(installed_driver, api, policy):
    add_node(api, "spot-0", taints=[{"key": "spot", "value": "yes", "effect": "NoSchedule"}])

    result = policy.until_reason("UntoleratedTaint")

    tainted = condition_of(result, "UntoleratedTaint", "driver")
    assert tainted["nodes"] == ["spot-0"]
    assert "1/2" in tainted["message"]
    assert "spot=yes:NoSchedule" in tainted["message"]
    assert not result["ready"]
    tolerant = {**DRIVER_ONLY, "daemonsets": {"tolerations": [{"key": "spot", "operator": "Exists"}]}}
    assert policy(spec=tolerant, wait=True)["ready"]


def test_affinity_added_by_hand_does_not_make_it_ready(installed_few, api, policy):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["gpu-1"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    api.patch("DaemonSet", EXPORTER, {"spec": {"template": {"spec": {"affinity": affinity}}}})

    result = policy.until_reason("ExcludedByAffinity")

    assert condition_of(result, "ExcludedByAffinity", "dcgm-exporter")["nodes"] == ["gpu-1"]
    assert not result["ready"]


def test_wording_of_progress_and_timeout_names_the_node_the_cause_and_the_next_step(lab, api, policy):
    lab.add_gpu_nodes(2)
    change_machine(api, "gpu-1", unpullable="nvidia/driver")
    line = 'driver: 1/2, waiting for gpu-1: ImagePullBackOff. Failed: "Failed to pull image'
    eventually(lambda: [condition["reason"] for condition in policy(spec={})["conditions"]] == ["ImagePullFailed"])
    policy.progress.clear()

    result = policy.fails("ImagePullFailed", wait=True, wait_timeout=6)

    assert condition_of(result, "ImagePullFailed", "driver")["nodes"] == ["gpu-1"]
    assert "Check the image nvcr.io/nvidia/driver:595.91.07-ubuntu24.04" in result["msg"]
    assert result["msg"].startswith(line)
    assert "\nNot ready after 6 s (wait_timeout).\n" in result["msg"]
    logged, limit = policy.progress[1:]
    assert logged.startswith(line)
    assert "wait_timeout" in limit
    status = api.get("ClusterPolicy", "cluster-policy")["status"]
    assert (status["state"], status["conditions"][1]["reason"]) == ("notReady", "OperandNotReady")
    assert status["conditions"][1]["message"].startswith(line)
    assert [(detail["subject"], detail["reason"]) for detail in status["details"]] == [("driver", "ImagePullFailed")]


def test_pod_that_cannot_be_created_is_explained(lab, api, policy):
    lab.add_gpu_nodes(1)
    lab.add_namespace("gpu-operator")
    api.create("ResourceQuota", "none", spec={"hard": {"pods": "0"}})
    eventually(lambda: api.get("ResourceQuota", "none")["status"].get("hard"))

    def driver_failure():
        first = policy(spec=DRIVER_ONLY)["conditions"][0]
        return first if (first["reason"], first["subject"]) == ("PodCreationFailed", "driver") else None

    failure = eventually(driver_failure)

    assert failure["nodes"] == ["gpu-0"]
    assert "0/1" in failure["message"]
    # The message quotes the DaemonSet's Event.
    assert "FailedCreate" in failure["message"]
    assert "quota: none" in failure["message"]


def test_new_taint_gives_a_warning_before_a_rolling_update_removes_the_pod(installed_slim, api, policy):
    api.patch("Node", "gpu-1", {"spec": {"taints": [{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]}})

    (warning,) = policy(spec={**SLIM, "devicePlugin": {"version": "v9"}}, check=True)["warnings"]

    assert "gpu-1" in warning
    assert "sku=gpu:NoSchedule" in warning


def test_node_that_is_down_is_named_once(installed_slim, api, policy):
    api.patch("Node", "gpu-1/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})

    (down,) = policy.until_reason("NodeNotReady")["conditions"]

    assert (down["subject"], down["nodes"]) == ("driver", ["gpu-1"])
    assert "1/2" in down["message"]


def test_losing_nfds_labels_disturbs_nothing(installed, lab, api, policy):
    before = lab.pods()
    api.label("gpu-0", {key: None for key in node_labels(api, "gpu-0") if key.startswith(NFD)})

    result = policy()

    assert (result["changed"], result["ready"], lab.pods()) == (False, True, before)
    assert not any(key.startswith(NFD) for key in pod_spec(api, DRIVER)["nodeSelector"])


def test_gpu_node_of_an_unknown_system_is_not_ready(installed_driver, api, policy):
    add_node(api, "new-0", discovered=False, labels={NFD + "pci-10de.present": "true"})

    result = policy.until_reason("OsUnknown")

    assert condition_of(result, "OsUnknown")["nodes"] == ["new-0"]
    assert not result["ready"]


def test_withdrawing_a_node_waits_for_its_gpu_jobs(installed_driver, lab, api, policy):
    lab.start_job("trainer-0", "gpu-0")
    api.label("gpu-0", {DEPLOY + "operands": "false"})

    held = policy()
    assert not held["changed"]
    in_use = held["conditions"][0]
    assert (in_use["reason"], in_use["subject"]) == ("GpusInUse", "driver")
    assert "team-a/trainer-0" in in_use["message"]

    api.delete_all("Pod", "team-a")
    policy(wait=True)
    assert [key for key in node_labels(api, "gpu-0") if key.startswith(DEPLOY)] == [DEPLOY + "operands"]


def test_new_operating_system_keeps_the_running_driver_until_its_upgrade(lab, api, policy, upgrade):
    lab.add_gpu_nodes(2)
    policy(spec=DRIVER_ONLY, wait=True)
    before = lab.pods(DRIVER)
    api.label("gpu-0", {NFD + "system-os_release.VERSION_ID": "26.04"})

    result = policy()

    assert (result["impact"]["upgrades"], lab.pods(DRIVER)) == (["gpu-0"], before)
    upgrade()
    assert policy(wait=True)["ready"]
    assert len(lab.pods(f"{DRIVER}-ubuntu26.04")) == 1


def test_node_on_which_nfd_finds_no_gpu_any_more_keeps_its_operands(installed_driver, api, policy):
    api.label("gpu-0", {NFD + "pci-10de.present": None})

    result = policy()

    assert not result["changed"]
    assert "NFD" in result["warnings"][0]
    assert "gpu-0" in result["warnings"][0]


def test_dead_node_without_a_gpu_holds_up_neither_readiness_nor_a_relabelling(lab, api, policy):
    lab.add_gpu_nodes(1, discovered=False)
    add_node(api, "cpu-0", discovered=False, gpus=0)
    policy(spec={**FEW_OPERANDS, "nfd": {}}, wait=True)
    api.patch("Node", "cpu-0/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    (worker,) = (pod for pod in api.list("Pod", labels="role=worker") if pod["spec"]["nodeName"] == "cpu-0")
    api.delete("Pod", worker["metadata"]["name"])

    assert policy(spec={**FEW_OPERANDS, "nfd": {"worker": {"labels": {"team": "a"}}}}, wait=True)["ready"]

    assert api.list("DaemonSet", labels="role=worker")[0]["spec"]["updateStrategy"]["type"] == "RollingUpdate"


@pytest.mark.parametrize(
    "others", [[], ["containerd://2.1.4-k3s1"], ["containerd://2.1.4"]], ids=["alone", "alike", "mixed"]
)
def test_runtime_that_is_briefly_unknown_changes_nothing(lab, api, policy, others):
    for index, runtime in enumerate([*others, "containerd://2.1.4-k3s1"]):
        add_node(api, f"gpu-{index}", runtime=runtime, kubelet="v1.34.3+rke2r1")
    policy(spec={**FEW_OPERANDS, "toolkit": {"enabled": True}}, wait=True)

    api.patch("Node", "gpu-0/status", {"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://Unknown"}}})

    assert not policy()["changed"]


def test_labels_of_another_nfd_that_vanish_everywhere_do_not_deploy_our_nfd(lab, api, policy):
    lab.add_gpu_nodes(2)
    policy(spec={**FEW_OPERANDS, "nfd": {}}, wait=True)
    for node in ("gpu-0", "gpu-1"):
        api.label(node, {key: None for key in node_labels(api, node) if key.startswith("feature.node")})

    result = policy()

    assert not result["changed"]
    assert "nfd.enabled" in result["warnings"][0]


def test_kernels_that_differ_only_in_their_architecture_get_a_daemon_set_each(lab, api, policy):
    precompiled = {**DRIVER_ONLY, "driver": {"version": "580", "usePrecompiled": True}}
    add_node(api, "intel", os_id="rhel", os_version="9.4", kernel="5.14.0-427.el9_4.x86_64")
    policy(spec=precompiled, wait=True)
    daemon_sets_before = api.names("DaemonSet", labels="gpufleet.nvidia/operand=driver")
    add_node(api, "arm", os_id="rhel", os_version="9.4", kernel="5.14.0-427.el9_4.aarch64")

    policy(wait=True)

    assert daemon_sets_before < api.names("DaemonSet", labels="gpufleet.nvidia/operand=driver")
    assert drivers(api) == {"intel": "580-5.14.0-427.el9_4.x86_64-rhel9", "arm": "580-5.14.0-427.el9_4.aarch64-rhel9"}
    assert not policy()["changed"]
