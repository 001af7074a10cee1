"""The container runtimes of a host, and changing one so that it comes back either way."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import systemd
from ..base import HostError, last_lines, listed
from ..commands import attempt
from ..files import File
from . import runtime_config
from .plan import Due, Harm, Host, Step
from .runtime_config import Wish

UNITS = {
    "containerd": ("containerd.service",),
    "crio": ("crio.service",),
    "docker": ("docker.service",),
    "k3s": ("k3s.service", "k3s-agent.service"),
    "rke2": ("rke2-server.service", "rke2-agent.service"),
}
_SECONDS, _PAUSE = 20, 0.5
# How a trouble ends that waiting does not mend.
_FOR_GOOD = "has failed."


@dataclass(frozen=True)
class Runtime:
    unit: systemd.Unit
    files: Sequence[File]
    # Empty while it works. A unit can be active while the part that serves pods has failed.
    trouble: Callable[[], str] = str
    # Whether it has to restart even if no file changes.
    is_behind: bool = False
    # The containers that its restart stops.
    casualties: Sequence[str] = ()


def find_runtimes(chosen: Sequence[str], wish: Wish, *, is_new: bool) -> list[Runtime]:
    """`is_new` while the toolkit is yet to be installed."""
    found = []
    for name in chosen or UNITS:
        units = [unit for unit in systemd.units(*UNITS[name]) if unit.exists and not unit.is_masked]
        if not units and chosen:
            raise HostError(f"container_toolkit_runtimes names {name}, and this host has no {UNITS[name][0]}.")
        # RKE2 installs the units of both a server and an agent.
        unit = max(units, key=lambda one: (one.is_running, one.is_enabled), default=None)
        runtime = unit and _READERS.get(name, partial(_rancher, name, is_new))(unit, wish)
        found += [runtime] if runtime else []
    return found


def configuring(runtime: Runtime, host: Host, timeout: int) -> list[Step]:
    unit, due = runtime.unit, Due(f"restart-{runtime.unit.name}")
    files = [file for file in runtime.files if file.differs]
    restarts = unit.is_running and bool(files or due or runtime.is_behind)
    parts = [
        f"{verb} {listed(paths)}"
        for verb, is_gone in (("write", False), ("remove", True))
        if (paths := [one.path for one in files if (one.content is None) == is_gone])
    ]
    parts += [f"restart {unit.name}"] * restarts
    diff = next(filter(None, (file.diff for file in files)), None)
    harm = Harm("can end", [*host.to_jobs("").victims, *runtime.casualties] if restarts else ())

    def configure() -> None:
        before = [File.as_it_is(file.path) for file in files]
        was_well = restarts and not runtime.trouble()
        due.add() if restarts else None
        for file in files:
            file.write()
        if restarts and (failure := _restart(runtime, timeout, checks=was_well)):
            for file in reversed(before):
                file.write()
            again = _restart(runtime, timeout, checks=was_well)
            due.clear()
            outcome = f"is back in place, and it fails with that too: {again}" if again else "is back, and it runs."
            raise HostError(f"{unit.name} did not come back: {failure}\nIts old configuration {outcome}")
        due.clear()

    return [Step(", and ".join(parts), configure, harm, diff)] if parts else []


def _restart(runtime: Runtime, timeout: int, *, checks: bool) -> str:
    name, end = runtime.unit.name, time.monotonic() + timeout
    attempt("systemctl", "reset-failed", name)
    has_started = not attempt("systemctl", "restart", name, timeout=timeout or None).status
    trouble = "it does not start."
    while has_started and (trouble := runtime.trouble() if checks else "") and time.monotonic() < end:
        if trouble.endswith(_FOR_GOOD):
            break
        time.sleep(_PAUSE)
    if not trouble:
        return ""
    # At lower levels a runtime prints its whole configuration, passwords included.
    lines = [line for line in systemd.journal(systemd.unit(name)) if not re.search(r'level"?[=:]"?(info|debug)', line)]
    return f"{trouble} Its log says:{last_lines(lines)}"


def _release(program: str) -> tuple[int, ...]:
    found = re.search(r"\bv?(\d+)\.(\d+)\.\d", attempt(program, "--version", timeout=_SECONDS).out)
    return (int(found[1]), int(found[2])) if found else ()


def _option(unit: systemd.Unit, flags: str, default: str) -> tuple[str, Path]:
    """The program that the unit runs, and the configuration file that it is given."""
    command = " ".join(systemd.property_of(unit.name, "ExecStart"))
    program, given = re.search(r"path=(\S+)", command), re.search(rf" (?:{flags})[ =](/[^\s;]+)", command)
    return program[1] if program else "", Path(given[1] if given else default)


def _containerd(unit: systemd.Unit, wish: Wish) -> Runtime | None:
    program, main = _option(unit, "--config|-c", "/etc/containerd/config.toml")
    if not runtime_config.containerd_serves_cri(main):
        return None

    def trouble() -> str:
        done = attempt("ctr", "--timeout=10s", "plugins", "list", timeout=_SECONDS)
        is_broken = re.search(r"(?m)^io\.containerd\.(grpc\.v1 +cri|cri\.v1 +\S+) .* error *$", done.out)
        return "it does not answer." if done.status else f"its CRI plugin {_FOR_GOOD}" if is_broken else ""

    return Runtime(unit, runtime_config.containerd(main, _release(program), wish), trouble)


def _crio(unit: systemd.Unit, wish: Wish) -> Runtime:
    return Runtime(unit, runtime_config.crio(_option(unit, "--config|-c", "/etc/crio/crio.conf")[1], wish))


def _docker(unit: systemd.Unit, wish: Wish) -> Runtime:
    program, path = _option(unit, "--config-file", "/etc/docker/daemon.json")
    files = runtime_config.docker(path, _release(program), wish)

    def ask(*arguments: str) -> str:
        return attempt("docker", "--host=unix:///var/run/docker.sock", *arguments, timeout=_SECONDS).out.strip()

    def trouble() -> str:
        return "" if ask("version", "--format={{.Server.Version}}") else "it does not answer."

    # Asking a Docker that is not running would start it, through its socket.
    stops_containers = files and unit.is_active and ask("info", "--format={{.LiveRestoreEnabled}}") != "true"
    names = ask("ps", "--format={{.Names}}").split() if stops_containers else []
    return Runtime(unit, files, trouble, casualties=[f"the container {name}" for name in names])


def _rancher(name: str, is_new: bool, unit: systemd.Unit, wish: Wish) -> Runtime:
    generated = Path("/var/lib/rancher", name, "agent/etc/containerd/config.toml")
    has_runtime = runtime_config.names_the_runtime(generated)
    is_behind = wish.is_present and (is_new if has_runtime is None else not has_runtime)
    return Runtime(unit, runtime_config.rancher(Path("/etc/rancher", name), wish), is_behind=is_behind)


_READERS: dict[str, Callable[[systemd.Unit, Wish], Runtime | None]] = {
    "containerd": _containerd,
    "crio": _crio,
    "docker": _docker,
}
