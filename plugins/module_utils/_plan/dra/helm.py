"""Keeps `helm uninstall` from deleting an account.

An upgrade spares an object that carries Helm's resource policy, but an uninstall looks for that policy only in the
manifest that the release has stored. So it goes into both.
"""

from __future__ import annotations

import base64
import gzip
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import yaml

from ..._data import Json, dig
from ..._errors import AccessDenied
from ..._objects import (
    CONFIG_MAP,
    SECRET,
    SERVICE_ACCOUNT,
    Key,
    Manifest,
    annotations_of,
    key_of,
    kind_of,
    with_metadata,
)
from ..snapshot import Query, Snapshot
from ..steps import Plan, Step, edit

KEEP = {"helm.sh/resource-policy": "keep"}
_RELEASE = ("meta.helm.sh/release-namespace", "meta.helm.sh/release-name")
_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?")
_SEPARATOR = re.compile(r"(?m)(^---[^\S\n]*\n(?:#.*\n)*)")
_LARGEST_RECORD = 64 * 2**20


def protect(snapshot: Snapshot, accounts: Iterable[Manifest]) -> tuple[Plan, set[Key]]:
    """The plan, and the accounts that a release made and no longer deletes."""
    releases: dict[tuple[str, ...], list[Manifest]] = defaultdict(list)
    for account in accounts:
        release = tuple(annotations_of(account).get(key, "") for key in _RELEASE)
        if all(map(_NAME.fullmatch, release)):
            releases[release].append(account)
    plan, safe = Plan(), set[Key]()
    for (namespace, name), made in releases.items():
        try:
            steps = _amendments(snapshot, namespace, name, set(map(key_of, made)))
        except (AccessDenied, ValueError) as error:
            cause = str(error) if isinstance(error, AccessDenied) else "Its record cannot be read."
            exposed = [key_of(one) for one in made if not KEEP.items() <= annotations_of(one).items()]
            plan.warnings += [
                f"Uninstalling the Helm release {name} would still delete {one}. {cause}" for one in exposed
            ]
        else:
            plan.steps += steps
            safe |= set() if steps else set(map(key_of, made))
    return plan, safe


def _amendments(snapshot: Snapshot, namespace: str, name: str, accounts: Collection[Key]) -> list[Step]:
    labels = f"owner=helm,name={name},status notin (superseded,uninstalled)"
    records: Sequence[Manifest] = snapshot.list(Query(SECRET, namespace, labels)) or snapshot.list(
        Query(CONFIG_MAP, namespace, labels)
    )
    steps = []
    for record in records:
        release = _unpacked(record)
        text = "".join(_kept(part, namespace, accounts) for part in _SEPARATOR.split(release["manifest"]))
        if text != release["manifest"]:
            after = {**record, "data": {**record["data"], "release": _packed({**release, "manifest": text}, record)}}
            step = edit(record, after, "Helm is to keep the account of the ComputeDomains' daemons")
            # A release holds its values, passwords included.
            bare = {part: record[part] for part in ("apiVersion", "kind", "metadata")}
            steps.append(replace(step, before=bare, after={**bare, "keeps": sorted(map(str, accounts))}))
    return steps


def _kept(document: str, namespace: str, accounts: Collection[Key]) -> str:
    """Every other document stays as it is, byte for byte."""
    if SERVICE_ACCOUNT.name not in document or not any(key.name in document for key in accounts):
        return document
    try:
        obj = yaml.safe_load(document)
    except yaml.YAMLError as error:
        raise ValueError from error
    key = Key(SERVICE_ACCOUNT, dig(obj, "metadata", "namespace") or namespace, dig(obj, "metadata", "name"))
    if dig(obj, "kind") != SERVICE_ACCOUNT.name or key not in accounts or KEEP.items() <= annotations_of(obj).items():
        return document
    return yaml.safe_dump(with_metadata(obj, annotations=KEEP), sort_keys=False)


def _unpacked(record: Manifest) -> Json:
    """Helm encodes gzipped JSON in base64, and a Secret does so once more."""
    packed = base64.b64decode(dig(record, "data", "release") or "")
    packed = base64.b64decode(packed) if kind_of(record) == SECRET else packed
    try:
        release = json.loads(zlib.decompressobj(wbits=31).decompress(packed, _LARGEST_RECORD))
    except zlib.error as error:
        raise ValueError from error
    if not isinstance(dig(release, "manifest"), str):
        raise ValueError
    return dict(release)


def _packed(release: Json, record: Manifest) -> str:
    packed = base64.b64encode(gzip.compress(json.dumps(release).encode(), mtime=0))
    return (base64.b64encode(packed) if kind_of(record) == SECRET else packed).decode()
