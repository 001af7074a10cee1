"""This module keeps each custom resource's last valid spec in a ConfigMap, the spec record.

Unlike an operand's objects, the record does not have the Namespace as a second owner. So it also shows how the
resource was deleted: only `--cascade=orphan` leaves it behind without an owner.
"""

from __future__ import annotations

import base64
from dataclasses import replace

from .._common.data import Json, checksum, dig
from .._common.packing import pack_json, unpack_json
from .._engine.plan import Plan, create_step, delete_step, patch_step
from .._k8s.kinds import CLUSTER_POLICY, CONFIG_MAP, GPU_CLUSTER, Key
from .._k8s.objects import Manifest
from .._k8s.views import manifest
from .scope import Scope

_FILE_NAME = "spec.json.gz"
_MAX_NAME_LENGTH = 200
_MAX_SPEC_BYTES = 16 * 2**20


def last_valid_spec(scope: Scope) -> Json | None:
    """Return the recorded spec. Return None if there is none, it is another resource's, or it was damaged by hand."""
    record = _stored_record(scope)
    if record is None or not scope.owner.controls(record):
        return None
    try:
        packed = base64.b64decode(dig(record, "binaryData", _FILE_NAME) or "")
        return dict(unpack_json(packed, _MAX_SPEC_BYTES))
    except (TypeError, ValueError):
        return None


def record_spec(scope: Scope, spec: Json) -> Plan:
    """Return a plan that stores the spec as the last valid one."""
    key, stored = _record_key(scope), _stored_record(scope)
    if last_valid_spec(scope) == spec or (stored and stored.is_terminating):
        return Plan()
    content = {_FILE_NAME: base64.b64encode(pack_json(spec)).decode()}
    record = Manifest(stored or manifest(CONFIG_MAP, key.name, key.namespace), binaryData=content)
    record = record.with_metadata(ownerReferences=[scope.owner.reference])
    why = "it holds the last valid spec"
    step = patch_step(stored, record, why) if stored else create_step(record, why)
    return Plan([replace(step, is_bookkeeping=True)])


def delete_spec_record(scope: Scope) -> Plan:
    """Return a plan that deletes the resource's spec record."""
    record = _stored_record(scope)
    if record is None or not scope.owner.controls(record) or record.is_terminating:
        return Plan()
    return Plan([replace(delete_step(record, "its resource is no longer ours"), is_bookkeeping=True)])


def has_orphaned_record(scope: Scope) -> bool:
    """Return whether the resource was deleted with `--cascade=orphan`."""
    record = _stored_record(scope)
    return record is not None and not record.owners


def has_orphaned_policy_record(scope: Scope) -> bool:
    """Return whether any policy left an orphaned record. Once a policy is gone, its kind and name are unknown."""
    prefixes = (_name_prefix(CLUSTER_POLICY.name), _name_prefix(GPU_CLUSTER.name))
    records = (config_map for name, config_map in scope.by_name(CONFIG_MAP).items() if name.startswith(prefixes))
    return any(not record.owners for record in records)


def _name_prefix(kind_name: str) -> str:
    return f"gpufleet-{kind_name.lower()}-"


def _record_key(scope: Scope) -> Key:
    prefix = _name_prefix(scope.owner.kind)
    name = prefix + scope.owner.name
    if len(name) > _MAX_NAME_LENGTH:
        name = prefix + checksum(scope.owner.name)
    return Key(CONFIG_MAP, scope.namespace, name)


def _stored_record(scope: Scope) -> Manifest | None:
    return scope.by_name(CONFIG_MAP).get(_record_key(scope).name)
