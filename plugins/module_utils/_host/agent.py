"""What our systemd units run. The roles leave this package on the host as one archive."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import readiness, sentinel, systemd
from .base import HostError, read_text
from .commands import output_of
from .facts import gather
from .mig import Mig
from .mig_config import parse

HOME = Path("/usr/local/lib/gpufleet")
ARCHIVE, BINDING = HOME / "agent.pyz", HOME / "pynvml.py"
MIG_LAYOUT, MIG_FORMAT = Path("/etc/gpufleet/mig.json"), 1
NVML_SECONDS = 120

_PULSE_SECONDS, _LONGEST_PAUSE = 1.0, 30.0
_WATCHED = (systemd.PERSISTENCED, systemd.FABRIC_MANAGER, systemd.IMEX, systemd.MIG)


def watch() -> None:
    """Asks NVML only while something is wrong, or after a change. An open handle would block a MIG change."""
    seen, said, due, pause = None, None, 0.0, _PULSE_SECONDS
    active: set[str] = set()
    while True:
        units = systemd.units(*_WATCHED)
        pulse, were_active, active = _pulse(units), active, {unit.name for unit in units if unit.is_active}
        # NVML can take minutes to say what a daemon's end has done.
        if were_active - active:
            withdraw()
            pulse = _pulse(units)
        if pulse != seen:
            seen, due, pause = pulse, 0.0, _PULSE_SECONDS
        if time.monotonic() >= due:
            problems = _problems()
            due, pause = time.monotonic() + pause if problems else float("inf"), min(pause * 1.5, _LONGEST_PAUSE)
            _say("not_ready" if problems else "ready")
            if problems != said:
                said = problems
                sys.stderr.write("\n".join(problems or ["CUDA works."]) + "\n")
        time.sleep(_PULSE_SECONDS)


def withdraw() -> None:
    _say("not_ready")


def restore_mig() -> None:
    stored = json.loads(MIG_LAYOUT.read_text())
    mig = Mig(str(BINDING), parse(stored["config"]), NVML_SECONDS)
    gpus = mig.read()
    mig.refuse(gpus, force=False)
    mig.apply(gpus)
    if late := [str(gpu.number) for gpu in mig.read() if gpu.differs]:
        raise HostError(f"GPU {', '.join(late)} takes its MIG mode only after a reset. Reboot once more.")


def _pulse(units: list[systemd.Unit]) -> object:
    """Cheap to read, and different after whatever can break CUDA from the host's side."""
    libraries = Path("/etc/ld.so.cache")
    return (
        [read_text(Path("/sys/module", name, "version")) for name in ("nvidia", "nvidia_uvm")],
        libraries.exists() and libraries.stat().st_mtime,
        units,
        sentinel.read(sentinel.PATH),
    )


def _problems() -> list[str]:
    # Asking NVML would load the module, perhaps under the hands of whoever has just removed it.
    if not Path("/sys/module/nvidia").exists():
        return ["The kernel module is not loaded."]
    # Nor may it be open while the MIG layout is being restored.
    problems = readiness.of_daemons() or readiness.of_host(gather(Path("/"), str(BINDING), output_of, NVML_SECONDS))
    return [problem.text for problem in problems]


def _say(state: str) -> None:
    content = sentinel.CONTENT[state]
    if not sentinel.is_a_containers(sentinel.PATH) and sentinel.read(sentinel.PATH) != content:
        sentinel.write(sentinel.PATH, content)


def main() -> None:
    jobs: dict[str, Callable[[], None]] = {job.__name__: job for job in (watch, withdraw, restore_mig)}
    try:
        jobs[sys.argv[1]]()
    except HostError as error:
        sys.exit(str(error))
