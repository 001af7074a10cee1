"""This module reads and writes the sentinel, the file that says whether a driver's daemons are up.

The file has the format of NVIDIA's driver container.
"""

from __future__ import annotations

import os
import time
from pathlib import Path

from .base import HostError
from .files import File

PATH = Path("/run/nvidia/validations/.driver-daemons-status")
READY = "Ready"
# This maps each state of the sentinel module to the file's content.
CONTENT = {"ready": READY, "not_ready": "NotReady", "absent": None}
_MAX_CHARACTERS, _POLL_SECONDS = 256, 0.2


def read(path: Path) -> str | None:
    """Return the content without trailing newlines, as the driver's startup probe reads it, or None if it is absent."""
    try:
        if path.exists() and not path.is_file():
            raise HostError(f"{path} is not a regular file. Remove it, or give another path.")
        with path.open(errors="replace", newline="") as file:
            return file.read(_MAX_CHARACTERS).rstrip("\n")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}.") from error


def is_owned_by_container(path: Path) -> bool:
    """Return whether a driver container runs. Such a container mounts its root beside the file's directory."""
    return os.path.ismount(path.parent.parent / "driver")


def refuse_if_owned_by_container(path: Path) -> None:
    if is_owned_by_container(path):
        root = path.parent.parent / "driver"
        raise HostError(f"{path} belongs to the driver container that is mounted at {root}. Nothing was changed.")


def write(path: Path, content: str | None) -> None:
    File(path, None if content is None else f"{content}\n").write()


def counts_as_ready(content: str | None) -> bool:
    """Return whether the content counts as ready. A missing file does, because some drivers write none."""
    return content in (None, READY)


def wait_until_ready(path: Path, timeout: float) -> str | None:
    deadline = time.monotonic() + timeout
    while not counts_as_ready(content := read(path)):
        if time.monotonic() >= deadline:
            raise HostError(
                f"{path} still says {content!r} after {timeout:g} s, so the driver's daemons are not up. "
                "Read the log of Fabric Manager, or of the driver container."
            )
        time.sleep(_POLL_SECONDS)
    return content
