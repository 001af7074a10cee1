"""This module implements leader election with a Lease. As in client-go, no instance trusts another's clock."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from .._common.data import Json
from .._common.errors import CONFLICT, NOT_FOUND, ApiError
from .client import Client
from .kinds import LEASE, Key
from .live_snapshot import fetch
from .objects import Manifest
from .views import manifest
from .writes import create, patch

# A leader stops writing after this share of the lease duration. The rest is left for requests in flight.
_RENEW_DEADLINE_SHARE = 2 / 3


def _read_clocks() -> tuple[float, float]:
    """Return both clocks. The monotonic one stops while the machine sleeps, and the wall clock can be set back."""
    return time.monotonic(), time.time()


class LeaderElector:
    """An elector acquires and renews the Lease for one instance. One thread drives it, and any may ask `is_leading`."""

    def __init__(self, client: Client, key: Key, identity: str, seconds: int) -> None:
        self._client = client
        self.key = key
        self.identity = identity
        # This is the lease duration.
        self.lease_seconds = seconds
        self._lease: Manifest | None = None
        # These are the Lease's last known spec and the time at which we first saw it. A deleted Lease counts as
        # unchanged, since its holder may not know of the deletion yet.
        self._observed_spec: Json = {}
        self._observed_at = time.monotonic()
        self._renewed_at: tuple[float, float] | None = None

    @property
    def holder(self) -> str:
        return str(self._observed_spec.get("holderIdentity") or "")

    @property
    def is_leading(self) -> bool:
        """Return whether this instance renewed the Lease recently enough, by both clocks, to go on writing."""
        # Another thread may reset the attribute, so it is read only once.
        renewed_at = self._renewed_at
        if renewed_at is None:
            return False
        renew_deadline = self.lease_seconds * _RENEW_DEADLINE_SHARE
        return all(now - then < renew_deadline for now, then in zip(_read_clocks(), renewed_at, strict=True))

    def try_acquire_or_renew(self) -> None:
        """Renew the Lease, or acquire it if it is free or has expired."""
        if self.holder == self.identity and self._try_claim():
            return
        self._observe(fetch(self._client, self.key))
        duration = self._observed_spec.get("leaseDurationSeconds") or self.lease_seconds
        has_expired = time.monotonic() - self._observed_at > duration
        if self.holder in ("", self.identity) or has_expired:
            self._try_claim()

    def release(self) -> None:
        """Give up the Lease, so that a standby can take over at once."""
        self._renewed_at = None
        if self.holder != self.identity or self._try_write({"holderIdentity": None}):
            return
        # Our copy of the Lease is stale if the reply to a renewal was lost.
        self._observe(fetch(self._client, self.key))
        if self._lease and self.holder == self.identity:
            self._try_write({"holderIdentity": None})

    def _try_claim(self) -> bool:
        """Write this instance into the Lease as its holder. Return whether that succeeded."""
        started_at = _read_clocks()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self.identity, "leaseDurationSeconds": self.lease_seconds, "renewTime": now}
        if self.holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": self._observed_spec.get("leaseTransitions", -1) + 1}
        if not self._try_write(spec):
            return False
        self._renewed_at = started_at
        return True

    def _try_write(self, spec: Json) -> bool:
        """Patch or create the Lease. Return False if someone else has changed it since it was read."""
        try:
            if self._lease:
                precondition = {"resourceVersion": self._lease["metadata"]["resourceVersion"]}
                self._observe(patch(self._client, self.key, {"metadata": precondition, "spec": spec}))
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
        if lease:
            spec = lease.get("spec") or {}
            if spec != self._observed_spec:
                self._observed_spec = spec
                self._observed_at = time.monotonic()
        if self.holder != self.identity:
            self._renewed_at = None
