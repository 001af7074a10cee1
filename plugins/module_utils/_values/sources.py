"""Finds the resources in a file: a ClusterPolicy, a GPUCluster or chart values, NVIDIADrivers, and ConfigMaps."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._api.scalars import as_text
from .._common.data import dig, texts_in
from .._common.errors import FleetError
from .._common.limits import refuse_oversized
from .._k8s.kinds import CLUSTER_POLICY, CONFIG_MAP, GPU_CLUSTER, KINDS, NVIDIA_DRIVER, Kind
from .chart import from_values
from .parse import SpecInput
from .wrappers import RELEASE_KINDS, SCAFFOLDING, from_release, installs_the_chart
from .yaml_file import Document, read_documents

_MAIN_KINDS = (None, CLUSTER_POLICY.name, GPU_CLUSTER.name)


def given_input(params: Mapping[str, Any], read: Callable[[str | bytes, str], SpecInput]) -> SpecInput | None:
    if not params["src"]:
        refuse_oversized(params["spec"], "spec")
        return None if params["spec"] is None else SpecInput("spec", params["spec"])
    # The action plugin passes the path that it found or a decrypted file's content, and keeps the user's name for it.
    label, decrypted = params.get("src_label") or params["src"], dig(params.get("vaulted"), "src")
    try:
        given = read(params["src"] if decrypted is None else base64.b64decode(decrypted), label)
    except FleetError as error:
        # A password that starts with ! is read as a tag, and the parser quotes that.
        raise FleetError(str(error) if decrypted is None else re.sub(r" '(!|tag:).*'", "", str(error))) from None
    refuse_oversized(given.contents, label)
    return replace(given, is_vaulted=decrypted is not None)


def kind_in(given: SpecInput) -> Kind | None:
    """A bare spec shows its kind only by a section that a ClusterPolicy lacks."""
    return given.kind or (GPU_CLUSTER if "draDriver" in given.data else None)


def read_source(path: str | bytes, label: str) -> SpecInput:
    """The file's ClusterPolicy or GPUCluster, with its pools."""
    main, others = _documents(path, label)
    if main is None:
        kinds = ", ".join(sorted({str(_kind(document)) for document in others}))
        raise FleetError(
            f"{label} holds only {kinds}. Give a ClusterPolicy, a GPUCluster, or the gpu-operator chart's values."
            + " NVIDIADrivers alone are for the module nvidia_driver." * (NVIDIA_DRIVER.name in kinds)
        )
    return _with_objects(main, others)


def read_pool(path: str | bytes, label: str, name: str) -> SpecInput:
    """The NVIDIADriver of that name, or the file's only one."""
    main, others = _documents(path, label)
    pools = _pools(label, main, others)
    named = [pool for pool in pools if pool.name == name]
    if len(named or pools) != 1:
        held = f"the NVIDIADrivers {', '.join(pool.name for pool in pools)}. Set name to one of them"
        raise FleetError(f"{label} holds {held if pools else 'no NVIDIADriver'}.")
    chosen = (named or pools)[0]
    beside = [
        f"{obj.get('kind')} {dig(obj, 'metadata', 'name')} in {label} is not applied by nvidia_driver."
        for obj, _ in others
        if isinstance(obj, dict) and obj.get("kind") != NVIDIA_DRIVER.name and main is None
    ]
    return replace(chosen, warnings=chosen.warnings + beside)


def _documents(path: str | bytes, label: str) -> tuple[SpecInput | None, list[Document]]:
    documents = [item for document in read_documents(path, label) for item in _items(document)]
    if not documents:
        # A truncated file would otherwise reset every setting.
        raise FleetError(f"{label} is empty. For the defaults, write {{}} in it.")
    if not all(isinstance(document.data, dict) for document in documents):
        raise FleetError(f"{label} must hold a ClusterPolicy, a GPUCluster or chart values, not a list or plain text.")
    main = [
        one
        for one in documents
        if _kind(one) in _MAIN_KINDS or (_kind(one) in RELEASE_KINDS and installs_the_chart(one))
    ]
    if "HelmChart" in map(_kind, main):
        main = [one for one in main if _kind(one) != "HelmChartConfig"]
    others = [one for one in documents if one not in main]
    if len(main) > 1:
        lines = " and ".join(str(one.places.line) for one in main[:2])
        raise FleetError(
            f"{label} holds {len(main)} ClusterPolicies, GPUClusters or sets of values, at lines {lines}. Keep one."
        )
    if not main:
        return None, others
    if _kind(main[0]) in RELEASE_KINDS:
        given, used = from_release(main[0], label, others)
        others = [one for one in others if one not in used and _kind(one) not in SCAFFOLDING]
    elif "kind" in main[0].data:
        given = _from_resource(main[0], KINDS[_kind(main[0]) or CLUSTER_POLICY.name], label)
    else:
        given = from_values(main[0], label)
    return given, [*others, *given.objects]


def _kind(document: Document) -> Any:
    return document.at("kind").data


def _pools(label: str, main: SpecInput | None, objects: list[Document]) -> list[SpecInput]:
    listed = (_from_resource(obj, NVIDIA_DRIVER, label) for obj in objects if _kind(obj) == NVIDIA_DRIVER.name)
    pools = [
        *(main.pools if main else ()),
        *(replace(one, source=f"NVIDIADriver {one.name} in {label}") for one in listed),
    ]
    names = [pool.name for pool in pools]
    if twice := [name for name in names if names.count(name) > 1]:
        raise FleetError(f"{label} defines the NVIDIADriver {twice[0]} twice. Keep one.")
    return pools


def _items(document: Document) -> list[Document]:
    is_list = str(_kind(document)).endswith("List") and isinstance(document.at("items").data, list)
    return document.at("items").items if is_list else [document]


def _from_resource(document: Document, kind: Kind, label: str) -> SpecInput:
    resource, places = document
    problems = [
        f"line {places.at(key).line}: {key}: unknown field. Settings belong under spec."
        for key in resource
        if key not in ("apiVersion", "kind", "metadata", "spec", "status")
    ]
    if resource.get("apiVersion") != kind.api_version:
        problems.append(f"apiVersion: must be {kind.api_version}.")
    spec = resource.get("spec") or {}
    if not isinstance(spec, dict):
        spec, problems = {}, [*problems, "spec: must be a mapping."]
    for_pods = "spec" if kind == NVIDIA_DRIVER else "spec.daemonsets"
    warnings = [
        f"metadata.{key} in {label} is not stored. For the operands' pods, use {for_pods}.{key}."
        for key in ("labels", "annotations")
        if dig(resource, "metadata", key)
    ]
    name = str(as_text(dig(resource, "metadata", "name") or ""))
    return SpecInput(label, spec, name, problems, warnings, kind=kind, places=places.at("spec"))


def _with_objects(given: SpecInput, objects: list[Document]) -> SpecInput:
    """A ConfigMap that the spec names belongs in the operands' namespace. Where any other belongs is not known."""
    pools = _pools(given.source, given, objects)
    # A name stands alone or, in the exporter's variable, after a namespace.
    named = {text.rpartition(":")[2] for text in texts_in([given.data, *(pool.data for pool in pools)])}
    config_maps, warnings = {}, list(given.warnings)
    for obj, _ in objects:
        name = dig(obj, "metadata", "name")
        what = f"{obj.get('kind')} {name}" if isinstance(obj, dict) else "A template under extraObjects"
        if dig(obj, "kind") == CONFIG_MAP.name and isinstance(name, str) and name in named and "binaryData" not in obj:
            config_maps[name] = obj.get("data") or {}
            if dig(obj, "metadata", "labels") or dig(obj, "metadata", "annotations"):
                warnings.append(f"{what} in {given.source} is made without its labels and annotations.")
        elif dig(obj, "kind") != NVIDIA_DRIVER.name:
            warnings.append(f"{what} in {given.source} is not applied: only text ConfigMaps that the spec names are.")
    own = given.data.get("configMaps") or {}
    data = {**given.data, "configMaps": config_maps | own} if config_maps and isinstance(own, dict) else given.data
    return replace(given, data=data, warnings=warnings, pools=pools)
