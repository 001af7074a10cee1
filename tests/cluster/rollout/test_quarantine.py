"""These tests quarantine and release nodes of a real cluster."""

import json

import pytest

from plugins.module_utils._fleet.quarantine import QUARANTINE_LABEL, quarantine_of
from plugins.module_utils._k8s.views import Node
from plugins.module_utils._rollout.checks import gpus

from ...lab.api import eventually
from ...lab.machines import change_machine, reboot
from ..support import DRIVER, condition_of, cordoned, drivers, reasons_of
from .upgrades import NEW, OLD, phases, spec

pytestmark = pytest.mark.usefixtures("no_grace_periods")
NCCL = {"name": "nccl", "podSpec": {"containers": [{"name": "nccl", "image": "nccl-tests"}]}}


def test_the_playbook_previews_refuses_a_misspelt_name_and_drains(install, lab, api, playbook, node):
    install(2)
    trainer = lab.add_trainer("trainer", "gpu-0")
    variables = {"quarantine_reason": 'it\'s "{{ 7 * 7 }}"\n$HOME', "quarantine_drain": True}
    quarantine = ("gpufleet.nvidia.quarantine", "-e", json.dumps(variables), "-e")

    assert "gpu-l" in playbook(*quarantine, "quarantine_nodes=gpu-0,gpu-l", fails=True)
    assert node(name="gpu-0", state="quarantined", drain=True, check=True)["impact"]["evictions"] == [trainer]
    assert cordoned(api) == set()

    invalid = {"driver": {"upgradePolicy": {"windows": ["02:00-06:00 Mars/Base"]}}}
    api.patch("ClusterPolicy", "cluster-policy", {"spec": invalid})
    assert trainer in playbook(*quarantine, "quarantine_nodes=gpu-0,gpu-1")
    record = quarantine_of(Node(api.get("Node", "gpu-0")))
    assert (record.by, record.reason) == ("gpufleet", 'it\'s "{{ 7 * 7 }}" $HOME')
    assert cordoned(api) == set(api.names("Node", labels=QUARANTINE_LABEL)) == {"gpu-0", "gpu-1"}
    with lab.audit() as requests:
        node(name="gpu-0", state="quarantined", reason=variables["quarantine_reason"], drain=True)
    assert not requests.writes


def test_nothing_but_a_release_that_passes_returns_it(lab, api, policy, upgrade, node, monkeypatch):
    monkeypatch.setattr(gpus, "SETTLE_SECONDS", 1)
    rules = {"autoUpgrade": False, "maxUnavailable": 1}
    lab.add_gpu_nodes(2)
    policy(spec=spec(OLD, **rules), wait=True)
    node(name="gpu-0", state="quarantined", reason="Xid 79")
    api.patch("Node", "gpu-0", {"spec": {"unschedulable": None}})
    policy()
    # Without our annotation, NVIDIA's driver manager would uncordon the node now.
    change_machine(api, "gpu-0", gpus=7)
    reboot(api, "gpu-0")

    policy(spec=spec(NEW, **rules))
    assert condition_of(upgrade(), "Quarantined")["nodes"] == ["gpu-0"]
    assert (cordoned(api), phases(api), drivers(api)["gpu-0"]) == (
        {"gpu-0"},
        {"driver-1": "Complete"},
        f"{OLD}-ubuntu24.04",
    )

    eventually(lambda: api.get("Node", "gpu-0")["status"]["allocatable"]["nvidia.com/gpu"] == "7")
    assert "had 8" in node.fails("Quarantined", name="gpu-0", state="released")["msg"]
    assert (cordoned(api), reasons_of(upgrade())) == ({"gpu-0"}, {"Quarantined"})
    previewed = node(name="gpu-0", state="released", check=True)
    assert ("had 8" in str(previewed["warnings"]), "device-plugin" in str(previewed["summary"])) == (True, True)

    change_machine(api, "gpu-0", gpus=8)
    policy(spec=spec(NEW, **rules, healthChecks=[NCCL]))
    driver_pods = lab.pods(DRIVER)
    node(name="gpu-0", state="released")
    assert (cordoned(api), drivers(api)["gpu-0"], lab.pods(DRIVER)) == (set(), f"{NEW}-ubuntu24.04", driver_pods)
    again = node(name="gpu-0", state="released")
    assert (again["changed"], again["summary"]) == (False, ["gpu-0 is not quarantined"])

    node(name="gpu-1", state="quarantined")
    assert any("gpu-1" in warning for warning in policy(state="absent")["warnings"])
    assert cordoned(api) == {"gpu-1"}


def test_an_upgrade_keeps_the_plugins_mark_on_a_sick_node_and_succeeds(install, api, policy, upgrade):
    install(2)
    change_machine(api, "gpu-0", xid=48)
    eventually(lambda: api.get("Node", "gpu-0")["status"]["allocatable"]["nvidia.com/gpu"] == "7")
    previewed = policy(spec=spec(NEW), check=True)
    policy(spec=spec(NEW))
    result = upgrade()

    assert [condition_of(outcome, "GpuFault")["nodes"] for outcome in (previewed, result)] == [["gpu-0"]] * 2
    assert previewed["impact"]["upgrades"] == result["impact"]["upgrades"] == ["gpu-1"]
    assert drivers(api) == {"gpu-0": f"{OLD}-ubuntu24.04", "gpu-1": f"{NEW}-ubuntu24.04"}
    assert api.get("Node", "gpu-0")["status"]["allocatable"]["nvidia.com/gpu"] == "7"

    # A new plugin would clear the mark, so its preview names the node and the Xid.
    warnings = policy(spec={**spec(NEW), "devicePlugin": {"version": "v0.19.3"}}, check=True)["warnings"]
    assert [warning for warning in warnings if "gpu-0" in warning and "Xid 48" in warning]
