"""These tests check, on the model of a fleet, that a plan foresees the upgrade and then bounds it."""

import json
from datetime import datetime, timedelta
from html.parser import HTMLParser
from random import Random

import pytest

from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._rollout.forecast import simulation
from plugins.module_utils._rollout.forecast.page import render_plan_page
from plugins.module_utils._values.upgrade_plan import read_plan

from .job_world import Job
from .rollout_helpers import conditions, cordoned, edit, job_fleet, status
from .upgrade_runs import approved, playbook, preview, reconcile


def starts(plan):
    return [node["name"] for node in plan["nodes"] if node["start"]]


def outcomes(plan):
    return {job["name"]: job["outcome"] for job in plan["jobs"]}


def minutes_from(plan, moment):
    return (datetime.fromisoformat(moment) - datetime.fromisoformat(plan["created_at"])) // timedelta(minutes=1)


@pytest.mark.parametrize("seed", range(5))
def test_plan_has_the_order_of_the_real_run_and_writes_nothing(seed):
    random, world = Random(seed), job_fleet(14, maxUnavailable="25%")
    free = random.sample(list(world.nodes), 12)
    while free:
        size = random.choice([1, 1, 2, 6])
        nodes, free = free[:size], free[size:]
        world.submit(Job(nodes[0], len(nodes), is_gang=True), nodes)
    before = repr(world)

    plan = preview(world, canary=["n3"], order=["n7"])
    assert repr(world) == before

    order = {}
    world.run(playbook(canary=["n3"], order=["n7"]), until=lambda: order.update(dict.fromkeys(sorted(cordoned(world)))))
    assert [name for name in starts(plan) if name in order] == list(order)
    assert {job["name"] for job in plan["jobs"] if job["exceeds_max_unavailable"]} == {
        job.name for job in world.jobs.values() if job.size > 4
    }


@pytest.mark.parametrize("at_once", [1, 4])
def test_plan_shows_the_planner_only_the_nodes_that_have_a_slot(monkeypatch, at_once):
    sizes, plan_upgrade = [], simulation.plan_upgrade

    def counting(rollouts, *rest):
        sizes.append(len(rollouts.nodes))
        return plan_upgrade(rollouts, *rest)

    monkeypatch.setattr(simulation, "plan_upgrade", counting)
    world = job_fleet(24, maxParallelUpgrades=at_once)
    for name in world.nodes:
        world.submit(Job(name, 1), [name])

    plan = preview(world)

    assert all(node["end"] for node in plan["nodes"])
    # The nodes that have just finished are shown once more, beside their successors.
    assert max(sizes) <= 2 * at_once
    assert sum(sizes) <= 10 * len(world.nodes)


def test_plan_follows_the_selector_the_waves_the_soak_and_the_windows():
    rules = {"maxParallelUpgrades": 2, "waves": [1, "50%"], "soak": "1h", "windows": ["Sat 02:00-05:00 UTC"]}
    world = job_fleet(7, **rules)

    plan = preview(world, node_selector="index!=6")

    assert [wave["nodes"] for wave in plan["waves"]] == [["n0"], ["n1", "n2"], ["n3", "n4", "n5"]]
    assert [wave["start"][:16] for wave in plan["waves"]] == [
        "2030-01-05T02:00",
        "2030-01-05T03:10",
        "2030-01-05T04:20",
    ]
    assert plan["estimated_end"][:16] == "2030-01-05T04:40"


def test_plan_says_which_job_is_waited_for_ends_or_blocks_and_which_node_is_not_reached():
    world = job_fleet(4, waitForCompletion={"podSelector": "patient"}, podDeletion={"force": True})
    world.submit(Job("awaited", labels={"patient": "yes"}), ["n0"])
    bare, protected = (
        world.add_pod(name, "job", (trait,), "ready") for name, trait in (("n1", "bare"), ("n2", "protected"))
    )

    plan = preview(world)

    assert outcomes(plan) == {protected.uid: "blocks", bare.uid: "ends", "awaited": "waitedFor"}
    assert [node["name"] for node in plan["nodes"] if not node["end"]] == ["n2"]
    assert (plan["waits_for_jobs_without_end"], minutes_from(plan, plan["estimated_end"])) == (["ns/awaited"], 30)


def test_estimate_has_the_notice_and_the_time_that_nodes_took_before():
    world = job_fleet(2, jobs={"notice": "1h"})
    world.submit(Job("train"), ["n0"])
    plan = preview(world)
    assert minutes_from(plan, plan["estimated_end"]) == 80

    world = job_fleet(2)
    world.run()
    edit(world, "3")
    assert [(driver["is_measured"], driver["node_seconds"] < 60) for driver in preview(world)["drivers"]] == [
        (True, True)
    ]


@pytest.mark.parametrize("max_waiting", [0, 1])
def test_job_that_came_after_the_plan_is_spared_and_its_node_goes_when_it_has_ended(max_waiting):
    world = job_fleet(3, waitForCompletion={"maxWaiting": max_waiting})
    approved_job = world.submit(Job("approved"), ["n0"])
    plan = approved(preview(world))
    later = world.submit(Job("later"), ["n1"])

    reconcile(world, playbook(plan=plan))
    world.run()
    world.run(playbook())

    assert (world.restarts, len(approved_job.interruptions), later.interruptions) == (["n2", "n0"], 1, [])
    assert (conditions(world)[Reason.JOB_NOT_APPROVED].nodes, len(cordoned(world))) == (("n1",), max_waiting)
    assert outcomes(preview(world, plan=plan)) == {"later": "spared"}
    assert outcomes(preview(world)) != {"later": "spared"}

    world.finish("later")
    world.run()
    assert (world.restarts[-1], status(world)["phase"]) == ("n1", "Complete")


def test_plan_goes_past_the_nodes_that_jobs_hold_when_its_window_opens():
    world = job_fleet(6, windows=["Sat 02:00-05:00 UTC"])
    world.submit(Job("approved"), ["n5"])
    plan = approved(preview(world))
    for name in ("n0", "n1", "n2", "n3"):
        world.submit(Job(f"on-{name}", gpus_per_pod=1), [name])

    assert starts(preview(world, plan=plan)) == ["n4", "n5"]


@pytest.mark.parametrize(("replicas", "upgraded"), [(1, 2), (2, 0)])
def test_replacement_of_a_replica_is_approved_but_a_further_replica_is_not(replicas, upgraded):
    world = job_fleet(2)
    old = world.add_pod("n0", "job", ("replica",), "ready")
    plan = approved(preview(world))
    del world.pods[old.uid]
    for name in list(world.nodes)[:replicas]:
        world.add_pod(name, "job", ("replica",), "ready")

    world.run(playbook(plan=plan))

    assert len(world.restarts) == upgraded


def test_job_that_was_submitted_again_under_the_same_name_is_not_approved():
    world, uid = job_fleet(1), "jobset.sigs.k8s.io/jobset-uid"
    world.submit(Job("train", labels={uid: "first"}), ["n0"])
    plan = approved(preview(world))
    world.finish("train")
    world.submit(Job("train", labels={uid: "second"}), ["n0"])

    world.run(playbook(plan=plan))

    assert (world.restarts, Reason.JOB_NOT_APPROVED in conditions(world)) == ([], True)


def test_pod_group_is_approved_only_under_the_owner_that_it_had():
    world = job_fleet(2)
    pods = [world.add_pod(name, "job", phase="ready") for name in world.nodes]
    for pod in pods:
        pod.labels = {"scheduling.x-k8s.io/pod-group": pod.node, "owner": "first"}
    plan = approved(preview(world))
    pods[0].labels = pods[0].labels | {"owner": "second"}

    world.run(playbook(plan=plan))

    assert world.restarts == ["n1"]


def test_replica_whose_row_is_deleted_is_spared():
    world = job_fleet(2)
    for name in world.nodes:
        world.add_pod(name, "job", ("replica",), "ready")
    plan = preview(world)
    plan["jobs"] = [job for job in plan["jobs"] if job["nodes"] != ["n0"]]

    world.run(playbook(plan=approved(plan)))

    assert world.restarts == ["n1"]


def test_plan_names_the_nodes_of_a_job_that_its_scope_or_its_windows_leave_out():
    world = job_fleet(2, maxUnavailable=1, jobs={"notice": "2h"}, windows=["02:00-03:00 UTC"])
    world.submit(Job("big", 2), ["n0", "n1"])

    assert preview(world, node_selector="index=0")["jobs"][0]["nodes_left_out"] == ["n1"]
    assert preview(world)["nodes"][-1]["obstacle"]


def test_node_outside_the_plan_waits_for_a_run_after_the_plan_is_carried_out():
    world = job_fleet(1)
    plan = approved(preview(world))
    world.add_node("joined")

    reconcile(world, playbook(plan=plan))
    world.run()
    assert (world.restarts, conditions(world)[Reason.NODE_NOT_APPROVED].nodes) == (["n0"], ("joined",))

    world.run(playbook())
    assert world.restarts == ["n0", "joined"]


def test_rollback_that_nobody_runs_by_hand_keeps_to_the_approved_jobs():
    world = job_fleet(3)
    reconcile(world, playbook(plan=approved(preview(world))))
    world.run(until=lambda: len(world.restarts) == 1 and not cordoned(world))
    later = world.submit(Job("later"), ["n0"])
    world.bad_versions.add("2")
    world.run()

    edit(world, "1")
    world.run()

    assert (world.restarts, later.interruptions) == (["n0", "n1", "n1"], [])


def test_page_has_each_job_as_text_and_loads_nothing():
    world, name = job_fleet(2), '<script src="//x">{{ 1 }}&'
    world.submit(Job(name, 2), ["n0", "n1"])

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append

    parser.feed(render_plan_page(preview(world)))

    assert (texts.count(f"ns/{name}"), texts.count(name)) == (1, 2)
    assert not any(tag == "script" or {"src", "href"} & attributes.keys() for tag, attributes in tags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_plan_reads_the_same_from_a_file_as_any_editor_saves_it(tmp_path, encoding):
    plan = preview(job_fleet(1)) | {"policy_uid": "", "spec_checksum": ""}
    (tmp_path / "plan.json").write_text(json.dumps(plan, indent=2), encoding, newline="\r\n")
    assert read_plan(str(tmp_path / "plan.json")) == read_plan(json.dumps(plan)) == approved(plan)


@pytest.mark.parametrize(
    "content",
    [None, b"", b"[]", b"{}", b"driver: 1", b"\xff\xfe\xfd", b"[" * 100_000],
    ids=lambda content: repr(content)[:20],
)
def test_file_that_is_no_plan_is_refused_by_its_name(tmp_path, content):
    if content is not None:
        (tmp_path / "plan.json").write_bytes(content)
    with pytest.raises(FleetError, match=r"plan\.json"):
        read_plan(str(tmp_path / "plan.json"))


@pytest.mark.parametrize(("canary", "notes"), [("n0", 1), ("n2", 0)])
def test_plan_has_a_note_if_the_canary_cannot_soak_alone(canary, notes):
    world = job_fleet(3, soak="1h")
    world.submit(Job("big", 2), ["n0", "n1"])
    assert len(preview(world, canary=[canary])["notes"]) == notes
