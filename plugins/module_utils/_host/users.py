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
        # A container's scope is named by a long id.
        return f"{self.name} (pid {self.pid}{f', {self.unit}' * self.unit.endswith('.service')})"


def gpu_users(facts: Json | None, proc: Path = Path("/proc")) -> list[User]:
    """Apart from NVIDIA's own daemons. Where the facts cannot tell which of them compute, all are taken to."""
    lists = [gpu["processes"] for gpu in facts["gpus"]] if facts and facts["nvml"]["state"] == "ok" else [None]
    jobs = {process["pid"] for processes in lists for process in processes or ()}
    users = (_user(proc, pid, is_job=pid in jobs or None in lists) for pid in sorted(jobs | _holders(proc)))
    return [user for user in users if user.unit not in (*systemd.DAEMONS, systemd.SENTINEL)]


def idle_containers(users: Iterable[User], proc: Path = Path("/proc")) -> list[User]:
    """A process of each further container that was given GPUs, as a notebook is between its cells."""
    known, hosts = {user.unit for user in users}, os.stat("/dev").st_dev
    idle = []
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):
            if (process / "root/dev/nvidiactl").exists() and (process / "root/dev").stat().st_dev != hosts:
                user = _user(proc, int(process.name), is_job=False)
                idle += [user] * (user.unit not in known)
                known.add(user.unit)
    return idle


def _user(proc: Path, pid: int, *, is_job: bool) -> User:
    groups = re.findall(r"[^/\n]+\.(?:service|scope)\b", read_text(proc / str(pid) / "cgroup") or "")
    return User(pid, read_text(proc / str(pid) / "comm") or "a process", groups[-1] if groups else "", is_job)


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
    users: Iterable[User],
    property_of: Callable[[str, str], Sequence[str]] = systemd.property_of,
    exists: Callable[[str], bool] = os.path.exists,
) -> list[User]:
    """A reload applies each unit's device list again. NVIDIA's legacy hook grants GPUs without entering them there."""

    def is_unlisted(unit: str) -> bool:
        allowed = [entry for entry in property_of(unit, "DeviceAllow") if entry]
        is_confined = bool(allowed) or list(property_of(unit, "DevicePolicy")) in (["strict"], ["closed"])
        entries = [found[1] for found in map(_ALLOWS_GPUS.match, allowed) if found]
        # systemd passes over an entry whose link in /dev/char is missing.
        return is_confined and not any(not entry.startswith("/") or exists(entry) for entry in entries)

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
