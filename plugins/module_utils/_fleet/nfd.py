"""Whether to deploy Node Feature Discovery, whether it has seen every node, and what it leaves behind."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from .._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .._common.data import changed_paths, dig
from .._common.text import truncate_list
from .._engine.conditions import Condition, Reason
from .._engine.plan import Plan
from .._k8s.names import PREFIX
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import DaemonSet, Node
from .._operands.nfd import NFD
from .node_labels import NFD_PREFIX, has_nfd_labels, is_gpu_node, was_found_by_nfd
from .scope import Scope
from .workloads import LiveWorkload

# How long after its pods are ready NFD may take to label a node.
_LABELLING_TIME = timedelta(seconds=30)
_RECORDS = "nfd.node.kubernetes.io/"
_OUTLIVED = PREFIX + "labels-of-our-nfd"


def runs_our_nfd(scope: Scope) -> bool:
    return any(obj.operand == NFD for obj in scope.ours)


def needs_nfd(scope: Scope, spec: ClusterPolicySpec) -> bool:
    if spec.nfd.enabled is not None:
        return spec.nfd.enabled
    if scope.workloads_of(NFD) or runs_our_nfd(scope):
        return True
    nodes = [node for node in scope.snapshot.nodes() if not has_leftover_nfd_labels(node)]
    return not any(map(has_nfd_labels, nodes)) and not _external_nfd_labels_vanished(scope, nodes)


def _external_nfd_labels_vanished(scope: Scope, nodes: Sequence[Node]) -> bool:
    """Whether another NFD found our GPU nodes and now labels none. Its labels come and go with its pods."""
    return bool(scope.workloads) and any(map(was_found_by_nfd, nodes)) and not any(map(has_nfd_labels, nodes))


def warn_if_nfd_labels_vanished(scope: Scope, spec: ClusterPolicySpec) -> list[str]:
    is_lost = spec.nfd.enabled is None and _external_nfd_labels_vanished(scope, scope.snapshot.nodes())
    if not is_lost or needs_nfd(scope, spec):
        return []
    return ["No node has NFD's labels any more, so no new GPU is found. If that NFD is gone, set nfd.enabled: true."]


def warn_of_unused_nfd_settings(scope: Scope, spec: ClusterPolicySpec) -> list[str]:
    """Switching NFD off says that they are not wanted. Finding another one does not."""
    chosen = sorted({path[0] for path in changed_paths(DEFAULT_DATA["nfd"], spec.nfd.dump())} - {"nodefeaturerules"})
    if not chosen or spec.nfd.enabled is not None or needs_nfd(scope, spec):
        return []
    return [
        f"NFD's settings ({truncate_list(chosen)}) have no effect: the nodes carry the labels of another NFD, so ours is not "
        "deployed. To deploy it all the same, set nfd.enabled: true."
    ]


def await_discovery(scope: Scope, spec: ClusterPolicySpec) -> Plan:
    """Until NFD has labelled a node, it may be a GPU node that has none of its operands."""
    unseen = {node.name for node in scope.snapshot.nodes() if not has_nfd_labels(node)}
    worker = next((live for live in scope.workloads_of(NFD) if isinstance(live, DaemonSet)), None)
    if not unseen or worker is None:
        return Plan()
    plan = Plan(warnings=_out_of_reach(scope, spec, unseen))
    if late := sorted(unseen & {pod.node_name for pod in LiveWorkload(scope, worker).pods}):
        conditions = [pod.condition("Ready") for pod in scope.pods if pod.operand == NFD]
        if all(_held_for(condition, scope.now) > _LABELLING_TIME for condition in conditions):
            plan.warnings.append(
                f"NFD runs on {truncate_list(late)} but has put no label there. Read the log of its master."
            )
        else:
            message = f"waiting for it to label {truncate_list(late)}."
            plan.conditions.append(Condition(Reason.NOT_DISCOVERED, NFD, message, nodes=tuple(late)))
    return plan


def warn_of_uninspected_nodes(plan: Plan, nodes: Sequence[Node]) -> list[str]:
    unseen = [node.name for node in nodes if not has_nfd_labels(node)]
    if unseen and any(isinstance(step.after, DaemonSet) and step.after.operand == NFD for step in plan.steps):
        return [
            f"NFD has yet to inspect {truncate_list(unseen)}, so the labels and the driver of a GPU node there are not shown."
        ]
    return []


def _held_for(condition: dict[str, str], now: datetime) -> timedelta:
    since = condition.get("lastTransitionTime")
    return now - datetime.fromisoformat(since) if since and condition["status"] == "True" else timedelta()


def _out_of_reach(scope: Scope, spec: ClusterPolicySpec, unseen: set[str]) -> list[str]:
    operands, worker = ([one.dump() for one in part.tolerations] for part in (spec.daemonsets, spec.nfd.worker))
    # Once GPUs have been found, a taint that keeps the operands out too most likely marks nodes without any.
    found_gpus = any(map(is_gpu_node, scope.snapshot.nodes()))
    if found_gpus and all(toleration in worker for toleration in operands):
        return []
    shut_out = {
        node.name: taints[0]
        for node in scope.snapshot.nodes(FULL_NODES)
        if node.name in unseen and (taints := node.untolerated_taints(worker))
        if not (found_gpus and node.untolerated_taints(operands))
    }
    return [
        f"NFD cannot reach {truncate_list(sorted(shut_out))}, so GPUs there are never found. Its worker needs to tolerate "
        f"{taint!s}: see nfd.worker.tolerations, in values node-feature-discovery.worker.tolerations."
        for taint in list(shut_out.values())[:1]
    ]


def mark_nfd_labels_as_leftover(node: Node) -> Node:
    """Notes that the labels which it keeps are no sign of somebody else's NFD."""
    return node.with_metadata(annotations={_OUTLIVED: "true"}) if has_nfd_labels(node) else node


def has_leftover_nfd_labels(node: Node) -> bool:
    return _OUTLIVED in node.annotations


def without_nfd_labels(node: Node) -> Node:
    """Left behind, they would make the next install believe that an NFD is running."""
    record = dig(node, "metadata", "annotations", _RECORDS + "feature-labels")
    if record is None:
        return node
    labels = [name if "/" in name else NFD_PREFIX + name for name in record.split(",")]
    records = [key for key in node.annotations if key.startswith((_RECORDS, _OUTLIVED))]
    return node.with_metadata(labels=dict.fromkeys(labels), annotations=dict.fromkeys(records))
