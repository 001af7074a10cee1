"""This module handles Node Feature Discovery (NFD), whose labels show which nodes have GPUs.

It decides whether to deploy NFD, waits until NFD has labelled every node, and cleans up the labels that NFD leaves.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from .._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .._common.data import changed_paths
from .._common.text import truncate_list
from .._engine.conditions import Condition, Reason
from .._engine.plan import Plan
from .._k8s.names import PREFIX
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import DaemonSet, Node, Pod, Taint
from .._operands.nfd import NFD
from .node_labels import NFD_PREFIX, has_nfd_labels, is_gpu_node, was_found_by_nfd
from .scope import Scope
from .workloads import LiveWorkload

# NFD may take this long to label a node after its pods are ready.
_LABELLING_TIME = timedelta(seconds=30)
# NFD records what it has set on a node in annotations with this prefix.
_NFD_ANNOTATION_PREFIX = "nfd.node.kubernetes.io/"
# This annotation marks a node whose NFD labels are left over from an NFD that we deployed.
_LEFTOVER_ANNOTATION = PREFIX + "labels-of-our-nfd"


def runs_our_nfd(scope: Scope) -> bool:
    return any(obj.operand == NFD for obj in scope.owned_objects)


def needs_nfd(scope: Scope, spec: ClusterPolicySpec) -> bool:
    """Return whether to deploy NFD. Unless the spec decides, it is deployed if the cluster has no other NFD."""
    if spec.nfd.enabled is not None:
        return spec.nfd.enabled
    if scope.workloads_of(NFD) or runs_our_nfd(scope):
        return True
    nodes = [node for node in scope.snapshot.nodes() if not has_leftover_nfd_labels(node)]
    return not any(map(has_nfd_labels, nodes)) and not _external_nfd_labels_vanished(scope, nodes)


def _external_nfd_labels_vanished(scope: Scope, nodes: Sequence[Node]) -> bool:
    """Return whether another NFD found our GPU nodes and now labels no node. Its labels come and go with its pods."""
    return bool(scope.workloads) and any(map(was_found_by_nfd, nodes)) and not any(map(has_nfd_labels, nodes))


def warn_if_nfd_labels_vanished(scope: Scope, spec: ClusterPolicySpec) -> list[str]:
    have_vanished = spec.nfd.enabled is None and _external_nfd_labels_vanished(scope, scope.snapshot.nodes())
    if not have_vanished or needs_nfd(scope, spec):
        return []
    return ["No node has NFD's labels any more, so no new GPU is found. If that NFD is gone, set nfd.enabled: true."]


def warn_of_unused_nfd_settings(scope: Scope, spec: ClusterPolicySpec) -> list[str]:
    """Warn if NFD's settings are ignored because another NFD was found. A user who disabled NFD expects that."""
    changed_settings = {path[0] for path in changed_paths(DEFAULT_DATA["nfd"], spec.nfd.dump())} - {"nodefeaturerules"}
    if not changed_settings or spec.nfd.enabled is not None or needs_nfd(scope, spec):
        return []
    return [
        f"NFD's settings ({truncate_list(sorted(changed_settings))}) have no effect: the nodes carry the labels of "
        "another NFD, so ours is not deployed. If that one came with the GPU Operator's chart, take over again with "
        "this file. To deploy ours beside it, set nfd.enabled: true."
    ]


def warn_of_uninspected_nodes(scope: Scope, plan: Plan, nodes: Sequence[Node]) -> list[str]:
    """Warn that a preview which deploys NFD cannot show what happens to the nodes that NFD has not labelled."""
    unlabelled = scope.snapshot.with_peers(node.name for node in nodes if not has_nfd_labels(node))
    if unlabelled and any(isinstance(step.after, DaemonSet) and step.after.operand == NFD for step in plan.steps):
        return [
            f"NFD has yet to inspect {truncate_list(unlabelled)}, so the labels and the driver of a GPU node there "
            "are not shown."
        ]
    return []


def plan_wait_for_nfd(scope: Scope, spec: ClusterPolicySpec) -> Plan:
    """Return a plan that waits for NFD to label every node. An unlabelled node may have a GPU and no operands."""
    unlabelled = {node.name for node in scope.snapshot.nodes() if not has_nfd_labels(node)}
    worker = next((workload for workload in scope.workloads_of(NFD) if isinstance(workload, DaemonSet)), None)
    if not unlabelled or worker is None:
        return Plan()
    plan = Plan(warnings=_warn_of_untolerated_taints(scope, spec, unlabelled))
    # Readiness names a node whose worker is not ready.
    pending = sorted(unlabelled & {pod.node_name for pod in LiveWorkload(scope, worker).pods if pod.is_ready})
    if not pending:
        return plan
    pending = scope.snapshot.with_peers(pending)
    names = truncate_list(pending)
    if all(_time_ready(pod, scope.now) > _LABELLING_TIME for pod in scope.pods if pod.operand == NFD):
        plan.warnings.append(f"NFD runs on {names} but has set no label there. Read the log of its master.")
    else:
        message = f"waiting for it to label {names}."
        plan.conditions.append(Condition(Reason.NOT_DISCOVERED, NFD, message, nodes=tuple(pending)))
    return plan


def _time_ready(pod: Pod, now: datetime) -> timedelta:
    """Return how long the pod has been ready, which is zero if it is not."""
    ready = pod.condition("Ready")
    return now - ready.changed_at if ready.is_true and ready.changed_at else timedelta()


def _warn_of_untolerated_taints(scope: Scope, spec: ClusterPolicySpec, unlabelled: set[str]) -> list[str]:
    """Warn if a taint keeps NFD's worker off a node that may have a GPU."""
    operand_tolerations = [toleration.dump() for toleration in spec.daemonsets.tolerations]
    worker_tolerations = [toleration.dump() for toleration in spec.nfd.worker.tolerations]
    # Once GPUs have been found, a taint that keeps the operands out too most likely marks nodes without a GPU.
    has_gpu_nodes = any(map(is_gpu_node, scope.snapshot.nodes()))
    if has_gpu_nodes and all(toleration in worker_tolerations for toleration in operand_tolerations):
        return []
    taint_by_node: dict[str, Taint] = {}
    for node in scope.snapshot.nodes(FULL_NODES):
        if node.name not in unlabelled or (has_gpu_nodes and node.untolerated_taints(operand_tolerations)):
            continue
        if taints := node.taints_to_tolerate(worker_tolerations):
            taint_by_node[node.name] = taints[0]
    if not taint_by_node:
        return []
    first_taint = next(iter(taint_by_node.values()))
    names = truncate_list(scope.snapshot.with_peers(taint_by_node))
    return [
        f"NFD cannot reach {names}, so GPUs there are never found. Its worker needs to "
        f"tolerate {first_taint!s}: see nfd.worker.tolerations, in values node-feature-discovery.worker.tolerations."
    ]


def mark_nfd_labels_as_leftover(node: Node) -> Node:
    """Return the node with a note that its NFD labels came from our NFD, and are no sign of another one."""
    return node.with_metadata(annotations={_LEFTOVER_ANNOTATION: "true"}) if has_nfd_labels(node) else node


def has_leftover_nfd_labels(node: Node) -> bool:
    return _LEFTOVER_ANNOTATION in node.annotations


def without_nfd_labels(node: Node) -> Node:
    """Return the node without what NFD set on it, which the next install would take for a running NFD."""
    label_names = node.annotations.get(_NFD_ANNOTATION_PREFIX + "feature-labels")
    if label_names is None:
        return node
    labels = [name if "/" in name else NFD_PREFIX + name for name in label_names.split(",")]
    annotations = [key for key in node.annotations if key.startswith((_NFD_ANNOTATION_PREFIX, _LEFTOVER_ANNOTATION))]
    return node.with_metadata(labels=dict.fromkeys(labels), annotations=dict.fromkeys(annotations))
