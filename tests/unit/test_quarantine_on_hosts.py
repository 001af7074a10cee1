"""These tests cover what a quarantine needs of hosts: Slurm's reason, the search for a node, and a missed driver."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from plugins.module_utils._common.context import TaskContext
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._host.commands import CommandResult
from plugins.module_utils._host.rollout import slurm, slurm_quarantine
from plugins.module_utils._k8s.objects import Manifest
from plugins.module_utils._k8s.views import Node
from plugins.module_utils._rollout.gpu_rollout.rollout import Rollout
from plugins.module_utils._rollout.quarantine.host_driver import missed_host_driver
from plugins.module_utils._rollout.tasks import locate_nodes
from plugins.module_utils._rollout.tasks.slurm_quarantine import SlurmRelease, release_in_slurm
from plugins.plugin_utils._quarantine import read_quarantine


class OneSlurmNode:
    """This answers sinfo and scontrol for one node. The molecule scenario `rollouts` has the real ones."""

    def __init__(self):
        self.state, self.reason, self.resources = "idle", "none", "(null)"

    def __call__(self, program, *arguments, **_options):
        settings = dict(argument.split("=", 1) for argument in arguments if program == "scontrol" and "=" in argument)
        if settings:
            self.state, self.reason = ("idle+drain", settings["Reason"]) if "Reason" in settings else ("idle", "none")
        return CommandResult(0, f"n|{self.state}|100|{self.resources}|{self.reason}\n" * (program == "sinfo"), "")

    def read(self):
        return slurm.read_nodes(["n"])["n"]


@pytest.fixture
def node(monkeypatch):
    monkeypatch.setattr(slurm, "try_run", node := OneSlurmNode())
    return node


@pytest.mark.parametrize("reason", ["", "Xid 79", 'a "b"', "a : b", "x [was: y]", "a|b]", ": a"])
@pytest.mark.parametrize(
    ("earlier", "restored"),
    [("", ""), ("NHC: fan [2] : hot", "NHC: fan [2] : hot"), ("gpufleet: upgrade failed", ""), ("Not responding", "")],
)
def test_slurms_reason_is_the_record_and_only_somebody_elses_drain_outlasts_it(node, reason, earlier, restored):
    if earlier:
        node.state, node.reason = "idle+drain", earlier
    assert slurm.quarantine("n", node.read(), "Ann Lee", reason)
    node.reason += " : Not responding"

    assert (node.read()["quarantine"]["by"], node.read()["is_our_drain"]) == ("Ann_Lee", False)
    assert not slurm.quarantine("n", node.read(), "bob", reason)
    slurm.release("n", node.read())
    assert (node.read()["reason"], node.read()["quarantine"]) == (restored, None)


@pytest.mark.parametrize(
    ("resources", "count"),
    [("(null)", 0), ("gpu:8", 8), ("gpu:h100:4(S:0,1),gpu:a100:2,shard:64", 6), ("gpu:1g.10gb:56(S:0-1)", 0)],
)
def test_slurm_says_how_many_whole_gpus_a_node_should_have(node, resources, count):
    node.resources = resources
    assert node.read()["configured_gpus"] == count


def rollout(version, **status):
    target = {"checksum": version, "settings": {"versions": [version]}}
    spec = {"action": "HostDriver", "pool": "Slurm", "target": target}
    return Rollout.read(
        Manifest(kind="GPURollout", metadata={"name": "r-1"}, spec=spec, status={"upgraded": 1, **status})
    )


@pytest.mark.parametrize(
    ("wanted", "rollouts", "is_missed"),
    [
        ("", [], False),
        ("", [rollout("580.2")], True),
        ("", [rollout("580.2", finishedAt="2030-01-02T00:00:00Z")], True),
        ("", [rollout("580.2", finishedAt="2029-01-01T00:00:00Z")], False),
        ("", [rollout("580.2", haltedAt="2030-01-02T00:00:00Z")], False),
        ("", [rollout("580.2"), rollout("580.1")], False),
        ("580", [rollout("580.2")], True),
        ("580", [rollout("595.2")], False),
        ("595", [], True),
    ],
)
def test_a_host_has_missed_a_driver_that_others_got_meanwhile_unless_it_wants_another(wanted, rollouts, is_missed):
    missed = missed_host_driver("n", "580.1", wanted, rollouts, datetime(2030, 1, 1, tzinfo=UTC))
    assert (missed and missed.reason) == (Reason.UPGRADE_REQUIRED if is_missed else None)


def locate(monkeypatch, names, locations, purpose="quarantined", **options):
    cluster = {name: Node(metadata={"name": name}) for name in ("both", "kube")}
    monkeypatch.setattr(locate_nodes, "_read_nodes", lambda *_: (cluster, None))
    params = {"names": names, "locations": locations, "purpose": purpose, "scheduler": "auto", "inventory": []}
    return locate_nodes.run_locate_nodes(params | {"is_final": False} | options, TaskContext())


def in_slurm(name, schedulers=("slurm",), **others):
    nodes = {node: {"quarantine": quarantine} for node, quarantine in {name: None, **others}.items()}
    view = {"at": 1, "cluster": "lab", "nodes": nodes}
    return {"name": name, "hostname": name, "schedulers": list(schedulers), "slurm": view, "slurm_name": name}


@pytest.mark.parametrize(("schedulers", "kubernetes"), [(["kubernetes", "slurm"], ["both"]), (["slurm"], [])])
def test_a_host_in_both_schedulers_leaves_both_unless_one_is_chosen(monkeypatch, schedulers, kubernetes):
    found = locate(monkeypatch, ["both"], [in_slurm("both", schedulers)])
    assert (list(found.kubernetes), found.slurm) == (kubernetes, {"both": ["both"]})


def test_peers_are_asked_only_about_a_node_that_the_cluster_lacks(monkeypatch):
    names = ["kube", "dead.example.com"]
    assert locate(monkeypatch, names, [], inventory=names).ask_peers_about == ["dead.example.com", "dead"]
    assert locate(monkeypatch, names, [in_slurm("peer", dead=None)], inventory=names).slurm == {"peer": ["dead"]}
    with pytest.raises(FleetError, match=r"dead\.example\.com"):
        locate(monkeypatch, names, [in_slurm("peer")], is_final=True)


@pytest.mark.parametrize("name", ["kube.other-site.example", "dead.other-site.example"])
def test_a_full_name_that_no_inventory_has_is_not_shortened(monkeypatch, name):
    with pytest.raises(FleetError) as refusal:
        locate(monkeypatch, [name], [in_slurm("peer", dead=None)], is_final=True)
    assert refusal.value.conditions[0].reason == Reason.NOT_FOUND


@pytest.mark.parametrize("newer_reason", ["", "Xid 48"])
def test_a_release_in_slurm_lifts_only_the_quarantine_that_it_has_checked(node, monkeypatch, newer_reason):
    def inspect(*_arguments, **_options):
        if newer_reason:
            slurm.quarantine("n", node.read(), "bob", newer_reason)
        return {"gpus": 8, "driver": "580.1", "has_driver": True}

    def ask(order):
        module = SimpleNamespace(params={"order": order, "nvml_binding": ""}, check_mode=False)
        return slurm_quarantine.run_slurm_quarantine(module)

    monkeypatch.setattr(slurm_quarantine, "inspect", inspect)
    monkeypatch.setattr(slurm_quarantine, "_forget_unfinished_work", lambda: None)
    slurm.quarantine("n", node.read(), "alice", "Xid 79")
    result = release_in_slurm(ask, SlurmRelease(host="n", node="n"), check_mode=False)

    assert (result.has_failed, result.changed) == (bool(newer_reason), not newer_reason)
    assert (node.read()["quarantine"] or {}).get("reason", "") == newer_reason


def test_a_host_that_cannot_be_checked_is_not_released(monkeypatch):
    with pytest.raises(FleetError) as refusal:
        locate(monkeypatch, ["dead"], [in_slurm("peer", dead={"by": "alice"})], "released")
    assert refusal.value.conditions[0].reason == Reason.HOST_UNREACHABLE


def test_the_playbook_takes_names_as_a_list_or_as_text():
    for nodes in ("a, b\r\na", ["a", "b"]):
        assert read_quarantine({"nodes": nodes, "state": "", "drain": ""}, None)["nodes"] == ["a", "b"]


@pytest.mark.parametrize(
    "mistake", [{"nodes": " "}, {"nodes": None}, {"state": "release"}, {"drain": "maybe"}], ids=str
)
def test_the_playbook_refuses_what_it_cannot_read(mistake):
    with pytest.raises(FleetError, match=f"quarantine_{next(iter(mistake))}"):
        read_quarantine({"nodes": "a", "state": "", "drain": ""} | mistake, "")
