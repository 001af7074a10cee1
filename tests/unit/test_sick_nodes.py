"""These tests upgrade a model of a fleet in which a node has a fatal GPU fault, and is not quarantined."""

import pytest

from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._rollout.record import REQUESTED_ANNOTATION

from .job_world import Job
from .rollout_helpers import conditions, cordoned, edit, fail_next_node, fleet, job_fleet, status, upgrade_until
from .test_quarantine import released, versions
from .upgrade_runs import finish, operator, playbook, preview, quarantine, read, reconcile, settle

REQUEST = {"metadata": {"annotations": {REQUESTED_ANNOTATION: "true"}}}


def make_sick(world, name):
    fault = {"type": "GpuMemWatch", "status": "True", "message": "ErrorCode:DBE Recommended Action=COMPONENT_RESET;"}
    world.patch(name, {"status": {"conditions": [{"type": "Ready", "status": "True"}, fault]}})


def test_it_is_held_and_named_until_it_is_repaired():
    world = fleet(3, maxUnavailable=1)
    job = world.add_pod("n0", "job", phase="ready")
    make_sick(world, "n0")
    obstacles = {row["name"]: row["obstacle"] for row in preview(world)["nodes"] if not row["end"]}
    plan = finish(world, playbook())

    assert (versions(world), cordoned(world), job.phase, plan.is_ready) == (["1", "2", "2"], set(), "ready", True)
    (hold,) = plan.holds
    assert (hold.reason, hold.nodes, obstacles) == (Reason.GPU_FAULT, ("n0",), {"n0": hold.explanation})
    assert "quarantine_nodes=n0" in hold.remediation

    world.set_ready("n0", True)
    settle(world)
    assert (versions(world), status(world)["progress"]) == (["2"] * 3, "3/3")


def test_a_node_that_falls_sick_after_its_cordon_is_given_back():
    world = fleet(1)
    job = world.add_pod("n0", "job", phase="ready")
    settle(world, until=lambda: cordoned(world))
    make_sick(world, "n0")
    settle(world)

    assert (world.restarts, cordoned(world), job.phase, status(world).get("sickNodes")) == ([], set(), "ready", None)


def test_its_job_is_not_evicted_for_another_node():
    world = job_fleet(3)
    job = world.submit(Job("train", size=2), ["n0", "n1"])
    make_sick(world, "n0")
    world.run()

    assert (job.interruptions, versions(world)) == ([], ["1", "1", "2"])
    assert conditions(world)[Reason.JOB_ON_SICK_NODE].nodes == ("n1",)


def test_a_quarantine_and_a_release_upgrade_it():
    world = fleet(2)
    make_sick(world, "n0")
    settle(world)
    finish(world, quarantine("n0"))

    assert (released(world, "n0"), versions(world)) == (set(), ["2", "2"])


def test_a_request_upgrades_it_with_a_warning_but_it_proves_no_driver():
    world = fleet(4, maxParallelUpgrades=0)
    make_sick(world, "n0")
    world.patch("n0", REQUEST)
    assert ["n0" in warning for warning in operator(read(world)).sticky_warnings] == [True]
    upgrade_until(world, 1)
    world.bad_versions.add("2")
    settle(world, 30)

    assert (world.restarts, status(world)["phase"]) == (["n0", "n1"], "Halted")


@pytest.mark.parametrize("outcome", ["fails", "is quarantined"])
def test_it_halts_nothing_after_its_requested_upgrade(outcome):
    world = fleet(3)
    make_sick(world, "n0")
    world.patch("n0", REQUEST)
    reconcile(world)
    if outcome == "fails":
        fail_next_node(world)
    else:
        upgrade_until(world, 1)
        finish(world, quarantine("n0", is_automatic=True))
    settle(world, 40)

    assert (world.restarts, cordoned(world), status(world)["phase"]) == (["n0", "n1", "n2"], {"n0"}, "Complete")


@pytest.mark.parametrize("version", ["2", "0"])
@pytest.mark.parametrize("upgraded", [2, 3])
def test_a_rollback_is_not_held_even_after_the_rollout_has_finished(version, upgraded):
    world = fleet(3, version)
    upgrade_until(world, upgraded)
    if upgraded == 3:
        settle(world)
    for name in world.restarts:
        make_sick(world, name)
    edit(world, "1")
    settle(world)

    assert (versions(world), cordoned(world), status(world)["upgraded"]) == (["1"] * 3, set(), upgraded)


def test_a_downgrade_is_not_held():
    world = fleet(1, "0")
    make_sick(world, "n0")
    settle(world)

    assert versions(world) == ["0"]
