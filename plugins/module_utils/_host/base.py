"""This module holds what all host code shares.

Host code runs on the host's own Python, 3.9 or newer, and needs nothing from pip.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class HostError(Exception):
    """The text of this error becomes the task's `msg`. It gives the subject, the cause and the next step."""


def read_text(path: Path) -> str | None:
    """Return the file's stripped text, or None if it is missing or unreadable, as many in /sys and /proc are."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def last_lines(lines: Iterable[str], limit: int = 8) -> str:
    """Return the last distinct lines of a program's output, indented so that they can follow a colon.

    A package manager can quote a repository's URL, so its password is left out.
    """
    masked = (re.sub(r"(?<=://)\S*@", "********@", line.strip()) for line in lines)
    distinct = dict.fromkeys(line[:300] for line in masked if line)
    return "".join(f"\n  {line}" for line in list(distinct)[-limit:])


def truncate_list(items: Iterable[object], limit: int = 8) -> str:
    """Join the first `limit` items with commas, and count the rest."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
