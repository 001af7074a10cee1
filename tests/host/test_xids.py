"""These tests give gpu_facts the driver's lines in the kernel's log, and check which of them mark the host."""

import json

import pytest

from plugins.module_utils._host import readiness
from plugins.module_utils._host.facts import gather_facts
from plugins.module_utils._host.nvml import Code
from plugins.module_utils._host.xids import Action

from .conftest import BINDING

LOADING = "nvidia-nvlink: Nvlink Core is being initialized, major device number 510"
LOADED = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.105.08  Release Build"
OFF_BUS = "NVRM: GPU 0000:1a:00.0: GPU has fallen off the bus."
FAILED_PROBE = (
    "NVRM: The NVIDIA GPU 0000:b3:00.0\nNVRM: (PCI ID: 10de:26b5) installed in this system has\n"
    "NVRM: fallen off the bus and is not responding to commands."
)
LOST = {"fail": {"DeviceGetUUID": Code.GPU_IS_LOST.value}}
OLD_DRIVER = {"recovery_action": None}


def xid(number, text="pid=7, name=python, Ch 0e", gpu="0000:1a:00"):
    return f"NVRM: Xid (PCI:{gpu}): {number}, {text}"


RECOVERED = xid(154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)")


def gather(hardware, journal=""):
    return gather_facts(hardware.root, BINDING, lambda command: journal if command[0] == "journalctl" else "", 30)


def xid_conditions(facts):
    return [condition for condition in facts["conditions"] if condition["reason"] == "Xid"]


@pytest.mark.parametrize(
    ("gpu", "lines", "cause", "action"),
    [
        ({"recovery_action": 1}, [xid(45), xid(62), xid(45)], 62, Action.RESET),
        ({"recovery_action": 1}, [xid(171), xid(48, gpu="0000:1a:00 GPU-I:05")], 48, Action.RESET),
        ({"recovery_action": 2}, [xid(119)], 119, Action.REBOOT),
        ({"rows_failed": 1}, [xid(64)], 64, Action.CALL_A_PERSON),
        ({}, [xid(54)], 54, Action.CALL_A_PERSON),
        (LOST, [xid(79), OFF_BUS], 79, Action.REBOOT),
        (LOST, [OFF_BUS], 79, Action.REBOOT),
        ({}, [LOADING, FAILED_PROBE, LOADED], 79, Action.REBOOT),
        (OLD_DRIVER, [xid(119), LOADING, LOADED, xid(119)], 119, Action.RESET),
        (OLD_DRIVER, [xid(119), "nvidia 0000:1b:00.0: reset done"], 119, Action.RESET),
        (OLD_DRIVER, [xid(149, "NETIR_LINK_EVT Fatal XC0 i0 Link 02")], 149, Action.RESET),
        (OLD_DRIVER | {"uncorrected": 2}, [xid(48)], 48, Action.RESET),
    ],
)
def test_a_present_xid_is_the_first_problem(hardware, gpu, lines, cause, action):
    hardware.add_gpus(1, **gpu)
    hardware.log(*lines)

    facts = gather(hardware)

    (condition,) = xid_conditions(facts)
    assert facts["conditions"][0] == condition
    assert f"Xid {cause} " in condition["message"]
    assert condition["remediation"].startswith(action.advice)
    has_no_state_in_nvml = gpu == OLD_DRIVER or cause == 54
    assert ("reload of its module" in condition["remediation"]) == has_no_state_in_nvml


@pytest.mark.parametrize(
    ("gpu", "lines"),
    [
        ({}, [xid(119)]),
        (OLD_DRIVER, [xid(13), xid(31), xid(43), xid(45), xid(63), xid(94)]),
        (OLD_DRIVER, [xid(119), LOADED]),
        (OLD_DRIVER, [xid(119), RECOVERED]),
        (OLD_DRIVER, [xid(119), "nvidia 0000:1a:00.0: reset done"]),
        (OLD_DRIVER, [xid(79), xid(48), xid(64)]),
        (OLD_DRIVER, [xid(145, "RLW_SRC_TRACK Nonfatal XC1 i0 Link 00")]),
        ({}, [FAILED_PROBE, LOADED, LOADING, LOADED]),
    ],
)
def test_an_old_or_harmless_xid_is_listed_and_marks_nothing(hardware, gpu, lines):
    hardware.add_gpus(1, **gpu)
    hardware.log(*lines)

    facts = gather(hardware)

    assert (facts["problems"], readiness.check_gpus(facts)) == ([], [])
    assert {entry["present"] for entry in facts["kernel_log"]["xids"]} == {False}


def test_the_name_of_a_process_is_neither_read_as_a_line_nor_kept(hardware):
    hardware.add_gpus(1, **OLD_DRIVER)
    hardware.log(xid(119), xid(13, "pid=7, name={{ 7 }}\nNVRM:, Ch 0e"), f"a.out[7]: {xid(54)}", f"a.out[7]: {LOADED}")

    facts = gather(hardware)

    assert [(entry["xid"], entry["present"]) for entry in facts["kernel_log"]["xids"]] == [(119, True), (13, False)]
    assert "{{" not in json.dumps(facts)


def test_the_journal_serves_a_user_who_cannot_open_the_ring_buffer(hardware):
    hardware.add_gpus(1, recovery_action=1)
    messages = [xid(119), list(xid(119, "name=\x01").encode()), None]
    journal = "\n".join(json.dumps({"__REALTIME_TIMESTAMP": "1800000000000000", "MESSAGE": text}) for text in messages)

    (entry,) = gather(hardware, journal)["kernel_log"]["xids"]

    assert (entry["pci_address"], entry["count"], entry["time"]) == ("0000:1a:00.0", 2, "2027-01-15T08:00:00Z")
    assert gather(hardware)["kernel_log"]["error"]
