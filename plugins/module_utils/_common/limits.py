"""This module limits the size of a spec.

A YAML alias counts each time it is used, because the API server receives the expanded data.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import FleetError

MAX_BYTES = 5_000_000
MAX_DEPTH = 100
MAX_VALUES = 100_000
TOO_MANY_BYTES = f"more than {MAX_BYTES // 1_000_000} MB of text, with aliases written out"
TOO_MANY_VALUES = f"more than {MAX_VALUES} values, with aliases written out"
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def refuse_oversized(value: Any, label: str) -> None:
    """Raise FleetError as soon as `value` is found to exceed a limit, so that the check is fast for any input."""
    stack = [(value, 0)]
    value_count = byte_count = 0
    while stack:
        item, depth = stack.pop()
        if isinstance(item, str):
            byte_count += len(item.encode(errors="replace"))
        elif isinstance(item, Mapping | list | tuple):
            children = [*item.keys(), *item.values()] if isinstance(item, Mapping) else item
            value_count += len(children)
            stack += [(child, depth + 1) for child in children]
        if byte_count > MAX_BYTES:
            raise _limit_error(label, TOO_MANY_BYTES)
        if value_count > MAX_VALUES:
            raise _limit_error(label, TOO_MANY_VALUES)
        if depth > MAX_DEPTH:
            raise _limit_error(label, TOO_DEEP)


def _limit_error(label: str, cause: str) -> FleetError:
    return FleetError(f"{label}: {cause}. Nothing was changed.")
