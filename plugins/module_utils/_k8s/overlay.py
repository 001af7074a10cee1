"""A snapshot as it will be after some steps, so that what follows them can be planned, and previewed, beforehand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .._common.data import checksum
from .._common.errors import INVALID, ApiError
from .kinds import WORKLOADS, Key
from .names import OPERAND_LABEL
from .objects import Manifest
from .selectors import Selector
from .snapshot import Query, Snapshot
from .views import view_of

_OF_THE_SERVER = ("name", "uid", "resourceVersion", "generation", "creationTimestamp")


class OverlaySnapshot(Snapshot):
    def __init__(self, real: Snapshot, objects: Mapping[Key, Manifest]) -> None:
        """`objects` exist, and differ from the stored ones only in their metadata."""
        self._real, self._objects = real, objects

    def serves(self, query: Query) -> bool:
        return self._real.serves(query)

    def prefetch(self, queries: Iterable[Query | Key]) -> None:
        self._real.prefetch(queries)

    def get(self, key: Key) -> Manifest | None:
        return self._objects.get(key) or self._real.get(key)

    def dry_run_create(self, obj: Manifest) -> None:
        self._real.dry_run_create(obj)

    def dry_run_apply(self, desired: Manifest) -> Manifest:
        """The fields of the old manager would blur a workload's dry run, so it is tried as a new one."""
        key = desired.key
        live = self._objects.get(key)
        if not (live and key.kind in WORKLOADS):
            return self._real.dry_run_apply(desired)
        if live["spec"]["selector"] != desired["spec"]["selector"]:
            raise ApiError(
                f"{key} has another selector than ours, and that cannot change. Upgrade the GPU Operator first.",
                INVALID,
            )
        fresh = self._real.dry_run_apply(desired.with_metadata(name=f"gpufleet-{checksum(key.name)}"))
        identity = {name: live["metadata"].get(name) for name in _OF_THE_SERVER}
        return view_of({**fresh.with_metadata(**identity), "status": live["status"]})

    # Last, because from here on the name hides the built-in type.
    def list(self, query: Query) -> list[Manifest]:
        found = {obj.key: obj for obj in self._real.list(query)}
        for key, obj in self._objects.items():
            is_newly_ours = (
                key.kind == query.kind and OPERAND_LABEL in query.labels and query.namespace in ("", key.namespace)
            )
            if key in found or (is_newly_ours and Selector.parse(query.labels).selects(obj.labels)):
                found[key] = obj
        return [*found.values()]
