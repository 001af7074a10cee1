"""A run can succeed while a few nodes are down, but never hides what it has broken itself."""

from datetime import timedelta

from plugins.module_utils._fleet import down_nodes

from ...lab.api import eventually
from ...lab.machines import change_machine
from ..support import DRIVER_ONLY, EXPORTER, FEW_OPERANDS, Module, before_each_write, drivers, reasons_of


def exporter(version):
    return {**FEW_OPERANDS, "dcgmExporter": {"version": version}}


def kill(api, name):
    """The node's pods never stop, and are marked as the node controller does."""
    change_machine(api, name, stop_seconds=3600)
    api.patch("Node", f"{name}/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    for pod in api.list("Pod"):
        if pod["spec"].get("nodeName") == name:
            unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
            api.patch("Pod", f"{pod['metadata']['name']}/status", unready, strategic=True)
    eventually(lambda: api.get("Node", name)["spec"].get("taints"), "the node controller's taint")


def exporter_tags(api):
    pods = (pod for pod in api.list("Pod", labels=f"app={EXPORTER}") if "deletionTimestamp" not in pod["metadata"])
    return {pod["spec"].get("nodeName"): pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}


def listed(result):
    return {name: condition["reason"] for condition in result["conditions"] for name in condition["nodes"]}


def test_an_update_goes_round_a_dead_node_and_the_run_lists_it(lab, api, policy):
    lab.add_gpu_nodes(4)
    policy(spec=exporter("one"), wait=True)
    kill(api, "gpu-0")
    policy.fails("NodeNotReady", wait=True, wait_timeout=0)

    result = policy(spec=exporter("two"), wait=True, max_unready="25%")

    assert result["ready"]
    assert listed(result) == {"gpu-0": "NodeNotReady"}
    assert exporter_tags(api) == dict.fromkeys(["gpu-1", "gpu-2", "gpu-3"], "two")
    assert api.get("ClusterPolicy", "cluster-policy")["status"]["state"] == "notReady"
    assert not policy(wait=True, max_unready=1)["changed"]

    # A bad image still stops at one node, however often it is applied.
    policy(spec=exporter("unpullable"))
    eventually(lambda: list(exporter_tags(api).values()).count("unpullable") == 1)
    policy.attempt(wait=True, wait_timeout=1, max_unready=3)
    assert sorted(exporter_tags(api).values()) == ["two", "two", "unpullable"]


def test_more_dead_nodes_than_allowed_fail_the_run_and_so_does_a_dead_fleet(installed_few, api, policy):
    kill(api, "gpu-0")
    policy.fails("NodeNotReady", wait=True, wait_timeout=0, max_unready="0%")
    kill(api, "gpu-1")
    for limit in (1, "100%"):
        policy.fails("NodeNotReady", wait=True, wait_timeout=0, max_unready=limit)
    policy.fails("InvalidInput", max_unready="some")


def test_a_node_that_the_run_breaks_is_not_excused_by_a_later_task(installed_few, lab, api):
    operands = Module("_operands", lab)
    change_machine(api, "gpu-1", crashing=":two")
    first = operands(spec=exporter("two"), max_unready=1)
    eventually(lambda: exporter_tags(api).get("gpu-1") == "two")
    waiting = {"state": "reconciled", "wait": True, "wait_timeout": 2, "max_unready": 1}

    assert operands.attempt(**waiting, unready_baseline=first["unready_baseline"]).get("failed")


def test_a_node_that_dies_during_the_run_is_excused_only_if_it_got_no_new_pod(installed_few, api, policy, monkeypatch):
    def run_while_a_node_dies(team):
        revived = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        api.patch("Node", "gpu-1/status", revived)
        dead = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        with before_each_write(lambda _step: api.patch("Node", "gpu-1/status", dead)):
            spec = {**FEW_OPERANDS, "dcgmExporter": {"service": {"internalTrafficPolicy": team}}}
            return policy.attempt(spec=spec, wait=True, wait_timeout=1, max_unready=1)

    # The install's pods are so young that they count as this run's.
    assert run_while_a_node_dies("Local").get("failed")
    monkeypatch.setattr(down_nodes, "_MARGIN", timedelta())
    result = run_while_a_node_dies("Cluster")
    assert (result.get("failed"), listed(result)) == (None, {"gpu-1": "NodeNotReady"})


def test_the_cluster_playbook_upgrades_the_nodes_that_are_up(lab, api, policy, playbook, tmp_path):
    def spec(version):
        return {**DRIVER_ONLY, "driver": {"version": version, "upgradePolicy": {"maxUnavailable": 2}}}

    lab.add_gpu_nodes(2)
    policy(spec=spec("580.1"), wait=True)
    kill(api, "gpu-0")
    (tmp_path / "values.yaml").write_text(str(spec("595.2")))

    assert policy(spec=spec("595.2"), check=True)["refusals"].keys() == {"gpu-0"}
    assert not policy(spec=spec("595.2"), check=True, max_unready=1).get("refusals")
    printed = playbook("gpufleet.nvidia.cluster", "-e", "operands_src=values.yaml", "-e", "operands_max_unready=1")

    assert drivers(api) == {"gpu-0": "580.1-ubuntu24.04", "gpu-1": "595.2-ubuntu24.04"}
    assert "gpu-0" in printed.rpartition("TASK [gpufleet.nvidia.operands : Print")[2]
    assert "NodeNotReady" in reasons_of(policy(max_unready=1))
