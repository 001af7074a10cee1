"""This module defines Cache, from which one thread takes its snapshots. It opens no socket and starts no thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from ..._common.errors import FORBIDDEN, AccessDenied
from ..kinds import Key, Kind
from ..objects import Manifest
from ..snapshot import Query, Snapshot
from .replica import Replica
from .snapshot import CachedSnapshot
from .store import Store, Stores, is_same_version, name_of, query_for

# Some queries are asked only once for each node of a rollout, and one node can take most of an hour.
UNUSED_SECONDS = 3600
_SWEEP_SECONDS = 60


class Cache:
    """Several caches may share their stores. Any thread may call `put`, `refresh` and `is_for`."""

    def __init__(
        self, stores: Stores, live: Callable[[], Snapshot], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`live` returns a new snapshot that reads from the API server."""
        self._stores = stores
        self._live = live
        self._clock = clock
        self._memory: dict[Any, Any] = {}
        self._replicas: dict[Store, Replica] = {}
        # The latest snapshot has read from these, so they stand still until the next, or until `changed_kinds`.
        self._pinned: set[Replica] = set()
        self._has_events = threading.Event()
        self._swept_at = clock()

    def snapshot(self) -> CachedSnapshot:
        self._pinned.clear()
        self._sweep()
        return self._new_snapshot()

    def close(self) -> None:
        """Forget everything. A later snapshot starts afresh."""
        for replica in self._replicas.values():
            replica.close()
        self._replicas, self._pinned, self._memory = {}, set(), {}

    def wait(self, seconds: float) -> bool:
        """Wait at most this long for any event since the last call of `changed_kinds`."""
        return self._has_events.wait(max(seconds, 0))

    def changed_kinds(self, snapshots: Iterable[Snapshot]) -> set[Kind]:
        """Return the kinds of which something has changed that one of the snapshots has read."""
        self._has_events.clear()
        for replica in self._replicas.values():
            replica.advance()
        cached = (snapshot for snapshot in snapshots if isinstance(snapshot, CachedSnapshot))
        return {kind for snapshot in cached for kind in snapshot.changed_kinds(self._clock())}

    def is_watching(self, snapshot: Snapshot) -> bool:
        """Return whether an event will tell of any change to what the snapshot has read."""
        return isinstance(snapshot, CachedSnapshot) and not snapshot.unwatched

    def confirm(self, snapshot: Snapshot, reads: Sequence[Query | Key]) -> Snapshot | None:
        """Read these from the API server, in order. Return None if the latest snapshot has had the same answers.

        Otherwise return the snapshot to plan from. It differs only by those answers, so that a plan which rests on
        the same reads needs none again, however busy their objects are.
        """
        if not isinstance(snapshot, CachedSnapshot) or _follows_order(reads, snapshot.confirmed):
            return None
        if not all(map(snapshot.is_cached, reads)):
            # What is read live and what is cached would be in no order.
            return self._live()
        groups = _parallel_groups(reads)
        differences = [self._read_live(snapshot, group) for group in groups]
        return self._new_snapshot(groups) if any(differences) else None

    def is_for(self, key: Key) -> bool:
        return bool(self._stores.of_kind(key))

    def put(self, key: Key, written: Manifest) -> None:
        """Take in the answer to a write."""
        for store in self._stores.of_kind(key):
            store.put(written)

    def put_own_status(self, written: Manifest) -> None:
        """Take in the answer to a write of a status, which is no reason to plan again."""
        self.put(written.key, written)
        for store, replica in self._replicas.items():
            if store.scope.kind == written.kind:
                replica.ignore_own_status(written)

    def refresh(self, key: Key) -> Manifest | None:
        """Read an object from the API server, and take in the answer."""
        # An object that appears while the answer is on its way must not be taken for the one that is gone.
        known = [(store, store.get(key)) for store in self._stores.of_kind(key)]
        obj = _get(self._live(), key)
        for store, earlier in known:
            if obj:
                store.put(obj)
            elif earlier:
                store.remove(earlier)
        return obj

    def _read_live(self, snapshot: Snapshot, group: Sequence[Query | Key]) -> bool:
        """Take in the answers that differ from the snapshot's, and return whether there were any."""
        live = self._live()
        with suppress(AccessDenied):
            live.prefetch(group)
        answers: list[tuple[Key, Manifest | None, Manifest | None]] = []
        for target in group:
            if isinstance(target, Key):
                answers.append((target, snapshot.get(target), _get(live, target)))
                continue
            cached, listed = (_by_key(target, source.list(target)) for source in (snapshot, live))
            answers += [(key, cached.get(key), obj) for key, obj in listed.items()]
            # A list does not say whether an object is gone, or only no longer matches.
            answers += [(key, obj, _get(self._live(), key)) for key, obj in cached.items() if key not in listed]
        differing = [(key, old, new) for key, old, new in answers if not is_same_version(old, new)]
        for key, old, new in differing:
            self._take_in(key, old, new)
        return bool(differing)

    def _take_in(self, key: Key, old: Manifest | None, new: Manifest | None) -> None:
        for store in self._stores.of_kind(key):
            stored = store.put(new) if new else None
            if old and not new:
                store.remove(old)
            if replica := self._replicas.get(store):
                replica.set(name_of(key), stored)

    def _new_snapshot(self, confirmed: Sequence[Sequence[Query | Key]] = ()) -> CachedSnapshot:
        return CachedSnapshot(self._stores, self._replica_for, self._live(), self._memory, self._clock(), confirmed)

    def _replica_for(self, target: Query | Key) -> Replica | None:
        store = self._stores.open(target)
        if store is None:
            return None
        if store not in self._replicas:
            self._replicas[store] = Replica(store, self._has_events.set)
        replica = self._replicas[store]
        if replica not in self._pinned:
            replica.advance()
            replica.used_at = self._clock()
            self._pinned.add(replica)
        return replica

    def _sweep(self) -> None:
        now = self._clock()
        if now - self._swept_at < _SWEEP_SECONDS:
            return
        self._swept_at = now
        for store, replica in list(self._replicas.items()):
            replica.drop_views(now - UNUSED_SECONDS)
            if replica.used_at < now - UNUSED_SECONDS:
                self._replicas.pop(store).close()
        self._stores.drop_unused()


def _get(live: Snapshot, key: Key) -> Manifest | None:
    try:
        return live.get(key)
    except AccessDenied as error:
        if error.status != FORBIDDEN:
            raise
    # Whoever has a cache may list.
    return next(iter(live.list(query_for(key))), None)


def _by_key(query: Query, objects: Iterable[Manifest]) -> dict[Key, Manifest]:
    return {Key(query.kind, obj.namespace, obj.name): obj for obj in objects}


def _parallel_groups(reads: Sequence[Query | Key]) -> list[list[Query | Key]]:
    """Consecutive keys of one kind are read together, and each query by itself."""
    groups = groupby(reads, lambda target: target.kind if isinstance(target, Key) else target)
    return [list(group) for _, group in groups]


def _follows_order(reads: Sequence[Query | Key], done: Sequence[Sequence[Query | Key]]) -> bool:
    """Return whether the groups that were read have all of `reads`, in their order."""
    remaining = iter(map(set, done))
    return all(any(earlier.issuperset(group) for earlier in remaining) for group in _parallel_groups(reads))
