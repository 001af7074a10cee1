"""These tests check single rules of a node's upgrade on the model of a fleet."""

import pytest

from plugins.module_utils._engine.conditions import Progress, Reason

from .upgrade_runs import gpu_node, operator, policy, read, reconcile, settle
from .upgrade_world import STATE, Pool, World


@pytest.mark.parametrize("outage", ["cordoned", "NotReady"])
def test_node_that_somebody_else_took_out_uses_up_the_budget(outage):
    world = World({"a": Pool(policy(maxUnavailable=1), version="2")})
    world.add_node("a", cordoned=outage == "cordoned")
    world.add_node("b")
    world.set_ready("a", outage == "cordoned")
    world.pods_on("a", "driver")[0].traits = world.wanted_driver("a")

    reconcile(world)
    plan = operator(read(world))

    (condition,) = plan.conditions
    assert (plan.steps, condition.nodes) == ([], ("b",))
    assert (condition.reason, condition.progress) == (Reason.MAX_UNAVAILABLE, Progress.UNCERTAIN)
    assert f"a ({outage})" in condition.message


def test_idle_nodes_go_first_and_blocked_ones_last():
    world = World({"a": Pool(policy(), version="2")})
    for name, jobs in {"blocked": [("protected",)], "busy": [()], "idle": []}.items():
        world.add_node(name)
        for traits in jobs:
            world.add_pod(name, "job", traits, "ready")

    settle(world, rounds=40)

    assert world.restarts == ["idle", "busy"]


def test_failure_spares_the_jobs_of_a_node_that_had_already_started():
    rules = policy(
        maxParallelUpgrades=2, maxUnavailable=2, waitForCompletion={"podSelector": "role=job", "timeoutSeconds": 30}
    )
    world = World({"a": Pool(rules, version="2")})
    for name in ("busy", "first", "idle"):
        world.add_node(name)
    world.add_pod("busy", "job", (), "ready")
    settle(world, until=lambda: world.is_cordoned("busy"))

    world.bad_versions.add("2")
    settle(world, rounds=40)
    assert (world.restarts, world.is_cordoned("busy")) == (["first", "idle"], True)
    assert len(world.pods_on("busy", "job")) == 1

    world.pools["a"].version = "1"
    settle(world)
    assert (world.restarts, world.is_cordoned("busy")) == (["first", "idle", "idle", "first"], False)
    assert len(world.pods_on("busy", "job")) == 1


def test_skip_label_frees_the_slot_of_a_failed_node_and_uncordons_a_blocked_one():
    world = World({"a": Pool(policy(maxParallelUpgrades=2, maxUnavailable=3), version="bad")}, bad_versions={"bad"})
    for name in ("blocked", "broken"):
        world.add_node(name)
    world.add_pod("blocked", "job", ("bare",), "ready")
    settle(world, rounds=15)
    world.add_node("next")
    settle(world, rounds=5)
    assert not world.is_cordoned("next")

    for name in ("blocked", "broken"):
        world.patch(name, {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade.skip": "true"}}})
    settle(world, rounds=15)

    assert (world.restarts, world.is_cordoned("blocked")) == (["broken", "next"], False)


def test_state_label_that_was_reset_by_hand_leaves_no_cordon_behind():
    world = World({"a": Pool(policy(), version="2")})
    world.add_node("a")
    settle(world, rounds=2)
    assert world.is_cordoned("a")

    world.patch(
        "a", {"metadata": {"labels": {STATE: "upgrade-required"}, "annotations": {"gpufleet.nvidia/upgrade": "?"}}}
    )
    settle(world)

    assert (world.restarts, world.is_cordoned("a")) == (["a"], False)


def test_requested_upgrade_runs_once():
    world = World({"a": Pool(policy())})
    world.add_node("a")
    world.patch("a", {"metadata": {"annotations": {"nvidia.com/gpu-driver-upgrade-requested": "true"}}})

    settle(world)

    assert (world.restarts, world.labels("a")[STATE]) == (["a"], "upgrade-done")


def test_preview_warns_that_an_eviction_can_end_a_job():
    world = World({"a": Pool(policy(), version="2")})
    world.add_node("a")
    world.add_pod("a", "job")
    assert "backoffLimit" in operator(read(world)).warnings[0]


def test_first_preview_already_says_that_nothing_could_start():
    world = World({"a": Pool(policy(maxUnavailable=0), version="2")})
    world.add_node("a")

    plan = operator(read(world))

    (condition,) = plan.conditions
    assert (condition.nodes, condition.reason, condition.progress) == (("a",), Reason.MAX_UNAVAILABLE, Progress.STALLED)


def test_drivers_own_manager_is_kept_from_lifting_the_cordon():
    world = World({"a": Pool(policy(autoUpgrade=False, podDeletion={"timeoutSeconds": 10**12}), version="2")})
    world.add_node("a")
    world.add_pod("a", "job", ("protected",), "ready")

    settle(world, rounds=4)

    assert world.nodes["a"]["metadata"]["annotations"]["nvidia.com/gpu-driver-upgrade-enabled"] == "true"


def test_failed_node_that_is_drained_for_inspection_still_halts_its_pool():
    world = World({"a": Pool(policy(maxParallelUpgrades=2, maxUnavailable=2), version="bad")}, bad_versions={"bad"})
    world.add_node("broken")
    settle(world, rounds=10)
    world.add_node("next")

    for _ in range(5):
        for planner in (gpu_node("broken", "drained"), operator):
            reconcile(world, planner)

    assert (world.labels("broken")[STATE], world.is_cordoned("next")) == ("node-maintenance-required", False)


def test_restarts_from_earlier_reboots_do_not_fail_a_returning_node():
    world = World({"a": Pool(policy())})
    world.add_node("a")
    for state in ("drained",) * 3 + ("serving",):
        reconcile(world, gpu_node("a", state))
    (driver,) = world.pods_on("a", "driver")
    driver.phase, driver.restarts = "starting", 3

    for _ in range(3):
        reconcile(world, gpu_node("a", "serving"))

    assert world.labels("a")[STATE] == "pod-restart-required"


def test_run_that_fell_behind_deletes_no_driver_under_a_new_job():
    world = World({"a": Pool(policy(), version="2")})
    world.add_node("a")
    for _ in range(3):
        reconcile(world)
    (late_deletion,) = operator(read(world)).steps

    world.pools["a"].version = "1"
    settle(world)
    world.add_pod("a", "job")

    assert (late_deletion.verb, world.write(late_deletion)) == ("delete", False)
