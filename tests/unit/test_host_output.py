"""These tests cover what the playbooks print for many hosts, and which hosts go through a rollout's rounds."""

import pytest

from plugins.action._package_manager import package_error
from plugins.module_utils._host.roles.disruptions import Disruption
from plugins.module_utils._host.roles.plan import Plan
from plugins.plugin_utils._host_batches import Batch
from plugins.plugin_utils._host_log import count_lines
from plugins.plugin_utils._host_summary import Failure, HostOutcome, RoleOutcome, failure_lines, refusal_of, role_lines
from plugins.plugin_utils._role_plan import role_result, with_tasks

FLEET = [f"gpu-{number}" for number in range(300)]


def plan_of(*steps, job="", check_mode=False, **more):
    plan = Plan([(step, Disruption("kills", [job] if job else [])) for step in steps])
    return (
        plan.as_result("driver_allow_disruption", has_consent=False)
        | {"check_mode": check_mode, "state": "present"}
        | more
    )


def host_with(plan, earlier=None, **options):
    return HostOutcome({"driver": RoleOutcome.of(plan, role_result(plan, **options), earlier)})


@pytest.mark.parametrize(
    ("plan", "options", "tasks"),
    [
        (plan_of(), {}, "report.yml"),
        (plan_of(wait=True), {}, "verify.yml"),
        (plan_of("install"), {}, "apply.yml"),
        (plan_of("remove", state="absent"), {}, "remove.yml"),
        (plan_of("remove", state="absent", job="train"), {}, "refuse.yml"),
        (plan_of("remove", state="absent", check_mode=True), {}, "report.yml"),
        (plan_of("write", check_mode=True, write=["/new"]), {}, "report.yml"),
        (plan_of("write", check_mode=True, write=["/new"]), {"is_verbose": True}, "preview.yml"),
        (plan_of("write", check_mode=True, write=["/old"], overwrite=["/old"], job="train"), {}, "preview.yml"),
    ],
)
def test_a_role_runs_only_the_tasks_that_its_plan_needs(plan, options, tasks):
    assert with_tasks(plan, **{"shows_diff": True, "is_verbose": False} | options)["tasks_file"].endswith(tasks)


def test_hosts_with_the_same_steps_share_lines_and_keep_their_own_jobs():
    hosts = {name: host_with(plan_of("unload", check_mode=True)) for name in FLEET}
    hosts["gpu-7"] = host_with(plan_of("unload", check_mode=True, job="train"))
    header, step, job = role_lines(hosts, is_preview=True)
    assert ("294 more" in header, "unload" in step, "gpu-7" in job and "train" in job) == (True, True, True)
    assert [name for name, host in hosts.items() if host.with_refusal().failure] == ["gpu-7"]


def test_a_summary_is_bounded_unless_all_of_it_is_asked_for():
    hosts = {name: host_with(plan_of(f"install {name}")) for name in FLEET}
    assert len(role_lines(hosts, is_preview=False)) < 20
    assert len(role_lines(hosts, is_preview=False, is_complete=True)) == len(FLEET)


def test_a_summary_has_the_steps_of_each_run_of_a_role_but_none_that_was_only_planned():
    planned = host_with(plan_of("install", "load"), is_done=False)
    assert role_lines({"a": planned}, is_preview=False) == []
    before_reboot = host_with(plan_of("install"), planned.roles["driver"])
    assert host_with(plan_of("load"), before_reboot.roles["driver"]).roles["driver"].done == ["install", "load"]


def test_hosts_that_refuse_for_different_jobs_share_the_cause():
    plans = {name: plan_of("unload", job=f"train on {name}") for name in FLEET}
    lines = failure_lines(
        {name: refusal_of("driver", plan["outline"], plan["refusal"]) for name, plan in plans.items()}
    )
    assert (len(lines) < 30, "".join(lines).count("driver_allow_disruption"), "train on gpu-0" in lines[1]) == (
        True,
        1,
        True,
    )


def test_a_problem_that_is_part_of_two_causes_is_told_once():
    shared = "A package is missing." + "\n  It is not available at this version." * 4
    lines = failure_lines({"a": Failure(shared, ""), "b": Failure(f"{shared}\nSecure Boot is on.", "")})
    assert ["".join(lines).count(text) for text in ("is missing", "Secure Boot")] == [1, 1]


def test_the_estimate_allows_for_the_hosts_that_work_at_once():
    (line,) = count_lines("installed", [50, 70], total=22, forks=5)
    assert ("2 of 22" in line, "4m" in line, count_lines("installed", [1, 1], total=2, forks=5)) == (True, True, [])


@pytest.mark.parametrize("field", ["stdout", "stderr", "msg"])
def test_a_package_managers_error_is_its_last_lines_without_passwords(field):
    output = "\n".join([*(f"Unpacking {number}" for number in range(500)), "No https://me:secret@mirror/x"])
    error = package_error({"msg": "It failed.", field: output})
    assert (len(error) < 600, "@mirror/x" in error, "secret" in error) == (True, True, False)


def test_a_rollout_takes_few_hosts_through_its_rounds():
    batch = Batch().for_orders(FLEET, FLEET)
    for name in (name for name in FLEET for _ in range(4)):
        batch = batch.for_orders({name}, FLEET)
        assert {name, FLEET[0]} < set(batch.hosts)
        assert len(batch.hosts) <= 18
    assert batch.number <= len(FLEET) // 4


def test_a_batch_keeps_a_host_that_cannot_drop_out():
    batch = Batch().for_orders({"gpu-0"}, FLEET)
    everybody = set(batch.hosts)
    assert set(batch.for_orders(everybody, FLEET).hosts) > everybody
    assert "gpu-1" in batch.for_orders({"gpu-200"}, FLEET[1:]).hosts
