"""These tests cover nodes whose GPUs cannot run their pool's driver, and the advice in the modules' results."""

from datetime import date

import pytest

from plugins.module_utils._rollout.forecast.page import render_plan_page
from plugins.module_utils._versions import data

from ...lab.api import eventually
from ...lab.job_controller import whole_job
from ...lab.machines import add_node, change_machine
from ..support import DRIVER, STACKS, Module, condition_of, drivers, pod_spec, pods_by_node, reasons_of
from .upgrades import NEW, OLD, SKIP_LABEL, driver_tags, phases, small_spec, spec, taints

pytestmark = pytest.mark.usefixtures("no_grace_periods")
FAMILY, RECORD = "nvidia.com/gpu.family", "gpufleet.nvidia/gpus"
BLOCKED = "DriverUnsupported"
NODE_FEATURES = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/gpu-operator/nodefeatures"


def advice_of(report):
    return {(entry["reason"], *entry["nodes"]) for entry in report["advice"]}


@pytest.fixture
def add_node_feature(api):
    """The lab does not remove NodeFeatures, and one that stayed would block the nodes of later tests."""
    names = []

    def add(name, device):
        devices = {"elements": [{"attributes": {"class": "0302", "vendor": "10de", "device": device}}]}
        feature = {"apiVersion": "nfd.k8s-sigs.io/v1alpha1", "kind": "NodeFeature", "metadata": {"name": name}}
        api.request("POST", NODE_FEATURES, feature | {"spec": {"features": {"instances": {"pci.device": devices}}}})
        names.append(name)

    yield add
    for name in names:
        api.request("DELETE", f"{NODE_FEATURES}/{name}")


def driver_pod(api, node):
    (pod,) = (pod for pod in api.list("Pod", labels=f"app={DRIVER}") if pod["spec"].get("nodeName") == node)
    return pod


def deployed_version(api):
    return pod_spec(api, DRIVER)["containers"][0]["image"].rpartition(":")[2].partition("-")[0]


def test_a_v100_keeps_its_driver_while_the_other_nodes_of_its_job_go_on(
    install, lab, api, policy, upgrade, monkeypatch
):
    install(2)
    api.label("gpu-0", {FAMILY: "volta"})
    api.label("gpu-1", {FAMILY: "hopper"})
    change_machine(api, "gpu-0", crashing=NEW)
    kept_pod = pods_by_node(api, DRIVER)["gpu-0"]
    monkeypatch.setattr(data, "END_OF_LIFE", {595: data.EndOfLife(date(2000, 1, 31))})

    with whole_job(lab, "train", ["gpu-0", "gpu-1"]), lab.history() as history:
        preview = policy(spec=spec(NEW), rollout={}, check=True)
        policy(spec=spec(NEW))
        # GFD's labels vanish while a node reboots.
        api.label("gpu-0", {FAMILY: None})
        result = upgrade.fails(BLOCKED)

    assert (preview["impact"]["upgrades"], len(preview["blockers"]), preview["warnings"]) == (["gpu-1"], 1, [])
    assert advice_of(preview["plan"]) == {(BLOCKED, "gpu-0"), ("EndOfLife", "gpu-1")}
    assert condition_of(preview, BLOCKED)["message"] in render_plan_page(preview["plan"])
    assert (condition_of(result, BLOCKED)["nodes"], len(result["warnings"])) == (["gpu-0"], 1)
    assert (history.cordons, taints(api), list(phases(api).values())) == (["gpu-1"], {}, ["Complete"])
    assert (drivers(api)["gpu-1"], pods_by_node(api, DRIVER)["gpu-0"]) == (f"{NEW}-ubuntu24.04", kept_pod)
    report = Module("fleet_info", lab)()
    assert (report["healthy"], advice_of(report)) == (True, advice_of(preview["plan"]))
    assert upgrade(node_selector="kubernetes.io/hostname=gpu-1")["ready"]
    assert upgrade(only_auto=True)["ready"]
    assert upgrade(check=True, wait=False)["warnings"] == []
    api.label("gpu-0", {SKIP_LABEL: "true"})
    skipped = policy(state="reconciled", wait=True)
    assert [SKIP_LABEL in warning for warning in skipped["warnings"]].count(True) == 1
    api.label("gpu-0", {SKIP_LABEL: None})

    other_pod = pods_by_node(api, DRIVER)["gpu-1"]
    (lost,) = (pod for pod in api.list("Pod", labels=f"app={DRIVER}") if pod["metadata"]["uid"] == kept_pod)
    lab.start_job("holder", "gpu-0")
    api.delete("Pod", lost["metadata"]["name"])
    eventually(lambda: drivers(api).get("gpu-0") == f"{NEW}-ubuntu24.04", "a pod with the wrong driver")
    assert Module("fleet_info", lab)()["nodes"][0]["reason"] == BLOCKED
    policy(state="reconciled")

    assert (drivers(api)["gpu-0"], pods_by_node(api, DRIVER)["gpu-1"]) == (f"{OLD}-ubuntu24.04", other_pod)
    assert deployed_version(api) == NEW
    assert not policy(state="reconciled")["changed"]


def test_a_v100_that_only_nfd_knows_gets_its_own_image_back_after_the_others_have_moved_to_a_pool(
    lab, api, policy, upgrade, add_node_feature
):
    lab.add_gpu_nodes(2)
    old = small_spec(OLD) | {"nfd": {"enabled": True}}
    new = old | {"driver": old["driver"] | {"version": NEW, "repository": "new.example.com/nvidia"}}
    policy(spec=old, wait=True)
    old_image = pod_spec(api, DRIVER)["containers"][0]["image"]
    add_node_feature("gpu-0", "1db5")
    change_machine(api, "gpu-0", crashing=NEW)

    preview = policy(spec=new, rollout={}, check=True)["plan"]
    assert [(entry["nodes"], entry["blocks"]) for entry in preview["advice"]] == [(["gpu-0"], True), (["gpu-1"], False)]

    def lose_pod_and_reconcile():
        lost = driver_pod(api, "gpu-0")["metadata"]
        api.delete("Pod", lost["name"])
        eventually(lambda: pods_by_node(api, DRIVER).get("gpu-0") not in (None, lost["uid"]), "a new pod")
        result = policy(state="reconciled")
        assert driver_pod(api, "gpu-0")["spec"]["containers"][0]["image"] == old_image
        return result

    policy(spec=new)
    lose_pod_and_reconcile()
    policy(spec=new | {"driver": new["driver"] | {"useNvidiaDriverCRD": True}})
    Module("nvidia_driver", lab)(name="all", spec={"version": NEW})
    lose_pod_and_reconcile()
    upgrade(only_auto=True)
    change_machine(api, "gpu-0", crashing=OLD)
    lose_pod_and_reconcile()

    def unready():
        return [entry for entry in policy(state="reconciled")["conditions"] if entry.get("pod")]

    eventually(unready, "a report of the kept pod")
    assert {name for entry in unready() for name in entry["nodes"]} == {"gpu-0"}
    assert pod_spec(api, DRIVER)["containers"][0]["image"] == old_image


def test_a_pool_of_blocked_nodes_keeps_its_daemon_set_and_a_downgrade_names_its_cuda(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1, labels={"nvidia.com/gpu.product": "Tesla-V100-SXM2-32GB"})
    policy(spec=small_spec(OLD, autoUpgrade=False), wait=True)

    policy.fails(BLOCKED, spec=small_spec(NEW, autoUpgrade=False), wait=True)

    assert (deployed_version(api), drivers(api), phases(api)) == (OLD, driver_tags(OLD, 1), {})
    assert api.get("Node", "gpu-0")["metadata"]["annotations"]["nvidia.com/gpu-driver-upgrade-enabled"] == "true"
    assert advice_of(upgrade(check=True)["plan"]) == {(BLOCKED, "gpu-0")}
    assert advice_of(policy(spec=small_spec("570.1"), rollout={}, check=True)["plan"]) == {("CudaDowngrade", "gpu-0")}
    policy(state="absent", wait=True)
    assert RECORD not in api.get("Node", "gpu-0")["metadata"]["annotations"]


def test_a_first_install_names_the_nodes_that_need_a_pool_of_their_own(
    lab, api, policy, pool, upgrade, add_node_feature
):
    add_node(api, "labelled", labels={"feature.node.kubernetes.io/pci-0302_10de_1db5.present": "true", "old": "yes"})
    add_node(api, "inspected", labels={"old": "yes"}, crashing=NEW)
    add_node(api, "new")
    with_nfd = small_spec(NEW) | {"nfd": {"enabled": True}}
    policy(spec=with_nfd)
    add_node_feature("inspected", "15f8")

    result = policy.fails(BLOCKED, spec=with_nfd, wait=True)

    assert (reasons_of(result), set(drivers(api))) == ({BLOCKED}, {"inspected", "new"})
    diagnoses = {node["name"]: node["reason"] for node in Module("fleet_info", lab)()["nodes"]}
    assert {name for name, reason in diagnoses.items() if reason == BLOCKED} == {"labelled", "inspected"}

    policy(spec=with_nfd | {"driver": with_nfd["driver"] | {"useNvidiaDriverCRD": True}})
    pool(name="old", spec={"version": OLD, "nodeSelector": {"old": "yes"}})
    upgrade()
    assert {drivers(api)[name] for name in ("labelled", "inspected")} == {f"{OLD}-ubuntu24.04"}


def test_the_dra_drivers_devices_show_which_gpus_a_node_has(lab, dra, pool):
    lab.add_gpu_nodes(1, product="Tesla-V100-SXM2-16GB", gpus=1)
    dra(spec=STACKS[1].few | {"dcgmExporter": {"enabled": False}})
    pool(name="all", spec={"version": OLD}, wait=True)
    eventually(lambda: lab.api.list("ResourceSlice"), "the devices")

    preview = pool(name="all", spec={"version": NEW}, check=True)

    assert (condition_of(preview, BLOCKED)["nodes"], preview["impact"]["upgrades"]) == (["gpu-0"], [])


def test_the_doctor_finds_a_gpu_pod_in_a_user_namespace(lab):
    lab.add_gpu_nodes(2, labels={"nvidia.com/gpu.present": "true"}, uncreated="all")
    # The lab's kubelet keeps a pod pending only for an init container.
    init = [{"name": "init", "image": "x"}]
    lab.start_job("isolated", "gpu-0", initContainers=init, hostUsers=False)
    lab.start_job("ordinary", "gpu-1", initContainers=init)

    assert advice_of(Module("fleet_info", lab)()) == {("KnownIssue", "gpu-0")}
