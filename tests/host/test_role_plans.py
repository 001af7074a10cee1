"""Consent, the roles' variables, and what Fabric Manager's files say."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from plugins.module_utils._host import fabric_log
from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.roles import persistence, swap
from plugins.module_utils._host.roles.execution import carry_out
from plugins.module_utils._host.roles.fabric_manager import edited
from plugins.module_utils._host.roles.host import Host
from plugins.module_utils._host.roles.plan import Harm, Plan, Step
from plugins.module_utils._host.roles.settings import Settings
from plugins.module_utils._host.users import User, cut_off_by_a_reload, gpu_users


def outcome(plan, *, is_preview=False, has_consent=False):
    return carry_out(plan, Host(Path(), Path(), is_preview, "" if has_consent else "x_allow_disruption"))


def test_no_step_is_taken_if_a_later_one_lacks_consent():
    done = []
    steps = [
        Step("write", lambda: done.append(1)),
        Step("restart", lambda: done.append(2), Harm("ends", lambda: ["a job"])),
    ]
    with pytest.raises(HostError, match=r"(?s)That ends a job.*x_allow_disruption=true"):
        outcome(Plan(steps))
    assert outcome(Plan(steps), is_preview=True)["summary"][:2] == ["would write", "would restart, which ends a job"]
    assert not done
    assert outcome(Plan(steps), has_consent=True)["changed"]
    assert done == [1, 2]


def test_a_job_that_starts_during_the_download_is_not_disturbed():
    jobs = []
    steps = [Step("download", lambda: jobs.append("a job")), Step("restart", jobs.clear, Harm("ends", lambda: jobs))]
    assert "It could not restart. By now, that ends a job." in outcome(Plan(steps))["msg"]
    assert jobs


def test_steps_that_are_planned_late_need_consent_too(monkeypatch):
    jobs, host = ["a job"], Host(Path(), Path(), False, "x_allow_disruption")
    monkeypatch.setattr(persistence, "_steps", lambda _: [Step("reload", jobs.clear, Harm("ends", lambda: jobs))])
    result = carry_out(Plan(persistence.steps(host, is_wanted=True, is_unknown=True)), host)
    assert ("By now, that ends a job." in result["msg"], jobs) == (True, ["a job"])


@pytest.mark.parametrize("has_consent", [False, True])
def test_a_job_that_starts_just_before_the_gpus_are_freed_is_killed_only_with_consent(monkeypatch, has_consent):
    job, killed = User(7, "python", "a.scope", is_job=True), []
    monkeypatch.setattr(swap, "stop_users", killed.extend)
    host = SimpleNamespace(users=lambda: [job], facts={})
    monkeypatch.setattr(swap.kernel, "rivals", lambda _: [])
    swap.Swap(host, Plan(), may_reboot=False, may_disrupt=has_consent).unloading([])[0].do()
    assert killed == [job] * has_consent


def test_a_failed_step_is_recovered_from_and_says_how_far_it_got():
    def fail():
        raise HostError("No room.")

    recovered = []
    result = outcome(Plan([Step("stop", list), Step("install", fail)], recover=lambda: recovered.append(True)))
    assert result["msg"] == "It could not install. No room.\nDone before that: stop."
    assert (result["changed"], recovered) == (True, [True])


@pytest.mark.parametrize(
    ("read", "value", "cause"),
    [
        (lambda one: one.text("x", r"[\d.]+", "a version"), 550.12, "Put it in quotes"),
        (lambda one: one.url("x"), "https://mirror/a b", "must be a URL"),
        (lambda one: one.url("x"), "https://mirror/a\ngpgcheck=0", "must be a URL"),
        (
            lambda one: one.assignments("x", r"\w+", "words"),
            {"A": "1\ninstall nvidia sh"},
            "must be a mapping to words",
        ),
        (lambda one: one.assignments("x", r"\w+", "words"), {"A B": 1}, "plain names"),
        (lambda one: one.seconds("x", unset=1), -1, "number of seconds"),
    ],
)
def test_a_value_that_would_not_stay_text_is_refused_by_name(read, value, cause):
    with pytest.raises(HostError, match=f"driver_x .*{cause}"):
        read(Settings("driver", {"x": value}))


def test_users_are_found_by_their_open_files_and_nvidias_daemons_are_none(tmp_path):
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
    assert gpu_users(idle, tmp_path) == [User(7, "python", "a.scope", is_job=False)]
    assert gpu_users({"nvml": {"state": "mismatch"}, "gpus": []}, tmp_path)[0].is_job


def test_a_reload_cuts_off_only_those_whose_gpus_systemd_does_not_know():
    allowed = {"hook": ["/dev/char/1:3 rwm"], "cdi": ["/dev/char/1:3 rwm", "/dev/char/195:0 rw"], "plain": []}
    users = [User(1, "", unit, True) for unit in allowed]

    def cut_off(*, has_links):
        def property_of(unit, key):
            return allowed[unit] if key == "DeviceAllow" else ["auto"]

        return [user.unit for user in cut_off_by_a_reload(users, property_of, lambda path: has_links)]

    assert (cut_off(has_links=True), cut_off(has_links=False)) == (["hook"], ["hook", "cdi"])


def test_only_the_last_start_of_fabric_manager_counts(tmp_path):
    banner, success = "is running with the following configuration", "Successfully configured all the available"
    log = tmp_path / "log"
    log.write_text(f'{banner}\n{success}\n{banner}\n[ERROR] "ib_umad" has not been loaded\n')
    os.utime(log, (100, 100))
    lines = fabric_log.since_last_start(log, 99)
    assert not fabric_log.shows_success(lines, age=10**6)
    assert "Load the module ib_umad" in fabric_log.explained(lines)
    assert fabric_log.since_last_start(log, 101) == []


def test_fabric_managers_settings_are_edited_in_place():
    text = "# LOG_LEVEL=9\r\nLOG_LEVEL = 4\r\nFABRIC_MODE=0"
    assert edited(text, {"LOG_LEVEL": "4"}) == text
    assert edited(text, {"LOG_LEVEL": r"\1", "NEW": "1"}) == "# LOG_LEVEL=9\r\nLOG_LEVEL=\\1\r\nFABRIC_MODE=0\nNEW=1\n"
