"""These tests run fleet_info without a kubeconfig, on the facts of simulated hardware."""

import os

import pytest

from plugins.module_utils._ansible.argument_specs import FLEET_INFO_ARGS
from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._health.tasks import run_fleet_info
from plugins.module_utils._host.facts import gather_facts
from plugins.module_utils._host.nvml import Code
from plugins.module_utils._host.rollout.slurm import _node

from .conftest import BINDING


@pytest.fixture
def facts(hardware, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    hardware.add_gpus(2)
    return lambda: gather_facts(hardware.root, BINDING, lambda _command: "", 30)


def examine(hosts, reports, **options):
    params = {name: option.get("default") for name, option in FLEET_INFO_ARGS["argument_spec"].items()}
    params |= {"hosts": hosts, "host_reports": reports, **options}
    return run_fleet_info(params, TaskContext())


def diagnose(hosts, reports, **options):
    return {node.name: (node.state, node.reason) for node in examine(hosts, reports, **options).nodes}


def in_slurm(name, nodes):
    return {"scheduler": "slurm", "node_name": name, "slurm": {"nodes": nodes}}


@pytest.mark.parametrize(
    ("state", "reason", "diagnosis"),
    [
        ("allocated", "", ("healthy", "")),
        ("idle+drain", "bad fan", ("off", "SlurmDrained")),
        ("down", "Not responding", ("broken", "SlurmDown")),
        ("mixed+drain", "gpufleet: maintain", ("upgrading", "UpgradeInProgress")),
        ("idle+drain", "gpufleet: upgrade failed", ("broken", "UpgradeFailed")),
    ],
)
def test_slurms_state_decides_that_of_a_healthy_host(facts, state, reason, diagnosis):
    assert diagnose({"a": facts()}, {"a": in_slurm("a", {"a": _node(state, "Unknown", "", reason)})}) == {
        "a": diagnosis
    }


def test_hosts_that_are_lost_unknown_to_slurm_or_without_a_driver_are_broken(facts, hardware):
    healthy = facts()
    hardware.set(fail={"InitWithFlags": Code.LIBRARY_NOT_FOUND.value})
    hosts = {"lost": None, "misnamed": healthy, "alone": healthy, "bare": facts()}
    reports = {"lost": {}, "misnamed": in_slurm("misnamed", {}), "alone": {"scheduler": "none", "node_name": "alone"}}

    assert diagnose(hosts, reports) == {
        "lost": ("broken", "HostUnreachable"),
        "misnamed": ("broken", "NotFound"),
        "alone": ("healthy", ""),
        "bare": ("broken", "HostNotReady"),
    }


@pytest.mark.parametrize("options", [{"context": "training"}, {"node_selector": "team=a"}])
def test_a_question_about_a_cluster_is_not_answered_from_hosts(facts, options):
    with pytest.raises(FleetError, match="kubeconfig"):
        diagnose({"a": facts()}, {}, **options)


@pytest.mark.parametrize(
    ("xid", "state", "action", "notes"),
    [(119, "degraded", "reset", 0), (13, "healthy", "restart_job", 0), (999, "healthy", None, 1)],
)
def test_an_xid_is_shown_with_its_action(facts, hardware, xid, state, action, notes):
    hardware.set(1, recovery_action=None)
    hardware.log(f"NVRM: Xid (PCI:0000:1b:00): {xid}, pid=7, name=python, Ch 0e")

    report = examine({"a": facts()}, {})

    (node,) = report.nodes
    assert (node.state, [entry["action"] for entry in node.host.xids], len(report.notes)) == (state, [action], notes)
    assert (f"Xid {xid}" in node.cause) == ("quarantine_nodes=a " in node.next_step) == (state == "degraded")


def test_a_kernel_log_that_cannot_be_read_is_not_taken_for_an_empty_one(facts):
    report = examine({"a": facts()}, {})
    assert (report.nodes[0].state, report.nodes[0].host.xids, len(report.warnings)) == ("healthy", None, 1)


def test_a_quarantine_in_slurm_is_given_with_its_reason_whatever_the_hosts_state(facts, hardware):
    healthy = facts()
    hardware.set(1, recovery_action=1)
    nodes = dict.fromkeys(
        ("well", "sick", "dead"), _node("idle+drain", "Unknown", "", "gpufleet: quarantined by ops: bad fan")
    )
    reports = {"well": in_slurm("well", nodes), "sick": in_slurm("sick", nodes), "dead": {}}

    report = examine({"well": healthy, "sick": facts(), "dead": None}, reports)

    assert [(node.state, node.reason, "bad fan" in node.cause) for node in report.nodes] == [
        ("off", "Quarantined", True)
    ] * 3
