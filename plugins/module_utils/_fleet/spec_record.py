"""The ConfigMap in which each custom resource's last valid spec is kept.

It has no anchor, so it also shows how the resource was deleted: only `--cascade=orphan` leaves it without an owner.
"""

from __future__ import annotations

import base64
import gzip
import json
import zlib
from dataclasses import replace

from .._common.data import Json, checksum, dig
from .._engine.plan import Plan, create_step, delete_step, patch_step
from .._k8s.kinds import CLUSTER_POLICY, CONFIG_MAP, GPU_CLUSTER, Key
from .._k8s.objects import Manifest
from .._k8s.views import manifest
from .scope import Scope

_FILE = "spec.json.gz"
_LONGEST_NAME = 200
_LARGEST_SPEC = 16 * 2**20


def _key(scope: Scope) -> Key:
    name = f"gpufleet-{scope.owner.kind.lower()}-{scope.owner.name}"
    if len(name) > _LONGEST_NAME:
        name = f"gpufleet-{scope.owner.kind.lower()}-{checksum(scope.owner.name)}"
    return Key(CONFIG_MAP, scope.namespace, name)


def _live(scope: Scope) -> Manifest | None:
    return scope.by_name(CONFIG_MAP).get(_key(scope).name)


def last_valid_spec(scope: Scope) -> Json | None:
    """None if there is no record for this very resource, or it was damaged by hand."""
    live = _live(scope)
    if live is None or not scope.owner.controls(live):
        return None
    try:
        packed = base64.b64decode(dig(live, "binaryData", _FILE) or "")
        return dict(json.loads(zlib.decompressobj(wbits=31).decompress(packed, _LARGEST_SPEC)))
    except (TypeError, ValueError, zlib.error):
        return None


def record_spec(scope: Scope, spec: Json) -> Plan:
    key, live = _key(scope), _live(scope)
    if last_valid_spec(scope) == spec or (live and live.is_terminating):
        return Plan()
    content = {_FILE: base64.b64encode(gzip.compress(json.dumps(spec).encode(), mtime=0)).decode()}
    record = Manifest(live or manifest(CONFIG_MAP, key.name, key.namespace), binaryData=content)
    record = record.with_metadata(ownerReferences=[scope.owner.reference])
    why = "it holds the last valid spec"
    return Plan([replace(patch_step(live, record, why) if live else create_step(record, why), is_bookkeeping=True)])


def drop_record(scope: Scope) -> Plan:
    live = _live(scope)
    if live is None or not scope.owner.controls(live) or live.is_terminating:
        return Plan()
    return Plan([replace(delete_step(live, "its resource is no longer ours"), is_bookkeeping=True)])


def has_orphaned_record(scope: Scope) -> bool:
    live = _live(scope)
    return live is not None and not live.owners


def has_orphaned_policy_record(scope: Scope) -> bool:
    """For a policy that is gone, and whose kind and name are no longer known."""
    prefixes = tuple(f"gpufleet-{kind.name.lower()}-" for kind in (CLUSTER_POLICY, GPU_CLUSTER))
    records = (live for name, live in scope.by_name(CONFIG_MAP).items() if name.startswith(prefixes))
    return any(not live.owners for live in records)
