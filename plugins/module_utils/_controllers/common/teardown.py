"""Removes a custom resource and all that it owns, in stages that let every pod stop cleanly."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, delete_step, patch_step
from ..._fleet.resources import FINALIZER, mark_as_managed
from ..._fleet.scope import Scope
from ..._fleet.spec_record import drop_record
from ..._k8s.kinds import DAEMON_SET, SERVICE_ACCOUNT, WORKLOADS
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query, Snapshot
from ..._k8s.views import Node
from ..._operands.base.operand import Operand
from ..._rollout.budget import lease_key
from ..workloads.operands import claims_of
from ..workloads.service_accounts import decide

UNINSTALLED = "uninstalled"


def release_service_accounts(scope: Scope, operands: Sequence[Operand]) -> Plan:
    """Release the accounts that the spec calls the user's. Nothing else may happen first."""
    claims = [claim._replace(enabled=False) for claim in claims_of(operands)]
    decision = decide(claims, scope.by_name(SERVICE_ACCOUNT), lambda _: [], scope.owner, scope.namespace)
    return Plan([step for step in decision.plan.steps if step.action == "update"])


def first_stages(scope: Scope, resource: Manifest, operands: Sequence[Operand]) -> Iterator[Plan]:
    yield release_service_accounts(scope, operands)
    if not resource.is_terminating:
        if FINALIZER not in resource.finalizers:
            yield Plan([patch_step(resource, mark_as_managed(resource, scope.namespace), UNINSTALLED)])
        # Deleted first, so that any later run knows to finish the job instead of rebuilding.
        yield Plan([delete_step(resource, UNINSTALLED)])


def stop_operands(scope: Scope, chosen: Callable[[str], bool], *, force: bool) -> Plan:
    """Stops the chosen operands, but for those that have been let go of."""
    orphaned = {live.operand for live in scope.workloads if not live.owners}
    operands = set(filter(chosen, {obj.operand for obj in (*scope.workloads, *scope.pods)} - orphaned - {""}))
    workloads = [live for live in scope.workloads if live.operand in operands]
    plan = Plan([delete_step(live, UNINSTALLED) for live in workloads if not live.is_terminating])
    for operand in sorted(operands):
        pods = [pod for pod in scope.pods if pod.operand == operand]
        overdue = [pod for pod in pods if pod.is_overdue(scope.now)]
        if len(pods) > len(overdue) or (pods and not force):
            nodes = truncate_list(sorted({pod.node_name or pod.name for pod in pods}))
            advice = "If a node is down for good, set force: true (operands_force)." if overdue else ""
            plan.conditions.append(
                Condition.settling(Reason.POD_TERMINATING, operand, f"waiting for its pods to stop on {nodes}.", advice)
            )
    return plan


def remaining_objects(scope: Scope, operands: Sequence[Operand]) -> list[Manifest]:
    """What is left to delete once the pods have stopped."""
    kept = {step.key for step in release_service_accounts(scope, operands).steps}
    rest = (obj for obj in scope.ours if obj.kind not in WORKLOADS and obj.key not in kept)
    return [obj for obj in rest if not obj.is_terminating]


def last_stages(scope: Scope, resource: Manifest, operands: Sequence[Operand]) -> Iterator[Plan]:
    yield Plan([delete_step(obj, UNINSTALLED) for obj in remaining_objects(scope, operands)] + drop_record(scope).steps)
    yield drop_finalizer(resource, FINALIZER, UNINSTALLED)


def drop_finalizer(obj: Manifest, finalizer: str, why: str) -> Plan:
    """Lets an object go that has been deleted, or is about to be."""
    if finalizer in obj.finalizers:
        return Plan([replace(patch_step(obj, obj.without_finalizer(finalizer), why), after=None)])
    return Plan.of(*held_by_finalizers(obj))


def held_by_finalizers(obj: Manifest) -> list[Condition]:
    return [
        Condition.settling(Reason.FINALIZER_PENDING, obj.key, f"{obj.key} is held by the finalizer {name}.")
        for name in obj.finalizers
    ]


def clean_nodes(snapshot: Snapshot, clean: Callable[[Node], Node]) -> Plan:
    """`clean` gives a node as it should be left."""
    pairs = ((node, clean(node)) for node in snapshot.nodes())
    steps = [patch_step(node, after, UNINSTALLED) for node, after in pairs if after["metadata"] != node["metadata"]]
    # `kubectl delete --cascade=orphan` leaves operands running, and these labels are what keeps their pods.
    labelled = snapshot.daemon_sets(Query(DAEMON_SET, labels=OPERAND_LABEL)) if steps else []
    if orphans := [str(live.key) for live in labelled if not live.owners]:
        return Plan(warnings=[f"The nodes keep their labels for {truncate_list(orphans)}, whose owner let go of them."])
    return Plan(steps)


def drop_lease(scope: Scope) -> Plan:
    lease = scope.snapshot.get(lease_key(scope.namespace))
    return Plan([delete_step(lease, UNINSTALLED)] if lease and scope.owner.controls(lease) else [])
