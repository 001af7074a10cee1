"""This module pauses Python's garbage collector while a snapshot of the cluster is read and used."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """The collector would search the same objects for cycles again and again, which costs more the larger the fleet.

    JSON has no cycles, so reference counting alone frees it.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
