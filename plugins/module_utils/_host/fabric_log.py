"""Fabric Manager's settings and its log. Before Hopper, the log is the only word on the fabric."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from pathlib import Path

from . import systemd
from .base import last_lines, read_text

CONFIG = Path("/usr/share/nvidia/nvswitch/fabricmanager.cfg")

_BANNER = "is running with the following configuration"
_SUCCESS = "Successfully configured all the available"
_ERROR = re.compile(r"\[(ERROR|FATAL)\]")
_TAIL_BYTES = 1 << 20
# By then it has succeeded or failed, and the line that says so may have been rotated away.
_SETTLED_SECONDS = 1800
_REMEDIES = {
    "match with driver version": "Fabric Manager and the loaded driver differ. The driver role installs both as one.",
    "NV_WARN_NOTHING_TO_DO": "It sees no NVSwitch. Read dmesg; a virtual machine needs the switches passed through.",
    '"ib_umad" has not been loaded': "Load the module ib_umad. On Ubuntu it is in linux-modules-extra.",
    "nvlsm does not exist": "Install nvlsm, as the driver role does.",
}


def settings_in(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t\r]*$", text))


def settings() -> dict[str, str]:
    return settings_in(read_text(CONFIG) or "")


def lines_of(unit: systemd.Unit) -> list[str]:
    """Of its last start alone."""
    path = Path(settings().get("LOG_FILE_NAME") or "/var/log/fabricmanager.log")
    return systemd.journal(unit) + since_last_start(path, time.time() - unit.age)


def since_last_start(path: Path, started: float) -> list[str]:
    try:
        status = path.stat()
        with path.open("rb") as file:
            file.seek(max(status.st_size - _TAIL_BYTES, 0))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
    first = max((index for index, line in enumerate(lines) if _BANNER in line), default=0)
    # A file's time is a clock tick behind.
    return lines[first:] if status.st_mtime > started - 0.05 else []


def shows_success(lines: Sequence[str], age: float) -> bool:
    return any(_SUCCESS in line for line in lines) or (age > _SETTLED_SECONDS and not shows_error(lines))


def shows_error(lines: Sequence[str]) -> bool:
    return any(map(_ERROR.search, lines))


def explained(lines: Sequence[str]) -> str:
    """The lines that matter, and what to do about them."""
    telling = [line for line in lines if _ERROR.search(line) or any(sign in line for sign in _REMEDIES)]
    remedies = [remedy for sign, remedy in _REMEDIES.items() if any(sign in line for line in telling)]
    quoted = f"Its log says:{last_lines(telling or lines)}" if lines else "Its log is empty."
    return "\n".join([quoted, *remedies])
