"""Reads a snapshot from the API server: one paged list for each question, asked once."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from .._common.data import Json, compact
from .._common.errors import GONE, NOT_FOUND, ApiError
from .client import JSON, Client
from .kinds import Key
from .objects import Manifest
from .snapshot import Query, Snapshot
from .trim import Trimmer
from .views import view_of
from .writes import server_side_apply

PAGE_SIZE = 500
_LIST_ATTEMPTS = 3
# Each further connection costs a TLS handshake, which is more work than a list.
_PARALLEL_READS = 4
# A table has the metadata, and in its cells the little of a node's status that a plan needs.
_TABLE = f"{JSON};as=Table;v=v1;g=meta.k8s.io"
_METADATA = f"{JSON};as=PartialObjectMetadata;v=v1;g=meta.k8s.io"


class Listing(NamedTuple):
    # By namespace and name.
    objects: dict[tuple[str, str], Manifest]
    version: int


class LiveSnapshot(Snapshot):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lists: dict[Query, Listing | None] = {}
        self._singles: dict[Key, Manifest | None] = {}
        self._fetched: list[Key] = []

    @property
    def listings(self) -> Mapping[Query, Listing | None]:
        """None for a kind that the cluster does not have."""
        return self._lists

    @property
    def fetched(self) -> dict[Key, Manifest | None]:
        """The objects that were read one by one."""
        return {key: self._singles[key] for key in self._fetched}

    def already_listed(self, *queries: Query) -> list[Manifest]:
        """The objects of those queries that a plan has read. It sends no request."""
        return [obj for listing in map(self._lists.get, queries) if listing for obj in listing.objects.values()]

    def prefetch(self, questions: Iterable[Query | Key]) -> None:
        unread = [one for one in dict.fromkeys(questions) if not self._is_read(one)]
        if unread:
            with ThreadPoolExecutor(_PARALLEL_READS) as pool:
                list(pool.map(self._read, unread))

    def serves(self, query: Query) -> bool:
        self._read(query)
        return self._lists[query] is not None

    def get(self, key: Key) -> Manifest | None:
        self._read(key)
        return self._singles[key]

    def dry_run_apply(self, desired: Manifest) -> Manifest:
        return server_side_apply(self._client, desired.key, desired, dry_run=True)

    def dry_run_create(self, obj: Manifest) -> None:
        self._client.call("create", obj.key, obj, params={"dryRun": "All"}, retries=False)

    def _is_read(self, question: Query | Key) -> bool:
        if isinstance(question, Query):
            return question in self._lists
        if question in self._singles:
            return True
        for query, listing in tuple(self._lists.items()):
            if query.kind == question.kind and not query.metadata_only:
                found = listing.objects.get((question.namespace, question.name)) if listing else None
                if found or listing is None or query == Query(question.kind, question.namespace):
                    self._singles[question] = found
                    return True
        return False

    def _read(self, question: Query | Key) -> None:
        if self._is_read(question):
            return
        if isinstance(question, Query):
            with _collector_paused():
                self._lists[question] = self._list(question)
        else:
            self._singles[question] = fetch(self._client, question)
            self._fetched.append(question)

    def _list(self, query: Query, attempts: int = _LIST_ATTEMPTS) -> Listing | None:
        objects, trimmer = {}, Trimmer(query)
        params = {"labelSelector": query.labels, "fieldSelector": query.fields, "limit": PAGE_SIZE}
        while True:
            try:
                key = Key(query.kind, query.namespace, "")
                accept = _TABLE if query.metadata_only else JSON
                page = self._client.call("list", key, params=params, accept=accept)
            except ApiError as error:
                if error.status == NOT_FOUND:
                    return None
                # The version that the first page came from has been compacted away.
                if error.status == GONE and attempts > 1:
                    return self._list(query, attempts - 1)
                raise
            for item in _brief_nodes(page) if query.metadata_only else page.get("items") or []:
                obj = view_of({**item, "apiVersion": query.kind.api_version, "kind": query.kind.name})
                if query.keep is None or query.keep(obj):
                    objects[obj.namespace, obj.name] = trimmer.trim(obj)
            if not (token := page["metadata"].get("continue")):
                return Listing(objects, Manifest(page).resource_version)
            params["continue"] = token

    # Last, because from here on the name hides the built-in type.
    def list(self, query: Query) -> list[Manifest]:
        self._read(query)
        listing = self._lists[query]
        return [*listing.objects.values()] if listing else []


@contextmanager
def _collector_paused() -> Iterator[None]:
    """JSON has no cycles. Looking for some among the objects of a large list takes longer than decoding them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def fetch(client: Client, key: Key, *, metadata_only: bool = False) -> Manifest | None:
    try:
        return view_of(client.call("get", key, accept=_METADATA if metadata_only else JSON))
    except ApiError as error:
        if error.status == NOT_FOUND:
            return None
        raise


def _brief_nodes(table: Json) -> Iterable[Json]:
    columns = [column["name"] for column in table["columnDefinitions"]]
    state, runtime, release = map(columns.index, ("Status", "Container-Runtime", "Version"))
    for row in table.get("rows") or []:
        words = row["cells"][state].split(",")
        ready = {"Ready": "True", "NotReady": "False"}.get(words[0])
        status = {
            "conditions": [{"type": "Ready", "status": ready}] if ready else [],
            "nodeInfo": {"containerRuntimeVersion": row["cells"][runtime], "kubeletVersion": row["cells"][release]},
        }
        spec = compact(unschedulable="SchedulingDisabled" in words)
        yield {"metadata": row["object"]["metadata"], "spec": spec, "status": status}
