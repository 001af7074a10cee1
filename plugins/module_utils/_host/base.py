"""What all host code shares. It runs on the host's own Python, 3.9 or newer, with the standard library alone."""

from __future__ import annotations

from pathlib import Path
from typing import Any

Json = dict[str, Any]


class HostError(Exception):
    """Its text is the task's `msg`: the subject, the finding and the way forward."""


def read_text(path: Path) -> str | None:
    """None for a file that is missing or may not be read, as many in /sys and /proc are."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None
