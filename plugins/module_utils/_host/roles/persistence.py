"""nvidia-persistenced, which keeps the GPUs initialised between jobs."""

from __future__ import annotations

import re

from .. import systemd
from ..commands import attempt
from ..files import File
from ..systemd import PERSISTENCED
from . import services
from .host import Host
from .plan import Due, Step, writing

_OFF = " --no-persistence-mode"
_CHANGED = Due("persistenced")


def steps(host: Host, *, is_wanted: bool, is_unknown: bool) -> list[Step]:
    """`is_unknown` while its unit is yet to be installed or replaced."""
    if not is_wanted:
        return []
    if is_unknown:
        return [Step("keep persistence mode on", lambda: list(map(host.take, _steps(host))))]
    return _steps(host)


def _steps(host: Host) -> list[Step]:
    unit = systemd.unit(PERSISTENCED)
    if not unit.exists or unit.is_masked:
        return []
    found = writing([_override()], _CHANGED)
    is_changed = bool(found or _CHANGED)
    found += [services.reloading(host)] if is_changed else []
    if not unit.is_enabled and not (services.AT_BOOT / PERSISTENCED).is_symlink():
        found.append(services.enabling(PERSISTENCED, host))
    if is_changed or not unit.is_active:
        found.append(_CHANGED.settled_by(services.starting(PERSISTENCED)))
    return found


def _override() -> File:
    """Ubuntu's unit turns the mode off, and stops when nothing needs it. A user's own override is left to stand."""
    parts = re.split(r"(?m)^# (/\S+)$", attempt("systemctl", "cat", PERSISTENCED).out)[1:]
    ours = services.drop_in(PERSISTENCED, None)
    others = "".join(text for path, text in zip(parts[::2], parts[1::2]) if path != str(ours.path))
    command = ["", *re.findall(r"(?m)^ExecStart=(.*)$", others)][-1]
    if _OFF not in command:
        return ours
    command = command.replace(_OFF, " --persistence-mode")
    return services.drop_in(
        PERSISTENCED, f"[Unit]\nStopWhenUnneeded=false\n[Service]\nExecStart=\nExecStart={command}\n"
    )
