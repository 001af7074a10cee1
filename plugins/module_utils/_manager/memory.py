"""Keeps a process that runs for months from growing. Where the C library is not glibc, it only collects garbage."""

from __future__ import annotations

import ctypes
import gc
from contextlib import suppress

_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)


def use_one_heap() -> None:
    """Each pass has new threads, and glibc would give each a heap that in time grows to the size of a pass."""
    with suppress(AttributeError):
        _LIBC.mallopt(_ARENA_MAX, 1)


def release_memory() -> None:
    gc.collect()
    with suppress(AttributeError):
        _LIBC.malloc_trim(0)
