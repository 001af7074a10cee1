"""Tells a waiting run when something that it has read is no longer so."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._common.data import Json, checksum, compact, dig
from .._common.errors import AccessDenied
from .client import Client, Stream
from .kinds import CRD, Key
from .live_snapshot import LiveSnapshot
from .objects import Manifest
from .snapshot import Query
from .views import Node, view_of

# A watch that keeps ending at once must not make a run spin.
_SHORTEST_LIFE = 1.0


class _Reading(NamedTuple):
    """The oldest answer to a question. For a single object, the version is its own, or 0 if there was none."""

    version: int
    objects: Iterable[Manifest]


class Watcher:
    """A watch starts where its list ended and runs on through later passes, so no event is lost.

    An event is news only if it is later than what was read. A pass reads again after it writes, so its own writes
    are none.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._changed = threading.Condition()
        self._watches: dict[Query | Key, _Watch] = {}
        self._own: set[tuple[str, int]] = set()

    def follow(self, snapshots: Sequence[LiveSnapshot]) -> None:
        """Watches what these have read, and nothing else. Raises ApiError if a part of that cannot be watched."""
        readings = _readings(snapshots)
        for question, watch in list(self._watches.items()):
            if question not in readings or watch.has_ended:
                self._watches.pop(question).close()
            else:
                watch.read = readings[question].version
        refusal = None
        for question in readings.keys() - self._watches.keys():
            try:
                self._watches[question] = _Watch(self._client, question, readings[question], self._changed)
            except AccessDenied as error:
                refusal = error
        if refusal:
            raise refusal

    def clear_events(self) -> None:
        """Call this before reading, so that whatever comes after the read still counts."""
        with self._changed:
            for watch in self._watches.values():
                watch.events.clear()
            self._own.clear()

    def ignore_own_write(self, written: Manifest) -> None:
        """For a write that no read follows."""
        self._own.add((written.uid, written.resource_version))

    def wait(self, seconds: float) -> bool:
        """Whether there is news by then."""
        with self._changed:
            return self._changed.wait_for(self._has_news, seconds)

    def debounce(self, calm: float, longest: float) -> None:
        """Until no event has come for `calm` seconds."""
        end = time.monotonic() + longest
        with self._changed:
            while time.monotonic() < end and self._changed.wait(calm):
                pass

    def close(self) -> None:
        self.follow([])

    def _has_news(self) -> bool:
        return any(
            watch.has_ended or any(one[1] > watch.read and one not in self._own for one in watch.events)
            for watch in self._watches.values()
        )


def _readings(snapshots: Sequence[LiveSnapshot]) -> dict[Query | Key, _Reading]:
    readings: dict[Query | Key, _Reading] = {}
    for snapshot in snapshots:
        for key, obj in snapshot.fetched.items():
            readings.setdefault(key, _Reading(obj.resource_version if obj else 0, [obj] if obj else []))
        for query, listing in snapshot.listings.items():
            if listing:
                readings.setdefault(query, _Reading(listing.version, listing.objects.values()))
    # The kinds that the cluster lacks come with their CRDs.
    lacking = (query.kind for one in snapshots for query, listing in one.listings.items() if listing is None)
    return {Key(CRD, "", kind.crd_name): _Reading(0, []) for kind in lacking} | readings


class _Watch:
    def __init__(self, client: Client, question: Query | Key, reading: _Reading, changed: threading.Condition) -> None:
        self._client, self._changed = client, changed
        self.read, self.has_ended = reading.version, False
        # The UID and version of each change that matters.
        self.events: list[tuple[str, int]] = []
        if isinstance(question, Key):
            self._query = Query(question.kind, question.namespace, fields=f"metadata.name={question.name}")
        else:
            self._query = question
        self._key = Key(question.kind, question.namespace, "")
        self._selectors: Mapping[str, str] = {"labelSelector": self._query.labels, "fieldSelector": self._query.fields}
        self._nodes = {node.uid: self._substance(node) for node in reading.objects if isinstance(node, Node)}
        self._version = self._catch_up() if isinstance(question, Key) else reading.version
        self._stream = self._open()
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self.has_ended = True
        self._stream.close()

    def _catch_up(self) -> int:
        """A single object's own version is too old to watch from, and a missing one has none."""
        page = self._client.call("list", self._key, params=self._selectors, retries=False)
        version = Manifest(page).resource_version
        for obj in page["items"]:
            self._note({"type": "MODIFIED", "object": obj})
        if self.read and not page["items"]:
            self.events.append(("", version))
        return version

    def _open(self) -> Stream:
        return self._client.watch(self._key, self._version, self._selectors)

    def _run(self) -> None:
        with suppress(Exception):
            while self._lasts() and not self.has_ended:
                self._stream = self._open()
        # 410 Gone, a lost connection or a failed login. The next pass lists afresh, and reports what is still wrong.
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()

    def _lasts(self) -> bool:
        """Reads the stream. True if the server has only ended it because its time was up."""
        began = time.monotonic()
        try:
            for event in self._stream.events():
                if event["type"] == "ERROR" or self.has_ended:
                    return False
                self._version = Manifest(event["object"]).resource_version
                if event["type"] != "BOOKMARK":
                    self._note(event)
            return True
        finally:
            time.sleep(max(began + _SHORTEST_LIFE - time.monotonic(), 0))

    def _note(self, event: Json) -> None:
        # The items of a list, unlike those of a watch, do not name their kind.
        obj = view_of({**event["object"], "kind": self._query.kind.name})
        if self._matters(obj, is_deleted=event["type"] == "DELETED"):
            with self._changed:
                self.events.append((obj.uid, obj.resource_version))
                self._changed.notify_all()

    def _matters(self, obj: Manifest, *, is_deleted: bool) -> bool:
        if not isinstance(obj, Node):
            return self._query.keep is None or self._query.keep(obj)
        before = self._nodes.pop(obj.uid, None)
        if not is_deleted:
            self._nodes[obj.uid] = self._substance(obj)
        return before != self._nodes.get(obj.uid)

    def _substance(self, node: Node) -> str:
        """Equal across a heartbeat. It has only what the list had, which for a brief one is little."""
        parts: dict[str, Any] = {name: dig(node, "metadata", name) for name in ("labels", "annotations")}
        spec = dig(node, "spec", "unschedulable") if self._query.metadata_only else node.get("spec")
        ready = node.condition("Ready").get("status")
        runtime = dig(node, "status", "nodeInfo", "containerRuntimeVersion")
        return checksum(compact(**parts, spec=spec, ready=ready and [ready == "True"], runtime=runtime))
