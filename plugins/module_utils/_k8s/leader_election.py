"""Leader election with a Lease, by client-go's rules: no instance trusts the clock of another."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from .._common.data import Json, dig
from .._common.errors import CONFLICT, NOT_FOUND, ApiError
from .client import Client
from .kinds import LEASE, Key
from .live_snapshot import fetch
from .objects import Manifest
from .views import manifest
from .writes import create, patch

# A leader stops writing after this share of the lease, which leaves the rest for requests that are on their way.
_SAFE_SHARE = 2 / 3


def _clocks() -> tuple[float, float]:
    """One stands still while the machine sleeps, and the other can be set back."""
    return time.monotonic(), time.time()


class LeaderElector:
    """One thread takes the turns. Any may ask `is_leading`."""

    def __init__(self, client: Client, key: Key, identity: str, seconds: int) -> None:
        self._client, self.key, self.identity, self.seconds = client, key, identity, seconds
        self._lease: Manifest | None = None
        # What the Lease last said, and since when. A deleted one counts as unchanged, since its holder may not know.
        self._record: Json = {}
        self._seen = time.monotonic()
        self._renewed: tuple[float, float] | None = None

    @property
    def holder(self) -> str:
        return str(self._record.get("holderIdentity") or "")

    @property
    def is_leading(self) -> bool:
        renewed, limit = self._renewed, self.seconds * _SAFE_SHARE
        return renewed is not None and all(now - then < limit for now, then in zip(_clocks(), renewed, strict=True))

    def try_acquire_or_renew(self) -> None:
        """Renews the Lease, or takes it if it is free."""
        if self.holder == self.identity and self._claim():
            return
        self._observe(fetch(self._client, self.key))
        has_expired = time.monotonic() - self._seen > (self._record.get("leaseDurationSeconds") or self.seconds)
        if self.holder in ("", self.identity) or has_expired:
            self._claim()

    def release(self) -> None:
        """Lets a standby take over at once."""
        self._renewed = None
        # A renewal whose answer was lost has left our copy behind.
        if self.holder == self.identity and not self._write({"holderIdentity": None}):
            self._observe(fetch(self._client, self.key))
            if self._lease and self.holder == self.identity:
                self._write({"holderIdentity": None})

    def _claim(self) -> bool:
        began, now = _clocks(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self.identity, "leaseDurationSeconds": self.seconds, "renewTime": now}
        if self.holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": self._record.get("leaseTransitions", -1) + 1}
        if is_ours := self._write(spec):
            self._renewed = began
        return is_ours

    def _write(self, spec: Json) -> bool:
        """False if someone else has changed the Lease since it was read."""
        try:
            if self._lease:
                version = {"resourceVersion": self._lease["metadata"]["resourceVersion"]}
                self._observe(patch(self._client, self.key, {"metadata": version, "spec": spec}))
            else:
                lease = manifest(LEASE, self.key.name, self.key.namespace, spec=spec)
                self._observe(create(self._client, self.key, lease))
        except ApiError as error:
            if error.status == CONFLICT or (error.status == NOT_FOUND and self._lease):
                return False
            raise
        return True

    def _observe(self, lease: Manifest | None) -> None:
        self._lease = lease
        if lease and (record := dig(lease, "spec") or {}) != self._record:
            self._record, self._seen = record, time.monotonic()
        if self.holder != self.identity:
            self._renewed = None
