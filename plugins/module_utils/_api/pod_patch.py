"""This module validates and applies an operand's podPatch, a strategic merge patch like that of `kubectl patch`."""

from __future__ import annotations

from typing import Any

from .._common.data import Json, dig
from .._k8s.selectors import matches_affinity

# The items of these lists are matched by the given key. Any other list is replaced.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "imagePullSecrets"), "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "hostAliases": "ip",
}
# A patch may not set these fields, which decide the nodes where pods are expected and the pods' permissions.
# Each maps to the operand's setting that replaces it.
_RESERVED_FIELDS = {
    "nodeSelector": "nodeSelector",
    "affinity": "affinity",
    "nodeName": "nodeSelector",
    "serviceAccountName": "serviceAccount",
    "serviceAccount": "serviceAccount",
}
_CONTAINER_LISTS = ("containers", "initContainers")
_DIRECTIVE = "$patch"


def as_template_patch(patch: Json) -> Json:
    """Return the patch as a patch of a pod template. It may be written for a pod spec, a template or a DaemonSet."""
    patch = dig(patch, "spec", "template") or patch
    if isinstance(patch, dict) and patch.keys() <= {"metadata", "spec"}:
        return patch
    return {"spec": patch}


def validate_patch(patch: Json) -> Json:
    """Return the patch, or raise ValueError if it is malformed or sets a field that may not be patched."""
    template = as_template_patch(patch)
    if not all(isinstance(value, dict) for value in template.values()):
        raise ValueError("metadata and spec must be mappings")
    if dig(patch, "spec", "template"):
        outside_template = sorted(patch["spec"].keys() - {"template"})
        if outside_template:
            raise ValueError(f"only the pod template can be patched, and spec.{outside_template[0]} is outside it")
    for key, value in template.get("metadata", {}).items():
        if key not in ("labels", "annotations") or not isinstance(value, dict):
            raise ValueError("metadata can hold only labels and annotations")
    for name in _RESERVED_FIELDS.keys() & template.get("spec", {}).keys():
        raise ValueError(f"{name} cannot be patched. Use the operand's own {_RESERVED_FIELDS[name]}")
    # A trial on a pod that has the patched containers finds list items that lack their merge key.
    trial_spec = {field: [{"name": name} for name in _container_names(patch, field)] for field in _CONTAINER_LISTS}
    apply_pod_patch({"spec": trial_spec}, template)
    return patch


def patched_containers(patch: Json) -> set[str]:
    """Return the names of the existing containers and init containers that the patch changes."""
    return {name for field in _CONTAINER_LISTS for name in _container_names(patch, field)}


def _container_names(patch: Json, field: str) -> list[str]:
    """Return the names of the containers in one list that have no image, and so must exist already."""
    containers = dig(as_template_patch(patch), "spec", field)
    if not isinstance(containers, list):
        return []
    return [
        container["name"]
        for container in containers
        if isinstance(dig(container, "name"), str) and "image" not in container
    ]


def validate_affinity(affinity: Json) -> Json:
    """Return the affinity, or raise ValueError if its nodeAffinity cannot be evaluated."""
    try:
        matches_affinity(affinity, "", {})
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError("nodeAffinity must have the Kubernetes format, with nodeSelectorTerms") from None
    return affinity


def apply_pod_patch(base: Json, patch: Json) -> Json:
    """Return a copy of `base` with the patch applied. Raise ValueError if a list item lacks its merge key."""
    result = dict(base)
    for name, value in patch.items():
        old = result.get(name)
        if name in _MERGE_KEYS:
            result[name] = _merge_list(name, old or [], value)
        elif not isinstance(value, dict):
            result[name] = value
        elif name in ("labels", "annotations"):
            result[name] = {**(old or {}), **value}
        else:
            result[name] = apply_pod_patch(old if isinstance(old, dict) else {}, value)
    return {name: value for name, value in result.items() if value != []}


def _merge_list(name: str, old_items: list[Json], patches: Any) -> list[Json]:
    merge_key = _MERGE_KEYS[name]
    if not (isinstance(patches, list) and all(isinstance(dig(patch, merge_key), str | int) for patch in patches)):
        raise ValueError(f"{name} must be a list in which each item has a {merge_key}")
    items = {item[merge_key]: item for item in old_items}
    for patch in patches:
        key, directive = patch[merge_key], patch.get(_DIRECTIVE)
        # An operand can have several DaemonSets. Patching a container of one must not add it to the others.
        if name in _CONTAINER_LISTS and key not in items and "image" not in patch:
            continue
        fields = {field: value for field, value in patch.items() if field != _DIRECTIVE}
        # An environment variable or a volume can have only one source, so it is replaced and not merged.
        is_replaced = directive == "replace" or name in ("env", "volumes")
        items[key] = apply_pod_patch({} if is_replaced else items.get(key, {}), fields)
        if directive == "delete":
            del items[key]
    return list(items.values())
