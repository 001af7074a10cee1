"""These tests release quarantined nodes beside upgrades, on the model of a fleet."""

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest

from plugins.module_utils._engine.conditions import Reason
from plugins.module_utils._fleet.gpu_counts import IGNORE_COUNT_LABEL
from plugins.module_utils._fleet.gpu_faults.fault import GpuFault, Source
from plugins.module_utils._fleet.gpu_inventory import read_inventory
from plugins.module_utils._fleet.quarantine import quarantine_of, update_quarantine
from plugins.module_utils._host.xids import Action
from plugins.module_utils._k8s.names import OPERAND_LABEL
from plugins.module_utils._rollout.checks.gpus import find_gpu_fault
from plugins.module_utils._rollout.quarantine.release import Release, plan_releases
from plugins.module_utils._rollout.record import UpgradeRecord

from .job_world import Job
from .rollout_helpers import (
    conditions,
    cordoned,
    crash,
    edit,
    fleet,
    job_fleet,
    status,
)
from .test_quarantine import released, started, versions
from .upgrade_runs import finish, gpu_node, playbook, quarantine, read, reconcile, release, settle


@pytest.mark.parametrize(
    ("before", "meanwhile"),
    [
        ({"spec": {"unschedulable": True}}, {}),
        ({}, {"metadata": {"labels": {"dgxc.nvidia.com/nvsentinel-state": "quarantined"}}}),
        ({}, {"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "now"}}}),
        ({}, {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}),
    ],
    ids=["earlier", "NVSentinel", "kured", "autoscaler"],
)
def test_somebody_elses_cordon_outlasts_the_release(before, meanwhile):
    world = fleet(1, "1")
    world.patch("n0", before)
    finish(world, quarantine("n0"))
    world.patch("n0", meanwhile)

    assert (released(world, "n0"), world.is_quarantined("n0"), cordoned(world)) == (set(), False, {"n0"})


def test_a_failed_release_keeps_the_quarantine_and_halts_nothing():
    world = fleet(3)
    finish(world, quarantine("n0"))
    settle(world)
    world.bad_versions.add("2")

    assert released(world, "n0") == {Reason.QUARANTINED}
    settle(world)
    assert (cordoned(world), started(world), status(world).get("failures")) == ({"n0"}, set(), None)
    assert quarantine_of(world.nodes["n0"]).release_failure


@pytest.mark.parametrize("source", list(Source))
def test_a_fatal_fault_keeps_it_quarantined(source):
    world = fleet(1, "1")
    finish(world, quarantine("n0"))
    fault = GpuFault(node="n0", source=source, finding="Xid 79", action=Action.REBOOT, is_fatal=True)

    assert released(world, "n0", faults=[fault])
    assert (world.is_quarantined("n0"), cordoned(world), started(world)) == (True, {"n0"}, set())


@pytest.mark.parametrize("state", ["unproven", "paused", "halted"])
def test_a_release_gives_no_driver_that_its_rollout_would_not(state):
    world = fleet(3, "1")
    finish(world, quarantine("n2"))
    edit(world, "bad" if state == "halted" else "2")
    world.now += timedelta(seconds=1)
    if state == "paused":
        settle(world, until=lambda: world.rollouts and status(world).get("upgraded"))
        reconcile(world, playbook(state="paused"))
    elif state == "halted":
        settle(world, 20)

    assert (released(world, "n2"), world.is_cordoned("n2"), versions(world)[2]) == (set(), False, "1")


def test_a_release_evicts_a_job_only_for_a_missed_driver_and_only_in_a_window():
    world = fleet(2, "1")
    job = world.add_pod("n0", "job", phase="ready")
    finish(world, quarantine("n0"))
    assert (released(world, "n0"), job.phase) == (set(), "ready")

    finish(world, quarantine("n0"))
    edit(world, "2")
    settle(world)
    pool = world.pools["a"]
    pool.policy = pool.policy.model_copy(update={"windows": ["12:00-13:00 UTC"]})
    assert (released(world, "n0"), job.phase, versions(world)) == (set(), "ready", ["1", "2"])

    finish(world, quarantine("n0"))
    world.now += timedelta(hours=12)
    assert (released(world, "n0"), job.phase, versions(world)) == (set(), "stopping", ["2", "2"])


def test_a_quarantine_ends_a_release_that_is_under_way():
    world = fleet(1, "1")
    finish(world, quarantine("n0"))
    reconcile(world, release("n0"))
    finish(world, quarantine("n0"))

    assert not finish(world, release("n0", was_attempted=True)).is_ready
    assert (cordoned(world), started(world)) == ({"n0"}, set())


def test_a_release_leaves_a_node_to_whoever_has_drained_it_for_maintenance():
    world = fleet(2, "1")
    finish(world, gpu_node("n0", "drained", holder="firmware"))
    finish(world, quarantine("n0"))
    (refusal,) = finish(world, release("n0")).conditions

    assert (refusal.reason, "firmware" in refusal.message) == (Reason.UNDER_MAINTENANCE, True)
    assert (UpgradeRecord.of(world.nodes["n0"]).holder, cordoned(world)) == ("firmware", {"n0"})
    finish(world, gpu_node("n0", "serving"))
    assert (released(world, "n0"), cordoned(world)) == (set(), set())


@pytest.mark.parametrize("has_rollout", [True, False])
def test_a_release_replaces_no_working_driver_with_an_unproven_one_even_if_no_other_node_is_due(has_rollout):
    world = fleet(2, "1")
    jobs = [world.add_pod(name, "job", phase="ready") for name in world.nodes]
    for name in list(world.nodes):
        finish(world, quarantine(name))
    edit(world, "bad")
    if has_rollout:
        settle(world)
    finish(world, release(*world.nodes))

    assert (cordoned(world), world.restarts, [job.phase for job in jobs]) == (set(), [], ["ready", "ready"])
    assert bool(world.rollouts) == has_rollout


@pytest.mark.parametrize("has_rollout", [True, False])
def test_nodes_without_a_working_driver_try_an_unproven_one_in_turn(has_rollout):
    world, most = fleet(3, "1"), 0
    world.bad_versions.add("1")
    for name in list(world.nodes):
        finish(world, quarantine(name))
        crash(world, name)
    edit(world, "2")
    if has_rollout:
        settle(world)
    for _ in range(60):
        finish(world, release(*world.nodes), 1)
        most = max(most, sum(bool(UpgradeRecord.of(node).pods_to_replace) for node in world.nodes.values()))

    assert (most, versions(world), cordoned(world)) == (1, ["2"] * 3, set())


def test_a_node_with_a_broken_driver_is_told_to_wait_for_a_healthy_one_to_try_the_new_driver():
    world = fleet(2, "1")
    finish(world, quarantine("n0"))
    world.bad_versions.add("1")
    crash(world, "n0")
    edit(world, "2")
    assert (released(world, "n0"), world.restarts) == ({Reason.UPGRADE_REQUIRED}, [])

    settle(world)
    assert (released(world, "n0"), world.restarts) == (set(), ["n1", "n0"])


def test_a_job_that_a_release_has_evicted_is_not_interrupted_again():
    world = job_fleet(3, "1", maxUnavailable=2)
    job = world.submit(Job("train", size=1), ["n0"])
    finish(world, quarantine("n0"))
    edit(world, "2")
    world.run(until=lambda: world.restarts and not started(world))
    world.submit(Job("other"), world.restarts[:1])

    assert (released(world, "n0"), versions(world)) == (set(), ["2", "2", "1"])
    world.run()
    assert (len(job.interruptions), Reason.JOB_ALREADY_INTERRUPTED in conditions(world)) == (1, True)


def test_a_release_whose_drain_times_out_ends_and_leaves_its_cause():
    world = fleet(2, "1", podDeletion={"timeoutSeconds": 5})
    world.add_pod("n0", "job", ("protected",), "ready")
    finish(world, quarantine("n0"))
    edit(world, "2")
    settle(world)

    assert (released(world, "n0"), started(world), cordoned(world)) == ({Reason.QUARANTINED}, set(), {"n0"})
    record = quarantine_of(world.nodes["n0"])
    assert (record.is_being_released, "protected" in record.release_failure) == (False, True)


def quarantined_with_a_lost_gpu():
    world, gpus = fleet(1, "1"), {"nvidia.com/gpu": "7"}
    world.patch("n0", {"metadata": {"labels": {"nvidia.com/gpu.count": "8"}}})
    world.patch("n0", {"status": {"capacity": gpus, "allocatable": gpus}})
    finish(world, quarantine("n0"))
    # GPU feature discovery counts again at its next start.
    world.patch("n0", {"metadata": {"labels": {"nvidia.com/gpu.count": "7"}}})
    return world


@pytest.mark.parametrize(("labels", "reason"), [({}, Reason.GPUS_MISSING), ({IGNORE_COUNT_LABEL: "true"}, None)])
def test_a_release_needs_the_gpu_that_was_lost_before_the_quarantine(labels, reason):
    world = quarantined_with_a_lost_gpu()
    world.patch("n0", {"metadata": {"labels": labels}})
    (node,) = read(world).nodes
    fault = find_gpu_fault(node, read_inventory(node.manifest, [], None))

    assert (node.quarantine.gpus, fault and fault.cause.reason) == ({"nvidia.com/gpu": 8}, reason)


def test_the_preview_of_a_release_names_the_shortfall_the_last_failure_and_the_restarts():
    world = quarantined_with_a_lost_gpu()
    world.nodes["n0"] = update_quarantine(world.nodes["n0"], release_failure="The fan is broken.")
    plugin = world.add_pod("n0", "plugin", phase="ready")
    plugin.labels[OPERAND_LABEL] = "device-plugin"
    rollouts, _ = read(world).advance()
    inspector = SimpleNamespace(inventory=lambda node: read_inventory(node.manifest, [], None))
    node = replace(rollouts.nodes[0], inspector=inspector, operand_pods=[plugin.view()])
    wanted = Release(node=node, nodes=[node], gate=None)
    plan = plan_releases([wanted], rollouts, world.now, check_mode=True)

    (shortfall, failure), (restarts,) = plan.warnings, plan.notes
    assert (wanted.gpu_problem.message in shortfall, "The fan is broken." in failure) == (True, True)
    assert (plugin.uid in restarts, node.validators[0].name in restarts) == (True, True)
