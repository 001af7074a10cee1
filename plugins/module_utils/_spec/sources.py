"""Finds the ClusterPolicy in a file: the resource itself or the chart's values, and the ConfigMaps beside it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._data import Json, dig, texts_in
from .._errors import FleetError
from .._objects import CLUSTER_POLICY, CONFIG_MAP
from .parse import Input
from .scalars import as_text
from .values import from_values
from .yaml_file import read_documents


def read_source(path: str, label: str) -> Input:
    documents = [item for document in read_documents(path, label) for item in _items(document)]
    if not all(isinstance(document, dict) for document in documents):
        raise FleetError(f"{label} must hold a ClusterPolicy or chart values, not a list or plain text.")
    main = [document for document in documents if document.get("kind") in (None, CLUSTER_POLICY.name)]
    others = [document for document in documents if document not in main]
    if len(main) > 1:
        raise FleetError(f"{label} holds {len(main)} ClusterPolicies or sets of values. A cluster has one; keep one.")
    if others and not main:
        kinds = ", ".join(sorted({str(document["kind"]) for document in others}))
        raise FleetError(
            f"{label} holds only {kinds}. Give a ClusterPolicy, or the chart's values in a file of their own."
        )
    if not main:
        # A truncated file would otherwise reset every setting.
        raise FleetError(f"{label} is empty. For the defaults, write {{}} in it.")
    if "kind" in main[0]:
        return _with_objects(_from_resource(main[0], label), others)
    extra = main[0].pop("extraObjects", None) or []
    return _with_objects(from_values(main[0], label), others + (extra if isinstance(extra, list) else [extra]))


def _items(document: Any) -> list[Any]:
    is_list = dig(document, "kind") == "List" and isinstance(document.get("items"), list)
    return list(document["items"]) if is_list else [document]


def _from_resource(resource: Json, label: str) -> Input:
    problems = [
        f"{key}: unknown field. Settings belong under spec."
        for key in resource
        if key not in ("apiVersion", "kind", "metadata", "spec", "status")
    ]
    if resource.get("apiVersion") != CLUSTER_POLICY.api_version:
        problems.append(f"apiVersion: must be {CLUSTER_POLICY.api_version}.")
    spec = resource.get("spec") or {}
    if not isinstance(spec, dict):
        spec, problems = {}, [*problems, "spec: must be a mapping."]
    warnings = [
        f"metadata.{key} in {label} is not stored. For the operands' pods, use spec.daemonsets.{key}."
        for key in ("labels", "annotations")
        if dig(resource, "metadata", key)
    ]
    return Input(label, spec, str(as_text(dig(resource, "metadata", "name") or "")), problems, warnings)


def _with_objects(given: Input, objects: list[Any]) -> Input:
    """A ConfigMap that the spec names belongs in the operands' namespace. Where any other belongs is not known."""
    # A name stands alone or, in the exporter's variable, after a namespace.
    named = {text.rpartition(":")[2] for text in texts_in(given.data)}
    config_maps, warnings = {}, list(given.warnings)
    for obj in objects:
        name = dig(obj, "metadata", "name")
        what = f"{obj.get('kind')} {name}" if isinstance(obj, dict) else "A template under extraObjects"
        if dig(obj, "kind") == CONFIG_MAP.name and isinstance(name, str) and name in named and "binaryData" not in obj:
            config_maps[name] = obj.get("data") or {}
            if dig(obj, "metadata", "labels") or dig(obj, "metadata", "annotations"):
                warnings.append(f"{what} in {given.source} is made without its labels and annotations.")
        else:
            warnings.append(f"{what} in {given.source} is not applied: only text ConfigMaps that the spec names are.")
    own = given.data.get("configMaps") or {}
    data = {**given.data, "configMaps": config_maps | own} if config_maps and isinstance(own, dict) else given.data
    return replace(given, data=data, warnings=warnings)
