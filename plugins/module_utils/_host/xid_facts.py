"""This module gathers the fact `kernel_log`, and decides which of its Xids are still a GPU's fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import TypedDict

from .base import HostError
from .conditions import Condition, Reason
from .gpus import GpuFacts
from .kernel_log import XidEvent, read_records, xid_events
from .xids import OFF_THE_BUS, Action, root_causes

_MAX_LISTED = 64
# These Xids raise the volatile count of uncorrected ECC errors, which a reset clears.
_UNCORRECTED_ECC = (48, 95, 171, 172)
_REMAP_FAILED = 64
_REBOOT_ACTIONS = ("node_reboot", "system_reboot", "bus_reset")


class XidFacts(TypedDict):
    pci_address: str
    xid: int
    meaning: str
    action: str | None
    count: int
    time: str
    present: bool


class KernelLogFacts(TypedDict):
    # This says why the log could not be read.
    error: str | None
    xids: list[XidFacts]


def gather_xid_facts(
    root: Path, run: Callable[[list[str]], str], gpus: Sequence[GpuFacts]
) -> tuple[KernelLogFacts, list[Condition]]:
    """Return the fact, and a condition for each GPU that has a present Xid which bars new work."""
    try:
        events = xid_events(read_records(root, run))
    except HostError as error:
        return {"error": str(error), "xids": []}, []
    by_address = {gpu["pci_address"]: gpu for gpu in gpus}
    present = [event for event in events if _is_present(event, by_address.get(event.pci_address))]
    conditions = []
    for address in sorted({event.pci_address for event in present}):
        of_gpu = {event.xid: event for event in present if event.pci_address == address}
        cause = root_causes(of_gpu)[0]
        if cause.is_fatal:
            conditions.append(_condition(of_gpu[cause], by_address.get(address)))
    events.sort(key=lambda event: (event in present, event.last_time), reverse=True)
    xids = [_as_facts(event, is_present=event in present) for event in events[:_MAX_LISTED]]
    return {"error": None, "xids": xids}, conditions


def _is_present(event: XidEvent, gpu: GpuFacts | None) -> bool:
    """An Xid is an event and NVML gives a state, so NVML decides wherever it can."""
    if event.is_over or event.xid.is_harmless:
        return False
    # No reset cures these, and the recovery action says nothing about them.
    if gpu is None or gpu["state"] != "ok" or event.xid.action == Action.CALL_A_PERSON:
        return True
    if event.xid.number == _REMAP_FAILED and gpu["remapped_rows"]:
        return gpu["remapped_rows"]["failed"] or gpu["recovery_action"] not in (None, "none")
    if gpu["recovery_action"] is not None:
        return gpu["recovery_action"] not in ("none", "recover_imex_domain")
    if event.xid.number in _UNCORRECTED_ECC and gpu["ecc"]:
        return gpu["ecc"]["uncorrected"] != 0
    return event.xid.number != OFF_THE_BUS


def _outlasts_its_cure(event: XidEvent, gpu: GpuFacts) -> bool:
    """Return whether `_is_present` has no state of NVML to go by. NVIDIA's module logs no line for a reset."""
    if event.xid.action != Action.RESET:
        return event.xid.action == Action.CALL_A_PERSON
    has_own_state = (event.xid.number in _UNCORRECTED_ECC and gpu["ecc"]) or (
        event.xid.number == _REMAP_FAILED and gpu["remapped_rows"]
    )
    return gpu["recovery_action"] is None and not has_own_state


def _condition(event: XidEvent, gpu: GpuFacts | None) -> Condition:
    subject = f"GPU {gpu['index']}" if gpu else event.pci_address
    name = f"{subject} ({event.pci_address})" if gpu else f"The GPU at {subject}"
    remediation = event.xid.advice
    if gpu and gpu["remapped_rows"] and gpu["remapped_rows"]["failed"]:
        remediation = Action.CALL_A_PERSON.advice
    elif gpu and gpu["recovery_action"] in _REBOOT_ACTIONS and event.xid.action == Action.RESET:
        remediation = Action.REBOOT.advice
    elif gpu and _outlasts_its_cure(event, gpu):
        remediation += " The driver will not report the cure, so only a reload of its module or a reboot clears this."
    return Condition(Reason.XID, f"{name} logged {event.xid} at {_timestamp(event)}.", remediation, subject)


def _as_facts(event: XidEvent, *, is_present: bool) -> XidFacts:
    return {
        "pci_address": event.pci_address,
        "xid": event.xid.number,
        "meaning": event.xid.meaning,
        "action": event.xid.action.value if event.xid.action else None,
        "count": event.occurrences,
        "time": _timestamp(event),
        "present": is_present,
    }


def _timestamp(event: XidEvent) -> str:
    return f"{datetime.fromtimestamp(event.last_time, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
