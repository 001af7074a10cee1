"""This module holds a bundle's files within their limits, notes what is missing from them, and packs them."""

from __future__ import annotations

import json
import re
import tarfile
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from io import BytesIO
from typing import IO, Any

from ..._common.data import Json, checksum
from .masking import Masker

KIB, MIB = 2**10, 2**20
MAX_LOG_BYTES = 256 * KIB
_MIN_LOG_BYTES = 2 * KIB
_MAX_TEXT_LENGTH, _MAX_NAME_LENGTH, _MAX_NOTES = 4096, 100, 100
# No file takes more than this part of its folder, so that there is room for the others.
_MAX_SHARE = 4


class Gap(StrEnum):
    CUT = "cut"
    LEFT_OUT = "left out"
    UNREADABLE = "unreadable"
    ABSENT = "absent"


class Notes:
    """These are one folder's entries in the index. An error can quote a secret, so they are masked like any file."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.entries: list[Json] = []

    def add(self, name: str, gap: Gap, why: str) -> None:
        if len(self.entries) < _MAX_NOTES:
            self.entries.append({"path": self.folder + name, "gap": gap.value, "why": why})
        elif len(self.entries) == _MAX_NOTES:
            self.entries.append({"path": self.folder, "gap": Gap.CUT.value, "why": "Further gaps are not listed."})


class Folder:
    """Every file enters a bundle through a folder, which masks it and never grows beyond its size."""

    def __init__(self, notes: Notes, max_bytes: int, masker: Masker) -> None:
        self.notes = notes
        self.files: dict[str, bytes] = {}
        self._masker = masker
        self._max_bytes = self._free_bytes = max_bytes

    @property
    def has_room_for_log(self) -> bool:
        return self._free_bytes >= _MIN_LOG_BYTES

    def add_json(self, name: str, value: Any) -> None:
        """Shorten the value's lists until it fits, so that the file stays valid JSON."""
        masked, limit = self._masker.mask(value), min(self._free_bytes, self._max_bytes // _MAX_SHARE)
        data = _encode(masked)
        if len(data) <= limit:
            self._store(name, data)
            return
        for items in (4096, 1024, 256, 64, 16, 4, 1):
            if len(data := _encode(_shortened(masked, items))) <= limit:
                self.notes.add(name, Gap.CUT, f"Each list has only its first {items} entries.")
                self._store(name, data)
                return
        self.notes.add(name, Gap.LEFT_OUT, "It does not fit the size limit.")

    def add_log(self, name: str, log: str) -> None:
        """Keep the end of a log. It is cut after it is masked, since half of a secret would not be recognized."""
        limit = min(MAX_LOG_BYTES, self._free_bytes, self._max_bytes // _MAX_SHARE)
        tail = log if len(log) <= 2 * limit else _from_next_line(log[-2 * limit :])
        data = self._masker.mask(tail).encode(errors="replace")
        if len(data) > limit or len(tail) < len(log):
            data = _from_next_line(data[-limit:].decode(errors="ignore")).encode()
            self.notes.add(name, Gap.CUT, f"It has only the last {len(data)} bytes.")
        self._store(name, data)

    def _store(self, name: str, data: bytes) -> None:
        self.files[self.notes.folder + name] = data
        self._free_bytes -= len(data)


def _from_next_line(text: str) -> str:
    """Drop the first line, or the first word of a single line, which may have lost its start."""
    return text.partition("\n")[2] or text.partition(" ")[2]


def _encode(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False) + "\n").encode(errors="replace")


def _shortened(value: Any, items: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item, items) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, items) for item in value[:items]]
    return value[:_MAX_TEXT_LENGTH] if isinstance(value, str) else value


def safe_name(name: str) -> str:
    """Return one part of a path. An inventory may call a host anything, and different names must stay different."""
    safe = re.sub(r"[^A-Za-z0-9._-]|^[.-]", "_", name)[:_MAX_NAME_LENGTH]
    return name if name and safe == name else f"{safe}-{checksum(name)[:8]}"


def pack(files: Mapping[str, bytes], now: datetime, target: IO[bytes]) -> None:
    """Write the files as a .tar.gz with one folder at its top. It names neither a user nor the target."""
    with tarfile.open(name="", fileobj=target, mode="w:gz", compresslevel=6) as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(f"gpufleet-{now:%Y%m%dT%H%M%SZ}/{path}")
            member.size, member.mode, member.mtime = len(data), 0o600, int(now.timestamp())
            archive.addfile(member, BytesIO(data))
