"""Whether to deploy Node Feature Discovery, whether it has seen every node, and what it leaves behind."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from .._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .._common.data import changed_paths, dig
from .._common.text import truncate_list
from .._engine.plan import Plan
from .._k8s.objects import (
    DAEMON_SET,
    PREFIX,
    Manifest,
    annotations_of,
    condition_of,
    kind_of,
    name_of,
    operand_of,
    with_metadata,
)
from .._k8s.snapshot import FULL_NODES, NODES
from .._k8s.taints import describe_taint, untolerated
from .._operands.nfd import NFD
from .node_labels import NFD_PREFIX, has_nfd_labels, is_gpu_node, was_found_by_nfd
from .scope import Scope
from .workloads import LiveWorkload, node_of

# How long after its pods are ready NFD may take to label a node.
_LABELLING_TIME = timedelta(seconds=30)
_RECORDS = "nfd.node.kubernetes.io/"
_OUTLIVED = PREFIX + "labels-of-our-nfd"


def runs_our_nfd(scope: Scope) -> bool:
    return any(operand_of(obj) == NFD for obj in scope.ours)


def needs_nfd(scope: Scope, spec: ClusterPolicySpec) -> bool:
    if spec.nfd.enabled is not None:
        return spec.nfd.enabled
    if scope.workloads_of(NFD) or runs_our_nfd(scope):
        return True
    nodes = [node for node in scope.snapshot.list(NODES) if not has_leftover_nfd_labels(node)]
    return not any(map(has_nfd_labels, nodes)) and not _external_nfd_labels_vanished(scope, nodes)


def _external_nfd_labels_vanished(scope: Scope, nodes: Sequence[Manifest]) -> bool:
    """Whether another NFD found our GPU nodes and now labels none. Its labels come and go with its pods."""
    return bool(scope.workloads) and any(map(was_found_by_nfd, nodes)) and not any(map(has_nfd_labels, nodes))


def warn_if_nfd_labels_vanished(scope: Scope, spec: ClusterPolicySpec) -> list[str]:
    is_lost = spec.nfd.enabled is None and _external_nfd_labels_vanished(scope, scope.snapshot.list(NODES))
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
    unseen = {name_of(node) for node in scope.snapshot.list(NODES) if not has_nfd_labels(node)}
    worker = next((live for live in scope.workloads_of(NFD) if kind_of(live) == DAEMON_SET), None)
    if not unseen or worker is None:
        return Plan()
    plan = Plan(warnings=_out_of_reach(scope, spec, unseen))
    if late := sorted(unseen & {node_of(pod) for pod in LiveWorkload(scope, worker).pods}):
        conditions = [condition_of(pod, "Ready") for pod in scope.pods if operand_of(pod) == NFD]
        if all(_held_for(condition, scope.now) > _LABELLING_TIME for condition in conditions):
            plan.warnings.append(
                f"NFD runs on {truncate_list(late)} but has put no label there. Read the log of its master."
            )
        else:
            plan.waits.append(f"nfd: waiting for it to label {truncate_list(late)}.")
    return plan


def warn_of_uninspected_nodes(plan: Plan, nodes: Sequence[Manifest]) -> list[str]:
    unseen = [name_of(node) for node in nodes if not has_nfd_labels(node)]
    if unseen and any(step.key.kind == DAEMON_SET and operand_of(step.after or {}) == NFD for step in plan.steps):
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
    found_gpus = any(map(is_gpu_node, scope.snapshot.list(NODES)))
    if found_gpus and all(toleration in worker for toleration in operands):
        return []
    shut_out = {
        name_of(node): taints[0]
        for node in scope.snapshot.list(FULL_NODES)
        if name_of(node) in unseen and (taints := untolerated(node, worker))
        if not (found_gpus and untolerated(node, operands))
    }
    return [
        f"NFD cannot reach {truncate_list(sorted(shut_out))}, so GPUs there are never found. Its worker needs to tolerate "
        f"{describe_taint(taint)}: see nfd.worker.tolerations, in values node-feature-discovery.worker.tolerations."
        for taint in list(shut_out.values())[:1]
    ]


def mark_nfd_labels_as_leftover(node: Manifest) -> Manifest:
    """Notes that the labels which it keeps are no sign of somebody else's NFD."""
    return with_metadata(node, annotations={_OUTLIVED: "true"}) if has_nfd_labels(node) else node


def has_leftover_nfd_labels(node: Manifest) -> bool:
    return _OUTLIVED in annotations_of(node)


def without_nfd_labels(node: Manifest) -> Manifest:
    """Left behind, they would make the next install believe that an NFD is running."""
    record = dig(node, "metadata", "annotations", _RECORDS + "feature-labels")
    if record is None:
        return node
    labels = [name if "/" in name else NFD_PREFIX + name for name in record.split(",")]
    records = [key for key in annotations_of(node) if key.startswith((_RECORDS, _OUTLIVED))]
    return with_metadata(node, labels=dict.fromkeys(labels), annotations=dict.fromkeys(records))
