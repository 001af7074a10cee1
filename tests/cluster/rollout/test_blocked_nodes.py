"""These tests cover nodes whose GPUs cannot run their pool's driver, and the advice in the modules' results."""

from datetime import date

import pytest

from plugins.module_utils._rollout.forecast.page import render_plan_page
from plugins.module_utils._versions import data

from ...lab.api import eventually
from ...lab.job_controller import whole_job
from ...lab.machines import add_node, change_machine
from ..support import DRIVER, STACKS, Module, condition_of, drivers, pod_spec, pods_by_node, reasons_of
from .upgrades import NEW, OLD, driver_tags, phases, small_spec, spec, taints

pytestmark = pytest.mark.usefixtures("no_grace_periods")
FAMILY, RECORD = "nvidia.com/gpu.family", "gpufleet.nvidia/gpus"
BLOCKED = "DriverUnsupported"


def advice_of(report):
    return {(entry["reason"], *entry["nodes"]) for entry in report["advice"]}


def deployed_version(api):
    return pod_spec(api, DRIVER)["containers"][0]["image"].rpartition(":")[2].partition("-")[0]


def test_a_v100_keeps_its_driver_while_the_other_nodes_of_its_job_go_on(
    install, lab, api, policy, upgrade, monkeypatch
):
    install(2)
    api.label("gpu-0", {FAMILY: "volta"})
    change_machine(api, "gpu-0", crashing=NEW)
    kept_pod = pods_by_node(api, DRIVER)["gpu-0"]
    monkeypatch.setattr(data, "END_OF_LIFE", {595: data.EndOfLife(date(2000, 1, 31))})

    with whole_job(lab, "train", ["gpu-0", "gpu-1"]), lab.history() as history:
        preview = policy(spec=spec(NEW), rollout={}, check=True)
        policy(spec=spec(NEW))
        # GFD's labels vanish while a node reboots.
        api.label("gpu-0", {FAMILY: None})
        result = upgrade.fails(BLOCKED)

    assert (preview["impact"]["upgrades"], len(preview["blockers"]), len(preview["warnings"])) == (["gpu-1"], 1, 1)
    assert advice_of(preview["plan"]) == {(BLOCKED, "gpu-0"), ("EndOfLife", "gpu-1")}
    assert condition_of(preview, BLOCKED)["message"] in render_plan_page(preview["plan"])
    assert (condition_of(result, BLOCKED)["nodes"], result["warnings"]) == (["gpu-0"], preview["warnings"])
    assert (history.cordons, taints(api), list(phases(api).values())) == (["gpu-1"], {}, ["Complete"])
    assert (drivers(api)["gpu-1"], pods_by_node(api, DRIVER)["gpu-0"]) == (f"{NEW}-ubuntu24.04", kept_pod)
    report = Module("fleet_info", lab)()
    assert (report["healthy"], advice_of(report)) == (True, advice_of(preview["plan"]))
    assert upgrade(node_selector="kubernetes.io/hostname=gpu-1")["ready"]

    other_pod = pods_by_node(api, DRIVER)["gpu-1"]
    (lost,) = (pod for pod in api.list("Pod", labels=f"app={DRIVER}") if pod["metadata"]["uid"] == kept_pod)
    api.delete("Pod", lost["metadata"]["name"])
    eventually(lambda: drivers(api).get("gpu-0") == f"{NEW}-ubuntu24.04", "a pod with the wrong driver")
    policy(state="reconciled")

    assert (drivers(api)["gpu-0"], pods_by_node(api, DRIVER)["gpu-1"]) == (f"{OLD}-ubuntu24.04", other_pod)
    assert deployed_version(api) == NEW
    assert not policy(state="reconciled")["changed"]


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


def test_a_first_install_names_the_nodes_that_need_a_pool_of_their_own(lab, api, policy, pool, upgrade):
    add_node(api, "labelled", labels={"feature.node.kubernetes.io/pci-0302_10de_1db5.present": "true", "old": "yes"})
    add_node(api, "inspected", labels={"old": "yes"}, crashing=NEW)
    add_node(api, "new")
    with_nfd = small_spec(NEW) | {"nfd": {"enabled": True}}
    policy(spec=with_nfd)
    devices = {"elements": [{"attributes": {"class": "0302", "vendor": "10de", "device": "15f8"}}]}
    features = {"features": {"instances": {"pci.device": devices}}}
    path = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/gpu-operator/nodefeatures"
    feature = {"apiVersion": "nfd.k8s-sigs.io/v1alpha1", "kind": "NodeFeature", "metadata": {"name": "inspected"}}
    api.request("POST", path, feature | {"spec": features})

    result = policy.fails(BLOCKED, spec=with_nfd, wait=True)
    api.request("DELETE", f"{path}/inspected")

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
