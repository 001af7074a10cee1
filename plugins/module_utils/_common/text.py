"""DOCSTRING"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

MAX_LISTED = 20


def truncate_list(names: Collection[str], limit: int = 3) -> str:
    """`a, b, c and 7 more`: a list that stays one line on a large fleet."""
    shown = ", ".join(islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def pluralize(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def truncate_lines(lines: Sequence[str]) -> list[str]:
    """The first lines of a list that may be as long as the input."""
    rest = len(lines) - MAX_LISTED
    return [*lines[:MAX_LISTED], f"{rest} more are not listed."] if rest > 0 else list(lines)
