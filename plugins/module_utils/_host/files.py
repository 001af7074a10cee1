"""This module compares and writes files on the host."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .base import HostError

HEADER = "# Written by gpufleet.nvidia. Changes here are overwritten.\n"


def read_bytes(path: Path) -> bytes | None:
    """Return the file's bytes, or None if it does not exist. Raise HostError if it cannot be read."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}.") from error


class File(NamedTuple):
    """This is the desired state of a file."""

    path: Path
    # A content of None means that the file should not exist.
    content: str | bytes | None
    # A new file gets this mode. An existing file keeps its owner, and never gains a permission.
    mode: int = 0o644

    @classmethod
    def snapshot(cls, path: Path) -> File:
        """Return the file's current state, so that it can be restored."""
        return cls(path, read_bytes(path), path.stat().st_mode & 0o777 if path.exists() else 0o644)

    @property
    def data(self) -> bytes | None:
        return self.content.encode(errors="surrogateescape") if isinstance(self.content, str) else self.content

    @property
    def differs(self) -> bool:
        return read_bytes(self.path) != self.data

    def write(self) -> None:
        """Replace or remove the file atomically, so that no reader sees a part of it."""
        try:
            if self.data is None:
                self.path.unlink(missing_ok=True)
                if self.path.parent.match("gpufleet"):
                    with suppress(OSError):
                        self.path.parent.rmdir()
            else:
                self._replace_target(self.path.resolve(), self.data)
        except OSError as error:
            remediation = " Use become." if isinstance(error, PermissionError) else ""
            raise HostError(f"{self.path} cannot be written: {error.strerror}.{remediation}") from error

    def _replace_target(self, target: Path, data: bytes) -> None:
        for directory in (parent for parent in reversed(target.parents) if not parent.exists()):
            directory.mkdir(exist_ok=True)
            directory.chmod(0o755)
        existing = target.stat() if target.exists() else None
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".gpufleet-") as scratch:
            temporary = Path(scratch, target.name)
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            temporary.chmod(self.mode & existing.st_mode if existing else self.mode)
            if existing and os.geteuid() == 0:
                os.chown(temporary, existing.st_uid, existing.st_gid)
            temporary.replace(target)
