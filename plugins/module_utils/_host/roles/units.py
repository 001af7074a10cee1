"""This module plans how systemd units are installed, enabled, started and removed."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import agent, systemd
from ..base import HostError, Json
from ..systemd import AT_BOOT, UNIT_DIRECTORY
from .disruptions import Disruption
from .markers import AGENT_CHANGED, PendingMarker
from .plan import Host, Plan

# A daemon-reload can take the GPUs from containers. One that can wait for the next boot is then left out.
RELOAD_REQUIRED, RELOAD_IF_SAFE = "required", "if_safe"


def drop_in(unit: str) -> Path:
    return UNIT_DIRECTORY / f"{unit}.d" / "gpufleet.conf"


def is_installed(name: str) -> bool:
    """Return whether the file of one of our units exists. systemd still lists a unit whose file was removed."""
    return (UNIT_DIRECTORY / name).exists()


def plan_service(
    plan: Plan,
    host: Host,
    unit: systemd.Unit,
    *,
    restart: bool = False,
    can_run: bool = True,
    reload: str = "",
    markers: Sequence[PendingMarker] = (),
    disruption: Disruption | None = None,
) -> Json:
    """Plan to enable the unit and to have it running, and return that work for the role's tasks.

    `markers` are those that the unit's start clears. One that exists already makes the unit restart.
    """
    enable, start = not unit.is_enabled, can_run and (restart or any(markers) or not unit.is_running)
    if enable:
        plan.add(f"enable {unit.name}")
    if reload == RELOAD_REQUIRED:
        plan.add("run systemctl daemon-reload", host.daemon_reload_disruption)
    if start:
        plan.add(f"{'restart' if unit.is_running else 'start'} {unit.name}", disruption)
    return {
        "name": unit.name,
        "path": _unit_file(unit.name) if enable else "",
        "enable": enable,
        # Without a reload, systemctl would urge the administrator to do one, perhaps at a worse time.
        "reload": reload or (RELOAD_IF_SAFE if enable else ""),
        "start": start,
        "is_due": enable or start or bool(reload),
        "is_running": unit.is_running,
        "markers": [marker.name for marker in markers if marker or marker in plan.markers],
    }


def plan_own_service(
    plan: Plan, host: Host, name: str, *markers: PendingMarker, restart: bool = False, can_run: bool = True
) -> Json:
    """Plan to write one of our own units too. systemd finds a new unit by itself, but must reload a changed one."""
    unit, reload_pending = systemd.unit(name), PendingMarker(f"reload-{name}")
    is_written = plan.write_if_outdated(host, UNIT_DIRECTORY / name, reload_pending if unit.exists else None)
    reload = RELOAD_REQUIRED if (is_written and unit.exists) or reload_pending else ""
    restart = restart or is_written or not unit.is_active
    return plan_service(
        plan, host, unit, restart=restart, can_run=can_run, reload=reload, markers=[*markers, reload_pending]
    )


def plan_removal(plan: Plan, name: str, *files: Path) -> None:
    """Plan to remove one of our units and its files, and the agent if no other unit runs it."""
    if is_installed(name):
        plan.add(f"stop {name}")
        plan.units_to_stop.append(name)
        plan.details["failed_units"] = [name] if systemd.unit(name).state == "failed" else []
    agent_users = {systemd.SENTINEL, systemd.MIG}
    is_last_user = name in agent_users and not any(map(is_installed, agent_users - {name}))
    agent_files = (agent.ARCHIVE, agent.BINDING) if is_last_user else ()
    plan.remove(*files, *agent_files, AT_BOOT / name, UNIT_DIRECTORY / name)


def plan_agent(plan: Plan, host: Host) -> bool:
    """Plan to copy the code that our units run, and return whether it has changed."""
    if not re.fullmatch(r"[\w./+-]+", sys.executable):
        raise HostError(f"A systemd unit cannot run the Python at {sys.executable}. Choose one with a plain path.")
    marker = AGENT_CHANGED if is_installed(systemd.SENTINEL) else None
    written = [path for path in (agent.ARCHIVE, agent.BINDING) if plan.write_if_outdated(host, path, marker)]
    return bool(written)


def _unit_file(name: str) -> str:
    """Return the path of the unit's file, even if the unit is masked or has yet to be installed."""
    paths = [Path(directory, name) for directory in (UNIT_DIRECTORY, "/usr/lib/systemd/system", "/lib/systemd/system")]
    expected = paths[0] if name.startswith("gpufleet-") else paths[1]
    return str(next(filter(Path.is_file, paths), expected))
