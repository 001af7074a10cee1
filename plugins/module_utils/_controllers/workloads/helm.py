"""The records in which Helm keeps a release: one Secret or ConfigMap for each revision."""

from __future__ import annotations

import base64
import gzip
import json
import re
import zlib
from dataclasses import replace
from typing import NamedTuple

from ..._common.data import Json, dig
from ..._engine.plan import Step
from ..._k8s.kinds import CONFIG_MAP, SECRET
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot

_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?")
_LARGEST_RECORD = 64 * 2**20


class Release(NamedTuple):
    namespace: str
    name: str


def release_of(obj: Manifest) -> Release | None:
    """The one that made the object."""
    release = Release(*(obj.annotations.get(f"meta.helm.sh/release-{part}", "") for part in Release._fields))
    return release if all(map(_NAME.fullmatch, release)) else None


def records_of(snapshot: Snapshot, release: Release, owner: str = "helm") -> list[Manifest]:
    """Helm finds them by their `owner` label."""
    queries = (Query(kind, release.namespace, f"owner={owner},name={release.name}") for kind in (SECRET, CONFIG_MAP))
    return next(filter(None, map(snapshot.list, queries)), [])


def is_current(record: Manifest) -> bool:
    return record.labels.get("status") not in ("superseded", "uninstalled")


def decode_release(record: Manifest) -> Json:
    """Helm encodes gzipped JSON in base64, and a Secret does so once more. Raises ValueError."""
    data = base64.b64decode(dig(record, "data", "release") or "")
    data = base64.b64decode(data) if record.kind == SECRET else data
    try:
        content = json.loads(zlib.decompressobj(wbits=31).decompress(data, _LARGEST_RECORD))
    except zlib.error as error:
        raise ValueError from error
    if not isinstance(dig(content, "manifest"), str):
        raise ValueError
    return dict(content)


def encode_release(content: Json, record: Manifest) -> str:
    data = base64.b64encode(gzip.compress(json.dumps(content).encode(), mtime=0))
    return (base64.b64encode(data) if record.kind == SECRET else data).decode()


def hide_release_content(step: Step, **gist: object) -> Step:
    """A record holds the release's values, passwords included, so a diff shows only its metadata and the `gist`."""
    before, after = (
        {part: dig(one, part) for part in ("apiVersion", "kind", "metadata")} for one in (step.before, step.after)
    )
    return replace(step, before=Manifest(before), after=Manifest(after | gist))
