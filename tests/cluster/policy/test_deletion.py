"""These tests show that a driver outlasts its jobs, however Kubernetes is told to delete the resource."""

import pytest

from ...lab.api import eventually
from ..support import DRIVER, DRIVER_ONLY, SLIM, await_garbage_collector, changed, condition_of, jobs, node_labels, ours

POLICY = ("ClusterPolicy", "cluster-policy")


def test_foreground_deletion_of_the_policy_waits_for_the_jobs(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=SLIM, wait=True)
    trainer, pods, objects = lab.add_trainer("trainer", "gpu-0"), lab.pods(), ours(api)

    api.delete(*POLICY, propagationPolicy="Foreground")
    await_garbage_collector(api, "ClusterPolicy")
    held = policy(state="reconciled")

    assert not held["ready"]
    assert trainer in condition_of(held, "GpusInUse")["message"]
    assert (lab.pods(), ours(api), jobs(api)) == (pods, objects, {trainer})
    api.delete_all("Deployment", "team-a")
    eventually(lambda: not api.list("Pod", "team-a"))
    assert changed(policy(state="reconciled", check=True)) == changed(policy(state="reconciled"))
    assert (ours(api), api.list("ClusterPolicy"), api.list("Pod")) == (set(), [], [])


def test_foreground_deletion_of_a_pool_waits_for_the_jobs(lab, api, policy, pool):
    lab.add_gpu_nodes(1)
    policy(spec={**DRIVER_ONLY, "driver": {"useNvidiaDriverCRD": True}})
    without_pool = ours(api)
    pool(name="a", spec={"version": "1"}, wait=True)
    lab.start_job("trainer", "gpu-0")
    objects = ours(api)

    api.delete("NVIDIADriver", "a", propagationPolicy="Foreground")
    await_garbage_collector(api, "NVIDIADriver")
    policy(state="reconciled")

    assert ours(api) == objects
    api.delete_all("Pod", "team-a")
    pool(state="reconciled")
    assert (ours(api), api.list("NVIDIADriver")) == (without_pool, [])


@pytest.mark.parametrize("module", ["policy", "dra"])
def test_operands_outlast_a_finalizer_that_was_removed_by_hand_until_an_uninstall(lab, api, policy, request, module):
    """The uninstall playbook acts as gpu_cluster where nothing is stored."""
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY, wait=True)
    lab.start_job("trainer", "gpu-0")
    pods, remover = lab.pods(), request.getfixturevalue(module)

    api.patch(*POLICY, {"metadata": {"finalizers": None}})
    api.delete(*POLICY)
    await_garbage_collector(api, "ClusterPolicy")

    assert "team-a/trainer" in remover.fails("GpusInUse", state="absent")["msg"]
    assert lab.pods() == pods
    api.delete_all("Pod", "team-a")
    assert remover(state="absent")["ready"]
    assert (ours(api), [key for key in node_labels(api, "gpu-0") if "nvidia" in key]) == (set(), [])


def test_objects_of_release_0_1_0_get_their_second_owner_without_a_restart(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY, wait=True)
    pods = lab.pods()
    for kind, name in ours(api):
        controller = [owner for owner in api.get(kind, name)["metadata"]["ownerReferences"] if owner.get("controller")]
        api.patch(kind, name, {"metadata": {"ownerReferences": controller}})

    assert policy(wait=True)["impact"]["restarts"] == {}

    assert {len(api.get(kind, name)["metadata"]["ownerReferences"]) for kind, name in ours(api)} == {2}
    assert lab.pods() == pods


def test_released_objects_have_only_the_resource_as_their_owner(lab, api, policy):
    lab.add_gpu_nodes(1)
    policy(spec=DRIVER_ONLY, wait=True)

    policy(state="released")

    assert [owner["kind"] for owner in api.get("DaemonSet", DRIVER)["metadata"]["ownerReferences"]] == [POLICY[0]]
    assert [name for name in api.names("ConfigMap") if name.startswith("gpufleet-")] == []
