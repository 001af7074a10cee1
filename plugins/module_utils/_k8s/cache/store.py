"""This module holds the newest known version of each object of one list. It takes lists, events and writes as data.

These arrive in any order: the answer to a write usually comes before its event, and a watch may lag by any time.
Resource versions say which is newer.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._common.data import Json
from ..kinds import Key
from ..objects import Manifest
from ..snapshot import Query
from ..trim import Trimmer
from ..views import view_of
from .filters import Filter


def name_of(target: Key | Manifest) -> str:
    """Return the name under which an object is stored. The API server orders a list by the same text."""
    return f"{target.namespace}/{target.name}"


def query_for(key: Key) -> Query:
    return Query(key.kind, key.namespace, fields=f"metadata.name={key.name}")


@dataclass(eq=False)
class Subscription:
    on_change: Callable[[], None]
    # These objects have changed since the subscriber last asked.
    names: set[str] = field(default_factory=set)


class _Tombstone(NamedTuple):
    """This keeps out the events that the watch has yet to deliver for an object that is known to be gone."""

    version: int
    # A deletion's own version is not known, but no later object has the same UID. This is empty for an object that
    # still exists, and only no longer matches the store's selectors.
    uid: str = ""

    def hides(self, obj: Manifest) -> bool:
        return obj.resource_version <= self.version or obj.uid == self.uid


class Store:
    """Several threads may share a store. It changes no object that it is given, or has given out."""

    def __init__(self, scope: Query | Key) -> None:
        """The store holds the objects of a query, or a single object."""
        self.scope = scope
        self.query = scope if isinstance(scope, Query) else query_for(scope)
        self._filter = Filter(self.query)
        self._trimmer = Trimmer(scope, is_for_cache=True) if isinstance(scope, Query) else None
        self._lock = threading.Lock()
        self._objects: dict[str, Manifest] = {}
        self._tombstones: dict[str, _Tombstone] = {}
        self._subscriptions: list[Subscription] = []
        # Every change up to this resource version is known, so a watch resumes from it.
        self.version = 0
        # The cluster has the kind.
        self.is_served = True
        # Nothing feeds the store at present.
        self.is_stale = True
        self.interruptions = 0

    def replace(self, pages: Iterable[Json]) -> None:
        """Take in a list. Its first page must be requested only when the iteration begins.

        An object that has not changed stays the same Python object, so the two lists are never in memory together.
        """
        with self._lock:
            before, earlier_tombstones = dict(self._objects), dict(self._tombstones)
        listed, version = {}, 0
        for page in pages:
            version = Manifest(page).resource_version
            for item in page.get("items") or ():
                name = name_of(Manifest(item))
                listed[name] = self._prepare(item, before.get(name))
        with self._lock:
            # What was known before the list began is older than it, even if a restore of etcd has reset the versions.
            self._tombstones = {
                name: tombstone
                for name, tombstone in self._tombstones.items()
                if tombstone is not earlier_tombstones.get(name)
                and (tombstone.version > version or (name in listed and tombstone.hides(listed[name])))
            }
            for name in self._objects.keys() | listed.keys():
                current, obj = self._objects.get(name), listed.get(name)
                is_newer = current and current is not before.get(name) and current.resource_version > version
                if not is_newer:
                    self._set(name, None if obj and self._is_hidden(name, obj) else obj)
            self.version, self.is_served = version, True
            self._notify()

    def apply(self, event: Json) -> None:
        """Take in an event of the watch: ADDED, MODIFIED, DELETED or BOOKMARK."""
        item = Manifest(event["object"])
        if event["type"] in ("ADDED", "MODIFIED"):
            self.put(item)
        with self._lock:
            if event["type"] == "DELETED":
                name = name_of(item)
                current, tombstone = self._objects.get(name), self._tombstones.get(name)
                if current and current.resource_version <= item.resource_version:
                    self._set(name, None)
                    self._notify()
                if tombstone and tombstone.version <= item.resource_version and tombstone.uid in ("", item.uid):
                    del self._tombstones[name]
            self.version = max(self.version, item.resource_version)

    def put(self, item: Manifest) -> Manifest | None:
        """Take in an object as the API server has sent it, unless something newer is known.

        Return it in the form in which it is stored, or None if the store is not for such objects.
        """
        name = name_of(item)
        obj = self._prepare(item, self._objects.get(name)) if self._filter.matches(item) else None
        with self._lock:
            current = self._objects.get(name)
            known_version = current.resource_version if current else self.version
            if item.resource_version > known_version and not self._is_hidden(name, item) and (obj or current):
                if obj is None:
                    self._tombstones[name] = _Tombstone(item.resource_version)
                self._set(name, obj)
                self._notify()
        return current if current and obj and is_same_version(current, obj) else obj

    def remove(self, gone: Manifest) -> None:
        """Take in that an object, which was seen earlier, has been deleted. A later one of the same name stays."""
        name = name_of(gone)
        with self._lock:
            current = self._objects.get(name)
            if current and (current.uid == gone.uid or current.resource_version < gone.resource_version):
                self._tombstones[name] = _Tombstone(gone.resource_version, gone.uid)
                self._set(name, None)
                self._notify()

    def mark_unserved(self) -> None:
        """Take in that the cluster does not have the kind."""
        with self._lock:
            for name in list(self._objects):
                self._set(name, None)
            self.is_served = False
            self._notify()

    def mark_stale(self) -> None:
        with self._lock:
            if not self.is_stale:
                self.is_stale = True
                self.interruptions += 1
                self._notify()

    def mark_current(self) -> None:
        self.is_stale = False

    def get(self, key: Key) -> Manifest | None:
        return self._objects.get(name_of(key))

    def covers(self, target: Query | Key) -> bool:
        """Return whether the store has all that it takes to answer the query, or to say if the object exists."""
        if isinstance(self.scope, Key) or self.scope.kind != target.kind:
            return self.scope == target
        labels, fields = (target.labels, target.fields) if isinstance(target, Query) else ("", "")
        scope = self.scope
        return (
            scope.namespace in ("", target.namespace) and scope.labels in ("", labels) and scope.fields in ("", fields)
        )

    def subscribe(self, subscription: Subscription) -> dict[str, Manifest]:
        """Return the objects that the subscription's changes will build on."""
        with self._lock:
            self._subscriptions.append(subscription)
            return dict(self._objects)

    def unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions.remove(subscription)

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscriptions)

    def take_changes(self, subscription: Subscription) -> dict[str, Manifest | None]:
        with self._lock:
            names, subscription.names = subscription.names, set()
            return {name: self._objects.get(name) for name in names}

    def resend(self, subscription: Subscription, name: str) -> None:
        with self._lock:
            subscription.names.add(name)

    def _prepare(self, item: Mapping[str, Any], known: Manifest | None) -> Manifest:
        # The items of a list do not name their kind.
        obj = view_of({**item, "apiVersion": self.query.kind.api_version, "kind": self.query.kind.name})
        if known and is_same_version(known, obj):
            return known
        return self._trimmer.trim(obj, known) if self._trimmer else obj

    def _is_hidden(self, name: str, obj: Manifest) -> bool:
        return name in self._tombstones and self._tombstones[name].hides(obj)

    def _set(self, name: str, obj: Manifest | None) -> None:
        if self._objects.get(name) is obj:
            return
        if obj:
            self._objects[name] = obj
        else:
            del self._objects[name]
        for subscription in self._subscriptions:
            subscription.names.add(name)

    def _notify(self) -> None:
        for subscription in self._subscriptions:
            subscription.on_change()


def is_same_version(one: Manifest | None, other: Manifest | None) -> bool:
    if one is None or other is None:
        return one is other
    return (one.uid, one.resource_version) == (other.uid, other.resource_version)


class Stores:
    """These stores are fed by whoever has made them. What none of them covers has to be read from the API server."""

    def __init__(self, stores: Iterable[Store] = ()) -> None:
        self._stores = tuple(stores)

    def open(self, target: Query | Key) -> Store | None:
        """Return a store that answers for the target and is not stale, if there can be one."""
        store = self.find(target)
        return store if store and not store.is_stale else None

    def prepare(self, targets: Iterable[Query | Key]) -> None:
        """Get ready to open stores for these."""

    def drop_unused(self) -> None:
        """Stop feeding the stores that have no subscriber."""

    def find(self, target: Query | Key) -> Store | None:
        """An object is also found in a store with a selector, which cannot prove that it is absent."""
        stores = self.of_kind(target)
        holders = (store for store in stores if isinstance(target, Key) and store.get(target))
        covering = (store for store in stores if store.covers(target))
        return min([*covering, *holders], key=lambda store: isinstance(store.scope, Key), default=None)

    def of_kind(self, target: Query | Key) -> list[Store]:
        return [store for store in self._stores if store.scope.kind == target.kind]
