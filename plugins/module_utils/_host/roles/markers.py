"""This module keeps the pending markers, which record the work that an interrupted run has left for the next."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from ..files import File


class PendingMarker(NamedTuple):
    """A marker is a file, and is true while that file exists. Hosts hold the names, so they must not change."""

    name: str

    @property
    def _path(self) -> Path:
        # A reboot does all pending work, except that it does not rebuild the initramfs.
        return Path("/var/lib/gpufleet" if self == INITRAMFS else "/run/gpufleet", self.name)

    def __bool__(self) -> bool:
        return self._path.exists()

    @property
    def items(self) -> list[str]:
        return self._path.read_text().split() if self else []

    def add(self, *items: str) -> None:
        """Create the marker if it is missing, and add the items to it."""
        File(self._path, "\n".join(dict.fromkeys([*self.items, *items]))).write()

    def clear(self) -> None:
        File(self._path, None).write()


INITRAMFS = PendingMarker("initramfs")
# The sentinel still runs the previous agent.
AGENT_CHANGED = PendingMarker("agent")
# The loaded module no longer matches the files on disk, and cannot be unloaded.
OLD_MODULE = PendingMarker("old-module")
# These two list the units that have to be started again, and the modules that have to be loaded again.
STOPPED_UNITS, UNLOADED_MODULES = PendingMarker("paused"), PendingMarker("modules")
