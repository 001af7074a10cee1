"""This module runs a health check's command in the background, so that a long one holds up no other host."""

from __future__ import annotations

import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from ..base import Json, read_text

# A reboot ends a check and clears this directory, after which the check starts again.
_CHECKS = Path("/run/gpufleet-checks")
_SCRIPT = 'timeout --kill-after=10 "$@" >output 2>&1; echo $? >status'
_MAX_OUTPUT = 1_000_000
# A script that has left no status this long after its limit has been killed. That counts as timeout's own status.
_GRACE_SECONDS, _TIMED_OUT = 30, 124


def poll(order_id: str, command: Sequence[str], seconds: int) -> Json | None:
    """Start the command unless this order has done so. Return its exit code and output once it has ended."""
    directory = _CHECKS / order_id
    if not directory.exists():
        shutil.rmtree(_CHECKS, ignore_errors=True)
        directory.mkdir(mode=0o700, parents=True)
        streams: Json = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen(
            ["sh", "-c", _SCRIPT, "sh", str(seconds), *command], cwd=directory, start_new_session=True, **streams
        )
    status = read_text(directory / "status")
    if not status and time.time() < directory.stat().st_mtime + seconds + _GRACE_SECONDS:
        return None
    return {"exit_code": int(status or _TIMED_OUT), "output": (read_text(directory / "output") or "")[-_MAX_OUTPUT:]}
