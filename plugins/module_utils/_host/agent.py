"""This module is the agent that our systemd units run. The roles install it on the host as a zip archive."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import readiness, sentinel, systemd
from .base import HostError, read_text
from .commands import output_of
from .facts import gather_facts
from .kernel_log import XidCounter
from .mig import MigConfigurator
from .mig_config import parse

HOME = Path("/usr/local/lib/gpufleet")
ARCHIVE, BINDING = HOME / "agent.pyz", HOME / "pynvml.py"
MIG_LAYOUT, MIG_FORMAT = Path("/etc/gpufleet/mig.json"), 1
NVML_TIMEOUT = 120

_POLL_SECONDS, _MAX_BACKOFF = 1.0, 30.0
# One fault logs several Xids, and the driver needs a moment to choose the recovery action.
_XID_DELAY = 3.0
_WATCHED_UNITS = (systemd.PERSISTENCED, systemd.FABRIC_MANAGER, systemd.IMEX, systemd.MIG)


def watch() -> None:
    """Keep the sentinel file up to date with whether CUDA works.

    NVML is queried only after a change or an Xid, or while something is wrong, because an open handle blocks a MIG
    change. The agent only writes the file. It restarts nothing, so jobs on the other GPUs outlive a faulty one.
    """
    last_fingerprint, logged_problems = None, None
    next_check, backoff = 0.0, _POLL_SECONDS
    active_units: set[str] = set()
    xids, seen_xids = XidCounter(), 0
    while True:
        units = systemd.units(*_WATCHED_UNITS)
        fingerprint = _fingerprint(units)
        previously_active, active_units = active_units, {unit.name for unit in units if unit.is_active}
        # NVML can take minutes to show the effect of a daemon that has stopped.
        if previously_active - active_units:
            mark_not_ready()
            fingerprint = _fingerprint(units)
        if fingerprint != last_fingerprint:
            last_fingerprint, next_check, backoff = fingerprint, 0.0, _POLL_SECONDS
        if (xid_count := xids.count()) != seen_xids:
            seen_xids, next_check = xid_count, min(next_check, time.monotonic() + _XID_DELAY)
        if time.monotonic() >= next_check:
            problems = _find_problems()
            next_check = time.monotonic() + backoff if problems else float("inf")
            backoff = min(backoff * 1.5, _MAX_BACKOFF)
            _set_sentinel("not_ready" if problems else "ready")
            if problems != logged_problems:
                logged_problems = problems
                sys.stderr.write("\n".join(problems or ["CUDA works."]) + "\n")
        time.sleep(_POLL_SECONDS)


def mark_not_ready() -> None:
    _set_sentinel("not_ready")


def restore_mig() -> None:
    """Apply the stored MIG layout."""
    stored = json.loads(MIG_LAYOUT.read_text())
    mig = MigConfigurator(str(BINDING), parse(stored["config"]), NVML_TIMEOUT)
    gpus = mig.read()
    mig.check_preconditions(gpus, force=False)
    mig.apply(gpus)
    if pending := [str(gpu.number) for gpu in mig.read() if gpu.differs]:
        raise HostError(f"GPU {', '.join(pending)} takes its MIG mode only after a reset. Reboot once more.")


def _fingerprint(units: list[systemd.Unit]) -> object:
    """Return a value that is cheap to read, and changes with anything on the host that can break CUDA."""
    linker_cache = Path("/etc/ld.so.cache")
    return (
        [read_text(Path("/sys/module", name, "version")) for name in ("nvidia", "nvidia_uvm")],
        linker_cache.stat().st_mtime if linker_cache.exists() else None,
        units,
        sentinel.read(sentinel.PATH),
    )


def _find_problems() -> list[str]:
    # Querying NVML would load the module, perhaps just after someone has unloaded it on purpose.
    if not Path("/sys/module/nvidia").exists():
        return ["The kernel module is not loaded."]
    # The daemons are checked first, because NVML must not be open while the MIG layout is being restored.
    conditions = readiness.check_daemons() or readiness.check_host(
        gather_facts(Path("/"), str(BINDING), output_of, NVML_TIMEOUT)
    )
    return [condition.explanation for condition in conditions]


def _set_sentinel(state: str) -> None:
    content = sentinel.CONTENT[state]
    if not sentinel.is_owned_by_container(sentinel.PATH) and sentinel.read(sentinel.PATH) != content:
        sentinel.write(sentinel.PATH, content)


def main() -> None:
    # The unit files on hosts hold these names, so the names must not change.
    commands: dict[str, Callable[[], None]] = {"watch": watch, "withdraw": mark_not_ready, "restore_mig": restore_mig}
    try:
        commands[sys.argv[1]]()
    except HostError as error:
        sys.exit(str(error))
