"""Helm's --set, as Argo CD's parameters and RKE2's `set` use it."""

from __future__ import annotations

import re
from typing import Any

from .._common.data import Json
from .._common.limits import MAX_DEPTH
from .parse import Location
from .yaml_file import SourceMap

_PART = re.compile(r"((?:[^.\[\\]|\\.)+)((?:\[\d{1,3}\])*)(?:\.(?!$)|$)")
_WORDS = {"true": True, "false": False, "null": None}


def location_of(name: str) -> Location:
    """`a.b\\.c[0]` is a, b.c and 0. Raises ValueError."""
    location: list[int | str] = []
    position = 0
    while position < len(name) or not location:
        part = _PART.match(name, position)
        if not part or len(location) > MAX_DEPTH:
            raise ValueError("it is not a path such as daemonsets.tolerations[0].key")
        location += [re.sub(r"\\(.)", r"\1", part[1]), *map(int, re.findall(r"\d+", part[2]))]
        position = part.end()
    return tuple(location)


def typed(text: str) -> Any:
    """As Helm reads it: a decimal number stays text."""
    if text.startswith("{") and text.endswith("}"):
        return [typed(item) for item in re.split(r"(?<!\\),", text[1:-1]) if item]
    if re.fullmatch(r"(?a)0|-?[1-9]\d{0,17}", text):
        return int(text)
    return _WORDS.get(text.lower(), text.replace("\\,", ","))


def set_at(values: Json, places: SourceMap, location: Location, value: Any, line: int) -> None:
    """Changes both in place. Whatever is in the way is replaced."""
    holder: Any = values
    for part, below in zip(location, (*location[1:], None), strict=True):
        if isinstance(part, int):
            holder.extend([None] * (part + 1 - len(holder)))
        kind = list if isinstance(below, int) else dict
        old = holder[part] if isinstance(part, int) else holder.get(part)
        # A copy, since a YAML alias may share it.
        holder[part] = value if below is None else kind(old) if isinstance(old, kind) else kind()
        holder, places = holder[part], places.parts.setdefault(part, SourceMap(line))
    places.line = line
