"""This module keeps the operator's memory from growing over months. Without glibc, it only collects garbage."""

from __future__ import annotations

import ctypes
import gc
import time
from contextlib import suppress

_M_ARENA_MAX = -8
_RELEASE_SECONDS = 600
_FIRST_RELEASE_SECONDS = 5
_LIBC = ctypes.CDLL(None)


def limit_malloc_arenas() -> None:
    """Limit glibc to one malloc arena.

    Each reconciliation starts new threads. Each thread would get its own arena, and in time every arena would grow to
    the size of a whole reconciliation.
    """
    with suppress(AttributeError):
        _LIBC.mallopt(_M_ARENA_MAX, 1)


class MemoryReleaser:
    """A full collection visits every object in the cache and stops all threads meanwhile, so it is rare."""

    def __init__(self) -> None:
        self._due_at = time.monotonic() + _FIRST_RELEASE_SECONDS

    def release_if_due(self) -> None:
        if time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + _RELEASE_SECONDS
            gc.collect()
            return_free_memory()


def return_free_memory() -> None:
    """Return to the operating system what is no longer used."""
    with suppress(AttributeError):
        _LIBC.malloc_trim(0)
