"""Lets Python keep the bytecode of our own modules. Ansible's loader compiles them anew for every task."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType

_OURS = f"{__name__.rsplit('.', 2)[0]}.module_utils."


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        # Not beside the source, where `ansible-galaxy collection verify` would take it for tampering.
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        usual, sys.pycache_prefix = (
            sys.pycache_prefix,
            sys.pycache_prefix or os.path.join(cache, "gpufleet", "bytecode"),
        )
        try:
            return super().get_code(fullname)
        finally:
            sys.pycache_prefix = usual


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return FileFinder(path[0], (_Loader, [".py"])).find_spec(name) if path and name.startswith(_OURS) else None


@contextmanager
def cached_bytecode() -> Iterator[None]:
    """Where the cache cannot be written, Python does without."""
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
