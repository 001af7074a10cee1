"""This module tracks which values of a spec are secret because they came from Ansible Vault.

It marks each such value with a short checksum in an annotation on the stored resource. The marks let every later run
hide the values too, whatever its own input is: an uninstall, the operator, or an edit that replaces them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from functools import cache
from typing import Any

from .._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .._api.crd import schema_of
from .._api.scalars import TypedFloat, TypedInt
from .._common.data import checksum, dig, index_by_name, walk_strings, walk_values
from .._common.secrets import contains_secret
from .._k8s.names import VAULT_MARKS_ANNOTATION
from .._k8s.objects import Manifest

# An annotation's size is limited. With more marks than this, one wildcard stands for every value.
_MAX_MARKS = 2000
_WILDCARD_MARK = "*"


@cache
def _public_values() -> frozenset[str]:
    """Return the spec's defaults and choices. They are public, and hiding `driver` would garble every message."""
    choices = [
        schema.get("enum", []) for schema in walk_values(schema_of(ClusterPolicySpec)) if isinstance(schema, dict)
    ]
    common_values = ("", "true", "false", "Always", "Never", "Equal", "Exists", "NoExecute", "PreferNoSchedule")
    return frozenset([*walk_strings(DEFAULT_DATA), *walk_strings(choices), *common_values])


def without_public_values(values: Iterable[str]) -> set[str]:
    return {value for value in values if value not in _public_values()}


def values_of(data: Any) -> Iterator[str]:
    """Yield every string and number in `data` as text. Keys and `name` fields are left out, as they only identify."""
    if isinstance(data, dict):
        for key, value in data.items():
            if key != "name":
                yield from values_of(value)
    elif isinstance(data, list):
        for item in data:
            yield from values_of(item)
    elif isinstance(data, str):
        yield data
    elif isinstance(data, int | float) and not isinstance(data, bool):
        yield data.text if isinstance(data, TypedInt | TypedFloat) else str(data)


def marked_values(resource: Manifest) -> set[str]:
    """Return the values of the resource's spec that an earlier run marked."""
    marks = _marks_on(resource)
    if not marks:
        return set()
    values = values_of(resource.get("spec"))
    return without_public_values(value for value in values if _WILDCARD_MARK in marks or _mark_of(value) in marks)


def marked_values_in(contents: Iterable[Any], resources: Iterable[Manifest]) -> set[str]:
    """Return the values in `contents` that any of the resources marks, such as those left from an earlier spec.

    `contents` is not read if there are no marks.
    """
    marks = {mark for resource in resources for mark in _marks_on(resource)}
    if not marks:
        return set()
    return {value for content in contents for value in values_of(content) if _mark_of(value) in marks}


def mark_vaulted_values(
    resource: Manifest, stored: Manifest | None, vaulted: Set[str], *, is_all_vaulted: bool
) -> Manifest:
    """Return the resource with marks for its secret values. A value loses its mark once it is given in plain text.

    The marks of replaced values stay until the next edit, since a workload that is held still has those values.
    """
    old_spec, new_spec = dig(stored, "spec"), resource["spec"]
    new_values = set(values_of(new_spec))
    secret_values = {value for value in new_values if contains_secret(value, vaulted)}

    marks = _marks_on(stored) - {_WILDCARD_MARK}
    if old_spec != new_spec:
        # The values that the previous edit replaced lose their marks now.
        marks &= _marks_of(values_of(old_spec))
    marks -= _marks_of(new_values - secret_values)

    if is_all_vaulted:
        replaced_secrets = set(values_of(old_spec)) - new_values
    else:
        replaced_secrets = set(_values_replaced_by_secrets(old_spec, new_spec, secret_values))
    marks |= _marks_of(without_public_values(secret_values | replaced_secrets))

    annotation = _WILDCARD_MARK if len(marks) > _MAX_MARKS else " ".join(sorted(marks))
    return resource.with_metadata(annotations={VAULT_MARKS_ANNOTATION: annotation or None})


def copy_vault_marks(obj: Manifest, content: Any, sources: Iterable[Manifest]) -> Manifest:
    """Return the object with marks added for those values in `content` that any of the sources marks."""
    source_marks = {mark for source in sources for mark in _marks_on(source)}
    marks = _marks_of(without_public_values(values_of(content))) if source_marks else set()
    if _WILDCARD_MARK not in source_marks:
        marks &= source_marks
    return obj.with_metadata(annotations={VAULT_MARKS_ANNOTATION: " ".join(sorted(marks | _marks_on(obj))) or None})


def _values_replaced_by_secrets(before: Any, after: Any, secret_values: Set[str]) -> Iterator[str]:
    """Yield the old values of fields that now hold a secret. They were secret too, though release 0.1.0 marked none."""
    old_fields, new_fields = index_by_name(before), index_by_name(after)
    if old_fields and new_fields:
        for key in old_fields.keys() & new_fields.keys():
            yield from _values_replaced_by_secrets(old_fields[key], new_fields[key], secret_values)
    elif not secret_values.isdisjoint(values_of(after)):
        yield from set(values_of(before)) - set(values_of(after))


def _marks_on(resource: Manifest | None) -> set[str]:
    return set(resource.annotations.get(VAULT_MARKS_ANNOTATION, "").split()) if resource else set()


def _marks_of(values: Iterable[str]) -> set[str]:
    return {_mark_of(value) for value in values}


def _mark_of(value: str) -> str:
    return checksum(value)[:10]
