"""This module saves memory on large lists: it drops what no planner reads, and shares what objects have in common."""

from __future__ import annotations

from sys import intern
from typing import Any

from .._common.data import Json, dig
from .kinds import CONFIG_MAP, DEPLOYMENT, RESOURCE_SLICE
from .names import FIELD_MANAGER
from .objects import Manifest
from .snapshot import Query
from .timed_labels import timed_labels
from .views import ContainerStatus, Node, Pod

_POD_CONDITIONS = ("Ready", "PodScheduled")
# A watch sees new controllers and nodes for as long as it runs.
_MAX_MODELS = 20_000
# Admission gives nearly every pod a volume with this name and a random suffix.
_TOKEN_VOLUME = "kube-api-access-"


class Trimmer:
    """A trimmer serves one list or watch. No planner changes an object in place, so its objects may share parts."""

    def __init__(self, query: Query, *, is_for_cache: bool = False) -> None:
        self._query = query
        self._is_for_cache = is_for_cache
        # These are the latest objects of all, of each controller or namespace, and on each node.
        self._models: dict[str, Manifest] = {}

    def trim(self, obj: Manifest, earlier: Manifest | None = None) -> Manifest:
        """Return a smaller copy. `earlier` is an earlier version of the object, as this method has returned it."""
        obj = type(obj)(obj, metadata=dict(obj["metadata"]))
        if isinstance(obj, Node):
            _trim_node(obj)
            return obj if self._query.metadata_only else self._share(obj, earlier)
        if not self._needs_managed_fields(obj):
            obj["metadata"].pop("managedFields", None)
        if isinstance(obj, Pod):
            _trim_pod_status(obj)
            if self._is_for_cache:
                _trim_for_cache(obj)
            return self._share(obj, earlier, obj.controller.uid, obj.node_name)
        is_worth_sharing = self._is_for_cache or self._query.kind.name == RESOURCE_SLICE.name
        return self._share(obj, earlier, obj.namespace) if is_worth_sharing else obj

    def _needs_managed_fields(self, obj: Manifest) -> bool:
        kind = self._query.kind
        # A cluster has thousands of other people's. Only a takeover reads their fields, and that uses no cache.
        if self._is_for_cache and (kind == DEPLOYMENT or "Job" in kind.name):
            return bool(obj.operand) or any(entry.get("manager") == FIELD_MANAGER for entry in obj.managed_fields)
        may_be_ours = bool(obj["metadata"].keys() & {"labels", "ownerReferences"}) or kind == CONFIG_MAP
        return may_be_ours and not isinstance(obj, Pod)

    def _share(self, obj: Manifest, earlier: Manifest | None, *groups: str) -> Manifest:
        if len(self._models) > _MAX_MODELS:
            self._models = {}
        groups = (*groups, "")
        models = [model for model in (earlier, *map(self._models.get, groups)) if model]
        shared = type(obj)(_share_equal_parts(obj, models))
        self._models.update(dict.fromkeys(groups, shared))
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


def _trim_for_cache(pod: Pod) -> None:
    """Drop what sets the pods of one controller apart. A support bundle still shows it, since that reads no cache."""

    def without_suffixes(holder: Json, field: str) -> Json:
        if field not in holder:
            return holder
        plain = {"name": f"{_TOKEN_VOLUME}token"}
        entries = [entry | plain if entry["name"].startswith(_TOKEN_VOLUME) else entry for entry in holder[field]]
        return holder | {field: entries}

    spec = pod["spec"]
    groups = spec.keys() & {"initContainers", "containers"}
    containers = {group: [without_suffixes(container, "volumeMounts") for container in spec[group]] for group in groups}
    pod["spec"] = without_suffixes(spec, "volumes") | containers
    pod["status"] = {name: part for name, part in pod["status"].items() if name not in ("podIPs", "hostIPs")}


def _share_equal_parts(value: Any, models: list[Any]) -> Any:
    """Return a copy of `value`, with a model's own parts wherever the two are equal."""
    for model in models:
        if value == model:
            return model
    if isinstance(value, dict):
        dicts = [model for model in models if isinstance(model, dict)]
        # Each event is parsed by itself, and so comes with its own copy of every key.
        return {
            intern(key): _share_equal_parts(part, [model[key] for model in dicts if key in model])
            for key, part in value.items()
        }
    if isinstance(value, list):
        lists = [model for model in models if isinstance(model, list)]
        return [
            _share_equal_parts(part, [model[index] for model in lists if index < len(model)])
            for index, part in enumerate(value)
        ]
    return value
