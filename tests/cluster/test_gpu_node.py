from ..lab.history import STATE
from ..lab.machines import add_node
from .support import DRIVER, SLIM, cordoned, node_labels


def test_maintenance_takes_a_slot_and_gives_everything_back(lab, api, policy, upgrade, node):
    lab.add_gpu_nodes(2)
    policy(spec={**SLIM, "driver": {"upgradePolicy": {"maxUnavailable": "100%"}}}, wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    api.label("gpu-0", {"nvidia.com/gpu.deploy.dcgm": "false"})
    labels, driver = node_labels(api, "gpu-0"), lab.pods(DRIVER)

    assert node(name="gpu-0", state="drained", check=True)["impact"]["evictions"] == [trainer]
    assert node(name="gpu-0", state="drained")["impact"]["evictions"] == [trainer]

    left = [pod["metadata"]["labels"]["app"] for pod in api.list("Pod", "") if pod["spec"].get("nodeName") == "gpu-0"]
    assert (left, cordoned(api)) == ([DRIVER], {"gpu-0"})
    assert not node(name="gpu-0", state="drained")["changed"]
    assert policy()["reasons"] == ["driver: gpu-0 is drained for maintenance, until gpu_node sets it to serving."]
    assert "used by gpu-0 (drained for maintenance)" in node(name="gpu-1", state="drained", wait=False)["reasons"][0]
    assert not upgrade()["changed"]

    assert node(name="gpu-0", state="serving")["ready"]
    assert (node_labels(api, "gpu-0"), cordoned(api)) == (labels | {STATE: "upgrade-done"}, set())
    assert lab.pods(DRIVER) == driver
    assert not node(name="gpu-0", state="serving")["changed"]
    add_node(api, "cpu-0", gpus=0)
    assert "there is no GPU node cpu-0" in node.refusal(name="cpu-0", state="drained")


def test_maintenance_needs_no_policy(lab, api, node):
    lab.add_gpu_nodes(2)
    node(name="gpu-0", state="drained")
    waiting = node(name="gpu-1", state="drained", wait=False)
    assert (waiting["ready"], waiting["has_slot"], node(name="gpu-0", state="drained")["has_slot"]) == (
        False,
        False,
        True,
    )
    assert node(name="gpu-1", state="drained", check=True)["summary"][0] == "gpu-1 would be drained"
    node(name="gpu-0", state="serving")
    assert cordoned(api) == set()
