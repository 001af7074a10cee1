"""This module reads, merges and compares plain JSON data."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

Json = dict[str, Any]
JsonT = TypeVar("JsonT", bound=Json)
Path = tuple[str, ...]


def dig(value: Any, *path: str) -> Any:
    """Return the value at `path`, or None if the path does not exist."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def walk_values(value: Any) -> Iterator[Any]:
    """Yield `value` and every value nested in it."""
    yield value
    if isinstance(value, dict):
        for item in value.values():
            yield from walk_values(item)
    elif isinstance(value, list):
        for item in value:
            yield from walk_values(item)


def walk_strings(value: Any) -> Iterator[str]:
    """Yield every string value in `value`, at any depth."""
    return (item for item in walk_values(value) if isinstance(item, str))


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
    """Return nested maps that hold only `value`, at `path`."""
    return {path[0]: nested(path[1:], value)} if path else value


def leaves(value: Json, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each value that is not a map, with its path. A list is one value."""
    for key, item in value.items():
        if isinstance(item, dict):
            yield from leaves(item, (*path, key))
        else:
            yield (*path, key), item


def only_paths(value: Json, paths: Iterable[Path]) -> Json:
    """Return nested maps that hold only what `value` has at `paths`."""
    result: Json = {}
    for path in paths:
        if (item := dig(value, *path)) is not None:
            result = merged(result, nested(path[:-1], {path[-1]: item}))
    return result


def without_paths(value: Json, paths: Iterable[Path]) -> Json:
    """Return a copy of `value` without what it has at `paths`, and without the maps that have nothing else."""
    removed = set(paths)
    return only_paths(value, (path for path, _ in leaves(value) if path not in removed))


def merge_patch(before: Mapping[str, Any], after: Mapping[str, Any]) -> Json:
    """Return the smallest JSON merge patch that turns `before` into `after`."""
    patch: Json = {key: None for key in before if key not in after}
    for key, value in after.items():
        old = before.get(key)
        if value == old:
            continue
        if isinstance(value, dict) and isinstance(old, dict):
            patch[key] = merge_patch(old, value)
        else:
            patch[key] = value
    return patch


def changed_paths(before: Any, after: Any, path: Path = ()) -> Iterator[Path]:
    """Yield the paths at which two values differ. List items are matched by `name` if they all have one."""
    if before == after:
        return
    old, new = index_by_name(before), index_by_name(after)
    if old is None or new is None or old == new:
        yield path
        return
    for key in {**old, **new}:
        yield from changed_paths(old.get(key), new.get(key), (*path, key))


def index_by_name(value: Any) -> Mapping[str, Any] | None:
    """Return a map as it is, None as an empty map, and a list of named items keyed by name. Otherwise return None."""
    if value is None or isinstance(value, dict):
        return value or {}
    if isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value):
        return {item["name"]: item for item in value}
    return None


def compact(**fields: Any) -> Json:
    """Return the fields that are not empty. The API server drops empty ones, so they would never compare equal."""
    return {name: value for name, value in fields.items() if value}


def checksum(value: Any) -> str:
    """Return a short hash of JSON data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def major_minor(version: str) -> tuple[int, ...]:
    """Return the first two numbers of a version, such as (1, 33) for `v1.33.2`."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def with_types_of(defaults: object, values: Json) -> Json:
    """Keep the values that have the type of the same attribute in `defaults`, so that a damaged one reads as unset."""
    return {name: value for name, value in values.items() if type(value) is type(getattr(defaults, name))}
