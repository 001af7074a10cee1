"""The units that have to do with GPUs, and what systemd says of them."""

from __future__ import annotations

import time
from typing import NamedTuple

from .commands import attempt, run

PERSISTENCED = "nvidia-persistenced.service"
FABRIC_MANAGER = "nvidia-fabricmanager.service"
IMEX = "nvidia-imex.service"
SENTINEL, MIG, CDI = (f"gpufleet-{name}.service" for name in ("sentinel", "mig", "cdi"))
# They hold the GPUs open, and lose nothing by a restart.
MONITORS = tuple(
    f"{name}.service"
    for name in ("nvidia-dcgm", "dcgm", "dcgm-exporter", "nvidia-dcgm-exporter", "nvsm", "nvsm-core", "nvidia-powerd")
)
DAEMONS = (PERSISTENCED, FABRIC_MANAGER, IMEX, "nvidia-gridd.service", *MONITORS)
KUBELETS = tuple(f"{name}.service" for name in ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent"))

_PROPERTIES = "LoadState,ActiveState,UnitFileState,InvocationID,InactiveExitTimestampMonotonic"


class Unit(NamedTuple):
    name: str
    load_state: str
    state: str
    file_state: str
    invocation: str
    # In seconds of the monotonic clock.
    started: float

    @property
    def exists(self) -> bool:
        return self.load_state not in ("", "not-found")

    @property
    def is_masked(self) -> bool:
        return self.load_state == "masked" or self.file_state.startswith("masked")

    @property
    def is_active(self) -> bool:
        return self.state in ("active", "reloading")

    @property
    def is_running(self) -> bool:
        return self.is_active or self.state == "activating"

    @property
    def is_enabled(self) -> bool:
        return self.file_state == "enabled"

    @property
    def age(self) -> float:
        return time.monotonic() - self.started


def units(*names: str) -> list[Unit]:
    blocks = run("systemctl", "show", f"--property={_PROPERTIES}", "--", *names).strip().split("\n\n")
    found = []
    for name, block in zip(names, blocks):
        values = dict(line.partition("=")[::2] for line in block.splitlines())
        load, state, file, invocation, started = (values.get(key, "") for key in _PROPERTIES.split(","))
        found.append(Unit(name, load, state, file, invocation, int(started or 0) / 1e6))
    return found


def unit(name: str) -> Unit:
    return units(name)[0]


def property_of(name: str, key: str) -> list[str]:
    return attempt("systemctl", "show", f"--property={key}", "--value", "--", name).out.splitlines()


def systemctl(verb: str, *arguments: str) -> None:
    """Never reloads systemd in passing, as `enable` and its kin would. That can take GPUs from containers."""
    run("systemctl", "--no-reload", verb, *arguments)


def start(*names: str, afresh: bool = False, wait: bool = True) -> bool:
    """Whether all of them came up."""
    attempt("systemctl", "reset-failed", *names)
    return not attempt("systemctl", "restart" if afresh else "start", *([] if wait else ["--no-block"]), *names).status


def journal(of: Unit) -> list[str]:
    """What it printed since it was last started."""
    if not of.invocation:
        return []
    # A process that ends at once is gone before the journal can tell its invocation.
    since = f"--since=@{max(time.time() - of.age, 0):.6f}"
    return attempt("journalctl", "--quiet", "--output=cat", "--lines=2000", since, f"--unit={of.name}").out.splitlines()
