"""These tests check, on the model of a fleet, how a rollout treats jobs."""

from datetime import datetime, timedelta

import pytest

from plugins.module_utils._engine.conditions import Progress, Reason
from plugins.module_utils._rollout.jobs.notice import EVICT_AT_ANNOTATION

from .job_world import Job
from .rollout_helpers import conditions, cordoned, edit, job_fleet, set_policy, status
from .upgrade_runs import operator, playbook, read, reconcile, reconcile_in_steps, settle
from .upgrade_world import CLIQUE

PATIENT = {"labels": {"patient": "yes"}}


def taints(world):
    return {name: effect for name in world.nodes if (effect := world.taint_of(name))}


def batches(world):
    """Run to the end, and return each set of nodes that were cordoned together."""
    seen = []
    world.run(until=lambda: seen.append(cordoned(world)))
    return [nodes for before, nodes in zip([set(), *seen], seen, strict=False) if nodes - before]


def test_nodes_of_a_job_take_one_slot_after_an_idle_first_node_and_the_small_jobs():
    world = job_fleet(6)
    big = world.submit(Job("big", 3), ["n0", "n1", "n2"])
    world.submit(Job("whole-node"), ["n3"])
    world.submit(Job("small", gpus_per_pod=1), ["n4"])

    assert batches(world) == [{"n5"}, {"n4"}, {"n3"}, {"n0", "n1", "n2"}]
    assert (len(big.interruptions), big.restarts, taints(world), status(world)["phase"]) == (1, 1, {}, "Complete")


def test_job_that_is_about_to_end_goes_before_a_smaller_one():
    world = job_fleet(3)
    world.submit(Job("small", gpus_per_pod=1), ["n0"])
    deadline = {"nodeset.slinky.slurm.net/pod-deadline": (world.now + timedelta(minutes=20)).isoformat()}
    world.submit(Job("ending", annotations=deadline), ["n1"])

    assert batches(world) == [{"n2"}, {"n1"}, {"n0"}]


def test_without_an_idle_node_one_driver_of_the_job_is_replaced_first():
    world = job_fleet(3, "bad")
    world.submit(Job("big", 3), list(world.nodes))

    world.run()

    assert (len(world.restarts), status(world)["phase"]) == (1, "Halted")


def test_job_joins_the_topology_domains_that_it_spans_and_each_domain_counts_once():
    world = job_fleet(6, topologyKey=CLIQUE, maxUnavailable=2)
    for index, name in enumerate(world.nodes):
        world.patch(name, {"metadata": {"labels": {CLIQUE: str(index // 2)}}})
    world.submit(Job("spanning", 2), ["n1", "n2"])

    assert batches(world) == [{"n4", "n5"}, {"n0", "n1", "n2", "n3"}]


@pytest.mark.parametrize("node_count", [3, 4])
@pytest.mark.parametrize("kind", [{}, {"is_gang": True}, {"restarts_whole": False}], ids=str)
def test_job_with_more_nodes_than_the_budget_is_evicted_once_and_all_of_its_nodes_are_upgraded(node_count, kind):
    world = job_fleet(node_count, maxUnavailable="25%", waves=[1], soak="5s")
    job = world.submit(Job("big", 3, **kind), ["n0", "n1", "n2"])

    assert max(map(len, batches(world))) == 1
    assert (sorted(world.restarts), len(job.interruptions), job.restarts) == (list(world.nodes), 1, 1)
    assert (bool(job.running_since), taints(world)) == (True, {})


@pytest.mark.parametrize("ending", ["paused", "aborted", "halted", "no room"])
def test_closed_nodes_take_pods_again_when_they_cannot_go_next(ending):
    world = job_fleet(4, maxUnavailable=1)
    world.submit(Job("big", 3), ["n0", "n1", "n2"])
    world.run(until=lambda: world.jobs["big"].interruptions)
    assert taints(world) == {"n1": "NoSchedule", "n2": "NoSchedule"}

    if ending == "halted":
        world.bad_versions.add("2")
    elif ending == "no room":
        world.patch("n3", {"spec": {"unschedulable": True}})
    else:
        reconcile(world, playbook(state=ending))
    world.run()

    assert set(taints(world).values()) == ({"PreferNoSchedule"} if ending in ("paused", "no room") else set())


def test_closed_nodes_take_pods_again_when_a_blocker_has_stopped_their_unit():
    world = job_fleet(3, maxUnavailable=1, podDeletion={"timeoutSeconds": 5})
    job = world.submit(Job("big", 3), list(world.nodes))
    world.run(until=lambda: "NoSchedule" in taints(world).values())
    world.pods_of(job)[-1].traits = ("protected",)

    settle(world, rounds=10)

    assert (set(taints(world).values()), job.interruptions) == ({"PreferNoSchedule"}, [])


def test_taint_comes_with_the_first_start_spares_other_taints_and_goes_with_a_set_back():
    world, foreign = job_fleet(2, windows=["01:00-02:00 UTC"]), {"key": "gpu", "effect": "NoExecute", "timeAdded": "x"}
    world.patch("n1", {"spec": {"taints": [foreign]}})
    world.run()
    assert len(world.nodes["n1"].taints) == 1

    world.wait(hours=1)
    reconcile(world)
    assert [taint.effect for taint in world.nodes["n1"].taints] == ["NoExecute", "PreferNoSchedule"]

    edit(world, "1")
    world.run()
    assert (world.nodes["n0"].taints, world.nodes["n1"]["spec"]["taints"]) == ([], [foreign])


def landed_on_a_due_node(**rules):
    """Return a fleet in which the first job to be evicted finds room only beside the second."""
    world = job_fleet(3, **rules)
    world.submit(Job("first", gpus_per_pod=2), ["n0"])
    world.submit(Job("second", gpus_per_pod=4), ["n1"])
    world.submit(Job("third"), ["n2"])
    world.run()
    return world


@pytest.mark.parametrize("release", ["it ends", "the limit is raised"])
def test_interrupted_job_holds_the_node_that_it_lands_on_and_the_others_are_finished(release):
    world = landed_on_a_due_node()

    hold = conditions(world)[Reason.JOB_ALREADY_INTERRUPTED]
    assert (world.restarts, cordoned(world), hold.nodes, hold.progress) == (["n0", "n2"], set(), ("n1",), Progress.HELD)
    assert operator(read(world)).is_ready
    assert "ns/first" in status(world)["message"]

    if release == "it ends":
        world.finish("first")
    else:
        set_policy(world, jobs={"maxInterruptions": 2})
    world.run()
    assert world.restarts == ["n0", "n2", "n1"]


def test_replacement_of_a_replica_is_another_job():
    world = job_fleet(2)
    for name in world.nodes:
        world.add_pod(name, "job", ("replica",), "ready")
    world.run(until=lambda: world.restarts)
    world.add_pod("n1", "job", ("replica",), "ready")

    world.run()

    assert (world.restarts, "interruptedJobs" in status(world)) == (["n0", "n1"], False)


def test_job_that_lands_just_before_the_cordon_gets_its_node_back():
    world = job_fleet(2, jobs={"maxInterruptions": 0})
    world.run(until=lambda: cordoned(world))
    job = world.submit(Job("late"), ["n0"])

    world.run()

    assert (world.restarts, cordoned(world), job.interruptions) == (["n1"], set(), [])


def test_slot_that_a_killed_run_reserved_is_not_kept_for_a_node_that_a_job_holds():
    world = job_fleet(2, jobs={"maxInterruptions": 0})
    reconcile(world)
    for _ in reconcile_in_steps(world, operator):
        if world.lease:
            break
    world.submit(Job("late"), ["n0"])

    world.run()

    assert world.restarts == ["n1"]


def test_job_stays_whole_while_another_pod_blocks_one_of_its_nodes():
    world = job_fleet(2, podDeletion={"timeoutSeconds": 5})
    job = world.submit(Job("big", 2, gpus_per_pod=4), ["n0", "n1"])
    blocker = world.add_pod("n1", "job", ("protected",), "ready")

    settle(world, rounds=20)
    assert (job.interruptions, world.restarts) == ([], [])
    assert conditions(world)[Reason.POD_DISRUPTION_BUDGET].progress == Progress.STALLED

    del world.pods[blocker.uid]
    world.run()
    assert (len(job.interruptions), len(world.restarts)) == (1, 2)


def test_with_together_off_a_job_loses_one_node_and_holds_the_others():
    world = job_fleet(3, jobs={"together": False})
    job = world.submit(Job("big", 3, restarts_whole=False), list(world.nodes))

    assert (batches(world), len(job.interruptions)) == ([{"n0"}], 1)
    assert conditions(world)[Reason.JOB_ALREADY_INTERRUPTED].nodes == ("n1", "n2")


def test_notice_reaches_every_pod_and_runs_out_before_the_eviction_whatever_the_timeout():
    world = job_fleet(2, jobs={"notice": "10m"}, podDeletion={"timeoutSeconds": 5})
    job = world.submit(Job("big", 2), list(world.nodes))
    world.run(until=lambda: any(pod.annotations for pod in world.pods_of(job)))
    told_at = world.now
    (announced,) = {datetime.fromisoformat(pod.annotations[EVICT_AT_ANNOTATION]) for pod in world.pods_of(job)}

    world.now = announced - timedelta(seconds=30)
    world.run(rounds=5)
    assert (job.interruptions, Reason.JOB_NOTIFIED in conditions(world)) == ([], True)
    assert "upgrade-failed" not in str(world.nodes)

    world.run()
    assert (job.interruptions[0] >= announced >= told_at + timedelta(minutes=10), len(world.restarts)) == (True, 2)


def test_notice_is_withdrawn_by_an_abort_and_an_old_one_does_not_count():
    world = job_fleet(1, jobs={"notice": "10m"})
    job = world.submit(Job("train", annotations={EVICT_AT_ANNOTATION: "2020-01-01T00:00:00Z"}), ["n0"])
    world.run(rounds=10)
    (pod,) = world.pods_of(job)
    assert (job.interruptions, pod.annotations[EVICT_AT_ANNOTATION][:4]) == ([], "2030")

    reconcile(world, playbook(state="aborted"))

    assert (pod.annotations, cordoned(world)) == ({}, set())


@pytest.mark.parametrize(("max_waiting", "upgraded"), [(0, []), (1, ["n1"])])
def test_max_waiting_lets_another_node_run_empty_while_a_long_job_goes_on(max_waiting, upgraded):
    world = job_fleet(3, waitForCompletion={"podSelector": "patient", "maxWaiting": max_waiting})
    for name in world.nodes:
        world.submit(Job(f"on-{name}", **PATIENT), [name])
    world.run()
    assert len(cordoned(world)) == 1 + max_waiting

    world.finish("on-n1")
    world.run()

    assert world.restarts == upgraded
    assert not any(job.interruptions for job in world.jobs.values())


def test_job_is_not_evicted_while_a_job_that_shares_one_of_its_nodes_is_waited_for():
    world = job_fleet(2, waitForCompletion={"podSelector": "patient"})
    job = world.submit(Job("big", 2, gpus_per_pod=4), ["n0", "n1"])
    world.submit(Job("awaited", gpus_per_pod=4, **PATIENT), ["n1"])
    world.run()
    assert job.interruptions == []

    world.finish("awaited")
    world.run()
    assert len(world.restarts) == 2


@pytest.mark.parametrize("obstacle", [{"traits": ("protected",)}, PATIENT], ids=["blocker", "awaited pod"])
def test_job_stays_while_a_node_that_only_another_job_links_with_it_cannot_be_drained(obstacle):
    world = job_fleet(4, maxUnavailable=1, waitForCompletion={"podSelector": "patient"})
    far = world.submit(Job("far", 3, gpus_per_pod=4), ["n0", "n1", "n2"])
    world.submit(Job("link", 2, gpus_per_pod=4), ["n1", "n3"])
    vars(world.add_pod("n3", "job", phase="ready")).update(obstacle)

    world.run()

    assert (far.interruptions, world.restarts) == ([], [])


def test_upgrade_that_is_taken_up_after_an_abort_remembers_its_jobs():
    world = landed_on_a_due_node()
    reconcile(world, playbook(state="aborted"))

    world.run(playbook())

    assert (len(world.rollouts), len(world.jobs["first"].interruptions)) == (2, 1)


def test_job_is_not_evicted_for_one_node_once_a_pause_keeps_its_others_from_following():
    world = job_fleet(3, maxUnavailable=1, jobs={"notice": "1m"})
    job = world.submit(Job("big", 3), list(world.nodes))
    world.run(until=lambda: any(pod.annotations for pod in world.pods_of(job)))

    reconcile(world, playbook(state="paused"))
    world.run()
    assert (job.interruptions, cordoned(world), any(pod.annotations for pod in world.pods_of(job))) == (
        [],
        set(),
        False,
    )

    reconcile(world, playbook(state="running"))
    world.run()
    assert (len(job.interruptions), len(world.restarts)) == (1, 3)


def test_chain_of_jobs_with_free_gpus_at_its_end_is_upgraded_whole():
    world = job_fleet(4, maxUnavailable=1)
    jobs = [world.submit(Job(f"j{index}", 2, gpus_per_pod=4), [f"n{index}", f"n{index + 1}"]) for index in range(3)]

    world.run()

    assert (len(world.restarts), [job.restarts for job in jobs], taints(world)) == (4, [1, 1, 1], {})
