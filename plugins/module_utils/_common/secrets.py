"""Keeps credentials out of results, diffs and progress lines."""

from __future__ import annotations

import json
import re
from collections.abc import Set
from functools import lru_cache
from typing import Any

from .data import Path, parts_of

HIDDEN = "********"

_SECRET_NAME = re.compile(r"(?i)token|passw|secret(?!s$)|credential|[-_]key$|apikey")
# People leave a slash in a password as it is.
_URL_LOGIN = re.compile(r"(?<=://)(?:[^/\s:]*+:\S{0,999}|[^/\s]{1,9999})@")
_BARE_LOGIN = re.compile(r"^(?!\w+://)\S+@")
# Inside a longer text, a secret of under 4 characters is not hidden, and one of under 8 only as a whole word.
SHORTEST_SECRET, _DISTINCTIVE = 4, 8


def redact(value: Any, secrets: Set[str]) -> Any:
    """`value` without the given secrets or any URL's login."""
    return _scrubbed(value, _pattern(frozenset(secrets)))


def is_secret(text: str, secrets: Set[str]) -> bool:
    """Whether the text is one of the secrets, or holds one."""
    return text in secrets or bool(_pattern(frozenset(secrets)).search(text))


def _scrubbed(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(item, pattern) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item, pattern) for item in value]
    return _URL_LOGIN.sub(f"{HIDDEN}@", pattern.sub(HIDDEN, value)) if isinstance(value, str) else value


@lru_cache(maxsize=4)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    """It matches each secret as it is, as Python and Go quote it, and line by line."""
    forms, lines = set(), set[str]()
    for secret in secrets:
        lines |= {line for line in map(str.strip, secret.splitlines()) if len(line) >= _DISTINCTIVE}
        forms |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
        if len(secret) < SHORTEST_SECRET:
            forms.add(repr(secret))
    longest_first = sorted((form for form in forms if len(form) >= SHORTEST_SECRET), key=len, reverse=True)
    choices = [
        re.escape(form) if len(form) >= _DISTINCTIVE else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
        for form in longest_first
    ]
    # The line `version: v1` is not in `version: v1.20.0`.
    choices += [rf"{re.escape(line)}(?!\.?\w)" for line in sorted(lines - forms, key=len, reverse=True)]
    return re.compile("|".join(choices) or "(?!)")


def redact_pair(before: Any, after: Any, secrets: Set[str]) -> tuple[Any, Any]:
    """Two versions of an object without their secrets. A hidden value that differs is marked as new."""
    known, pattern = set(map(str, filter(_is_scalar, parts_of(before)))), _pattern(frozenset(secrets))

    def mask(value: Any, path: Path, label: str, is_new: bool) -> Any:
        """`label` is what a user called the value: a variable's name, or a ConfigMap's key."""
        if isinstance(value, dict):
            is_files = path[-1:] == ("data",) or path[-2:-1] == ("configMaps",)
            labels = {key: key for key in value} if is_files else {"value": str(value.get("name", ""))}
            return {key: mask(item, (*path, key), labels.get(key, ""), is_new) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item, path, "", is_new) for item in value]
        if not _is_scalar(value):
            return value
        text = str(value)
        is_hidden = text in secrets and (isinstance(value, str) or len(text) >= SHORTEST_SECRET)
        shown = HIDDEN if is_hidden or _SECRET_NAME.search(label) else _scrubbed(text, pattern)
        if label.lower().endswith("_proxy"):
            shown = _BARE_LOGIN.sub(f"{HIDDEN}@", shown)
        if shown == text:
            return value
        return f"{shown} (new)" if is_new and text not in known else shown

    return mask(before, (), "", False), mask(after, (), "", before is not None)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)
