"""This module reads the Xids, by which the driver reports a GPU's faults in the kernel's log.

A line can hold the name of a user's process. So lines are matched from their start, and none of their text is kept.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .base import HostError
from .xids import FROM_APPLICATIONS, OFF_THE_BUS, Xid, look_up

_MAX_RECORD_BYTES, _MAX_RECORDS = 8192, 500_000
_JOURNAL = "journalctl --dmesg --boot --quiet --no-pager --lines=50000 --output=json --output-fields=MESSAGE"
# The driver names a GPU by its PCI domain, bus and device, without the function.
_SLOT = r"([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_SLOT}[^)]*\): (\d{{1,9}})(.*)", re.DOTALL)
_OFF_THE_BUS = re.compile(rf"NVRM: GPU (?:at )?{_SLOT}\.\d:? (?:GPU )?has fallen off the bus")
_FAILED_PROBE = re.compile(rf"NVRM: The NVIDIA GPU {_SLOT}\.\d.*fallen off the bus", re.DOTALL)
# The kernel logs this for a reset through sysfs. One by nvidia-smi leaves no line.
_RESET = re.compile(rf"nvidia {_SLOT}\.\d: reset done")
# The module logs the first before it probes the GPUs, and the second afterwards.
_LOADING, _LOADED = "nvidia-nvlink: Nvlink Core is being initialized", "NVRM: loading NVIDIA"


class Record(NamedTuple):
    # This is a Unix time.
    time: float
    message: str


class XidEvent(NamedTuple):
    """An event stands for all the lines of one Xid on one GPU."""

    pci_address: str
    xid: Xid
    occurrences: int
    last_time: float
    # The log shows that the driver was loaded again since, or that the GPU was reset or has recovered.
    is_over: bool = False


def read_records(root: Path, run: Callable[[list[str]], str]) -> list[Record]:
    """Return the kernel's log since this boot. Raise HostError if it cannot be read.

    Most distributions keep /dev/kmsg for root, and let the groups adm, wheel or systemd-journal read the journal.
    """
    try:
        return list(_ring_buffer(root / "dev/kmsg"))
    except OSError as error:
        if records := list(_journal(run(_JOURNAL.split()))):
            return records
        raise HostError(f"/dev/kmsg: {error.strerror}, and the journal shows no kernel messages") from error


def _ring_buffer(path: Path) -> Iterator[Record]:
    chunks = []
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        with suppress(BlockingIOError):
            for _ in range(_MAX_RECORDS):
                # After records were overwritten, the next read gives the oldest one that is left.
                with suppress(BrokenPipeError):
                    chunks.append(os.read(descriptor, _MAX_RECORD_BYTES))
                    if not chunks[-1]:
                        break
    finally:
        os.close(descriptor)
    booted_at = time.time() - time.monotonic()
    for microseconds, message in re.findall(rb"(?m)^\d+,\d+,(\d+),[^;\n]*;(.*)", b"".join(chunks)):
        unescaped = re.sub(rb"\\x([0-9a-f]{2})", lambda escape: bytes([int(escape[1], 16)]), message)
        yield Record(booted_at + int(microseconds) / 1e6, unescaped.decode(errors="replace"))


def _journal(output: str) -> Iterator[Record]:
    for line in output.split("\n"):
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            # A message that is not printable comes as a list of bytes.
            message = entry["MESSAGE"]
            text = message if isinstance(message, str) else bytes(message).decode(errors="replace")
            yield Record(int(entry["__REALTIME_TIMESTAMP"]) / 1e6, text)


def xid_events(records: Iterable[Record]) -> list[XidEvent]:
    """Return each GPU's distinct Xids. A GPU that has fallen off the bus counts as Xid 79, with or without a number."""
    events: dict[tuple[str, Xid], XidEvent] = {}
    failed_probes: set[str] = set()

    def note(slot: str, xid: Xid, at: float) -> None:
        earlier = events.get((slot, xid))
        events[slot, xid] = XidEvent(f"{slot}.0", xid, earlier.occurrences + 1 if earlier else 1, at)

    def end(slots: set[str]) -> None:
        events.update({key: event._replace(is_over=True) for key, event in events.items() if key[0] in slots})

    for at, message in records:
        if message.startswith((_LOADING, _LOADED)):
            end({slot for slot, _ in events} - (failed_probes if message.startswith(_LOADED) else set()))
            failed_probes.clear()
        elif match := _RESET.match(message):
            end({match[1]})
        elif match := _XID.match(message):
            xid = look_up(int(match[2]), match[3])
            if xid.ends_recovery:
                end({match[1]})
            else:
                note(match[1], xid, at)
        elif match := _FAILED_PROBE.match(message):
            note(match[1], look_up(OFF_THE_BUS), at)
            failed_probes.add(match[1])
        elif (match := _OFF_THE_BUS.match(message)) and _is_new(events.get((match[1], look_up(OFF_THE_BUS)))):
            note(match[1], look_up(OFF_THE_BUS), at)
    return list(events.values())


def _is_new(earlier: XidEvent | None) -> bool:
    """The driver says in words what it has just logged as Xid 79."""
    return earlier is None or earlier.is_over


class XidCounter:
    """This class counts the Xids since its creation. It counts none where the log cannot be read."""

    def __init__(self, path: Path = Path("/dev/kmsg")) -> None:
        self._count = 0
        self._log: int | None = None
        with suppress(OSError):
            self._log = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self._log, 0, os.SEEK_END)

    def count(self) -> int:
        try:
            while self._log is not None and (record := os.read(self._log, _MAX_RECORD_BYTES)):
                xids = map(int, re.findall(rb"NVRM: Xid \([^)]*\): (\d+)", record))
                self._count += sum(xid not in FROM_APPLICATIONS for xid in xids)
        except BlockingIOError:
            pass
        except BrokenPipeError:
            # The kernel has overwritten records that were not read yet, and one of them may have been an Xid.
            self._count += 1
        return self._count
