"""Wakes a waiting run when something changes in the lists that its last plan read."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._data import Json, checksum, compact, dig
from .._errors import AccessDenied, ApiError
from .._objects import NODE, Key, Manifest, condition_of, uid_of
from .._plan.snapshot import Query
from .client import Client, Stream
from .snapshot import Listing


class Watcher:
    """A watch starts where its list ended and runs on through later passes, so no event is lost."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._news = threading.Event()
        self._watches: dict[Query, _Watch] = {}
        self._is_denied = False

    def follow(self, listings: Mapping[Query, Listing]) -> bool:
        """Whether all of them are being watched."""
        for query, watch in list(self._watches.items()):
            if query not in listings or watch.has_ended:
                self._watches.pop(query).close()
        for query in listings.keys() - self._watches.keys():
            if self._is_denied:
                return False
            selectors = {"labelSelector": query.labels, "fieldSelector": query.fields}
            try:
                stream = self._client.watch(Key(query.kind, query.namespace, ""), listings[query].version, selectors)
            except ApiError as error:
                self._is_denied = isinstance(error, AccessDenied)
                return False
            self._watches[query] = _Watch(query, listings[query], stream, self._news)
        return True

    def forget(self) -> None:
        """Call this before reading, so that whatever comes after the read still counts."""
        self._news.clear()

    def wait(self, seconds: float) -> bool:
        return self._news.wait(seconds)

    def close(self) -> None:
        self.follow({})


class _Watch:
    def __init__(self, query: Query, listing: Listing, stream: Stream, news: threading.Event) -> None:
        self._query, self._stream, self._news = query, stream, news
        nodes = listing.objects.values() if query.kind == NODE else ()
        self._nodes = {uid_of(node): _substance(node) for node in nodes}
        self.has_ended = False
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self.has_ended = True
        self._stream.close()

    def _run(self) -> None:
        with suppress(ApiError):
            for event in self._stream.events():
                if event["type"] == "ERROR":
                    break
                if self._matters(event):
                    self._news.set()
        if not self.has_ended:
            # The next pass lists afresh, and watches from there.
            self.has_ended = True
            self._news.set()

    def _matters(self, event: Json) -> bool:
        obj: Manifest = event["object"]
        if self._query.kind == NODE and event["type"] != "DELETED":
            before, self._nodes[uid_of(obj)] = self._nodes.get(uid_of(obj)), _substance(obj)
            return before != self._nodes[uid_of(obj)]
        return self._query.keep is None or self._query.keep(obj)


def _substance(node: Manifest) -> str:
    """Equal across a heartbeat."""
    parts: dict[str, Any] = {name: dig(node, "metadata", name) for name in ("labels", "annotations")}
    return checksum(compact(**parts, spec=node.get("spec"), ready=condition_of(node, "Ready").get("status")))
