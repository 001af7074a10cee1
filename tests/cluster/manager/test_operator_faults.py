"""These tests take the operator through outages, leader elections and signals."""

import json
import os
import signal
import socket
import threading

import pytest

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._engine.task import TaskResult
from plugins.module_utils._manager import probes
from plugins.module_utils._manager import tasks as replay

from ...bench.traffic import lists_in
from ...lab import ansible
from ...lab.api import Api, Refused, eventually
from ...lab.control_plane import ControlPlane, reserve_port
from ...lab.lab import Lab
from ...lab.machines import add_node, change_machine
from ..operators import NAME, Operators, await_ready, call_replay, fetch, holder, roles_modules
from ..support import (
    DRIVER_ONLY,
    EXPORTER,
    FEW_OPERANDS,
    Module,
    before_each_write,
    condition_of,
    cordoned,
    drivers,
    node_labels,
)

# The operator logs this when it can neither acquire nor renew its Lease.
LEASE_FAILURE = "failed: Nothing is written"


def restores_a_deleted_role(api):
    api.delete("Role", EXPORTER)
    return eventually(lambda: api.get("Role", EXPORTER), "the Role to come back")


def test_the_operator_survives_a_restart_of_the_api_server(tmp_path):
    plane = ControlPlane(tmp_path, single_threaded=True)
    try:
        plane.start()
        # The cluster has no nodes, so it needs no scheduler.
        plane.stop("kube-scheduler")
        lab = Lab(plane, None)
        Module("cluster_policy", lab)(spec=FEW_OPERANDS)
        with Operators(lab, tmp_path) as operator:
            running = operator(lease_duration=4)
            running.await_line("ready")
            with plane.outage():
                running.await_line(LEASE_FAILURE)
                assert (fetch(running.port, "/healthz").status, running.metrics["gpufleet_operator_leader"]) == (200, 0)
            assert restores_a_deleted_role(lab.api)
            assert restores_a_deleted_role(lab.api)
            assert len(running.lines_with(LEASE_FAILURE)) == 1
            running.stop()

            # This instance stays the leader, so its informers have to recover by themselves.
            running = operator(lease_duration=300)
            running.await_line("ready")
            running.settled()
            # The new server has no version before this write, so no watch can be resumed.
            lab.api.create("Secret", "unwatched")
            with lab.audit() as requests:
                with plane.outage():
                    pass
                assert restores_a_deleted_role(lab.api)
                running.settled()
            lists = lists_in(requests)
            assert (lists["nodes", ""], lists["pods", ""], set(lists.values())) == (1, 1, {1}), lists
            assert running.lines_with("failed") + running.lines_with("can take") == []
    finally:
        plane.stop()


def test_a_rotated_token_is_used_but_a_changed_server_is_not(lab, api, policy, operator):
    policy(spec=FEW_OPERANDS)
    api.delete("Secret", "old")
    api.create("Secret", "old")
    old_token = operator.issue_token(boundObjectRef={"apiVersion": "v1", "kind": "Secret", "name": "old"})
    running = operator(lease_duration=4)
    running.await_line("ready")

    def is_revoked():
        try:
            Api(lab.plane.host, old_token, lab.plane.ca_file).list("Node")
        except Refused as error:
            return error.status == 401
        return False

    config, other_port = operator.kubeconfig.read_text(), reserve_port()
    with socket.create_server(("127.0.0.1", other_port)) as other:
        operator.kubeconfig.write_text(config.replace(lab.plane.host, f"https://127.0.0.1:{other_port}"))
        new_token = operator.issue_token()
        api.delete("Secret", "old")
        eventually(is_revoked, "the old token to be refused")
        running.await_line("credentials")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()

    operator.kubeconfig.write_text(config)
    assert restores_a_deleted_role(api)
    assert not running.lines_with(old_token) + running.lines_with(new_token)


def test_a_second_instance_stands_by_and_takes_over(lab, api, policy, operator):
    policy(spec=FEW_OPERANDS)
    first = operator(lease_duration=6)
    first.await_line("ready")
    second = operator(lease_duration=6, listen_port=first.port)

    assert holder(api) in second.await_line("standing by")
    assert "Address already in use" in second.await_line("warning: /healthz")
    assert restores_a_deleted_role(api)
    assert (len(second.lines), first.metrics["gpufleet_operator_leader"]) == (3, 1)

    assert first.stop()["ready"]
    assert second.await_line("leading").endswith(holder(api))
    second.await_line("serving /healthz")
    assert restores_a_deleted_role(api)
    assert api.get("Lease", NAME, "kube-system")["spec"]["leaseTransitions"] == 1


def test_a_leader_that_has_lost_its_lease_stops_in_mid_pass(lab, api, policy, operator):
    policy(spec=FEW_OPERANDS)
    running = operator(lease_duration=4)
    running.await_line("ready")
    lease_is_taken = threading.Event()

    def take_lease(_step):
        if not lease_is_taken.is_set():
            rival = {"holderIdentity": "rival", "leaseDurationSeconds": 600}
            api.patch("Lease", NAME, {"spec": rival}, "kube-system")
            running.await_line("standing by: rival")
            lease_is_taken.set()

    with before_each_write(take_lease), lab.audit() as requests:
        add_node(api, "gpu-0")
        assert lease_is_taken.wait(60)
        result = running.stop()

    assert {event["objectRef"]["resource"] for event in requests.writes} == {"leases"}
    assert "rival" in condition_of(result, "NotLeader")["message"]
    assert "nvidia.com/gpu.present" not in node_labels(api, "gpu-0")
    assert (holder(api), result["ready"], running.lines_with("failed")) == ("rival", False, [])


def test_a_stuck_loop_fails_its_probe_and_loses_the_lease(lab, api, policy, operator, monkeypatch):
    policy(spec=FEW_OPERANDS)
    freed, entered = threading.Event(), threading.Event()
    monkeypatch.setattr(probes, "STUCK_SECONDS", 0)

    def hang(_params, _context):
        entered.set()
        freed.wait()
        return TaskResult()

    monkeypatch.setitem(replay._TASKS, "gpu_node", hang)
    hanging = [{"gpu_node": {"name": "x", "state": "serving", "wait": False}}]
    stuck = operator(lease_duration=3, api_timeout=1, modules=hanging)
    try:
        assert entered.wait(60)
        standby = operator(lease_duration=3)
        standby.await_line("ready")
        assert (fetch(stuck.port, "/healthz").status, fetch(standby.port, "/healthz").status) == (500, 200)
        assert stuck.lines_with("stuck")
    finally:
        freed.set()
    eventually(lambda: fetch(stuck.port, "/healthz").status == 200)
    stuck.await_line("standing by")
    assert "reconciliation_status" not in stuck.metrics


def test_a_failing_exec_plugin_is_logged_once_and_a_hanging_one_fails_the_probe(api, operator, tmp_path, monkeypatch):
    monkeypatch.setattr(probes, "STUCK_SECONDS", 0)
    config, hang = json.loads(operator.kubeconfig.read_text()), tmp_path / "hang"
    script = 'while [ -e "$0" ]; do sleep 0.1; done; echo "login $$ has expired" >&2; exit 1'
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script, str(hang)]}
    config["users"][0]["user"] = {"exec": plugin, "token": ""}
    operator.kubeconfig.write_text(json.dumps(config))
    running = operator(lease_duration=3, api_timeout=2)
    running.await_line(LEASE_FAILURE)
    hang.touch()
    try:
        eventually(lambda: b"election" in fetch(running.port, "/healthz").data)
    finally:
        hang.unlink()
    assert len(running.lines_with("has expired")) == 1
    running.lines.clear()


def test_a_limited_run_that_never_reached_the_cluster_fails():
    port = reserve_port()
    params = {"host": f"127.0.0.1:{port}", "api_key": "token", "listen_port": 0, "lease_duration": 3, "duration": 1}
    result = call_replay(TaskContext(), modules=roles_modules(), **params)
    assert result["failed"]
    assert "Connection refused" in condition_of(result, "NotLeader")["message"]


def test_an_upgrade_survives_kills_and_a_signal_to_ansible_ends_the_worker_and_releases_the_lease(
    lab, api, policy, operator, collections, tmp_path
):
    lab.add_gpu_nodes(2)
    policy(spec={**DRIVER_ONLY, "driver": {"version": "1"}}, wait=True)
    lab.start_job("bare", "gpu-1")
    change_machine(api, "gpu-0", start_seconds=600)
    started = []

    def start_leader():
        log, variables = tmp_path / f"{len(started)}.log", {"operator_lease_duration": 3, "operator_listen_port": 0}
        command = ("ansible-playbook", "gpufleet.nvidia.operator", "-e", json.dumps(variables))
        started.append(ansible.start(*command, log=log, collections=collections, KUBECONFIG=operator.kubeconfig))
        eventually(lambda: " leading, as" in log.read_text(), "the operator to lead")
        (worker,) = ansible.workers_of(started[-1])
        return started[-1], worker

    def ends_cleanly(process, worker, signal_number):
        process.send_signal(signal_number)
        eventually(lambda: not ansible.is_running(worker), "the worker to end")
        return holder(api) is None

    try:
        with lab.history() as history:
            process, worker = start_leader()
            api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"version": "2"}}})
            eventually(lambda: drivers(api).get("gpu-0") == "2-ubuntu24.04")
            os.kill(worker, signal.SIGKILL)
            process.kill()
            assert (cordoned(api), bool(holder(api))) == ({"gpu-0"}, True)
            change_machine(api, "gpu-0", start_seconds=0)

            process, worker = start_leader()
            eventually(lambda: cordoned(api) == {"gpu-1"})
            assert ends_cleanly(process, worker, signal.SIGKILL)
            api.delete("Pod", "bare", "team-a")

            process, worker = start_leader()
            await_ready(api)
            assert ends_cleanly(process, worker, signal.SIGTERM)
    finally:
        for process in started:
            process.kill()
            process.wait()
    assert (set(drivers(api).values()), cordoned(api)) == ({"2-ubuntu24.04"}, set())
    assert (history.restarts, history.most_at_once, history.victims) == (["gpu-0", "gpu-1"], 1, [])
