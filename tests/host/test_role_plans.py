"""These tests cover consent, recovery, the validation of variables, GPU processes and Fabric Manager's files."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from plugins.module_utils._host import fabric_log
from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.processes import GpuProcess, affected_by_daemon_reload, find_gpu_processes
from plugins.module_utils._host.roles import driver, kernel
from plugins.module_utils._host.roles.fabric_manager import edit_config
from plugins.module_utils._host.roles.plan import Disruption, Host, Plan, Step, execute
from plugins.module_utils._host.roles.settings import Settings


def run_plan(plan, *, check_mode=False, has_consent=False):
    return execute(plan, Host(Path(), Path(), check_mode, "" if has_consent else "x_allow_disruption"))


def test_no_step_runs_if_a_later_step_lacks_consent():
    completed = []
    steps = [
        Step("write", lambda: completed.append(1)),
        Step("restart", lambda: completed.append(2), Disruption("ends", lambda: ["a job"])),
    ]
    with pytest.raises(HostError, match=r"(?s)restart.*ends a job.*x_allow_disruption=true"):
        run_plan(Plan(steps))
    preview = run_plan(Plan(steps), check_mode=True)
    (refusal,) = preview["consent_refusals"]
    assert (preview["needs_consent"], preview["pending"]) == (True, True)
    assert re.search("ends a job.*x_allow_disruption=true", refusal)
    assert preview["summary"] == ["would write", "would restart, which ends a job", refusal]
    assert not completed
    assert run_plan(Plan(steps), has_consent=True)["changed"]
    assert completed == [1, 2]


def test_a_job_that_starts_during_the_download_is_not_disturbed():
    jobs = []
    steps = [
        Step("download", lambda: jobs.append("a job")),
        Step("restart", jobs.clear, Disruption("ends", lambda: jobs)),
    ]
    result = run_plan(Plan(steps))
    assert result["failed"]
    assert re.search("restart.*ends a job.*x_allow_disruption=true", result["msg"])
    assert jobs


def test_steps_that_are_planned_late_need_consent_too(monkeypatch):
    jobs, host = ["a job"], Host(Path(), Path(), False, "x_allow_disruption")
    late_step = Step("reload", jobs.clear, Disruption("ends", lambda: jobs))
    monkeypatch.setattr(driver, "_plan_persistenced", lambda _: [late_step])
    result = execute(Plan(driver.persistence_steps(host, unit_changes=True)), host)
    assert (result["failed"], jobs) == (True, ["a job"])
    assert re.search("ends a job.*x_allow_disruption=true", result["msg"])


@pytest.mark.parametrize("has_consent", [False, True])
def test_a_job_that_starts_just_before_the_gpus_are_freed_is_killed_only_with_consent(monkeypatch, has_consent):
    job, killed = GpuProcess(7, "python", "a.scope", is_job=True), []
    monkeypatch.setattr(kernel, "stop_gpu_processes", killed.extend)
    host = SimpleNamespace(gpu_processes=lambda: [job], facts={})
    monkeypatch.setattr(kernel, "conflicting_modules", lambda _: [])
    kernel.ModuleReload(host, Plan(), may_reboot=False, may_disrupt=has_consent).unload_steps([])[0].action()
    assert killed == ([job] if has_consent else [])


def test_failed_step_triggers_recovery_and_reports_the_completed_steps():
    def fail():
        raise HostError("No room.")

    recovered = []
    result = run_plan(Plan([Step("stop", list), Step("install", fail)], recover=lambda: recovered.append(True)))
    failure, progress = result["msg"].splitlines()
    assert re.search("install.*No room", failure)
    assert ("stop" in progress, "install" in progress) == (True, False)
    assert (result["changed"], recovered) == (True, [True])


@pytest.mark.parametrize(
    ("read", "value", "cause"),
    [
        (lambda settings: settings.text("x", r"[\d.]+", "a version"), 550.12, "550.12.*quotes"),
        (lambda settings: settings.url("x"), "https://mirror/a b", "URL"),
        (lambda settings: settings.url("x"), "https://mirror/a\ngpgcheck=0", "URL"),
        (
            lambda settings: settings.text_mapping("x", r"\w+", "words"),
            {"A": "1\ninstall nvidia sh"},
            "words",
        ),
        (lambda settings: settings.text_mapping("x", r"\w+", "words"), {"A B": 1}, "plain names"),
        (lambda settings: settings.seconds("x", default=1), -1, "seconds"),
    ],
)
def test_unsafe_value_is_rejected_with_the_name_of_its_variable(read, value, cause):
    with pytest.raises(HostError, match=f"driver_x .*{cause}"):
        read(Settings("driver", {"x": value}))


def test_gpu_processes_are_found_by_their_open_files_except_nvidia_daemons(tmp_path):
    for pid, unit, target in [
        (7, "a.scope", "nvidia0"),
        (8, "nvidia-dcgm.service", "nvidiactl"),
        (9, "b.service", "null"),
    ]:
        (tmp_path / f"{pid}/fd").mkdir(parents=True)
        (tmp_path / f"{pid}/fd/3").symlink_to(f"/dev/{target}")
        (tmp_path / f"{pid}/cgroup").write_text(f"0::/system.slice/{unit}\n")
        (tmp_path / f"{pid}/comm").write_text("python\n")
    idle = {"nvml": {"state": "ok"}, "gpus": [{"processes": []}]}
    assert find_gpu_processes(idle, tmp_path) == [GpuProcess(7, "python", "a.scope", is_job=False)]
    assert find_gpu_processes({"nvml": {"state": "mismatch"}, "gpus": []}, tmp_path)[0].is_job


def test_daemon_reload_affects_only_units_whose_device_list_lacks_the_gpus():
    allowed = {"hook": ["/dev/char/1:3 rwm"], "cdi": ["/dev/char/1:3 rwm", "/dev/char/195:0 rw"], "plain": []}
    processes = [GpuProcess(1, "", unit, True) for unit in allowed]

    def affected_units(*, has_links):
        def property_of(unit, key):
            return allowed[unit] if key == "DeviceAllow" else ["auto"]

        return [process.unit for process in affected_by_daemon_reload(processes, property_of, lambda path: has_links)]

    assert (affected_units(has_links=True), affected_units(has_links=False)) == (["hook"], ["hook", "cdi"])


def test_only_the_last_start_of_fabric_manager_counts(tmp_path):
    banner, success = "is running with the following configuration", "Successfully configured all the available"
    log = tmp_path / "log"
    log.write_text(f'{banner}\n{success}\n{banner}\n[ERROR] "ib_umad" has not been loaded\n')
    os.utime(log, (100, 100))
    lines = fabric_log.since_last_start(log, 99)
    assert not fabric_log.shows_success(lines, age=10**6)
    assert "linux-modules-extra" in fabric_log.explain(lines)
    assert fabric_log.since_last_start(log, 101) == []


def test_fabric_managers_settings_are_edited_in_place():
    text = "# LOG_LEVEL=9\r\nLOG_LEVEL = 4\r\nFABRIC_MODE=0"
    assert edit_config(text, {"LOG_LEVEL": "4"}) == text
    assert (
        edit_config(text, {"LOG_LEVEL": r"\1", "NEW": "1"})
        == "# LOG_LEVEL=9\r\nLOG_LEVEL=\\1\r\nFABRIC_MODE=0\nNEW=1\n"
    )
