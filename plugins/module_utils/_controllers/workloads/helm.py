"""This module reads and writes Helm's release records. Each revision of a release has one Secret or ConfigMap."""

from __future__ import annotations

import base64
import re
from dataclasses import replace
from typing import NamedTuple

from ..._common.data import Json, dig
from ..._common.packing import pack_json, unpack_json
from ..._engine.plan import Step
from ..._k8s.kinds import CONFIG_MAP, SECRET
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot

_VALID_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?")
_MAX_RECORD_BYTES = 64 * 2**20


class Release(NamedTuple):
    namespace: str
    name: str


def release_of(obj: Manifest) -> Release | None:
    """Return the Helm release that created the object."""
    namespace = obj.annotations.get("meta.helm.sh/release-namespace", "")
    name = obj.annotations.get("meta.helm.sh/release-name", "")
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


def encode_release(content: Json, record: Manifest) -> str:
    data = base64.b64encode(pack_json(content))
    if record.kind == SECRET:
        data = base64.b64encode(data)
    return data.decode()


def hide_release_content(step: Step, **summary: object) -> Step:
    """Make the step's diff show only the record's metadata and `summary`, because its values may hold passwords."""
    return replace(step, before=Manifest(_header(step.before)), after=Manifest(_header(step.after) | summary))


def _header(record: Manifest | None) -> Json:
    return {field: dig(record, field) for field in ("apiVersion", "kind", "metadata")}
