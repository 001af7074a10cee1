"""These tests run quarantines beside upgrades, on the model of a fleet."""

from datetime import timedelta

import pytest

from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._rollout.gpu_rollout.failures import SUCCESSES_PER_AUTOMATIC_QUARANTINE
from plugins.module_utils._rollout.quarantine.isolation import preview_drain, warn_of_halts

from .job_world import Job
from .rollout_helpers import (
    SKIP,
    conditions,
    cordoned,
    crash,
    edit,
    fail_next_node,
    fleet,
    job_fleet,
    status,
    two_pools,
    upgrade_until,
)
from .upgrade_runs import finish, gpu_node, operator, playbook, preview, quarantine, read, reconcile, release, settle

UNCORDON = {"spec": {"unschedulable": None}}


def versions(world):
    return [world.pods_on(name, "driver")[0].traits[0] for name in world.nodes]


def started(world):
    return set(filter(world.is_in_progress, world.nodes))


def released(world, name, **findings):
    """Run one release, as its task does, and return the reasons for which it has failed."""
    reconcile(world, release(name, **findings))
    plan = finish(world, release(name, was_attempted=name in started(world), **findings))
    return {condition.reason for condition in plan.unready_conditions}


def test_an_upgrade_goes_round_it_completes_and_lists_it():
    world = fleet(4, maxUnavailable=1, waves=[1, "50%"])
    world.add_pod("n0", "job", phase="ready")
    finish(world, quarantine("n0"))
    plan = preview(world, canary=["n0"])
    reconcile(world, playbook(canary=["n0"], order=["n0", "n2"]))
    settle(world)

    assert [(node["name"], bool(node["end"])) for node in plan["nodes"]] == [("n1", True), ("n2", True), ("n3", True)]
    assert any("n0" in note for note in plan["notes"])
    assert (versions(world), cordoned(world), len(world.pods_on("n0", "job"))) == (["1", "2", "2", "2"], {"n0"}, 1)
    assert (status(world)["phase"], status(world)["progress"]) == ("Complete", "3/3")
    (held,) = conditions(world).values()
    assert (held.reason, held.nodes, held.is_hold) == (Reason.QUARANTINED, ("n0",), True)


@pytest.mark.parametrize(
    ("limit", "sick", "others_cordons", "at_once"),
    [(3, 0, 0, 3), (3, 1, 0, 2), (3, 3, 0, 1), (1, 2, 0, 1), (2, 1, 1, 1), (1, 1, 1, 0), (0, 1, 0, 0)],
)
def test_it_counts_as_unavailable_but_never_takes_the_last_place(limit, sick, others_cordons, at_once):
    world, most = fleet(8, maxUnavailable=limit, maxParallelUpgrades=0), 0
    for index in range(sick):
        finish(world, quarantine(f"n{index}"))
    if others_cordons:
        world.patch("n7", {"spec": {"unschedulable": True}, **SKIP})

    def count():
        nonlocal most
        most = max(most, len(started(world)))

    settle(world, until=count)
    assert most == at_once


@pytest.mark.parametrize("rounds", range(1, 9))
def test_a_quarantine_at_any_point_of_an_upgrade_frees_the_slot_and_the_release_finishes_it(rounds):
    world = fleet(2, maxUnavailable=1)
    settle(world, rounds)
    reconcile(world, quarantine("n0"))
    settle(world)
    # If it had got the driver by then, that is the rollout's first verdict.
    reconcile(world, playbook(state="running"))
    settle(world)
    assert (cordoned(world), started(world), versions(world)[1]) == ({"n0"}, set(), "2")

    assert released(world, "n0") == set()
    assert (cordoned(world), versions(world), world.restarts.count("n0")) == (set(), ["2", "2"], 1)
    assert not world.nodes["n0"].annotations


def test_a_driver_that_has_never_succeeded_stays_halted_until_its_failure_is_accepted():
    world = fleet(3, "bad")
    settle(world, 20)
    finish(world, quarantine("n0"))
    settle(world)
    assert (status(world)["phase"], world.restarts, started(world)) == ("Halted", ["n0"], set())

    reconcile(world, playbook(state="running"))
    settle(world, 20)
    assert (status(world)["phase"], world.restarts) == ("Halted", ["n0", "n1"])


@pytest.mark.parametrize(("is_automatic", "phase"), [(False, "Complete"), (True, "Halted")])
def test_only_a_persons_quarantine_ends_the_halt_of_a_driver_that_has_succeeded(is_automatic, phase):
    world = fleet(3)
    upgrade_until(world, 1)
    fail_next_node(world)
    finish(world, quarantine("n1", is_automatic=is_automatic))
    settle(world)

    assert (status(world)["phase"], cordoned(world)) == (phase, {"n1"})


def test_quarantines_do_not_excuse_more_failures_than_there_are_successes():
    world = fleet(4)
    upgrade_until(world, 1)
    for name in ("n1", "n2"):
        fail_next_node(world)
        finish(world, quarantine(name))
    settle(world)

    assert (status(world)["phase"], versions(world)[3]) == ("Halted", "1")


@pytest.mark.parametrize("is_automatic", [False, True])
@pytest.mark.parametrize("earlier_successes", [0, 3])
def test_a_driver_that_makes_each_node_sick_is_stopped(is_automatic, earlier_successes):
    world = fleet(12)

    def quarantine_upgraded_nodes():
        for name in set(world.restarts[earlier_successes:]) - started(world):
            reconcile(world, quarantine(name, is_automatic=is_automatic))

    settle(world, until=quarantine_upgraded_nodes)
    tolerated = 0 if is_automatic else earlier_successes
    assert (status(world)["phase"], len(world.restarts)) == ("Halted", earlier_successes + tolerated + 1)


@pytest.mark.parametrize("trouble", ["none", "hang", "crash", "drained"])
def test_the_quarantine_of_a_canary_after_its_upgrade_is_its_failure(trouble):
    world = fleet(4, waves=[1], soak="5m", maxParallelUpgrades=0)
    reconcile(world, playbook(canary=["n0"]))
    upgrade_until(world, 1)
    settle(world, 2)
    if trouble == "hang":
        world.set_ready("n0", False)
    elif trouble == "crash":
        crash(world, "n0")
    elif trouble == "drained":
        world.add_pod("n0", "job", phase="ready")
    finish(world, quarantine("n0", drains=trouble == "drained"))
    world.now += timedelta(hours=1)
    settle(world)

    assert (status(world)["phase"], status(world)["progress"], world.restarts) == ("Halted", "0/4", ["n0"])


def test_the_quarantine_of_a_canary_that_has_yet_to_validate_is_its_failure():
    world = fleet(3)
    reconcile(world, playbook(canary=["n0"]))
    settle(world, until=lambda: world.restarts and [pod.traits[0] for pod in world.pods_on("n0", "driver")] == ["2"])
    finish(world, quarantine("n0"))
    settle(world)

    assert (status(world)["phase"], world.restarts, started(world)) == ("Halted", ["n0"], set())


def test_the_quarantine_of_a_canary_halts_the_other_pools_that_wait_for_it():
    world = two_pools("2", soak="5m")
    upgrade_until(world, 1)
    settle(world, 2)
    reconcile(world, quarantine("n0"))
    for _ in range(2):
        world.now += timedelta(hours=1)
        settle(world, 20)

    assert world.restarts == ["n0"]


def test_a_long_rollout_goes_on_past_one_fault_but_not_past_two():
    world = fleet(SUCCESSES_PER_AUTOMATIC_QUARANTINE + 4)
    upgrade_until(world, SUCCESSES_PER_AUTOMATIC_QUARANTINE + 1)
    phases = []
    for name in world.restarts[:2]:
        reconcile(world, quarantine(name, is_automatic=True))
        reconcile(world)
        phases.append(status(world)["phase"])

    assert phases == ["Progressing", "Halted"]


def test_a_quarantine_after_the_rollout_or_before_the_nodes_turn_is_no_failure():
    world = fleet(3)
    reconcile(world)
    finish(world, quarantine("n2", is_automatic=True))
    settle(world)
    finish(world, quarantine("n0", is_automatic=True))

    assert (released(world, "n2"), versions(world), status(world).get("failures")) == (set(), ["2"] * 3, None)


def test_a_node_under_maintenance_leaves_the_last_place_to_an_upgrade_only():
    world = fleet(4, "1", maxUnavailable=2, maxParallelUpgrades=2)
    finish(world, quarantine("n0"))
    finish(world, gpu_node("n1", "drained"))
    assert not finish(world, gpu_node("n2", "drained"), 2).is_ready
    edit(world, "2")
    finish(world, operator)

    assert versions(world) == ["1", "1", "2", "2"]


@pytest.mark.parametrize("together", [True, False])
def test_a_job_that_also_runs_on_a_quarantined_node_is_spared_until_that_is_drained(together):
    world = job_fleet(3, jobs={"together": together})
    job = world.submit(Job("train", size=2), ["n0", "n1"])
    finish(world, quarantine("n0"))
    assert [row["outcome"] for row in preview(world)["jobs"]] == ["spared"]
    world.run()
    assert (job.interruptions, versions(world)) == ([], ["1", "1", "2"])
    assert conditions(world)[Reason.JOB_ON_QUARANTINED_NODE].nodes == ("n1",)

    finish(world, quarantine("n0", drains=True))
    world.run()
    assert (versions(world), world.pods_on("n0", "job")) == (["1", "2", "2"], [])


def test_a_drain_evicts_what_it_may_and_names_the_rest():
    world = fleet(1, "1", podDeletion={"timeoutSeconds": 5})
    _, bare, protected = (world.add_pod("n0", "job", traits, "ready") for traits in ((), ("bare",), ("protected",)))
    plan = finish(world, quarantine("n0", drains=True))

    assert world.pods_on("n0", "job") == [bare, protected]
    reasons = {condition.reason for condition in plan.unready_conditions}
    assert reasons == {Reason.POD_WITHOUT_CONTROLLER, Reason.POD_DISRUPTION_BUDGET}


def test_maintenance_needs_no_slot_for_it_and_does_not_return_it():
    world = fleet(2, "1", maxUnavailable=1)
    finish(world, quarantine("n0"))
    finish(world, gpu_node("n1", "drained"))
    assert finish(world, gpu_node("n0", "drained")).is_ready
    plan = finish(world, gpu_node("n0", "serving"))

    assert (plan.is_ready, [hold.reason for hold in plan.holds]) == (True, [Reason.QUARANTINED])
    assert (world.is_cordoned("n0"), started(world)) == (True, {"n1"})


def test_the_next_run_restores_a_cordon_that_was_lifted_by_hand():
    world = fleet(1, "1")
    finish(world, quarantine("n0"))
    world.patch("n0", UNCORDON)
    settle(world)

    assert cordoned(world) == {"n0"}


def test_the_preview_of_a_drain_names_each_pod_once():
    world = fleet(1, "1")
    world.add_pod("n0", "job", phase="ready")
    plan = preview_drain(read(world).nodes[0], world.now)

    assert (len(plan.evictions), plan.notes) == (1, [])


def test_the_quarantine_of_a_first_node_that_hangs_halts_the_rollout_and_says_so():
    world = fleet(2, maxParallelUpgrades=2)
    job = world.add_pod("n1", "job", phase="ready")
    for _ in range(20):
        reconcile(world)
        world.sync_node("n0")
        for pod in (pod for pod in world.pods_on("n0", "driver") if pod.traits[0] == "2"):
            pod.phase = "hanging"
    assert (versions(world), status(world)["phase"]) == (["2", "1"], "Progressing")
    finish(world, quarantine("n0"))
    rollouts, _ = read(world).advance(makes_rollouts=False)
    (warning,) = warn_of_halts(rollouts.nodes[:1], rollouts.gates)
    settle(world, 20)

    assert str(rollouts.gates["a"].blocker) in warning
    assert (status(world)["phase"], world.restarts, job.phase) == ("Halted", ["n0"], "ready")


@pytest.mark.parametrize(("trait", "waits"), [("bare", False), ("protected", True)])
def test_a_drain_waits_only_for_a_blocker_that_can_pass(trait, waits):
    world = fleet(1, "1", podDeletion={"timeoutSeconds": 0})
    _, blocker = world.add_pod("n0", "job", phase="ready"), world.add_pod("n0", "job", (trait,), "ready")
    (condition,) = finish(world, quarantine("n0", drains=True), 10).conditions

    assert (world.pods_on("n0", "job"), condition.is_retryable) == ([blocker], waits)


def test_the_preview_of_a_drain_evicts_no_pod_that_blocks_and_names_a_jobs_other_nodes():
    world = job_fleet(2, "1")
    world.submit(Job("train", size=2), ["n0", "n1"])
    (member,), bare = world.pods_on("n0", "job"), world.add_pod("n0", "job", ("bare",), "ready")
    plan = preview_drain(read(world).nodes[0], world.now)

    assert (plan.evictions, [blocker.pod for blocker in plan.blockers]) == ([f"ns/{member.uid}"], [f"ns/{bare.uid}"])
    assert ["n1" in note for note in plan.notes] == [True]


@pytest.mark.parametrize("is_down", [True, False])
def test_a_budget_that_dead_nodes_have_used_up_advises_their_quarantine(is_down):
    world = fleet(2, maxUnavailable=1)
    world.patch("n0", {"spec": {"unschedulable": True}, **SKIP})
    world.set_ready("n0", not is_down)
    settle(world)
    assert ("quarantine_nodes=n0" in conditions(world)[Reason.MAX_UNAVAILABLE].remediation) == is_down

    finish(world, quarantine("n0"))
    settle(world)
    assert world.restarts == ["n1"]
