"""This module watches what a plan has read, and wakes a waiting task when any of it changes."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._common.data import Json, checksum, compact, dig
from .._common.errors import AccessDenied
from .client import Client, WatchStream
from .kinds import CRD, Key
from .live_snapshot import LiveSnapshot
from .objects import Manifest
from .snapshot import Query
from .views import Node, view_of

# A watch is not reopened sooner than this, so that one which keeps ending at once does not cause a busy loop.
_MIN_WATCH_SECONDS = 1.0


class _Baseline(NamedTuple):
    """A baseline is what a snapshot read for one query or key. Only later events count as changes."""

    # For a single object, this is its own version, or 0 if it did not exist.
    resource_version: int
    objects: Iterable[Manifest]


class _Event(NamedTuple):
    uid: str
    resource_version: int


class Watcher:
    """A watcher keeps one watch open for each query or key that the last reconcile read.

    A watch starts where its list ended and stays open across reconciles, so no event is lost. An event counts only if
    it is later than what was read. A reconcile reads again after it writes, so its own writes do not count.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = threading.Condition()
        self._watches: dict[Query | Key, _Watch] = {}
        self._own_writes: set[_Event] = set()

    def follow(self, snapshots: Sequence[LiveSnapshot]) -> None:
        """Watch exactly what these snapshots have read. Raise ApiError if any of it cannot be watched."""
        baselines = _baselines_of(snapshots)
        for target, watch in list(self._watches.items()):
            if target not in baselines or watch.has_ended:
                self._watches.pop(target).close()
            else:
                watch.baseline_version = baselines[target].resource_version
        denial = None
        for target in baselines.keys() - self._watches.keys():
            try:
                self._watches[target] = _Watch(self._client, target, baselines[target], self._changed)
            except AccessDenied as error:
                # One missing permission does not keep the other watches from starting.
                denial = error
        if denial:
            raise denial

    def clear_events(self) -> None:
        """Forget the events so far. Call this before reading, so that whatever comes after the read still counts."""
        with self._changed:
            for watch in self._watches.values():
                watch.events.clear()
            self._own_writes.clear()

    def ignore_own_write(self, written: Manifest) -> None:
        """Ignore the event of a write after which the cluster is not read again."""
        self._own_writes.add(_Event(written.uid, written.resource_version))

    def wait(self, seconds: float) -> bool:
        """Wait at most this long for a change, or for a watch to end. Return whether either happened."""
        with self._changed:
            return self._changed.wait_for(self._has_changes, seconds)

    def debounce(self, quiet_seconds: float, max_seconds: float) -> None:
        """Wait until no event has come for `quiet_seconds`, or until `max_seconds` have passed."""
        deadline = time.monotonic() + max_seconds
        with self._changed:
            while time.monotonic() < deadline and self._changed.wait(quiet_seconds):
                pass

    def close(self) -> None:
        self.follow([])

    def _has_changes(self) -> bool:
        for watch in self._watches.values():
            new_events = (event for event in watch.events if event.resource_version > watch.baseline_version)
            if watch.has_ended or any(event not in self._own_writes for event in new_events):
                return True
        return False


def _baselines_of(snapshots: Sequence[LiveSnapshot]) -> dict[Query | Key, _Baseline]:
    """Return what to watch. If several snapshots have read the same thing, the first one is the baseline."""
    baselines: dict[Query | Key, _Baseline] = {}
    missing_crds: dict[Query | Key, _Baseline] = {}
    for snapshot in snapshots:
        for key, obj in snapshot.fetched.items():
            baselines.setdefault(key, _Baseline(obj.resource_version, [obj]) if obj else _Baseline(0, []))
        for query, listing in snapshot.listings.items():
            if listing:
                baselines.setdefault(query, _Baseline(listing.version, listing.objects.values()))
            else:
                # A kind that the cluster lacks cannot be watched, but the arrival of its CRD can.
                missing_crds[Key(CRD, "", query.kind.crd_name)] = _Baseline(0, [])
    return missing_crds | baselines


class _Watch:
    """A watch collects the events of one query or key in a thread of its own, and notifies `changed` of each."""

    def __init__(self, client: Client, target: Query | Key, baseline: _Baseline, changed: threading.Condition) -> None:
        self._client = client
        self._changed = changed
        self.baseline_version = baseline.resource_version
        self.has_ended = False
        self.events: list[_Event] = []
        if isinstance(target, Key):
            self._query = Query(target.kind, target.namespace, fields=f"metadata.name={target.name}")
        else:
            self._query = target
        self._key = Key(target.kind, target.namespace, "")
        self._selectors: Mapping[str, str] = {"labelSelector": self._query.labels, "fieldSelector": self._query.fields}
        self._node_checksums = {
            node.uid: self._node_checksum(node) for node in baseline.objects if isinstance(node, Node)
        }
        self._last_version = self._list_single_object() if isinstance(target, Key) else baseline.resource_version
        self._stream = self._open_stream()
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self.has_ended = True
        self._stream.close()

    def _list_single_object(self) -> int:
        """Record what has happened to the object since it was read, and return a version to watch from.

        An object's own version may be too old to watch from, and a missing object has none.
        """
        page = self._client.call("list", self._key, params=self._selectors, retries=False)
        version = Manifest(page).resource_version
        for item in page["items"]:
            self._record_event(item, is_deleted=False)
        was_deleted = self.baseline_version and not page["items"]
        if was_deleted:
            self.events.append(_Event("", version))
        return version

    def _open_stream(self) -> WatchStream:
        return self._client.watch(self._key, self._last_version, self._selectors)

    def _run(self) -> None:
        # After 410 Gone, a lost connection or a failed login, the next reconcile lists again and reports any error.
        with suppress(Exception):
            while self._read_stream() and not self.has_ended:
                self._stream = self._open_stream()
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def _read_stream(self) -> bool:
        """Read events until the stream ends. Return True if it only timed out, and so can be reopened."""
        started_at = time.monotonic()
        try:
            for event in self._stream.events():
                if event["type"] == "ERROR" or self.has_ended:
                    return False
                self._last_version = Manifest(event["object"]).resource_version
                if event["type"] != "BOOKMARK":
                    self._record_event(event["object"], is_deleted=event["type"] == "DELETED")
            return True
        finally:
            time.sleep(max(started_at + _MIN_WATCH_SECONDS - time.monotonic(), 0))

    def _record_event(self, item: Json, *, is_deleted: bool) -> None:
        # The items of a list, unlike those of a watch, do not name their kind.
        obj = view_of({**item, "kind": self._query.kind.name})
        if isinstance(obj, Node):
            is_relevant = self._update_node_checksum(obj, is_deleted=is_deleted)
        else:
            is_relevant = self._query.keep is None or self._query.keep(obj)
        if is_relevant:
            with self._changed:
                self.events.append(_Event(obj.uid, obj.resource_version))
                self._changed.notify_all()

    def _update_node_checksum(self, node: Node, *, is_deleted: bool) -> bool:
        """Store the node's new checksum, and return whether it differs from the last one."""
        previous = self._node_checksums.pop(node.uid, None)
        if not is_deleted:
            self._node_checksums[node.uid] = self._node_checksum(node)
        return previous != self._node_checksums.get(node.uid)

    def _node_checksum(self, node: Node) -> str:
        """Return a checksum that a heartbeat does not change. It covers only fields that the query's list has."""
        ready = node.condition("Ready")
        fields = compact(
            labels=node.labels,
            annotations=node.annotations,
            spec=node.is_cordoned if self._query.metadata_only else node.get("spec"),
            # A Table shows both False and Unknown as NotReady, so the checksum does not tell them apart either.
            has_ready_condition=bool(ready.status),
            is_ready=ready.is_true,
            runtime=node.container_runtime_version,
            resources=None if self._query.metadata_only else [node.capacity, node.allocatable],
            conditions=None if self._query.metadata_only else _conditions_without_heartbeats(node),
        )
        return checksum(fields)


def _conditions_without_heartbeats(node: Node) -> Json:
    """Health monitors report a GPU's faults in conditions of their own."""
    conditions = dig(node, "status", "conditions") or []
    return {entry["type"]: [entry.get(part) for part in ("status", "reason", "message")] for entry in conditions}
