"""These tests cover what the operator's loop does and leaves alone, with only its ServiceAccount's permissions."""

import json
import time

import pytest
import yaml

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._engine import rate_limiter, waiter
from plugins.module_utils._k8s.names import VERSION_ANNOTATION
from plugins.module_utils._manager import logger, loop
from plugins.module_utils._manager import tasks as replay
from plugins.module_utils._manager.fleet_check import pace

from ...bench.traffic import lists_in
from ...lab.ansible import ROOT
from ...lab.api import eventually
from ...lab.machines import add_node, heartbeat
from ..operators import (
    NAME,
    Operators,
    await_detail,
    await_ready,
    call_replay,
    details_of,
    holder,
    roles_modules,
    state_of,
)
from ..support import (
    DRIVER_ONLY,
    EXPORTER,
    FEW_OPERANDS,
    PLUGIN,
    SLIM,
    condition_of,
    cordoned,
    drivers,
    node_labels,
    ours,
    pod_spec,
    reasons_of,
)


@pytest.fixture(autouse=True)
def _no_periodic_reconcile(monkeypatch):
    monkeypatch.setattr(waiter, "RESYNC_SECONDS", 600)
    monkeypatch.setattr(logger, "LOG_WAITS_AFTER_SECONDS", 600)


def edit(api, spec, kind="ClusterPolicy", name="cluster-policy"):
    api.patch(kind, name, {"spec": spec})


def image_of(api, name):
    return pod_spec(api, name)["containers"][0]["image"]


def events(api, reason):
    uid = api.get("ClusterPolicy", "cluster-policy")["metadata"]["uid"]
    policy_events = (event for event in api.list("Event", "default") if event["involvedObject"].get("uid") == uid)
    return [event["message"] for event in policy_events if event["reason"] == reason]


def test_a_cluster_is_run_with_kubectl_alone(lab, api, operator):
    lab.add_gpu_nodes(1, discovered=False)
    running = operator()
    running.await_line("idle")
    assert running.metrics["reconciliation_status"] == -1

    api.create("ClusterPolicy", "cluster-policy", spec={"nfd": {"nodefeaturerules": True}})
    await_ready(api)
    assert list(drivers(api)) == ["gpu-0"]

    edit(api, {"devicePlugin": {"version": "v9"}, "daemonsets": {"labels": {"team": "a"}}})
    eventually(lambda: image_of(api, PLUGIN).endswith(":v9"))
    edit(api, {"nfd": {"master": {"annotations": {"team": "a"}}}})
    running.await_line("update ReplicaSet")
    add_node(api, "gpu-1", discovered=False)
    eventually(lambda: "gpu-1" in drivers(api))
    await_ready(api)

    patch = {"spec": {"template": {"spec": {"containers": [{"name": EXPORTER, "image": "by-hand"}]}}}}
    api.patch("DaemonSet", EXPORTER, patch, strategic=True)
    running.await_line(f"update DaemonSet gpu-operator/{EXPORTER}: image")
    for kind in ("ServiceAccount", "ClusterRoleBinding"):
        api.delete(kind, "nvidia-device-plugin")
        eventually(lambda kind=kind: api.get(kind, "nvidia-device-plugin"), f"the {kind} to come back")
    edit(api, {"gfd": {"enabled": False}})
    running.await_line("delete ServiceAccount gpu-operator/nvidia-gpu-feature-discovery")
    assert any(f"{EXPORTER}: image" in message for message in events(api, "Changed"))
    assert running.metrics.items() >= {"gpu_nodes_total": 2, "reconciliation_has_nfd_labels": 1}.items()

    api.delete("ClusterPolicy", "cluster-policy")
    running.await_line("idle", times=2)
    assert (api.names("ClusterPolicy"), ours(api)) == (set(), set())
    assert "nvidia.com/gpu.present" not in node_labels(api, "gpu-0")
    assert running.lines_with("failed") == []
    assert running.stop()["changed"]
    assert holder(api) is None


def test_an_object_that_the_spec_refers_to_is_noticed_when_it_appears(lab, api, policy, operator):
    lab.add_gpu_nodes(1)
    exporter = {"serviceAccount": {"name": "metrics", "create": False}, "config": {"name": "counters"}}
    api.delete("PriorityClass", "gpus")
    policy(spec={**FEW_OPERANDS, "dcgmExporter": exporter, "daemonsets": {"priorityClassName": "gpus"}})
    operator()

    for kind, name, content in [
        ("ServiceAccount", "metrics", {}),
        ("ConfigMap", "counters", {"data": {"dcgm-metrics.csv": "a"}}),
        ("PriorityClass", "gpus", {"value": 7}),
    ]:
        eventually(lambda kind=kind: kind in state_of(api), f"the status to name the {kind}")
        api.create(kind, name, **content)
    await_ready(api)

    before = lab.pods(EXPORTER)
    api.patch("ConfigMap", "counters", {"data": {"dcgm-metrics.csv": "b"}})
    eventually(lambda: lab.pods(EXPORTER) not in ({}, before), "the exporter to restart with its new counters")


def test_irrelevant_events_cause_no_reconcile_and_a_burst_causes_few(lab, api, policy, pool, operator, monkeypatch):
    # A check of the fleet that is put off would look like the answer to a later event.
    monkeypatch.setattr(pace, "MIN_PAUSE_SECONDS", 0)
    monkeypatch.setattr(pace, "PAUSE_FACTOR", 0)
    lab.add_gpu_nodes(2)
    api.patch("Node", "gpu-1", {"spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]}})
    policy(spec={**SLIM, "driver": {"useNvidiaDriverCRD": True}})
    pool(name="default", spec={"version": "1", "default": True}, wait=True)
    running = operator(lease_duration=6)
    await_ready(api)
    passes, lines = running.settled(), list(running.lines)

    with lab.audit() as requests:
        for index in range(4):
            heartbeat(api, f"gpu-{index % 2}")
            api.patch("Node", "gpu-0", {"metadata": {"annotations": {"example.com/seen": str(index)}}})
            lab.start_job(f"job-{index}", "gpu-0")
        assert running.settled() == passes
    assert {(event["verb"], event["objectRef"]["name"]) for event in requests} == {("patch", NAME)}

    with lab.audit() as requests:
        api.patch("DaemonSet", f"{PLUGIN}/status", {"status": {"collisionCount": 1}})
        assert running.settled(at_least=passes + 1) == passes + 1
    assert {event["objectRef"]["resource"] for event in requests.writes} == {"leases"}
    assert running.lines == lines

    api.delete("Role", "nvidia-device-plugin")
    running.await_line("create Role")
    assert running.settled(at_least=passes + 2) == passes + 2

    with lab.audit() as requests:
        for index in range(30):
            api.label("gpu-0", {"turn": str(index)})
        assert running.settled(at_least=passes + 3) < passes + 20
    # A CRD that an earlier test has left with another field manager needs a dry run.
    assert {event["verb"] for event in requests} <= {"patch"}
    assert {event["objectRef"]["name"] for event in requests.writes} <= {NAME}


def test_an_upgrade_waits_for_jobs_and_continues_at_their_timeout(lab, api, policy, operator, monkeypatch):
    lab.add_gpu_nodes(2)
    rules = {"autoUpgrade": False, "waitForCompletion": {"podSelector": "app=trainer", "timeoutSeconds": 2}}
    policy(spec={**SLIM, "driver": {"version": "1", "upgradePolicy": rules}}, wait=True)
    lab.add_trainer("trainer", "gpu-0")
    lab.start_job("bare", "gpu-1")
    monkeypatch.setattr(logger, "LOG_WAITS_AFTER_SECONDS", 1)
    monkeypatch.setattr(pace, "MIN_PAUSE_SECONDS", 0)
    running = operator()

    edit(api, {"driver": {"version": "2"}})
    assert await_detail(api, "UpgradeRequired")["message"] in running.await_line("autoUpgrade")
    wanted = {"driver_auto_upgrade_enabled": 0, "nodes_upgrades_pending": 2, "nodes_upgrades_available": 1}
    eventually(lambda: running.metrics.items() >= {"reconciliation_status": 0, **wanted}.items())
    assert cordoned(api) == set()

    edit(api, {"driver": {"upgradePolicy": {"autoUpgrade": True}}})
    running.await_line("team-a/bare")
    monkeypatch.setattr(logger, "LOG_WAITS_AFTER_SECONDS", 600)
    running.await_line("evict Pod team-a/trainer")
    eventually(lambda: cordoned(api) == {"gpu-1"})
    wanted = {"nodes_upgrades_done": 1, "nodes_upgrades_in_progress": 1, "nodes_upgrades_available": 0}
    eventually(lambda: running.metrics.items() >= wanted.items())
    progress = {("upgraded",): 1, ("in_progress",): 1, ("remaining",): 0}
    eventually(lambda: running.series("gpufleet_rollout_nodes", "progress").items() >= progress.items())
    (stored,) = api.list("GPURollout")
    assert any(entry.get("time") and "f:status" in entry["fieldsV1"] for entry in stored["metadata"]["managedFields"])
    blocker = await_detail(api, "PodWithoutController")["message"]
    assert "team-a/bare" in blocker
    assert running.lines_with(blocker)
    assert any(blocker in message for message in events(api, "NotReady"))

    with lab.audit() as requests:
        api.delete("Pod", "bare", "team-a")
        await_ready(api)
    assert lists_in(requests).total() <= 10, lists_in(requests)
    assert (set(drivers(api).values()), cordoned(api)) == ({"2-ubuntu24.04"}, set())


def test_a_bad_resource_is_reported_once_and_holds_up_nothing_else(lab, api, policy, operator, monkeypatch):
    monkeypatch.setattr(loop, "_FIRST_BACKOFF_SECONDS", 0.1)
    lab.add_gpu_nodes(1)
    policy(spec={**DRIVER_ONLY, "driver": {"useNvidiaDriverCRD": True}})
    running = operator()
    api.create("NVIDIADriver", "good", spec={"version": "1", "default": True})
    api.create("NVIDIADriver", "bad", spec={"tolerations": [{"effect": "NoSchedule"}], "nodeSelector": {"a": "b"}})

    await_ready(api, "NVIDIADriver", "good")
    (problem,) = details_of(api, "InvalidStoredSpec", "NVIDIADriver", "bad")
    assert "tolerations[0]" in problem["message"]
    assert "tolerations[0]" in state_of(api, "NVIDIADriver", "bad")
    passes = running.passes
    with lab.audit() as requests:
        api.delete("Role", "nvidia-operator-validator")
        eventually(lambda: api.get("Role", "nvidia-operator-validator"))
    assert requests.written("nvidiadrivers") == []
    assert running.metrics["reconciliation_status"] == -2
    assert (len(running.lines_with("failed: ")), len(events(api, "ReconcileFailed"))) == (1, 1)

    api.delete("NVIDIADriver", "bad")
    await_ready(api)
    eventually(lambda: events(api, "Ready"))
    assert running.passes > passes


def test_a_crash_is_reported_and_retried_with_backoff(lab, api, policy, operator, monkeypatch):
    policy(spec=FEW_OPERANDS)
    times, real_task = [], replay._TASKS["driver_upgrade"]

    def faulty(params, context):
        times.append(time.monotonic())
        if len(times) <= 4:
            raise KeyError("s3cr3t")
        return real_task(params, context)

    monkeypatch.setitem(replay._TASKS, "driver_upgrade", faulty)
    monkeypatch.setattr(loop, "_FIRST_BACKOFF_SECONDS", 0.2)
    with lab.audit() as requests:
        running = operator()
        crash = await_detail(api, "InternalError")
        assert state_of(api).startswith("notReady")
        await_ready(api)

    assert crash["subject"] == "driver_upgrade"
    assert ("KeyError" in crash["message"], "test_operator.py" in crash["message"]) == (True, True)
    assert times[4] - times[3] >= 0.2 * 8 * 0.8
    assert len(requests.written("clusterpolicies")) == 2
    assert (len(running.lines_with("KeyError")), running.lines_with("s3cr3t")) == (1, [])


def test_the_operator_resyncs_while_anything_is_not_ready(lab, api, policy, operator, monkeypatch):
    monkeypatch.setattr(waiter, "RESYNC_SECONDS", 0.2)
    policy(spec={**FEW_OPERANDS, "dcgmExporter": {"serviceAccount": {"name": "metrics", "create": False}}})
    running = operator()
    running.await_line("leading")
    with lab.audit() as requests:
        eventually(lambda: running.passes > 4)
    assert {event["objectRef"]["resource"] for event in requests.writes} <= {"leases"}
    eventually(lambda: "gpufleet_check_failed" in running.metrics)
    passes = running.passes
    with lab.audit() as requests:
        eventually(lambda: running.passes > passes + 2)
    assert not lists_in(requests)


def test_the_operators_permissions_suffice_in_another_namespace(lab, api, policy, tmp_path):
    modules = roles_modules()
    for options in (options for entry in modules[:2] for options in entry.values()):
        options["namespace"] = "accelerators"
    with Operators(lab, tmp_path, "accelerators") as operator:
        running = operator(modules=modules)
        running.await_line("idle")
        api.create("ClusterPolicy", "cluster-policy", spec=FEW_OPERANDS)
        await_ready(api)
        assert api.get("DaemonSet", EXPORTER, "accelerators")
        api.delete("ClusterPolicy", "cluster-policy")
        running.await_line("idle", times=2)
        running.stop()
        policy(spec=FEW_OPERANDS)
        assert api.get("DaemonSet", EXPORTER, "accelerators")
        policy(state="absent", wait=True)


def test_a_preview_takes_one_pass_and_no_lease(lab, api, policy):
    policy(spec=FEW_OPERANDS)
    edit(api, {"dcgmExporter": {"version": "9"}})
    with lab.audit() as requests:
        result = call_replay(
            TaskContext(check_mode=True, diff=True), kubeconfig=lab.kubeconfig, modules=roles_modules()
        )
    (change,) = result["last_pass"][0]["changes"]
    assert (change["action"], change["kind"], change["name"]) == ("update", "DaemonSet", EXPORTER)
    assert "image" in change["why"]
    assert f"cluster_policy: update DaemonSet {EXPORTER}: {change['why']}" in result["summary"]
    assert (result["changed"], len(result["diff"]), requests.writes) == (True, 1, [])


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"modules": []}, ["modules"]),
        ({"modules": [{"command": "ls"}]}, ["modules[0]", "command"]),
        ({"modules": [{"name": "x", "cluster_policy": {}}]}, ["modules[0]", "entry"]),
        ({"modules": [{"cluster_policy": "state=reconciled"}]}, ["modules[0]", "mapping"]),
        ({"modules": [{"cluster_policy": None}, {"driver_upgrade": {}}]}, ["modules[1]", "driver_upgrade", "wait"]),
        ({"modules": [{"cluster_policy": {"stat": "x"}}]}, ["modules[0]", "(cluster_policy) module: stat"]),
        ({"modules": [{"cluster_policy": {"api_key": "s3cr3t"}}]}, ["modules[0]", "api_key", "connection"]),
        ({"listen_address": "everywhere"}, ["listen_address"]),
        ({"listen_port": 70000}, ["listen_port"]),
        ({"lease_duration": 1}, ["lease_duration"]),
        ({"quarantine_limit": "101%"}, ["quarantine_limit"]),
        ({"quarantine_limit": -1}, ["quarantine_limit"]),
        ({"quarantine_limit": ""}, ["quarantine_limit"]),
        ({"duration": -1}, ["duration"]),
    ],
)
def test_bad_input_is_refused_before_the_cluster_is_contacted(params, named):
    result = call_replay(TaskContext(), **{"kubeconfig": "/nonexistent", "modules": roles_modules(), **params})
    assert (result["failed"], reasons_of(result)) == (True, {"InvalidInput"})
    assert all(name in result["msg"] for name in named), result["msg"]
    assert "s3cr3t" not in json.dumps(result)


def test_pods_are_not_watched_for_an_upgrade_that_nobody_starts(lab, api, policy, operator):
    lab.add_gpu_nodes(1)
    policy(spec={**DRIVER_ONLY, "driver": {"version": "1", "upgradePolicy": {"autoUpgrade": False}}}, wait=True)
    policy(spec={**DRIVER_ONLY, "driver": {"version": "2", "upgradePolicy": {"autoUpgrade": False}}})
    running = operator()
    running.await_line("leading")
    passes = running.settled()
    lab.start_job("bare", "gpu-0")
    assert running.settled() == passes


def test_a_write_that_another_controller_reverts_is_reported_and_rate_limited(api, policy, operator, monkeypatch):
    monkeypatch.setattr(rate_limiter, "FREE_WRITES", 2)
    policy(spec=FEW_OPERANDS)
    running = operator()
    for _ in range(3):
        eventually(lambda: api.get("Role", EXPORTER))
        api.delete("Role", EXPORTER)
    conflict = await_detail(api, "WriteConflict")
    assert conflict["subject"] == f"Role gpu-operator/{EXPORTER}"
    assert conflict["remediation"] in running.await_line(conflict["message"])
    assert api.get("Role", EXPORTER) is None

    monkeypatch.setattr(rate_limiter, "PAUSE_SECONDS", 0)
    eventually(lambda: api.get("Role", EXPORTER))


def test_an_older_release_leaves_a_newer_ones_cluster_alone(lab, api, policy, operator):
    policy(spec=FEW_OPERANDS)
    released = yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"]
    crd = ("CustomResourceDefinition", "clusterpolicies.nvidia.com")
    assert api.get(*crd)["metadata"]["annotations"] == {VERSION_ANNOTATION: released}
    api.patch(*crd, {"metadata": {"annotations": {VERSION_ANNOTATION: "0.100.0"}}})
    try:
        api.delete("Role", EXPORTER)
        operator().await_line("0.100.0")
        refusal = condition_of(policy.fails("NewerRelease", spec=FEW_OPERANDS), "NewerRelease")
        assert "kubectl annotate crd" in refusal["remediation"]
        assert api.get("Role", EXPORTER) is None
    finally:
        api.patch(*crd, {"metadata": {"annotations": {VERSION_ANNOTATION: None}}})
    eventually(lambda: api.get("Role", EXPORTER))
