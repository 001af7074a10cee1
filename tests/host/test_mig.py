import subprocess
import threading
from types import SimpleNamespace

import pytest

from plugins.module_utils._host.base import HostError
from plugins.module_utils._host.tasks import set_mig
from plugins.module_utils._operands.mig_profiles import named_layouts

from .conftest import BINDING

BALANCED = {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}


def split(instances, **more):
    return [{"mig-enabled": True, "mig-devices": instances, **more}]


def mig(config, *, check=False, force=False):
    config = named_layouts()[config] if isinstance(config, str) else config
    params = {"config": config, "force": force, "timeout": 30, "nvml_binding": BINDING}
    return set_mig(SimpleNamespace(params=params, check_mode=check))


def layouts(result):
    return [gpu["instances"] if gpu["enabled"] else None for gpu in result["gpus"]]


def files(hardware):
    return {path: path.stat().st_mtime_ns for path in hardware.state.rglob("*")}


@pytest.fixture
def job():
    with subprocess.Popen(["sleep", "600"]) as process:
        # Reaped at once, as a process on a host would be.
        threading.Thread(target=process.wait, daemon=True).start()
        yield process
        process.kill()


def test_layouts_are_previewed_made_kept_and_removed(hardware):
    hardware.add_gpus(2)
    before = files(hardware)
    preview = mig("all-balanced", check=True)
    assert files(hardware) == before

    result = mig("all-balanced")

    assert preview == result
    assert (result["changed"], layouts(result)) == (True, [BALANCED] * 2)
    assert result["diff"]["after"].splitlines()[0] == "GPU 0: 2 x 1g.10gb, 1 x 2g.20gb, 1 x 3g.40gb"
    before = files(hardware)
    assert (mig("all-balanced")["changed"], files(hardware)) == (False, before)
    assert layouts(mig(split({"1g.10gb": 7}, devices=[1]))) == [BALANCED, {"1g.10gb": 7}]
    assert layouts(mig("all-disabled")) == [None, None]
    assert not list(hardware.state.rglob("instance.*"))


def test_busy_gpu_is_refused_only_if_it_would_change(hardware, job):
    hardware.add_gpus(2)
    mig(split(BALANCED, devices=[1]))
    hardware.set(1, pid=job.pid)
    before = files(hardware)

    with pytest.raises(HostError, match=rf"GPU 1 is used by sleep \(pid {job.pid}\)"):
        mig("all-1g.10gb")
    assert files(hardware) == before
    assert mig("all-1g.10gb", force=True, check=True)["stopped"][0]["pid"] == job.pid
    assert mig("all-balanced", force=True)["stopped"] == []
    assert job.returncode is None

    assert layouts(mig("all-1g.10gb", force=True)) == [{"1g.10gb": 7}] * 2
    assert job.wait() == -15


def test_order_that_fits_is_found(hardware):
    hardware.add_gpus(1)
    # Placed first, the 3g instance takes the slots that both 2g instances need.
    assert layouts(mig(split({"3g.40gb": 1, "2g.20gb": 2}))) == [{"3g.40gb": 1, "2g.20gb": 2}]


@pytest.mark.parametrize(
    ("instances", "problem"),
    [
        ({"1g.5gb": 1}, "it has no profile 1g.5gb, only 1g.10gb"),
        ({"3g.40gb": 3}, "room for 2"),
        ({"7g.80gb": 1, "1g.10gb": 1}, "takes 8 slices"),
    ],
)
def test_layout_that_cannot_be_made_destroys_nothing(hardware, instances, problem):
    hardware.add_gpus(1)
    mig("all-balanced")
    before = files(hardware)

    with pytest.raises(HostError, match=problem):
        mig(split(instances))

    assert files(hardware) == before


def test_layout_that_turns_out_not_to_fit_is_undone(hardware):
    hardware.add_gpus(1)
    mig("all-balanced")

    result = mig(split({"3g.40gb": 2, "1g.10gb": 1}))

    assert "do not fit together. Its earlier instances were made again" in result["msg"]
    assert (result["failed"], layouts(result)) == (True, [BALANCED])


def test_mode_that_needs_a_reset_asks_for_a_reboot_and_is_finished_after_it(hardware):
    hardware.add_gpus(1, mig_activation=16)

    first, second = mig("all-1g.10gb"), mig("all-1g.10gb")

    assert [(one["changed"], one["reboot_required"]) for one in (first, second)] == [(True, True), (False, True)]
    assert mig("all-disabled")["gpus"][0]["pending"] is False
    hardware.set(0, mig=1, mig_pending=1)
    assert layouts(mig("all-1g.10gb")) == [{"1g.10gb": 7}]


def test_monitor_that_holds_the_gpu_open_is_explained(hardware):
    hardware.add_gpus(1, mig_activation=19)
    result = mig("all-1g.10gb")
    assert ("such as nvidia-dcgm" in result["msg"], result["reboot_required"]) == (True, False)


def test_instance_without_its_compute_instance_is_made_again(hardware):
    hardware.add_gpus(1)
    mig("all-7g.80gb")
    hardware.set(0, **{"compute.0": None})

    result = mig("all-7g.80gb")

    assert "not one whole compute instance" in result["diff"]["before"]
    assert layouts(result) == [{"7g.80gb": 1}]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"mig-enabled": True}, "or a list of entries"),
        (
            [{"mig-enable": True, "devices": "0"}],
            "mig-enable: unknown field.*\n.*devices: must be all.*\n.*true or false",
        ),
        ([{"mig-enabled": False, "mig-devices": {"1g.10gb": 1}}], "needs mig-enabled: true"),
        (split({"1g.10gb": "7"}), "must give a count"),
        (split({}, **{"device-filter": "H100"}), "must hold PCI ids"),
        (split({}, **{"device-filter": 0x20B010DE}), "No entry of config is for a GPU of this host"),
        (split({}, devices=[2]), "There is no GPU 2"),
        (split({}) + split(BALANCED), "gives GPU 0 several layouts"),
        (split({}), "GPU 1 cannot have MIG on, without instances: it has no MIG"),
    ],
)
def test_mistakes_change_nothing(hardware, config, problem):
    hardware.add_gpus(1)
    hardware.add_gpus(1, 0x26B9, mig=None)
    before = files(hardware)

    with pytest.raises(HostError, match=problem):
        mig(config)

    assert files(hardware) == before
    assert not mig("all-disabled")["changed"]


@pytest.mark.parametrize(("code", "advice"), [(9, "MIG needs a working driver"), (4, "Use become")])
def test_nvml_errors_come_with_advice(hardware, code, advice):
    hardware.set(fail={"InitWithFlags": code})
    with pytest.raises(HostError, match=advice):
        mig("all-disabled")
