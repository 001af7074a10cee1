"""This module finds a resource version from which a single object can be watched.

The object's own version may be too old for that, and a missing object has none. A watch without a version is no way
out, since newer API servers refuse that where etcd is older.
"""

from __future__ import annotations

import threading
import time

from ..client import JSON, Client
from ..kinds import Key, Kind
from ..objects import Manifest

_ACCEPT_METADATA = f"{JSON};as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"
# An API server keeps at least the last 75 seconds of events.
_REUSE_SECONDS = 30


class RecentVersions:
    """Informers start together, so all those of one kind share one list."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._versions: dict[Kind, tuple[int, float]] = {}

    def for_watch_of(self, client: Client, key: Key) -> int:
        with self._lock:
            version, read_at = self._versions.get(key.kind, (0, 0.0))
            if not version or time.monotonic() - read_at > _REUSE_SECONDS:
                params = {"fieldSelector": f"metadata.name={key.name}"}
                page = client.call("list", key._replace(name=""), params=params, accept=_ACCEPT_METADATA)
                version = Manifest(page).resource_version
                self._versions[key.kind] = version, time.monotonic()
            return version

    def forget(self, kind: Kind, lost: int) -> None:
        """Take note that the server no longer has this version, and so no earlier one."""
        if self._versions.get(kind, (0, 0.0))[0] <= lost:
            self._versions.pop(kind, None)
