"""This module reads and writes times and durations as Kubernetes spells them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_SECONDS_PER_UNIT)})")
# A longer duration would overflow a date that it is added to.
_MAX_SECONDS = timedelta(days=36500).total_seconds()


def timestamp(moment: datetime) -> str:
    """Return the time in RFC 3339, in UTC and in whole seconds."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as 1h30m, in Go's syntax with days added. Text that is not one counts as zero."""
    if _DURATION_PART.sub("", text):
        return timedelta()
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _DURATION_PART.findall(text))
    return timedelta(seconds=min(seconds, _MAX_SECONDS))


def format_duration(duration: timedelta) -> str:
    """Return the two largest units of a duration, as in 3d4h or 45s."""
    seconds = max(int(duration.total_seconds()), 0)
    parts: list[str] = []
    for unit in "dhms":
        count, seconds = divmod(seconds, int(_SECONDS_PER_UNIT[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
