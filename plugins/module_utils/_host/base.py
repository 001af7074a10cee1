"""What all host code shares. It runs on the host's own Python, 3.9 or newer, with the standard library alone."""

from __future__ import annotations

from collections.abc import Iterable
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


def last_lines(lines: Iterable[str], most: int = 8) -> str:
    """Another program's words, to follow a colon."""
    distinct = dict.fromkeys(line.strip()[:300] for line in lines if line.strip())
    return "".join(f"\n  {line}" for line in list(distinct)[-most:])


def listed(things: Iterable[object], most: int = 8) -> str:
    names = [str(thing) for thing in things]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
