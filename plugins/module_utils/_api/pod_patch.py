"""An operand's podPatch: a patch of its pod as `kubectl patch` takes one, in which lists merge by their items' keys."""

from __future__ import annotations

from typing import Any

from .._common.data import Json, dig
from .._k8s.selectors import matches_affinity

_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "hostAliases": "ip",
}
# These decide on which nodes pods are expected, and whose rights they have, so they are not left to a patch.
_RESERVED = {
    "nodeSelector": "nodeSelector",
    "affinity": "affinity",
    "nodeName": "nodeSelector",
    "serviceAccountName": "serviceAccount",
    "serviceAccount": "serviceAccount",
}
_GROUPS = ("containers", "initContainers")
_DIRECTIVE = "$patch"


def as_template(patch: Json) -> Json:
    """It may start at the pod's spec, at its template, or at the DaemonSet."""
    patch = dig(patch, "spec", "template") or patch
    return patch if isinstance(patch, dict) and patch.keys() <= {"metadata", "spec"} else {"spec": patch}


def checked_patch(patch: Json) -> Json:
    template = as_template(patch)
    if not all(isinstance(part, dict) for part in template.values()):
        raise ValueError("its metadata and its spec must be mappings")
    if dig(patch, "spec", "template") and (others := sorted(patch["spec"].keys() - {"template"})):
        raise ValueError(f"only the pod can be patched, and spec.{others[0]} is no part of it")
    metadata = template.get("metadata", {})
    if not all(key in ("labels", "annotations") and isinstance(one, dict) for key, one in metadata.items()):
        raise ValueError("its metadata can hold only labels and annotations")
    for name in _RESERVED.keys() & template.get("spec", {}).keys():
        raise ValueError(f"{name} cannot be patched. Use the operand's own {_RESERVED[name]}")
    patched({"spec": {group: _containers_in(patch, group) for group in _GROUPS}}, template)
    return patch


def patched_containers(patch: Json) -> set[str]:
    return {one["name"] for group in _GROUPS for one in _containers_in(patch, group)}


def _containers_in(patch: Json, group: str) -> list[Json]:
    """Those that it changes and does not add, each as its name alone."""
    listed = dig(as_template(patch), "spec", group)
    named = (one for one in listed if isinstance(dig(one, "name"), str)) if isinstance(listed, list) else ()
    return [{"name": one["name"]} for one in named if "image" not in one]


def checked_affinity(affinity: Json) -> Json:
    try:
        matches_affinity(affinity, {"metadata": {"name": ""}})
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("its nodeAffinity is not in Kubernetes' form, with nodeSelectorTerms") from None
    return affinity


def patched(base: Json, patch: Json) -> Json:
    """Raises ValueError for a list whose items lack their key."""
    result = dict(base)
    for name, value in patch.items():
        old = result.get(name)
        if name in _KEYS:
            result[name] = _merged_list(name, old or [], value)
        elif isinstance(value, dict) and name not in ("labels", "annotations"):
            result[name] = patched(old if isinstance(old, dict) else {}, value)
        else:
            result[name] = {**(old or {}), **value} if isinstance(value, dict) else value
    return {name: value for name, value in result.items() if value != []}


def _merged_list(name: str, old: list[Json], patches: Any) -> list[Json]:
    key = _KEYS[name]
    if not (isinstance(patches, list) and all(isinstance(dig(one, key), str | int) for one in patches)):
        raise ValueError(f"{name} must be a list in which each item has a {key}")
    items = {item[key]: item for item in old}
    for patch in patches:
        # An operand can have several DaemonSets, and a patch of one's container must add none to the others.
        if name in _GROUPS and patch[key] not in items and "image" not in patch:
            continue
        rest = {part: value for part, value in patch.items() if part != _DIRECTIVE}
        # A variable or a volume has one source, so the patch's replaces it.
        is_whole = patch.get(_DIRECTIVE) == "replace" or name in ("env", "volumes")
        items[patch[key]] = patched({} if is_whole else items.get(patch[key], {}), rest)
        if patch.get(_DIRECTIVE) == "delete":
            del items[patch[key]]
    return list(items.values())
