"""Who holds a Lease, as far as its own times tell."""

from __future__ import annotations

from datetime import datetime

from .._objects import Manifest


def live_holder(lease: Manifest, now: datetime, clock_skew: int) -> str:
    spec = lease.get("spec", {})
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return ""
    age = (now - datetime.fromisoformat(spec["renewTime"])).total_seconds()
    return str(spec["holderIdentity"]) if age < spec.get("leaseDurationSeconds", 0) + clock_skew else ""
