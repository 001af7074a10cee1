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
from ..processes import GpuProcess
from . import runtime_config
from .disruptions import Disruption
from .markers import PendingMarker
from .runtime_config import RuntimeOptions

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
    # These are the changes to the toolkit's own settings, which need no restart.
    toolkit_files: Sequence[File] = ()
    # This is true if the runtime has to restart even though no file changes.
    needs_restart: bool = False
    # A restart of the runtime stops these containers.
    stopped_containers: Sequence[str] = ()

    @property
    def restart_pending(self) -> PendingMarker:
        return PendingMarker(f"restart-{self.unit.name}")

    @property
    def outdated_files(self) -> list[File]:
        return [file for file in self.files if file.differs]

    @property
    def restarts(self) -> bool:
        return self.unit.is_running and bool(self.outdated_files or self.restart_pending or self.needs_restart)

    def disruption(self, holders: Sequence[GpuProcess]) -> Disruption:
        jobs = [process for process in holders if process.is_job]
        return Disruption("can end", [*jobs, *self.stopped_containers] if self.restarts else [])

    def describe_work(self) -> str:
        """Return what `configure` would do, or an empty string."""
        actions = []
        if self.toolkit_files:
            actions.append(f"add the low-level runtime of {self.unit.name} to the toolkit's settings")
        if written := [file.path for file in self.outdated_files if file.content is not None]:
            actions.append(f"write {truncate_list(written)}")
        if removed := [file.path for file in self.outdated_files if file.content is None]:
            actions.append(f"remove {truncate_list(removed)}")
        if self.restarts:
            actions.append(f"restart {self.unit.name}")
        return ", and ".join(actions)


def find_runtimes(chosen: Sequence[str], options: RuntimeOptions, *, is_new: bool) -> list[Runtime]:
    """Return the chosen runtimes, or all that the host has. `is_new` means that the toolkit is not installed yet."""
    runtimes = []
    for name in chosen or systemd.RUNTIMES:
        units = [unit for unit in systemd.units(*systemd.RUNTIMES[name]) if unit.exists and not unit.is_masked]
        if not units and chosen:
            raise HostError(
                f"container_toolkit_runtimes names {name}, and this host has no {systemd.RUNTIMES[name][0]}."
            )
        if not units:
            continue
        # RKE2 installs the units of both a server and an agent.
        unit = max(units, key=lambda unit: (unit.is_running, unit.is_enabled))
        read_runtime = _READERS.get(name, partial(_rancher, name, is_new))
        if runtime := read_runtime(unit, options):
            runtimes.append(runtime)
    return runtimes


def configure(runtime: Runtime, timeout: int) -> None:
    """Write the runtime's files and restart it. A failed restart restores the old files."""
    files, restarts = runtime.outdated_files, runtime.restarts
    backups = [File.snapshot(file.path) for file in files]
    was_healthy = restarts and not runtime.check_health()
    if restarts:
        runtime.restart_pending.add()
    for file in (*runtime.toolkit_files, *files):
        file.write()
    if restarts and (failure := _restart(runtime, timeout, verify=was_healthy)):
        for file in reversed(backups):
            file.write()
        rollback_failure = _restart(runtime, timeout, verify=was_healthy)
        runtime.restart_pending.clear()
        outcome = f"but it fails with that too. {rollback_failure}" if rollback_failure else "and it runs again."
        name = runtime.unit.name
        raise HostError(f"{name} failed to restart. {failure}\nIts configuration was rolled back, {outcome}")
    runtime.restart_pending.clear()


def describe(runtimes: Sequence[Runtime]) -> str:
    names = truncate_list(runtime.unit.name.removesuffix(".service") for runtime in runtimes)
    return f"Containers get GPUs through {names}." if names else "This host has no container runtime."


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
        toolkit_files=runtime_config.toolkit_files_for_crio(main, options),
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
