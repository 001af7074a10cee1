"""This module finds when a node last rebooted, which a change of its readiness does not tell."""

from __future__ import annotations

from datetime import datetime
from functools import cached_property

from .._common.data import dig
from .._common.errors import AccessDenied
from .._k8s.kinds import EVENT
from .._k8s.snapshot import Query, Snapshot
from .._k8s.views import Node
from .events import WarningEvent

# A kubelet records this when it finds that the boot ID has changed.
_REBOOTS = Query(EVENT, "default", fields="reason=Rebooted")


class RebootReader:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def rebooted_at(self, node: Node) -> datetime | None:
        """Return None if the Event of the node's present boot has expired, or may not be read."""
        boot_id = dig(node, "status", "nodeInfo", "bootID")
        return self._times_by_message.get(f"Node {node.name} has been rebooted, boot id: {boot_id}")

    @cached_property
    def _times_by_message(self) -> dict[str, datetime | None]:
        try:
            events = self._snapshot.list(_REBOOTS)
        except AccessDenied:
            return {}
        return {event.get("message", ""): WarningEvent.of(event).first_seen for event in events}
