"""These tests follow sick nodes from the cluster through the operator to a real Prometheus."""

from datetime import timedelta

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._manager.fleet_check import check, pace, quarantine

from ...lab.api import eventually
from ...lab.machines import change_machine
from ...lab.prometheus import dashboard_queries, running_prometheus
from ..operators import await_ready, call_replay, roles_modules
from ..support import SLIM, cordoned


def events(api, reason):
    return [event["involvedObject"]["name"] for event in api.list("Event", "default") if event["reason"] == reason]


def test_a_lost_gpu_is_quarantined_up_to_the_limit_and_alerts(lab, api, policy, operator, monkeypatch, tmp_path):
    monkeypatch.setattr(pace, "MIN_PAUSE_SECONDS", 0)
    monkeypatch.setattr(quarantine, "CONFIRMATION", timedelta(seconds=0.5))
    lab.add_gpu_nodes(3)
    policy(spec=SLIM, wait=True)
    lab.start_job("trainer", "gpu-0")
    running = operator(quarantine=True)
    running.await_line("serving /healthz")
    with running_prometheus(tmp_path, running.port) as prometheus:
        eventually(lambda: running.series("gpufleet_nodes", "state") == {("healthy",): 3})

        change_machine(api, "gpu-0", unhealthy_gpus=1)
        eventually(lambda: running.series("gpufleet_node_quarantined", "node", "by") == {("gpu-0", "operator"): 1})
        # This fault changes nothing but a condition.
        fault = {"type": "SysLogsGPUFallenOff", "status": "True"}
        api.patch("Node", "gpu-1/status", {"status": {"conditions": [fault]}}, strategic=True)
        running.await_line("limit")

        assert (cordoned(api), bool(api.get("Pod", "trainer", "team-a"))) == ({"gpu-0"}, True)
        assert running.series("gpufleet_node_gpus_lost", "node") == {("gpu-0",): 1}
        assert ("gpu-0" in events(api, "Quarantined"), events(api, "QuarantineLimitReached")) == (
            True,
            ["cluster-policy"],
        )
        eventually(lambda: prometheus.query('ALERTS{alertname="GpuFleetQuarantineOverLimit", pool="ClusterPolicy"}'))
        (firing,) = eventually(lambda: prometheus.query('ALERTS{alertstate="firing"}'))
        assert (firing["alertname"], firing["node"]) == ("GpuFleetNodeQuarantined", "gpu-0")
        assert not prometheus.query('ALERTS{alertname="GpuFleetNoLeader"}')
        assert all(prometheus.query(query) for query in dashboard_queries() if "quarantine" in query)
    assert running.stop()["changed"]

    with lab.audit() as requests:
        params = {"kubeconfig": lab.kubeconfig, "modules": roles_modules()[:1], "quarantine": True}
        at_limit, with_room = (call_replay(TaskContext(check_mode=True), **params, quarantine_limit=n) for n in (1, 2))
    assert [condition["reason"] for condition in at_limit["last_pass"][-1]["conditions"]] == ["QuarantineLimitReached"]
    assert [change["name"] for change in with_room["last_pass"][-1]["changes"]] == ["gpu-1"]
    assert requests.writes == []


def test_a_check_that_crashes_stops_no_reconcile_and_is_not_repeated_for_each(lab, api, policy, operator, monkeypatch):
    calls = []

    def crash(*_):
        calls.append(1)
        raise KeyError("s3cr3t")

    monkeypatch.setattr(check, "node_samples", crash)
    monkeypatch.setattr(pace, "MIN_PAUSE_SECONDS", 600)
    policy(spec=SLIM)
    running = operator()
    running.await_line("KeyError")
    api.patch("ClusterPolicy", "cluster-policy", {"spec": {"devicePlugin": {"version": "v9"}}})
    await_ready(api)

    assert (running.metrics["gpufleet_check_failed"], len(calls), running.lines_with("s3cr3t")) == (1, 1, [])
