"""This module saves memory on large lists: it drops what no planner reads, and shares what objects have in common."""

from __future__ import annotations

from typing import Any

from .kinds import CONFIG_MAP, RESOURCE_SLICE
from .objects import Manifest
from .snapshot import Query
from .views import ContainerStatus, Node, Pod

_POD_CONDITIONS = ("Ready", "PodScheduled")


class Trimmer:
    """A trimmer serves the objects of one list. No planner changes an object in place, so they may share parts."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._first_of_group: dict[str, Manifest] = {}

    def trim(self, obj: Manifest) -> Manifest:
        may_be_ours = bool(obj["metadata"].keys() & {"labels", "ownerReferences"}) or self._query.kind == CONFIG_MAP
        if isinstance(obj, Node | Pod) or not may_be_ours:
            obj["metadata"].pop("managedFields", None)
        if isinstance(obj, Node):
            obj["status"].pop("images", None)
            return obj if self._query.metadata_only else self._share_with_first(obj)
        if isinstance(obj, Pod):
            _trim_pod_status(obj)
            return self._share_with_first(obj, group=obj.controller.uid)
        return self._share_with_first(obj) if self._query.kind.name == RESOURCE_SLICE.name else obj

    def _share_with_first(self, obj: Manifest, group: str = "") -> Manifest:
        return type(obj)(_share_equal_parts(obj, self._first_of_group.setdefault(group, obj)))


def _trim_pod_status(pod: Pod) -> None:
    status = pod["status"]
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
