"""gpu_facts' code, with the real nvidia-ml-py over a stand-in for the library."""

import os

import pytest
import yaml

from plugins.module_utils._host.conditions import Reason
from plugins.module_utils._host.facts import gather
from plugins.module_utils._host.isolation import NoAnswer, isolated
from plugins.module_utils._host.nvml import pci_address
from plugins.modules import gpu_facts

from ..lab.hardware import DRIVER, NVSWITCH
from .conftest import BINDING

HANG, CRASH = -1, -2


@pytest.fixture
def facts(hardware):
    def facts(commands=None, timeout=30):
        return gather(hardware.root, BINDING, lambda command: (commands or {}).get(" ".join(command), ""), timeout)

    return facts


def test_healthy_hgx(hardware, facts):
    hardware.add_gpus(2, links=18, fabric_state=3, corrected=4)
    hardware.set(1, pid=os.getpid(), links_down=2, cluster=0xAB)
    hardware.add_device("0000:07:00.0", NVSWITCH, kind=0x068000)

    found = facts()

    assert (found["has_gpu"], found["problems"]) == (True, [])
    assert found["needs"] == {
        "kernel_modules": "any",
        "last_branch": None,
        "fabric_manager": True,
        "nvlsm": False,
        "imex": False,
    }
    assert found["nvml"] == {
        "state": "ok",
        "error": None,
        "driver_version": DRIVER,
        "version": f"13.{DRIVER}",
        "cuda_version": "13.0",
    }
    assert found["pci"]["gpus"][1] == {"address": "0000:1b:00.0", "device_id": "2330", "driver": "nvidia"}
    (process,) = found["gpus"][1].pop("processes")
    assert (process["pid"], process["memory"], bool(process["name"])) == (os.getpid(), 2**30, True)
    assert found["gpus"][1] == {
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
        "memory": {"total": 80 * 2**30, "used": 2**30, "free": 79 * 2**30},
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
    ],
    ids=["K80", "V100", "T4 and L40S", "GH200", "B200", "GB300"],
)
def test_hardware_says_what_it_needs_without_a_driver(hardware, facts, devices, modules, branch_limit, imex):
    hardware.set(fail={"InitWithFlags": 12})
    for index, device in enumerate(devices):
        hardware.add_device(f"0000:0{index}:00.0", device)

    found = facts()

    assert (found["needs"]["kernel_modules"], found["needs"]["last_branch"], found["needs"]["imex"]) == (
        modules,
        branch_limit,
        imex,
    )
    assert (found["needs"]["fabric_manager"], found["nvml"]["state"]) == (False, "no_library")
    assert found["problems"] == ["No driver is installed. The driver role installs one."]


def test_b200s_switches_are_told_from_network_cards(hardware, facts):
    hardware.add_gpus(1, 0x2901)
    for address, data in (("0000:05:00.0", "\x82SMDL=SW_MNG"), ("0000:06:00.0", "\x82ConnectX-7")):
        hardware.add_device(address, 0x1021, 0x15B3, 0x020700, vpd=data)

    found = facts()

    assert [bridge["address"] for bridge in found["pci"]["nvlink_bridges"]] == ["0000:05:00.0"]
    assert found["needs"]["fabric_manager"] is found["needs"]["nvlsm"] is True


def test_product_data_that_never_comes_is_reported(hardware, facts):
    hardware.add_gpus(1, 0x2901)
    hardware.add_device("0000:05:00.0", 0x1021, 0x15B3, 0x020700)
    os.mkfifo(hardware.root / "sys/bus/pci/devices/0000:05:00.0/vpd")
    assert "Reading the product data of 0000:05:00.0 did not return" in facts(timeout=2)["problems"][0]


def test_what_is_not_this_hosts_gpu_does_not_count(hardware, facts):
    hardware.add_device("0000:01:00.0", 0x2330, links={"driver": "vfio-pci"})
    hardware.add_device("0000:01:00.1", 0x22BA, kind=0x040300)
    hardware.add_device("0000:02:00.4", 0x2330, links={"physfn": "0000:02:00.0"})
    hardware.add_device("0000:03:00.0", 0x2000, 0x1A03, 0x030000)
    (hardware.root / "sys/bus/pci/devices/0000:04:00.0").mkdir()

    found = facts()

    assert (found["has_gpu"], found["problems"]) == (False, [])
    assert [device["address"] for device in found["pci"]["passed_through"]] == ["0000:01:00.0"]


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

    found = facts(commands)

    assert found["driver"] == {
        "loaded": "550.120",
        "loaded_modules": "proprietary",
        "on_disk": DRIVER,
        "on_disk_modules": "open",
        "library": DRIVER,
        "mismatch": True,
    }
    assert found["problems"] == [
        f"The driver's parts differ: the loaded module is 550.120, the module on disk is {DRIVER}, the library is "
        f"{DRIVER}. Reload the module, or reboot."
    ]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"fabric_state": 2}, "has not joined the NVLink fabric (in progress), so CUDA fails with error 802"),
        ({"fabric_state": 3, "fabric_status": 999}, "has not joined the NVLink fabric (Unknown Error)"),
        ({"fabric_state": 3, "fabric_health": 3}, "reports its fabric as limited capacity"),
        ({"rows_pending": 1}, "has memory rows waiting to be remapped"),
        ({"rows_failed": 1}, "has run out of spare memory rows"),
        ({"recovery_action": 2}, "asks for a recovery action: node_reboot"),
        ({"fail": {"DeviceGetHandleByIndex_v2": 15}}, "GPU 0 cannot be used: GPU is lost"),
        ({"fail": {"DeviceGetMemoryInfo": 15}}, "GPU 0 (0000:1a:00.0) cannot be used: GPU is lost"),
        ({"fail": {"DeviceGetMemoryInfo": CRASH}}, "cannot be used: nvmlDeviceGetMemoryInfo crashed"),
        ({"fail": {"DeviceGetEccMode": HANG}}, "cannot be used: nvmlDeviceGetEccMode did not return within 2 s"),
    ],
)
def test_one_gpus_trouble_is_a_fact_and_hides_no_other_gpu(hardware, facts, files, problem):
    hardware.add_gpus(2)
    hardware.set(0, **files)

    found = facts(timeout=2 if "within" in problem else 30)

    assert [problem in line for line in found["problems"]] == [True]
    assert (found["nvml"]["state"], found["gpus"][1]["state"], found["gpus"][1]["uuid"]) == ("ok", "ok", "GPU-1")


@pytest.mark.parametrize(
    ("code", "state", "problem"),
    [
        (9, "no_driver", "running kernel"),
        (999, "error", "Unknown Error"),
        (HANG, "unresponsive", "nvmlInit did not return"),
    ],
)
def test_nvml_that_does_not_start(hardware, facts, code, state, problem):
    hardware.add_device("0000:01:00.0", 0x2330, links={"driver": "nouveau"})
    hardware.set(fail={"InitWithFlags": code})

    found = facts(timeout=2 if code == HANG else 30)

    assert (found["nvml"]["state"], found["gpus"]) == (state, [])
    assert found["problems"][0] == "nouveau holds 0000:01:00.0. Blacklist it, and reboot."
    assert problem in found["problems"][1]


@pytest.mark.parametrize(("branch", "api"), [("new", 2), ("535", 0)])
def test_older_driver_and_simpler_gpu_lack_things_and_that_is_no_fault(hardware, facts, api):
    hardware.add_gpus(1, fabric_state=3, serial=None, mig=None, recovery_action=None, fail={"DeviceGetEccMode": 3})
    hardware.set(fabric_api=api)

    found = facts()

    (gpu,) = found["gpus"]
    assert (gpu["fabric"]["ready"], gpu["fabric"]["health"], gpu["errors"], found["problems"]) == (True, None, {}, [])
    assert [gpu[name] for name in ("serial", "mig", "recovery_action", "ecc", "nvlink")] == [None] * 5


def test_problems_are_the_text_of_the_conditions(hardware, facts):
    hardware.add_gpus(2)
    hardware.set(0, recovery_action=2)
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


def test_every_reason_is_documented():
    documented = yaml.safe_load(gpu_facts.RETURN)["ansible_facts"]["contains"]["nvidia"]["contains"]["conditions"]
    assert documented["contains"]["reason"]["choices"] == [reason.value for reason in Reason]


def test_gpu_that_nvml_does_not_see_is_named(hardware, facts):
    hardware.add_gpus(1)
    hardware.add_device("0000:ff:00.0", 0x2330)
    assert facts()["problems"] == ["NVML sees 1 of 2 GPUs. Search dmesg for 0000:ff:00.0."]


def test_wide_pci_domain_keeps_its_digits():
    assert [pci_address(one) for one in (b"00000009:01:00.0", "00010000:0A:00.0")] == ["0009:01:00.0", "10000:0a:00.0"]


def test_bug_in_isolated_work_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="ZeroDivisionError") as caught:
        list(isolated(lambda _announce: iter([{"a": 1 / 0}]), 30))
    assert not isinstance(caught.value, NoAnswer)
