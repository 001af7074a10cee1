"""This module reads Fabric Manager's settings and log. Before Hopper, only the log shows the fabric's state."""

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
# After this long, Fabric Manager has succeeded or failed, and the line that says which may have been rotated away.
_SETTLED_SECONDS = 1800
_REMEDIATIONS = {
    "match with driver version": "Fabric Manager's version differs from the loaded driver's. Run the driver role.",
    "NV_WARN_NOTHING_TO_DO": "No NVSwitch was found. Read dmesg. In a virtual machine, pass the switches through.",
    '"ib_umad" has not been loaded': "Load the module ib_umad. On Ubuntu it is in linux-modules-extra.",
    "nvlsm does not exist": "Install nvlsm, as the driver role does.",
}


def parse_settings(text: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t\r]*$", text))


def settings() -> dict[str, str]:
    return parse_settings(read_text(CONFIG) or "")


def read_log(unit: systemd.Unit) -> list[str]:
    """Return the lines that Fabric Manager has logged since it last started, to the journal and to its file."""
    path = Path(settings().get("LOG_FILE_NAME") or "/var/log/fabricmanager.log")
    return systemd.journal(unit) + since_last_start(path, time.time() - unit.age)


def since_last_start(path: Path, started: float) -> list[str]:
    """Return the file's lines from the last start banner on, or none if the file is older than `started`."""
    try:
        status = path.stat()
        with path.open("rb") as file:
            file.seek(max(status.st_size - _TAIL_BYTES, 0))
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
    first = max((index for index, line in enumerate(lines) if _BANNER in line), default=0)
    # A file's modification time can lag the clock by one tick.
    return lines[first:] if status.st_mtime > started - 0.05 else []


def shows_success(lines: Sequence[str], age: float) -> bool:
    return any(_SUCCESS in line for line in lines) or (age > _SETTLED_SECONDS and not shows_error(lines))


def shows_error(lines: Sequence[str]) -> bool:
    return any(map(_ERROR.search, lines))


def explain(lines: Sequence[str]) -> str:
    """Return a message that quotes the log's errors, and gives the remediation of each known error."""
    errors = [line for line in lines if _ERROR.search(line) or any(symptom in line for symptom in _REMEDIATIONS)]
    remediations = [
        remediation for symptom, remediation in _REMEDIATIONS.items() if any(symptom in line for line in errors)
    ]
    quoted = f"Its log says:{last_lines(errors or lines)}" if lines else "Its log is empty."
    return "\n".join([quoted, *remediations])
