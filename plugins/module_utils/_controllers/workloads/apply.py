"""Brings one object to its desired state, unless it is somebody else's."""

from __future__ import annotations

from ..._common.data import merged
from ..._common.errors import INVALID, ApiError
from ..._engine.compare import contains, describe_change, is_applied, without_server_fields
from ..._engine.plan import Plan, Step, preconditions
from ..._fleet.scope import Scope
from ..._k8s.objects import (
    NAMESPACE,
    OPERAND_LABEL,
    WORKLOADS,
    Key,
    Manifest,
    Owner,
    controller_of,
    is_terminating,
    key_of,
    kind_of,
    labels_of,
    operand_of,
    owners_of,
    with_metadata,
)
from ..._k8s.snapshot import Snapshot


def mark_as_owned(obj: Manifest, operand: str, owner: Owner) -> Manifest:
    """`obj` with the marks of ownership. Pods get the label too, which finds them after their workload is gone."""
    label = {OPERAND_LABEL: operand}
    if kind_of(obj) in WORKLOADS:
        obj = merged(obj, {"spec": {"template": {"metadata": {"labels": label}}}})
    return with_metadata(anchored(obj, owner), labels=label)


def anchored(obj: Manifest, owner: Owner) -> Manifest:
    return with_metadata(obj, ownerReferences=[*_other_owners(obj, owner), *owner.references])


def unmark_as_owned(obj: Manifest, owner: Owner) -> Manifest:
    return with_metadata(obj, labels={OPERAND_LABEL: None}, ownerReferences=_other_owners(obj, owner) or None)


def _other_owners(obj: Manifest, owner: Owner) -> list[Manifest]:
    return [reference for reference in owners_of(obj) if reference["uid"] != owner.uid]


def is_orphan_of(obj: Manifest, operand: str) -> bool:
    """A backup restores our objects with their labels but without their owner."""
    return operand_of(obj) == operand and not owners_of(obj)


def is_going(obj: Manifest, owner: Owner) -> bool:
    """Being deleted, or about to be, because it belonged to an earlier resource of the owner's name."""
    controller = controller_of(obj)
    namesake = (controller.get("kind"), controller.get("name")) == (owner.kind, owner.name)
    return is_terminating(obj) or (namesake and not owner.controls(obj))


def describe_owner(obj: Manifest) -> str:
    if owners := owners_of(obj):
        return f"{owners[0]['kind']} {owners[0]['name']}"
    return labels_of(obj).get("app.kubernetes.io/managed-by", "someone else")


def ensure(scope: Scope, desired: Manifest, needs: tuple[Key, ...] = ()) -> Plan:
    """`desired` is marked. A foreign object is never written: it is used if it does the job, and refused if not."""
    key, operand = key_of(desired), operand_of(desired)
    live = scope.snapshot.get(key)
    if live and is_going(live, scope.owner):
        return Plan(held=[key], settling=[f"{operand}: waiting for the old {key} to be deleted."])
    if live is None or scope.owner.controls(live) or is_orphan_of(live, operand):
        return apply(scope.snapshot, desired, f"part of {operand}", needs)
    if key.kind not in WORKLOADS and contains(live, merged(desired, {"metadata": None})):
        return Plan()
    refusal = (
        f"{operand}: {key} belongs to {describe_owner(live)} and differs from what is needed, so it was left alone."
    )
    return Plan(held=[key], errors=[f"{refusal} Delete it, or make the spec use another."])


def apply(snapshot: Snapshot, desired: Manifest, why_new: str, needs: tuple[Key, ...] = ()) -> Plan:
    key = key_of(desired)
    live = snapshot.get(key)
    if live and is_applied(desired, live):
        return Plan()
    # Users' settings end up in workloads, so the server judges a new one too before the spec is stored.
    can_try = live or (key.kind in WORKLOADS and snapshot.get(Key(NAMESPACE, "", key.namespace)))
    try:
        after = snapshot.preview(desired) if can_try else desired
    except ApiError as error:
        refusal = [str(error)]
        return Plan(held=[key], vetoes=refusal) if error.status == INVALID else Plan(held=[key], errors=refusal)
    if live is None:
        return Plan([Step("apply", key, desired, why_new, None, desired, needs)])
    if without_server_fields(after) == without_server_fields(live):
        return Plan()
    body = with_metadata(desired, **preconditions(live))
    return Plan([Step("apply", key, body, describe_change(live, after), live, after, needs)])
