"""This module gives NVIDIA's immediate action for an Xid, the number by which the driver reports a GPU's error.

The table serves hosts and the cluster alike. It follows NVIDIA's Xid catalog of October 2025.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Action(Enum):
    """The mildest action comes first. Results publish these values."""

    IGNORE = "ignore"
    RESTART_JOB = "restart_job"
    RESET = "reset"
    REBOOT = "reboot"
    CALL_A_PERSON = "call_a_person"

    @property
    def severity(self) -> int:
        return list(Action).index(self)

    @property
    def is_fatal(self) -> bool:
        """Return whether the GPU must get no new work until the action is taken."""
        return self not in (Action.IGNORE, Action.RESTART_JOB)

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Action.IGNORE: "NVIDIA says to ignore it.",
    Action.RESTART_JOB: "Restart the job that met the error.",
    Action.RESET: "Reset the GPU: stop its processes and run nvidia-smi --gpu-reset, or reboot.",
    Action.REBOOT: "Reboot the machine.",
    Action.CALL_A_PERSON: "Have a person look at the machine, or call its vendor.",
}
_CLEANUP, _DOUBLE_BIT, _RECOVERY_ACTION_CHANGED = 45, 48, 154
OFF_THE_BUS = 79
# These come from an application's own errors, and change nothing that NVML reports.
FROM_APPLICATIONS = (13, 31, 43, _CLEANUP)
_DOUBLE_BIT_DETAILS = (171, 172)
_NVLINK_5 = range(144, 151)
_MEANINGS = {
    Action.IGNORE: {
        43: "an application's fault",
        _CLEANUP: "cleanup after a killed process",
        63: "a memory row was remapped",
        92: "many single-bit ECC errors",
        121: "a corrected C2C error",
        137: "an NVLink privilege error",
    },
    Action.RESTART_JOB: {
        8: "the GPU stopped processing",
        13: "a graphics engine exception",
        31: "a memory page fault",
        32: "an invalid push buffer",
        68: "a video decoder exception",
        69: "a graphics engine class error",
        94: "a contained memory error",
    },
    Action.RESET: {
        46: "the GPU stopped processing",
        _DOUBLE_BIT: "a double-bit ECC error",
        62: "a microcontroller halted",
        64: "a memory row could not be remapped",
        74: "an NVLink error",
        95: "an uncontained memory error",
        109: "a context switch timed out",
        110: "a security fault",
        119: "the GSP timed out",
        120: "a GSP error",
        136: "link training failed",
        140: "an unrecovered ECC error",
        143: "initialization failed",
        155: "an NVLink error",
        156: "a resource was retired",
        158: "a fatal timeout",
        171: "a double-bit ECC error in DRAM",
        172: "a double-bit ECC error in SRAM",
    },
    Action.REBOOT: {OFF_THE_BUS: "fallen off the bus", 151: "key rotation failed"},
    Action.CALL_A_PERSON: {54: "no auxiliary power", 78: "a vGPU failed to start", 142: "a video encoder error"},
}
_SRAM_NOTE = "If nvidia-smi -q then shows that the SRAM threshold is exceeded, have field diagnostics run."
_NOTES = {
    _DOUBLE_BIT: _SRAM_NOTE,
    172: _SRAM_NOTE,
    54: "Its power cables need checking.",
    74: "The link's other end may be at fault. Call the vendor if it recurs.",
    78: "The guest's or the host's vGPU software needs an update.",
    OFF_THE_BUS: "Restarting a virtual machine is not enough.",
    94: "The GPU can take new jobs, and its reset can wait for the next maintenance.",
}
# Xid 154 names the GPU's new recovery action in these words.
_ANNOUNCED_ACTIONS = {
    "None": Action.IGNORE,
    "GPU Reset Required": Action.RESET,
    "Drain P2P": Action.RESET,
    "Drain and Reset": Action.RESET,
    "Node Reboot Required": Action.REBOOT,
}
# A process chooses its own name, of up to 15 characters with commas among them, so the longest reading is taken.
_PROCESS = re.compile(r"pid=[^,]*, (?:name=.{0,15}, )?", re.DOTALL)


class Xid(NamedTuple):
    number: int
    meaning: str = ""
    # This is None if the table lacks the Xid, or if the action depends on a text that is not known.
    action: Action | None = None

    @property
    def is_fatal(self) -> bool:
        return self.action is not None and self.action.is_fatal

    @property
    def is_harmless(self) -> bool:
        """Return whether the GPU is known to work on, as it does after an application's own error."""
        return self.action is not None and not self.action.is_fatal

    @property
    def ends_recovery(self) -> bool:
        """Return whether the driver announces with this Xid that the GPU needs no more recovery."""
        return self.number == _RECOVERY_ACTION_CHANGED and self.action == Action.IGNORE

    @property
    def advice(self) -> str:
        if self.action is None:
            return f"Look up Xid {self.number} in NVIDIA's Xid catalog."
        return f"{self.action.advice} {_NOTES.get(self.number, '')}".strip()

    def __str__(self) -> str:
        return f"Xid {self.number} ({self.meaning})" if self.meaning else f"Xid {self.number}"


_TABLE = {
    number: Xid(number, meaning, action) for action, rows in _MEANINGS.items() for number, meaning in rows.items()
}


def look_up(number: int, text: str = "") -> Xid:
    """Return what is known of an Xid. `text` is the rest of the driver's line, which decides for a few Xids."""
    if number == _RECOVERY_ACTION_CHANGED:
        announced = re.search(r"action changed from 0x\w+ \([^)]*\) to 0x\w+ \(([\w ]+)\)", without_process(text))
        name = announced[1] if announced else ""
        meaning = f"recovery action: {name}" if name in _ANNOUNCED_ACTIONS else "the recovery action changed"
        return Xid(number, meaning, _ANNOUNCED_ACTIONS.get(name))
    if number in _NVLINK_5:
        severity = re.search(r"\b(Fatal|Nonfatal)\b", without_process(text))
        if severity is None:
            return Xid(number, "an NVLink error")
        # Where the subcode of a nonfatal error calls for more, the driver follows it with Xid 154.
        return Xid(
            number, f"a {severity[1].lower()} NVLink error", Action.RESET if severity[1] == "Fatal" else Action.IGNORE
        )
    return _TABLE.get(number, Xid(number))


def without_process(text: str) -> str:
    """Return the driver's text without the process, whose name is a user's text."""
    return _PROCESS.sub("", text, count=1)


def root_causes(xids: Iterable[Xid]) -> list[Xid]:
    """Return one GPU's Xids, the most serious first, without those that only follow from another one."""
    distinct = list(dict.fromkeys(xids))
    numbers = {xid.number for xid in distinct}
    followers = set(_DOUBLE_BIT_DETAILS) if _DOUBLE_BIT in numbers else set()
    if len(numbers) > 1:
        followers.add(_CLEANUP)
    return sorted((xid for xid in distinct if xid.number not in followers), key=_urgency, reverse=True)


def _urgency(xid: Xid) -> tuple[bool, bool, int, bool]:
    """An unknown Xid ranks between the fatal and the harmless ones. Xid 154 says less than the Xid that led to it."""
    severity = xid.action.severity if xid.action else 0
    return xid.is_fatal, not xid.is_harmless, severity, xid.number != _RECOVERY_ACTION_CHANGED
