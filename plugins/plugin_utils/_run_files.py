"""Keep what the actions of one playbook run tell each other.

Each task runs in a process of its own, so these are files in the directory that Ansible makes for the run and removes
at its end. As variables they would be copied for every host, and a skipped task would overwrite them.
"""

from __future__ import annotations

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from ansible import constants

from ..module_utils._common.data import Json


class RunFiles:
    def __init__(self, subject: str) -> None:
        self.directory = Path(constants.DEFAULT_LOCAL_TMP, f"gpufleet-{subject}")  # type: ignore[attr-defined]

    def load(self, kind: str, name: str = "") -> Json:
        path = self._path(kind, name)
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def load_all(self, kind: str) -> list[Json]:
        return [json.loads(path.read_bytes()) for path in self._path(kind, "").parent.glob("*.json")]

    def save(self, kind: str, name: str, data: Json) -> None:
        self._draft(kind, data).replace(self._path(kind, name))

    def save_if_first(self, kind: str, name: str, data: Json) -> Json:
        """Return what the first of several workers has saved under this name."""
        draft = self._draft(kind, data)
        with suppress(FileExistsError):
            self._path(kind, name).hardlink_to(draft)
        draft.unlink()
        return self.load(kind, name)

    def clear(self) -> None:
        """One playbook can import several of ours."""
        shutil.rmtree(self.directory, ignore_errors=True)

    def _draft(self, kind: str, data: Json) -> Path:
        """A file gets its name only once it is complete, because other workers may be reading."""
        path = self._path(kind, "").with_name(f"{os.getpid()}.draft")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(data))
        return path

    def _path(self, kind: str, name: str) -> Path:
        return self.directory / quote(kind, safe="") / f"_{quote(name, safe='')}.json"
