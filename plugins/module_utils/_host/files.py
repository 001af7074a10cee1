"""A file as it should be on the host."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .base import HostError, Json

HEADER = "# Written by gpufleet.nvidia. Changes here are overwritten.\n"


def content_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}.") from error


class File(NamedTuple):
    path: Path
    # None if there should be no such file.
    content: str | bytes | None
    # For a new file. One that exists keeps its owner, and gives no more access than it did.
    mode: int = 0o644
    # False where it may hold a secret, or is not text.
    is_shown: bool = True

    @classmethod
    def as_it_is(cls, path: Path) -> File:
        return cls(path, content_of(path), path.stat().st_mode & 0o777 if path.exists() else 0o644)

    @property
    def data(self) -> bytes | None:
        return self.content.encode(errors="surrogateescape") if isinstance(self.content, str) else self.content

    @property
    def differs(self) -> bool:
        return content_of(self.path) != self.data

    @property
    def diff(self) -> Json | None:
        sides = {"before": content_of(self.path), "after": self.data}
        texts = {side: (data or b"").decode(errors="replace") for side, data in sides.items()}
        return {**texts, "before_header": str(self.path), "after_header": str(self.path)} if self.is_shown else None

    def write(self) -> None:
        """A reader sees the old content or the new, and never a part."""
        try:
            if self.data is None:
                self.path.unlink(missing_ok=True)
                if self.path.parent.match("gpufleet") or self.path.parent.match("*.service.d"):
                    with suppress(OSError):
                        self.path.parent.rmdir()
            else:
                self._replace_target(self.path.resolve(), self.data)
        except OSError as error:
            advice = " Use become." if isinstance(error, PermissionError) else ""
            raise HostError(f"{self.path} cannot be written: {error.strerror}.{advice}") from error

    def _replace_target(self, target: Path, data: bytes) -> None:
        for directory in (one for one in reversed(target.parents) if not one.exists()):
            directory.mkdir(exist_ok=True)
            directory.chmod(0o755)
        old = target.stat() if target.exists() else None
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".gpufleet-") as scratch:
            draft = Path(scratch, target.name)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(self.mode & old.st_mode if old else self.mode)
            if old and os.geteuid() == 0:
                os.chown(draft, old.st_uid, old.st_gid)
            draft.replace(target)
