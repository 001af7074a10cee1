"""This module finds the resources in a file: a ClusterPolicy, GPUCluster or chart values, NVIDIADrivers, ConfigMaps."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .._api.cluster_policy import ClusterPolicySpec
from .._api.gpu_cluster import GpuClusterSpec
from .._api.nvidia_driver import NvidiaDriverSpec
from .._api.problems import Problem, ProblemReason, SourceFileError
from .._api.scalars import as_text
from .._common.data import Json, dig, walk_strings
from .._common.limits import refuse_oversized
from .._k8s.kinds import CONFIG_MAP, GPU_CLUSTER, KINDS, NVIDIA_DRIVER, Kind
from .chart_keys import find_values, sections
from .foreign_keys import find_hidden_values
from .main_document import POLICY_KINDS, ValuesSearch
from .parse import SpecInput
from .yaml_file import Document, Location, SourceMap, format_location, read_documents

_SPEC_KEYS = {
    field.alias
    for model in (ClusterPolicySpec, GpuClusterSpec, NvidiaDriverSpec)
    for field in model.model_fields.values()
}


def input_from_params(params: Mapping[str, Any], read: Callable[[str | bytes, str], SpecInput]) -> SpecInput | None:
    """Return the input from a module's `src` or `spec` option, or None if neither is set. `read` reads the file."""
    if not params["src"]:
        refuse_oversized(params["spec"], "spec")
        if params["spec"] is None:
            return None
        spec, problems = _without_hidden_values(Document(params["spec"], SourceMap()))
        return SpecInput("spec", spec, problems=problems, is_new=True)
    # The action plugin resolves the path or decrypts the file, and passes the user's name for it in src_label.
    label = params.get("src_label") or params["src"]
    decrypted = dig(params.get("vaulted"), "src")
    is_vaulted = decrypted is not None
    try:
        spec_input = read(base64.b64decode(decrypted) if is_vaulted else params["src"], label)
    except SourceFileError as error:
        # The cause is dropped, because the parser's own error quotes the file.
        message = error.redacted_message if is_vaulted else str(error)
        raise SourceFileError(error.reason, message, error.line) from None
    refuse_oversized(spec_input.contents, label)
    return replace(spec_input, is_vaulted=is_vaulted)


def declared_kind(given: SpecInput) -> Kind | None:
    """Return the kind that the input declares. A bare spec with a draDriver section counts as a GPUCluster."""
    if given.kind:
        return given.kind
    return GPU_CLUSTER if "draDriver" in given.data else None


def read_source(path: str | bytes, label: str) -> SpecInput:
    """Return the file's ClusterPolicy or GPUCluster, with its NVIDIADrivers and the ConfigMaps that it names."""
    main, other_documents = _read_file(path, label)
    if main is None:
        kinds = ", ".join(sorted({str(document.kind) for document in other_documents}))
        message = f"{label} holds only {kinds}. Give a ClusterPolicy, a GPUCluster, or the gpu-operator chart's values."
        message += ValuesSearch(other_documents, label).describe_values()
        if NVIDIA_DRIVER.name in kinds:
            message += " A file with only NVIDIADrivers is for the module nvidia_driver."
        raise SourceFileError(ProblemReason.NO_RESOURCE, message)
    pools = _collect_pools(label, main, other_documents)
    if main.policy_only_values:
        main = replace(main, policy_only_values=replace(main.policy_only_values, is_new=True, is_applied=False))
    return _with_config_maps(replace(main, pools=pools, is_new=True), other_documents)


def read_pool(path: str | bytes, label: str, name: str) -> SpecInput:
    """Return the file's NVIDIADriver of that name, or else its only NVIDIADriver."""
    main, other_documents = _read_file(path, label)
    pools = _collect_pools(label, main, other_documents)
    if not pools:
        raise SourceFileError(ProblemReason.NO_RESOURCE, f"{label} holds no NVIDIADriver.")
    candidates = [pool for pool in pools if pool.name == name] or pools
    if len(candidates) > 1:
        names = ", ".join(pool.name for pool in pools)
        message = f"{label} holds the NVIDIADrivers {names}. Set name to one of them."
        raise SourceFileError(ProblemReason.SEVERAL_RESOURCES, message)
    warnings = list(candidates[0].warnings)
    if main is None:
        for document in other_documents:
            if isinstance(document.data, dict) and document.kind != NVIDIA_DRIVER.name:
                warnings.append(f"{document.kind} {document.name} in {label} is not applied by nvidia_driver.")
    # Values that could not be read may configure this NVIDIADriver too.
    is_from_values = main is not None and candidates[0] in main.pools
    problems = main.problems if main and is_from_values else candidates[0].problems
    return replace(candidates[0], warnings=warnings, problems=problems)


def _read_file(path: str | bytes, label: str) -> tuple[SpecInput | None, list[Document]]:
    """Return the input from the file's main document, if it has one, and the objects that accompany it."""
    documents = [item for document in read_documents(path, label) for item in _expand_list(document)]
    if not documents:
        # A truncated file would otherwise reset every setting.
        raise SourceFileError(ProblemReason.EMPTY_FILE, f"{label} is empty. To use the defaults, write {{}} in it.")
    search = ValuesSearch(documents, label)
    main = search.find_main()
    # Ansible's playbooks and task files are lists.
    if not all(isinstance(document.data, dict) or (main and document is main.document) for document in documents):
        message = f"{label} must hold a ClusterPolicy, a GPUCluster or chart values, not a list or plain text."
        raise SourceFileError(ProblemReason.WRONG_TYPE, message + search.describe_values())
    if main is None:
        return None, documents
    if main.document.at("sops", "mac").data:
        message = f"{label} is encrypted with SOPS. Decrypt it, or encrypt it with Ansible Vault instead."
        raise SourceFileError(ProblemReason.ENCRYPTED, message, main.document.at("sops").line)
    if main.document.kind in POLICY_KINDS:
        others = [document for document in documents if document is not main.document]
        return _from_resource(main.document, KINDS[main.document.kind], label), others
    spec_input, others = search.read_values(main)
    return spec_input, [*others, *spec_input.extra_objects]


def _without_hidden_values(spec: Document) -> tuple[Json, list[Problem]]:
    """Return a spec without the keys that hold its settings too deep, which even strict: false refuses."""
    hidden = find_hidden_values(spec, {*_SPEC_KEYS, *sections()})
    return {key: value for key, value in spec.data.items() if key not in hidden}, list(hidden.values())


def _collect_pools(label: str, main: SpecInput | None, documents: list[Document]) -> list[SpecInput]:
    """Return the default NVIDIADriver that chart values define, if any, and the NVIDIADrivers among `documents`."""
    pools = list(main.pools) if main else []
    for document in documents:
        if document.kind == NVIDIA_DRIVER.name:
            pool = _from_resource(document, NVIDIA_DRIVER, label)
            pools.append(replace(pool, source=f"NVIDIADriver {pool.name} in {label}", is_new=True))
    names = [pool.name for pool in pools]
    for name in names:
        if names.count(name) > 1:
            message = f"{label} defines the NVIDIADriver {name} twice. Keep one."
            raise SourceFileError(ProblemReason.SEVERAL_RESOURCES, message)
    return pools


def _expand_list(document: Document) -> list[Document]:
    """Return the items of a Kubernetes List, or else the document itself."""
    items = document.at("items")
    if str(document.kind).endswith("List") and isinstance(items.data, list):
        return items.items
    return [document]


def _from_resource(document: Document, kind: Kind, label: str) -> SpecInput:
    resource = document.data
    problems = []
    for key in resource:
        if key not in ("apiVersion", "kind", "metadata", "spec", "status"):
            message = "unknown field. Settings belong under spec."
            problems.append(Problem(str(key), ProblemReason.UNKNOWN_FIELD, message, document.at(key).line))
    problems += _find_settings_in_metadata(document)
    if resource.get("apiVersion") != kind.api_version:
        problems.append(Problem("apiVersion", ProblemReason.INVALID_VALUE, f"must be {kind.api_version}."))
    spec = resource.get("spec") or {}
    if not isinstance(spec, dict):
        problems.append(Problem("spec", ProblemReason.WRONG_TYPE, "must be a mapping."))
        spec = {}
    spec, hidden_values = _without_hidden_values(Document(spec, document.source_map.at("spec")))
    problems += hidden_values
    pod_metadata_path = "spec" if kind == NVIDIA_DRIVER else "spec.daemonsets"
    warnings = [
        f"metadata.{key} in {label} is not stored. For the operands' pods, use {pod_metadata_path}.{key}."
        for key in ("labels", "annotations")
        if dig(resource, "metadata", key)
    ]
    name = str(as_text(document.name or ""))
    return SpecInput(label, spec, name, problems, warnings, kind=kind, source_map=document.source_map.at("spec"))


def _find_settings_in_metadata(resource: Document) -> list[Problem]:
    """Return a problem for each setting that is indented too far, so that it is part of the metadata."""
    metadata = resource.at("metadata")
    locations: list[Location] = []
    for key, value in metadata.data.items() if isinstance(metadata.data, dict) else ():
        if key in ("labels", "annotations"):
            # Real labels and annotations hold text.
            entries = value.items() if isinstance(value, dict) else ()
            locations += [("metadata", key, name) for name, item in entries if isinstance(item, dict | list)]
        elif key != "managedFields" and value not in (None, {}):
            holds_values = find_values(Document({key: value}, SourceMap())) is not None
            if holds_values or key in ("spec", "enabled", *_SPEC_KEYS):
                locations.append(("metadata", key))
    message = "has no effect under metadata. Check the indentation: settings belong under spec, beside metadata."
    return [
        Problem(format_location(location), ProblemReason.UNREAD_VALUES, message, resource.at(*location).line)
        for location in locations
    ]


def _with_config_maps(spec_input: SpecInput, documents: list[Document]) -> SpecInput:
    """Add the ConfigMaps that the spec names to its configMaps, and warn about the other objects.

    A ConfigMap that the spec names belongs in the operands' namespace. The namespace of any other object is unknown.
    """
    specs = [spec_input.data, *(pool.data for pool in spec_input.pools)]
    # The DCGM exporter's environment variable names its ConfigMap as namespace:name.
    referenced_names = {text.rpartition(":")[2] for text in walk_strings(specs)}
    config_maps, warnings = {}, list(spec_input.warnings)
    source_maps: dict[int | str, SourceMap] = {}
    for document in documents:
        obj, name = document.data, document.name
        title = "A template under extraObjects"
        if isinstance(obj, dict):
            title = f"{document.kind} {name}" if document.kind else f"The document at line {document.line}"
        is_text_config_map = document.kind == CONFIG_MAP.name and "binaryData" not in obj
        if is_text_config_map and isinstance(name, str) and name in referenced_names:
            config_maps[name] = obj.get("data") or {}
            source_maps[name] = document.source_map.at("data")
            if dig(obj, "metadata", "labels") or dig(obj, "metadata", "annotations"):
                warnings.append(f"{title} in {spec_input.source} is created without its labels and annotations.")
        elif document.kind != NVIDIA_DRIVER.name:
            warnings.append(
                f"{title} in {spec_input.source} is not applied. Only text ConfigMaps that the spec names are applied."
            )
    data = spec_input.data
    inline_config_maps = data.get("configMaps") or {}
    if config_maps and isinstance(inline_config_maps, dict):
        data = {**data, "configMaps": config_maps | inline_config_maps}
    source_map = spec_input.source_map
    if source_map and source_maps:
        source_map = SourceMap(0, {"configMaps": SourceMap(0, source_maps)}).merged_with(source_map)
    return replace(spec_input, data=data, warnings=warnings, source_map=source_map)
