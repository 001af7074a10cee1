"""The current code carries on from a cluster that release 0.1.0 has left."""

import json

from ...lab.api import eventually
from ...lab.history import STATE
from ...lab.kubelet import is_ready
from ...lab.machines import reboot
from ..support import DRIVER, PLUGIN, cordoned, drivers, jobs, node_labels, pod_spec, pods_by_node
from .stored import load_installed, load_upgrading, read_fixture

NO_IMPACT = {"restarts": {}, "upgrades": [], "evictions": []}
UPGRADED, DRAINED, IN_MID_UPGRADE, NOT_STARTED = "gpu-0", "gpu-1", "gpu-2", "gpu-3"
NEW_DRIVER = "595.2-ubuntu24.04"


def templates(api):
    return {name: pod_spec(api, name) for name in api.names("DaemonSet")}


def upgrade_record(api, name):
    return json.loads(api.get("Node", name)["metadata"]["annotations"]["gpufleet.nvidia/upgrade"])


def test_reconcile_of_an_installed_cluster_restarts_no_pod_and_evicts_no_job(lab, api, policy, upgrade):
    running_jobs = load_installed(lab, ["gpu-0", "gpu-3"])
    pods, pod_templates = lab.pods(), templates(api)

    with lab.history() as history:
        results = [upgrade(check=True), policy(state="reconciled", wait=True), upgrade(), policy(wait=True)]

    assert [result["impact"] for result in results] == [NO_IMPACT] * 4
    assert (history.restarts, history.cordons) == ([], [])
    assert (lab.pods(), templates(api), jobs(api)) == (pods, pod_templates, running_jobs)
    assert (results[-1]["ready"], results[-1]["changed"]) == (True, False)
    (version,) = api.get("CustomResourceDefinition", "clusterpolicies.nvidia.com")["spec"]["versions"]
    assert "spec" in version["schema"]["openAPIV3Schema"]["properties"]


def test_upgrade_in_mid_way_finishes_and_the_drained_node_waits_for_gpu_node(lab, api, policy, upgrade, node):
    running_jobs = load_upgrading(lab)
    assert drivers(api) == read_fixture("upgrading")["drivers"]
    assert node_labels(api, IN_MID_UPGRADE)[STATE] == "pod-restart-required"
    assert upgrade_record(api, IN_MID_UPGRADE)["doomed"]
    pods, driver_pods = lab.pods(), pods_by_node(api, DRIVER)

    assert not policy(state="reconciled")["ready"]
    assert (lab.pods(), jobs(api), cordoned(api)) == (pods, running_jobs, {DRAINED, IN_MID_UPGRADE})
    (rollout,) = api.list("GPURollout")
    assert [rollout["spec"][driver]["version"] for driver in ("lastGood", "target")] == ["580.1", "595.2"]

    with lab.history() as history:
        result = upgrade()

    # Only the field `doomed` tells that the node in mid-upgrade has had its driver replaced.
    assert result["impact"]["upgrades"] == [IN_MID_UPGRADE, NOT_STARTED]
    assert (history.restarts, history.victims, set(result["impact"]["evictions"])) == ([NOT_STARTED], [], running_jobs)
    assert set(drivers(api).values()) == {NEW_DRIVER}
    assert cordoned(api) == {DRAINED}

    # NVIDIA's driver manager runs at a reboot, and would undo the pause in the form that release 0.1.0 wrote.
    reboot(api, DRAINED)
    eventually(lambda: all(map(is_ready, api.list("Pod", labels=f"app={DRIVER}"))), "the driver to start again")
    assert node_labels(api, DRAINED)["nvidia.com/gpu.deploy.device-plugin"] != "true"
    assert DRAINED not in pods_by_node(api, PLUGIN)
    drained = node(name=DRAINED, state="drained")
    assert (drained["changed"], drained["holder"], cordoned(api)) == (False, "repairs", {DRAINED})

    assert node(name=DRAINED, state="serving")["ready"]
    assert policy(wait=True)["ready"]
    assert cordoned(api) == set()
    assert {node_labels(api, name)[STATE] for name in driver_pods} == {"upgrade-done"}
    unchanged = driver_pods.items() & pods_by_node(api, DRIVER).items()
    assert {name for name, _ in unchanged} == {UPGRADED, DRAINED, IN_MID_UPGRADE}
