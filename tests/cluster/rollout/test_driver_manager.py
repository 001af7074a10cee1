"""These tests run the modules beside the lab's stand-in for NVIDIA's k8s-driver-manager."""

import json
import time

from ...lab.api import eventually
from ...lab.machines import change_machine, reboot
from ..support import (
    DRIVER,
    DRIVER_ONLY,
    PLUGIN,
    Module,
    condition_of,
    cordoned,
    drivers,
    jobs,
    node_labels,
    pods_by_node,
    with_driver,
)

DEPLOY = "nvidia.com/gpu.deploy."


def empty_labels(api, node):
    return {key for key, value in api.get("Node", node)["metadata"]["labels"].items() if not value}


def test_empty_labels_count_as_absent_and_an_uninstall_removes_them(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY | with_driver("1"), wait=True)
    lab.start_job("trainer", "gpu-0")

    result = policy()

    assert DEPLOY + "dra-driver" in empty_labels(api, "gpu-0")
    assert (result["ready"], result["changed"]) == (True, False)
    policy(state="absent", force=True)
    assert [key for key in api.get("Node", "gpu-0")["metadata"]["labels"] if key.startswith(DEPLOY)] == []


def test_drained_node_stays_drained_through_a_reboot(lab, api, policy, node):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    labels = node_labels(api, "gpu-0")
    node(name="gpu-0", state="drained")
    paused = node_labels(api, "gpu-0")

    reboot(api, "gpu-0")
    eventually(lambda: api.list("Pod", labels=f"app={DRIVER}")[0]["status"]["conditions"][0]["status"] == "True")

    assert (node_labels(api, "gpu-0"), cordoned(api), pods_by_node(api, PLUGIN)) == (paused, {"gpu-0"}, {})
    assert node(name="gpu-0", state="serving")["ready"]
    assert node_labels(api, "gpu-0").items() >= labels.items()


def test_node_that_release_0_1_0_drained_gets_the_current_pause_value_and_returns(lab, api, policy, upgrade, node):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    node(name="gpu-0", state="drained")
    paused = node_labels(api, "gpu-0")
    record = json.loads(api.get("Node", "gpu-0")["metadata"]["annotations"]["gpufleet.nvidia/upgrade"])
    api.label("gpu-0", dict.fromkeys(record["paused"], "paused-for-driver-upgrade"))

    upgrade(only_auto=True)

    assert node_labels(api, "gpu-0") == paused
    assert node(name="gpu-0", state="serving")["ready"]


def test_node_without_a_working_driver_is_cordoned_again(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY | with_driver("1"), wait=True)
    change_machine(api, "gpu-0", stuck="nvidia-driver-ctr")
    policy(spec=DRIVER_ONLY | with_driver("2"))
    eventually(lambda: upgrade(wait=False) and drivers(api) == {"gpu-0": "2-ubuntu24.04"})

    api.patch("Node", "gpu-0", {"spec": {"unschedulable": None}})
    upgrade(wait=False)

    assert cordoned(api) == {"gpu-0"}
    change_machine(api, "gpu-0", stuck="")
    assert (upgrade()["ready"], cordoned(api)) == (True, set())


def test_job_that_keeps_the_manager_failing_is_named_and_its_node_is_drained(lab, api, policy, upgrade):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")
    policy(spec=with_driver("2"))
    api.delete_all("Pod", labels=f"app={DRIVER}")

    eventually(lambda: drivers(api) == {"gpu-0": "2-ubuntu24.04"})
    stuck = policy.until_reason("KernelModuleInUse")
    (diagnosis,) = Module("fleet_info", lab)()["nodes"]

    assert (stuck["impact"]["upgrades"], stuck["impact"]["evictions"], jobs(api)) == (["gpu-0"], [trainer], {trainer})
    assert trainer in condition_of(stuck, "KernelModuleInUse", "driver")["message"]
    assert (diagnosis["state"], diagnosis["link"], diagnosis["reason"]) == ("broken", "driver", "KernelModuleInUse")
    assert trainer in diagnosis["cause"]
    assert upgrade()["impact"]["evictions"] == [trainer]
    assert policy(wait=True)["ready"]


def test_same_driver_restarts_under_a_job_without_an_upgrade(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    trainer = lab.add_trainer("trainer", "gpu-0")

    api.delete_all("Pod", labels=f"app={DRIVER}")
    result = policy(wait=True)

    assert (result["impact"]["upgrades"], jobs(api), cordoned(api)) == ([], {trainer}, set())


def test_manager_that_fails_after_a_reboot_evicts_no_job(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=with_driver("1"), wait=True)
    # A creationTimestamp has whole seconds, and the job has to be newer than the driver pod.
    time.sleep(1.1)
    lab.add_trainer("trainer", "gpu-0")
    change_machine(api, "gpu-0", crashing="k8s-driver-manager")

    reboot(api, "gpu-0")

    result = policy.until_reason("ContainerFailed")
    assert condition_of(result, "ContainerFailed", "driver")["container"] == "k8s-driver-manager"
    assert result["impact"]["upgrades"] == []
