"""This module keeps the result of each query up to date, one changed object at a time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

from ..objects import Manifest
from ..snapshot import Query
from ..views import Pod
from .filters import Filter, bound_node
from .relevance import differs_only_in_status, is_relevant
from .store import Store, Subscription, is_same_version, name_of

# A filter that is made anew for each plan never compares equal, so only so many of one query are kept.
_MAX_FILTERS = 16


class View:
    """A view is the result of one query. What it has returned never changes, and is returned again while it holds."""

    def __init__(self, query: Query, query_filter: Filter, candidates: Iterable[tuple[str, Manifest]]) -> None:
        self.query = query
        self.filter = query_filter
        matches = {name: obj for name, obj in candidates if query_filter.matches(obj)}
        self._names = sorted(matches)
        self._objects = [matches[name] for name in self._names]
        self._result: list[Manifest] = []
        self._is_result_outdated = True
        self._index: _PodsByNode | None = None
        # This counts the changes that may change a plan.
        self.revision = 0
        self.used_at = 0.0

    @property
    def result(self) -> list[Manifest]:
        if self._is_result_outdated and self._result != self._objects:
            self._result = self._objects.copy()
        self._is_result_outdated = False
        return self._result

    @property
    def pods_by_node(self) -> Mapping[str, Sequence[Pod]]:
        self._index = self._index or _PodsByNode(cast("list[Pod]", self._objects))
        return self._index.result

    def update(self, name: str, obj: Manifest | None, is_relevant_change: Callable[..., bool]) -> None:
        position = bisect_left(self._names, name)
        old = self._objects[position] if self._names[position : position + 1] == [name] else None
        new = obj if obj and self.filter.matches(obj) else None
        if old is new:
            return
        replaced = slice(position, position + 1 if old else position)
        self._names[replaced], self._objects[replaced] = ([name], [new]) if new else ([], [])
        self._is_result_outdated = True
        if self._index:
            self._index.update(cast("Pod | None", old), cast("Pod | None", new))
        if is_relevant_change(old, new, metadata_only=self.query.metadata_only):
            self.revision += 1


class _PodsByNode:
    def __init__(self, pods: Iterable[Pod]) -> None:
        self._pods: dict[str, list[Pod]] = {}
        for pod in pods:
            self._pods.setdefault(pod.node_name, []).append(pod)
        self._result: dict[str, tuple[Pod, ...]] = {}
        self._changed_nodes = set(self._pods)

    @property
    def result(self) -> Mapping[str, Sequence[Pod]]:
        current = {node: tuple(self._pods[node]) for node in sorted(self._changed_nodes)}
        self._changed_nodes = set()
        if changed := {node: pods for node, pods in current.items() if pods != self._result.get(node, ())}:
            self._result = self._result | changed
        for node in (node for node, pods in current.items() if not pods):
            del self._pods[node]
            if node in changed:
                del self._result[node]
        return self._result

    def update(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            pods = self._pods[old.node_name]
            del pods[bisect_left(pods, name_of(old), key=name_of)]
        if new:
            pods = self._pods.setdefault(new.node_name, [])
            pods.insert(bisect_left(pods, name_of(new), key=name_of), new)
        self._changed_nodes.update(pod.node_name for pod in (old, new) if pod)


class Replica:
    """A replica is one thread's copy of a store, with its views. It changes only when that thread says so."""

    def __init__(self, store: Store, on_change: Callable[[], None]) -> None:
        self.store = store
        self._subscription = Subscription(on_change)
        self.objects = store.subscribe(self._subscription)
        self.is_served = store.is_served
        self.used_at = 0.0
        # The key is the node that a view is limited to, or None.
        self._views: dict[str | None, dict[Query, View]] = {}
        self._views_by_query: dict[Query, View] = {}
        self._names_by_node: dict[str, list[str]] | None = None
        self._own_statuses: dict[str, Manifest] = {}

    def close(self) -> None:
        self.store.unsubscribe(self._subscription)

    def advance(self) -> None:
        """Take in all that the store has learnt."""
        self.is_served = self.store.is_served
        for name, obj in self.store.take_changes(self._subscription).items():
            self._update(name, obj)

    def set(self, name: str, obj: Manifest | None) -> None:
        """Take in one answer of the API server and nothing else, although the store may know more."""
        if not is_same_version(self.objects.get(name), obj):
            self._update(name, obj)
            self.store.resend(self._subscription, name)

    def ignore_own_status(self, written: Manifest) -> None:
        self._own_statuses[name_of(written)] = written

    def is_relevant_change(self, old: Manifest | None, new: Manifest | None, *, metadata_only: bool = False) -> bool:
        """Return whether the change is a reason to plan again."""
        if old is new or old is None or new is None:
            return old is not new
        if self._own_statuses and is_same_version(new, self._own_statuses.get(name_of(new))):
            # Somebody's edit may have come just before our write.
            return not differs_only_in_status(old, new)
        return is_relevant(old, new, metadata_only=metadata_only)

    def view(self, query: Query) -> View:
        if query not in self._views_by_query:
            query_filter = Filter(query)
            view = View(query, query_filter, self._candidates(query_filter.node_name))
            views = self._views.setdefault(query_filter.node_name, {})
            variants = [other for other in views.values() if other.query._replace(keep=query.keep) == query]
            if len(variants) >= _MAX_FILTERS:
                self._drop(min(variants, key=lambda other: other.used_at))
            views[query] = self._views_by_query[query] = view
        return self._views_by_query[query]

    def maintains(self, view: View) -> bool:
        return self._views_by_query.get(view.query) is view

    def drop_views(self, unused_since: float) -> None:
        for view in [view for view in self._views_by_query.values() if view.used_at < unused_since]:
            self._drop(view)
        self._views = {node: views for node, views in self._views.items() if views}

    def _drop(self, view: View) -> None:
        del self._views[view.filter.node_name][view.query], self._views_by_query[view.query]

    def _candidates(self, node_name: str | None) -> Iterable[tuple[str, Manifest]]:
        if node_name is None:
            return self.objects.items()
        if self._names_by_node is None:
            self._names_by_node = {}
            for name, obj in self.objects.items():
                self._names_by_node.setdefault(bound_node(obj), []).append(name)
        return ((name, self.objects[name]) for name in self._names_by_node.get(node_name, ()))

    def _update(self, name: str, new: Manifest | None) -> None:
        old = self.objects.get(name)
        if old is new:
            return
        if new:
            self.objects[name] = new
        else:
            del self.objects[name]
            self._own_statuses.pop(name, None)
        old_node, new_node = (bound_node(obj) if obj else None for obj in (old, new))
        self._move(name, old_node, new_node)
        for node in {None, old_node, new_node}:
            for view in list(self._views.get(node, {}).values()):
                try:
                    view.update(name, new, self.is_relevant_change)
                except Exception:  # noqa: BLE001
                    # A planner's filter has failed. It fails again where the planner asks, and is reported there.
                    self._drop(view)

    def _move(self, name: str, old_node: str | None, new_node: str | None) -> None:
        index = self._names_by_node
        if index is None or old_node == new_node:
            return
        if old_node is not None:
            index[old_node].remove(name)
            if not index[old_node]:
                del index[old_node]
        if new_node is not None:
            index.setdefault(new_node, []).append(name)
