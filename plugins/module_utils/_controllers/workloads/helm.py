"""This module reads and writes Helm's release records. Each revision of a release has one Secret or ConfigMap."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import yaml

from ..._common.data import Json, dig, merged
from ..._common.packing import pack_json, unpack_json
from ..._engine.plan import Step
from ..._k8s.kinds import CONFIG_MAP, SECRET, Key, Kind
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot

_VALID_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?")
_MAX_RECORD_BYTES = 64 * 2**20
_NAMESPACE_ANNOTATION = "meta.helm.sh/release-namespace"
_NAME_ANNOTATION = "meta.helm.sh/release-name"
_DOCUMENT_SEPARATOR = re.compile(r"(?m)(^---[^\S\n]*\n(?:#.*\n)*)")


class Release(NamedTuple):
    namespace: str
    name: str


def release_of(obj: Manifest) -> Release | None:
    """Return the Helm release that created the object."""
    namespace = obj.annotations.get(_NAMESPACE_ANNOTATION, "")
    name = obj.annotations.get(_NAME_ANNOTATION, "")
    if _VALID_NAME.fullmatch(namespace) and _VALID_NAME.fullmatch(name):
        return Release(namespace, name)
    return None


def records_of(snapshot: Snapshot, release: Release, owner: str = "helm") -> list[Manifest]:
    """Return the release's records that have this `owner` label. Helm finds its records by that label."""
    for kind in (SECRET, CONFIG_MAP):
        if records := snapshot.list(Query(kind, release.namespace, f"owner={owner},name={release.name}")):
            return records
    return []


def is_current(record: Manifest) -> bool:
    return record.labels.get("status") not in ("superseded", "uninstalled")


def decode_release(record: Manifest) -> Json:
    """Return the release in a record. Raise ValueError if the record is damaged."""
    # Helm encodes gzipped JSON in base64, and a Secret encodes that once more.
    data = base64.b64decode(dig(record, "data", "release") or "")
    if record.kind == SECRET:
        data = base64.b64decode(data)
    content = unpack_json(data, _MAX_RECORD_BYTES)
    if not isinstance(dig(content, "manifest"), str):
        raise ValueError("the release has no manifest")
    return dict(content)


def helm_marks(release: Release) -> Json:
    """Return the metadata by which Helm recognizes the objects of a release."""
    annotations = {_NAMESPACE_ANNOTATION: release.namespace, _NAME_ANNOTATION: release.name}
    return {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations}


def manifest_objects(content: Json, namespace: str, kinds: Collection[Kind]) -> dict[Key, Manifest]:
    """Return the objects of these kinds in a release's manifest. Raise ValueError if it is not valid YAML."""
    documents = _DOCUMENT_SEPARATOR.split(content["manifest"])
    return dict(filter(None, (_read_document(document, namespace, kinds) for document in documents)))


def edit_manifest(
    record: Manifest, namespace: str, keys: Collection[Key], edit: Callable[[Key, Manifest], Manifest]
) -> Manifest:
    """Return the record with these objects of its manifest edited. Raise ValueError if the record is damaged."""

    def edit_document(document: str) -> str:
        # Parsing is slow, and most documents are of other objects.
        candidates = [key for key in keys if key.name in document]
        found = _read_document(document, namespace, {key.kind for key in candidates})
        if not (found and found[0] in candidates):
            return document
        edited = edit(*found)
        # The round trip through JSON turns our subclasses of dict into plain ones.
        return document if edited == found[1] else yaml.safe_dump(json.loads(json.dumps(edited)), sort_keys=False)

    content = decode_release(record)
    text = "".join(map(edit_document, _DOCUMENT_SEPARATOR.split(content["manifest"])))
    if text == content["manifest"]:
        return record
    return merged(record, {"data": {"release": _encode_release({**content, "manifest": text}, record)}})


def _read_document(document: str, namespace: str, kinds: Collection[Kind]) -> tuple[Key, Manifest] | None:
    if not any(kind.name in document for kind in kinds):
        return None
    try:
        obj = yaml.safe_load(document)
    except yaml.YAMLError as error:
        raise ValueError("the release's manifest is not valid YAML") from error
    for kind in kinds:
        if dig(obj, "kind") == kind.name and dig(obj, "metadata", "name"):
            own_namespace = (obj["metadata"].get("namespace") or namespace) if kind.namespaced else ""
            return Key(kind, own_namespace, obj["metadata"]["name"]), Manifest(obj)
    return None


def _encode_release(content: Json, record: Manifest) -> str:
    data = base64.b64encode(pack_json(content))
    if record.kind == SECRET:
        data = base64.b64encode(data)
    return data.decode()


def hide_release_content(step: Step, **summary: object) -> Step:
    """Make the step's diff show only the record's metadata and `summary`, because its values may hold passwords."""
    return replace(step, before=Manifest(_header(step.before)), after=Manifest(_header(step.after) | summary))


def _header(record: Manifest | None) -> Json:
    return {field: dig(record, field) for field in ("apiVersion", "kind", "metadata")}
