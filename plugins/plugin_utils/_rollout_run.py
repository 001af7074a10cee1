"""Keep what the actions of a rollout on hosts tell each other: the hosts' reports, their orders and the run's memory.

Each task runs in a process of its own, so these are files in the directory that Ansible makes for the run and removes
at its end. As variables they would be copied for every host, and a skipped task would overwrite them.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import shutil
from pathlib import Path
from urllib.parse import quote

from ansible import constants

from ..module_utils._common.data import Json
from ..module_utils._host.base import read_text

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def load(kind: str, name: str = "") -> Json:
    path = _path(kind, name)
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def save(kind: str, name: str, data: Json) -> None:
    path = _path(kind, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))


def forget_run() -> None:
    """One playbook can import several of ours."""
    shutil.rmtree(_directory(), ignore_errors=True)


def controller_boot_id() -> str:
    """This also identifies the controller over ssh, and from a container that runs on it."""
    return read_text(_BOOT_ID) or ""


def run_id() -> str:
    parent = multiprocessing.parent_process()
    pid = parent.pid if parent and parent.pid else os.getpid()
    return _process_id(pid) or _directory().parent.name


def is_run_alive(other: str) -> bool:
    """Return True if that run's ansible-playbook is a process of this machine that still exists."""
    pid = other.partition("-")[0]
    return pid.isdecimal() and _process_id(int(pid)) == other


def _process_id(pid: int) -> str:
    """A PID is used again, but not with the same start time in the same boot."""
    state, *fields = (read_text(Path(f"/proc/{pid}/stat")) or "").rpartition(")")[2].split() or [""]
    return f"{pid}-{fields[18]}-{controller_boot_id()[:8]}" if state not in ("", "Z") else ""


def _directory() -> Path:
    return Path(constants.DEFAULT_LOCAL_TMP, "gpufleet-rollout")  # type: ignore[attr-defined]


def _path(kind: str, name: str) -> Path:
    return _directory() / f"{kind}-{quote(name, safe='')}.json"
