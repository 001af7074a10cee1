"""Node labels, and readiness as the nodes see it."""

import pytest

from ..lab.api import eventually
from ..lab.machines import NFD, add_node, change_machine
from .support import DRIVER, DRIVER_ONLY, EXPORTER, FEW_OPERANDS, PLUGIN, SLIM, drivers, node_labels, pod_spec

DEPLOY = "nvidia.com/gpu.deploy."


def test_opt_out_stays_and_the_node_counts_as_ready_without_that_operand(lab, api, policy):
    add_node(api, "gpu-0", labels={DEPLOY + "dcgm-exporter": "false", DEPLOY + "driver": "pre-installed"})

    policy(spec={**SLIM, "dcgmExporter": {}}, wait=True)

    assert node_labels(api, "gpu-0")[DEPLOY + "dcgm-exporter"] == "false"
    assert (lab.pods(EXPORTER), lab.pods(DRIVER), len(lab.pods(PLUGIN))) == ({}, {}, 1)


def test_paused_value_stays_and_is_the_reason(installed_few, api, policy):
    api.label("gpu-1", {DEPLOY + "dcgm-exporter": "paused-for-mig-change"})

    result = policy()

    assert not result["changed"]
    assert result["reasons"][0].startswith(
        f"dcgm-exporter 1/2, waiting for gpu-1: its label {DEPLOY}dcgm-exporter is paused"
    )


def test_tainted_node_is_not_ready_though_every_daemon_set_is(installed_slim, api, policy):
    add_node(api, "spot-0", taints=[{"key": "spot", "value": "yes", "effect": "NoSchedule"}])

    result = policy.until("driver 2/3, waiting for spot-0: the taint spot=yes:NoSchedule")

    assert not result["ready"]
    assert policy(spec={**SLIM, "daemonsets": {"tolerations": [{"key": "spot", "operator": "Exists"}]}}, wait=True)[
        "ready"
    ]


def test_affinity_added_by_hand_does_not_make_it_ready(installed_few, api, policy):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["gpu-1"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    api.patch("DaemonSet", EXPORTER, {"spec": {"template": {"spec": {"affinity": affinity}}}})

    assert not policy.until("waiting for gpu-1: a node affinity")["ready"]


def test_wait_shows_progress_and_its_timeout_names_node_cause_and_next_step(lab, api, policy):
    lab.add_gpu_nodes(3)
    change_machine(api, "gpu-1", unpullable="nvidia/driver")
    line = (
        "driver 2/3, waiting for gpu-1: ImagePullBackOff. Check the image nvcr.io/nvidia/driver:595.91.07-ubuntu24.04"
    )
    eventually(lambda: len(reasons := policy(spec={})["reasons"]) == 1 and reasons[0].startswith(line))
    policy.progress.clear()

    message = policy.refusal(wait=True, wait_timeout=8)

    assert message.startswith(f"Not ready after 8 s (wait_timeout).\n{line}")
    assert [shown.startswith(line) for shown in policy.progress[1:]] == [True]
    status = api.get("ClusterPolicy", "cluster-policy")["status"]
    assert (status["state"], status["conditions"][1]["reason"]) == ("notReady", "OperandNotReady")
    assert status["conditions"][1]["message"].startswith(line)


def test_pod_that_cannot_be_created_is_explained(lab, api, policy):
    lab.add_gpu_nodes(1)
    lab.add_namespace("gpu-operator")
    api.create("ResourceQuota", "none", spec={"hard": {"pods": "0"}})
    eventually(lambda: api.get("ResourceQuota", "none")["status"].get("hard"))

    result = policy.until("driver 0/1, waiting for gpu-0: FailedCreate", spec=SLIM)

    assert "quota: none" in result["reasons"][0]


def test_taint_that_comes_later_gives_a_warning_before_a_rollout_costs_the_pod(installed_slim, api, policy):
    api.patch("Node", "gpu-1", {"spec": {"taints": [{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]}})

    (warning,) = policy(spec={**SLIM, "devicePlugin": {"version": "v9"}}, check=True)["warnings"]

    assert "on gpu-1 will not come back, because of the taint sku=gpu:NoSchedule" in warning


def test_node_that_is_down_is_named_once(installed, api, policy):
    api.patch("Node", "gpu-1/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})

    reasons = policy.until("driver 1/2, waiting for gpu-1: the node is NotReady")["reasons"]

    assert len(reasons) == 1


def test_losing_nfds_labels_disturbs_nothing(installed, lab, api, policy):
    before = lab.pods()
    api.label("gpu-0", {key: None for key in node_labels(api, "gpu-0") if key.startswith(NFD)})

    result = policy()

    assert (result["changed"], result["ready"], lab.pods()) == (False, True, before)
    assert not any(key.startswith(NFD) for key in pod_spec(api, DRIVER)["nodeSelector"])


def test_gpu_node_of_an_unknown_system_is_not_ready(installed_slim, api, policy):
    add_node(api, "new-0", discovered=False, labels={NFD + "pci-10de.present": "true"})
    assert not policy.until("NFD has not reported the operating system of new-0")["ready"]


def test_withdrawing_a_node_waits_for_its_gpu_jobs(installed_slim, lab, api, policy):
    lab.start_job("trainer-0", "gpu-0")
    api.label("gpu-0", {DEPLOY + "operands": "false"})

    held = policy()
    assert not held["changed"]
    assert "team-a/trainer-0" in held["reasons"][0]

    api.delete_all("Pod", "team-a")
    policy(wait=True)
    assert [key for key in node_labels(api, "gpu-0") if key.startswith(DEPLOY)] == [DEPLOY + "operands"]


def test_new_operating_system_keeps_the_running_driver_until_its_upgrade(installed_slim, lab, api, policy, upgrade):
    before = lab.pods(DRIVER)
    api.label("gpu-0", {NFD + "system-os_release.VERSION_ID": "26.04"})

    result = policy()

    assert (result["impact"]["upgrades"], lab.pods(DRIVER)) == (["gpu-0"], before)
    upgrade()
    assert policy(wait=True)["ready"]
    assert len(lab.pods(f"{DRIVER}-ubuntu26.04")) == 1


def test_node_on_which_nfd_finds_no_gpu_any_more_keeps_its_operands(installed_slim, api, policy):
    api.label("gpu-0", {NFD + "pci-10de.present": None})

    result = policy()

    assert not result["changed"]
    assert result["warnings"][0].startswith("NFD reports no GPU on gpu-0")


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


def test_labels_of_another_nfd_that_vanish_everywhere_do_not_bring_ours(lab, api, policy):
    lab.add_gpu_nodes(2)
    policy(spec={**FEW_OPERANDS, "nfd": {}}, wait=True)
    for node in ("gpu-0", "gpu-1"):
        api.label(node, {key: None for key in node_labels(api, node) if key.startswith("feature.node")})

    result = policy()

    assert (result["changed"], "nfd.enabled" in result["warnings"][0]) == (False, True)


def test_kernels_that_differ_only_in_their_architecture_get_a_daemon_set_each(lab, api, policy):
    precompiled = {**DRIVER_ONLY, "driver": {"version": "580", "usePrecompiled": True}}
    add_node(api, "intel", os_id="rhel", os_version="9.4", kernel="5.14.0-427.el9_4.x86_64")
    policy(spec=precompiled, wait=True)
    first = api.names("DaemonSet", labels="gpufleet.nvidia/operand=driver")
    add_node(api, "arm", os_id="rhel", os_version="9.4", kernel="5.14.0-427.el9_4.aarch64")

    policy(wait=True)

    assert first < api.names("DaemonSet", labels="gpufleet.nvidia/operand=driver")
    assert drivers(api) == {"intel": "580-5.14.0-427.el9_4.x86_64-rhel9", "arm": "580-5.14.0-427.el9_4.aarch64-rhel9"}
    assert not policy()["changed"]
