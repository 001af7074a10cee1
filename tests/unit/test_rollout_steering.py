"""These tests check, on the model of a fleet, how waves, windows, scopes and states steer a rollout."""

from datetime import timedelta

from plugins.module_utils._engine.conditions import Progress, Reason
from plugins.module_utils._rollout.gpu_rollout.estimate import estimate_end
from plugins.module_utils._rollout.gpu_rollout.lifecycle import FINISHED_ROLLOUTS_KEPT

from .rollout_helpers import (
    conditions,
    cordoned,
    edit,
    fleet,
    status,
    two_pools,
    upgrade_until,
)
from .upgrade_runs import operator, playbook, read, reconcile, settle


def test_waves_soak_and_the_soak_starts_again_after_a_restart():
    world = fleet(10, maxParallelUpgrades=0, waves=[1, "40%"], soak="1h")
    for upgraded in (1, 4):
        upgrade_until(world, upgraded)
        reconcile(world)
        world.now += timedelta(minutes=59)
        (driver,) = world.pods_on("n0", "driver")
        driver.phase, driver.created_at = "starting", world.now
        settle(world, rounds=2)
        world.now += timedelta(minutes=59)
        settle(world, rounds=1)
        assert (len(world.restarts), cordoned(world), status(world)["phase"]) == (upgraded, set(), "Soaking")
        assert conditions(world)[Reason.SOAKING].progress == Progress.WAITING
        (world.now,) = operator(read(world)).requeue_at
    settle(world, rounds=1)
    assert len(cordoned(world)) == 6


def test_other_pools_wait_for_the_soak_of_the_canary():
    world = two_pools("2", soak="1h")
    settle(world, rounds=25)
    assert (world.restarts, conditions(world)[Reason.SOAKING].nodes) == (["n0"], ("other",))
    world.now += timedelta(hours=1)
    settle(world)
    assert world.restarts == ["n0", "other"]


def test_resuming_one_pool_leaves_the_abort_of_another():
    world = two_pools("2")
    world.patch_rollout("b-1", {"spec": {"state": "aborted"}})
    for state in ("paused", "running"):
        reconcile(world, playbook(state=state))
    assert [rollout["spec"]["state"] for rollout in world.rollouts.values()] == ["running", "aborted"]
    reconcile(world, playbook(state="running"))
    assert world.rollouts["b-1"]["spec"]["state"] == "running"


def test_soak_without_waves_follows_the_first_node():
    world = fleet(3, soak="1h")
    settle(world, rounds=20)
    assert (world.restarts, status(world)["phase"]) == (["n0"], "Soaking")


def test_node_finishes_after_its_window_closes_and_the_rest_wake_when_it_opens():
    world = fleet(2, windows=["Tue 00:00-00:01 UTC"], freezes=["2030-01-08"])
    settle(world, until=lambda: cordoned(world))
    world.now += timedelta(minutes=1)
    settle(world)

    plan = operator(read(world))
    assert (world.restarts, cordoned(world), plan.is_ready, status(world)["phase"]) == (["n0"], set(), True, "Pending")
    assert [(hold.reason, hold.nodes) for hold in plan.holds] == [(Reason.OUTSIDE_WINDOW, ("n1",))]
    assert [f"{moment:%F %R}" for moment in plan.requeue_at] == ["2030-01-15 00:00"]
    world.now += timedelta(days=7, minutes=-1)
    assert conditions(world).keys() == {Reason.FROZEN}

    reconcile(world, playbook({"windows": [], "freezes": []}))
    settle(world)
    assert world.restarts == ["n0", "n1"]


def test_abort_returns_untouched_nodes_finishes_the_others_and_lasts_until_a_manual_upgrade():
    world = fleet(4, maxParallelUpgrades=2)
    for name in ("n2", "n3"):
        world.add_pod(name, "job", ("protected",), "ready")
    settle(world, until=lambda: len(world.restarts) == 2)
    assert cordoned(world) == {"n1", "n2"}

    reconcile(world, playbook(state="aborted"))
    settle(world)
    assert (world.restarts, cordoned(world), status(world)["phase"]) == (["n0", "n1"], set(), "Aborted")

    for version in ("1", "2"):
        edit(world, version)
        settle(world)
    assert conditions(world)[Reason.ROLLOUT_ABORTED].nodes == tuple(world.nodes)
    reconcile(world, playbook())
    settle(world, rounds=2)
    assert status(world)["phase"] == "Progressing"


def test_scope_lasts_until_a_wider_upgrade_or_a_new_target():
    world = fleet(3)
    reconcile(world, playbook(node_selector="index=0"))
    settle(world)
    assert (world.restarts, status(world)["phase"], status(world)["outOfScope"]) == (["n0"], "Complete", 2)
    reconcile(world, playbook(node_selector="index!=2"))
    settle(world)
    assert world.restarts == ["n0", "n1"]
    edit(world, "3")
    settle(world)
    assert sorted(world.restarts[2:]) == ["n0", "n1", "n2"]


def test_rollout_that_is_stored_ahead_of_its_spec_is_kept_and_old_ones_are_pruned():
    world = fleet(1)
    for version in range(3, FINISHED_ROLLOUTS_KEPT + 5):
        edit(world, str(version))
        settle(world)
    assert len(world.rollouts) == FINISHED_ROLLOUTS_KEPT

    stored = world.pools["a"].version, world.pools["a"].generation
    edit(world, "ahead")
    reconcile(world, playbook(state="paused"))
    world.pools["a"].version, world.pools["a"].generation = stored
    settle(world)
    assert (status(world)["phase"], status(world).get("finishedAt")) == ("Paused", None)


def test_rollout_that_cannot_be_read_starts_no_node_and_keeps_what_its_author_wrote():
    world = fleet(1)
    reconcile(world)
    overrides = {"windows": ["Sat 02:00-06:00 Europe/Atlantis"]}
    world.patch_rollout("a-1", {"spec": {"overrides": overrides}})
    settle(world)
    assert (cordoned(world), conditions(world).keys()) == (set(), {Reason.INVALID_STORED_SPEC})
    assert world.rollouts["a-1"]["spec"]["overrides"] == overrides


def test_estimate_goes_through_the_waves_the_soak_and_the_windows():
    world = fleet(6, maxParallelUpgrades=2, waves=[1, 3], soak="1h")
    reconcile(world)
    assert estimate_end(read(world).rollouts[0], world.pools["a"].policy, world.now) is None
    upgrade_until(world, 1)
    reconcile(world)
    rollout, rules = read(world).rollouts[0].with_status(node_seconds=600), world.pools["a"].policy

    assert estimate_end(rollout, rules, world.now) == world.now + timedelta(hours=2, minutes=30, seconds=1)
    nightly = rules.model_copy(update={"windows": ["00:00-02:00 UTC"]})
    assert f"{estimate_end(rollout, nightly, world.now):%F %R}" == "2030-01-02 00:20"
