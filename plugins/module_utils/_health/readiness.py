"""This module checks that every node has every operand that it should.

It counts the nodes itself, since a DaemonSet's status leaves out a node that a taint or a label keeps its pod from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan
from .._fleet.node_labels import has_nfd_labels, is_gpu_node, is_paused
from .._fleet.pod_conditions import (
    NODE_NOT_READY,
    diagnose_missing_pod,
    diagnose_pod,
    paused_by_label,
    tolerations_option,
)
from .._fleet.scope import Scope
from .._fleet.workloads import LiveWorkload
from .._k8s.kinds import Key
from .._k8s.selectors import matches_labels
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import DaemonSet, Deployment, Node, Workload
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .._operands.base.operand import Layer, Operand
from .._operands.base.placement import pod_placement

# Up to this many nodes are read one by one to explain their missing pods.
_FEW_NODES = 3
# These follow from another operand's problem, so they are left out for a node that has a condition already.
# A wait for the driver's daemons is not among them: with a driver on the host, nothing else reports those.
_KNOCK_ON_REASONS = (
    Reason.WAITING_FOR_DRIVER,
    Reason.WAITING_FOR_TOOLKIT,
    Reason.WAITING_FOR_DEVICE_PLUGIN,
    Reason.WAITING_FOR_CLAIM,
    Reason.NODE_NOT_READY,
)


def readiness_conditions(
    scope: Scope,
    operands: Sequence[Operand],
    nodes: Sequence[Node],
    held: Collection[Key],
    idle_only: Collection[Key] = (),
) -> list[Condition]:
    """Return one condition for each workload and cause. A `held` workload has its condition already."""
    conditions = []
    reported_nodes: set[str] = set()
    not_ready = [node for node in nodes if node.is_not_ready]
    for operand in operands:
        for desired in operand.objects if operand.enabled else ():
            live = scope.snapshot.get(desired.key) if isinstance(desired, Workload) else None
            if not isinstance(live, Workload) or live.key in held:
                continue
            # The desired affinity decides, so that one added by hand excuses no node.
            affinity = desired.pod_spec.affinity
            eligible = [node for node in nodes if node.matches_affinity(affinity)] if affinity else nodes
            # The upgrade and the idle rollout decide when their outdated pods are replaced.
            may_be_outdated = operand.layer == Layer.DRIVER or live.key in idle_only
            check = _WorkloadCheck(LiveWorkload(scope, live), eligible, not_ready, may_be_outdated=may_be_outdated)
            conditions += check.conditions(_title(operand, live), reported_nodes)
            reported_nodes.update(check.causes)
    return conditions


class _WorkloadCheck:
    def __init__(
        self, workload: LiveWorkload, nodes: Sequence[Node], not_ready: Sequence[Node], *, may_be_outdated: bool
    ) -> None:
        self._workload = workload
        self._live = workload.live
        self._may_be_outdated = may_be_outdated
        # This has why the pod is not ready, by the name of its node or, without a node, of the pod.
        self.causes: dict[str, Condition] = {}
        # These pods are missing from no node in particular.
        self._missing = 0
        targets = self._target_nodes(nodes)
        if targets is not None:
            wanted = len(targets)
        else:
            wanted = self._live.replicas if isinstance(self._live, Deployment) else self._live.desired_count
        self._total = wanted + len(self.causes)
        if not self._is_ready_by_status(wanted):
            self._inspect_pods(targets, wanted)
        for node in not_ready:
            if has_nfd_labels(node) and not is_gpu_node(node):
                # NFD's worker runs everywhere, but a dead node without a GPU costs the fleet nothing.
                self.causes.pop(node.name, None)
            elif node.name in self.causes or node.name in (targets or ()):
                # A dead node's pods count as ready until the node controller notices.
                self.causes[node.name] = NODE_NOT_READY

    def conditions(self, title: str, reported_nodes: Collection[str]) -> list[Condition]:
        groups = defaultdict(list)
        for name, cause in sorted(self.causes.items()):
            if name not in reported_nodes or cause.reason not in _KNOCK_ON_REASONS:
                groups[cause.reason, cause.explanation].append(name)
        count = f"{max(self._total - len(self.causes) - self._missing, 0)}/{self._total}"
        conditions = [
            replace(self.causes[names[0]], nodes=tuple(names)).with_prefix(
                f"{count}, waiting for {truncate_list(names)}:"
            )
            for names in groups.values()
        ]
        if not conditions and (self._missing or not self._live.is_observed):
            conditions.append(diagnose_missing_pod(self._workload.scope, self._live, None).with_prefix(f"{count}:"))
        # A kubelet keeps retrying a pod that has failed, so a run waits for that too.
        return [replace(condition, subject=title, progress=Progress.WAITING) for condition in conditions]

    def _target_nodes(self, nodes: Sequence[Node]) -> dict[str, Node] | None:
        """Return the nodes that should run a pod, and record those where it is paused.

        Return None if the workload selects on no deploy label.
        """
        selector = self._live.pod_spec.node_selector
        deploy_labels = [key for key in selector if key.startswith(DEPLOY_LABEL_PREFIX)]
        if not deploy_labels:
            return None
        other_labels = {key: value for key, value in selector.items() if key not in deploy_labels}
        targets = {}
        for node in nodes:
            labels = node.labels
            if matches_labels(selector, labels):
                targets[node.name] = node
                continue
            paused = [key for key in deploy_labels if is_paused(labels.get(key, ""))]
            if paused and matches_labels(other_labels, labels):
                self.causes[node.name] = paused_by_label(paused[0], labels[paused[0]])
        return targets

    def _is_ready_by_status(self, wanted: int) -> bool:
        live = self._live
        is_current = self._may_be_outdated or not live.outdated_count
        return live.is_observed and live.desired_count == live.ready_count == wanted and is_current

    def _inspect_pods(self, targets: Mapping[str, Node] | None, wanted: int) -> None:
        workload, spec = self._workload, self._live.pod_spec
        pods = workload.all_pods if workload.is_daemon_set else workload.pods
        for pod in pods:
            place = pod.node_name or pod.name
            if targets is not None and place not in targets:
                continue
            if not pod.is_ready:
                self.causes[place] = diagnose_pod(workload.scope, pod)
            elif not self._may_be_outdated and workload.spec_of(pod) != spec:
                action = "it is due to be replaced." if self._live.replaces_pods else "delete it, as OnDelete asks."
                message = f"its pod is from an older template; {action}"
                self.causes[place] = Condition(Reason.POD_OUTDATED, "", message, pod=pod.qualified_name)
        if targets is None:
            self._missing = max(wanted - len(pods), 0)
            return
        without_pod = targets.keys() - {pod.node_name for pod in pods}
        list_nodes = len(without_pod) > _FEW_NODES
        for name in without_pod:
            self.causes[name] = diagnose_missing_pod(workload.scope, self._live, targets[name], list_nodes=list_nodes)


def _title(operand: Operand, workload: Workload) -> str:
    """Return the operand's name, with what tells this workload from the operand's others."""
    first = next(obj.name for obj in operand.objects if isinstance(obj, Workload))
    if placement := pod_placement(workload.pod_spec):
        variant = placement.tag_suffix if workload.name != first else ""
    elif "role" in workload.labels and not workload.name.startswith("nvidia-"):
        variant = workload.labels["role"]
    elif workload.name != first:
        variant = workload.name.removeprefix(first.removesuffix("-daemonset")).removeprefix("-daemonset").strip("-")
    else:
        variant = ""
    return f"{operand.name} ({variant})" if variant else operand.name


def warn_of_untolerated_taints(scope: Scope, plan: Plan) -> list[str]:
    """A node keeps its pods when it gets a taint, but a rolling update then removes them for good."""
    rolling = {step.key: step.after for step in plan.steps if step.restarts}
    # The controller counts misscheduled pods only when something else wakes it, so a rolling update is always checked.
    suspects = [
        live
        for live in scope.workloads
        if isinstance(live, DaemonSet) and (live.key in rolling or live.misscheduled_count)
    ]
    nodes = {node.name: node for node in scope.snapshot.nodes(FULL_NODES)} if suspects else {}
    tainted = defaultdict(set)
    for live in suspects:
        tolerations = (rolling.get(live.key) or live).pod_spec.tolerations
        for name in sorted(LiveWorkload(scope, live).node_names & nodes.keys()):
            if taints := nodes[name].untolerated_taints(tolerations):
                tainted[taints[0], tolerations_option(live.operand)].add(name)
    return [
        f"An operand's pod that stops or is rolled on {truncate_list(sorted(names))} will not come back, because of "
        f"the taint {taint}. Add it to {option}."
        for (taint, option), names in tainted.items()
    ]
