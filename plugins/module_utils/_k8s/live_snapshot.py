"""This module defines LiveSnapshot, which reads from the API server and sends each query only once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from .._common.data import Json, compact
from .._common.errors import GONE, NOT_FOUND, ApiError
from .client import JSON, Client
from .kinds import Key
from .objects import Manifest
from .snapshot import MAX_LOG_BYTES, Query, Snapshot
from .trim import Trimmer
from .views import view_of
from .writes import STRICT_FIELDS, server_side_apply

PAGE_SIZE = 500
_LIST_ATTEMPTS = 3
# Each further connection costs a TLS handshake, which is more work than a list.
PARALLEL_READS = 4
# A Table has each node's metadata, and its cells hold the few status fields that most plans need.
_ACCEPT_TABLE = f"{JSON};as=Table;v=v1;g=meta.k8s.io"
_ACCEPT_METADATA = f"{JSON};as=PartialObjectMetadata;v=v1;g=meta.k8s.io"
# The key is the object's namespace and name.
_Listing = dict[tuple[str, str], Manifest]


class LiveSnapshot(Snapshot):
    """A live snapshot reads each query and each object when it is first needed, and then caches it."""

    def __init__(self, client: Client, known: Mapping[Key, Manifest] | None = None) -> None:
        """`known` has objects that an earlier snapshot fetched, and that are not worth reading again."""
        self._client = client
        self._listings: dict[Query, _Listing | None] = {}
        self._objects: dict[Key, Manifest | None] = dict(known or {})
        self._fetched_keys = list(self._objects)

    @property
    def fetched(self) -> dict[Key, Manifest | None]:
        """Return the objects that were read with a request of their own, rather than found in a list."""
        return {key: self._objects[key] for key in self._fetched_keys}

    @property
    def reads(self) -> set[Query | Key]:
        """Return what has been read with a request of its own."""
        return {*self._listings, *self._fetched_keys}

    def has_listed(self, query: Query) -> bool:
        return query in self._listings

    def prefetch(self, queries: Iterable[Query | Key]) -> None:
        unread = [target for target in dict.fromkeys(queries) if not self._is_cached(target)]
        if len(unread) == 1:
            self._read(unread[0])
        elif unread:
            with ThreadPoolExecutor(PARALLEL_READS) as executor:
                list(executor.map(self._read, unread))

    def serves(self, query: Query) -> bool:
        self._read(query)
        return self._listings[query] is not None

    def get(self, key: Key) -> Manifest | None:
        self._read(key)
        return self._objects[key]

    def dry_run_apply(self, desired: Manifest) -> Manifest:
        return server_side_apply(self._client, desired.key, desired, dry_run=True)

    def dry_run_create(self, obj: Manifest) -> None:
        self._client.call("create", obj.key, obj, params={"dryRun": "All", **STRICT_FIELDS}, retries=False)

    def log_of(self, pod: Key, container: str, lines: int) -> str:
        return self._client.read_log(pod, {"container": container, "tailLines": lines, "limitBytes": MAX_LOG_BYTES})

    def _read(self, target: Query | Key) -> None:
        if self._is_cached(target):
            return
        if isinstance(target, Query):
            self._listings[target] = self._list_all_pages(target)
        else:
            self._objects[target] = fetch(self._client, target)
            self._fetched_keys.append(target)

    def _is_cached(self, target: Query | Key) -> bool:
        if isinstance(target, Query):
            return target in self._listings
        return target in self._objects or self._cache_from_listings(target)

    def _cache_from_listings(self, key: Key) -> bool:
        """Cache the object, or its absence, if an earlier list shows it. Return whether one did."""
        # The loop runs over a copy, since other threads add listings during a prefetch.
        for query, listing in tuple(self._listings.items()):
            if query.kind != key.kind or query.metadata_only:
                continue
            obj = listing.get((key.namespace, key.name)) if listing else None
            proves_absence = listing is None or query == Query(key.kind, key.namespace)
            if obj or proves_absence:
                self._objects[key] = obj
                return True
        return False

    def _list_all_pages(self, query: Query, attempts: int = _LIST_ATTEMPTS) -> _Listing | None:
        """Return the query's result, or None if the cluster does not have its kind."""
        objects = {}
        trimmer = Trimmer(query)
        try:
            for page in list_pages(self._client, query, PAGE_SIZE):
                for item in _nodes_in_table(page) if query.metadata_only else page.get("items") or []:
                    obj = view_of({**item, "apiVersion": query.kind.api_version, "kind": query.kind.name})
                    if query.keep is None or query.keep(obj):
                        objects[obj.namespace, obj.name] = trimmer.trim(obj)
        except ApiError as error:
            if error.status == NOT_FOUND:
                return None
            # The version that the first page came from has been compacted away.
            if error.status == GONE and attempts > 1:
                return self._list_all_pages(query, attempts - 1)
            raise
        return objects

    # This method comes last, because its name hides the built-in `list` from the annotations below it.
    def list(self, query: Query) -> list[Manifest]:
        # Whole objects that have been read already also answer a query for their metadata.
        if query not in self._listings and (whole := query._replace(metadata_only=False)) in self._listings:
            query = whole
        self._read(query)
        listing = self._listings[query]
        return [*listing.values()] if listing else []


def list_pages(client: Client, query: Query, page_size: int) -> Iterator[Json]:
    """Yield the pages of one consistent list. Each is requested when the one before has been used."""
    key = Key(query.kind, query.namespace, "")
    accept = _ACCEPT_TABLE if query.metadata_only else JSON
    params = {"labelSelector": query.labels, "fieldSelector": query.fields, "limit": page_size}
    while True:
        page = client.call("list", key, params=params, accept=accept)
        yield page
        params["continue"] = page["metadata"].get("continue")
        if not params["continue"]:
            return
        # Otherwise two pages would be in memory together.
        page.clear()


def fetch(client: Client, key: Key, *, metadata_only: bool = False) -> Manifest | None:
    """Read one object from the API server, bypassing any snapshot. Return None if it does not exist."""
    try:
        return view_of(client.call("get", key, accept=_ACCEPT_METADATA if metadata_only else JSON))
    except ApiError as error:
        if error.status == NOT_FOUND:
            return None
        raise


def _nodes_in_table(table: Json) -> Iterable[Json]:
    """Yield each row of a Table of nodes in the shape of a Node, with only the fields that the row has."""
    columns = [column["name"] for column in table["columnDefinitions"]]
    status_column, runtime_column, version_column = map(columns.index, ("Status", "Container-Runtime", "Version"))
    for row in table.get("rows") or []:
        cells = row["cells"]
        states = cells[status_column].split(",")
        ready = {"Ready": "True", "NotReady": "False"}.get(states[0])
        status = {
            "conditions": [{"type": "Ready", "status": ready}] if ready else [],
            "nodeInfo": {"containerRuntimeVersion": cells[runtime_column], "kubeletVersion": cells[version_column]},
        }
        spec = compact(unschedulable="SchedulingDisabled" in states)
        yield {"metadata": row["object"]["metadata"], "spec": spec, "status": status}
