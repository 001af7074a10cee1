"""Plans what the operator role puts into the cluster before its loop runs: the CRDs, and perhaps its Deployment."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from ..._common.data import dig
from ..._controllers.workloads.apply import apply, describe_owner
from ..._controllers.workloads.crds import plan_crds
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Failures, Plan, create_step, delete_step, in_stages
from ..._fleet.ownership import operator_namespace
from ..._fleet.pools import policies_by_age, stored_policy
from ..._health.readiness import readiness_conditions
from ..._k8s.kinds import (
    CLUSTER_ROLE,
    CLUSTER_ROLE_BINDING,
    DEPLOYMENT,
    LEASE,
    NAMESPACE,
    POD,
    ROLE,
    ROLE_BINDING,
    SERVICE,
    SERVICE_ACCOUNT,
    Key,
    Kind,
)
from ..._k8s.names import OPERATOR_LABELS, OPERATOR_NAME, OPERATOR_SELECTOR
from ..._k8s.objects import Manifest
from ..._k8s.selectors import matches_labels
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import manifest
from ..._operands.base.operand import Operand
from .objects import OperatorSettings, operator_objects

_KINDS = (DEPLOYMENT, SERVICE, ROLE_BINDING, CLUSTER_ROLE_BINDING, ROLE, CLUSTER_ROLE, SERVICE_ACCOUNT)
_WHY = "part of the operator"


def plan_deployment(
    pod: OperatorSettings, namespace: str, snapshot: Snapshot, now: datetime, failures: Failures
) -> Plan:
    """It runs beside the operands, since it has its rights only there."""
    namespace = namespace or ("" if policies_by_age(snapshot) else operator_namespace(snapshot))
    scope = stored_policy(snapshot, now, namespace).scope
    home, objects = Key(NAMESPACE, "", scope.namespace), operator_objects(pod, scope.namespace)
    plan = plan_crds(snapshot)
    if snapshot.get(home) is None:
        plan.steps.append(create_step(manifest(NAMESPACE, home.name), "the operator and the operands run in it"))
    wanted = [obj.key for obj in objects]
    for key, obj in zip(wanted, objects, strict=True):
        if (live := snapshot.get(key)) and not matches_labels(OPERATOR_LABELS, live.labels):
            message = f"{key} belongs to {describe_owner(live)}, so it was left alone."
            plan += Plan(held=[key], conditions=[Condition.failed(Reason.OWNED_BY_OTHER, key, message, "Delete it.")])
        else:
            # A binding's role comes just before it, and the Deployment last.
            plan += apply(snapshot, obj, _WHY, (home, *wanted[: wanted.index(key)]))
    if plan.failures:
        plan.defer()
    plan.drop_blocked(failures)
    if not (plan.steps or plan.failures):
        plan += _removal(snapshot, wanted)
        plan.conditions += readiness_conditions(scope, [Operand("operator", objects)], [], ())
    return plan


def plan_removal(lease_namespace: str, snapshot: Snapshot, *_: object) -> Plan:
    plan = _removal(snapshot, [])
    lease = None if plan.steps or plan.is_settling else snapshot.get(Key(LEASE, lease_namespace, OPERATOR_NAME))
    if lease and not dig(lease, "spec", "holderIdentity"):
        plan.steps.append(delete_step(lease, "nobody holds it"))
    return plan


def _removal(snapshot: Snapshot, wanted: Sequence[Key]) -> Plan:
    """Of what is not `wanted`. The pods stop first, since they need their rights to free the Lease."""
    snapshot.prefetch(map(_ours, _KINDS))
    live = (obj for kind in _KINDS for obj in snapshot.list(_ours(kind)))
    surplus = [obj for obj in live if obj.key not in wanted and not obj.is_terminating]
    homes = {key.namespace for key in wanted if key.kind == DEPLOYMENT}
    pods = [pod for pod in snapshot.list(_ours(POD)) if pod.key.namespace not in homes and not pod.has_finished]

    def deleting(objects: Sequence[Manifest]) -> Plan:
        return Plan([delete_step(obj, "the operator no longer needs it") for obj in objects])

    stopping = deleting([obj for obj in surplus if obj.kind == DEPLOYMENT])
    stopping.conditions += [
        Condition.settling(Reason.POD_TERMINATING, "operator", f"waiting for {pod.key} to stop.") for pod in pods
    ]
    return in_stages([stopping, deleting([obj for obj in surplus if obj.kind != DEPLOYMENT])])


def _ours(kind: Kind) -> Query:
    return Query(kind, labels=OPERATOR_SELECTOR)
