"""Helpers for plain JSON data."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

Json = dict[str, Any]
JsonT = TypeVar("JsonT", bound=Json)
Path = tuple[str, ...]


def dig(value: Any, *path: str) -> Any:
    """The value at `path`, or None where the path ends early."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def parts_of(value: Any) -> Iterator[Any]:
    """The value, and every value inside it."""
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from parts_of(item)


def texts_in(value: Any) -> Iterator[str]:
    return (part for part in parts_of(value) if isinstance(part, str))


def merged(base: JsonT, patch: Mapping[str, Any]) -> JsonT:
    """Return a copy of `base`, of the same type, after a JSON merge patch: maps merge and None removes a key."""
    result = type(base)(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            old = result.get(key)
            result[key] = merged(old if isinstance(old, dict) else {}, value)
        else:
            result[key] = value
    return result


def nested(path: Path, value: Json) -> Json:
    """`value`, at `path` in otherwise empty maps."""
    return {path[0]: nested(path[1:], value)} if path else value


def merge_patch(before: Mapping[str, Any], after: Mapping[str, Any]) -> Json:
    """The smallest JSON merge patch that turns `before` into `after`."""
    patch: Json = {key: None for key in before if key not in after}
    for key, value in after.items():
        old = before.get(key)
        if value != old:
            both_maps = isinstance(value, dict) and isinstance(old, dict)
            patch[key] = merge_patch(before[key], value) if both_maps else value
    return patch


def changed_paths(before: Any, after: Any, path: Path = ()) -> Iterator[Path]:
    """Where two values differ. Items of a list that all have a `name` are matched by it."""
    if before == after:
        return
    old, new = keyed(before), keyed(after)
    if old is None or new is None or old == new:
        yield path
        return
    for key in {**old, **new}:
        yield from changed_paths(old.get(key), new.get(key), (*path, key))


def keyed(value: Any) -> Mapping[str, Any] | None:
    if value is None or isinstance(value, dict):
        return value or {}
    if isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value):
        return {item["name"]: item for item in value}
    return None


def compact(**fields: Any) -> Json:
    """The fields that hold something. The API server drops empty ones, so they would never compare equal."""
    return {name: value for name, value in fields.items() if value}


def checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def major_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
