"""These tests cover the roles' plans, consent, the validation of variables, GPU processes and kernel modules."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from plugins.module_utils._host import fabric_log, systemd
from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.packages.dnf import _with_options
from plugins.module_utils._host.processes import GpuProcess, affected_by_daemon_reload, find_gpu_processes
from plugins.module_utils._host.roles import kernel, kernel_tasks, persistenced, service_tasks, units
from plugins.module_utils._host.roles.disruptions import Disruption
from plugins.module_utils._host.roles.markers import OLD_MODULE, PendingMarker
from plugins.module_utils._host.roles.plan import Host, Plan, checksum
from plugins.module_utils._host.roles.settings import Settings
from plugins.plugin_utils._role_plan import role_result

JOB = GpuProcess(7, "python", "a.scope", is_job=True)


@pytest.fixture(autouse=True)
def markers(tmp_path, monkeypatch):
    monkeypatch.setattr(PendingMarker, "_path", property(lambda marker: tmp_path / "markers" / marker.name))


def module(check_mode=False, **params):
    return SimpleNamespace(params=params, check_mode=check_mode)


def test_a_step_that_disrupts_is_refused_without_consent_and_named_in_a_preview():
    plan = Plan([("write", None), ("reload", Disruption("ends", [])), ("restart", Disruption("ends", ["a job"]))])
    result = plan.as_result("x_allow_disruption", has_consent=False)
    assert re.search(r"(?s)restart.*ends a job.*x_allow_disruption=true", result["refusal"])
    preview = role_result({**result, "check_mode": True})
    (refusal,) = preview["consent_refusals"]
    assert (preview["needs_consent"], preview["pending"], preview["changed"]) == (True, True, True)
    assert preview["summary"] == ["would write", "would reload", "would restart, which ends a job", refusal]

    allowed = {**plan.as_result("x_allow_disruption", has_consent=True), "check_mode": False}
    assert (allowed["refusal"], role_result(allowed, is_done=False)["changed"]) == ("", False)
    assert role_result(allowed, rebooted=True, status="Works.")["summary"][-2:] == ["did reboot", "Works."]


@pytest.mark.parametrize("affected_by", ["unload", "restart"])
@pytest.mark.parametrize(
    ("if_found", "check_mode"), [("report", False), ("fail", False), ("kill", False), ("kill", True)]
)
def test_a_job_that_starts_after_the_preflight_is_killed_only_with_consent(
    monkeypatch, affected_by, if_found, check_mode
):
    killed = []
    monkeypatch.setattr(service_tasks, "find_holders", lambda *_: [JOB])
    monkeypatch.setattr(service_tasks, "stop_gpu_processes", killed.extend)
    options = {"nvml_binding": None, "timeout": 1, "consent_variable": "x_allow_disruption"}
    task = module(check_mode, affected_by=affected_by, if_found=if_found, **options)
    if if_found == "fail":
        with pytest.raises(HostError, match=r"pid 7.*x_allow_disruption=true"):
            service_tasks.run_gpu_holders(task)
    else:
        assert service_tasks.run_gpu_holders(task)["holders"] == [JOB._asdict()]
    assert killed == ([JOB] if (if_found, check_mode) == ("kill", False) else [])


@pytest.mark.parametrize(
    ("holders", "allow_disruption", "allow_reboot", "cause"),
    [([JOB], False, True, "pid 7"), ([], False, False, "allow_reboot"), ([JOB], True, True, ""), ([], False, True, "")],
)
def test_a_stuck_module_asks_for_a_reboot_only_with_every_consent(
    monkeypatch, holders, allow_disruption, allow_reboot, cause
):
    def stuck(_names):
        raise HostError("Module nvidia is in use")

    monkeypatch.setattr(kernel, "is_loaded", lambda _: True)
    monkeypatch.setattr(kernel, "unload", stuck)
    monkeypatch.setattr(kernel_tasks, "find_gpu_processes", lambda _: holders)
    options = {"names": None, "version": None, "allow_disruption": allow_disruption, "allow_reboot": allow_reboot}
    if cause:
        with pytest.raises(HostError, match=cause):
            kernel_tasks.run_driver_modules(module(state="unloaded", **options))
    else:
        for state in ("unloaded", "loaded"):
            assert kernel_tasks.run_driver_modules(module(state=state, **options))["reboot_required"]
    assert bool(OLD_MODULE) == (not cause)


@pytest.mark.parametrize(
    ("text", "pending", "expected"),
    [
        (None, "", (True, "if_safe", [])),
        ("new", "", (False, "", [])),
        ("old", "", (True, "required", ["reload-a.service"])),
        ("new", "reload-a.service", (True, "required", ["reload-a.service"])),
        ("new", "agent", (True, "", ["agent"])),
    ],
)
def test_a_unit_restarts_after_a_change_or_a_killed_run_and_only_a_changed_one_needs_a_reload(
    tmp_path, monkeypatch, text, pending, expected
):
    states = ("loaded", "active", "enabled") if text else ("not-found", "inactive", "")
    monkeypatch.setattr(systemd, "unit", lambda name: systemd.Unit(name, *states, "", 0))
    monkeypatch.setattr(units, "UNIT_DIRECTORY", tmp_path)
    if text:
        (tmp_path / "a.service").write_text(text)
    if pending:
        PendingMarker(pending).add()
    host, plan = Host({}, "", tmp_path, {str(tmp_path / "a.service"): checksum(b"new")}, is_preview=False), Plan()
    host.daemon_reload_disruption = Disruption("takes the GPUs of", [JOB])

    unit = units.plan_own_service(plan, host, "a.service", PendingMarker("agent"))

    assert (unit["start"], unit["reload"], unit["markers"]) == expected
    assert bool(plan.as_result("", has_consent=False)["refusal"]) == (unit["reload"] == "required")


def test_a_directory_of_ours_is_removed_only_with_its_last_file(tmp_path):
    paths = [tmp_path / name for name in ("a.service.d/gpufleet.conf", "b.service.d/gpufleet.conf", "b.service.d/x")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    plan = Plan()
    plan.remove(*paths[:2], tmp_path / "missing")
    assert list(map(Path, plan.as_result("", has_consent=False)["remove"])) == [paths[0].parent, paths[1]]


def test_persistence_mode_is_turned_on_only_where_the_last_command_turns_it_off():
    vendor = "# /lib/systemd/system/nvidia-persistenced.service\nExecStart=/bin/p --no-persistence-mode -v\n"
    ours = f"# {units.drop_in(systemd.PERSISTENCED)}\nExecStart=\nExecStart=/bin/p --persistence-mode -v\n"
    assert persistenced.command_with_mode_on(vendor + ours) == "/bin/p --persistence-mode -v"
    assert persistenced.command_with_mode_on(f"{vendor}# /etc/mine.conf\nExecStart=/bin/mine\n") == ""


def test_dnf_options_are_added_to_the_end_of_the_matching_sections():
    text = _with_options("[cuda-x]\nmodule_hotfixes=0\n[base]\na=[b]", "cuda", "module_hotfixes=1")
    assert text.split() == ["[cuda-x]", "module_hotfixes=0", "module_hotfixes=1", "[base]", "a=[b]"]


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


@pytest.mark.parametrize(
    ("certificate", "is_ubuntu", "commands"),
    [
        ("", True, {"driver_build=precompiled", "update-secureboot-policy"}),
        ("", False, {"generate_mok", "openssl"}),
        ("/etc/mine.der", False, {"--import /etc/mine.der"}),
    ],
)
def test_the_refusal_under_secure_boot_names_the_commands_that_the_host_has(certificate, is_ubuntu, commands):
    known = "driver_build=precompiled|update-secureboot-policy|generate_mok|openssl|--import /etc/mine.der"
    assert set(re.findall(known, kernel.secure_boot_refusal(certificate, is_ubuntu=is_ubuntu))) == commands
