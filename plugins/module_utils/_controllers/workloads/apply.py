"""Brings one object to its desired state, unless it is somebody else's."""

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
    """`obj` with the marks of ownership. Pods get the label too, which finds them after their workload is gone."""
    label = {OPERAND_LABEL: operand}
    if isinstance(obj, Workload):
        obj = merged(obj, {"spec": {"template": {"metadata": {"labels": label}}}})
    return anchored(obj, owner).with_metadata(labels=label)


def anchored(obj: Manifest, owner: Owner) -> Manifest:
    return obj.with_metadata(ownerReferences=[*_other_owners(obj, owner), *owner.references])


def unmark_as_owned(obj: Manifest, owner: Owner) -> Manifest:
    return obj.with_metadata(labels={OPERAND_LABEL: None}, ownerReferences=_other_owners(obj, owner) or None)


def _other_owners(obj: Manifest, owner: Owner) -> list[OwnerReference]:
    return [reference for reference in obj.owners if reference["uid"] != owner.uid]


def is_orphan_of(obj: Manifest, operand: str) -> bool:
    """A backup restores our objects with their labels but without their owner."""
    return obj.operand == operand and not obj.owners


def is_going(obj: Manifest, owner: Owner) -> bool:
    """Being deleted, or about to be, because it belonged to an earlier resource of the owner's name."""
    controller = obj.controller
    namesake = (controller.get("kind"), controller.get("name")) == (owner.kind, owner.name)
    return obj.is_terminating or (namesake and not owner.controls(obj))


def describe_owner(obj: Manifest) -> str:
    if owners := obj.owners:
        return f"{owners[0]['kind']} {owners[0]['name']}"
    return obj.labels.get("app.kubernetes.io/managed-by", "someone else")


def ensure(scope: Scope, desired: Manifest, needs: tuple[Key, ...] = ()) -> Plan:
    """`desired` is marked. A foreign object is never written: it is used if it does the job, and refused if not."""
    key, operand = desired.key, desired.operand
    live = scope.snapshot.get(key)
    if live and is_going(live, scope.owner):
        return Plan(
            held=[key],
            conditions=[Condition.settling(Reason.TERMINATING, operand, f"waiting for the old {key} to be deleted.")],
        )
    if live is None or scope.owner.controls(live) or is_orphan_of(live, operand):
        return apply(scope.snapshot, desired, f"part of {operand}", needs)
    if key.kind not in WORKLOADS and contains(live, merged(desired, {"metadata": None})):
        return Plan()
    message = f"{key} belongs to {describe_owner(live)} and differs from what is needed, so it was left alone."
    remediation = "Delete it, or make the spec use another."
    return Plan(held=[key], conditions=[Condition.failed(Reason.OWNED_BY_OTHER, operand, message, remediation)])


def apply(snapshot: Snapshot, desired: Manifest, why_new: str, needs: tuple[Key, ...] = ()) -> Plan:
    key = desired.key
    live = snapshot.get(key)
    if live and is_applied(desired, live):
        return Plan()
    # Users' settings end up in workloads, so the server judges a new one too before the spec is stored.
    can_try = live or (key.kind in WORKLOADS and snapshot.get(Key(NAMESPACE, "", key.namespace)))
    try:
        after = snapshot.dry_run_apply(desired) if can_try else desired
    except ApiError as error:
        progress = Progress.REJECTED if error.status == INVALID else Progress.FAILED
        return Plan(held=[key], conditions=[Condition.from_error(error).about(key).with_progress(progress)])
    if live is None:
        return Plan([Step("apply", key, desired, why_new, None, desired, needs)])
    if without_server_fields(after) == without_server_fields(live):
        return Plan()
    body = desired.with_metadata(**preconditions(live))
    return Plan([Step("apply", key, body, describe_change(live, after), live, after, needs)])
