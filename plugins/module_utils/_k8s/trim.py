"""This module saves memory on large lists: it drops what no planner reads, and shares what objects have in common."""

from __future__ import annotations

from itertools import chain, repeat
from sys import intern
from typing import Any

from .._common.data import dig
from .kinds import CONFIG_MAP, RESOURCE_SLICE
from .objects import Manifest
from .snapshot import Query
from .timed_labels import timed_labels
from .views import ContainerStatus, Node, Pod

_POD_CONDITIONS = ("Ready", "PodScheduled")
# A watch sees new controllers for as long as it runs.
_MAX_MODELS = 2000


class Trimmer:
    """A trimmer serves one list or watch. No planner changes an object in place, so its objects may share parts."""

    def __init__(self, query: Query) -> None:
        self._query = query
        # These are the latest objects, by the UID of their controller.
        self._models: dict[str, Manifest] = {}
        self._latest: Manifest | None = None

    def trim(self, obj: Manifest, earlier: Manifest | None = None) -> Manifest:
        """Return a smaller copy. `earlier` is an earlier version of the object, as this method has returned it."""
        obj = type(obj)(obj, metadata=dict(obj["metadata"]))
        may_be_ours = bool(obj["metadata"].keys() & {"labels", "ownerReferences"}) or self._query.kind == CONFIG_MAP
        if isinstance(obj, Node):
            _trim_node(obj)
            return obj if self._query.metadata_only else self._share(obj, earlier)
        if isinstance(obj, Pod) or not may_be_ours:
            obj["metadata"].pop("managedFields", None)
        if isinstance(obj, Pod):
            _trim_pod_status(obj)
            return self._share(obj, earlier, group=obj.controller.uid)
        return self._share(obj, earlier) if self._query.kind.name == RESOURCE_SLICE.name else obj

    def _share(self, obj: Manifest, earlier: Manifest | None, group: str = "") -> Manifest:
        if len(self._models) > _MAX_MODELS:
            self._models = {}
        model = self._models.get(group, self._latest)
        shared = self._models[group] = self._latest = type(obj)(_share_equal_parts(obj, model, earlier))
        return shared


def _trim_node(node: Node) -> None:
    """Only managedFields say who has set a label and when, so they stay for the labels that a node waits on."""
    node["status"] = {name: part for name, part in node["status"].items() if name != "images"}
    entries, keys = node["metadata"].pop("managedFields", None), timed_labels(node.labels)
    for entry in entries if entries and keys else ():
        owned = dig(entry, "fieldsV1", "f:metadata", "f:labels") or {}
        if kept := {f"f:{key}": owned[f"f:{key}"] for key in keys if f"f:{key}" in owned}:
            reduced = {**entry, "fieldsV1": {"f:metadata": {"f:labels": kept}}}
            node["metadata"].setdefault("managedFields", []).append(reduced)


def _trim_pod_status(pod: Pod) -> None:
    """A pod that is not ready keeps its whole status, whose times say how long it has waited."""
    if not pod.is_ready:
        return
    status = pod["status"] = dict(pod["status"])
    status["conditions"] = [entry for entry in status.get("conditions", []) if entry["type"] in _POD_CONDITIONS]
    for group in ("initContainerStatuses", "containerStatuses"):
        status[group] = [entry for entry in status.get(group, []) if not ContainerStatus(entry).is_ready]


def _share_equal_parts(value: Any, model: Any, earlier: Any) -> Any:
    """Return a copy of `value`, with the own parts of the other two wherever they are equal."""
    if value == earlier:
        return earlier
    if value == model:
        return model
    if isinstance(value, dict):
        model, earlier = (other if isinstance(other, dict) else {} for other in (model, earlier))
        # Each event is parsed by itself, and so comes with its own copy of every key.
        return {intern(key): _share_equal_parts(part, model.get(key), earlier.get(key)) for key, part in value.items()}
    if isinstance(value, list):
        others = (chain(other if isinstance(other, list) else (), repeat(None)) for other in (model, earlier))
        return list(map(_share_equal_parts, value, *others))
    return value
