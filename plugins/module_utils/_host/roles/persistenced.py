"""This module plans how nvidia-persistenced runs. The daemon keeps the GPUs initialised between jobs."""

from __future__ import annotations

import re

from .. import systemd
from ..base import read_text
from ..commands import try_run
from ..systemd import PERSISTENCED
from . import units
from .markers import PendingMarker
from .plan import Host, Plan

_MODE_OFF = " --no-persistence-mode"
_CHANGED = PendingMarker("persistenced")
_DROP_IN = units.drop_in(PERSISTENCED)


def plan(host: Host) -> Plan:
    unit, role_plan = systemd.unit(PERSISTENCED), Plan()
    if not unit.exists or unit.is_masked:
        return role_plan
    command = command_with_mode_on(try_run("systemctl", "cat", PERSISTENCED).stdout)
    if command and f"ExecStart={command}" not in (read_text(_DROP_IN) or "").splitlines():
        role_plan.write(_DROP_IN, _CHANGED)
    elif not command and role_plan.remove(_DROP_IN):
        role_plan.markers.append(_CHANGED)
    is_changed = bool(role_plan.steps or _CHANGED)
    reload = units.RELOAD_REQUIRED if is_changed else ""
    service = units.plan_service(role_plan, host, unit, restart=is_changed, reload=reload, markers=[_CHANGED])
    role_plan.details.update(command=command, unit=service)
    return role_plan


def command_with_mode_on(unit_files: str) -> str:
    """Return the command for our drop-in, or an empty string if the unit needs none.

    `unit_files` is the output of `systemctl cat`. Ubuntu's unit turns the mode off. A user's own override is kept.
    """
    parts = re.split(r"(?m)^# (/\S+)$", unit_files)[1:]
    other_files = "".join(text for path, text in zip(parts[::2], parts[1::2]) if path != str(_DROP_IN))
    commands: list[str] = re.findall(r"(?m)^ExecStart=(.*)$", other_files)
    return commands[-1].replace(_MODE_OFF, " --persistence-mode") if commands and _MODE_OFF in commands[-1] else ""
