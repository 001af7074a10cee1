"""This module notices Xids, by which the driver reports a GPU's faults in the kernel's log."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

# These Xids come from a program's own errors, and leave the GPU healthy.
_FROM_PROGRAMS = (13, 31, 43, 45)
_MAX_RECORD_BYTES = 8192


class XidCounter:
    """This class counts the Xids since its creation. It counts none where the log cannot be read."""

    def __init__(self, path: Path = Path("/dev/kmsg")) -> None:
        self._count = 0
        self._log: int | None = None
        with suppress(OSError):
            self._log = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self._log, 0, os.SEEK_END)

    def count(self) -> int:
        try:
            while self._log is not None and (record := os.read(self._log, _MAX_RECORD_BYTES)):
                xids = map(int, re.findall(rb"NVRM: Xid \([^)]*\): (\d+)", record))
                self._count += sum(xid not in _FROM_PROGRAMS for xid in xids)
        except BlockingIOError:
            pass
        except BrokenPipeError:
            # The kernel has overwritten records that were not read yet, and one of them may have been an Xid.
            self._count += 1
        return self._count
