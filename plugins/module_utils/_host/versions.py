"""The driver's three versions: the loaded module, the module on disk, and the library. NVML needs them to agree."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from .base import Json, read_text

# The output of a command, which is empty if it fails or is not installed.
Command = Callable[[list[str]], str]

# Debian renames the module, and reaches it through an alias that modinfo does not follow.
_MODULE_NAMES = ("nvidia", "nvidia-current", "nvidia-current-open")
_VERSION = r"\d+(?:\.\d+)+"


def driver_versions(root: Path, run: Command) -> Json:
    loaded = read_text(root / "sys/module/nvidia/version")
    banner = read_text(root / "proc/driver/nvidia/version")
    module = next(filter(None, (run(["modinfo", name]) for name in _MODULE_NAMES)), "")
    fields = dict(re.findall(r"(?m)^(version|license): +(.+)$", module))
    on_disk, library = fields.get("version"), _library(run)
    return {
        "loaded": loaded,
        "loaded_modules": _flavour("Open Kernel Module" in banner) if banner else None,
        "on_disk": on_disk,
        "on_disk_modules": _flavour("GPL" in fields["license"]) if "license" in fields else None,
        "library": library,
        "mismatch": len({loaded, on_disk, library} - {None}) > 1,
    }


def _flavour(is_open: bool) -> str:
    return "open" if is_open else "proprietary"


def _library(run: Command) -> str | None:
    for path in re.findall(r"(?m)^\s*libnvidia-ml\.so\.1 .*=> (.+)$", run(["ldconfig", "-p"])):
        if found := re.search(rf"\.so\.({_VERSION})$", Path(path).resolve().name):
            return found[1]
    return None
