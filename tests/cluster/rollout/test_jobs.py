"""These tests upgrade nodes under jobs of several nodes, with the real scheduler."""

from datetime import UTC, datetime

import pytest

from ...lab.api import eventually
from ...lab.job_controller import JOB_SET, leader_worker_set, whole_job
from ...lab.lab import JOBS
from ...lab.machines import change_machine
from ..support import condition_of, cordoned, drivers, reasons_of
from .upgrades import NEW, OLD, WITHOUT_GPU, driver_tags, small_spec, spec, taints

pytestmark = pytest.mark.usefixtures("no_grace_periods")
EVICT_AT = "gpufleet.nvidia/evict-at"


def test_job_set_that_is_larger_than_the_default_budget_restarts_once(install, lab, api, policy, upgrade):
    install(3)
    policy(spec=spec(NEW, maxUnavailable="25%"))

    with whole_job(lab, "train", ["gpu-0", "gpu-1", "gpu-2"]) as job, lab.history() as history:
        (row,) = upgrade(check=True)["plan"]["jobs"]
        upgrade()
        job.await_running()

    assert (row["name"], row["gpus"], row["exceeds_max_unavailable"]) == ("train", 24, True)
    assert (job.restarts, history.most_at_once, history.victims) == (1, 1, [])
    assert (drivers(api), taints(api)) == (driver_tags(NEW, 3), {})


def test_groups_of_a_leader_worker_set_go_one_by_one_and_are_steered_to_finished_nodes(
    install, lab, api, policy, upgrade
):
    install(5)
    policy(spec=spec(NEW))
    # The scheduler's group spans the whole set.
    shared = {"gpus": 4, "annotations": {"scheduling.k8s.io/group-name": "serve"}}

    with (
        whole_job(lab, "serve-0", ["gpu-0", "gpu-1"], labels=leader_worker_set("serve", 0), **shared) as first,
        whole_job(lab, "serve-1", ["gpu-2", "gpu-3"], labels=leader_worker_set("serve", 1), **shared) as second,
        lab.history() as history,
    ):
        upgrade()

    assert [set(history.cordons[start:end]) for start, end in ((0, 1), (1, 3), (3, 5))] in (
        [{"gpu-4"}, {"gpu-0", "gpu-1"}, {"gpu-2", "gpu-3"}],
        [{"gpu-4"}, {"gpu-2", "gpu-3"}, {"gpu-0", "gpu-1"}],
    )
    assert (first.restarts, second.restarts, history.most_at_once, drivers(api)) == (1, 1, 2, driver_tags(NEW, 5))


def test_pod_group_that_lands_on_a_due_node_holds_it_and_the_run_returns(install, lab, api, policy, upgrade):
    install(3)
    for name in ("gpu-0", "gpu-1"):
        change_machine(api, name, start_seconds=0.5)
    policy(spec=spec(NEW))

    with whole_job(lab, "gang", ["gpu-0", "gpu-1"], gpus=4, labels={"scheduling.x-k8s.io/pod-group": "gang"}) as job:
        held = upgrade(canary=["gpu-0"])
        assert (job.restarts, job.nodes, cordoned(api)) == (1, {"gpu-2"}, set())
        assert condition_of(held, "JobAlreadyInterrupted")["nodes"] == ["gpu-2"]
        assert (held["ready"], drivers(api)["gpu-2"]) == (True, f"{OLD}-ubuntu24.04")
        assert reasons_of(policy(wait=True)) == {"JobAlreadyInterrupted"}

        policy(spec=spec(NEW, jobs={"maxInterruptions": 2}))
        upgrade()

    assert (job.restarts, drivers(api)) == (2, driver_tags(NEW, 3))


def test_operator_gives_notice_to_all_pods_of_a_job_before_it_evicts_those_with_a_gpu(
    install, lab, api, policy, operator
):
    install(1, small_spec)
    labels = {"labels": {"run": "42"}}
    lab.start_job("worker", "gpu-0", labels)
    lab.start_job("launcher", "gpu-0", labels, containers=WITHOUT_GPU)
    operator().await_line("ready")

    policy(spec=small_spec(NEW, jobs={"notice": "3s", "groupBy": ["run"]}, podDeletion={"force": True}))
    announced = eventually(lambda: api.get("Pod", "launcher", JOBS)["metadata"].get("annotations", {}).get(EVICT_AT))
    eventually(lambda: not api.get("Pod", "worker", JOBS))

    assert datetime.now(UTC) >= datetime.fromisoformat(announced)
    told = {
        event["involvedObject"]["name"] for event in api.list("Event", JOBS) if event["reason"] == "EvictionScheduled"
    }
    assert told == {"worker", "launcher"}
    eventually(lambda: EVICT_AT not in api.get("Pod", "launcher", JOBS)["metadata"].get("annotations", {}))


def test_launcher_protects_its_job_and_a_budget_that_would_split_a_job_blocks_it(install, lab, api, policy, upgrade):
    install(3, small_spec)
    protected = {"labels": {JOB_SET: "a"}, "annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    lab.start_job("launcher", "gpu-1", protected, containers=WITHOUT_GPU)
    lab.start_job("worker", "gpu-0", {"labels": {JOB_SET: "a"}})
    with whole_job(lab, "b", ["gpu-1", "gpu-2"], labels={JOB_SET: "b", "app": "b"}) as job:
        lab.protect("b")
        eventually(lambda: api.get("PodDisruptionBudget", "b", JOBS)["status"]["disruptionsAllowed"])
        policy(spec=small_spec(NEW, podDeletion={"timeoutSeconds": 1}))

        plan = upgrade(check=True)["plan"]
        failed = upgrade.fails("PodDisruptionBudget")

    assert [row["outcome"] for row in plan["jobs"]] == ["blocks", "blocks"]
    assert (job.restarts, condition_of(failed, "DoNotDisrupt")["nodes"]) == (0, ["gpu-0"])


@pytest.mark.parametrize("ending", ["set back", "uninstalled", "released"])
def test_taint_goes_however_the_rollout_ends(install, api, policy, upgrade, ending):
    install(2, small_spec)
    policy(spec=small_spec(NEW, maxUnavailable=0))
    upgrade.fails("MaxUnavailable")
    assert taints(api) == {"gpu-0": "PreferNoSchedule", "gpu-1": "PreferNoSchedule"}

    policy(
        **{
            "set back": {"spec": small_spec(OLD)},
            "uninstalled": {"state": "absent"},
            "released": {"state": "released"},
        }[ending]
    )

    assert taints(api) == {}
