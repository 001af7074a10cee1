"""This module reads and writes the files in which a host keeps the progress of a rollout."""

from __future__ import annotations

import json
import os
from pathlib import Path

from ..base import HostError, Json
from ..files import File, read_bytes

FORMAT = 1
# This file exists while a change of the host's driver is unfinished, and has the version to roll back to.
UPGRADE_MARKER = Path("/var/lib/gpufleet-upgrade.json")
_PROGRESS_OF_ROOT = Path("/var/lib/gpufleet-rollouts.json")


def progress_path() -> Path:
    """Return the file of a host outside Kubernetes. Work that needs no root keeps it in the user's home."""
    return _PROGRESS_OF_ROOT if os.geteuid() == 0 else Path.home() / ".local/state/gpufleet/rollouts.json"


def find_unfinished_maintenance() -> Path | None:
    """Return the file that has one. Later runs keep to that file, whether or not they need root themselves."""
    for path in (_PROGRESS_OF_ROOT, progress_path()):
        for rollout in (read(path) or {}).get("rollouts", []):
            is_over = rollout["status"].get("finishedAt") or rollout["spec"].get("state") == "aborted"
            if rollout["spec"].get("action") == "Maintenance" and not is_over:
                return path
    return None


def read(path: Path) -> Json | None:
    if (content := read_bytes(path)) is None:
        return None
    try:
        data = json.loads(content)
    except ValueError as error:
        raise HostError(f"{path} is not JSON ({error}). Restore it, or delete it to forget that progress.") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise HostError(f"{path} is not in format {FORMAT}. If a newer release has written it, use that release.")
    return data


def write(path: Path, data: Json | None) -> None:
    """Replace the file, or remove it if `data` is None."""
    File(path, None if data is None else json.dumps({**data, "format": FORMAT}) + "\n").write()
