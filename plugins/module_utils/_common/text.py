"""This module formats counts, long lists and tables for messages, and fits lines to a terminal."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import islice

from .times import format_duration

MAX_LISTED = 20
LINE_WIDTH = 120
_COLUMN_GAP = "  "
# The last column of a table is free text, which gets at least this much room.
_MIN_TEXT_WIDTH = 36
# A command ends with its line or its sentence, or where the next sentence begins.
_COMMAND = r"(?<=: )(?:kubectl|helm|journalctl|systemctl|scontrol|ansible-\w+) .*?(?:$|\.(?= )|(?= [A-Z][a-z]* ))"
_SENTENCE_OR_COMMAND = re.compile(rf"(?P<command>{_COMMAND})|\S.*?(?:$|[.?](?= )|:(?= {_COMMAND}))")


def truncate_list(names: Collection[str], limit: int = 3) -> str:
    """Join the first names, as in `a, b, c and 7 more`, so that a message stays short on a large fleet."""
    shown = ", ".join(islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def pluralize(count: int, noun: str) -> str:
    """Return the count and the noun, as in `1 node` or `2 nodes`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def describe_count(done: int, total: int, noun: str, time_left: timedelta | None) -> str:
    """Return a text such as `12 of 200 nodes, about 3h left`."""
    count = f"{done} of {pluralize(total, noun)}"
    return f"{count}, about {format_duration(time_left)} left" if time_left and done < total else count


def truncate_lines(lines: Sequence[str], limit: int = MAX_LISTED) -> list[str]:
    """Return the first lines, and a last line that counts the omitted ones."""
    omitted = len(lines) - limit
    if omitted > 0:
        return [*lines[:limit], f"{omitted} more are not listed."]
    return list(lines)


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the rows as the lines of a plain table. `wrap_line` later wraps the last column within itself.

    No cell is cut. One that is too wide for its column ends its line, and the row goes on below it.
    """
    widths = _column_widths(rows)
    lines = []
    for *cells, text in rows:
        line = ""
        for cell, width in zip(cells, widths, strict=True):
            if len(cell) > width:
                lines.append(line + cell)
                line = " " * (len(line) + width) + _COLUMN_GAP
            else:
                line += cell.ljust(width) + _COLUMN_GAP
        lines.append(line + text)
    return [line.rstrip() for line in lines if line.strip()]


def _column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the widths of all columns but the last. The widest cells are left out until the table fits."""
    *lengths, text_lengths = (sorted(set(map(len, column))) for column in zip(*rows, strict=True))
    room = LINE_WIDTH - min(text_lengths[-1], _MIN_TEXT_WIDTH) - len(_COLUMN_GAP) * len(lengths)
    while sum(column[-1] for column in lengths) > room and (wide := [col for col in lengths if len(col) > 1]):
        max(wide, key=lambda column: column[-1]).pop()
    return [column[-1] for column in lengths]


def wrap_line(line: str, width: int = LINE_WIDTH) -> list[str]:
    """Return the line as printable lines of at most `width`. A word is never cut, so a longer one stands alone.

    It breaks between sentences if it can, and gives a command a line of its own, so that it can be copied. The further
    lines are indented, as far as a table's last column, so no text can pass for a line of Ansible's.
    """
    line = _without_control_codes(line).rstrip()
    if len(line) <= width:
        return [line]
    columns, gap, _ = line[: width - _MIN_TEXT_WIDTH].rpartition(_COLUMN_GAP)
    start = len(columns + gap)
    indent = start if len(columns) > len(_COLUMN_GAP) else start + len(_COLUMN_GAP)

    def indented(text: str) -> str:
        return " " * max(min(indent, width - len(text)), 1) + text

    lines, is_after_command = [line[:start]], False
    for part in _SENTENCE_OR_COMMAND.finditer(line[start:]):
        is_command = bool(part["command"]) and len(part[0]) < width
        for piece in [part[0]] if is_command or indent + len(part[0]) <= width else part[0].split():
            joined = lines[-1] + piece if lines[-1][-1:] in ("", " ") else f"{lines[-1]} {piece}"
            if not lines[-1] or (len(joined) <= width and not (is_command or is_after_command)):
                lines[-1] = joined
            else:
                lines.append(indented(piece))
            is_after_command = is_command
    return [line.rstrip() for line in lines if line.strip()]


def printable_line(text: str) -> str:
    """Return the text on one line. An Event or a user's text may hold line breaks, or escape codes for a terminal."""
    return " ".join(_without_control_codes(text).split())


def _without_control_codes(text: str) -> str:
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)
