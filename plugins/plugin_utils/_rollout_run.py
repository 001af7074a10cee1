"""Keep the hosts' reports, their orders and the memory of a rollout's run, and tell that run from others."""

from __future__ import annotations

import multiprocessing
import os
from pathlib import Path

from ..module_utils._host.base import read_text
from ._run_files import RunFiles

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_FILES = RunFiles("rollout")
load, save, forget_run = _FILES.load, _FILES.save, _FILES.clear


def controller_boot_id() -> str:
    """This also identifies the controller over ssh, and from a container that runs on it."""
    return read_text(_BOOT_ID) or ""


def run_id() -> str:
    parent = multiprocessing.parent_process()
    pid = parent.pid if parent and parent.pid else os.getpid()
    return _process_id(pid) or _FILES.directory.parent.name


def is_run_alive(other: str) -> bool:
    """Return True if that run's ansible-playbook is a process of this machine that still exists."""
    pid = other.partition("-")[0]
    return pid.isdecimal() and _process_id(int(pid)) == other


def _process_id(pid: int) -> str:
    """A PID is used again, but not with the same start time in the same boot."""
    state, *fields = (read_text(Path(f"/proc/{pid}/stat")) or "").rpartition(")")[2].split() or [""]
    return f"{pid}-{fields[18]}-{controller_boot_id()[:8]}" if state not in ("", "Z") else ""
