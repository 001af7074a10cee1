"""This module turns what has changed in a rollout's status into Events."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from ..._engine.events import build_event
from ..._engine.plan import Step, create_step
from ..._k8s.kinds import NODE
from ..._k8s.names import FIELD_MANAGER
from ..node_state import NodeUpgradeState
from .failures import find_node
from .interrupted_jobs import key_of
from .rollout import Rollout

_ANNOUNCED_PHASES = ("Soaking", "Paused", "Halted", "Aborted", "Complete")


def event_notices(rollout: Rollout, nodes: Mapping[str, NodeUpgradeState], now: datetime) -> list[Step]:
    """Only the run whose write of the status succeeds sends these, so each is sent once."""
    notices = []
    for event_type, reason, node, message in _events(rollout, nodes):
        related = {"apiVersion": NODE.api_version, "kind": NODE.name, "name": node} if node else None
        event = build_event(
            rollout.manifest, event_type, reason, message, now, source={"component": FIELD_MANAGER}, related=related
        )
        notices.append(replace(create_step(event, reason), depends_on=(rollout.key,)))
    return notices


def _events(rollout: Rollout, nodes: Mapping[str, NodeUpgradeState]) -> Iterator[tuple[str, str, str, str]]:
    """Yield the type, reason, node and message of each Event."""
    before, after = rollout.stored_status or rollout.status, rollout.status
    for started in before.in_progress:
        node = find_node(nodes, started)
        if node and not node.is_in_progress:
            outcome = f"{'without' if node.needs_upgrade else 'with'} {rollout.change}"
            yield "Normal", "NodeReturned", node.name, f"{node.name}: it is back in service, {outcome}."
    for started in after.in_progress:
        if started not in before.in_progress:
            yield "Normal", "NodeStarted", started.name, f"{started.name}: it is cordoned, to get {rollout.change}."
    if after.interrupted_jobs != before.interrupted_jobs:
        known = {(key_of(job), job.count) for job in before.interrupted_jobs}
        for job in (job for job in after.interrupted_jobs if (key_of(job), job.count) not in known):
            yield "Normal", "JobInterrupted", "", f"{job.namespace}/{job.name}: its pods are evicted."
    for failure in after.failures:
        if failure not in before.failures:
            yield "Warning", "NodeFailed", failure.node, f"{failure.node}: {failure.message}"
    if after.phase != before.phase and after.phase in _ANNOUNCED_PHASES:
        event_type = "Warning" if after.phase == "Halted" else "Normal"
        yield event_type, after.phase, "", f"{after.progress} nodes are upgraded. {after.message}".strip()
