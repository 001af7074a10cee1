"""Labels the nodes, with one write for each that needs it."""

from __future__ import annotations

from functools import cache

from .._data import some
from .._objects import Manifest, labels_of, name_of, with_metadata
from .._operands.driver import OS_LABEL
from .._spec.cluster_policy import ClusterPolicySpec
from .compare import describe_change
from .driver_guard import DriverGuard
from .node_labels import ALL_OPERANDS, has_lost_its_gpu, labelled, reported_os, wants_driver
from .snapshot import NODES
from .steps import Plan, edit


def label_nodes(guard: DriverGuard, spec: ClusterPolicySpec) -> tuple[Plan, list[Manifest]]:
    """The plan, and all nodes as it leaves them."""
    plan, nodes, with_driver = Plan(), [], cache(guard.nodes_of)
    losses: set[str] = set()
    for node in guard.scope.snapshot.list(NODES):
        name, after = name_of(node), labelled(node, spec)
        system, now_runs = labels_of(after).get(OS_LABEL), reported_os(node)
        if system and now_runs and system != now_runs and name not in with_driver():
            after = with_metadata(after, labels={OS_LABEL: now_runs})
        withdrawn = OS_LABEL in labels_of(node) and OS_LABEL not in labels_of(after)
        if withdrawn and (
            objection := guard.objection(with_driver() & {name}, f"withdrawing the operands from {name}")
        ):
            plan.waits.append(f"driver: {objection}")
            after = node
        if after["metadata"] != node["metadata"]:
            plan.steps.append(edit(node, after, "its operands stop" if withdrawn else describe_change(node, after)))
            losses |= with_driver() & {name} if withdrawn else set()
        nodes.append(after)
    plan.notices += guard.toll(losses)
    if doubtful := [name_of(node) for node in nodes if wants_driver(node) and has_lost_its_gpu(node)]:
        plan.warnings.append(
            f"NFD reports no GPU on {some(doubtful)}, but its operands stay. If the GPUs are really gone, label the "
            f"node {ALL_OPERANDS}=false."
        )
    return plan, nodes
