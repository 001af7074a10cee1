"""These tests run rollouts on hosts outside Kubernetes, with a clock that jumps over every wait."""

import random
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from plugins.module_utils._rollout.tasks import host_rollout
from plugins.module_utils._versions.model import Advice, Reason

from ..cluster.support import condition_of, reasons_of
from ..lab.playbook_model import NEW, OLD, REBOOT, TASKS, KilledError, ModelHost, PlaybookModel, kill_at

# This is a Monday noon.
START = datetime(2027, 3, 1, 12, tzinfo=UTC).timestamp()
HOUR = 3600
XID = {"reason": "GpuUnusable", "subject": "GPU 0", "message": "GPU 0 cannot be used."}
CHECK = {"name": "nccl", "command": ["all_reduce_perf"]}


class Clock:
    def __init__(self):
        self._now = START

    def time(self):
        return self._now

    def sleep(self, seconds):
        self._now += seconds + 0.001

    def now(self, zone):
        return datetime.fromtimestamp(self._now, zone)


@pytest.fixture
def fleet(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(host_rollout, "time", clock)
    monkeypatch.setattr(host_rollout, "datetime", clock)
    return lambda names, scheduler="none": PlaybookModel([ModelHost(name, scheduler) for name in names], clock)


def drivers(model):
    return [host.driver for host in model.hosts.values()]


def boots(model):
    return [host.boots for host in model.hosts.values()]


def taken(model):
    return {host.name for host in model.hosts.values() if host.is_taken or host.drain_reason}


def succeeds(result):
    assert not result["failure"], result["failure"]
    return result


def fails(result, reason):
    assert result["failure"]
    assert reason in reasons_of(result), result["conditions"]
    return result


@pytest.mark.parametrize("scheduler", ["none", "slurm"])
def test_hosts_go_in_the_order_of_the_inventory_and_a_second_run_writes_nothing(fleet, scheduler):
    model = fleet(["GPU_z", "b", "a"], scheduler)
    assert succeeds(model.upgrade())["changed"]
    assert (model.order_of("driver"), model.most_at_once) == (["GPU_z", "b", "a"], 1)
    assert (drivers(model), taken(model)) == ([NEW] * 3, set())
    assert [host.marker for host in model.hosts.values()] == [None] * 3

    model.log.clear()
    assert not succeeds(model.upgrade())["changed"]
    assert model.log == []


def test_a_host_that_cannot_run_the_driver_is_left_out_and_the_others_go_on(fleet):
    model = fleet("abc", "slurm")
    model.hosts["a"].advice = [Advice(Reason.DRIVER_UNSUPPORTED, "No.", "Stay.", blocks=True).as_dict()]
    model.hosts["b"].advice = model.hosts["c"].advice = [Advice(Reason.END_OF_LIFE_NEAR, "Soon.", "Move.").as_dict()]

    preview = succeeds(model.upgrade(check=True))
    result = fails(model.upgrade(), "DriverUnsupported")

    advice = [(entry["reason"], entry["nodes"], entry["blocks"]) for entry in preview["plan"]["advice"]]
    assert advice == [("DriverUnsupported", ["a"], True), ("EndOfLifeNear", ["b", "c"], False)]
    assert (preview["impact"]["upgrades"], len(preview["blockers"])) == (["b", "c"], 1)
    assert (drivers(model), list(result["failed_hosts"]), result["ready"]) == ([OLD, NEW, NEW], ["a"], False)
    assert "a" not in {name for name, _ in model.log}


def test_canary_and_order_come_first_and_serial_is_a_share(fleet):
    model = fleet("abcdef")
    succeeds(model.upgrade(canary=["e"], order=["c"], serial="50%"))
    assert (model.order_of("driver")[0], model.most_at_once) == ("e", 3)
    assert "c" in model.order_of("driver")[1:4]


def test_serial_limits_slurm_and_other_hosts_together(fleet):
    model = fleet("abcd")
    model.hosts["a"].scheduler = model.hosts["c"].scheduler = "slurm"
    succeeds(model.upgrade())
    assert (drivers(model), model.most_at_once) == ([NEW] * 4, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"canary": ["x"]},
        {"serial": 0},
        {"serial": "many"},
        {"node_selector": "a=b"},
        {"health_checks": [{"name": "x"}]},
    ],
    ids=str,
)
def test_bad_options_change_nothing(fleet, options):
    model = fleet("ab")
    fails(model.upgrade(**options), "InvalidInput")
    assert model.log == []


def test_a_failure_halts_later_runs_on_other_hosts_until_that_host_has_succeeded(fleet):
    model = fleet("abc", "slurm")
    model.hosts["b"].failing = {"driver"}
    result = fails(model.upgrade(), "UpgradeHalted")
    assert (list(result["failed_hosts"]), drivers(model), taken(model)) == (["b"], [NEW, "", OLD], {"b"})

    fails(model.upgrade(limit=["c"], serial=3), "UpgradeHalted")
    fails(model.upgrade(serial=3), "UpgradeHalted")
    assert (model.hosts["b"].steps, model.hosts["c"].steps) == (["driver"] * 2, [])

    model.hosts["b"].failing = set()
    succeeds(model.upgrade(serial=3))
    assert (drivers(model), taken(model)) == ([NEW] * 3, set())


def test_setting_the_version_back_recovers_the_failed_host_first(fleet):
    model = fleet("abc")
    model.hosts["b"].failing = {"driver"}
    fails(model.upgrade(), "UpgradeFailed")
    model.hosts["b"].failing, model.log = set(), []
    succeeds(model.upgrade(OLD))
    assert (model.order_of("driver"), drivers(model), taken(model)) == (["b", "a"], [OLD] * 3, set())


@pytest.mark.parametrize(("fault", "step"), [("driver", "roll_back"), ("refusal", "keep_driver")])
def test_a_host_returns_with_its_old_driver_and_the_run_fails(fleet, fault, step):
    model = fleet("abc", "slurm")
    model.hosts["b"].failing = {fault}
    result = fails(model.upgrade(rollback=fault == "driver"), "UpgradeHalted")
    assert condition_of(result, "RolledBack")["nodes"] == ["b"]
    assert (model.hosts["b"].steps, drivers(model), taken(model)) == (["driver", step], [NEW, OLD, OLD], set())

    fails(model.upgrade(limit=["c"]), "UpgradeHalted")
    model.hosts["b"].failing = set()
    succeeds(model.upgrade())
    assert drivers(model) == [NEW] * 3


def test_a_failed_rollback_leaves_the_host_drained(fleet):
    model = fleet("ab")
    model.hosts["a"].failing = {"driver", "roll_back"}
    assert "RolledBack" not in reasons_of(fails(model.upgrade(rollback=True), "UpgradeFailed"))
    assert (model.hosts["a"].steps, taken(model)) == (["driver", "roll_back"], {"a"})


@pytest.mark.parametrize("fault", ["driver", "refusal"])
@pytest.mark.parametrize("options", [{"max_failures": 1}, {"state": "running"}], ids=str)
def test_a_tolerated_or_accepted_failure_is_passed_over(fleet, fault, options):
    model = fleet("abc")
    model.hosts["b"].failing = {fault}
    if "state" in options:
        model.upgrade()
    assert "UpgradeFailed" in reasons_of(succeeds(model.upgrade(**options)))
    assert (model.hosts["b"].steps.count("driver"), model.hosts["c"].driver) == (1, NEW)


def test_a_reboot_that_the_driver_needs_is_a_step_of_its_own(fleet):
    model = fleet("ab")
    model.hosts["a"].needing_reboot = {"driver"}
    succeeds(model.upgrade())
    assert [host.steps for host in model.hosts.values()] == [["driver", "reboot", "driver"], ["driver"]]


def test_the_marker_of_the_first_release_is_finished_and_names_the_driver_to_go_back_to(fleet):
    model = fleet("ab")
    broken, stale = model.hosts.values()
    broken.driver, broken.failing, stale.driver = "", {"driver"}, NEW
    broken.marker = stale.marker = {"format": 1, "previous": OLD}
    fails(model.upgrade(rollback=True), "RolledBack")
    assert (drivers(model), stale.steps, broken.marker, stale.marker) == ([OLD, NEW], [], None, None)


def test_a_wave_soaks_and_a_host_that_breaks_meanwhile_halts_the_rest(fleet):
    model = fleet("abc")
    succeeds(model.upgrade(waves=[1], soak="10m", serial=3))
    assert model.clock.time() >= START + 600

    model, sleep = fleet("abc"), model.clock.sleep
    breaks_at = model.clock.time() + 590

    def sleep_and_break(seconds):
        sleep(seconds)
        model.hosts["a"].problems = [XID] if model.clock.time() > breaks_at else []

    model.clock.sleep = sleep_and_break
    result = fails(model.upgrade(waves=[1], soak="10m", serial=3), "UpgradeHalted")
    assert (list(result["failed_hosts"]), drivers(model)) == (["a"], [NEW, OLD, OLD])


def test_a_window_holds_the_hosts_and_is_remembered(fleet):
    model = fleet("ab")
    assert "OutsideWindow" in reasons_of(succeeds(model.upgrade(windows="Sat 02:00-06:00 UTC")))
    assert "OutsideWindow" in reasons_of(succeeds(model.upgrade(limit=["b"])))
    assert drivers(model) == [OLD, OLD]
    model.clock.sleep((4 * 24 + 15) * HOUR)
    succeeds(model.upgrade())
    assert drivers(model) == [NEW, NEW]


@pytest.mark.parametrize(("state", "reason"), [("paused", "RolloutPaused"), ("aborted", "RolloutAborted")])
@pytest.mark.parametrize("event", ["tasks", "reboot", "returned"])
def test_another_run_stops_a_rollout_that_is_under_way(fleet, state, reason, event):
    model = fleet("abc", "slurm")

    def stop(*happened):
        if happened == ("a", event):
            succeeds(model.maintain(state=state))

    model.on_event = stop
    assert reason in reasons_of(succeeds(model.maintain(TASKS, REBOOT)))
    assert (boots(model), taken(model)) == ([1, 0, 0], set())

    model.on_event = lambda *_: None
    succeeds(model.maintain(TASKS, REBOOT, state="running"))
    assert boots(model) == [1, 1, 1]


def test_a_run_is_refused_while_another_on_this_machine_works_and_takes_over_from_one_elsewhere(fleet):
    model, results = fleet("abc"), []

    def run_twice(*happened):
        if happened == ("a", "returned") and not results:
            model.living_runs.add(model.run_id)
            results.append(model.maintain(REBOOT))
            model.living_runs.clear()
            results.append(model.maintain(REBOOT, limit=["a", "b"]))

    model.on_event = run_twice
    fails(model.maintain(REBOOT), "OtherRunActive")
    fails(results[0], "OtherRunActive")
    assert boots(model) == [1, 1, 0]


def test_slurm_jobs_finish_and_a_busy_host_holds_up_only_its_own_slot(fleet):
    model = fleet("abcd", "slurm")
    model.hosts["a"].jobs, model.hosts["b"].jobs = {"1": START + 30 * HOUR}, {"2": START + 2 * HOUR}
    plan = succeeds(model.upgrade(serial=2, check=True))["plan"]
    assert {(job["name"], job["outcome"], job["ends_at"]) for job in plan["jobs"]} == {
        ("train[1]", "waitedFor", "2027-03-02T18:00:00Z"),
        ("train[2]", "waitedFor", "2027-03-01T14:00:00Z"),
    }
    assert (model.log, plan["estimated_end"]) == ([], "2027-03-02T18:10:00Z")

    succeeds(model.upgrade(serial=2, wait_timeout=48 * HOUR))
    assert (model.order_of("driver"), model.most_at_once) == (["c", "d", "b", "a"], 2)


def test_the_first_host_is_whichever_slurm_frees_first(fleet):
    model = fleet("ab", "slurm")
    model.hosts["a"].jobs, model.hosts["b"].jobs = {"1": START + 2 * HOUR}, {"2": START + 9 * HOUR}
    model.on_event = lambda *event: model.hosts["b"].jobs.clear() if event == ("b", "drained") else None
    succeeds(model.upgrade(serial=2))
    assert model.order_of("driver") == ["b", "a"]


def test_a_host_whose_jobs_outlast_the_timeout_is_resumed(fleet):
    model = fleet("ab", "slurm")
    model.hosts["a"].jobs = {"1": START + 30 * HOUR}
    fails(model.upgrade(wait_timeout=HOUR), "WaitingForJobs")
    assert (drivers(model), taken(model)) == ([OLD, NEW], set())


def test_somebody_elses_drain_is_neither_taken_over_nor_lifted(fleet):
    model = fleet("abc", "slurm")
    model.hosts["a"].drain_reason = "bad fan"

    def drain_by_hand(*event):
        if event == ("b", "tasks"):
            model.hosts["b"].drain_reason = "bad cable"

    model.on_event = drain_by_hand
    succeeds(model.maintain(TASKS))
    assert [(host.steps, host.drain_reason) for host in model.hosts.values()] == [
        (["tasks"], "bad fan"),
        (["tasks"], "bad cable"),
        (["tasks"], ""),
    ]


def test_a_node_that_somebody_resumes_is_drained_again_before_its_reboot(fleet):
    model = fleet("a", "slurm")
    host = model.hosts["a"]

    def resume(_name, event):
        if event == "tasks":
            host.drain_reason, host.jobs = "", {"1": START + HOUR}

    model.on_event = resume
    succeeds(model.maintain(TASKS, REBOOT))
    assert (host.steps, model.order_of("drained"), host.drain_reason) == (["tasks", "reboot"], ["a", "a"], "")


def test_a_rollout_waits_while_slurm_does_not_answer(fleet):
    model = fleet("a", "slurm")
    host, sleep = model.hosts["a"], model.clock.sleep

    def sleep_and_recover(seconds):
        sleep(seconds)
        host.slurm_error = host.slurm_error if model.clock.time() < START + 100 else ""

    model.on_event = lambda _name, event: setattr(host, "slurm_error", "timed out") if event == "reboot" else None
    model.clock.sleep = sleep_and_recover
    succeeds(model.maintain(REBOOT))
    assert (host.boots, taken(model)) == (1, set())


def test_a_slow_reboot_holds_up_no_free_slot_and_one_that_never_ends_fails(fleet):
    model = fleet("abcde")
    model.hosts["b"].reboot_seconds = 900
    succeeds(model.maintain(REBOOT, serial=2))
    assert model.order_of("returned") == ["a", "c", "d", "e", "b"]

    model.hosts["b"].reboot_seconds = 3 * HOUR
    assert list(fails(model.maintain(REBOOT), "UpgradeHalted")["failed_hosts"]) == ["b"]
    assert boots(model) == [2, 2, 1, 1, 1]
    model.clock.sleep(3 * HOUR)
    succeeds(model.maintain(REBOOT))
    assert boots(model) == [2] * 5


def test_maintenance_goes_on_from_the_step_that_failed(fleet):
    model = fleet("abc")
    model.hosts["b"].check_exit_code = 3
    fails(model.maintain(TASKS, REBOOT, health_checks=[CHECK]), "UpgradeHalted")
    assert taken(model) == {"b"}
    model.hosts["b"].check_exit_code = 0
    succeeds(model.maintain(TASKS, REBOOT, health_checks=[CHECK]))
    assert [host.steps for host in model.hosts.values()] == [["tasks", "reboot"]] * 3


@pytest.mark.parametrize("damage", [{"gpus": 7}, {"problems": [XID]}, {"has_driver": False}], ids=str)
def test_only_a_fault_that_the_work_has_brought_keeps_a_host_drained(fleet, damage):
    model = fleet("abc")
    vars(model.hosts["a"]).update(damage)
    model.on_event = lambda *event: vars(model.hosts["b"]).update(damage) if event == ("b", "reboot") else None
    assert list(fails(model.maintain(REBOOT), "UpgradeHalted")["failed_hosts"]) == ["b"]
    assert (boots(model), taken(model)) == ([1, 1, 0], {"b"})


def test_a_mig_layout_shares_its_reboot_with_maintain_reboot(fleet):
    model = fleet("a")
    model.hosts["a"].needing_reboot = {"mig"}
    succeeds(model.maintain({"mig_config": "all-1g.10gb"}, REBOOT))
    assert model.hosts["a"].steps == ["mig", "reboot", "mig"]


def test_gpu_work_that_no_scheduler_drains_needs_consent(fleet):
    model = fleet("ab")
    model.hosts["b"].gpu_jobs = ["python (pid 7)"]
    assert list(fails(model.maintain(REBOOT, check=True), "HostRefused")["failed_hosts"]) == ["b"]
    fails(model.maintain(REBOOT), "HostRefused")
    assert model.log == []

    model.hosts["b"].gpu_jobs = []
    model.on_event = lambda *event: (
        model.hosts["b"].gpu_jobs.append("python (pid 8)") if event == ("b", "taken") else None
    )
    fails(model.maintain(REBOOT, wait_timeout=60), "GpusInUse")
    assert boots(model) == [1, 0]
    succeeds(model.maintain(REBOOT, allow_disruption=True))
    assert (boots(model), taken(model)) == ([1, 1], set())


def test_an_approved_plan_bounds_the_hosts_and_binds_the_work(fleet):
    model = fleet("abc", "slurm")
    plan = model.maintain(REBOOT, limit=["a", "b"], canary=["b"], check=True)["plan"]
    fails(model.maintain(TASKS, plan=plan), "PlanMismatch")
    # No Slurm job is interrupted, so one that the plan does not know holds nothing back.
    model.hosts["a"].jobs = {"1": START + 60}
    assert condition_of(succeeds(model.maintain(REBOOT, plan=plan)), "NodeNotApproved")["nodes"] == ["c"]
    assert model.order_of("reboot") == ["b", "a"]


def test_a_killed_run_on_some_hosts_does_not_end_the_rollout_for_the_others(fleet):
    model = fleet("abc")
    kill_at(model, "b", "taken")
    with pytest.raises(KilledError):
        model.maintain(REBOOT)
    fails(model.maintain(REBOOT, limit=["a"]), "HostNotInRun")
    succeeds(model.maintain(REBOOT))
    assert boots(model) == [1, 1, 1]
    succeeds(model.maintain(REBOOT))
    assert boots(model) == [2, 2, 2]


def test_an_abort_frees_a_host_that_has_missed_the_end_of_its_rollout(fleet):
    model = fleet("abc")
    model.hosts["b"].failing = {"tasks"}
    fails(model.maintain(TASKS), "UpgradeHalted")
    model.hosts["b"].failing = set()
    succeeds(model.maintain(TASKS, limit=["b", "c"]))
    fails(model.maintain(TASKS, limit=["a"]), "HostNotInRun")
    model.maintain(limit=["a"], state="aborted")
    model.clock.sleep(60)
    succeeds(model.maintain(TASKS, limit=["a"]))
    assert model.hosts["a"].steps == ["tasks"] * 2


def test_a_pool_that_has_finished_is_not_rebooted_again_for_the_sake_of_another(fleet):
    model = fleet("abc", "slurm")
    model.hosts["a"].scheduler, model.hosts["c"].failing = "none", {"tasks"}
    fails(model.maintain(TASKS, REBOOT), "UpgradeHalted")
    model.hosts["c"].failing = set()
    for count in (1, 2):
        model.clock.sleep(60)
        succeeds(model.maintain(TASKS, REBOOT))
        assert boots(model) == [count] * 3


def test_a_failure_halts_the_hosts_of_other_pools_until_it_has_succeeded(fleet):
    model = fleet("abc")
    model.hosts["a"].scheduler, model.hosts["a"].failing = "slurm", {"driver"}
    for _ in range(2):
        fails(model.upgrade(rollback=True), "UpgradeHalted")
        model.clock.sleep(60)
    assert model.order_of("driver") == ["a", "a"]
    model.hosts["a"].failing = set()
    succeeds(model.upgrade())
    assert drivers(model) == [NEW] * 3


def test_a_host_that_misses_its_inspection_is_not_judged_by_the_one_before(fleet):
    model = fleet("ab", "slurm")
    host = model.hosts["a"]
    model.on_event = lambda _name, event: event == "tasks" and vars(host).update(gpus=7, down_until=START + 5)
    fails(model.maintain(TASKS), "UpgradeHalted")
    assert taken(model) == {"a"}


def test_a_later_run_can_add_health_checks_and_cannot_forget_them(fleet):
    model = fleet("ab")
    model.hosts["a"].check_exit_code, model.hosts["a"].failing = 1, {"reboot"}
    fails(model.maintain(REBOOT), "UpgradeHalted")
    model.hosts["a"].failing = set()
    fails(model.maintain(REBOOT, health_checks=[CHECK]), "UpgradeHalted")
    fails(model.maintain(REBOOT), "InvalidInput")
    assert taken(model) == {"a"}
    succeeds(model.maintain(REBOOT, health_checks=[]))
    assert (boots(model), taken(model)) == ([1, 1], set())


def test_a_node_that_slurm_forgets_ends_the_run_at_its_timeout(fleet):
    model = fleet("a", "slurm")
    model.on_event = lambda _name, event: event == "tasks" and vars(model.hosts["a"]).update(is_in_slurm=False)
    fails(model.maintain(TASKS, REBOOT, wait_timeout=60), "SlurmError")
    assert boots(model) == [0]


def test_a_host_that_stays_dead_does_not_keep_the_others_from_their_next_reboot(fleet):
    model = fleet("abc", "slurm")
    model.hosts["b"].reboot_seconds = 1000 * HOUR
    fails(model.maintain(REBOOT), "UpgradeHalted")
    succeeds(model.maintain(REBOOT, limit=["a", "c"], state="running"))
    assert succeeds(model.maintain(REBOOT, limit=["a", "c"], check=True))["changed"]
    succeeds(model.maintain(REBOOT, limit=["a", "c"]))
    assert (boots(model), taken(model)) == ([2, 1, 2], {"b"})


@pytest.mark.parametrize("scheduler", ["none", "slurm"])
def test_a_failed_maintenance_can_be_given_up(fleet, scheduler):
    model = fleet("ab", scheduler)
    model.hosts["a"].failing = {"tasks"}
    fails(model.maintain(TASKS), "UpgradeHalted")
    fails(model.upgrade(wait_timeout=60), "UnderMaintenance")
    model.maintain(state="aborted")
    assert bool(model.hosts["a"].drain_reason) == (scheduler == "slurm")
    model.hosts["a"].drain_reason = ""
    succeeds(model.upgrade())
    assert (drivers(model), taken(model)) == ([NEW] * 2, set())


def test_a_drain_of_ours_without_its_record_is_reported_and_left(fleet):
    model = fleet("a", "slurm")
    vars(model.hosts["a"]).update(driver=NEW, drain_reason="gpufleet: upgrade failed")
    assert (len(succeeds(model.upgrade())["warnings"]), taken(model)) == (1, {"a"})


def test_a_job_that_starts_before_the_drivers_reboot_holds_it(fleet):
    model = fleet("a")
    host = model.hosts["a"]
    host.needing_reboot = {"driver"}
    model.on_event = lambda _name, event: event == "driver" and host.gpu_jobs.append("python (pid 7)")
    fails(model.upgrade(wait_timeout=60), "GpusInUse")
    assert boots(model) == [0]


def test_a_pause_holds_the_second_try_of_a_failed_host(fleet):
    model = fleet("ab")
    model.hosts["a"].failing = {"tasks"}
    model.maintain(TASKS)
    model.maintain(state="paused")
    model.maintain(TASKS)
    assert model.order_of("tasks") == ["a"]


@pytest.mark.parametrize("seed", range(10))
def test_runs_that_are_killed_anywhere_reboot_each_host_once_within_the_budget(fleet, seed):
    chance, model = random.Random(seed), fleet("abcd", "slurm")
    serial = chance.choice([1, 2, 3])
    for host in model.hosts.values():
        host.jobs = {host.name: START + chance.choice([0, 100, HOUR])}
        host.reboot_seconds = chance.choice([0, 30])

    def maybe_kill(*_event):
        # A run that begins after the last host has returned is a new maintenance.
        if chance.random() < 0.15 and (taken(model) or not all(boots(model))):
            raise KilledError

    model.on_event, result = maybe_kill, None
    while result is None:
        model.clock.sleep(30)
        with suppress(KilledError):
            result = succeeds(model.maintain(TASKS, REBOOT, serial=serial))
    assert (boots(model), taken(model)) == ([1] * 4, set())
    assert model.most_at_once <= serial


@pytest.mark.parametrize("is_down", [False, True])
def test_both_playbooks_go_round_a_quarantined_host_and_list_it(fleet, is_down):
    model = fleet("abc", "slurm")
    model.quarantine_in_slurm("a")
    model.hosts["a"].down_until = START + 1000 * HOUR * is_down

    assert succeeds(model.upgrade(check=True))["impact"]["upgrades"] == ["b", "c"]
    for result in (model.upgrade(canary=["a"]), model.maintain(REBOOT)):
        assert condition_of(succeeds(result), "Quarantined")["nodes"] == ["a"]
    assert (drivers(model), boots(model), taken(model)) == ([OLD, NEW, NEW], [0, 1, 1], {"a"})
    assert all("finishedAt" in rollout["status"] for rollout in model.hosts["b"].progress["rollouts"])


@pytest.mark.parametrize(("failing", "goes_on"), [("a", False), ("b", True)])
def test_quarantining_a_failed_host_ends_the_halt_only_if_another_has_succeeded(fleet, failing, goes_on):
    model = fleet("abc", "slurm")
    model.hosts[failing].failing = {"driver"}
    fails(model.upgrade(), "UpgradeHalted")
    model.quarantine_in_slurm(failing)

    if not goes_on:
        fails(model.upgrade(), "UpgradeHalted")
    succeeds(model.upgrade(**{} if goes_on else {"state": "running"}))
    sick = model.hosts[failing]
    assert (drivers(model).count(NEW), sick.steps, sick.is_quarantined, bool(sick.marker)) == (
        2,
        ["driver"],
        True,
        True,
    )


@pytest.mark.parametrize("event", ["drained", "driver"])
def test_a_host_that_is_quarantined_in_mid_upgrade_is_not_resumed(fleet, event):
    model = fleet("ab", "slurm")
    model.on_event = lambda *happened: model.quarantine_in_slurm("a") if happened == ("a", event) else None

    assert "Quarantined" in reasons_of(succeeds(model.upgrade()))
    assert (model.hosts["a"].is_quarantined, model.hosts["a"].is_taken, drivers(model)[1]) == (True, False, NEW)


@pytest.mark.parametrize(("sick", "goes_on"), [("a", True), ("ab", False)])
def test_a_host_that_is_quarantined_after_its_upgrade_has_failed(fleet, sick, goes_on):
    model = fleet("abcd", "slurm")
    model.hosts["c"].failing = {"driver"}
    fails(model.upgrade(), "UpgradeHalted")
    model.hosts["c"].failing = set()
    for name in sick:
        model.quarantine_in_slurm(name)
    result = model.upgrade()

    assert ("UpgradeHalted" not in reasons_of(result), drivers(model)[3] == NEW) == (goes_on, goes_on)


def test_a_run_on_only_quarantined_hosts_repairs_them_and_its_failure_halts_nothing(fleet):
    model = fleet("ab", "slurm")
    model.quarantine_in_slurm("a")
    model.clock.sleep(10)
    succeeds(model.upgrade(limit=["a"]))
    assert (drivers(model), model.hosts["a"].is_quarantined) == ([NEW, OLD], True)

    model.hosts["a"].failing = {"tasks"}
    assert "UpgradeHalted" not in reasons_of(fails(model.maintain(TASKS, limit=["a"]), "UpgradeFailed"))
    succeeds(model.maintain(TASKS))
    assert (model.hosts["b"].steps, model.hosts["a"].is_quarantined) == (["tasks"], True)
