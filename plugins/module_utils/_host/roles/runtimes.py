"""This module finds the host's container runtimes, and reconfigures them with a rollback if a restart fails."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import systemd
from ..base import HostError, last_lines, truncate_list
from ..commands import try_run
from ..conditions import Condition, ReadinessReason
from ..files import File
from . import runtime_config
from .plan import Disruption, Host, PendingMarker, Step
from .runtime_config import RuntimeOptions

UNITS = {
    "containerd": ("containerd.service",),
    "crio": ("crio.service",),
    "docker": ("docker.service",),
    "k3s": ("k3s.service", "k3s-agent.service"),
    "rke2": ("rke2-server.service", "rke2-agent.service"),
}
_COMMAND_TIMEOUT, _POLL_SECONDS = 20, 0.5
_NOT_RESPONDING = Condition(ReadinessReason.RUNTIME_UNHEALTHY, "It does not respond.", retryable=True)
_NOT_STARTING = Condition(ReadinessReason.RUNTIME_UNHEALTHY, "It does not start.")
_CRI_FAILED = Condition(ReadinessReason.RUNTIME_UNHEALTHY, "Its CRI plugin has failed.")


@dataclass(frozen=True)
class Runtime:
    unit: systemd.Unit
    files: Sequence[File]
    # A health check is needed because a unit can be active while the part that serves pods has failed.
    check_health: Callable[[], Condition | None] = lambda: None
    # The toolkit's own settings come with its packages, so they are read only when the step runs.
    toolkit_files: Callable[[], Sequence[File]] = tuple
    # This is true if the runtime has to restart even though no file changes.
    needs_restart: bool = False
    # A restart of the runtime stops these containers.
    stopped_containers: Sequence[str] = ()


def find_runtimes(chosen: Sequence[str], options: RuntimeOptions, *, is_new: bool) -> list[Runtime]:
    """Return the chosen runtimes, or all that the host has. `is_new` means that the toolkit is not installed yet."""
    runtimes = []
    for name in chosen or UNITS:
        units = [unit for unit in systemd.units(*UNITS[name]) if unit.exists and not unit.is_masked]
        if not units and chosen:
            raise HostError(f"container_toolkit_runtimes names {name}, and this host has no {UNITS[name][0]}.")
        if not units:
            continue
        # RKE2 installs the units of both a server and an agent.
        unit = max(units, key=lambda unit: (unit.is_running, unit.is_enabled))
        read_runtime = _READERS.get(name, partial(_rancher, name, is_new))
        if runtime := read_runtime(unit, options):
            runtimes.append(runtime)
    return runtimes


def configure_steps(runtime: Runtime, host: Host, timeout: int) -> list[Step]:
    """Return the steps that write the runtime's files and restart it. A failed restart restores the old files."""
    unit, restart_pending = runtime.unit, PendingMarker(f"restart-{runtime.unit.name}")
    files = [file for file in runtime.files if file.differs]
    restarts = unit.is_running and bool(files or restart_pending or runtime.needs_restart)
    actions = []
    if written := [file.path for file in files if file.content is not None]:
        actions.append(f"write {truncate_list(written)}")
    if removed := [file.path for file in files if file.content is None]:
        actions.append(f"remove {truncate_list(removed)}")
    if restarts:
        actions.append(f"restart {unit.name}")
    diff = next(filter(None, (file.diff for file in files)), None)
    disruption = Disruption("can end", lambda: [*host.jobs(), *runtime.stopped_containers]) if restarts else None

    def configure() -> None:
        backups = [File.snapshot(file.path) for file in files]
        was_healthy = restarts and not runtime.check_health()
        if restarts:
            restart_pending.add()
        for file in files:
            file.write()
        if restarts and (failure := _restart(runtime, timeout, verify=was_healthy)):
            for file in reversed(backups):
                file.write()
            rollback_failure = _restart(runtime, timeout, verify=was_healthy)
            restart_pending.clear()
            outcome = f"but it fails with that too. {rollback_failure}" if rollback_failure else "and it runs again."
            raise HostError(f"{unit.name} failed to restart. {failure}\nIts configuration was rolled back, {outcome}")
        restart_pending.clear()

    def configure_toolkit() -> None:
        for file in runtime.toolkit_files():
            file.write()

    steps = []
    if runtime.toolkit_files():
        steps.append(Step(f"add the low-level runtime of {unit.name} to the toolkit's settings", configure_toolkit))
    if actions:
        steps.append(Step(", and ".join(actions), configure, disruption, diff))
    return steps


def _restart(runtime: Runtime, timeout: int, *, verify: bool) -> str:
    """Restart the runtime, and return why that failed, or an empty string. `verify` also waits until it is healthy."""
    name, deadline = runtime.unit.name, time.monotonic() + timeout
    try_run("systemctl", "reset-failed", name)
    condition: Condition | None = None
    if try_run("systemctl", "restart", name, timeout=timeout or None).returncode:
        condition = _NOT_STARTING
    elif verify:
        condition = runtime.check_health()
        while condition and condition.retryable and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            condition = runtime.check_health()
    if condition is None:
        return ""
    # At the levels info and debug, a runtime logs its whole configuration, passwords included.
    lines = [line for line in systemd.journal(systemd.unit(name)) if not re.search(r'level"?[=:]"?(info|debug)', line)]
    return f"{condition.explanation} Its log says:{last_lines(lines)}"


def _program_version(program: str) -> tuple[int, ...]:
    match = re.search(r"\bv?(\d+)\.(\d+)\.\d", try_run(program, "--version", timeout=_COMMAND_TIMEOUT).stdout)
    return (int(match[1]), int(match[2])) if match else ()


def _program_and_config(unit: systemd.Unit, flags: str, default: str) -> tuple[str, Path]:
    """Return the program that the unit runs, and the configuration file that the unit passes to it."""
    command = " ".join(systemd.property_of(unit.name, "ExecStart"))
    program, config = re.search(r"path=(\S+)", command), re.search(rf" (?:{flags})[ =](/[^\s;]+)", command)
    return program[1] if program else "", Path(config[1] if config else default)


def _containerd(unit: systemd.Unit, options: RuntimeOptions) -> Runtime | None:
    program, main = _program_and_config(unit, "--config|-c", "/etc/containerd/config.toml")
    if not runtime_config.containerd_serves_cri(main):
        return None

    def check_health() -> Condition | None:
        result = try_run("ctr", "--timeout=10s", "plugins", "list", timeout=_COMMAND_TIMEOUT)
        is_broken = re.search(r"(?m)^io\.containerd\.(grpc\.v1 +cri|cri\.v1 +\S+) .* error *$", result.stdout)
        if result.returncode:
            return _NOT_RESPONDING
        return _CRI_FAILED if is_broken else None

    return Runtime(unit, runtime_config.containerd_files(main, _program_version(program), options), check_health)


def _crio(unit: systemd.Unit, options: RuntimeOptions) -> Runtime:
    main = _program_and_config(unit, "--config|-c", "/etc/crio/crio.conf")[1]
    return Runtime(
        unit,
        runtime_config.crio_files(main, options),
        toolkit_files=partial(runtime_config.toolkit_files_for_crio, main, options),
    )


def _docker(unit: systemd.Unit, options: RuntimeOptions) -> Runtime:
    program, path = _program_and_config(unit, "--config-file", "/etc/docker/daemon.json")
    files = runtime_config.docker_files(path, _program_version(program), options)

    def query(*arguments: str) -> str:
        return try_run(
            "docker", "--host=unix:///var/run/docker.sock", *arguments, timeout=_COMMAND_TIMEOUT
        ).stdout.strip()

    def check_health() -> Condition | None:
        return None if query("version", "--format={{.Server.Version}}") else _NOT_RESPONDING

    # Querying a Docker that is not running would start it, through socket activation.
    stops_containers = files and unit.is_active and query("info", "--format={{.LiveRestoreEnabled}}") != "true"
    names = query("ps", "--format={{.Names}}").split() if stops_containers else []
    return Runtime(unit, files, check_health, stopped_containers=[f"the container {name}" for name in names])


def _rancher(name: str, is_new: bool, unit: systemd.Unit, options: RuntimeOptions) -> Runtime:
    generated = Path("/var/lib/rancher", name, "agent/etc/containerd/config.toml")
    has_runtime = runtime_config.has_nvidia_runtime(generated)
    needs_restart = options.is_present and (is_new if has_runtime is None else not has_runtime)
    program = Path(runtime_config.PROGRAM)
    started_after_install = unit.is_active and program.exists() and program.stat().st_ctime < time.time() - unit.age
    if needs_restart and started_after_install and not is_new:
        remediation = "If there is a template beside that file, add the runtime to the template."
        raise HostError(
            f"{unit.name} started after the toolkit was installed, but {generated} has no runtime nvidia. {remediation}"
        )
    return Runtime(unit, runtime_config.rancher_files(Path("/etc/rancher", name), options), needs_restart=needs_restart)


_READERS: dict[str, Callable[[systemd.Unit, RuntimeOptions], Runtime | None]] = {
    "containerd": _containerd,
    "crio": _crio,
    "docker": _docker,
}
