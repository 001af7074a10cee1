"""This module formats counts and long lists for messages."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

MAX_LISTED = 20


def truncate_list(names: Collection[str], limit: int = 3) -> str:
    """Join the first names, as in `a, b, c and 7 more`, so that a message stays short on a large fleet."""
    shown = ", ".join(islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def pluralize(count: int, noun: str) -> str:
    """Return the count and the noun, as in `1 node` or `2 nodes`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def truncate_lines(lines: Sequence[str]) -> list[str]:
    """Return the first MAX_LISTED lines, and a last line that counts the omitted ones."""
    omitted = len(lines) - MAX_LISTED
    if omitted > 0:
        return [*lines[:MAX_LISTED], f"{omitted} more are not listed."]
    return list(lines)


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the rows as the lines of a plain table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def printable_line(text: str) -> str:
    """Return the text on one line. An Event or a user's text may hold line breaks, or escape codes for a terminal."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
