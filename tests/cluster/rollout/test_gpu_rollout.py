"""These tests check what a stored GPURollout remembers, on a real API server."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from ...lab.api import eventually
from ...lab.binaries import binary
from ...lab.machines import add_node, change_machine
from ..operators import await_ready
from ..support import DRIVER, Module, condition_of, cordoned, drivers, env_of, pods_by_node, reasons_of
from .upgrades import NEW, OLD, driver_tags, maintenance_conditions, phases, small_spec

pytestmark = pytest.mark.usefixtures("no_grace_periods")
AUTOSCALER_ANNOTATIONS = {"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}


def annotations(api, name):
    return api.get("Node", name)["metadata"]["annotations"].keys()


def kubectl(lab, *arguments):
    command = [binary("kubectl"), "--kubeconfig", lab.kubeconfig, "--cache-dir", "", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_bad_driver_beside_an_autoscaler_stops_at_one_node(install, lab, api, policy, upgrade):
    install(3, small_spec)
    policy(spec=small_spec("crashing", maxParallelUpgrades=0))

    with lab.history() as history:
        upgrade.fails("UpgradeFailed")
        assert annotations(api, "gpu-0") >= AUTOSCALER_ANNOTATIONS
        assert maintenance_conditions(api, "gpu-0") == {"MaintenanceInProgress", "Drained"}
        api.delete("Node", "gpu-0")
        add_node(api, "joined")
        stored = policy()
        again = upgrade.fails("UpgradeHalted")
    lost = api.list("Pod", labels=f"app={DRIVER}")
    api.delete("Pod", next(pod["metadata"]["name"] for pod in lost if pod["spec"].get("nodeName") == "gpu-1"))
    before = {pod["metadata"]["uid"] for pod in lost}
    eventually(
        lambda: (
            "joined" in pods_by_node(api, DRIVER) and pods_by_node(api, DRIVER).get("gpu-1", "") not in {"", *before}
        )
    )

    assert history.cordons == ["gpu-0"]
    assert {drivers(api)[name] for name in ("gpu-1", "gpu-2", "joined")} == {f"{OLD}-ubuntu24.04"}
    for result in (stored, again):
        assert "CrashLoopBackOff" in condition_of(result, "UpgradeFailed", "gpu-0")["message"]
    header, row = map(str.split, kubectl(lab, "get", "gpurollouts").splitlines())
    assert (header, row[:3]) == (["NAME", "TARGET", "PHASE", "PROGRESS", "AGE"], ["driver-1", "crashing", "Halted"])
    (info,) = Module("rollout_info", lab)()["rollouts"]
    assert (info["phase"], info["last_good"], info["failures"][0]["nodes"]) == ("Halted", OLD, ["gpu-0"])
    events = [(event["reason"], event["node"]) for event in info["events"] if event["node"]]
    assert events == [("NodeStarted", "gpu-0"), ("NodeFailed", "gpu-0")]

    # Accepting the failure deploys the target again, and tries it on one more node.
    assert condition_of(upgrade.fails("UpgradeFailed", state="running", order=["gpu-2"]), "UpgradeFailed", "gpu-2")
    assert cordoned(api) == {"gpu-2"}


def test_driver_that_crashes_after_it_validated_stops_the_rollout_and_all_of_it_is_rolled_back(
    install, lab, api, policy, upgrade
):
    def with_files(spec, options):
        driver = spec["driver"] | {"kernelModuleConfig": {"name": "module"}}
        return spec | {"driver": driver, "configMaps": {"module": {"nvidia.conf": options}}}

    install(3, lambda version: with_files(small_spec(version), "old"))
    lab.start_job("batch", "gpu-1", {"labels": {"kind": "batch"}})
    lab.start_job("other", "gpu-2", {"labels": {"kind": "batch"}})
    edit = with_files(small_spec(NEW, waitForCompletion={"podSelector": "kind=batch"}), "new")
    edit["gdrcopy"] = {"enabled": True}
    edit["driver"] |= {"env": [{"name": "TUNING", "value": "new"}], "args": ["init", "--new"]}
    before = api.get("ClusterPolicy", "cluster-policy")["spec"]
    policy(spec=edit, rollout={"order": ["gpu-0", "gpu-1"]})
    assert [rollout["spec"]["order"] for rollout in api.list("GPURollout")] == [["gpu-0", "gpu-1"]]

    with lab.history() as history, ThreadPoolExecutor() as threads:
        run = threads.submit(upgrade.fails, "UpgradeFailed")
        eventually(lambda: "gpu-1" in cordoned(api))
        change_machine(api, "gpu-0", crashed=NEW)
        failed = run.result()
        assert api.get("ConfigMap", "module")["data"] == {"nvidia.conf": "old"}
        rolled_back = upgrade.fails("RolledBack", rollback=True)

    for result in (failed, rolled_back):
        assert "CrashLoopBackOff" in condition_of(result, "UpgradeFailed", "gpu-0")["message"]
    assert (history.restarts, history.victims, cordoned(api)) == (["gpu-0", "gpu-0"], [], set())
    assert (drivers(api), "TUNING" in env_of(api, DRIVER)) == (driver_tags(OLD, 3), False)
    after = api.get("ClusterPolicy", "cluster-policy")["spec"]
    assert after["driver"].pop("upgradePolicy") != before["driver"].pop("upgradePolicy")
    assert after == before

    # The user's file still has the bad driver, and a scheduled run must not try it again.
    policy(spec=edit)
    assert reasons_of(upgrade(only_auto=True)) == {"RolloutAborted"}
    assert (cordoned(api), "TUNING" in env_of(api, DRIVER)) == (set(), False)


def test_scope_outlasts_an_unrelated_edit_and_a_pause_keeps_it(install, api, policy, upgrade):
    install(2, small_spec)
    policy(spec=small_spec(NEW))
    upgrade(node_selector={"kubernetes.io/hostname": "gpu-1"})

    edit = small_spec(NEW) | {"daemonsets": {"labels": {"team": "a"}}}
    results = [policy(spec=edit), upgrade(only_auto=True), policy(wait=True)]
    assert [condition_of(result, "OutOfScope")["nodes"] for result in results] == [["gpu-0"]] * 3
    assert results[-1]["ready"]

    assert upgrade(state="paused")["changed"]
    assert reasons_of(upgrade(state="running")) == {"OutOfScope"}
    assert reasons_of(upgrade(freezes=["2020-01-01/2999-01-01"])) == reasons_of(policy(wait=True)) == {"Frozen"}
    assert drivers(api)["gpu-0"] == f"{OLD}-ubuntu24.04"
    upgrade(freezes=[])
    assert (drivers(api), phases(api)) == (driver_tags(NEW, 2), {"driver-1": "Complete"})
    assert not maintenance_conditions(api, "gpu-0") | (annotations(api, "gpu-0") & AUTOSCALER_ANNOTATIONS)


def test_operator_keeps_to_the_canary_the_order_and_the_rollback_of_a_playbook(install, lab, api, policy, operator):
    install(3, small_spec)
    change_machine(api, "gpu-1", crashing=NEW)
    running = operator()
    running.await_line("ready")

    with lab.history() as history:
        policy(
            spec=small_spec(NEW), rollout={"canary": ["gpu-2"], "order": ["gpu-1"], "rollback": True, "state": "paused"}
        )
        running.await_line("held: ")
        assert cordoned(api) == set()
        kubectl(lab, "patch", "gpurollout", "driver-1", "--type=merge", '--patch={"spec": {"state": "running"}}')
        eventually(lambda: phases(api) == {"driver-1": "Aborted", "driver-2": "Complete"}, timeout=120)
        await_ready(api)

    assert history.restarts == ["gpu-2", "gpu-1", "gpu-1", "gpu-2"]
    assert (drivers(api), cordoned(api)) == (driver_tags(OLD, 3), set())
    assert {event["reason"] for event in api.list("Event", "default")} >= {"NodeStarted", "NodeFailed", "NodeReturned"}


def test_pod_that_must_not_be_disrupted_keeps_its_node_from_starting(install, lab, api, policy, upgrade, node):
    install(2, small_spec)
    lab.start_job("precious", "gpu-0", {"annotations": {"karpenter.sh/do-not-disrupt": "true"}})
    lab.start_job("expired", "gpu-1", {"annotations": {"karpenter.sh/do-not-disrupt": "1h"}, "labels": {"a": "b"}})
    api.patch("Pod", "expired/status", {"status": {"startTime": "2020-01-01T00:00:00Z"}}, "team-a")
    policy(spec=small_spec(NEW, drain={"enable": True, "force": True}))

    with lab.history() as history:
        results = [upgrade.fails("DoNotDisrupt"), node.fails("DoNotDisrupt", name="gpu-0", state="drained")]

    assert [condition_of(result, "DoNotDisrupt")["pod"] for result in results] == ["team-a/precious"] * 2
    assert history.cordons == history.restarts == ["gpu-1"]
    assert "team-a/precious" in api.list("GPURollout")[-1]["status"]["message"]
    policy(spec=small_spec(NEW, podDeletion={"force": True}))
    assert upgrade()["impact"]["evictions"] == ["team-a/precious"]
