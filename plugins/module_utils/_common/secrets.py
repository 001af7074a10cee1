"""This module redacts credentials from results, diffs and progress messages."""

from __future__ import annotations

import json
import re
from collections.abc import Set
from functools import lru_cache
from typing import Any

from .data import Path, walk_values

REDACTED = "********"

_SECRET_NAME = re.compile(r"(?i)token|passw|secret(?!s$)|credential|[-_]key$|apikey")
# The password may contain a slash, because people often do not percent-encode it.
_URL_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:]*+:\S{0,999}|[^/\s]{1,9999})@")
_CREDENTIALS_WITHOUT_SCHEME = re.compile(r"^(?!\w+://)\S+@")
_MATCHES_NOTHING = "(?!)"
# Inside a longer text, a secret that is shorter than this is not redacted.
MIN_SECRET_LENGTH = 4
# A secret that is shorter than this is redacted only where it is a whole word.
_MIN_SUBSTRING_LENGTH = 8


def redact(value: Any, secrets: Set[str]) -> Any:
    """Return `value` with the given secrets and the credentials in any URL replaced by asterisks."""
    return _redact_matches(value, _secrets_pattern(frozenset(secrets)))


def contains_secret(text: str, secrets: Set[str]) -> bool:
    """Return whether `text` is one of the secrets or contains one."""
    return text in secrets or bool(_secrets_pattern(frozenset(secrets)).search(text))


def _redact_matches(value: Any, pattern: re.Pattern[str]) -> Any:
    if isinstance(value, dict):
        return {key: _redact_matches(item, pattern) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_matches(item, pattern) for item in value]
    if isinstance(value, str):
        return _URL_CREDENTIALS.sub(f"{REDACTED}@", pattern.sub(REDACTED, value))
    return value


@lru_cache(maxsize=4)
def _secrets_pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    """Return a pattern that matches each secret as it is, as Python and Go quote it, and line by line."""
    spellings: set[str] = set()
    lines: set[str] = set()
    for secret in secrets:
        lines |= {line for line in map(str.strip, secret.splitlines()) if len(line) >= _MIN_SUBSTRING_LENGTH}
        spellings |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
        if len(secret) < MIN_SECRET_LENGTH:
            # The quotes may make a short secret long enough to be recognised.
            spellings.add(repr(secret))

    # Longer alternatives come first, so that a secret which contains another one is redacted completely.
    alternatives = []
    for spelling in sorted(spellings, key=len, reverse=True):
        if len(spelling) >= _MIN_SUBSTRING_LENGTH:
            alternatives.append(re.escape(spelling))
        elif len(spelling) >= MIN_SECRET_LENGTH:
            alternatives.append(rf"(?<![^\W_]){re.escape(spelling)}(?![^\W_])")
    for line in sorted(lines - spellings, key=len, reverse=True):
        # The lookahead keeps the line `version: v1` from matching in `version: v1.20.0`.
        alternatives.append(rf"{re.escape(line)}(?!\.?\w)")
    return re.compile("|".join(alternatives) or _MATCHES_NOTHING)


def redact_pair(before: Any, after: Any, secrets: Set[str]) -> tuple[Any, Any]:
    """Redact both sides of a diff. A redacted value that only `after` has is marked "(new)", so the change shows."""
    old_values = {str(value) for value in walk_values(before) if _is_scalar(value)}
    pattern = _secrets_pattern(frozenset(secrets))

    def mask(value: Any, path: Path, name: str, mark_new: bool) -> Any:
        """Redact `value`. `name` is the environment variable or the ConfigMap key that holds it, if any."""
        if isinstance(value, dict):
            is_config_map_data = path[-1:] == ("data",) or path[-2:-1] == ("configMaps",)
            names = {key: key for key in value} if is_config_map_data else {"value": str(value.get("name", ""))}
            return {key: mask(item, (*path, key), names.get(key, ""), mark_new) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item, path, "", mark_new) for item in value]
        if not _is_scalar(value):
            return value
        text = str(value)
        is_known_secret = text in secrets and (isinstance(value, str) or len(text) >= MIN_SECRET_LENGTH)
        redacted = REDACTED if is_known_secret or _SECRET_NAME.search(name) else _redact_matches(text, pattern)
        if name.lower().endswith("_proxy"):
            redacted = _CREDENTIALS_WITHOUT_SCHEME.sub(f"{REDACTED}@", redacted)
        if redacted == text:
            return value
        return f"{redacted} (new)" if mark_new and text not in old_values else redacted

    return mask(before, (), "", mark_new=False), mask(after, (), "", mark_new=before is not None)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)
