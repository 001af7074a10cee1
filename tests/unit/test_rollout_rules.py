"""These tests check single rules of a GPURollout on the model of a fleet."""

from datetime import timedelta

import pytest

from plugins.module_utils._engine.conditions import Progress, Reason
from plugins.module_utils._rollout.gpu_rollout.estimate import estimate_end
from plugins.module_utils._rollout.gpu_rollout.failures import justifies_rollback
from plugins.module_utils._rollout.gpu_rollout.lifecycle import FINISHED_ROLLOUTS_KEPT

from .upgrade_runs import operator, playbook, policy, read, reconcile, settle
from .upgrade_world import CLIQUE, Pool, World

SKIP = {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade.skip": "true"}}}
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def fleet(count, version="2", **rules):
    world = World({"a": Pool(policy(**{"maxUnavailable": "100%", **rules}), version)}, bad_versions={"bad"})
    for index in range(count):
        world.add_node(f"n{index}", labels={"index": str(index)})
    world.now += timedelta(seconds=1)
    return world


def edit(world, version):
    pool = world.pools["a"]
    pool.version, pool.generation = version, pool.generation + 1


def status(world):
    return [*world.rollouts.values()][-1]["status"]


def cordoned(world):
    return set(filter(world.is_cordoned, world.nodes))


def conditions(world):
    return {condition.reason: condition for condition in operator(read(world)).conditions}


def upgrade_until(world, upgraded):
    """Stop before the run that would see the last of these nodes back in service, and start the next."""
    settle(world, until=lambda: len(world.restarts) == upgraded and not cordoned(world) - world.failed)


def crash(world, name, role="driver"):
    world.now += timedelta(seconds=1)
    world.pods_on(name, role)[0].phase = "failing"


def fail_next_node(world):
    world.bad_versions.add("2")
    failures = len(status(world).get("failures", []))
    settle(world, until=lambda: len(status(world).get("failures", [])) > failures)
    world.bad_versions.discard("2")


@pytest.mark.parametrize("topology_key", ["", CLIQUE])
def test_one_driver_is_replaced_until_one_has_succeeded(topology_key):
    world = fleet(4, "bad", maxParallelUpgrades=0, topologyKey=topology_key)
    for name in ("n0", "n1"):
        world.patch(name, {"metadata": {"labels": {CLIQUE: "x"}}})
    world.add_pod("n1", "job", (), "ready")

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


def two_pools(version, **rules):
    world = fleet(1, version, **rules)
    world.pools["b"] = Pool(world.pools["a"].policy, version)
    world.add_node("other", "b")
    world.now += timedelta(seconds=1)
    reconcile(world, playbook(canary=["n0"]))
    return world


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


@pytest.mark.parametrize(
    "mark",
    [
        {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}},
        {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}},
        {"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "2030-01-01T00:00:00Z"}}},
    ],
)
def test_node_that_another_tool_has_taken_is_passed_over(mark):
    world = fleet(2)
    world.patch("n0", mark)
    reconcile(world, playbook(order=["n0", "n1"]))
    settle(world)
    hold = conditions(world)[Reason.NODE_PASSED_OVER]
    assert (world.restarts, hold.progress) == (["n1"], Progress.HELD)
    assert status(world)["message"] == hold.headline


def test_only_the_autoscaler_annotations_that_we_set_are_removed():
    world = fleet(1)
    theirs = {DO_NOT_DISRUPT: "true", "cluster-autoscaler.kubernetes.io/scale-down-disabled": "false"}
    world.patch("n0", {"metadata": {"annotations": theirs}})
    settle(world, until=lambda: cordoned(world))
    assert {world.nodes["n0"].annotations[key] for key in theirs} == {"true"}
    settle(world)
    assert world.nodes["n0"].annotations == theirs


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
