"""These tests cover the advice on versions that the host roles and the doctor give, on simulated hardware."""

import subprocess
import sys
from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest

from plugins.module_utils._health.doctor.hosts import HostFacts
from plugins.module_utils._health.doctor.page import render_page
from plugins.module_utils._health.doctor.report import examine_hosts
from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.facts import gather_facts
from plugins.module_utils._host.nvml import Code
from plugins.module_utils._host.packages.base import Package
from plugins.module_utils._host.roles import driver, variables
from plugins.module_utils._host.roles.advice import advise_on_dcgm, advise_on_driver
from plugins.module_utils._host.roles.plan import Host
from plugins.module_utils._host.roles.platforms import Platform
from plugins.module_utils._host.roles.settings import Settings
from plugins.modules.driver_plan_info import OPTIONS
from plugins.plugin_utils._payload import agent_files

from .conftest import BINDING

TODAY = date(2026, 12, 1)


def facts_of(hardware):
    return gather_facts(hardware.root, BINDING, lambda _command: "", 30)


def reasons(advice):
    return [entry.reason.value for entry in advice]


@pytest.fixture
def v100(hardware):
    hardware.set(fail={"InitWithFlags": Code.LIBRARY_NOT_FOUND.value})
    hardware.add_device("0000:01:00.0", 0x1DB5)
    return facts_of(hardware)


def test_a_driver_that_cannot_run_fails_the_role_and_only_leaves_the_host_out_of_an_upgrade(
    v100, tmp_path, monkeypatch
):
    monkeypatch.setattr(Platform, "read", lambda: Platform("Test", "rhel", "9", "x86_64", "5.14"))
    monkeypatch.setattr(Platform, "package_manager", lambda *_: SimpleNamespace(installed=list))
    defaults = {name: option.get("default") for name, option in OPTIONS.items()}
    params = variables.Driver.read(Settings("driver", defaults | {"version": "595"}))

    with pytest.raises(HostError, match="580"):
        driver.plan(params, Host(v100, "", tmp_path, {}, True))
    plan = driver.plan(params, Host(v100, "", tmp_path, {}, True, fails_if_blocked=False))

    result = plan.as_result("", has_consent=True)
    assert [(entry["reason"], entry["blocks"]) for entry in result["advice"]] == [("DriverUnsupported", True)]
    assert not result["pending"]


def test_each_role_advises_on_its_own_part(hardware):
    hardware.add_gpus(1)
    facts = facts_of(hardware)
    facts["gpus"][0] |= {"architecture": "hopper", "vbios": "96.00.74.00.01"}
    facts["driver"]["library"] = "580.95.05"
    installed = [Package("datacenter-gpu-manager-4-core", "1:4.2.3-1")]
    change = {"version": "580.95.05", "previous": "595.91.07", "kernel": "6.8", "module_options": {}}

    of_driver = advise_on_driver(facts, installed, TODAY, **change)

    assert reasons(of_driver) == ["KnownIssue", "CudaDowngrade", "BelowSecurityFloor"]
    assert reasons(advise_on_dcgm(facts, "4.4.1", TODAY)) == ["BelowSecurityFloor"]
    assert advise_on_dcgm(facts, "4.6.0", TODAY) == []
    facts["gpus"][0]["vbios"] = "96.00.30.00.01"
    assert reasons(advise_on_driver(facts, [], TODAY, **change)).count("KnownIssue") == 1


def test_the_doctor_gives_hosts_with_the_same_advice_one_line(v100):
    v100["driver"]["on_disk"] = "595.91.07"
    hosts = {name: HostFacts.from_fact(name, v100) for name in "ab"}

    report = examine_hosts(hosts, {}, datetime(2026, 12, 1, tzinfo=UTC)).as_dict()

    (advice,) = report["advice"]
    assert (advice["reason"], advice["nodes"]) == ("DriverUnsupported", ["a", "b"])
    assert advice["message"] in report["summary"][-1]
    assert advice["message"] in render_page(report)


def test_the_agents_archive_has_all_that_it_imports(tmp_path):
    archive = tmp_path / "agent.pyz"
    archive.write_bytes(agent_files()["agent.pyz"])
    script = f"import sys; sys.path.insert(0, {str(archive)!r}); import gpufleet._host.agent"
    assert subprocess.run([sys.executable, "-I", "-S", "-c", script], check=False).returncode == 0
