"""Each of these tests stalls some watches of a run's cache, and lets something happen that the run must not miss."""

import pytest

from plugins.module_utils._k8s.kinds import DAEMON_SET, GPU_ROLLOUT, NODE, NVIDIA_DRIVER, POD
from plugins.module_utils._k8s.snapshot import Query
from plugins.module_utils._rollout.record import UpgradeRecord, UpgradeState

from .job_world import Job
from .rollout_helpers import cordoned, crash, edit, fleet, job_fleet, status
from .upgrade_runs import gpu_node, operator, playbook, quarantine, reconcile, reconcile_in_steps, settle
from .upgrade_world import LEASE, STATE
from .world_api import KINDS, LaggingCache, WorldApi


def stalled_cache(world, *kinds):
    cache = LaggingCache(WorldApi(world))
    cache.stall(*kinds)
    return cache


def run(world, cache, planner=operator, plans=8):
    """Return the steps that were written. No kubelet acts meanwhile."""
    return [step for _ in range(plans) for step in reconcile(world, planner, cache)]


def advance_until(world, has_arrived, cache=None):
    """Stop right after the write, or the kubelets' turn, that brings it about."""
    for _ in range(100):
        for _ in reconcile_in_steps(world, operator, cache=cache):
            if has_arrived():
                return
        for name in world.nodes:
            world.sync_node(name)
        if has_arrived():
            return
    raise AssertionError("it never came about")


def is_in(world, name, state):
    return lambda: world.labels(name).get(STATE) == state


def is_touched(world, name):
    return bool(UpgradeRecord.of(world.nodes[name]).pods_to_replace)


def after_first_success(world):
    advance_until(world, is_in(world, "n0", UpgradeState.DONE))
    return world


@pytest.mark.parametrize("has_jobs", [False, True])
def test_upgrade_from_a_cache_lists_a_few_times_for_each_node_and_never_the_fleet(has_jobs):
    world = job_fleet(6, waitForCompletion={"podSelector": "patient"} if has_jobs else {})
    for name in world.nodes if has_jobs else ():
        world.submit(Job(f"on-{name}", gpus_per_pod=8), [name])
    world.schedule = lambda: None
    cache = stalled_cache(world)

    advance_until(world, lambda: world.rollouts and "finishedAt" in status(world), cache)

    lists = [read for read in cache.requests if isinstance(read, Query)]
    assert sorted(world.restarts) == sorted(world.nodes)
    assert len(lists) <= (6 if has_jobs else 4) * len(world.nodes)
    assert all(query.fields.startswith(("spec.nodeName=n", "spec.unschedulable=true")) for query in lists)
    cache.requests.clear()
    assert (run(world, cache), cache.requests) == ([], [])


def test_node_that_another_run_has_started_counts_although_the_lease_no_longer_names_it():
    world = after_first_success(fleet(5, maxParallelUpgrades=2))
    cache = stalled_cache(world, NODE)
    for name in ("n4", "n3"):
        reconcile(world, gpu_node(name, "drained"))

    run(world, cache)

    assert "n4" not in str(world.lease["metadata"]["annotations"])
    assert cordoned(world) == {"n3", "n4"}


def test_slot_that_another_run_has_reserved_counts_although_the_cache_has_an_older_node():
    world = after_first_success(fleet(3))
    cache = stalled_cache(world, NODE)
    world.patch("n2", {"metadata": {"labels": {"rack": "1"}}})
    other_run, lease = reconcile_in_steps(world, gpu_node("n2", "drained")), world.lease
    while world.lease is lease:
        next(other_run)

    run(world, cache)
    list(other_run)

    assert cordoned(world) == {"n2"}


def test_cordon_by_an_administrator_counts_against_max_unavailable():
    world = after_first_success(fleet(3, maxUnavailable=1))
    cache = stalled_cache(world, *KINDS)
    world.patch("n2", {"spec": {"unschedulable": True}})

    run(world, cache)

    assert cordoned(world) == {"n2"}


@pytest.mark.parametrize("kinds", [(POD,), (POD, NODE, GPU_ROLLOUT, LEASE.kind)], ids=["pods", "more"])
def test_no_node_starts_after_the_driver_of_a_node_under_way_has_failed(kinds):
    world = after_first_success(fleet(4))
    advance_until(world, lambda: [pod.traits[0] for pod in world.pods_on("n1", "driver")] == ["2"])
    cache = stalled_cache(world, *kinds)
    crash(world, "n1")
    world.pools["a"].policy = world.pools["a"].policy.model_copy(update={"max_parallel_upgrades": 2})

    run(world, cache)

    assert (cordoned(world), status(world)["phase"]) == ({"n1"}, "Halted")


def test_soak_does_not_end_on_a_driver_that_has_failed_meanwhile():
    world = after_first_success(job_fleet(3, soak="1m"))
    run(world, None)
    cache = stalled_cache(world, POD)
    crash(world, "n0")
    world.wait(minutes=2)

    run(world, cache)

    assert (cordoned(world), status(world)["phase"]) == (set(), "Halted")


@pytest.mark.parametrize("planner", [operator, gpu_node("n0", "drained")], ids=["upgrade", "maintenance"])
def test_job_that_came_just_before_the_cordon_keeps_its_node_from_counting_as_drained(planner):
    world = fleet(1)
    cache = stalled_cache(world, POD)
    world.add_pod("n0", "job", ("bare",))

    run(world, cache, planner)

    assert (world.labels("n0")[STATE], is_touched(world, "n0")) == (UpgradeState.EVICT, False)


def test_job_that_came_just_before_the_cordon_is_waited_for():
    world = fleet(1, waitForCompletion={"podSelector": "role=job"})
    cache = stalled_cache(world, POD)
    job = world.add_pod("n0", "job")

    run(world, cache)

    assert (world.labels("n0")[STATE], job.phase) == (UpgradeState.WAIT_FOR_JOBS, "starting")


def test_job_is_not_evicted_from_a_node_that_an_unseen_job_blocks():
    world = fleet(1)
    job = world.add_pod("n0", "job")
    cache = stalled_cache(world, POD)
    world.add_pod("n0", "job", ("bare",))

    run(world, cache)

    assert job.phase == "starting"


def test_driver_is_not_deleted_under_a_job_that_has_ignored_the_cordon():
    world = fleet(1)
    advance_until(world, lambda: is_touched(world, "n0"))
    cache = stalled_cache(world, POD)
    world.add_pod("n0", "job", ("bare",))

    run(world, cache)

    assert world.restarts == []


def test_node_is_not_released_on_a_validator_that_is_no_longer_ready():
    world = fleet(1)
    advance_until(world, is_in(world, "n0", UpgradeState.VALIDATE))
    for _ in range(2):
        world.sync_node("n0")
    cache = stalled_cache(world, POD)
    crash(world, "n0", "validator")

    run(world, cache)

    assert cordoned(world) == {"n0"}


def test_status_neither_drops_nor_counts_a_node_that_the_cache_has_not_seen_start():
    world = fleet(1)
    cache = stalled_cache(world, NODE)
    advance_until(world, lambda: [pod.traits[0] for pod in world.pods_on("n0", "driver")] == ["2"])

    run(world, cache, plans=1)

    assert ([node["name"] for node in status(world)["inProgress"]], status(world).get("upgraded", 0)) == (["n0"], 0)


def test_node_that_the_cache_has_not_seen_join_has_not_vanished():
    world = fleet(0)
    cache = stalled_cache(world, NODE, POD)
    world.add_node("n0")
    advance_until(world, lambda: world.rollouts and status(world).get("inProgress"))

    run(world, cache, plans=1)

    assert not status(world).get("failures")


def test_node_is_not_upgraded_again_for_the_pod_that_it_has_had():
    world = fleet(1)
    cache = stalled_cache(world, POD)
    settle(world)

    assert run(world, cache) == []


def test_driver_stays_if_the_spec_has_been_set_back():
    world = fleet(1)
    advance_until(world, lambda: cordoned(world))
    cache = stalled_cache(world, NVIDIA_DRIVER, DAEMON_SET)
    edit(world, "1")

    run(world, cache)

    assert (world.restarts, cordoned(world)) == ([], set())


def test_driver_stays_while_its_daemon_set_has_another():
    world = fleet(1)
    advance_until(world, lambda: cordoned(world))
    cache = stalled_cache(world, DAEMON_SET)
    world.deployed_version = lambda _pool: "1"

    run(world, cache)

    assert not is_touched(world, "n0")


def test_job_is_not_evicted_after_an_abort():
    world = after_first_success(fleet(2))
    job = world.add_pod("n1", "job", ("replica",))
    advance_until(world, lambda: UpgradeRecord.of(world.nodes["n1"]).evicted)
    cache = stalled_cache(world, GPU_ROLLOUT)
    world.patch_rollout(world.rollout_of("a").name, {"spec": {"state": "aborted"}})

    run(world, cache)

    assert (job.phase, cordoned(world)) == ("ready", set())


def test_job_is_spared_once_another_of_its_nodes_is_quarantined():
    world = job_fleet(2)
    job = world.submit(Job("training", size=2), ["n0", "n1"])
    reconcile(world, playbook(node_selector="index=0"))
    cache = stalled_cache(world, NODE)
    advance_until(world, lambda: UpgradeRecord.of(world.nodes["n0"]).evicted, cache)
    reconcile(world, quarantine("n1"))

    run(world, cache)

    assert job.interruptions == []


def test_rest_of_a_job_is_not_evicted_once_it_runs_again():
    world = job_fleet(3)
    job = world.submit(Job("training", size=2, restarts_whole=False), ["n1", "n2"])
    after_first_success(world)
    advance_until(world, lambda: job.interruptions)
    cache = stalled_cache(world, POD)
    while not job.running_since:
        for name in world.nodes:
            world.sync_node(name)

    run(world, cache)

    assert len(job.interruptions) == 1


def test_cache_is_whole_again_after_its_watch_has_expired():
    world = fleet(2)
    cache = stalled_cache(world, *KINDS)
    world.delete_node("n1")
    settle(world)
    for watch in cache.watches.values():
        watch.expire()
        watch.list_again()

    reading, plan = cache.plan(operator)

    assert ([node.name for node in reading.nodes], plan.steps, cache.requests) == (["n0"], [], [])
