"""The file by which a driver says that its daemons are up, in the format of NVIDIA's driver container."""

from __future__ import annotations

import os
import time
from pathlib import Path

from .base import HostError
from .files import File

PATH = Path("/run/nvidia/validations/.driver-daemons-status")
READY = "Ready"
# What the file holds in each state.
CONTENT = {"ready": READY, "not_ready": "NotReady", "absent": None}
_LONGEST, _PAUSE = 256, 0.2


def read(path: Path) -> str | None:
    """As the driver's startup probe reads it, without the line ends. None if there is no file."""
    try:
        if path.exists() and not path.is_file():
            raise HostError(f"{path} is not a regular file. Remove it, or give another path.")
        with path.open(errors="replace", newline="") as file:
            return file.read(_LONGEST).rstrip("\n")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise HostError(f"{path} cannot be read: {error.strerror}.") from error


def is_a_containers(path: Path) -> bool:
    """A driver container mounts its root beside the file's directory."""
    return os.path.ismount(path.parent.parent / "driver")


def refuse_a_containers(path: Path) -> None:
    if is_a_containers(path):
        root = path.parent.parent / "driver"
        raise HostError(f"{path} belongs to the driver container that is mounted at {root}. Nothing was changed.")


def write(path: Path, content: str | None) -> None:
    File(path, None if content is None else f"{content}\n").write()


def passes(content: str | None) -> bool:
    """Drivers that write no such file must still work."""
    return content in (None, READY)


def await_ready(path: Path, timeout: float) -> str | None:
    end = time.monotonic() + timeout
    while not passes(content := read(path)):
        if time.monotonic() >= end:
            raise HostError(
                f"{path} still says {content!r} after {timeout:g} s, so the driver's daemons are not up. "
                "Read the log of Fabric Manager, or of the driver container."
            )
        time.sleep(_PAUSE)
    return content
