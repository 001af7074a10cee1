"""These tests drain a node for maintenance with gpu_node, and return it to service."""

from ...lab.history import STATE
from ...lab.machines import add_node
from ..support import DRIVER, SLIM, condition_of, cordoned, node_labels


def test_maintenance_takes_a_slot_and_serving_restores_the_node(lab, api, policy, upgrade, node):
    lab.add_gpu_nodes(2)
    policy(spec={**SLIM, "driver": {"upgradePolicy": {"maxUnavailable": "100%"}}}, wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    api.label("gpu-0", {"nvidia.com/gpu.deploy.dcgm": "false"})
    labels, driver_pods = node_labels(api, "gpu-0"), lab.pods(DRIVER)

    assert node(name="gpu-0", state="drained", check=True)["impact"]["evictions"] == [trainer]
    assert node(name="gpu-0", state="drained")["impact"]["evictions"] == [trainer]

    pods_on_node = [pod for pod in api.list("Pod", "") if pod["spec"].get("nodeName") == "gpu-0"]
    assert ([pod["metadata"]["labels"]["app"] for pod in pods_on_node], cordoned(api)) == ([DRIVER], {"gpu-0"})
    assert not node(name="gpu-0", state="drained")["changed"]
    (drained,) = policy()["conditions"]
    assert (drained["reason"], drained["subject"], drained["nodes"]) == ("UnderMaintenance", "driver", ["gpu-0"])
    no_slot = condition_of(node(name="gpu-1", state="drained", wait=False), "MaxParallelUpgrades", "gpu-1")
    assert "gpu-0" in no_slot["message"]
    assert "maintenance" in no_slot["message"]
    assert not upgrade()["changed"]

    assert node(name="gpu-0", state="serving")["ready"]
    assert (node_labels(api, "gpu-0"), cordoned(api)) == (labels | {STATE: "upgrade-done"}, set())
    assert lab.pods(DRIVER) == driver_pods
    assert not node(name="gpu-0", state="serving")["changed"]
    add_node(api, "cpu-0", gpus=0)
    assert "cpu-0" in condition_of(node.fails("NotFound", name="cpu-0", state="drained"), "NotFound", "name")["message"]


def test_maintenance_needs_no_policy(lab, api, node):
    lab.add_gpu_nodes(2)
    node(name="gpu-0", state="drained")
    waiting = node(name="gpu-1", state="drained", wait=False)
    assert (waiting["ready"], waiting["has_slot"]) == (False, False)
    assert node(name="gpu-0", state="drained")["has_slot"]
    node(name="gpu-0", state="serving")
    assert cordoned(api) == set()


def test_wording_of_a_preview_for_a_node_that_has_no_slot_yet(lab, node):
    lab.add_gpu_nodes(2)
    node(name="gpu-0", state="drained")

    assert node(name="gpu-1", state="drained", check=True)["summary"][0] == "gpu-1 would be drained"
