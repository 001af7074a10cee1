"""This module has the stages that remove a custom resource and all that it owns, so that every pod stops cleanly."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan, delete_step, patch_step
from ..._fleet.ownership import FINALIZER, mark_as_managed
from ..._fleet.pools import Pool
from ..._fleet.scope import Scope
from ..._fleet.spec_record import delete_spec_record
from ..._k8s.kinds import DAEMON_SET, SERVICE_ACCOUNT, WORKLOADS
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import Node
from ..._operands.base.operand import Operand
from ..._rollout.budget import lease_key
from ..workloads.service_accounts import plan_service_accounts, service_accounts_of

UNINSTALLED = "uninstalled"


def first_stages(scope: Scope, resource: Manifest, operands: Sequence[Operand]) -> Iterator[Plan]:
    """Hand over the user's ServiceAccounts, then delete the resource while our finalizer holds it."""
    yield hand_over_service_accounts(scope, operands)
    if not resource.is_terminating:
        if FINALIZER not in resource.finalizers:
            yield Plan([patch_step(resource, mark_as_managed(resource, scope.namespace), UNINSTALLED)])
        # The resource is deleted before its operands, so that a later run finishes the uninstall and does not undo it.
        yield Plan([delete_step(resource, UNINSTALLED)])


def last_stages(scope: Scope, resource: Manifest, operands: Sequence[Operand]) -> Iterator[Plan]:
    """Delete what is left once the pods have stopped, then remove our finalizer."""
    deletions = [delete_step(obj, UNINSTALLED) for obj in remaining_objects(scope, operands)]
    yield Plan(deletions + delete_spec_record(scope).steps)
    yield drop_finalizer(resource, FINALIZER, UNINSTALLED)


def hand_over_service_accounts(scope: Scope, operands: Sequence[Operand]) -> Plan:
    """Hand over the ServiceAccounts that the spec says are the user's. This must come before any deletion."""
    requests = [request._replace(enabled=False) for request in service_accounts_of(operands)]
    live_accounts = scope.by_name(SERVICE_ACCOUNT)
    plan = plan_service_accounts(requests, live_accounts, lambda _: [], scope.owner, scope.namespace).plan
    return Plan([step for step in plan.steps if step.action == "update"])


def stop_operands(scope: Scope, is_selected: Callable[[str], bool], *, force: bool) -> Plan:
    """Delete the workloads of the selected operands, and wait for their pods. Orphaned operands keep running."""
    orphaned = {live.operand for live in scope.workloads if not live.owners}
    running = {obj.operand for obj in (*scope.workloads, *scope.pods) if obj.operand}
    operands = {name for name in running - orphaned if is_selected(name)}
    workloads = [live for live in scope.workloads if live.operand in operands]
    plan = Plan([delete_step(live, UNINSTALLED) for live in workloads if not live.is_terminating])
    for operand in sorted(operands):
        pods = [pod for pod in scope.pods if pod.operand == operand]
        overdue = [pod for pod in pods if pod.is_overdue(scope.now)]
        if not pods or (force and len(overdue) == len(pods)):
            continue
        nodes = truncate_list(sorted({pod.node_name or pod.name for pod in pods}))
        message = f"waiting for its pods to stop on {nodes}."
        remediation = "If a node is down for good, set operands_force=true (force in a module)." if overdue else ""
        node_names = tuple(sorted({pod.node_name for pod in pods if pod.node_name}))
        plan.conditions.append(
            Condition(Reason.POD_TERMINATING, operand, message, remediation, Progress.SETTLING, node_names)
        )
    return plan


def stop_named_operands(scope: Scope, names: Collection[str], *, force: bool) -> Plan:
    return stop_operands(scope, lambda name: name in names, force=force)


def remaining_objects(scope: Scope, operands: Sequence[Operand]) -> list[Manifest]:
    """Return the objects that are left to delete once the pods have stopped."""
    handed_over = {step.key for step in hand_over_service_accounts(scope, operands).steps}
    return [
        obj
        for obj in scope.owned_objects
        if obj.kind not in WORKLOADS and obj.key not in handed_over and not obj.is_terminating
    ]


def drop_finalizer(obj: Manifest, finalizer: str, why: str) -> Plan:
    """Remove a finalizer from an object that is deleted, or about to be. Without it, wait for any other finalizers."""
    if finalizer in obj.finalizers:
        return Plan([replace(patch_step(obj, obj.without_finalizer(finalizer), why), after=None)])
    return Plan.of(*held_by_finalizers(obj))


def held_by_finalizers(obj: Manifest) -> list[Condition]:
    return [
        Condition.settling(Reason.FINALIZER_PENDING, obj.key, f"it is held by the finalizer {name}.")
        for name in obj.finalizers
    ]


def clean_nodes(snapshot: Snapshot, clean: Callable[[Node], Node]) -> Plan:
    """Patch each node to what `clean` returns for it."""
    steps = []
    for node in snapshot.nodes():
        after = clean(node)
        if after["metadata"] != node["metadata"]:
            steps.append(patch_step(node, after, UNINSTALLED))
    if not steps:
        return Plan()
    # `kubectl delete --cascade=orphan` leaves operands running, and their pods would be deleted with the labels.
    daemon_sets = snapshot.daemon_sets(Query(DAEMON_SET, labels=OPERAND_LABEL))
    if orphans := [str(live.key) for live in daemon_sets if not live.owners]:
        return Plan(warnings=[f"The nodes keep their labels for the orphaned {truncate_list(orphans)}."])
    return Plan(steps)


def drop_lease(scope: Scope) -> Plan:
    lease = scope.snapshot.get(lease_key(scope.namespace))
    return Plan([delete_step(lease, UNINSTALLED)] if lease and scope.owner.controls(lease) else [])


def pool_teardown(pool: Pool, operand: Operand, *, force: bool) -> Iterator[Plan]:
    resource = pool.stored or pool.resource
    yield from first_stages(pool.scope, resource, [operand])
    yield stop_operands(pool.scope, lambda name: name == pool.operand, force=force)
    yield from last_stages(pool.scope, resource, [operand])
