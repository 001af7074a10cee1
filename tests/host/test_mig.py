import re
import subprocess
import threading
from types import SimpleNamespace

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.mig_instances import IRREGULAR
from plugins.module_utils._host.tasks import run_mig
from plugins.module_utils._operands.mig_profiles import named_layouts
from plugins.plugin_utils._mig_layouts import expand_layout

from .conftest import BINDING

BALANCED = {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}


def config_with(instances, **fields):
    return [{"mig-enabled": True, "mig-devices": instances, **fields}]


def mig(config, *, check=False, force=False):
    config = named_layouts()[config] if isinstance(config, str) else config
    params = {"config": config, "force": force, "timeout": 30, "nvml_binding": BINDING}
    return run_mig(SimpleNamespace(params=params, check_mode=check))


def layouts(result):
    return [gpu["instances"] if gpu["enabled"] else None for gpu in result["gpus"]]


def state_mtimes(hardware):
    return {path: path.stat().st_mtime_ns for path in hardware.state.rglob("*")}


@pytest.fixture
def job():
    with subprocess.Popen(["sleep", "600"]) as process:
        # The process is reaped as soon as it exits, as it would be on a host.
        threading.Thread(target=process.wait, daemon=True).start()
        yield process
        process.kill()


def test_layouts_are_previewed_applied_idempotent_and_removed(hardware):
    hardware.add_gpus(2)
    before = state_mtimes(hardware)
    preview = mig("all-balanced", check=True)
    assert state_mtimes(hardware) == before

    result = mig("all-balanced")

    assert preview == result
    assert (result["changed"], layouts(result)) == (True, [BALANCED] * 2)
    assert result["diff"]["after"].splitlines()[0] == "GPU 0: 2 x 1g.10gb, 1 x 2g.20gb, 1 x 3g.40gb"
    before = state_mtimes(hardware)
    assert (mig("all-balanced")["changed"], state_mtimes(hardware)) == (False, before)
    assert layouts(mig(config_with({"1g.10gb": 7}, devices=[1]))) == [BALANCED, {"1g.10gb": 7}]
    assert layouts(mig("all-disabled")) == [None, None]
    assert not list(hardware.state.rglob("instance.*"))


def test_busy_gpu_is_refused_only_if_it_would_change(hardware, job):
    hardware.add_gpus(2)
    mig(config_with(BALANCED, devices=[1]))
    hardware.set(1, pid=job.pid)
    before = state_mtimes(hardware)

    with pytest.raises(HostError, match=rf"GPU 1 .*sleep \(pid {job.pid}\).*force"):
        mig("all-1g.10gb")
    assert state_mtimes(hardware) == before
    assert mig("all-1g.10gb", force=True, check=True)["stopped"][0]["pid"] == job.pid
    assert mig("all-balanced", force=True)["stopped"] == []
    assert job.returncode is None

    assert layouts(mig("all-1g.10gb", force=True)) == [{"1g.10gb": 7}] * 2
    assert job.wait() == -15


def test_order_that_fits_is_found(hardware):
    hardware.add_gpus(1)
    # Placed first, the 3g instance takes the slots that both 2g instances need.
    assert layouts(mig(config_with({"3g.40gb": 1, "2g.20gb": 2}))) == [{"3g.40gb": 1, "2g.20gb": 2}]


@pytest.mark.parametrize(
    ("instances", "problem"),
    [
        ({"1g.5gb": 1}, r"GPU 0 .*profile 1g\.5gb.*1g\.10gb"),
        ({"3g.40gb": 3}, r"GPU 0 .* 2 of 3g\.40gb"),
        ({"7g.80gb": 1, "1g.10gb": 1}, "GPU 0 .*8 slices"),
    ],
)
def test_impossible_layout_destroys_no_instance(hardware, instances, problem):
    hardware.add_gpus(1)
    mig("all-balanced")
    before = state_mtimes(hardware)

    with pytest.raises(HostError, match=problem):
        mig(config_with(instances))

    assert state_mtimes(hardware) == before


def test_layout_that_turns_out_not_to_fit_is_rolled_back(hardware):
    hardware.add_gpus(1)
    mig("all-balanced")

    result = mig(config_with({"3g.40gb": 2, "1g.10gb": 1}))

    assert re.search("GPU 0 .*fit.*restored", result["msg"])
    assert (result["failed"], layouts(result)) == (True, [BALANCED])


def test_mode_that_needs_a_reset_asks_for_a_reboot_and_is_finished_after_it(hardware):
    hardware.add_gpus(1, mig_activation=16)

    first, second = mig("all-1g.10gb"), mig("all-1g.10gb")

    assert [(result["changed"], result["reboot_required"]) for result in (first, second)] == [
        (True, True),
        (False, True),
    ]
    assert mig("all-disabled")["gpus"][0]["pending"] is False
    hardware.set(0, mig=1, mig_pending=1)
    assert layouts(mig("all-1g.10gb")) == [{"1g.10gb": 7}]


def test_monitor_that_holds_the_gpu_open_is_explained(hardware):
    hardware.add_gpus(1, mig_activation=19)
    result = mig("all-1g.10gb")
    assert ("nvidia-dcgm" in result["msg"], result["reboot_required"]) == (True, False)


def test_instance_without_its_compute_instance_is_recreated(hardware):
    hardware.add_gpus(1)
    mig("all-7g.80gb")
    hardware.set(0, **{"compute.0": None})

    result = mig("all-7g.80gb")

    assert IRREGULAR in result["diff"]["before"]
    assert layouts(result) == [{"7g.80gb": 1}]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"mig-enabled": True}, "^config .*list"),
        (
            [{"mig-enable": True, "devices": "0"}],
            r"config\[0\]\.mig-enable: .*\n.*\.devices: .*\n.*\.mig-enabled: ",
        ),
        ([{"mig-enabled": False, "mig-devices": {"1g.10gb": 1}}], r"\.mig-devices: .*mig-enabled"),
        (config_with({"1g.10gb": "7"}), r"\.mig-devices: .*count"),
        (config_with({}, **{"device-filter": "H100"}), r"\.device-filter: "),
        (config_with({}, **{"device-filter": 0x20B010DE}), "config .*devices and device-filter"),
        (config_with({}, devices=[2]), "no GPU 2"),
        (config_with({}) + config_with(BALANCED), "GPU 0 .*layouts"),
        (config_with({}), "GPU 1 .*MIG on, without instances: .*MIG"),
    ],
)
def test_invalid_config_changes_nothing(hardware, config, problem):
    hardware.add_gpus(1)
    hardware.add_gpus(1, 0x26B9, mig=None)
    before = state_mtimes(hardware)

    with pytest.raises(HostError, match=problem):
        mig(config)

    assert state_mtimes(hardware) == before
    assert not mig("all-disabled")["changed"]


@pytest.mark.parametrize(("code", "remediation"), [(9, "gpu_facts"), (4, "become")])
def test_nvml_errors_come_with_a_remediation(hardware, code, remediation):
    hardware.set(fail={"InitWithFlags": code})
    with pytest.raises(HostError, match=remediation):
        mig("all-disabled")


@pytest.mark.parametrize("ids", [{"0x290110DE", "0x290910DE"}, {"0x31C210DE", "0x31C310DE"}], ids=["B200", "GB300"])
def test_a_named_layout_selects_a_gpu_by_either_of_its_ids(ids):
    assert ids in [set(entry["device-filter"]) for entry in expand_layout("all-balanced", "config")]
