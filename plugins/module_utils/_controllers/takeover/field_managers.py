"""This module moves an object's fields from one manager to another.

A server-side apply removes only the fields of its own manager, and conflicts with those of any other.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from ..._common.data import Json, dig, merged
from ..._fleet.ownership import is_managed_by_gpu_operator
from ..._k8s.kinds import SERVICE_ACCOUNT
from ..._k8s.names import FIELD_MANAGER
from ..._k8s.objects import Manifest

_PREVIOUS_MANAGERS = ("gpu-operator", "helm", "helm-controller", "argocd-controller", "argocd-application-controller")


def take_fields(live: Manifest) -> list[Json] | None:
    """Return `managedFields` with the previous manager's fields as ours, or None if there is nothing to take.

    A field that was patched by hand or injected keeps its manager.
    """

    def is_previous(entry: Json) -> bool:
        if entry["manager"] == FIELD_MANAGER:
            # A release has put the GPU Operator's template back with a patch of ours.
            return entry["operation"] == "Update" and is_managed_by_gpu_operator(live)
        sets_owner = dig(entry, "fieldsV1", "f:metadata", "f:ownerReferences")
        return entry["manager"] in _PREVIOUS_MANAGERS or bool(sets_owner) or _sets_selector(entry)

    return None if live.kind == SERVICE_ACCOUNT else _transfer(live, is_previous, FIELD_MANAGER, "Apply")


def give_fields(live: Manifest, manager: str, operation: str) -> list[Json] | None:
    """Return `managedFields` with our fields as the manager's, or None if we have none."""
    return _transfer(live, lambda entry: entry["manager"] == FIELD_MANAGER, manager, operation)


def creator_of(workload: Manifest) -> tuple[str, str] | None:
    """Return the manager that created a workload, and its operation."""
    entries = filter(_sets_selector, _entries(workload))
    return next(((entry["manager"], entry["operation"]) for entry in entries), None)


def _entries(obj: Manifest) -> list[Json]:
    return dig(obj, "metadata", "managedFields") or []


def _sets_selector(entry: Json) -> bool:
    return dig(entry, "fieldsV1", "f:spec", "f:selector") is not None


def _transfer(live: Manifest, is_source: Callable[[Json], bool], manager: str, operation: str) -> list[Json] | None:
    main_entries = [entry for entry in _entries(live) if "subresource" not in entry]
    joined = [entry for entry in main_entries if is_source(entry)]
    if not joined:
        return None
    joined += [entry for entry in main_entries if (entry["manager"], entry["operation"]) == (manager, operation)]
    fields: Json = reduce(merged, (entry["fieldsV1"] for entry in joined))
    new_entry = {**joined[0], "manager": manager, "operation": operation, "fieldsV1": fields}
    return [new_entry, *(entry for entry in _entries(live) if entry not in joined)]
