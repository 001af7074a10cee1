"""This module defines OverlaySnapshot, which lets a plan build on steps that have not been applied yet."""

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

_IDENTITY_FIELDS = ("name", "uid", "resourceVersion", "generation", "creationTimestamp")


class OverlaySnapshot(Snapshot):
    """An overlay shows another snapshot with some objects replaced by versions that differ only in their metadata."""

    def __init__(self, base: Snapshot, replacements: Mapping[Key, Manifest]) -> None:
        self._base = base
        self._replacements = replacements

    def serves(self, query: Query) -> bool:
        return self._base.serves(query)

    def prefetch(self, queries: Iterable[Query | Key]) -> None:
        self._base.prefetch(queries)

    def get(self, key: Key) -> Manifest | None:
        return self._replacements.get(key) or self._base.get(key)

    def dry_run_create(self, obj: Manifest) -> None:
        self._base.dry_run_create(obj)

    def log_of(self, pod: Key, container: str, lines: int) -> str:
        return self._base.log_of(pod, container, lines)

    def dry_run_apply(self, desired: Manifest) -> Manifest:
        """A replaced workload is tried under a new name, so that its old manager's fields stay out of the result."""
        key = desired.key
        existing = self._replacements.get(key)
        if not (existing and key.kind in WORKLOADS):
            return self._base.dry_run_apply(desired)
        if existing["spec"]["selector"] != desired["spec"]["selector"]:
            raise ApiError(
                f"{key} has another selector than ours, and that cannot change. Upgrade the GPU Operator first.",
                INVALID,
            )
        as_new_object = self._base.dry_run_apply(desired.with_metadata(name=f"gpufleet-{checksum(key.name)}"))
        identity = {name: existing["metadata"].get(name) for name in _IDENTITY_FIELDS}
        return view_of({**as_new_object.with_metadata(**identity), "status": existing["status"]})

    # This method comes last, because its name hides the built-in `list` from the annotations below it.
    def list(self, query: Query) -> list[Manifest]:
        objects = {obj.key: obj for obj in self._base.list(query)}
        for key, replacement in self._replacements.items():
            if key in objects or _matches_by_operand_label(query, key, replacement):
                objects[key] = replacement
        return [*objects.values()]


def _matches_by_operand_label(query: Query, key: Key, replacement: Manifest) -> bool:
    """A replacement may have gained our label, and so match a query that the stored object does not."""
    if key.kind != query.kind or query.namespace not in ("", key.namespace) or OPERAND_LABEL not in query.labels:
        return False
    return Selector.parse(query.labels).selects(replacement.labels)
