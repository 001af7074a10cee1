"""The limits on a spec. An alias counts as often as it is used, since that is what the API server would be sent."""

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
    """It stops at the first limit that is passed, so it is quick for any input."""
    waiting, values, size = [(value, 0)], 0, 0
    while waiting:
        part, depth = waiting.pop()
        if isinstance(part, str):
            size += len(part.encode(errors="replace"))
        elif isinstance(part, Mapping | list | tuple):
            children = [*part, *part.values()] if isinstance(part, Mapping) else part
            values += len(children)
            waiting += [(child, depth + 1) for child in children]
        limits = {TOO_MANY_BYTES: size > MAX_BYTES, TOO_MANY_VALUES: values > MAX_VALUES, TOO_DEEP: depth > MAX_DEPTH}
        for finding, is_passed in limits.items():
            if is_passed:
                raise FleetError(f"{label}: {finding}. Nothing was changed.")
