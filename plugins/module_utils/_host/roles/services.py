"""This module plans the steps that install, enable, stop and start systemd units."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import agent, systemd
from ..base import HostError, last_lines, truncate_list
from ..commands import run
from ..files import HEADER, File
from .plan import Host, PendingMarker, Plan, Step, write_steps

UNIT_DIRECTORY = Path("/etc/systemd/system")
AT_BOOT = UNIT_DIRECTORY / "multi-user.target.wants"
# Pods must not start before our units have done their work at boot.
BEFORE_WORKLOADS = f"Before={' '.join(systemd.KUBELETS)}"
STOPPED_UNITS, AGENT_CHANGED = PendingMarker("paused"), PendingMarker("agent")


def stop_steps(units: Sequence[systemd.Unit]) -> list[Step]:
    """Return a step that stops the units, and records them so that they are started again."""
    names = [unit.name for unit in units]

    def stop() -> None:
        STOPPED_UNITS.add(*names)
        systemd.systemctl("stop", *names)

    return [Step(f"stop {_short_names(names)}", stop)] if names else []


def restart_steps(units: Sequence[systemd.Unit], plan: Plan) -> list[Step]:
    """Return a step that starts the units again, together with any that an interrupted run left stopped."""
    names = list(dict.fromkeys([*STOPPED_UNITS.items, *(unit.name for unit in units)]))
    return [Step(f"start {_short_names(names)} again", partial(restart_stopped_units, plan))] if names else []


def restart_stopped_units(plan: Plan) -> None:
    """Start the recorded units again. A failure is only a warning, because the later checks judge the host."""
    units = systemd.units(*STOPPED_UNITS.items) if STOPPED_UNITS.items else []
    names = [unit.name for unit in units if unit.exists and not unit.is_masked]
    if names and not systemd.start(*names):
        failed = [unit.name for unit in systemd.units(*names) if not unit.is_running]
        if failed:
            plan.warnings.append(f"{_short_names(failed)} did not start again.")
    STOPPED_UNITS.clear()


def daemon_reload_step(host: Host) -> Step:
    return Step("run systemctl daemon-reload", daemon_reload, host.daemon_reload_disruption)


def safe_daemon_reload_steps(host: Host) -> list[Step]:
    """Return a daemon-reload unless it would disrupt a container. Use this for changes that can wait for a boot."""
    return [] if host.daemon_reload_disruption.affected() else [daemon_reload_step(host)]


def daemon_reload() -> None:
    run("systemctl", "daemon-reload")


def enable_step(name: str, host: Host) -> Step:
    def enable() -> None:
        # Unlike `enable`, this verb accepts a unit without an [Install] section, such as Ubuntu's persistenced.
        systemd.systemctl("add-wants", "multi-user.target", name)
        # Without a reload, systemctl would urge the administrator to do one, perhaps at a worse time.
        for step in safe_daemon_reload_steps(host):
            step.action()

    return Step(f"enable {name}", enable)


def drop_in(unit: str, text: str | None) -> File:
    """Return our drop-in file for the unit. A text of None removes the file."""
    return File(UNIT_DIRECTORY / f"{unit}.d" / "gpufleet.conf", HEADER + text if text else None)


def reset_vendor_unit_steps(*names: str) -> list[Step]:
    """Return the steps that undo what the roles did to NVIDIA's own units."""
    links = [Step(f"disable {name}", (AT_BOOT / name).unlink) for name in names if (AT_BOOT / name).is_symlink()]
    return links + write_steps(drop_in(name, None) for name in names)


def is_installed(name: str) -> bool:
    """Return whether the file of one of our units exists. systemd still lists a unit whose file was removed."""
    return (UNIT_DIRECTORY / name).exists()


def install_steps(name: str, sections: str, host: Host) -> list[Step]:
    """Return the steps that write and enable one of our units.

    systemd finds a new unit by itself, so only a changed unit needs a daemon-reload.
    """
    unit, reload_pending = systemd.unit(name), PendingMarker(f"reload-{name}")
    text = f"{HEADER}{sections}\n[Install]\nWantedBy=multi-user.target\n"
    steps = write_steps([File(UNIT_DIRECTORY / name, text)], reload_pending if unit.exists else None)
    if (steps and unit.exists) or reload_pending:
        steps.append(reload_pending.clear_after(daemon_reload_step(host)))
    if not unit.is_enabled:
        steps.append(enable_step(name, host))
    return steps


def uninstall_steps(name: str, host: Host, *files: Path) -> list[Step]:
    """Return the steps that remove one of our units and its files, and the agent if no other unit runs it."""
    steps = write_steps(File(path, None, show_diff=False) for path in files)
    if not is_installed(name):
        return steps

    def remove() -> None:
        systemd.systemctl("disable", "--now", name)
        with suppress(HostError):
            systemd.systemctl("reset-failed", name)
        File(UNIT_DIRECTORY / name, None).write()

    agent_is_unused = not any(is_installed(other) for other in (systemd.SENTINEL, systemd.MIG) if other != name)
    unused = [File(path, None, show_diff=False) for path in (agent.ARCHIVE, agent.BINDING) if agent_is_unused]
    return [Step(f"remove {name}", remove), *steps, *write_steps(unused), *safe_daemon_reload_steps(host)]


def start_step(name: str) -> Step:
    def start() -> None:
        if not systemd.start(name, restart=True):
            raise HostError(f"Its log says:{last_lines(systemd.journal(systemd.unit(name)))}")

    return Step(f"start {name}", start)


def install_agent_steps(host: Host) -> list[Step]:
    files = (
        File(path, (host.bundle / path.name).read_bytes(), show_diff=False) for path in (agent.ARCHIVE, agent.BINDING)
    )
    return write_steps(files, AGENT_CHANGED)


def agent_command(command: str) -> str:
    if not re.fullmatch(r"[\w./+-]+", sys.executable):
        raise HostError(f"A systemd unit cannot run the Python at {sys.executable}. Choose one with a plain path.")
    return f"{sys.executable} -I -S {agent.ARCHIVE} {command}"


def _short_names(names: Sequence[str]) -> str:
    return truncate_list((name.removesuffix(".service") for name in names), limit=20)
