"""This module holds what all stages of a node's upgrade share: entering a state, waiting, and timeouts."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

from .._engine.conditions import Condition, Progress
from .._engine.plan import Plan, patch_step
from .._k8s.views import Node
from .node_state import NodeUpgradeState
from .record import UpgradeState, cordon, enter_state

_MAX_REQUEUE_SECONDS = 86400


class Stage:
    def __init__(self, node: NodeUpgradeState, now: datetime) -> None:
        self._node = node
        self._manifest = node.manifest
        self._record = node.record
        self._now = now

    def enter(self, state: UpgradeState, why: str, manifest: Node | None = None, **changes: Any) -> Plan:
        """Move the node to `state`. `changes` are fields of its record."""
        return self._patch(enter_state(manifest or self._manifest, state, int(self._now.timestamp()), **changes), why)

    def _cordon_again(self) -> Plan:
        return self._patch(cordon(self._manifest), "cordoned again, because it has no validated driver yet")

    def _patch(self, after: Node, why: str) -> Plan:
        return Plan([patch_step(self._manifest, after, why, log_progress=True)])

    def _wait(self, cause: Condition, timeout: int = 0) -> Plan:
        condition = cause.on_node(self._node.name).with_progress(Progress.WAITING)
        return Plan(conditions=[condition], requeue_at=self._requeue_at(timeout))

    def _has_timed_out(self, timeout: int) -> bool:
        """A timeout of 0 never ends."""
        return timeout != 0 and int(self._now.timestamp()) > self._record.since + timeout

    def _requeue_at(self, timeout: int) -> list[datetime]:
        if timeout == 0 or self._has_timed_out(timeout):
            return []
        # The start time was rounded down, so the timeout ends one second later.
        seconds = self._record.since + timeout + 1 - self._now.timestamp()
        return [self._now + timedelta(seconds=min(seconds, _MAX_REQUEUE_SECONDS))]
