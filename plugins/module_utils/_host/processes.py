"""This module finds the processes that use the GPUs, tells which a change would disrupt, and stops them."""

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
from .base import HostError, read_text
from .facts import HostFacts

_GRACE_SECONDS, _POLL_SECONDS = 20, 0.1
# This matches an entry of DeviceAllow that lets a process read the GPUs, whose major number is 195.
_ALLOWS_GPUS = re.compile(r"(/dev/char/195:\d+|/dev/nvidia\w*|char-(195|nvidia\S*|\*)) r")


class GpuProcess(NamedTuple):
    pid: int
    name: str
    # This is the innermost systemd unit that the process runs in.
    unit: str
    # A job computes on a GPU. Other processes, such as monitors, only hold a GPU open.
    is_job: bool

    def __str__(self) -> str:
        # Only a service is named, because the name of a container's scope is a long ID.
        if self.unit.endswith(".service"):
            return f"{self.name} (pid {self.pid}, {self.unit})"
        return f"{self.name} (pid {self.pid})"


def find_gpu_processes(facts: HostFacts | None, proc: Path = Path("/proc")) -> list[GpuProcess]:
    """Return the processes that use a GPU, except NVIDIA's daemons and the sentinel.

    If the facts cannot tell which processes compute, all of them count as jobs.
    """
    per_gpu = [gpu["processes"] for gpu in facts["gpus"]] if facts and facts["nvml"]["state"] == "ok" else [None]
    jobs_unknown = None in per_gpu
    job_pids = {process["pid"] for processes in per_gpu for process in processes or ()}
    pids = sorted(job_pids | _pids_with_gpu_open(proc))
    processes = (_read_process(proc, pid, is_job=jobs_unknown or pid in job_pids) for pid in pids)
    return [process for process in processes if process.unit not in (*systemd.DAEMONS, systemd.SENTINEL)]


def find_idle_containers(active: Iterable[GpuProcess], proc: Path = Path("/proc")) -> list[GpuProcess]:
    """Return one process of each container that was given GPUs and has none open, such as an idle notebook."""
    known_units, host_dev = {process.unit for process in active}, os.stat("/dev").st_dev
    idle = []
    for directory in proc.glob("[0-9]*"):
        with suppress(OSError):
            if (directory / "root/dev/nvidiactl").exists() and (directory / "root/dev").stat().st_dev != host_dev:
                process = _read_process(proc, int(directory.name), is_job=False)
                if process.unit not in known_units:
                    idle.append(process)
                    known_units.add(process.unit)
    return idle


def _read_process(proc: Path, pid: int, *, is_job: bool) -> GpuProcess:
    groups = re.findall(r"[^/\n]+\.(?:service|scope)\b", read_text(proc / str(pid) / "cgroup") or "")
    return GpuProcess(pid, read_text(proc / str(pid) / "comm") or "a process", groups[-1] if groups else "", is_job)


def _pids_with_gpu_open(proc: Path) -> set[int]:
    pids = set()
    for directory in proc.glob("[0-9]*"):
        with suppress(OSError):
            if any(_link_target(descriptor).startswith("/dev/nvidia") for descriptor in (directory / "fd").iterdir()):
                pids.add(int(directory.name))
    return pids


def _link_target(link: Path) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def affected_by_daemon_reload(
    processes: Iterable[GpuProcess],
    property_of: Callable[[str, str], Sequence[str]] = systemd.property_of,
    exists: Callable[[str], bool] = os.path.exists,
) -> list[GpuProcess]:
    """Return the processes that would lose their GPUs at a daemon-reload.

    A daemon-reload applies each unit's device list again. NVIDIA's legacy hook grants GPUs without adding them to that
    list.
    """

    def lacks_gpu_entry(unit: str) -> bool:
        allowed = [entry for entry in property_of(unit, "DeviceAllow") if entry]
        is_confined = bool(allowed) or list(property_of(unit, "DevicePolicy")) in (["strict"], ["closed"])
        entries = [match[1] for match in map(_ALLOWS_GPUS.match, allowed) if match]
        # systemd ignores an entry whose link in /dev/char is missing.
        return is_confined and not any(not entry.startswith("/") or exists(entry) for entry in entries)

    processes = list(processes)
    affected_units = {unit for unit in {process.unit for process in processes} if unit and lacks_gpu_entry(unit)}
    return [process for process in processes if process.unit in affected_units]


def stop_pids(pids: Collection[int], running_pids: Callable[[], Collection[int]]) -> None:
    """Send SIGTERM to the processes, and SIGKILL to those that outlast the grace period.

    A process that has started since `pids` was read is not signalled. It makes the change fail instead.
    """
    remaining = set(pids)
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        for pid in remaining:
            with suppress(ProcessLookupError):
                _kill(pid, signal_number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while remaining and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            remaining &= set(running_pids())


def stop_gpu_processes(processes: Iterable[GpuProcess]) -> None:
    stop_pids([process.pid for process in processes], lambda: _pids_with_gpu_open(Path("/proc")))


def _kill(pid: int, signal_number: int) -> None:
    try:
        # NVML gives pid 0 for a process that it cannot see, and signalling 0 would hit this task's own process group.
        if pid > 1:
            os.kill(pid, signal_number)
    except PermissionError as error:
        raise HostError(f"Process {pid} cannot be stopped: permission denied. Use become.") from error
