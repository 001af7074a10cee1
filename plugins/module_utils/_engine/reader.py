"""This module gives a run its snapshots: from the API server at first, and from a cache once the run proves long."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from .._k8s.client import Client
from .._k8s.kinds import CONFIG_MAP, CRD, WORKLOADS, Key
from .._k8s.live_snapshot import LiveSnapshot
from .._k8s.objects import Manifest
from .._k8s.snapshot import POLICIES, POOLS, ROLLOUTS, Query, Snapshot
from .plan import Plan

if TYPE_CHECKING:
    from .._k8s.cache.cache import Cache
    from .._k8s.cache.informers import Informers
    from .._k8s.cache.snapshot import CachedSnapshot


class Reader:
    def __init__(
        self, client: Client, cache: Cache | None = None, *, may_watch: bool = False, plans_live: bool = False
    ) -> None:
        """`cache` is the operator's. Without one, a reader that may watch starts its own when it is told to.

        With `plans_live`, the cache only tells when to read the API server again.
        """
        self._client = client
        self.cache = cache
        self.may_watch = may_watch
        self.plans_live = plans_live
        self._informers: Informers | None = None
        self._known: dict[Key, Manifest] = {}
        self._last_live: LiveSnapshot | None = None
        # This is what the cache had, just before the last live snapshot, of what the one before that had read.
        self._baseline: CachedSnapshot | None = None
        self._baseline_reads: set[Query | Key] = set()

    def start_cache(self) -> bool:
        """Return whether a cache was started by this call."""
        if self.cache or not self.may_watch:
            return False
        # A short run does not pay for the import.
        from .._k8s.cache.informers import Informers

        self._informers = Informers(self._client)
        self.cache = self._informers.new_cache(self._client)
        return True

    def close(self) -> None:
        if self._informers:
            self._informers.close()

    def snapshot(self) -> Snapshot:
        if self.cache and not self.plans_live:
            self._last_live = None
            return self.cache.snapshot()
        if self.cache and self._last_live:
            self._baseline, self._baseline_reads = self.cache.snapshot(), self._last_live.reads
            self._baseline.watch(self._baseline_reads)
        known, self._known = self._known, {}
        self._last_live = LiveSnapshot(self._client, known)
        return self._last_live

    def keep_settled_crds(self, snapshot: Snapshot, plan: Plan) -> None:
        """A CRD is larger than all else that a plan reads, so one that is in order is not read again between writes."""
        if isinstance(snapshot, LiveSnapshot):
            written = {step.key for step in plan.all_steps}
            crds = (obj for key, obj in snapshot.fetched.items() if obj and key.kind == CRD and key not in written)
            self._known = {crd.key: crd for crd in crds if crd.condition("Established").is_true}

    def newer_snapshot(self, snapshot: Snapshot, plan: Plan) -> Snapshot | None:
        """Return None if what the plan's steps rest on is as the snapshot has it."""
        if not (self.cache and any(step.verb != "status" for step in plan.steps)):
            return None
        named = set(plan.live_reads)
        specs = [key for key in _specs_behind(snapshot, plan) if key not in named]
        return self.cache.confirm(snapshot, [*specs, *plan.live_reads])

    def is_watching(self, snapshot: Snapshot) -> bool:
        if isinstance(snapshot, LiveSnapshot) and not snapshot.reads <= self._baseline_reads:
            return False
        return self.cache is not None and self.cache.is_watching(self._baseline or snapshot)

    def await_change(self, snapshot: Snapshot, until: float) -> bool:
        """Wait until something that the snapshot has read changes. Return False if the time comes first."""
        while self.cache and not self.cache.changed_kinds([self._baseline or snapshot]):
            if time.monotonic() >= until or not self.cache.wait(until - time.monotonic()):
                return False
        return True


def _specs_behind(snapshot: Snapshot, plan: Plan) -> list[Key]:
    """Each kind has its own watch, so a cache may show a playbook's new DaemonSet before the spec that asks for it.

    Setting that DaemonSet back would restart its pods for nothing.
    """
    queries = list(POLICIES)
    if namespaces := {step.key.namespace for step in plan.steps if step.key.kind in WORKLOADS}:
        queries += [POOLS, ROLLOUTS, *(Query(CONFIG_MAP, namespace) for namespace in sorted(namespaces))]
    return [obj.key for obj in snapshot.already_listed(*queries)]
