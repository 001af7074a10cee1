"""This module reads and compares the versions of packages and images. One that it cannot read passes no test."""

from __future__ import annotations

import re

_NUMBERS = r"\d{1,9}(?:\.\d{1,9}){0,5}"


def numbers_of(version: str) -> tuple[int, ...]:
    """Return (1, 18, 0) for `v1.18.0-ubuntu20.04`, and nothing for a digest or a tag such as `latest`."""
    match = re.match(rf"v?({_NUMBERS})(?:$|[-+_~@])", version)
    return tuple(map(int, match[1].split("."))) if match else ()


def driver_branch(version: str) -> int:
    """Return the branch, or 0 if this is not the version of a driver."""
    numbers = numbers_of(version)
    return numbers[0] if numbers and 300 <= numbers[0] <= 999 else 0


def is_below(version: str, limit: str) -> bool:
    """A single number, such as a precompiled driver's branch, is below a limit only if all its releases are."""
    numbers, lowest = numbers_of(version), numbers_of(limit)
    return bool(numbers) and numbers < (lowest[:1] if len(numbers) == 1 else lowest)


def is_at_least(version: str, limit: str) -> bool:
    return numbers_of(version) >= numbers_of(limit)


def is_one_of(version: str, *others: str) -> bool:
    return numbers_of(version) in map(numbers_of, others)


def split_exporter_tag(tag: str) -> tuple[str, str]:
    """Return the versions of DCGM and of its exporter. From 4.9.0 on, a tag may have only the exporter's."""
    match = re.match(r"(\d+\.\d+\.\d+)-(\d+\.\d+\.\d+)", tag)
    return (match[1], match[2]) if match else ("", tag)
