"""This module feeds one store by a list and a watch, after the rules of client-go's reflector.

A watch starts where the list ended, and is reopened from the last event or bookmark. Only when the server no longer
has that version is the kind listed again. Every failure is followed by an exponential backoff with jitter.
"""

from __future__ import annotations

import math
import random
import threading
import time
from collections.abc import Callable, Iterator

from ..._common.data import Json, dig
from ..._common.errors import GONE, NOT_FOUND, AccessDenied, ApiError
from ..._common.garbage_collector import garbage_collector_paused
from ..client import Client, WatchStream
from ..kinds import CRD, Key
from ..live_snapshot import fetch, list_pages
from ..objects import Manifest
from .store import Store, query_for
from .versions import RecentVersions

_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 15.0
# A watch that has lasted this long shows that the server is well again.
_HEALTHY_SECONDS = 30
# A watch is not reopened sooner than this, so that one which keeps ending at once does not cause a busy loop.
_MIN_WATCH_SECONDS = 1.0
# The server accepts a watch from a version that it no longer has, and says so only in the first event.
_RESUME_SECONDS = 0.5
# A reader waits this long for a watch before it asks whether the server is up.
_PING_AFTER_SECONDS = 1.0
# While a reader waits for a server that is up, the backoff lasts no longer than this.
_RETRY_SECONDS = 3.0
# A server that has just started answers other requests long before it has filled its cache for watches.
GIVE_UP_SECONDS = 60
# What a page has needed is not all returned to the system, and no other thread runs while one is parsed.
_PAGE_SIZE = 200
# A server answers a watch with these while it fills its own cache, and a watch may begin too late for its version.
_TRANSIENT_STATUSES = (GONE, 429, 503)
_POLL_SECONDS = 0.02
# A new CRD is established a moment before every API server serves its kind.
_NEW_KIND_DELAYS = (0, 0.2, 2)


class Informer:
    def __init__(self, client: Client, store: Store, versions: RecentVersions) -> None:
        """The informer's thread uses `client`. A method that takes another runs in its caller's thread."""
        self.store = store
        self._client = client
        self._versions = versions
        self._crd = Key(CRD, "", store.scope.kind.crd_name)
        self._stream: WatchStream | None = None
        self._opened_at = 0.0
        self._needs_list = True
        self._is_listing = False
        # The store can be trusted from this time on.
        self._current_at = math.inf
        # The server has been up since this time, and no watch has worked.
        self._failing_since = math.inf
        self._is_given_up = False
        self._backoff = _FIRST_BACKOFF_SECONDS
        self._wakeup = threading.Event()
        self._is_closed = False

    def start(self, client: Client) -> None:
        """Raise ApiError if the objects cannot be read, or may not be watched."""
        try:
            self._connect(client)
        except ApiError as error:
            if self._needs_list or isinstance(error, AccessDenied):
                raise
            self._is_given_up = error.status not in _TRANSIENT_STATUSES
        threading.Thread(target=self._run, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._wakeup.set()
        self.store.mark_stale()
        self._close_stream()

    def retry_now(self) -> None:
        """A reader is waiting, and has found the server to be up."""
        if self.store.is_stale:
            self._failing_since = min(self._failing_since, time.monotonic())
            self._wakeup.set()

    @property
    def is_current(self) -> bool:
        return time.monotonic() >= self._current_at

    def await_current(self, client: Client, on_reachable: Callable[[], None]) -> bool:
        """Return False if the server is up and still cannot be watched. Raise ApiError if it is down."""
        ping_at = time.monotonic() + _PING_AFTER_SECONDS
        while not (self.is_current or self._is_given_up or self._is_closed):
            client.raise_if_stopped()
            if time.monotonic() >= ping_at:
                # An outage does not count against the watch.
                failing_since, self._failing_since = self._failing_since, math.inf
                client.ping()
                if self.store.is_stale:
                    self._failing_since = failing_since + time.monotonic() - ping_at
                on_reachable()
                is_overdue = time.monotonic() - self._failing_since >= GIVE_UP_SECONDS
                self._is_given_up = is_overdue and self.store.is_stale and not self._is_listing
                ping_at = time.monotonic() + _RETRY_SECONDS
            time.sleep(_POLL_SECONDS)
        return self.is_current and not self._is_closed

    def _run(self) -> None:
        while not self._is_closed:
            started_at = time.monotonic()
            try:
                self._follow(self._stream or self._reconnect())
            except Exception as error:  # noqa: BLE001
                # A reader that finds the store stale asks the server itself, and reports the cause.
                self._recover(error, was_healthy=time.monotonic() - started_at > _HEALTHY_SECONDS)
        self._close_stream()

    def _recover(self, error: Exception, *, was_healthy: bool) -> None:
        self._current_at = math.inf
        self._close_stream()
        self.store.mark_stale()
        is_resumable = isinstance(error, ApiError) and error.status not in (GONE, NOT_FOUND)
        if not is_resumable:
            self._needs_list = True
            self._versions.forget(self.store.scope.kind if self.store.is_served else CRD, self.store.version)
        if was_healthy:
            self._backoff, self._failing_since = _FIRST_BACKOFF_SECONDS, math.inf
        delay, self._backoff = self._backoff * random.uniform(1, 2), min(self._backoff * 2, _MAX_BACKOFF_SECONDS)
        if not self._is_closed:
            self._wakeup.wait(delay)
        self._wakeup.clear()

    def _reconnect(self) -> WatchStream:
        kind = self.store.scope.kind
        # An upgrade of the cluster brings a built-in kind, and no CRD tells of that.
        if not (self._needs_list or self.store.is_served) and kind.group.endswith(".k8s.io"):
            self._needs_list = self._client.find_kind(kind.api_version, kind.name) is not None
        self._is_listing = self._needs_list
        try:
            if self._needs_list:
                self._client.await_ready()
            return self._connect(self._client)
        finally:
            self._is_listing = False

    def _connect(self, client: Client) -> WatchStream:
        store = self.store
        is_resuming = store.is_stale and not self._needs_list
        if self._needs_list:
            self._list(client)
            if not store.is_served:
                self._look_for_crd(client)
            self._needs_list = False
        # A kind that the cluster lacks cannot be watched, but the arrival of its CRD can.
        query = store.query if store.is_served else query_for(self._crd)
        selectors = {"labelSelector": query.labels, "fieldSelector": query.fields}
        self._opened_at = time.monotonic()
        self._stream = stream = client.watch(Key(query.kind, query.namespace, ""), store.version, selectors)
        self._current_at = time.monotonic() + (_RESUME_SECONDS if is_resuming else 0)
        store.mark_current()
        return stream

    def _list(self, client: Client) -> None:
        scope = self.store.scope
        try:
            with garbage_collector_paused():
                self.store.replace(
                    self._get(client, scope) if isinstance(scope, Key) else list_pages(client, scope, _PAGE_SIZE)
                )
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            self.store.mark_unserved()

    def _get(self, client: Client, key: Key) -> Iterator[Json]:
        """Yield a single object as the page of a list."""
        version = self._versions.for_watch_of(client, key)
        obj = fetch(client, key)
        yield {"metadata": {"resourceVersion": version}, "items": [obj] if obj else []}

    def _look_for_crd(self, client: Client) -> None:
        """The CRD may have come since the list."""
        self.store.version = self._versions.for_watch_of(client, self._crd)
        if crd := fetch(client, self._crd):
            self._list_if_served_by(client, crd)

    def _list_if_served_by(self, client: Client, crd: Manifest) -> None:
        version = self.store.query.kind.api_version.rpartition("/")[2]
        has_version = any(entry["name"] == version and entry["served"] for entry in crd["spec"]["versions"])
        if has_version and crd.condition("Established").is_true and not crd.is_terminating:
            for delay in _NEW_KIND_DELAYS:
                time.sleep(delay)
                self._list(client)
                if self.store.is_served:
                    return

    def _follow(self, stream: WatchStream) -> None:
        """Read the stream until it has to be reopened. Raise ApiError if it breaks."""
        is_served = self.store.is_served
        for event in () if self._is_closed else stream.events():
            if event["type"] == "ERROR":
                raise _watch_error(event["object"])
            self._is_given_up, self._failing_since = False, math.inf
            if is_served:
                self.store.apply(event)
                continue
            crd = Manifest(event["object"])
            if event["type"] in ("ADDED", "MODIFIED"):
                self._list_if_served_by(self._client, crd)
            if self.store.is_served:
                break
            self.store.version = crd.resource_version
        else:
            if time.monotonic() - self._opened_at < _MIN_WATCH_SECONDS:
                raise ApiError("The server has ended a watch at once.")
        self._current_at, self._is_given_up, self._failing_since = math.inf, False, math.inf
        self._close_stream()

    def _close_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()


def _watch_error(status: Json) -> ApiError:
    """A version that the server has not reached, as after a restore of etcd, is as useless as one that it has lost."""
    is_too_large = any(
        cause.get("reason") == "ResourceVersionTooLarge" for cause in dig(status, "details", "causes") or ()
    )
    return ApiError(str(status.get("message")), GONE if is_too_large else status.get("code", 0))
