"""These tests save the plan of an upgrade and keep to it, on a real API server."""

import json

import pytest

from ...lab.api import eventually
from ...lab.job_controller import JOB_SET
from ...lab.lab import JOBS
from ...lab.output import failure_in
from ..support import drivers
from .upgrades import NEW, OLD, driver_tags, small_spec, spec

pytestmark = pytest.mark.usefixtures("no_grace_periods")


def test_plan_of_an_edit_that_is_not_stored_reads_each_failure_policy(install, lab, api, policy, upgrade):
    install(1)
    ignore = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    lab.add_batch_job("no-retries", {}, backoffLimit=0)
    lab.add_batch_job("ignores", {}, backoffLimit=0, podFailurePolicy=ignore)
    lab.add_batch_job("awaited", {}, labels={"patient": "yes"})
    with api.stand_ins("JobSet"):
        for name, fields in {"set-ends": {}, "set-restarts": {"failurePolicy": {"maxRestarts": 1}}}.items():
            api.create("JobSet", name, JOBS, spec=fields)
            lab.add_batch_job(f"{name}-workers-0", {}, labels={JOB_SET: name}, backoffLimit=0)

        with lab.audit() as requests:
            edit = spec(NEW, waitForCompletion={"podSelector": "patient"})
            plan = policy(spec=edit, rollout={}, check=True)["plan"]

    assert {job["name"]: job["outcome"] for job in plan["jobs"]} == {
        "no-retries": "ends",
        "set-ends": "ends",
        "ignores": "restarts",
        "set-restarts": "restarts",
        "awaited": "waitedFor",
    }
    assert ([wave["nodes"] for wave in plan["waves"]], requests.writes) == ([["gpu-0"]], [])

    # The real Job controller does as the plan says.
    policy(spec=spec(NEW))
    upgrade()
    lab.await_batch_job("ignores")
    assert "Failed" in {condition["type"] for condition in api.get("Job", "no-retries", JOBS)["status"]["conditions"]}


def test_plan_for_another_cluster_spec_or_option_is_refused_before_any_write(install, lab, policy, upgrade):
    install(1, small_spec)
    plan = policy(spec=small_spec(NEW), rollout={"canary": ["gpu-0"]}, check=True)["plan"]

    with lab.audit() as requests:
        policy.fails("PlanMismatch", spec=small_spec(NEW), rollout={"plan": plan | {"policy_uid": "another"}})
        policy.fails("PlanMismatch", spec=small_spec(NEW, podDeletion={"force": True}), rollout={"plan": plan})
        policy.fails("PlanMismatch", spec=small_spec(NEW), rollout={"plan": plan, "canary": []})
        policy.fails("PlanMismatch", spec=small_spec(NEW), rollout={"plan": plan, "max_failures": 1})
        upgrade.fails("PlanMismatch", plan=plan)
        policy.fails("NotFound", spec=small_spec(NEW), rollout={"canary": ["gpu-9"]}, check=True)

    assert requests.writes == []
    policy(spec=small_spec(NEW), rollout={"plan": plan})
    assert lab.api.list("GPURollout")[0]["spec"]["canary"] == ["gpu-0"]


def test_playbook_and_the_operator_keep_to_a_plan(install, lab, api, policy, playbook, operator, tmp_path):
    install(2)
    lab.add_trainer("approved", "gpu-0")
    (tmp_path / "values.yaml").write_text(json.dumps(spec(NEW)))
    upgrade = ("gpufleet.nvidia.upgrade", "-e", "operands_src=values.yaml")
    files = ("-e", "upgrade_plan_out=plan.json upgrade_html=plan.html")
    assert "--check" in failure_in(playbook(*upgrade, *files, fails=True))

    plan = policy(src=str(tmp_path / "values.yaml"), rollout={}, check=True)["plan"]
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    (row,) = plan["jobs"]

    api.delete("Pod", row["name"], JOBS)
    later = lab.add_trainer("later", "gpu-1")
    running = operator()
    running.await_line("ready")
    assert later in playbook(*upgrade, "-e", "upgrade_plan=plan.json")
    running.await_line("held: ")
    assert drivers(api) == {"gpu-0": f"{NEW}-ubuntu24.04", "gpu-1": f"{OLD}-ubuntu24.04"}
    assert later.partition("/")[2] in api.names("Pod", JOBS)

    api.delete("Deployment", "later", JOBS)
    eventually(lambda: drivers(api) == driver_tags(NEW, 2))
