"""These tests run driver_upgrade against the real eviction API, scheduler and disruption controller."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ...lab.api import eventually
from ...lab.history import STATE
from ...lab.machines import add_node, change_machine
from ..support import (
    DRIVER,
    PLUGIN,
    SLIM,
    before_each_write,
    condition_of,
    cordoned,
    cut_short,
    drivers,
    node_labels,
    pod_spec,
    replaced,
)
from .upgrades import (
    NEW,
    OLD,
    SKIP_LABEL,
    VALIDATOR,
    WITHOUT_GPU,
    driver_tags,
    maintenance_conditions,
    pod_name,
    small_spec,
    spec,
)

pytestmark = pytest.mark.usefixtures("no_grace_periods")


def test_preview_then_upgrade_within_the_budget(install, lab, api, policy, upgrade):
    install(4)
    trainer = lab.add_trainer("trainer", "gpu-1")
    web = lab.start_job("web", "gpu-1", containers=WITHOUT_GPU)
    api.patch("Node", "gpu-3", {"spec": {"unschedulable": True}})
    validators = lab.pods(VALIDATOR)
    restarts = dict.fromkeys([DRIVER, PLUGIN, VALIDATOR], 4)
    impact = {"restarts": restarts, "upgrades": ["gpu-0", "gpu-1", "gpu-2", "gpu-3"], "evictions": [trainer]}
    before = lab.pods()

    assert policy(spec=spec(NEW, maxUnavailable=2, maxParallelUpgrades=0), check=True)["impact"] == impact
    assert not policy(spec=spec(NEW, maxUnavailable=2, maxParallelUpgrades=0))["ready"]
    with lab.audit() as requests:
        preview = upgrade(check=True)
    assert requests.writes == []
    with lab.history() as history, lab.audit() as requests:
        result = upgrade()

    assert preview["impact"] == result["impact"] == impact
    assert replaced(before, lab.pods()) == impact["restarts"]
    assert drivers(api) == driver_tags(NEW, 4)
    assert (history.most_at_once, history.victims, history.cordons) == (2, [], ["gpu-0", "gpu-2", "gpu-1"])
    written = [request["objectRef"] for request in requests.writes]
    assert [target["name"] for target in written if target.get("subresource") == "eviction"] == [pod_name(trainer)]
    assert api.get("Pod", "web", "team-a")["metadata"]["uid"] == web["metadata"]["uid"]
    assert not set(validators) & set(lab.pods(VALIDATOR))
    assert cordoned(api) == {"gpu-3"}
    assert {node_labels(api, name)[STATE] for name in impact["upgrades"]} == {"upgrade-done"}
    assert any(line.startswith(trainer) and "gpu-1" in line for line in upgrade.progress)
    assert policy(wait=True)["ready"]
    assert not upgrade()["changed"]


def test_run_without_wait_starts_only_one_batch_of_nodes(lab, api, policy, upgrade):
    lab.add_gpu_nodes(2, stop_seconds=0)
    policy(spec=small_spec(OLD), wait=True)
    policy(spec=small_spec(NEW))

    # With time between the writes, a node is done before the run ever has to wait.
    with lab.history() as history, before_each_write(lambda step: time.sleep(0.2)):
        assert not upgrade(wait=False)["ready"]

    assert history.cordons == ["gpu-0"]


def test_failed_driver_halts_the_other_nodes_and_reverting_it_recovers(install, lab, api, policy, upgrade):
    install(3, small_spec)

    for bad_version, kubelet_reason in (("unpullable", "ImagePullBackOff"), ("crashing", "CrashLoopBackOff")):
        policy(spec=small_spec(bad_version, maxParallelUpgrades=2))
        with lab.history() as history:
            failed = upgrade.fails("UpgradeFailed", canary=["gpu-1"])
            halted = condition_of(upgrade.fails("UpgradeHalted"), "UpgradeHalted")
            stored = policy()
            assert stored["refusals"].keys() == upgrade(check=True)["refusals"].keys() == {"gpu-0", "gpu-2"}
            policy(spec=small_spec(OLD, maxParallelUpgrades=2))
            upgrade()

        assert halted["nodes"] == ["gpu-0", "gpu-2"]
        assert "gpu-1" in halted["message"]
        for result in (failed, stored):
            failure = condition_of(result, "UpgradeFailed")
            assert failure["nodes"] == ["gpu-1"]
            assert pod_name(failure["pod"]).startswith(DRIVER)
            assert kubelet_reason in failure["message"]
        assert "driver.version" in failed["msg"]
        assert OLD in condition_of(failed, "UpgradeFailed")["remediation"]
        assert (history.cordons, history.restarts) == (["gpu-1"], ["gpu-1", "gpu-1"])
        assert (drivers(api), cordoned(api)) == (driver_tags(OLD, 3), set())
        assert policy(wait=True)["ready"]


def test_rollback_recovers_the_failed_node_first(install, lab, api, policy, upgrade):
    install(3, small_spec)
    change_machine(api, "gpu-1", crashing=NEW)
    policy(spec=small_spec(NEW))

    with lab.history() as history:
        failed = upgrade.fails("UpgradeFailed")
        cordoned_after_failure = cordoned(api)
        preview = upgrade(rollback=True, check=True)
        rolled_back = upgrade.fails("UpgradeFailed", rollback=True)
        assert condition_of(rolled_back, "RolledBack")

    assert cordoned_after_failure == {"gpu-1"}
    assert any("cordoned" in line and "gpu-1" in line for line in failed["msg"].splitlines())
    assert preview["impact"] == {"restarts": {DRIVER: 2, VALIDATOR: 2}, "upgrades": ["gpu-0", "gpu-1"], "evictions": []}
    failure = condition_of(rolled_back, "UpgradeFailed", "gpu-1")
    assert pod_name(failure["pod"]).startswith(DRIVER)
    assert "CrashLoopBackOff" in failure["message"]
    for text in (preview["summary"][0], rolled_back["msg"]):
        assert "ClusterPolicy cluster-policy" in text
        assert OLD in text
    assert history.restarts == ["gpu-0", "gpu-1", "gpu-1", "gpu-0"]
    assert (drivers(api), cordoned(api)) == (driver_tags(OLD, 3), set())


def test_options_and_the_skip_label_choose_the_nodes_and_their_order(install, lab, api, policy, upgrade):
    install(5, small_spec)
    api.label("gpu-3", {SKIP_LABEL: "true"})
    api.label("gpu-4", {"later": "yes"})
    policy(spec=small_spec(NEW, autoUpgrade=False))

    assert not upgrade(only_auto=True)["changed"]
    assert "typo" in upgrade(topology_key="typo", check=True)["warnings"][-1]
    unknown_node = condition_of(upgrade.fails("NotFound", order=["gpu-9"]), "NotFound", "order")
    assert "gpu-9" in unknown_node["message"]
    assert re.search("gpu-[0-4]", unknown_node["message"]), "no similar name is suggested"
    bad_selector = upgrade.fails("InvalidInput", node_selector="a b")["msg"]
    assert "node_selector" in bad_selector
    assert "'a b'" in bad_selector
    with lab.history() as history:
        result = upgrade(node_selector="!later", order=["gpu-2", "gpu-0", "gpu-1"])

    assert history.cordons == ["gpu-2", "gpu-0", "gpu-1"]
    assert any("gpu-3" in warning and SKIP_LABEL in warning for warning in result["warnings"])
    assert upgrade(node_selector={"later": "yes"})["impact"]["upgrades"] == ["gpu-4"]
    assert policy()["impact"]["upgrades"] == ["gpu-3"]


def test_one_nvlink_domain_is_down_at_a_time(lab, api, policy, upgrade):
    for name in ("a-0", "b-0", "a-1", "b-1"):
        add_node(api, name, labels={"nvidia.com/gpu.clique": name[0]})
    policy(spec=small_spec(OLD), wait=True)
    policy(spec=small_spec(NEW, topologyKey="nvidia.com/gpu.clique", maxUnavailable="25%"))

    with lab.history() as history:
        upgrade()

    assert {"a-0", "a-1"} in history.moments
    assert {"b-0", "b-1"} in history.moments
    assert all(len({name[0] for name in moment}) <= 1 for moment in history.moments)


def test_concurrent_runs_share_one_budget(install, lab, api, policy, upgrade, node):
    install(6, small_spec)
    policy(spec=small_spec(NEW, maxParallelUpgrades=2))

    def maintain():
        node(name="gpu-5", state="drained")
        node(name="gpu-5", state="serving")

    with lab.history() as history, ThreadPoolExecutor() as threads:
        orders = (["gpu-0", "gpu-1"], ["gpu-4", "gpu-3"])
        runs = [threads.submit(upgrade, node_selector="kubernetes.io/hostname!=gpu-5", order=order) for order in orders]
        for run in [*runs, threads.submit(maintain)]:
            run.result()

    assert history.most_at_once == 2
    assert sorted(history.restarts) == [f"gpu-{index}" for index in range(5)]
    assert cordoned(api) == set()


def test_run_killed_after_every_write_still_finishes(install, lab, api, policy, upgrade):
    install(2)
    lab.add_trainer("trainer", "gpu-0")
    policy(spec=spec(NEW))

    with lab.history() as history:
        kills = next(kills for kills in range(100) if not cut_short(upgrade, 1))

    assert kills > 10
    assert (history.most_at_once, history.victims, sorted(history.restarts)) == (1, [], ["gpu-0", "gpu-1"])
    assert (drivers(api), cordoned(api)) == (driver_tags(NEW, 2), set())


def test_jobs_are_awaited_and_the_policy_is_not_ready_until_the_node_has_validated(install, lab, api, policy, upgrade):
    install(1, small_spec)
    lab.start_job("batch", "gpu-0", {"labels": {"kind": "batch"}})
    policy(spec=small_spec(NEW, waitForCompletion={"podSelector": "kind=batch"}))

    waiting = upgrade(wait=False)["conditions"][0]
    assert (waiting["reason"], waiting["nodes"]) == ("WaitingForJobs", ["gpu-0"])
    assert "team-a/batch" in waiting["message"]

    change_machine(api, "gpu-0", crashing="gpu-operator")
    api.patch("Pod", "batch/status", {"status": {"phase": "Succeeded"}}, "team-a")
    crashing = condition_of(upgrade.until_reason("ContainerFailed", wait=False), "ContainerFailed", "gpu-0")
    assert pod_name(crashing["pod"]).startswith(VALIDATOR)
    in_progress = policy()["conditions"][0]
    assert (in_progress["reason"], in_progress["nodes"]) == ("UpgradeInProgress", ["gpu-0"])
    assert "validation-required" in in_progress["message"]
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["state"] == "notReady"
    api.patch(
        "Node", "gpu-0", {"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade-validation-start-time": "1"}}}
    )
    failure = condition_of(upgrade.fails("UpgradeFailed"), "UpgradeFailed", "gpu-0")
    assert pod_name(failure["pod"]).startswith(VALIDATOR)
    assert cordoned(api) == {"gpu-0"}

    change_machine(api, "gpu-0", crashing="nothing")
    eventually(lambda: upgrade(wait=False)["ready"])
    assert policy(wait=True)["ready"]


def test_node_is_not_started_if_its_new_driver_could_not_run(install, api, policy, upgrade):
    install(1, small_spec)
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"version": NEW}}})
    assert condition_of(upgrade.fails("DaemonSetOutdated"), "DaemonSetOutdated")["nodes"] == ["gpu-0"]

    policy()
    api.patch("Node", "gpu-0", {"spec": {"taints": [{"key": "sku", "effect": "NoSchedule"}]}})
    assert "sku:NoSchedule" in condition_of(upgrade.fails("UntoleratedTaint"), "UntoleratedTaint", "gpu-0")["message"]
    assert (drivers(api), cordoned(api)) == (driver_tags(OLD, 1), set())


@pytest.mark.parametrize("finisher", ["driver_upgrade", "reconciled", "absent"])
def test_deleting_the_policy_in_mid_upgrade_leaves_no_node_cordoned(install, lab, api, policy, upgrade, finisher):
    install(2, small_spec)
    lab.start_job("bare", "gpu-0")
    lab.start_job("also-bare", "gpu-1")
    api.patch("Node", "gpu-1", {"spec": {"unschedulable": True}})
    policy(spec=small_spec(NEW, topologyKey="kubernetes.io/os"))
    upgrade(wait=False)
    assert cordoned(api) == {"gpu-0", "gpu-1"}

    if finisher == "absent":
        policy(state="absent", force=True)
        assert api.list("Lease") == []
        assert [key for key in api.get("Node", "gpu-1")["metadata"]["annotations"] if "upgrade" in key] == []
    else:
        api.delete("ClusterPolicy", "cluster-policy")
        if finisher == "driver_upgrade":
            upgrade()
        else:
            policy(state="reconciled")

    assert cordoned(api) == {"gpu-1"}
    assert STATE not in node_labels(api, "gpu-0")
    assert (api.list("GPURollout"), maintenance_conditions(api, "gpu-0")) == ([], set())


def test_run_fails_if_its_policy_is_deleted(install, lab, api, policy, upgrade):
    install(1, small_spec)
    lab.start_job("bare", "gpu-0")
    policy(spec=small_spec(NEW))

    with ThreadPoolExecutor() as threads:
        run = threads.submit(upgrade.fails, "Terminating")
        eventually(lambda: cordoned(api))
        api.delete("ClusterPolicy", "cluster-policy")
        first = run.result()["conditions"][0]

    assert first["reason"] == "Terminating"
    assert "ClusterPolicy" in first["message"]
    assert cordoned(api) == set()


def test_precompiled_driver_replaces_the_daemon_set_through_the_upgrade(install, lab, api, policy, upgrade):
    install(1)
    lab.add_trainer("trainer", "gpu-0")
    old_pod_spec = pod_spec(api, DRIVER)
    precompiled = {**SLIM, "driver": {"version": "580", "usePrecompiled": True}}

    with lab.history() as history:
        assert policy(spec=precompiled)["impact"]["upgrades"] == ["gpu-0"]
        assert (pod_spec(api, DRIVER), drivers(api)) == (old_pod_spec, driver_tags(OLD, 1))
        upgrade()
        add_node(api, "rhel-0", os_id="rhel", os_version="9.4", kernel="5.14.0-427.el9_4.x86_64")
        policy(wait=True)

    assert (history.restarts, history.victims) == (["gpu-0"], [])
    assert drivers(api) == {"gpu-0": "580-6.8.0-45-generic-ubuntu24.04", "rhel-0": "580-5.14.0-427.el9_4.x86_64-rhel9"}
    assert api.names("DaemonSet", labels="gpufleet.nvidia/operand=driver") == {
        f"{DRIVER}-6.8.0-45-generic-ubuntu24.04",
        f"{DRIVER}-5.14.0-427.el9.4-rhel9",
    }
