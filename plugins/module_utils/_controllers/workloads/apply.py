"""This module marks objects as ours, and plans the server-side apply of one object."""

from __future__ import annotations

from ..._common.data import merged
from ..._common.errors import INVALID, ApiError
from ..._engine.compare import contains, describe_change, is_applied, without_server_fields
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan, Step, preconditions
from ..._fleet.scope import Scope
from ..._k8s.kinds import NAMESPACE, WORKLOADS, Key
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest, Owner, OwnerReference
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import Workload


def mark_as_owned(obj: Manifest, operand: str, owner: Owner) -> Manifest:
    """Return the object with the operand's label and the owner's references."""
    label = {OPERAND_LABEL: operand}
    if isinstance(obj, Workload):
        # Pods get the label too, so that they can be found after their workload is gone.
        obj = merged(obj, {"spec": {"template": {"metadata": {"labels": label}}}})
    return with_owner_references(obj, owner).with_metadata(labels=label)


def unmark_as_owned(obj: Manifest, owner: Owner) -> Manifest:
    return obj.with_metadata(labels={OPERAND_LABEL: None}, ownerReferences=_other_owners(obj, owner) or None)


def with_owner_references(obj: Manifest, owner: Owner) -> Manifest:
    return obj.with_metadata(ownerReferences=[*_other_owners(obj, owner), *owner.references])


def _other_owners(obj: Manifest, owner: Owner) -> list[OwnerReference]:
    return [reference for reference in obj.owners if reference.uid != owner.uid]


def is_orphan_of(obj: Manifest, operand: str) -> bool:
    """Return whether the object has the operand's label but no owner, as it does after a restore from backup."""
    return obj.operand == operand and not obj.owners


def awaits_deletion(obj: Manifest, owner: Owner) -> bool:
    """Return whether the object is terminating, or belongs to a deleted resource that had the owner's name."""
    if obj.is_terminating:
        return True
    controller = obj.controller
    has_owners_name = bool(controller) and (controller.kind, controller.name) == (owner.kind, owner.name)
    return has_owners_name and not owner.controls(obj)


def waiting_for_deletion(key: Key, operand: str) -> Condition:
    return Condition.settling(Reason.TERMINATING, operand, f"waiting for the old {key} to be deleted.")


def describe_owner(obj: Manifest) -> str:
    if owners := obj.owners:
        return f"{owners[0].kind} {owners[0].name}"
    return obj.labels.get("app.kubernetes.io/managed-by", "someone else")


def apply_if_ours(scope: Scope, desired: Manifest, depends_on: tuple[Key, ...] = ()) -> Plan:
    """Plan the apply of an object from `mark_as_owned`.

    An object that belongs to someone else is never written. It is used if it has what we need, and refused otherwise.
    """
    key, operand = desired.key, desired.operand
    live = scope.snapshot.get(key)
    if live and awaits_deletion(live, scope.owner):
        return Plan(held=[key], conditions=[waiting_for_deletion(key, operand)])
    if live is None or scope.owner.controls(live) or is_orphan_of(live, operand):
        return apply(scope.snapshot, desired, f"part of {operand}", depends_on)
    if key.kind not in WORKLOADS and contains(live, merged(desired, {"metadata": None})):
        return Plan()
    message = f"{key} belongs to {describe_owner(live)} and differs from what is needed, so it was not changed."
    remediation = "Delete it, or name a different one in the spec."
    return Plan(held=[key], conditions=[Condition.failed(Reason.OWNED_BY_OTHER, operand, message, remediation)])


def apply(snapshot: Snapshot, desired: Manifest, why_new: str, depends_on: tuple[Key, ...] = ()) -> Plan:
    """Plan a server-side apply if it would change anything. `why_new` is reported if the object is created."""
    key = desired.key
    live = snapshot.get(key)
    if live and is_applied(desired, live):
        return Plan()
    # Users' settings end up in workloads, so the server also validates a new workload before the spec is stored.
    needs_dry_run = live or (key.kind in WORKLOADS and snapshot.get(Key(NAMESPACE, "", key.namespace)))
    try:
        after = snapshot.dry_run_apply(desired) if needs_dry_run else desired
    except ApiError as error:
        progress = Progress.REJECTED if error.status == INVALID else Progress.FAILED
        return Plan(held=[key], conditions=[Condition.from_error(error, key).with_progress(progress)])
    if live is None:
        return Plan([Step("apply", key, desired, why_new, None, desired, depends_on)])
    if without_server_fields(after) == without_server_fields(live):
        return Plan()
    body = desired.with_metadata(**preconditions(live))
    return Plan([Step("apply", key, body, describe_change(live, after), live, after, depends_on)])
