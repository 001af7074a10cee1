"""This module defines CachedSnapshot, which answers from a cache, and knows whether its answers still hold."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from ..._common.errors import AccessDenied
from ..kinds import Key, Kind
from ..objects import Manifest
from ..snapshot import NODES, Query, Snapshot
from ..views import Node, Pod
from .replica import Replica, View
from .store import Stores, name_of

_TargetT = TypeVar("_TargetT", Query, Key)
_AnswerT = TypeVar("_AnswerT")


class _Listed(NamedTuple):
    replica: Replica
    interruptions: int
    view: View
    revision: int
    is_served: bool
    objects: list[Manifest]

    def has_changed(self) -> bool:
        replica = self.replica
        is_same_view = replica.maintains(self.view) and self.view.revision == self.revision
        return not is_same_view or self.is_served != _serves(replica)


class _Got(NamedTuple):
    replica: Replica
    interruptions: int
    name: str
    obj: Manifest | None

    def has_changed(self) -> bool:
        return self.replica.is_relevant_change(self.obj, self.replica.objects.get(self.name))


def _serves(replica: Replica) -> bool:
    """Our first object of a new kind may be stored before the kind has been listed."""
    return replica.is_served or bool(replica.objects)


class CachedSnapshot(Snapshot):
    """What the cache cannot watch is read from the API server, as are dry runs and logs."""

    is_from_cache = True

    def __init__(
        self,
        stores: Stores,
        replica_for: Callable[[Query | Key], Replica | None],
        live: Snapshot,
        memory: dict[Any, Any],
        now: float,
        confirmed: Sequence[Sequence[Query | Key]] = (),
    ) -> None:
        self._stores = stores
        self._replica_for = replica_for
        self._live = live
        self.memory = memory
        self._now = now
        # These groups were read from the API server just now, one after the other, and the snapshot shows that.
        self.confirmed = confirmed
        self._listed: dict[Query, _Listed] = {}
        self._got: dict[Key, _Got] = {}
        self._indexes: dict[Query, Mapping[str, Sequence[Pod]]] = {}
        self._uncached: set[Query | Key] = set()
        self._denied: set[Query | Key] = set()

    @property
    def unwatched(self) -> set[Query | Key]:
        """No event tells when these change. What may not even be read is not worth polling."""
        return self._uncached - self._denied

    def changed_kinds(self, now: float) -> set[Kind]:
        """Return the kinds of the answers that no longer hold. Asking keeps what they come from in the cache."""
        changed = set()
        for listed in self._listed.values():
            listed.view.used_at = now
        answers: Iterable[_Listed | _Got] = (*self._listed.values(), *self._got.values())
        for answer in answers:
            replica = answer.replica
            replica.used_at = now
            if replica.store.interruptions != answer.interruptions or answer.has_changed():
                changed.add(replica.store.scope.kind)
        return changed

    def prefetch(self, queries: Iterable[Query | Key]) -> None:
        self._live.prefetch(self.watch(queries))

    def watch(self, queries: Iterable[Query | Key]) -> builtins.list[Query | Key]:
        """Read these from the cache, and return those that it cannot have."""
        targets = builtins.list(queries)
        self._stores.prepare(target for target in targets if target not in self._uncached)
        return [target for target in targets if not self.is_cached(target)]

    def is_cached(self, target: Query | Key) -> bool:
        """Read the target from the cache if that is possible, and return whether it was."""
        if target in self._listed or target in self._got:
            return True
        replica = None if target in self._uncached else self._replica_for(target)
        if replica is None:
            self._uncached.add(target)
        elif isinstance(target, Key):
            name = name_of(target)
            self._got[target] = _Got(replica, replica.store.interruptions, name, replica.objects.get(name))
        else:
            view = replica.view(target)
            view.used_at = self._now
            interruptions = replica.store.interruptions
            self._listed[target] = _Listed(replica, interruptions, view, view.revision, _serves(replica), view.result)
        return replica is not None

    def has_listed(self, query: Query) -> bool:
        return query in self._listed or self._live.has_listed(query)

    def serves(self, query: Query) -> bool:
        return self._listed[query].is_served if self.is_cached(query) else self._read_live(self._live.serves, query)

    def get(self, key: Key) -> Manifest | None:
        return self._got[key].obj if self.is_cached(key) else self._read_live(self._live.get, key)

    def list(self, query: Query) -> builtins.list[Manifest]:
        return self._listed[query].objects if self.is_cached(query) else self._read_live(self._live.list, query)

    def nodes(self, query: Query = NODES) -> builtins.list[Node]:
        return cast("builtins.list[Node]", self.list(query))

    def pods(self, query: Query) -> builtins.list[Pod]:
        return cast("builtins.list[Pod]", self.list(query))

    def pods_by_node(self, query: Query) -> Mapping[str, Sequence[Pod]]:
        if query not in self._indexes:
            listed = self._listed[query] if self.is_cached(query) else None
            if listed and listed.view.result is listed.objects:
                self._indexes[query] = listed.view.pods_by_node
            else:
                self._indexes[query] = super().pods_by_node(query)
        return self._indexes[query]

    def dry_run_apply(self, desired: Manifest) -> Manifest:
        return self._live.dry_run_apply(desired)

    def dry_run_create(self, obj: Manifest) -> None:
        self._live.dry_run_create(obj)

    def log_of(self, pod: Key, container: str, lines: int) -> str:
        return self._live.log_of(pod, container, lines)

    def _read_live(self, read: Callable[[_TargetT], _AnswerT], target: _TargetT) -> _AnswerT:
        try:
            return read(target)
        except AccessDenied:
            self._denied.add(target)
            raise
