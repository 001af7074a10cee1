"""These tests take over the releases that most users run, under jobs, and hand them back."""

from functools import partial

import pytest

from ...lab.binaries import HELMS
from ..support import DRIVER, OPERAND, PLUGIN, SLIM, cut_short, env_of, pod_spec, pods_by_node
from .gpu_operator import (
    NFD_WORKER,
    OLD_CONTROL_PLANE_TAINT,
    RELEASE,
    driver_and_job_pods,
    nodes_that_it_would_drain,
    rewrite_daemon_sets,
)
from .small_install import V24_9, V25_3, V26_7, small_install

STATE = "nvidia.com/gpu-driver-upgrade-state"
DRIVER_PODS = "app.kubernetes.io/component=nvidia-driver"
NFD_MASTER = NFD_WORKER.replace("worker", "master")


def images(api):
    pods = [obj["spec"]["template"]["spec"] for kind in ("DaemonSet", "Deployment") for obj in api.list(kind)]
    return {container["image"] for pod in pods for container in pod.get("initContainers", []) + pod["containers"]}


def stored_spec(api, kind="ClusterPolicy"):
    (resource,) = api.list(kind)
    return resource["spec"]


def test_a_file_changes_only_what_it_names_until_the_defaults_are_reset(lab, api, install_gpu_operator, policy):
    install_gpu_operator(small_install(V25_3, nodes=2, gdrcopy=True))
    lab.start_job("trainer", "gpu-0")
    # The GPU Operator was about to restart this node's driver, which has the wanted version already.
    api.patch(
        "Node", "gpu-1", {"metadata": {"labels": {STATE: "pod-restart-required"}}, "spec": {"unschedulable": True}}
    )
    pods, their_images = driver_and_job_pods(api), images(api)
    # With our default of CDI, that toolkit would be too old.
    file = {"devicePlugin": {"env": [{"name": "ASKED_FOR", "value": "1"}]}, "toolkit": {"version": V25_3.toolkit}}

    with lab.history() as history:
        result = policy(takeover=True, spec=file)
        again = policy(spec=file)

    assert (history.restarts, driver_and_job_pods(api), images(api)) == ([], pods, their_images)
    assert not again["changed"]
    assert all(word in "\n".join(result["summary"]) for word in (V25_3.plugin, V25_3.nfd, "operands_reset_defaults"))
    assert env_of(api, PLUGIN).keys() & {"ASKED_FOR", "CDI_ENABLED"} == {"ASKED_FOR"}
    assert pod_spec(api, NFD_MASTER, "Deployment")["tolerations"] == [OLD_CONTROL_PLANE_TAINT]

    api.patch("Node", "gpu-1", {"metadata": {"labels": {STATE: "upgrade-done"}}, "spec": {"unschedulable": None}})
    assert "toolkit.version" in policy.attempt(spec=file, reset_defaults=True)["msg"]
    del file["toolkit"]
    with lab.audit() as requests:
        preview = policy(spec=file, reset_defaults=True, check=True)
    assert requests.writes == []
    assert all(
        word in str(preview["summary"]) for word in (V26_7.driver, V26_7.plugin, "cdi.enabled=true", "gfd.enabled=true")
    )
    assert (preview["impact"]["upgrades"], preview["impact"]["evictions"]) == (["gpu-0", "gpu-1"], ["team-a/trainer"])

    # Without a file, what the user had chosen stays.
    policy(spec=file)
    policy(reset_defaults=True)
    spec = stored_spec(api)
    assert (spec["driver"]["version"], spec["devicePlugin"]["version"]) == (V26_7.driver, V26_7.plugin)
    assert (spec["cdi"]["enabled"], spec["nfd"]["image"]["tag"]) == (True, V26_7.nfd)
    assert (spec["gdrcopy"]["enabled"], spec["gfd"]["enabled"], spec["devicePlugin"]["env"]) == (
        True,
        False,
        file["devicePlugin"]["env"],
    )
    assert driver_and_job_pods(api) == pods
    assert V26_7.plugin in str(policy(state="released", check=True)["warnings"])


@pytest.mark.parametrize(
    ("make_install", "helm_packages"),
    [
        pytest.param(partial(small_install, V24_9, with_pool=True, open_modules=True), HELMS[0], id="v24.9, Helm 3"),
        pytest.param(partial(small_install, V25_3, gdrcopy=True), HELMS[1], id="v25.3, Helm 4"),
    ],
)
def test_the_returning_gpu_operator_finds_no_driver_outdated_and_helm_has_its_objects(
    lab, api, install_gpu_operator, policy, make_install, helm_packages
):
    install = make_install(nodes=2)
    helm = install_gpu_operator(install, helm_packages)
    lab.start_job("trainer", "gpu-0")
    their_worker, their_images = pod_spec(api, NFD_WORKER), images(api)
    assert policy(takeover=True)["impact"]["upgrades"] == []
    assert images(api) == their_images
    for pool in api.list("NVIDIADriver"):
        assert (pool["spec"]["kernelModuleType"], pool["spec"]["upgradePolicy"]["maxParallelUpgrades"]) == ("open", 2)
    # One driver pod is then of our making, and NFD has other probes than the chart's.
    (idle,) = (pod for pod in api.list("Pod", labels=DRIVER_PODS) if pod["spec"]["nodeName"] == "gpu-1")
    api.delete("Pod", idle["metadata"]["name"])
    policy(spec={"nfd": {"image": {"tag": V26_7.nfd}}}, wait=True)
    running = lab.pods()

    assert cut_short(partial(policy, state="released"), 1)
    assert "kubectl patch clusterpolicy" in str(policy(state="released", check=True)["summary"])
    while cut_short(partial(policy, state="released"), 7):
        pass

    assert lab.pods() == running
    policies = [stored_spec(api)["driver"], *(pool["spec"] for pool in api.list("NVIDIADriver"))]
    assert not any(spec["upgradePolicy"]["autoUpgrade"] for spec in policies)
    assert nodes_that_it_would_drain(api) == set()
    rewrite_daemon_sets(api, install)
    assert nodes_that_it_would_drain(api) == set()

    helm.upgrade(RELEASE, {"maxParallelUpgrades: 2": "maxParallelUpgrades: 3"})
    assert pod_spec(api, NFD_WORKER) == their_worker
    assert stored_spec(api)["driver"]["upgradePolicy"]["maxParallelUpgrades"] == 3
    assert api.get("Deployment", "gpu-operator")["spec"]["replicas"] == 1
    helm("uninstall", RELEASE)
    assert api.list("ClusterPolicy") + api.list("NVIDIADriver") + api.list("Deployment") == []
    assert NFD_WORKER not in api.names("DaemonSet")


def test_release_after_a_change_of_the_driver_names_its_nodes_and_waits_for_a_move(
    lab, api, install_gpu_operator, policy, upgrade
):
    install_gpu_operator(small_install())
    labels = stored_spec(api)["daemonsets"]["labels"]
    policy(takeover=True)
    api.label("gpu-0", {STATE: "pod-deletion-required"})
    assert "gpu-0" in policy.fails("UpgradeInProgress", state="released")["msg"]
    api.label("gpu-0", {STATE: "upgrade-done"})
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"usePrecompiled": True}}})
    assert "gpu-0" in policy.fails("UpgradeRequired", state="released")["msg"]
    edit = {"driver": {"usePrecompiled": False, "version": "580.1"}, "daemonsets": {"labels": None}}
    api.patch("ClusterPolicy", "cluster-policy", {"spec": edit})
    policy(state="reconciled")
    upgrade()
    template, pods = pod_spec(api, DRIVER), pods_by_node(api, DRIVER)

    preview = policy(state="released", check=True)
    result = policy(state="released")

    assert (
        [line for line in preview["summary"] if "gpu-0" in line]
        == [line for line in result["summary"] if "gpu-0" in line]
        != []
    )
    assert (pod_spec(api, DRIVER), pods_by_node(api, DRIVER)) == (template, pods)
    assert stored_spec(api)["driver"]["upgradePolicy"]["autoUpgrade"] is False
    assert stored_spec(api)["daemonsets"]["labels"] == labels


def test_without_gpu_nodes_the_driver_is_read_from_its_daemon_set(api, install_gpu_operator, policy):
    install = small_install(V24_9, nodes=0, open_modules=True)
    del install.documents[0]["spec"]["driver"]["version"]
    install_gpu_operator(install)

    policy(takeover=True)

    driver = stored_spec(api)["driver"]
    assert (driver["version"], driver["kernelModuleType"]) == (V24_9.driver, "open")


def test_nfd_of_an_install_without_a_helm_release_is_adopted_once_a_file_is_given(api, install_gpu_operator, policy):
    install_gpu_operator(small_install(V25_3, nodes=0))
    api.delete_all("Secret")
    policy(takeover=True)
    assert NFD_WORKER not in api.names("DaemonSet", labels=OPERAND)

    policy(takeover=True, spec={})

    assert NFD_WORKER in api.names("DaemonSet", labels=OPERAND)
    assert pod_spec(api, NFD_WORKER)["containers"][0]["image"].endswith(V25_3.nfd)


def test_round_trip_without_a_gpu_operator_changes_no_setting(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=SLIM)
    spec = stored_spec(api)

    released = policy(state="released")
    assert released["warnings"]
    assert "kubectl scale" not in str(released["summary"])
    changes = policy(takeover=True)["changes"]

    assert [change["kind"] for change in changes if change["why"] != "owner changed"] == ["ClusterPolicy"]
    assert stored_spec(api) == spec
