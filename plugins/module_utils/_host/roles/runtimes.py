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
from ..readiness import Problem
from . import runtime_config
from .host import Host
from .plan import Due, Harm, Step
from .runtime_config import Wish

UNITS = {
    "containerd": ("containerd.service",),
    "crio": ("crio.service",),
    "docker": ("docker.service",),
    "k3s": ("k3s.service", "k3s-agent.service"),
    "rke2": ("rke2-server.service", "rke2-agent.service"),
}
_SECONDS, _PAUSE = 20, 0.5
_SILENT = Problem("it does not answer.", is_final=False)


@dataclass(frozen=True)
class Runtime:
    unit: systemd.Unit
    files: Sequence[File]
    # A unit can be active while the part that serves pods has failed.
    trouble: Callable[[], Problem | None] = lambda: None
    # The toolkit's own settings. They come with its packages, so they are read only when the step is taken.
    toolkit_files: Callable[[], Sequence[File]] = tuple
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
    harm = Harm("can end", lambda: [*host.jobs(), *runtime.casualties]) if restarts else None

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

    def point_the_toolkit() -> None:
        for file in runtime.toolkit_files():
            file.write()

    steps = [Step(f"tell the toolkit what {unit.name} starts containers with", point_the_toolkit)]
    return steps * bool(runtime.toolkit_files()) + [Step(", and ".join(parts), configure, harm, diff)] * bool(parts)


def _restart(runtime: Runtime, timeout: int, *, checks: bool) -> str:
    name, end = runtime.unit.name, time.monotonic() + timeout
    attempt("systemctl", "reset-failed", name)
    has_started = not attempt("systemctl", "restart", name, timeout=timeout or None).status
    trouble: Problem | None = Problem("it does not start.")
    while has_started and (trouble := runtime.trouble() if checks else None):
        if trouble.is_final or time.monotonic() >= end:
            break
        time.sleep(_PAUSE)
    if not trouble:
        return ""
    # At lower levels a runtime prints its whole configuration, passwords included.
    lines = [line for line in systemd.journal(systemd.unit(name)) if not re.search(r'level"?[=:]"?(info|debug)', line)]
    return f"{trouble.text} Its log says:{last_lines(lines)}"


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

    def trouble() -> Problem | None:
        done = attempt("ctr", "--timeout=10s", "plugins", "list", timeout=_SECONDS)
        is_broken = re.search(r"(?m)^io\.containerd\.(grpc\.v1 +cri|cri\.v1 +\S+) .* error *$", done.out)
        return _SILENT if done.status else Problem("its CRI plugin has failed.") if is_broken else None

    return Runtime(unit, runtime_config.containerd(main, _release(program), wish), trouble)


def _crio(unit: systemd.Unit, wish: Wish) -> Runtime:
    main = _option(unit, "--config|-c", "/etc/crio/crio.conf")[1]
    return Runtime(
        unit, runtime_config.crio(main, wish), toolkit_files=partial(runtime_config.toolkit_for_crio, main, wish)
    )


def _docker(unit: systemd.Unit, wish: Wish) -> Runtime:
    program, path = _option(unit, "--config-file", "/etc/docker/daemon.json")
    files = runtime_config.docker(path, _release(program), wish)

    def ask(*arguments: str) -> str:
        return attempt("docker", "--host=unix:///var/run/docker.sock", *arguments, timeout=_SECONDS).out.strip()

    def trouble() -> Problem | None:
        return None if ask("version", "--format={{.Server.Version}}") else _SILENT

    # Asking a Docker that is not running would start it, through its socket.
    stops_containers = files and unit.is_active and ask("info", "--format={{.LiveRestoreEnabled}}") != "true"
    names = ask("ps", "--format={{.Names}}").split() if stops_containers else []
    return Runtime(unit, files, trouble, casualties=[f"the container {name}" for name in names])


def _rancher(name: str, is_new: bool, unit: systemd.Unit, wish: Wish) -> Runtime:
    generated = Path("/var/lib/rancher", name, "agent/etc/containerd/config.toml")
    has_runtime = runtime_config.names_the_runtime(generated)
    is_behind = wish.is_present and (is_new if has_runtime is None else not has_runtime)
    program = Path(runtime_config.PROGRAM)
    has_seen_it = unit.is_active and program.exists() and program.stat().st_ctime < time.time() - unit.age
    if is_behind and has_seen_it and not is_new:
        way = "If a template stands beside that file, add the runtime there."
        raise HostError(f"{unit.name} started after the toolkit came, and {generated} has no runtime nvidia. {way}")
    return Runtime(unit, runtime_config.rancher(Path("/etc/rancher", name), wish), is_behind=is_behind)


_READERS: dict[str, Callable[[systemd.Unit, Wish], Runtime | None]] = {
    "containerd": _containerd,
    "crio": _crio,
    "docker": _docker,
}
