"""This module implements Helm's --set syntax, which deployment tools use for single values."""

from __future__ import annotations

import re
from typing import Any

from .._common.data import Json
from .._common.limits import MAX_DEPTH
from .yaml_file import Location, SourceMap

# A segment is a key in which a backslash escapes, any list indexes, and then a dot or the end of the path.
_SEGMENT = re.compile(r"(?P<key>(?:[^.\[\\]|\\.)+)(?P<indexes>(?:\[\d{1,3}\])*)(?:\.(?!$)|$)")
_KEYWORDS = {"true": True, "false": False, "null": None}


def parse_set_path(path: str) -> Location:
    r"""Split a path such as `a.b\.c[0]` into ("a", "b.c", 0). Raise ValueError if it is malformed or too deep."""
    location: list[int | str] = []
    position = 0
    while position < len(path) or not location:
        segment = _SEGMENT.match(path, position)
        if not segment or len(location) > MAX_DEPTH:
            raise ValueError("the parameter's name must be a path such as daemonsets.tolerations[0].key")
        location.append(re.sub(r"\\(.)", r"\1", segment["key"]))
        location += [int(index) for index in re.findall(r"\d+", segment["indexes"])]
        position = segment.end()
    return tuple(location)


def parse_set_value(text: str) -> Any:
    """Convert a value to a list, an integer, a boolean or null as Helm does. A decimal number stays a string."""
    if text.startswith("{") and text.endswith("}"):
        return [parse_set_value(item) for item in re.split(r"(?<!\\),", text[1:-1]) if item]
    if re.fullmatch(r"(?a)0|-?[1-9]\d{0,17}", text):
        return int(text)
    return _KEYWORDS.get(text.lower(), text.replace("\\,", ","))


def split_assignments(argument: str) -> list[tuple[str, str]]:
    """Split an argument such as `a=1,b={x,y}` into its paths and values. A part without `=` gets an empty path."""
    parts = (part.partition("=") for part in re.findall(r"(?:\{[^{}]*\}|\\.|[^,])+", argument))
    return [(path if separator else "", value) for path, separator, value in parts]


def set_value(values: Json, source_map: SourceMap, location: Location, value: Any, line: int) -> None:
    """Set a value in `values` and record its line in `source_map`. A parent of the wrong type is replaced."""
    parent: Any = values
    for key, next_key in zip(location, (*location[1:], None), strict=True):
        if isinstance(key, int):
            while len(parent) <= key:
                parent.append(None)
        if next_key is None:
            parent[key] = value
        else:
            container_type = list if isinstance(next_key, int) else dict
            old = parent[key] if isinstance(key, int) else parent.get(key)
            # The existing container is copied, because a YAML alias may share it.
            parent[key] = container_type(old) if isinstance(old, container_type) else container_type()
        parent = parent[key]
        source_map = source_map.children.setdefault(key, SourceMap(line))
    source_map.line = line
