"""driver_upgrade, with the real eviction API, scheduler and disruption controller."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from plugins.module_utils._engine import waiter
from plugins.module_utils._rollout import state_machine

from ..lab.api import eventually
from ..lab.history import STATE
from ..lab.machines import add_node, change_machine
from .support import (
    DRIVER,
    DRIVER_ONLY,
    PLUGIN,
    SLIM,
    before_each_write,
    cordoned,
    cut_short,
    drivers,
    node_labels,
    pod_spec,
    replaced,
)

OLD, NEW = "580.1", "595.2"
PLAIN = [{"name": "main", "image": "x"}]
CLIENT = "nvidia.com/gpu.deploy.client"


def spec(version, **rules):
    return {**SLIM, "driver": {"version": version, "upgradePolicy": {"maxUnavailable": "100%", **rules}}}


def small_spec(version, **rules):
    """Return a spec without a device plugin, for tests in which the scheduler places no GPU pod."""
    return DRIVER_ONLY | spec(version, **rules)


def restarts(nodes):
    return dict.fromkeys([DRIVER, PLUGIN, "nvidia-operator-validator"], nodes)


def everywhere(version, nodes):
    return {f"gpu-{index}": f"{version}-ubuntu24.04" for index in range(nodes)}


@pytest.fixture(autouse=True)
def _no_second_chances(monkeypatch):
    monkeypatch.setattr(state_machine, "KUBELET_RETRY_SECONDS", 0)
    monkeypatch.setattr(waiter, "STALL_SECONDS", 0)


@pytest.fixture
def fleet(lab, policy):
    def fleet(nodes, make_spec=spec):
        lab.add_gpu_nodes(nodes)
        policy(spec=make_spec(OLD), wait=True)

    return fleet


def test_preview_then_upgrade_within_the_budget(fleet, lab, api, policy, upgrade):
    fleet(4)
    trainer = lab.add_trainer("trainer", "gpu-1")
    web = lab.start_job("web", "gpu-1", containers=PLAIN)
    api.patch("Node", "gpu-3", {"spec": {"unschedulable": True}})
    validators = lab.pods("nvidia-operator-validator")
    impact = {"restarts": restarts(4), "upgrades": ["gpu-0", "gpu-1", "gpu-2", "gpu-3"], "evictions": [trainer]}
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
    assert drivers(api) == everywhere(NEW, 4)
    assert (history.most_at_once, history.victims, history.cordons) == (2, [], ["gpu-0", "gpu-2", "gpu-1"])
    assert [e["objectRef"]["name"] for e in requests.writes if e["objectRef"].get("subresource") == "eviction"] == [
        trainer.partition("/")[2]
    ]
    assert api.get("Pod", "web", "team-a")["metadata"]["uid"] == web["metadata"]["uid"]
    assert not set(validators) & set(lab.pods("nvidia-operator-validator"))
    assert cordoned(api) == {"gpu-3"}
    assert {node_labels(api, name)[STATE] for name in impact["upgrades"]} == {"upgrade-done"}
    assert f"{trainer}: evicted from gpu-1" in upgrade.progress
    assert policy(wait=True)["ready"]
    assert not upgrade()["changed"]


def test_blocked_node_keeps_its_driver_and_only_its_slot(fleet, lab, api, policy, upgrade):
    fleet(3)
    guarded, bystander = lab.add_trainer("guarded", "gpu-0"), lab.add_trainer("bystander", "gpu-0")
    lab.protect("guarded")
    new = spec(NEW, maxParallelUpgrades=2, podDeletion={"timeoutSeconds": 1})
    blocker = f"gpu-0: {guarded} is protected by PodDisruptionBudget team-a/guarded"

    assert policy(spec=new, check=True)["blockers"][0].startswith(blocker)
    policy(spec=new)
    with lab.history() as history:
        assert blocker in upgrade.refusal(order=["gpu-0"])

    assert drivers(api) == everywhere(NEW, 3) | everywhere(OLD, 1)
    assert node_labels(api, "gpu-0")[STATE] == "upgrade-failed"
    assert {f"team-a/{name}" for name in api.names("Pod", "team-a")} == {guarded, bystander}
    assert history.victims == []
    api.delete("PodDisruptionBudget", "guarded", "team-a")
    assert upgrade()["impact"]["evictions"] == sorted([guarded, bystander])
    assert (drivers(api), cordoned(api)) == (everywhere(NEW, 3), set())


def test_waiting_asks_nothing_until_the_budget_gives_way(fleet, lab, api, policy, upgrade):
    fleet(1)
    lab.add_trainer("guarded", "gpu-0")
    lab.protect("guarded")
    policy(spec=spec(NEW))

    beats = count()

    def is_quiet():
        """Through heartbeats, and for longer than any polling would pause. A late event may spoil one try."""
        with lab.audit() as requests:
            for _ in range(20):
                condition = {"type": "Ready", "status": "True", "message": f"beat {next(beats)}"}
                api.patch("Node", "gpu-0/status", {"status": {"conditions": [condition]}})
            time.sleep(2.5)
        return requests == []

    with ThreadPoolExecutor() as threads:
        run = threads.submit(upgrade)
        eventually(lambda: any("is protected by" in line for line in upgrade.progress))
        assert any(is_quiet() for _ in range(4))
        assert not run.done()
        api.patch("PodDisruptionBudget", "guarded", {"spec": {"minAvailable": 0}}, "team-a")
        assert run.result()["ready"]


def test_pod_that_comes_back_is_evicted_only_once(fleet, lab, api, policy, upgrade):
    fleet(1)
    trainer = lab.add_trainer("trainer", "gpu-0", tolerations=[{"operator": "Exists"}])
    change_machine(api, "gpu-0", stop_seconds=600)
    assert f"{trainer} tolerates a cordon" in policy(spec=spec(NEW))["warnings"][0]

    with lab.history() as history, lab.audit() as requests:
        upgrade.until("has come back in spite of the cordon", wait=False)

    assert (requests.written("pods"), history.restarts) == ([trainer.partition("/")[2]], [])


def test_eviction_that_the_server_refuses_is_explained_and_tried_again(fleet, lab, api, policy, upgrade):
    fleet(1)
    trainer = lab.add_trainer("trainer", "gpu-0")
    policy(spec=spec(NEW))
    refusals = []

    def refuse_once(step):
        if step.verb == "evict" and not refusals:
            refusals.append(lab.protect("trainer"))

    with before_each_write(refuse_once):
        result = upgrade(wait=False)

    assert f"Pod {trainer}: the API server refused to create its eviction: Cannot evict pod" in result["reasons"][1]
    api.delete("PodDisruptionBudget", "trainer", "team-a")
    assert upgrade()["impact"]["evictions"] == [trainer]


def test_without_wait_nodes_are_started_once(lab, api, policy, upgrade):
    lab.add_gpu_nodes(2, stop_seconds=0)
    policy(spec=small_spec(OLD), wait=True)
    policy(spec=small_spec(NEW))

    # With time between the writes, a node is done before the run ever has to wait.
    with lab.history() as history, before_each_write(lambda step: time.sleep(0.2)):
        assert not upgrade(wait=False)["ready"]

    assert history.cordons == ["gpu-0"]


def test_hidden_users_are_named_and_cleared_only_if_selected(fleet, lab, api, policy, upgrade):
    fleet(1)
    lab.start_job("by-runtime", "gpu-0", {"labels": {"drain": "yes"}}, containers=PLAIN, runtimeClassName="nvidia")
    lab.start_job("bare", "gpu-0", {"labels": {"drain": "yes"}})
    lab.start_job("web", "gpu-0", {"labels": {"drain": "yes"}}, containers=PLAIN)
    exempt = {"drain": "yes", "nvidia.com/gpu-driver-upgrade-drain.skip": "true"}
    lab.start_job("exempt", "gpu-0", {"labels": exempt}, containers=PLAIN)
    lab.start_job("other", "gpu-0", containers=PLAIN)
    template = {"metadata": {"labels": {"app": "spy"}}, "spec": {"containers": PLAIN, "runtimeClassName": "nvidia"}}
    api.create("DaemonSet", "spy", "team-a", spec={"selector": {"matchLabels": {"app": "spy"}}, "template": template})
    eventually(lambda: api.get("DaemonSet", "spy", "team-a")["status"].get("numberReady"))

    bare, by_runtime, spy = policy(spec=spec(NEW), check=True)["blockers"]
    assert "team-a/bare has no controller" in bare
    assert "team-a/by-runtime can reach a GPU without asking" in by_runtime
    assert "DaemonSet spy would put it back" in spy

    api.patch("DaemonSet", "spy", {"spec": {"template": {"spec": {"nodeSelector": {CLIENT: "true"}}}}}, "team-a")
    policy(spec=spec(NEW, drain={"enable": True, "force": True, "podSelector": "drain in (yes)"}))
    preview = upgrade(check=True)
    with lab.history() as history:
        result = upgrade()

    assert preview["blockers"] == history.victims == []
    assert (
        preview["impact"]["evictions"]
        == result["impact"]["evictions"]
        == [f"team-a/{name}" for name in ("bare", "by-runtime", "web")]
    )
    assert {"exempt", "other"} <= api.names("Pod", "team-a")
    assert node_labels(api, "gpu-0")[CLIENT] == "true"


@pytest.mark.parametrize(("bad", "state"), [("unpullable", "ImagePullBackOff"), ("crashing", "CrashLoopBackOff")])
def test_failed_driver_stops_the_rest_and_setting_it_back_recovers(fleet, lab, api, policy, upgrade, bad, state):
    fleet(3, small_spec)
    policy(spec=small_spec(bad, maxParallelUpgrades=2))

    with lab.history() as history:
        message = upgrade.refusal(canary=["gpu-1"])
        assert "gpu-0, gpu-2: held back until gpu-1 has recovered." in upgrade.refusal()
        stored = policy()
        assert stored["refusals"].keys() == upgrade(check=True)["refusals"].keys() == {"gpu-0", "gpu-2"}
        policy(spec=small_spec(OLD, maxParallelUpgrades=2))
        upgrade()

    assert f"gpu-1: its driver has failed: {state}" in message
    assert f"set driver.version to {OLD}" in message
    assert f"gpu-1: its driver has failed: {state}" in "".join(stored["reasons"])
    assert (history.cordons, history.restarts) == (["gpu-1"], ["gpu-1", "gpu-1"])
    assert (drivers(api), cordoned(api)) == (everywhere(OLD, 3), set())
    assert policy(wait=True)["ready"]


def test_rollback_recovers_the_failed_node_first(fleet, lab, api, policy, upgrade):
    fleet(3)
    change_machine(api, "gpu-1", crashing=NEW)
    policy(spec=spec(NEW))

    with lab.history() as history:
        assert "Left cordoned, for the next run to finish: gpu-1." in upgrade.refusal()
        preview = upgrade(rollback=True, check=True)
        message = upgrade.refusal(rollback=True)

    assert preview["summary"][0] == f"would roll back ClusterPolicy cluster-policy to version {OLD}"
    assert preview["impact"] == {"restarts": restarts(2), "upgrades": ["gpu-0", "gpu-1"], "evictions": []}
    assert "gpu-1: its driver has failed: CrashLoopBackOff" in message
    assert f"Rolled back ClusterPolicy cluster-policy to version {OLD}" in message
    assert history.restarts == ["gpu-0", "gpu-1", "gpu-1", "gpu-0"]
    assert (drivers(api), cordoned(api)) == (everywhere(OLD, 3), set())


def test_consent_selector_skip_and_order(fleet, lab, api, policy, upgrade):
    fleet(5, small_spec)
    api.label("gpu-3", {"nvidia.com/gpu-driver-upgrade.skip": "true"})
    api.label("gpu-4", {"later": "yes"})
    policy(spec=small_spec(NEW, autoUpgrade=False))

    assert not upgrade(only_auto=True)["changed"]
    assert "No GPU node has the topology label typo" in upgrade(topology_key="typo", check=True)["warnings"][-1]
    assert "rollback needs wait" in upgrade.refusal(rollback=True, wait=False)
    assert "Did you mean gpu-" in upgrade.refusal(order=["gpu-9"])
    assert "node_selector: 'a b' is not a label selector" in upgrade.refusal(node_selector="a b")
    with lab.history() as history:
        result = upgrade(node_selector="!later", order=["gpu-2", "gpu-0", "gpu-1"])

    assert history.cordons == ["gpu-2", "gpu-0", "gpu-1"]
    assert "gpu-3 keeps its driver" in result["warnings"][0]
    assert upgrade(node_selector={"later": "yes"})["impact"]["upgrades"] == ["gpu-4"]
    assert policy()["impact"]["upgrades"] == ["gpu-3"]


def test_one_nvlink_domain_is_down_at_a_time(lab, api, policy, upgrade):
    for name in ("a-0", "b-0", "a-1", "b-1"):
        add_node(api, name, labels={"nvidia.com/gpu.clique": name[0]})
    policy(spec=small_spec(OLD), wait=True)
    policy(spec=small_spec(NEW, topologyKey="nvidia.com/gpu.clique", maxUnavailable="25%"))

    with lab.history() as history:
        upgrade()

    assert [moment for moment in ({"a-0", "a-1"}, {"b-0", "b-1"}) if moment not in history.moments] == []
    assert all(len({name[0] for name in moment}) <= 1 for moment in history.moments)


def test_runs_at_once_share_one_budget(fleet, lab, api, policy, upgrade, node):
    fleet(6, small_spec)
    policy(spec=small_spec(NEW, maxParallelUpgrades=2))

    def maintain():
        node(name="gpu-5", state="drained")
        node(name="gpu-5", state="serving")

    with lab.history() as history, ThreadPoolExecutor() as threads:
        orders = (["gpu-0", "gpu-1"], ["gpu-4", "gpu-3"])
        runs = [threads.submit(upgrade, node_selector="kubernetes.io/hostname!=gpu-5", order=one) for one in orders]
        for run in [*runs, threads.submit(maintain)]:
            run.result()

    assert history.most_at_once == 2
    assert sorted(history.restarts) == [f"gpu-{index}" for index in range(5)]
    assert cordoned(api) == set()


def test_run_killed_after_every_write_still_finishes(fleet, lab, api, policy, upgrade):
    fleet(2)
    lab.add_trainer("trainer", "gpu-0")
    policy(spec=spec(NEW))

    with lab.history() as history:
        kills = next(kills for kills in range(100) if not cut_short(upgrade, 1))

    assert kills > 10
    assert (history.most_at_once, history.victims, sorted(history.restarts)) == (1, [], ["gpu-0", "gpu-1"])
    assert (drivers(api), cordoned(api)) == (everywhere(NEW, 2), set())


def test_jobs_are_awaited_and_the_policy_is_not_ready_until_the_node_has_validated(fleet, lab, api, policy, upgrade):
    fleet(1)
    lab.start_job("batch", "gpu-0", {"labels": {"kind": "batch"}})
    policy(spec=spec(NEW, waitForCompletion={"podSelector": "kind=batch"}))

    assert upgrade(wait=False)["reasons"][0] == "gpu-0: waiting for team-a/batch to finish (waitForCompletion)."

    change_machine(api, "gpu-0", crashing="gpu-operator")
    api.patch("Pod", "batch/status", {"status": {"phase": "Succeeded"}}, "team-a")
    upgrade.until("waiting for the validator: CrashLoopBackOff", wait=False)
    assert "gpu-0 is in mid-upgrade (validation-required)" in policy()["reasons"][0]
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["state"] == "notReady"
    api.patch(
        "Node", "gpu-0", {"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade-validation-start-time": "1"}}}
    )
    assert "gpu-0: its validator has failed" in upgrade.refusal()
    assert cordoned(api) == {"gpu-0"}

    change_machine(api, "gpu-0", crashing="nothing")
    eventually(lambda: upgrade(wait=False)["ready"])
    assert policy(wait=True)["ready"]


def test_node_is_not_started_if_its_new_driver_could_not_come(fleet, lab, api, policy, upgrade):
    fleet(1)
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"version": NEW}}})
    assert "does not have the stored spec yet" in upgrade.refusal()

    policy()
    api.patch("Node", "gpu-0", {"spec": {"taints": [{"key": "sku", "effect": "NoSchedule"}]}})
    assert "the taint sku:NoSchedule keeps its pod away" in upgrade.refusal()
    assert (drivers(api), cordoned(api)) == (everywhere(OLD, 1), set())


@pytest.mark.parametrize("finisher", ["driver_upgrade", "reconciled", "absent"])
def test_deleting_the_policy_in_mid_upgrade_leaves_no_node_cordoned(fleet, lab, api, policy, upgrade, finisher):
    fleet(2, small_spec)
    lab.start_job("bare", "gpu-0")
    lab.start_job("also-bare", "gpu-1")
    api.patch("Node", "gpu-1", {"spec": {"unschedulable": True}})
    policy(spec=small_spec(NEW, maxParallelUpgrades=2))
    upgrade(wait=False)
    assert cordoned(api) == {"gpu-0", "gpu-1"}

    if finisher == "absent":
        policy(state="absent", force=True)
        assert api.list("Lease") == []
        assert [key for key in api.get("Node", "gpu-1")["metadata"]["annotations"] if "upgrade" in key] == []
    else:
        api.delete("ClusterPolicy", "cluster-policy")
        upgrade() if finisher == "driver_upgrade" else policy(state="reconciled")

    assert cordoned(api) == {"gpu-1"}
    assert STATE not in node_labels(api, "gpu-0")


def test_run_whose_policy_is_deleted_under_it_fails(fleet, lab, api, policy, upgrade):
    fleet(1, small_spec)
    lab.start_job("bare", "gpu-0")
    policy(spec=small_spec(NEW))

    with ThreadPoolExecutor() as threads:
        run = threads.submit(upgrade.refusal)
        eventually(lambda: cordoned(api))
        api.delete("ClusterPolicy", "cluster-policy")
        assert run.result().startswith("The ClusterPolicy was deleted")

    assert cordoned(api) == set()


def test_precompiled_driver_replaces_the_daemon_set_through_the_upgrade(fleet, lab, api, policy, upgrade):
    fleet(1)
    lab.add_trainer("trainer", "gpu-0")
    plain = pod_spec(api, DRIVER)
    precompiled = {**SLIM, "driver": {"version": "580", "usePrecompiled": True}}

    with lab.history() as history:
        assert policy(spec=precompiled)["impact"]["upgrades"] == ["gpu-0"]
        assert (pod_spec(api, DRIVER), drivers(api)) == (plain, everywhere(OLD, 1))
        upgrade()
        add_node(api, "rhel-0", os_id="rhel", os_version="9.4", kernel="5.14.0-427.el9_4.x86_64")
        policy(wait=True)

    assert (history.restarts, history.victims) == (["gpu-0"], [])
    assert drivers(api) == {"gpu-0": "580-6.8.0-45-generic-ubuntu24.04", "rhel-0": "580-5.14.0-427.el9_4.x86_64-rhel9"}
    assert api.names("DaemonSet", labels="gpufleet.nvidia/operand=driver") == {
        f"{DRIVER}-6.8.0-45-generic-ubuntu24.04",
        f"{DRIVER}-5.14.0-427.el9.4-rhel9",
    }
