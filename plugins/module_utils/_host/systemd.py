"""This module names the GPU-related systemd units, reads their state, and starts and stops them."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

from .commands import run, try_run

PERSISTENCED = "nvidia-persistenced.service"
FABRIC_MANAGER = "nvidia-fabricmanager.service"
IMEX = "nvidia-imex.service"
SENTINEL, MIG, CDI = (f"gpufleet-{name}.service" for name in ("sentinel", "mig", "cdi"))
# Monitors hold the GPUs open, and lose nothing by a restart.
MONITORS = tuple(
    f"{name}.service"
    for name in ("nvidia-dcgm", "dcgm", "dcgm-exporter", "nvidia-dcgm-exporter", "nvsm", "nvsm-core", "nvidia-powerd")
)
DAEMONS = (PERSISTENCED, FABRIC_MANAGER, IMEX, "nvidia-gridd.service", *MONITORS)
KUBELETS = tuple(f"{name}.service" for name in ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"))
RUNTIMES = {
    "containerd": ("containerd.service",),
    "crio": ("crio.service",),
    "docker": ("docker.service",),
    "k3s": ("k3s.service", "k3s-agent.service"),
    "rke2": ("rke2-server.service", "rke2-agent.service"),
}
UNIT_DIRECTORY = Path("/etc/systemd/system")
# The roles enable a unit with a link here, because `systemctl enable` reloads systemd.
AT_BOOT = UNIT_DIRECTORY / "multi-user.target.wants"

_PROPERTIES = "LoadState,ActiveState,UnitFileState,InvocationID,InactiveExitTimestampMonotonic"


class Unit(NamedTuple):
    name: str
    load_state: str
    state: str
    file_state: str
    invocation: str
    # The start time is in seconds of the monotonic clock.
    started: float

    @property
    def exists(self) -> bool:
        return self.load_state not in ("", "not-found")

    @property
    def is_masked(self) -> bool:
        # systemd notices a new link, here and in is_enabled, only at its next reload.
        has_link = (UNIT_DIRECTORY / self.name).is_char_device()
        return has_link or self.load_state == "masked" or self.file_state.startswith("masked")

    @property
    def is_active(self) -> bool:
        return self.state in ("active", "reloading")

    @property
    def is_running(self) -> bool:
        return self.is_active or self.state == "activating"

    @property
    def is_enabled(self) -> bool:
        has_link = self.exists and not self.is_masked and (AT_BOOT / self.name).is_symlink()
        return has_link or self.file_state == "enabled"

    @property
    def age(self) -> float:
        return time.monotonic() - self.started


def units(*names: str) -> list[Unit]:
    blocks = run("systemctl", "show", f"--property={_PROPERTIES}", "--", *names).strip().split("\n\n")
    result = []
    for name, block in zip(names, blocks):
        values = dict(line.partition("=")[::2] for line in block.splitlines())
        load, state, file, invocation, started = (values.get(key, "") for key in _PROPERTIES.split(","))
        result.append(Unit(name, load, state, file, invocation, int(started or 0) / 1e6))
    return result


def unit(name: str) -> Unit:
    return units(name)[0]


def property_of(name: str, key: str) -> list[str]:
    return try_run("systemctl", "show", f"--property={key}", "--value", "--", name).stdout.splitlines()


def systemctl(verb: str, *arguments: str) -> None:
    """Run systemctl without the daemon-reload that verbs such as `enable` imply.

    A daemon-reload can take the GPUs away from containers.
    """
    run("systemctl", "--no-reload", verb, *arguments)


def start(*names: str, restart: bool = False) -> bool:
    """Start or restart the units, and return whether systemctl succeeded."""
    try_run("systemctl", "reset-failed", *names)
    return try_run("systemctl", "restart" if restart else "start", *names).returncode == 0


def journal(unit: Unit) -> list[str]:
    """Return the lines that the unit has logged since it last started."""
    if not unit.invocation:
        return []
    # Select by time, because a process that exits at once is gone before the journal can record its invocation ID.
    since = f"--since=@{max(time.time() - unit.age, 0):.6f}"
    return try_run(
        "journalctl", "--quiet", "--output=cat", "--lines=2000", since, f"--unit={unit.name}"
    ).stdout.splitlines()
