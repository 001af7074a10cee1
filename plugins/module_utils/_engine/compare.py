"""This module compares a desired object with the live one, and summarizes how two objects differ."""

from __future__ import annotations

import json
from typing import Any

from .._common.data import Json, Path, changed_paths, merged
from .._common.text import truncate_list
from .._k8s.names import FIELD_MANAGER
from .._k8s.objects import Manifest

# This merge patch removes the fields that the server, its controllers and kubectl maintain.
_REMOVE_SERVER_FIELDS = {
    "status": None,
    "metadata": {
        "managedFields": None,
        "resourceVersion": None,
        "generation": None,
        "uid": None,
        "creationTimestamp": None,
        "annotations": {
            "deprecated.daemonset.template.generation": None,
            "deployment.kubernetes.io/revision": None,
            "kubectl.kubernetes.io/last-applied-configuration": None,
        },
    },
}
# This merge patch removes the fields that identify an object, which managedFields never lists.
_REMOVE_IDENTITY = {"apiVersion": None, "kind": None, "metadata": {"name": None, "namespace": None}}

# A summary of a change skips these parts of a path, since they say nothing about what changed.
_WRAPPER_FIELDS = ("spec", "template", "metadata")
_CONTAINER_LISTS = ("containers", "initContainers")
# A summary uses these names for some fields and environment variables.
_DISPLAY_NAMES = {
    "GPUFLEET_CONFIG_CHECKSUM": "ConfigMap content",
    "GPUFLEET_METRICS_CHECKSUM": "ConfigMap content",
    "GPUFLEET_IDENTITY_CHECKSUM": "ServiceAccount annotations",
    "DRIVER_CONFIG_DIGEST": "what it installs",
    "ownerReferences": "owner",
    "serviceAccount": "serviceAccountName",
    "versions": "schema",
    "volumeMounts": "volumes",
}


def without_server_fields(obj: Manifest) -> Manifest:
    """Return the object without the fields that the server, its controllers and kubectl maintain."""
    result = merged(obj, _REMOVE_SERVER_FIELDS)
    if not result.annotations:
        del result["metadata"]["annotations"]
    return result


def is_applied(desired: Manifest, live: Manifest) -> bool:
    """Return True only if an apply would change nothing: we manage exactly the desired fields, and their values match.

    The server's managedFields say which lists merge by key, so no schema is needed here.
    """
    for entry in live.managed_fields:
        if (entry["manager"], entry["operation"], entry.get("subresource")) == (FIELD_MANAGER, "Apply", None):
            content = {name: value for name, value in merged(desired, _REMOVE_IDENTITY).items() if value != {}}
            return _matches_managed(content, live, entry["fieldsV1"])
    return False


def _matches_managed(desired: Any, live: Any, managed: Json) -> bool:
    """Compare two values along `managed`, which is their part of a FieldsV1 tree. It names a field as `f:<name>`."""
    children = {name: subtree for name, subtree in managed.items() if name != "."}
    if not children:
        return bool(desired == live)
    if isinstance(desired, dict) and isinstance(live, dict):
        if children.keys() != {f"f:{name}" for name in desired}:
            return False
        return all(_matches_managed(value, live.get(name), children[f"f:{name}"]) for name, value in desired.items())
    if isinstance(desired, list) and isinstance(live, list) and len(children) == len(desired):
        return _list_matches_managed(desired, live, children)
    return False


def _list_matches_managed(desired: list[Any], live: list[Any], managed: Json) -> bool:
    """FieldsV1 names an item of a set as `v:<its JSON>`, and an item of a keyed list as `k:<JSON of its keys>`."""
    if all(name.startswith("v:") for name in managed):
        managed_items = (json.loads(name[2:]) for name in managed)
        return all(item in live and item in desired for item in managed_items)
    if not all(name.startswith("k:") for name in managed):
        return False
    # Parsing all the keys as one JSON array is faster than parsing each.
    managed_keys = json.loads(f"[{','.join(name[2:] for name in managed)}]")
    key_fields = list(managed_keys[0])

    def key_of(item: Json) -> tuple[Any, ...]:
        return tuple(map(item.get, key_fields))

    subtrees = dict(zip(map(key_of, managed_keys), managed.values(), strict=True))
    # The live order is kept, since it matters to init containers and to variables that refer to each other.
    our_items = [item for item in live if key_of(item) in subtrees]
    if len(our_items) != len(desired):
        return False
    return all(
        _matches_managed(desired_item, live_item, subtrees[key_of(live_item)])
        for desired_item, live_item in zip(desired, our_items, strict=True)
    )


def contains(live: Any, desired: Any) -> bool:
    """Return whether `live` has all of `desired`, perhaps with more."""
    if isinstance(desired, dict):
        return isinstance(live, dict) and all(contains(live.get(name), value) for name, value in desired.items())
    if isinstance(desired, list):
        return isinstance(live, list) and all(item in live for item in desired)
    return bool(live == desired)


def describe_change(before: Manifest, after: Manifest) -> str:
    """Return a short summary of how the objects differ, such as `image, env changed`."""
    paths = list(changed_paths(without_server_fields(before), without_server_fields(after)))
    # A container that is added or removed differs in every field, its name included. It is reported as a change of
    # its list, rather than field by field.
    added_or_removed = {path[:-1] for path in paths if _is_container_name(path)}
    topics = []
    for path in paths:
        container_list, container = path[:4], path[:5]
        topics.append(_topic_of(container_list if container in added_or_removed else path))
    return f"{truncate_list(list(dict.fromkeys(topics)), 4)} changed"


def _is_container_name(path: Path) -> bool:
    """Return whether the path has the form spec.template.spec.containers.<container>.name."""
    return len(path) == 6 and path[3] in _CONTAINER_LISTS and path[5] == "name"


def _topic_of(path: Path) -> str:
    """Return the word that stands for a changed path in a summary."""
    parts = [part for part in path if part not in _WRAPPER_FIELDS] or list(path)
    if parts[0] in _CONTAINER_LISTS and len(parts) > 2:
        parts = parts[2:]
    if parts[0] == "env" and len(parts) > 1:
        return _DISPLAY_NAMES.get(parts[1], "env")
    return _DISPLAY_NAMES.get(parts[0], parts[0])
