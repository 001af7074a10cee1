"""This module starts an informer when a snapshot first needs one, and chooses how much of a kind it holds."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..._common.errors import FORBIDDEN, GONE, AccessDenied, ApiError
from .. import kinds
from ..client import Client
from ..kinds import Key
from ..live_snapshot import PARALLEL_READS, LiveSnapshot
from ..snapshot import Query
from .cache import Cache
from .informer import Informer
from .store import Store, Stores
from .versions import RecentVersions

# Plans ask for these kinds in many ways, so one informer holds each whole. Any other informer is as narrow as its
# query, which keeps other people's Secrets, ConfigMaps, CRDs and Events out, and needs no further permission.
_WHOLE_KINDS = {
    kind.name
    for kind in (
        *(kinds.NODE, kinds.POD, *kinds.WORKLOADS),
        *(kinds.CLUSTER_POLICY, kinds.GPU_CLUSTER, kinds.NVIDIA_DRIVER, kinds.GPU_ROLLOUT),
        *(kinds.RESOURCE_SLICE, kinds.CLAIM, kinds.CLAIM_TEMPLATE, kinds.DEVICE_CLASS, kinds.COMPUTE_DOMAIN),
    )
}
# A permission that was missing is tried again after this time.
_DENIAL_SECONDS = 600
# A store that has just been opened has no subscriber yet.
_UNUSED_GRACE_SECONDS = 600
_POLL_SECONDS = 0.05


class Informers:
    """The caches of several threads share these informers."""

    def __init__(self, client: Client) -> None:
        """The informers' own threads use `client`."""
        self._client = client
        self._versions = RecentVersions()
        self._lock = threading.Lock()
        # Readers take no lock, so this is replaced in one assignment.
        self.by_store: dict[Store, Informer] = {}
        self._starting: set[Store] = set()
        self._denied_until: dict[Query | Key, float] = {}
        self._opened_at: dict[Store, float] = {}
        # This says why something is not watched.
        self.denial: ApiError | None = None

    def new_cache(self, client: Client) -> Cache:
        """Return a cache for one thread, which sends its own requests with `client`."""
        return Cache(_InformedStores(self, client), partial(LiveSnapshot, client))

    def close(self) -> None:
        """Stop all informers. A later snapshot starts them again."""
        self._stop(list(self.by_store))
        self._denied_until, self.denial, self._versions = {}, None, RecentVersions()

    def stop_unused(self) -> None:
        long_ago = time.monotonic() - _UNUSED_GRACE_SECONDS
        old = (store for store in self.by_store if self._opened_at.get(store, 0) < long_ago)
        self._stop([store for store in old if not (store.has_subscribers or store in self._starting)])

    def await_current(self, store: Store, client: Client) -> bool:
        self._opened_at[store] = time.monotonic()
        while store in self._starting:
            client.raise_if_stopped()
            time.sleep(_POLL_SECONDS)
        informer = self.by_store.get(store)
        return informer is not None and informer.await_current(client, self._retry_now)

    def start(self, target: Query | Key, client: Client) -> Store | None:
        """Return a store for the target, which another thread may still be filling, or None if none is permitted."""
        for scope in _scopes_for(target):
            try:
                if time.monotonic() >= self._denied_until.get(scope, 0):
                    return self._start(scope, client)
            except ApiError as error:
                # A list that took too long for its version is left to the live read, which tries it several times.
                if error.status == GONE:
                    return None
                if not isinstance(error, AccessDenied) or error.status != FORBIDDEN:
                    raise
                self._denied_until[scope], self.denial = time.monotonic() + _DENIAL_SECONDS, error
        return None

    def _start(self, scope: Query | Key, client: Client) -> Store:
        with self._lock:
            if existing := next((store for store in self.by_store if store.scope == scope), None):
                return existing
            store = Store(scope)
            informer = Informer(self._client, store, self._versions)
            self._starting.add(store)
            self.by_store = self.by_store | {store: informer}
        try:
            informer.start(client)
        except BaseException:
            self._stop([store])
            raise
        finally:
            self._starting.discard(store)
        return store

    def _stop(self, stores: Iterable[Store]) -> None:
        with self._lock:
            remaining = dict(self.by_store)
            for store in stores:
                self._opened_at.pop(store, None)
                if informer := remaining.pop(store, None):
                    informer.close()
            self.by_store = remaining

    def _retry_now(self) -> None:
        for informer in self.by_store.values():
            informer.retry_now()


class _InformedStores(Stores):
    def __init__(self, informers: Informers, client: Client) -> None:
        self._informers = informers
        self._client = client

    def of_kind(self, target: Query | Key) -> list[Store]:
        return [store for store in self._informers.by_store if store.scope.kind == target.kind]

    def open(self, target: Query | Key) -> Store | None:
        store = self.find(target) or self._informers.start(target, self._client)
        return store if store and self._informers.await_current(store, self._client) else None

    def prepare(self, targets: Iterable[Query | Key]) -> None:
        """The queries come first, since their stores may have the single objects too."""
        wanted = list(targets)
        for sort in (Query, Key):
            if missing := [target for target in wanted if isinstance(target, sort) and not self.find(target)]:
                with ThreadPoolExecutor(PARALLEL_READS) as executor:
                    list(executor.map(partial(self._informers.start, client=self._client), missing))

    def drop_unused(self) -> None:
        self._informers.stop_unused()


def _scopes_for(target: Query | Key) -> list[Query | Key]:
    """Return what an informer for the target could hold, the best first. The others need fewer permissions."""
    narrowest = target._replace(keep=None, metadata_only=False) if isinstance(target, Query) else target
    if target.kind.name not in _WHOLE_KINDS:
        return [narrowest]
    wide: list[Query | Key] = [Query(target.kind), Query(target.kind, target.namespace)]
    # RBAC can grant a single object, but no selector of labels or other fields.
    is_named = isinstance(target, Key) or target.fields.startswith("metadata.name=")
    return list(dict.fromkeys([*wide, narrowest] if is_named else wide))
