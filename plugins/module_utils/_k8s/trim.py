"""This module saves memory on large lists: it drops what no planner reads, and shares what objects have in common."""

from __future__ import annotations

from typing import Any

from .._common.data import dig
from .kinds import CONFIG_MAP, RESOURCE_SLICE
from .objects import Manifest
from .snapshot import Query
from .timed_labels import timed_labels
from .views import ContainerStatus, Node, Pod

_POD_CONDITIONS = ("Ready", "PodScheduled")


class Trimmer:
    """A trimmer serves the objects of one list. No planner changes an object in place, so they may share parts."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._first_of_group: dict[str, Manifest] = {}

    def trim(self, obj: Manifest) -> Manifest:
        may_be_ours = bool(obj["metadata"].keys() & {"labels", "ownerReferences"}) or self._query.kind == CONFIG_MAP
        if isinstance(obj, Node):
            _trim_node(obj)
            return obj if self._query.metadata_only else self._share_with_first(obj)
        if isinstance(obj, Pod) or not may_be_ours:
            obj["metadata"].pop("managedFields", None)
        if isinstance(obj, Pod):
            _trim_pod_status(obj)
            return self._share_with_first(obj, group=obj.controller.uid)
        return self._share_with_first(obj) if self._query.kind.name == RESOURCE_SLICE.name else obj

    def _share_with_first(self, obj: Manifest, group: str = "") -> Manifest:
        return type(obj)(_share_equal_parts(obj, self._first_of_group.setdefault(group, obj)))


def _trim_node(node: Node) -> None:
    """Only managedFields say who has set a label and when, so they stay for the labels that a node waits on."""
    node["status"].pop("images", None)
    entries, keys = node["metadata"].pop("managedFields", None), timed_labels(node.labels)
    for entry in entries if entries and keys else ():
        owned = dig(entry, "fieldsV1", "f:metadata", "f:labels") or {}
        if kept := {f"f:{key}": owned[f"f:{key}"] for key in keys if f"f:{key}" in owned}:
            reduced = {**entry, "fieldsV1": {"f:metadata": {"f:labels": kept}}}
            node["metadata"].setdefault("managedFields", []).append(reduced)


def _trim_pod_status(pod: Pod) -> None:
    """A pod that is not ready keeps its whole status, whose times say how long it has waited."""
    status = pod["status"]
    if not pod.is_ready:
        return
    status["conditions"] = [entry for entry in status.get("conditions", []) if entry["type"] in _POD_CONDITIONS]
    for group in ("initContainerStatuses", "containerStatuses"):
        status[group] = [entry for entry in status.get(group, []) if not ContainerStatus(entry).is_ready]


def _share_equal_parts(value: Any, model: Any) -> Any:
    """Return `value`, with the model's own parts wherever the two are equal."""
    if value == model:
        return model
    if isinstance(value, dict) and isinstance(model, dict):
        for key in value.keys() & model.keys():
            value[key] = _share_equal_parts(value[key], model[key])
    elif isinstance(value, list) and isinstance(model, list):
        value[: len(model)] = map(_share_equal_parts, value, model)
    return value
