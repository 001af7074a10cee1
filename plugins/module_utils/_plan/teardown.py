"""Removes a custom resource and all that it owns, in an order that lets every pod stop cleanly."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from .._data import some
from .._objects import (
    DAEMON_SET,
    OPERAND_LABEL,
    SERVICE_ACCOUNT,
    WORKLOADS,
    Manifest,
    is_terminating,
    key_of,
    kind_of,
    name_of,
    operand_of,
    owners_of,
    with_metadata,
)
from .._operands.operand import Layer, Operand
from .accounts import decide
from .converge import claims_of
from .resource import FINALIZER, managed
from .scope import Scope
from .snapshot import NODES, Query, Snapshot
from .steps import Plan, delete, edit
from .workloads import node_of

_WHY = "uninstalled"


def hand_back(scope: Scope, operands: Sequence[Operand]) -> Plan:
    """Release the accounts that the spec calls the user's. Nothing else may happen first."""
    claims = [claim._replace(enabled=False) for claim in claims_of(operands)]
    decision = decide(claims, scope.by_name(SERVICE_ACCOUNT), lambda _: [], scope.owner, scope.namespace)
    return Plan([step for step in decision.plan.steps if step.action == "update"])


def tear_down(
    scope: Scope, resource: Manifest, operands: Sequence[Operand], clean: Callable[[Manifest], Manifest], *, force: bool
) -> Plan:
    """Only the first unfinished stage has steps. `clean` gives a node as it should be left."""
    plan, is_due = Plan(), True
    for stage in _stages(scope, resource, operands, clean, force=force):
        plan += stage if is_due else Plan(later=stage.steps, warnings=stage.warnings)
        is_due = is_due and not (stage.steps or stage.settling)
    return plan


def _stages(
    scope: Scope, resource: Manifest, operands: Sequence[Operand], clean: Callable[[Manifest], Manifest], *, force: bool
) -> Iterator[Plan]:
    released = hand_back(scope, operands)
    yield released
    if not is_terminating(resource):
        if FINALIZER not in resource["metadata"].get("finalizers", []):
            yield Plan([edit(resource, managed(resource, scope.namespace), _WHY)])
        # Deleted first, so that any later run knows to finish the job instead of rebuilding.
        yield Plan([delete(resource, _WHY)])
    layers = {operand.name: operand.layer for operand in operands}
    orphaned = {operand_of(live) for live in scope.workloads if not owners_of(live)}
    names = {operand_of(obj) for obj in (*scope.workloads, *scope.pods)} - orphaned - {""}
    for layer in sorted(Layer, reverse=True):
        yield _stop(scope, {name for name in names if layers.get(name, Layer.CLIENT) == layer}, force=force)
    yield clean_nodes(scope.snapshot, clean)
    kept = {step.key for step in released.steps}
    rest = [obj for obj in scope.ours if kind_of(obj) not in WORKLOADS and key_of(obj) not in kept]
    yield Plan([delete(obj, _WHY) for obj in rest if not is_terminating(obj)])
    finalizers = resource["metadata"].get("finalizers", [])
    if FINALIZER in finalizers:
        others = [name for name in finalizers if name != FINALIZER]
        yield Plan([replace(edit(resource, with_metadata(resource, finalizers=others), _WHY), after=None)])
    yield Plan(settling=[f"{key_of(resource)} is held by the finalizer {name}." for name in finalizers])


def _stop(scope: Scope, operands: set[str], *, force: bool) -> Plan:
    workloads = [live for live in scope.workloads if operand_of(live) in operands]
    plan = Plan([delete(live, _WHY) for live in workloads if not is_terminating(live)])
    for operand in sorted(operands):
        pods = [pod for pod in scope.pods if operand_of(pod) == operand]
        overdue = [pod for pod in pods if _is_overdue(pod, scope.now)]
        if len(pods) > len(overdue) or (pods and not force):
            nodes = some(sorted({node_of(pod) or name_of(pod) for pod in pods}))
            advice = " If a node is down for good, set force: true (operands_force)." if overdue else ""
            plan.settling.append(f"{operand}: waiting for its pods to stop on {nodes}.{advice}")
    return plan


def _is_overdue(pod: Manifest, now: datetime) -> bool:
    return is_terminating(pod) and datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) < now


def clean_nodes(snapshot: Snapshot, clean: Callable[[Manifest], Manifest]) -> Plan:
    pairs = ((node, clean(node)) for node in snapshot.list(NODES))
    steps = [edit(node, after, _WHY) for node, after in pairs if after["metadata"] != node["metadata"]]
    # `kubectl delete --cascade=orphan` leaves operands running, and these labels are what keeps their pods.
    labelled = snapshot.list(Query(DAEMON_SET, labels=OPERAND_LABEL)) if steps else []
    if orphans := [str(key_of(live)) for live in labelled if not owners_of(live)]:
        return Plan(warnings=[f"The nodes keep their labels for {some(orphans)}, which the ClusterPolicy let go of."])
    return Plan(steps)
