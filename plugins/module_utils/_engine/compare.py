"""Compares a desired object with the live one, and says in a few words how they differ."""

from __future__ import annotations

import json
from typing import Any

from .._common.data import Json, Path, changed_paths, merged
from .._common.text import truncate_list
from .._k8s.names import FIELD_MANAGER
from .._k8s.objects import Manifest

_BOOKKEEPING = {
    "status": None,
    "metadata": {
        **dict.fromkeys(("managedFields", "resourceVersion", "generation", "uid", "creationTimestamp")),
        "annotations": dict.fromkeys(
            (
                "deprecated.daemonset.template.generation",
                "deployment.kubernetes.io/revision",
                "kubectl.kubernetes.io/last-applied-configuration",
            )
        ),
    },
}


def without_server_fields(obj: Manifest) -> Manifest:
    """The object without what the server and its clients keep for themselves."""
    result = merged(obj, _BOOKKEEPING)
    if not result["metadata"]["annotations"]:
        del result["metadata"]["annotations"]
    return result


def is_applied(desired: Manifest, live: Manifest) -> bool:
    """True only if an apply would change nothing: we manage exactly the desired fields, and they have its values.

    The server's record of our fields says which lists merge by key, so no schema is needed here.
    """
    for entry in live["metadata"].get("managedFields", []):
        if (entry["manager"], entry["operation"], entry.get("subresource")) == (FIELD_MANAGER, "Apply", None):
            identity = {"apiVersion": None, "kind": None, "metadata": {"name": None, "namespace": None}}
            return _same(
                {name: part for name, part in merged(desired, identity).items() if part != {}}, live, entry["fieldsV1"]
            )
    return False


def _same(desired: Any, live: Any, managed: Json) -> bool:
    parts = {name: below for name, below in managed.items() if name != "."}
    if not parts:
        return bool(desired == live)
    if isinstance(desired, dict) and isinstance(live, dict):
        return parts.keys() == {f"f:{name}" for name in desired} and all(
            _same(value, live.get(name), parts[f"f:{name}"]) for name, value in desired.items()
        )
    if isinstance(desired, list) and isinstance(live, list) and len(parts) == len(desired):
        return _same_items(desired, live, parts)
    return False


def _same_items(desired: list[Any], live: list[Any], managed: Json) -> bool:
    """Each name in `managed` is `k:` and the JSON of the fields that identify an item, or `v:` and a set's item."""
    if all(name.startswith("v:") for name in managed):
        return all(item in live and item in desired for item in (json.loads(name[2:]) for name in managed))
    if not all(name.startswith("k:") for name in managed):
        return False
    keys = json.loads(f"[{','.join(name[2:] for name in managed)}]")
    fields = list(keys[0])

    def identity(item: Json) -> tuple[Any, ...]:
        return tuple(map(item.get, fields))

    below = dict(zip(map(identity, keys), managed.values(), strict=True))
    # In their live order, which matters to init containers and to variables that refer to each other.
    ours = [item for item in live if identity(item) in below]
    return len(ours) == len(desired) and all(
        _same(wanted, item, below[identity(item)]) for wanted, item in zip(desired, ours, strict=True)
    )


def contains(live: Any, desired: Any) -> bool:
    """Whether `live` has all of `desired`, perhaps with more."""
    if isinstance(desired, dict):
        return isinstance(live, dict) and all(contains(live.get(name), value) for name, value in desired.items())
    if isinstance(desired, list):
        return isinstance(live, list) and all(item in live for item in desired)
    return bool(live == desired)


_SCAFFOLDING = ("spec", "template", "metadata")
_WORDS = {
    "GPUFLEET_CONFIG_CHECKSUM": "ConfigMap content",
    "GPUFLEET_METRICS_CHECKSUM": "ConfigMap content",
    "GPUFLEET_IDENTITY_CHECKSUM": "ServiceAccount annotations",
    "DRIVER_CONFIG_DIGEST": "what it installs",
    "ownerReferences": "owner",
    "serviceAccount": "serviceAccountName",
    "versions": "schema",
    "volumeMounts": "volumes",
}


def describe_change(before: Manifest, after: Manifest) -> str:
    old, new = without_server_fields(before), without_server_fields(after)
    paths = list(changed_paths(old, new))
    # A container that comes or goes differs in every field, its name included.
    whole = {
        path[:-1] for path in paths if path[3:4] in (("containers",), ("initContainers",)) and path[5:] == ("name",)
    }
    topics = (_topic(path[:4] if path[:5] in whole else path) for path in paths)
    return f"{truncate_list(list(dict.fromkeys(topics)), 4)} changed"


def _topic(path: Path) -> str:
    rest = [part for part in path if part not in _SCAFFOLDING] or list(path)
    if rest[0] in ("containers", "initContainers") and len(rest) > 2:
        rest = rest[2:]
    if rest[0] == "env" and len(rest) > 1:
        return _WORDS.get(rest[1], "env")
    return _WORDS.get(rest[0], rest[0])
