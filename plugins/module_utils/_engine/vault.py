"""Decides which values of a spec are secret because they came from a vault, and marks them on the stored resource.

The marks let every later run hide them too, whatever its own input: an uninstall, the operator, or an edit that
replaces them.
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
from .._k8s.names import VAULT_MARKS
from .._k8s.objects import Manifest

# An annotation's size is limited. With more marks than this, one mark stands for every value.
_MOST_MARKS, _EVERYTHING = 2000, "*"


@cache
def _public_words() -> frozenset[str]:
    """The defaults and the choices are in the collection itself, and hiding `driver` would garble every message."""
    choices = (part.get("enum", []) for part in walk_values(schema_of(ClusterPolicySpec)) if isinstance(part, dict))
    words = ("", "true", "false", "Always", "Never", "Equal", "Exists", "NoExecute", "PreferNoSchedule")
    return frozenset([*walk_strings(DEFAULT_DATA), *walk_strings(list(choices)), *words])


def without_public_values(values: Iterable[str]) -> set[str]:
    return {value for value in values if value not in _public_words()}


def values_of(data: Any) -> Iterator[str]:
    """Every value as text. Keys and names are left out: they say which field it is, and name objects."""
    if isinstance(data, dict | list):
        for item in data if isinstance(data, list) else (value for key, value in data.items() if key != "name"):
            yield from values_of(item)
    elif isinstance(data, str):
        yield data
    elif isinstance(data, int | float) and not isinstance(data, bool):
        yield data.text if isinstance(data, TypedInt | TypedFloat) else str(data)


def marked_values(resource: Manifest) -> set[str]:
    """The values of the resource's spec that an earlier run marked."""
    marks = _marks_on(resource)
    values = values_of(resource.get("spec")) if marks else ()
    return without_public_values(value for value in values if _EVERYTHING in marks or _mark(value) in marks)


def earlier_values(holders: Iterable[Any], resources: Iterable[Manifest]) -> set[str]:
    """The marked values that `holders` still have from an earlier spec. They are read only if there are marks."""
    marks = {mark for resource in resources for mark in _marks_on(resource)}
    texts = (text for holder in holders for text in values_of(holder)) if marks else ()
    return {text for text in texts if _mark(text) in marks}


def mark_vaulted_values(
    resource: Manifest, stored: Manifest | None, vaulted: Set[str], *, is_all_vaulted: bool
) -> Manifest:
    """Return a resource with a new spec, marked. A value loses its mark once it is given in plain text.

    The marks of replaced values stay until the next edit, since a workload that is held still has those values.
    """
    before, after = dig(stored, "spec"), resource["spec"]
    values = set(values_of(after))
    secret = {value for value in values if contains_secret(value, vaulted)}
    marks = _marks_on(stored) - {_EVERYTHING}
    if before != after:
        marks &= set(map(_mark, values_of(before)))
    marks -= set(map(_mark, values - secret))
    if is_all_vaulted:
        secret |= set(values_of(before)) - values
    else:
        secret |= set(_replaced(before, after, secret))
    marks |= set(map(_mark, without_public_values(secret)))
    note = _EVERYTHING if len(marks) > _MOST_MARKS else " ".join(sorted(marks))
    return resource.with_metadata(annotations={VAULT_MARKS: note or None})


def _replaced(before: Any, after: Any, secret: Set[str]) -> Iterator[str]:
    """Where a field now holds a secret, its old value was one too, though release 0.1.0 marked none."""
    old, new = index_by_name(before), index_by_name(after)
    if old and new:
        for key in old.keys() & new.keys():
            yield from _replaced(old[key], new[key], secret)
    elif not secret.isdisjoint(values_of(after)):
        yield from set(values_of(before)) - set(values_of(after))


def _marks_on(resource: Manifest | None) -> set[str]:
    return set(resource.annotations.get(VAULT_MARKS, "").split()) if resource else set()


def _mark(value: str) -> str:
    return checksum(value)[:10]
