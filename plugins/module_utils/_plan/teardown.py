"""Removes a custom resource and all that it owns, in stages that let every pod stop cleanly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from .._data import some
from .._objects import (
    DAEMON_SET,
    OPERAND_LABEL,
    SERVICE_ACCOUNT,
    WORKLOADS,
    Manifest,
    finalizers_of,
    is_terminating,
    key_of,
    kind_of,
    name_of,
    operand_of,
    owners_of,
    without_finalizer,
)
from .._operands.operand import Operand
from .accounts import decide
from .converge import claims_of
from .diagnosis import is_overdue
from .resource import FINALIZER, managed
from .scope import Scope
from .snapshot import NODES, Query, Snapshot
from .spec_record import drop_record
from .steps import Plan, delete, edit
from .workloads import node_of

WHY = "uninstalled"


def in_stages(stages: Iterable[Plan]) -> Plan:
    """Only the first unfinished stage has steps, and is waited for."""
    plan, is_due = Plan(), True
    for stage in stages:
        plan += stage if is_due else replace(stage, waits=[], settling=[]).postpone()
        is_due = is_due and not (stage.steps or stage.later or stage.settling)
    return plan


def hand_back(scope: Scope, operands: Sequence[Operand]) -> Plan:
    """Release the accounts that the spec calls the user's. Nothing else may happen first."""
    claims = [claim._replace(enabled=False) for claim in claims_of(operands)]
    decision = decide(claims, scope.by_name(SERVICE_ACCOUNT), lambda _: [], scope.owner, scope.namespace)
    return Plan([step for step in decision.plan.steps if step.action == "update"])


def first_stages(scope: Scope, resource: Manifest, operands: Sequence[Operand]) -> Iterator[Plan]:
    yield hand_back(scope, operands)
    if not is_terminating(resource):
        if FINALIZER not in finalizers_of(resource):
            yield Plan([edit(resource, managed(resource, scope.namespace), WHY)])
        # Deleted first, so that any later run knows to finish the job instead of rebuilding.
        yield Plan([delete(resource, WHY)])


def stop(scope: Scope, chosen: Callable[[str], bool], *, force: bool) -> Plan:
    """Stops the chosen operands, but for those that have been let go of."""
    orphaned = {operand_of(live) for live in scope.workloads if not owners_of(live)}
    operands = set(filter(chosen, {operand_of(obj) for obj in (*scope.workloads, *scope.pods)} - orphaned - {""}))
    workloads = [live for live in scope.workloads if operand_of(live) in operands]
    plan = Plan([delete(live, WHY) for live in workloads if not is_terminating(live)])
    for operand in sorted(operands):
        pods = [pod for pod in scope.pods if operand_of(pod) == operand]
        overdue = [pod for pod in pods if is_overdue(pod, scope.now)]
        if len(pods) > len(overdue) or (pods and not force):
            nodes = some(sorted({node_of(pod) or name_of(pod) for pod in pods}))
            advice = " If a node is down for good, set force: true (operands_force)." if overdue else ""
            plan.settling.append(f"{operand}: waiting for its pods to stop on {nodes}.{advice}")
    return plan


def remains(scope: Scope, operands: Sequence[Operand]) -> list[Manifest]:
    """What is left to delete once the pods have stopped."""
    kept = {step.key for step in hand_back(scope, operands).steps}
    rest = (obj for obj in scope.ours if kind_of(obj) not in WORKLOADS and key_of(obj) not in kept)
    return [obj for obj in rest if not is_terminating(obj)]


def last_stages(scope: Scope, resource: Manifest, operands: Sequence[Operand]) -> Iterator[Plan]:
    yield Plan([delete(obj, WHY) for obj in remains(scope, operands)] + drop_record(scope).steps)
    yield drop_finalizer(resource, FINALIZER, WHY)


def drop_finalizer(obj: Manifest, finalizer: str, why: str) -> Plan:
    """Lets an object go that has been deleted, or is about to be."""
    if finalizer in finalizers_of(obj):
        return Plan([replace(edit(obj, without_finalizer(obj, finalizer), why), after=None)])
    return Plan(settling=held_by_finalizers(obj))


def held_by_finalizers(obj: Manifest) -> list[str]:
    return [f"{key_of(obj)} is held by the finalizer {name}." for name in finalizers_of(obj)]


def clean_nodes(snapshot: Snapshot, clean: Callable[[Manifest], Manifest]) -> Plan:
    """`clean` gives a node as it should be left."""
    pairs = ((node, clean(node)) for node in snapshot.list(NODES))
    steps = [edit(node, after, WHY) for node, after in pairs if after["metadata"] != node["metadata"]]
    # `kubectl delete --cascade=orphan` leaves operands running, and these labels are what keeps their pods.
    labelled = snapshot.list(Query(DAEMON_SET, labels=OPERAND_LABEL)) if steps else []
    if orphans := [str(key_of(live)) for live in labelled if not owners_of(live)]:
        return Plan(warnings=[f"The nodes keep their labels for {some(orphans)}, whose owner let go of them."])
    return Plan(steps)
