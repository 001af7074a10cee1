"""Tells the cluster how a pass went, in the resources' status and in Events."""

from __future__ import annotations

import time
from collections.abc import Iterator, Set
from contextlib import suppress
from datetime import UTC, datetime

from .._common.errors import CONFLICT, NOT_FOUND, ApiError
from .._common.secrets import redact
from .._common.text import truncate_list
from .._engine.apply import write
from .._engine.plan import Step, create_step
from .._fleet.pools import policies_by_age
from .._health.status import failure_status_steps, only_rewords, says
from .._k8s.client import Client
from .._k8s.kinds import EVENT, LEASE, NODE, POD, Key
from .._k8s.names import EVENTS_NAMESPACE, OPERATOR_NAME
from .._k8s.objects import Manifest
from .._k8s.snapshot import POLICIES, POOLS
from .._k8s.views import manifest
from .._k8s.watch import Watcher
from .logger import News, line_for
from .reconciliation import Pass

# A rollout rewords the status several times for each node.
REWORDING_SECONDS = 10
_LONGEST_MESSAGE = 1024


class Publisher:
    def __init__(self, client: Client, watcher: Watcher, identity: str, secrets: Set[str]) -> None:
        self._client, self._watcher, self._identity, self._secrets = client, watcher, identity, secrets
        self._written: dict[Key, float] = {}
        # When a status that was held back may be written.
        self.deadlines: list[float] = []

    def write_status(self, done: Pass) -> None:
        """A refusal is added to the pass's failures."""
        now, self.deadlines = time.monotonic(), []
        self._written = {key: then for key, then in self._written.items() if now - then < REWORDING_SECONDS}
        for step in _status_steps(done):
            if step.key in self._written and only_rewords(step):
                self.deadlines.append(self._written[step.key] + REWORDING_SECONDS)
                continue
            try:
                self._watcher.disregard(write(self._client, step))
                self._written[step.key] = now
            except ApiError as error:
                if error.status not in (NOT_FOUND, CONFLICT):
                    done.failures.append(str(error))

    def record_events(self, done: Pass, news: News) -> None:
        """They only repeat what the output and the status say, so one that is refused is let go."""
        if policy := _policy(done):
            for kind, reason, message in _events(done, news):
                with suppress(ApiError):
                    write(self._client, create_step(self._event(policy, kind, reason, message), ""))

    def _event(self, about: Manifest, kind: str, reason: str, message: str) -> Manifest:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = {"apiVersion": about["apiVersion"], "kind": about["kind"], "name": about.name}
        return manifest(
            EVENT,
            f"gpufleet.{time.time_ns():x}",
            EVENTS_NAMESPACE,
            involvedObject={**subject, "uid": about.uid},
            type=kind,
            reason=reason,
            message=redact(message, self._secrets)[:_LONGEST_MESSAGE],
            source={"component": OPERATOR_NAME},
            reportingInstance=self._identity,
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )


def _policy(done: Pass) -> Manifest | None:
    readers = [snapshot for snapshot in done.snapshots if snapshot.listings.keys() >= set(POLICIES)]
    return next(iter(policies_by_age(readers[-1])), None) if readers else None


def _status_steps(done: Pass) -> list[Step]:
    """What the modules planned. A failure that no resource would tell of goes to the policy."""
    steps = {step.key: step for plan in done.plans for step in plan.steps if step.verb == "status"}
    if policy := _policy(done):
        listings = (snapshot.listings.get(query) for snapshot in done.snapshots for query in (*POLICIES, POOLS))
        resources = {one.key: one for listing in listings if listing for one in listing.objects.values()}
        resources |= {key: step.after for key, step in steps.items() if step.after}
        untold = [one for one in done.failures if not says(resources.values(), one)]
        if untold:
            planned = steps.pop(policy.key, None)
            steps |= {step.key: step for step in failure_status_steps(policy, planned, untold, datetime.now(UTC))}
    return list(steps.values())


def _events(done: Pass, news: News) -> Iterator[tuple[str, str, str]]:
    # An upgrade would make an Event for each step of each node.
    if changes := [line_for(step) for step in done.steps if step.key.kind not in (NODE, POD, LEASE)]:
        yield "Normal", "Changed", truncate_list(changes, 5)
    if news.failures:
        yield "Warning", "ReconcileFailed", "\n".join(news.failures)
    if news.waits:
        yield "Warning", "NotReady", "\n".join(news.waits)
    if news.has_recovered:
        yield "Normal", "Ready", "All is ready again."
