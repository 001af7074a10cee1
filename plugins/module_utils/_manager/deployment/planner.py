"""This module plans the installation and removal of the operator's Deployment, with the CRDs that it needs."""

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
from .monitoring import MONITORING_KINDS, Monitoring, monitoring_objects
from .objects import OperatorSettings, operator_objects

_KINDS = (
    DEPLOYMENT,
    SERVICE,
    ROLE_BINDING,
    CLUSTER_ROLE_BINDING,
    ROLE,
    CLUSTER_ROLE,
    SERVICE_ACCOUNT,
    *MONITORING_KINDS,
)
_CHANGE_REASON = "part of the operator"


def plan_deployment(
    settings: OperatorSettings,
    monitoring: Monitoring | None,
    namespace: str,
    snapshot: Snapshot,
    now: datetime,
    failures: Failures,
) -> Plan:
    """Plan the operator's objects. They go in the operands' namespace, where most of its permissions apply."""
    if not namespace and not policies_by_age(snapshot):
        namespace = operator_namespace(snapshot)
    policy = stored_policy(snapshot, now, namespace)
    scope = policy.scope
    namespace_key = Key(NAMESPACE, "", scope.namespace)
    objects = operator_objects(settings, scope.namespace)
    if monitoring:
        objects += monitoring_objects(monitoring, policy)
    plan = plan_crds(snapshot)
    if snapshot.get(namespace_key) is None:
        plan.steps.append(create_step(manifest(NAMESPACE, scope.namespace), "the operator and the operands run in it"))
    desired_keys = [obj.key for obj in objects]
    for index, desired in enumerate(objects):
        key = desired.key
        live = snapshot.get(key)
        if live and not matches_labels(OPERATOR_LABELS, live.labels):
            message = f"it belongs to {describe_owner(live)}, so it was left alone."
            plan += Plan(held=[key], conditions=[Condition.failed(Reason.OWNED_BY_OTHER, key, message, "Delete it.")])
        else:
            # Each object depends on all earlier ones. A role comes before its binding, and both before the Deployment.
            plan += apply(snapshot, desired, _CHANGE_REASON, (namespace_key, *desired_keys[:index]))
    if plan.failures:
        plan.defer()
    plan.drop_blocked(failures)
    if not (plan.steps or plan.failures):
        plan += _plan_prune(snapshot, desired_keys)
        plan.conditions += readiness_conditions(scope, [Operand("operator", objects)], [], ())
    return plan


def plan_removal(lease_namespace: str, snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
    """Plan the deletion of the operator's objects, and then of its Lease unless another instance holds it."""
    plan = _plan_prune(snapshot, [])
    if plan.steps or plan.is_settling:
        return plan
    lease = snapshot.get(Key(LEASE, lease_namespace, OPERATOR_NAME))
    if lease and not dig(lease, "spec", "holderIdentity"):
        plan.steps.append(delete_step(lease, "nobody holds it"))
    return plan


def _plan_prune(snapshot: Snapshot, desired_keys: Sequence[Key]) -> Plan:
    """Plan the deletion of the operator's objects that are not desired.

    The pods stop first, because they need their permissions to release the Lease.
    """
    snapshot.prefetch(map(_operator_query, _KINDS))
    live_objects = (obj for kind in _KINDS for obj in snapshot.list(_operator_query(kind)))
    obsolete = [obj for obj in live_objects if obj.key not in desired_keys and not obj.is_terminating]
    desired_namespaces = {key.namespace for key in desired_keys if key.kind == DEPLOYMENT}

    stop_pods = _plan_deletion([obj for obj in obsolete if obj.kind == DEPLOYMENT])
    for pod in snapshot.list(_operator_query(POD)):
        if pod.namespace not in desired_namespaces and not pod.has_finished:
            message = f"waiting for {pod.key} to stop."
            stop_pods.conditions.append(Condition.settling(Reason.POD_TERMINATING, "operator", message))
    return in_stages([stop_pods, _plan_deletion([obj for obj in obsolete if obj.kind != DEPLOYMENT])])


def _plan_deletion(objects: Sequence[Manifest]) -> Plan:
    return Plan([delete_step(obj, "the operator no longer needs it") for obj in objects])


def _operator_query(kind: Kind) -> Query:
    return Query(kind, labels=OPERATOR_SELECTOR)
