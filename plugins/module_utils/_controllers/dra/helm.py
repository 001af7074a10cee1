"""Keeps `helm uninstall` from deleting an account.

An upgrade spares an object that carries Helm's resource policy, but an uninstall looks for that policy only in the
manifest that the release has stored. So it goes into both.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

import yaml

from ..._common.data import dig, merged
from ..._common.errors import AccessDenied
from ..._engine.plan import Plan, Step, patch_step
from ..._k8s.kinds import SERVICE_ACCOUNT, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Snapshot
from ..workloads.helm import (
    Release,
    decode_release,
    encode_release,
    hide_release_content,
    is_current,
    records_of,
    release_of,
)

KEEP = {"helm.sh/resource-policy": "keep"}
_SEPARATOR = re.compile(r"(?m)(^---[^\S\n]*\n(?:#.*\n)*)")


def protect(snapshot: Snapshot, accounts: Iterable[Manifest], *, is_installed: bool) -> tuple[Plan, set[Key]]:
    """The plan, and the accounts that a release made and no longer deletes.

    While the chart `is_installed`, an upgrade may have stored a new manifest.
    """
    releases: dict[Release, list[Manifest]] = defaultdict(list)
    for account in accounts:
        if release := release_of(account):
            releases[release].append(account)
    plan, safe = Plan(), set[Key]()
    for release, made in releases.items():
        try:
            steps = _amendments(snapshot, release, {obj.key for obj in made})
        except (AccessDenied, ValueError) as error:
            cause = str(error) if isinstance(error, AccessDenied) else "Its record cannot be read."
            exposed = [one.key for one in made if is_installed or not KEEP.items() <= one.annotations.items()]
            plan.warnings += [
                f"Uninstalling the Helm release {release.name} may still delete {one}. {cause}" for one in exposed
            ]
        else:
            plan.steps += steps
            safe |= set() if steps else {obj.key for obj in made}
    return plan, safe


def _amendments(snapshot: Snapshot, release: Release, accounts: Collection[Key]) -> list[Step]:
    steps = []
    for record in filter(is_current, records_of(snapshot, release)):
        content = decode_release(record)
        text = "".join(_kept(part, release.namespace, accounts) for part in _SEPARATOR.split(content["manifest"]))
        if text != content["manifest"]:
            after = merged(record, {"data": {"release": encode_release({**content, "manifest": text}, record)}})
            step = patch_step(record, after, "Helm is to keep the account of the ComputeDomains' daemons")
            steps.append(hide_release_content(step, keeps=sorted(map(str, accounts))))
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
    if dig(obj, "kind") != SERVICE_ACCOUNT.name or key not in accounts:
        return document
    account = Manifest(obj)
    if KEEP.items() <= account.annotations.items():
        return document
    return yaml.safe_dump(dict(account.with_metadata(annotations=KEEP)), sort_keys=False)
