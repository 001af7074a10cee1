"""The processes that use the GPUs, and which of them a change would hurt."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import systemd
from .base import HostError, Json, read_text

_GRACE_SECONDS, _PAUSE = 20, 0.1
# An entry of DeviceAllow that lets a process read the GPUs, whose major number is 195.
_ALLOWS_GPUS = re.compile(r"(/dev/char/195:\d+|/dev/nvidia\w*|char-(195|nvidia\S*|\*)) r")


class User(NamedTuple):
    pid: int
    name: str
    # The innermost systemd unit that it runs in.
    unit: str
    # Whether it computes, and does not just hold a GPU open as a monitor does.
    is_job: bool

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


def gpu_users(facts: Json, proc: Path = Path("/proc")) -> list[User]:
    """Apart from NVIDIA's own daemons. Where NVML cannot tell which of them compute, all are taken to."""
    jobs = {process["pid"] for gpu in facts["gpus"] for process in gpu["processes"] or ()}
    is_known = facts["nvml"]["state"] == "ok" and all(gpu["processes"] is not None for gpu in facts["gpus"])
    found = []
    for pid in sorted(jobs | _holders(proc)):
        groups = re.findall(r"[^/\n]+\.(?:service|scope)\b", read_text(proc / str(pid) / "cgroup") or "")
        unit = groups[-1] if groups else ""
        if unit not in (*systemd.DAEMONS, systemd.SENTINEL):
            name = read_text(proc / str(pid) / "comm") or "a process"
            found.append(User(pid, name, unit, pid in jobs or not is_known))
    return found


def _holders(proc: Path) -> set[int]:
    found = set()
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):
            if any(_target(descriptor).startswith("/dev/nvidia") for descriptor in (process / "fd").iterdir()):
                found.add(int(process.name))
    return found


def _target(link: Path) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def cut_off_by_a_reload(
    users: Iterable[User], property_of: Callable[[str, str], Sequence[str]] = systemd.property_of
) -> list[User]:
    """A reload applies each unit's device list again. NVIDIA's legacy hook grants GPUs without entering them there."""

    def is_unlisted(unit: str) -> bool:
        allowed = [entry for entry in property_of(unit, "DeviceAllow") if entry]
        is_confined = bool(allowed) or list(property_of(unit, "DevicePolicy")) in (["strict"], ["closed"])
        return is_confined and not any(map(_ALLOWS_GPUS.match, allowed))

    users = list(users)
    unlisted = {unit for unit in {user.unit for user in users} if unit and is_unlisted(unit)}
    return [user for user in users if user.unit in unlisted]


def stop_processes(pids: Collection[int], still_there: Callable[[], Collection[int]]) -> None:
    """Only those that were named. One that has come since makes the change fail instead."""
    doomed = set(pids)
    for blow in (signal.SIGTERM, signal.SIGKILL):
        for pid in doomed:
            with suppress(ProcessLookupError):
                _kill(pid, blow)
        end = time.monotonic() + _GRACE_SECONDS
        while doomed and time.monotonic() < end:
            time.sleep(_PAUSE)
            doomed &= set(still_there())


def stop_users(users: Iterable[User]) -> None:
    stop_processes([user.pid for user in users], lambda: _holders(Path("/proc")))


def _kill(pid: int, blow: int) -> None:
    try:
        # A pid of 0, as NVML gives for a process that it cannot see, would be this task's own group.
        if pid > 1:
            os.kill(pid, blow)
    except PermissionError as error:
        raise HostError(f"Process {pid} may not be stopped. Use become.") from error
