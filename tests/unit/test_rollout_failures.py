"""These tests check, on the model of a fleet, that a bad driver stops a rollout and can be rolled back."""

import pytest

from plugins.module_utils._engine.conditions import Progress, Reason
from plugins.module_utils._rollout.gpu_rollout.failures import justifies_rollback

from .rollout_helpers import (
    SKIP,
    conditions,
    cordoned,
    crash,
    edit,
    fail_next_node,
    fleet,
    status,
    two_pools,
    upgrade_until,
)
from .upgrade_runs import operator, playbook, read, reconcile, settle
from .upgrade_world import CLIQUE


@pytest.mark.parametrize("topology_key", ["", CLIQUE])
def test_one_driver_is_replaced_until_one_has_succeeded(topology_key):
    world = fleet(4, "bad", maxParallelUpgrades=0, topologyKey=topology_key)
    for name in ("n0", "n1"):
        world.patch(name, {"metadata": {"labels": {CLIQUE: "x"}}})
    for name in ("n1", "n2", "n3"):
        world.add_pod(name, "job", (), "ready")

    settle(world, rounds=25)

    assert (world.restarts, status(world)["phase"]) == (["n0"], "Halted")
    assert cordoned(world) == ({"n0", "n1"} if topology_key else {"n0"})
    assert len(world.pods_on("n1", "job")) == 1


def test_the_rest_go_together_after_the_first():
    world = fleet(4, maxParallelUpgrades=0)
    upgrade_until(world, 1)
    settle(world, rounds=1)
    assert cordoned(world) == {"n1", "n2", "n3"}


def test_first_node_that_cannot_be_drained_makes_way_for_another():
    world = fleet(2, maxParallelUpgrades=2, podDeletion={"timeoutSeconds": 5})
    world.add_pod("n0", "job", ("protected",), "ready")
    reconcile(world, playbook(order=["n0"]))
    settle(world, rounds=30)
    assert (world.restarts, cordoned(world)) == (["n1"], {"n0"})


def test_node_that_vanishes_in_mid_upgrade_halts_even_if_its_name_comes_back():
    world = fleet(3)
    settle(world, until=lambda: world.restarts)
    world.delete_node("n0")
    world.add_node("n0", has_pods=False)
    reconcile(world)
    settle(world, rounds=15)

    assert (world.restarts, status(world)["phase"], status(world)["upgraded"]) == (["n0"], "Halted", 0)
    assert world.pods_on("n0", "driver")[0].traits[0] == "1"
    assert conditions(world)[Reason.UPGRADE_FAILED].nodes == ("n0",)


def test_node_that_loses_its_old_driver_before_the_drain_is_no_success():
    world = fleet(3, "bad", maxParallelUpgrades=0)
    settle(world, until=lambda: cordoned(world))
    world.pods_on("n0", "driver")[0].phase = "stopping"
    for _ in range(3):
        reconcile(world)
    settle(world, rounds=15)
    assert (cordoned(world), status(world)["phase"], status(world)["upgraded"]) == ({"n0"}, "Halted", 0)


def test_upgraded_node_that_goes_down_holds_the_rest_and_halts_them_if_it_is_replaced():
    world = fleet(3)
    upgrade_until(world, 1)
    world.set_ready("n0", False)
    settle(world, rounds=3)
    assert (cordoned(world), conditions(world).keys()) == (set(), {Reason.UPGRADED_NODE_UNHEALTHY})

    world.delete_node("n0")
    settle(world, rounds=3)
    (rollout,) = read(world).rollouts
    assert (cordoned(world), rollout.status.phase) == (set(), "Halted")
    assert not justifies_rollback(rollout, rollout.status.failures)


def test_manual_upgrade_retries_a_failed_node_whose_pod_was_deleted():
    world = fleet(2)
    reconcile(world)
    fail_next_node(world)
    world.pods_on("n0", "driver")[0].phase = "stopping"
    settle(world, rounds=10)
    assert (world.pods_on("n0", "driver")[0].traits[0], status(world)["phase"]) == ("1", "Halted")

    reconcile(world, playbook())
    settle(world)
    assert (world.restarts, status(world)["phase"]) == (["n0", "n0", "n1"], "Complete")


@pytest.mark.parametrize("remedy", ["skip it", "clear the list"])
def test_canary_that_cannot_start_need_not_hold_the_rest_for_ever(remedy):
    world = fleet(2)
    world.set_ready("n0", False)
    reconcile(world, playbook(canary=["n0"]))
    settle(world, rounds=10)
    assert world.restarts == []
    if remedy == "skip it":
        world.patch("n0", SKIP)
    reconcile(world, playbook(canary=None if remedy == "skip it" else []))
    settle(world, rounds=15)
    assert world.restarts == ["n1"]


def test_setting_back_after_a_third_version_reaches_the_nodes_of_both():
    world = fleet(5)
    upgrade_until(world, 2)
    crash(world, "n1")
    reconcile(world)
    for version in ("bad", "1"):
        edit(world, version)
        settle(world, rounds=25)
    assert {world.pods_on(name, "driver")[0].traits[0] for name in world.nodes} == {"1"}
    assert set(world.restarts) == {"n0", "n1"}


def test_failed_node_gets_back_to_a_driver_whose_own_rollout_was_aborted():
    world = fleet(4)
    upgrade_until(world, 3)
    reconcile(world, playbook(state="aborted"))
    for version in ("bad", "2"):
        edit(world, version)
        settle(world, rounds=25)
    assert (cordoned(world), status(world)["phase"]) == (set(), "Complete")


@pytest.mark.parametrize("remedy", ["validates", "is skipped"])
def test_node_that_failed_before_it_validated_stops_counting(remedy):
    world = fleet(2)
    reconcile(world)
    fail_next_node(world)
    if remedy == "validates":
        world.pods_on("n0", "driver")[0].phase = "ready"
    else:
        world.patch("n0", SKIP)
    settle(world, rounds=25)
    assert (world.restarts, status(world)["phase"], status(world).get("failures")) == (["n0", "n1"], "Complete", None)


@pytest.mark.parametrize("role", ["driver", "validator"])
def test_late_failure_halts_and_counts_even_when_it_heals(role):
    world = fleet(3)
    upgrade_until(world, 1)
    world.add_pod("n0", "validator", (), "ready")
    del world.pods[world.pods_on("n0", "validator")[0].uid]
    crash(world, "n0", role)
    reconcile(world)
    world.pods_on("n0", role)[0].phase = "ready"
    settle(world, rounds=10)

    assert (world.restarts, status(world)["phase"]) == (["n0"], "Halted")
    assert conditions(world)[Reason.UPGRADE_FAILED].nodes == ("n0",)


def test_no_node_starts_while_an_upgraded_driver_restarts():
    world = fleet(2)
    upgrade_until(world, 1)
    world.pods_on("n0", "driver")[0].phase = "starting"
    reconcile(world)
    assert (cordoned(world), conditions(world)[Reason.UPGRADED_NODE_UNHEALTHY].progress) == (set(), Progress.WAITING)
    settle(world)
    assert status(world)["phase"] == "Complete"


@pytest.mark.parametrize(
    ("crashed", "phase", "starts"),
    [("n0 n4", "Progressing", True), ("n0 n1 n4", "Halted", False), ("n0 n1 n2 n3 n4", "Progressing", False)],
)
def test_fault_that_untouched_nodes_have_too_is_not_blamed_on_the_change(crashed, phase, starts):
    world = fleet(5)
    upgrade_until(world, 2)
    for name in crashed.split():
        crash(world, name)
    reconcile(world)
    assert (status(world)["phase"], bool(cordoned(world))) == (phase, starts)


@pytest.mark.parametrize(("limit", "tolerated"), [(1, 1), ("39%", 1), ("40%", 2)])
def test_max_failures_tolerates_so_many_and_they_hold_no_slot(limit, tolerated):
    world = fleet(5, maxFailures=limit)
    upgrade_until(world, 1)
    for _ in range(tolerated):
        fail_next_node(world)
        assert status(world)["phase"] != "Halted"
    fail_next_node(world)
    assert (status(world)["phase"], len(cordoned(world))) == ("Halted", tolerated + 1)


@pytest.mark.parametrize("case", ["first node", "only success", "canary"])
def test_max_failures_tolerates_nothing_without_a_success_nor_a_canary(case):
    world = fleet(3, maxFailures=3)
    reconcile(world, playbook(canary=["n0", "n1"] if case == "canary" else []))
    if case != "first node":
        upgrade_until(world, 1)
    if case == "only success":
        crash(world, "n0")
        reconcile(world)
    else:
        fail_next_node(world)
    assert status(world)["phase"] == "Halted"


def test_running_accepts_failures_only_on_a_halted_rollout_and_changes_nothing_else():
    world = fleet(3)
    reconcile(world, playbook(node_selector="index!=2"))
    settle(world, until=lambda: world.restarts)
    reconcile(world, playbook(state="paused"))
    fail_next_node(world)
    assert status(world)["phase"] == "Paused"

    reconcile(world, playbook(state="running"))
    assert status(world)["phase"] == "Halted"
    reconcile(world, playbook(state="running"))
    settle(world, rounds=25)

    assert (world.restarts, cordoned(world), status(world)["phase"]) == (["n0", "n1"], {"n0"}, "Complete")
    assert operator(read(world)).is_ready


def test_setting_the_spec_back_recovers_failed_nodes_first_and_spares_those_that_never_changed():
    world = fleet(4)
    world.pods_on("n3", "driver")[0].traits = ("0", world.wanted_driver("n3")[1])
    upgrade_until(world, 2)
    crash(world, "n1")
    reconcile(world)
    edit(world, "1")
    reconcile(world, playbook())
    settle(world)

    assert world.restarts == ["n0", "n1", "n1", "n0"]
    assert conditions(world)[Reason.OUT_OF_SCOPE].nodes == ("n3",)
    reconcile(world, playbook())
    settle(world)
    assert world.restarts[4:] == ["n3"]


def test_failed_canary_halts_the_other_pools_even_after_its_own_is_set_back():
    world = two_pools("bad")
    settle(world, rounds=15)
    edit(world, "1")
    settle(world, rounds=25)
    assert (world.restarts, cordoned(world)) == (["n0", "n0"], set())
    assert world.rollouts["b-1"]["status"]["phase"] == "Halted"


def test_canary_that_failed_with_an_earlier_driver_halts_no_later_rollout():
    world = two_pools("bad")
    settle(world, rounds=15)
    for pool in world.pools.values():
        pool.version, pool.generation = "3", 2
    reconcile(world, playbook(canary=["n0"]))
    settle(world)
    assert (world.restarts, cordoned(world)) == (["n0", "n0", "other"], set())
