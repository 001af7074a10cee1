"""This module reports how a reconciliation went, in the resources' status and in Events."""

from __future__ import annotations

import time
from collections.abc import Iterator, Set
from contextlib import suppress
from datetime import UTC, datetime

from .._common.errors import CONFLICT, NOT_FOUND, ApiError
from .._common.text import truncate_list
from .._engine.apply import write
from .._engine.conditions import Condition
from .._engine.events import build_event, publishable
from .._engine.plan import Step, create_step
from .._fleet.pools import policies_by_age
from .._health.status import changes_only_messages, with_failures_reported
from .._k8s.cache.cache import Cache
from .._k8s.client import Client
from .._k8s.kinds import LEASE, NODE, POD, Key
from .._k8s.names import OPERATOR_NAME
from .._k8s.objects import Manifest
from .._k8s.snapshot import POLICIES, POOLS
from .logger import NewProblems, describe_step
from .reconciliation import Reconciliation

# A rolling update changes the status message several times for each node, so such writes are rate limited.
MESSAGE_UPDATE_SECONDS = 10


class StatusReporter:
    def __init__(self, client: Client, cache: Cache, identity: str, secrets: Set[str]) -> None:
        self._client = client
        self._cache = cache
        self._identity = identity
        self._secrets = secrets
        self._written_at: dict[Key, float] = {}
        # A status that was held back may be written at these times.
        self.requeue_at: list[float] = []

    def write_status(self, reconciliation: Reconciliation) -> bool:
        """Return whether anything was written. A write that the server refuses is added to the failures."""
        now = time.monotonic()
        self.requeue_at = []
        self._written_at = {key: then for key, then in self._written_at.items() if now - then < MESSAGE_UPDATE_SECONDS}
        for step in self._status_steps(reconciliation):
            if step.key in self._written_at and changes_only_messages(step):
                self.requeue_at.append(self._written_at[step.key] + MESSAGE_UPDATE_SECONDS)
                continue
            try:
                self._cache.put_own_status(write(self._client, step))
                self._written_at[step.key] = now
            except ApiError as error:
                if error.status not in (NOT_FOUND, CONFLICT):
                    reconciliation.failures.append(Condition.from_error(error))
        return now in self._written_at.values()

    def record_events(self, reconciliation: Reconciliation, problems: NewProblems) -> None:
        """Events only repeat the log and the status, so one that the server refuses is dropped."""
        source = {"source": {"component": OPERATOR_NAME}, "reportingInstance": self._identity}
        if policy := _policy_in_force(reconciliation):
            for event_type, reason, message in _events(reconciliation, problems):
                event = build_event(policy, event_type, reason, message, datetime.now(UTC), **source)
                with suppress(ApiError):
                    write(self._client, create_step(publishable(event, self._secrets), ""))

    def _status_steps(self, reconciliation: Reconciliation) -> list[Step]:
        # Where several modules have planned one resource's status, the last one wins.
        steps = {step.key: step for plan in reconciliation.plans for step in plan.steps if step.verb == "status"}
        policy = _policy_in_force(reconciliation)
        if not (policy and reconciliation.failures):
            return list(steps.values())
        resources = (obj for snapshot in reconciliation.snapshots for obj in snapshot.already_listed(*POLICIES, POOLS))
        others = [resource for resource in resources if resource.key != policy.key]
        failures, now = reconciliation.failures, datetime.now(UTC)
        return with_failures_reported(list(steps.values()), policy, others, failures, now, set(self._secrets))


def _policy_in_force(reconciliation: Reconciliation) -> Manifest | None:
    """This sends no request: it uses the last snapshot that has listed the policies."""
    snapshots = [snapshot for snapshot in reconciliation.snapshots if all(map(snapshot.has_listed, POLICIES))]
    return next(iter(policies_by_age(snapshots[-1])), None) if snapshots else None


def _events(reconciliation: Reconciliation, problems: NewProblems) -> Iterator[tuple[str, str, str]]:
    """Yield the type, reason and message of each Event."""
    # An upgrade would otherwise make an Event for each step of each node.
    if changes := [describe_step(step) for step in reconciliation.steps if step.key.kind not in (NODE, POD, LEASE)]:
        yield "Normal", "Changed", truncate_list(changes, 5)
    if problems.failures:
        yield "Warning", "ReconcileFailed", "\n".join(problems.failures)
    if problems.waits:
        yield "Warning", "NotReady", "\n".join(problems.waits)
    if problems.has_recovered:
        yield "Normal", "Ready", "All is ready again."
