"""These tests run the code of gpu_facts with the real nvidia-ml-py, over a fake NVML library."""

import math
import os
import re
from pathlib import Path

import pytest
import yaml

from plugins.module_utils._health.doctor.hosts import HostFacts
from plugins.module_utils._host import readiness
from plugins.module_utils._host.conditions import Reason
from plugins.module_utils._host.facts import gather_facts
from plugins.module_utils._host.isolation import UnresponsiveError, run_isolated
from plugins.module_utils._host.nvml import Code, pci_address
from plugins.modules import gpu_facts

from ..lab.hardware import DRIVER, NVSWITCH
from .conftest import BINDING

HANG, CRASH = -1, -2


def reasons(result):
    return [condition["reason"] for condition in result["conditions"]]


@pytest.fixture
def facts(hardware):
    def facts(commands=None, timeout=30):
        return gather_facts(
            hardware.root, BINDING, lambda command: (commands or {}).get(" ".join(command), ""), timeout
        )

    return facts


def test_healthy_hgx_has_all_facts_and_no_problem(hardware, facts):
    hardware.add_gpus(2, links=18, fabric_state=3, corrected=4)
    hardware.set(1, pid=os.getpid(), links_down=2, cluster=0xAB)
    hardware.add_device("0000:07:00.0", NVSWITCH, kind=0x068000)

    result = facts()

    assert (result["has_gpu"], result["problems"]) == (True, [])
    assert result["needs"] == {
        "kernel_modules": "any",
        "last_branch": None,
        "fabric_manager": True,
        "nvlsm": False,
        "imex": False,
    }
    assert result["nvml"] == {
        "state": "ok",
        "error": None,
        "driver_version": DRIVER,
        "version": f"13.{DRIVER}",
        "cuda_version": "13.0",
    }
    assert result["pci"]["gpus"][1] == {"address": "0000:1b:00.0", "device_id": "2330", "driver": "nvidia"}
    (process,) = result["gpus"][1].pop("processes")
    assert (process["pid"], process["memory"], bool(process["name"])) == (os.getpid(), 2**30, True)
    assert result["gpus"][1] == {
        "index": 1,
        "state": "ok",
        "pci_address": "0000:1b:00.0",
        "uuid": "GPU-1",
        "name": "NVIDIA H100 80GB HBM3",
        "serial": "161",
        "vbios": "96.00",
        "architecture": "hopper",
        "compute_capability": "9.0",
        "persistence_mode": True,
        "memory": {"total": 80 * 2**30, "reserved": 2 * 2**30, "used": 2**30, "free": 77 * 2**30},
        "ecc": {"enabled": True, "pending": True, "corrected": 4, "uncorrected": 0},
        "remapped_rows": {"correctable": 0, "uncorrectable": 0, "pending": False, "failed": False},
        "mig": {"enabled": False, "pending": False, "instances": {}},
        "nvlink": {"links": 18, "active": 16},
        "fabric": {
            "state": "completed",
            "ready": True,
            "error": None,
            "health": "healthy",
            "clique_id": 7,
            "cluster_uuid": "abababab-abab-abab-abab-abababababab",
        },
        "recovery_action": "none",
        "errors": {},
    }


@pytest.mark.parametrize(
    ("devices", "modules", "branch_limit", "imex"),
    [
        ([0x102D], "proprietary", 470, False),
        ([0x1DB5], "proprietary", 580, False),
        ([0x1EB8, 0x26B9], "any", None, False),
        ([0x2342], "open", None, False),
        ([0x2901], "open", None, False),
        ([0x31C2], "open", None, True),
        ([0x2909], "open", None, False),
        ([0x31C3], "open", None, True),
        ([0x3041], "open", None, True),
        ([0x307F], "open", None, True),
        ([0x128B, 0x2330], "any", None, False),
    ],
    ids=[
        "K80",
        "V100",
        "T4 and L40S",
        "GH200",
        "B200",
        "GB300",
        "other B200",
        "other GB300",
        "Rubin",
        "other Rubin",
        "GT 710 and H100",
    ],
)
def test_hardware_needs_are_known_without_a_driver(hardware, facts, devices, modules, branch_limit, imex):
    hardware.set(fail={"InitWithFlags": 12})
    for index, device in enumerate(devices):
        hardware.add_device(f"0000:0{index}:00.0", device)

    result = facts()

    assert (result["needs"]["kernel_modules"], result["needs"]["last_branch"], result["needs"]["imex"]) == (
        modules,
        branch_limit,
        imex,
    )
    assert (result["needs"]["fabric_manager"], result["nvml"]["state"]) == (False, "no_library")
    assert reasons(result) == ["NvmlUnavailable"]
    assert "driver role" in result["conditions"][0]["remediation"]


def test_b200_nvlink_bridges_are_distinguished_from_network_cards(hardware, facts):
    hardware.add_gpus(1, 0x2901)
    for address, data in (("0000:05:00.0", "\x82SMDL=SW_MNG"), ("0000:06:00.0", "\x82ConnectX-7")):
        hardware.add_device(address, 0x1021, 0x15B3, 0x020700, vpd=data)

    result = facts()

    assert [bridge["address"] for bridge in result["pci"]["nvlink_bridges"]] == ["0000:05:00.0"]
    assert result["needs"]["fabric_manager"] is result["needs"]["nvlsm"] is True


def test_timeout_while_reading_product_data_is_reported(hardware, facts):
    hardware.add_gpus(1, 0x2901)
    hardware.add_device("0000:05:00.0", 0x1021, 0x15B3, 0x020700)
    os.mkfifo(hardware.root / "sys/bus/pci/devices/0000:05:00.0/vpd")
    condition = facts(timeout=2)["conditions"][0]
    assert condition["reason"] == "NvswitchDetectionFailed"
    assert re.search("0000:05:00.0.* 2 s", condition["message"])


def test_passed_through_virtual_and_other_devices_are_not_gpus(hardware, facts):
    hardware.add_device("0000:01:00.0", 0x2330, links={"driver": "vfio-pci"})
    hardware.add_device("0000:01:00.1", 0x22BA, kind=0x040300)
    hardware.add_device("0000:02:00.4", 0x2330, links={"physfn": "0000:02:00.0"})
    hardware.add_device("0000:03:00.0", 0x2000, 0x1A03, 0x030000)
    (hardware.root / "sys/bus/pci/devices/0000:04:00.0").mkdir()

    result = facts()

    assert (result["has_gpu"], result["problems"]) == (False, [])
    assert [device["address"] for device in result["pci"]["passed_through"]] == ["0000:01:00.0"]


def test_upgrade_under_a_loaded_module_names_all_three_versions(hardware, facts):
    hardware.add_gpus(1)
    hardware.set(fail={"InitWithFlags": 18})
    for path, text in (("sys/module/nvidia", "550.120\n"), ("proc/driver/nvidia", "NVIDIA UNIX x86_64 Kernel Module")):
        (hardware.root / path).mkdir(parents=True)
        (hardware.root / path / "version").write_text(text)
    (hardware.root / "libnvidia-ml.so.1").symlink_to(f"libnvidia-ml.so.{DRIVER}")
    commands = {
        "modinfo nvidia-current-open": f"version:        {DRIVER}\nlicense:        Dual MIT/GPL\nsrcversion:     5A\n",
        "ldconfig -p": f"2 libs found\n\tlibnvidia-ml.so.1 (libc6,x86-64) => {hardware.root}/libnvidia-ml.so.1\n",
    }

    result = facts(commands)

    assert result["driver"] == {
        "loaded": "550.120",
        "loaded_modules": "proprietary",
        "on_disk": DRIVER,
        "on_disk_modules": "open",
        "library": DRIVER,
        "mismatch": True,
    }
    (condition,) = result["conditions"]
    assert condition["reason"] == "NvmlUnavailable"
    assert re.findall(r"\d+(?:\.\d+)+", condition["message"]) == ["550.120", DRIVER, DRIVER]
    assert "reboot" in condition["remediation"]


@pytest.mark.parametrize(
    ("state", "reason", "detail", "retryable"),
    [
        ({"fabric_state": 2}, "FabricNotReady", "in progress.*802", True),
        ({"fabric_state": 3, "fabric_status": 999}, "FabricNotReady", "Unknown Error", False),
        ({"fabric_state": 3, "fabric_health": 3}, "FabricUnhealthy", "limited capacity", False),
        ({"rows_pending": 1}, "RowRemapPending", "GPU 0", False),
        ({"rows_failed": 1}, "RowRemapFailed", "GPU 0", False),
        ({"recovery_action": 2}, "RecoveryActionRequired", "node_reboot", False),
        ({"fail": {"DeviceGetHandleByIndex_v2": 15}}, "GpuUnusable", "GPU 0 [^(]*GPU is lost", False),
        ({"fail": {"DeviceGetMemoryInfo": 15}}, "GpuUnusable", "0000:1a:00.0.*GPU is lost", False),
        ({"fail": {"DeviceGetMemoryInfo": CRASH}}, "GpuUnusable", "nvmlDeviceGetMemoryInfo crashed", False),
        ({"fail": {"DeviceGetEccMode": HANG}}, "GpuUnusable", "nvmlDeviceGetEccMode.* 2 s", False),
    ],
)
def test_problem_of_one_gpu_is_a_condition_and_hides_no_other_gpu(hardware, facts, state, reason, detail, retryable):
    hardware.add_gpus(2)
    hardware.set(0, **state)

    result = facts(timeout=2 if HANG in state.get("fail", {}).values() else 30)

    (condition,) = result["conditions"]
    assert (condition["subject"], condition["reason"], condition["retryable"]) == ("GPU 0", reason, retryable)
    assert re.search(detail, condition["message"])
    assert (result["nvml"]["state"], result["gpus"][1]["state"], result["gpus"][1]["uuid"]) == ("ok", "ok", "GPU-1")


@pytest.mark.parametrize(
    ("code", "state", "detail"),
    [
        (9, "no_driver", "running kernel"),
        (999, "error", "Unknown Error"),
        (HANG, "unresponsive", "nvmlInit"),
    ],
)
def test_nvml_init_failure_is_a_condition(hardware, facts, code, state, detail):
    hardware.add_device("0000:01:00.0", 0x2330, links={"driver": "nouveau"})
    hardware.set(fail={"InitWithFlags": code})

    result = facts(timeout=2 if code == HANG else 30)

    assert (result["nvml"]["state"], result["gpus"]) == (state, [])
    assert reasons(result) == ["ConflictingDriver", "NvmlUnavailable"]
    assert result["conditions"][0]["subject"] == "nouveau"
    assert "0000:01:00.0" in result["conditions"][0]["message"]
    assert detail in result["problems"][1]


@pytest.mark.parametrize(("branch", "api"), [("new", 2), ("535", 0)])
def test_unsupported_features_are_null_and_no_problem(hardware, facts, api):
    hardware.add_gpus(1, fabric_state=3, serial=None, mig=None, recovery_action=None, fail={"DeviceGetEccMode": 3})
    hardware.set(fabric_api=api)

    result = facts()

    (gpu,) = result["gpus"]
    assert (gpu["fabric"]["ready"], gpu["fabric"]["health"], gpu["errors"], result["problems"]) == (True, None, {}, [])
    assert [gpu[name] for name in ("serial", "mig", "recovery_action", "ecc", "nvlink")] == [None] * 5


def test_facts_agree_with_a_real_h200_and_its_nvidia_smi(hardware, facts):
    recorded = yaml.safe_load(Path(__file__).with_name("h200.yml").read_text())
    expected = recorded["gpu_facts"]
    identity = {name: expected["gpus"][0][name] for name in ("name", "uuid", "serial", "vbios")}
    memory = {f"memory_{name}": size for name, size in recorded["nvml_memory"].items()}
    hardware.add_device("0000:00:06.0", 0x2335, links={"driver": "nvidia"})
    hardware.set(count=1, driver_version="580.178.04", version="13.580.178.04")
    hardware.set(0, bus_id="00000000:00:06.0", architecture=9, mig=0, recovery_action=0, **identity, **memory)

    result = facts()

    mebibytes = {name: math.ceil(size / 2**20) for name, size in result["gpus"][0].pop("memory").items()}
    assert mebibytes == recorded["nvidia_smi_memory"]
    for name in ("nvml", "gpus", "pci", "needs", "conditions"):
        assert result[name] == expected[name]


def test_driver_without_the_second_memory_call_counts_its_reserve_as_used(hardware, facts):
    hardware.add_gpus(1, fail={"DeviceGetMemoryInfo_v2": Code.FUNCTION_NOT_FOUND.value})

    (gpu,) = facts()["gpus"]

    assert gpu["memory"] == {"total": 80 * 2**30, "reserved": None, "used": 3 * 2**30, "free": 77 * 2**30}
    assert gpu["errors"] == {}


def test_problems_are_the_explanations_of_the_conditions(hardware, facts):
    hardware.add_gpus(2)
    hardware.set(0, recovery_action=99)
    hardware.set(1, fabric_state=2)

    result = facts()

    recovery, fabric = result["conditions"]
    assert list(recovery) == ["subject", "reason", "message", "remediation", "retryable"]
    assert (recovery["subject"], recovery["reason"], recovery["retryable"]) == (
        "GPU 0",
        "RecoveryActionRequired",
        False,
    )
    assert (fabric["subject"], fabric["reason"], fabric["retryable"]) == ("GPU 1", "FabricNotReady", True)
    assert result["problems"] == [recovery["message"], f"{fabric['message']} {fabric['remediation']}"]


@pytest.mark.parametrize(
    ("state", "action", "blocker"),
    [
        ({}, "none", None),
        ({"recovery_action": None}, None, None),
        ({"fail": {"DeviceGetFieldValues": 999}}, None, None),
        ({"rows_pending": 1, "corrected": 9, "uncorrected": 1}, "none", None),
        ({"recovery_action": 5}, "recover_imex_domain", None),
        ({"recovery_action": 99}, "99", None),
        ({"recovery_action": 1}, "gpu_reset", Reason.RECOVERY_ACTION_REQUIRED),
        ({"recovery_action": 2}, "node_reboot", Reason.RECOVERY_ACTION_REQUIRED),
        ({"recovery_action": 3}, "drain_p2p", Reason.RECOVERY_ACTION_REQUIRED),
        ({"recovery_action": 4}, "drain_and_reset", Reason.RECOVERY_ACTION_REQUIRED),
        ({"recovery_action": 6}, "bus_reset", Reason.RECOVERY_ACTION_REQUIRED),
        ({"recovery_action": 7}, "system_reboot", Reason.RECOVERY_ACTION_REQUIRED),
        ({"recovery_action": None, "fail": {"DeviceGetEccMode": 16}}, "gpu_reset", Reason.RECOVERY_ACTION_REQUIRED),
        ({"fail": {"all": 16}}, "gpu_reset", Reason.RECOVERY_ACTION_REQUIRED),
        ({"rows_failed": 1}, "none", Reason.ROW_REMAP_FAILED),
    ],
)
def test_only_a_gpu_that_must_get_no_work_makes_the_host_unready(hardware, facts, state, action, blocker):
    hardware.add_gpus(2)
    hardware.set(1, **state)

    result = facts()

    assert result["gpus"][1]["recovery_action"] == action
    assert HostFacts.from_fact("host", result).working_gpus == (1 if blocker else 2)
    if blocker:
        (condition,) = readiness.check_host(result)
        assert (condition.reason, condition.subject, condition.retryable) == (blocker, "GPU 1", False)
        assert condition.as_dict() in result["conditions"]
    else:
        assert readiness.check_gpus(result) == []


@pytest.mark.parametrize("nvml_fails", [False, True])
def test_gpu_that_has_fallen_off_the_bus_is_named_first(hardware, facts, nvml_fails):
    hardware.add_gpus(2)
    hardware.set(fail={"InitWithFlags": 999 if nvml_fails else None})
    hardware.set(1, fail={"all": Code.GPU_IS_LOST.value})
    devices = hardware.root / "sys/bus/pci/devices"
    # A virtual function in a guest can have all ones for its ids, and is healthy.
    (devices / "0000:1a:00.0/config").write_bytes(b"\xff" * 4 + bytes(60))
    (devices / "0000:1b:00.0/config").write_bytes(b"\xff" * 64)

    result = facts()

    assert reasons(result) == ["GpuOffBus", "NvmlUnavailable" if nvml_fails else "GpuUnusable"]
    (condition,) = readiness.check_host(result)
    assert (condition.reason, condition.subject) == (Reason.GPU_OFF_BUS, "0000:1b:00.0")


def test_every_reason_is_documented():
    documented = yaml.safe_load(gpu_facts.RETURN)["ansible_facts"]["contains"]["nvidia"]["contains"]["conditions"]
    assert documented["contains"]["reason"]["choices"] == [reason.value for reason in Reason]


def test_gpu_that_nvml_does_not_see_is_named(hardware, facts):
    hardware.add_gpus(1)
    hardware.add_device("0000:ff:00.0", 0x2330)
    (condition,) = facts()["conditions"]
    assert (condition["reason"], condition["subject"]) == ("GpuMissing", "0000:ff:00.0")
    assert "1 of 2" in condition["message"]


def test_gpus_that_need_different_kernel_modules_are_incompatible(hardware, facts):
    hardware.add_gpus(1, 0x1DB5)
    hardware.add_gpus(1, 0x2901)
    assert reasons(facts()) == ["IncompatibleGpus"]


def test_wide_pci_domain_keeps_its_digits():
    assert pci_address(b"00000009:01:00.0") == "0009:01:00.0"
    assert pci_address("00010000:0A:00.0") == "10000:0a:00.0"


def test_bug_in_isolated_work_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="ZeroDivisionError") as caught:
        list(run_isolated(lambda _report_step: iter([{"a": 1 / 0}]), 30))
    assert not isinstance(caught.value, UnresponsiveError)
