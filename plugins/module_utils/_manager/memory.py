"""This module keeps the operator's memory from growing over months. Without glibc, it only collects garbage."""

from __future__ import annotations

import ctypes
import gc
from contextlib import suppress

_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)


def limit_malloc_arenas() -> None:
    """Limit glibc to one malloc arena.

    Each reconciliation starts new threads. Each thread would get its own arena, and in time every arena would grow to
    the size of a whole reconciliation.
    """
    with suppress(AttributeError):
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """Collect garbage, and return free memory to the operating system."""
    gc.collect()
    with suppress(AttributeError):
        _LIBC.malloc_trim(0)
