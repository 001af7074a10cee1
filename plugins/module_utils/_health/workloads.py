"""This module finds the nodes on which a workload is not ready, and leaves the cause to the doctor.

It counts the nodes itself, since a DaemonSet's status leaves out a node that a taint or a label keeps its pod from.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._engine.conditions import Condition, Reason
from .._fleet.missing_pods import diagnose_missing_pod
from .._fleet.node_labels import has_nfd_labels, is_gpu_node, is_paused
from .._fleet.pod_conditions import NODE_NOT_READY, POD_PENDING, diagnose_pod
from .._fleet.workloads import LiveWorkload
from .._k8s.selectors import matches_labels
from .._k8s.views import Deployment, Node, Pod
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX


class WorkloadCheck:
    """This reads no pod if the workload's status shows that all is well."""

    def __init__(self, workload: LiveWorkload, title: str, nodes: Sequence[Node], *, may_be_outdated: bool) -> None:
        """`nodes` are those that its affinity allows."""
        self.title = title
        self.key = workload.live.key
        self._workload = workload
        self._live = workload.live
        self._may_be_outdated = may_be_outdated
        self._count = workload.scope.snapshot.count_with_peers
        # This has the nodes without a ready pod, each with the pod that it has, if any.
        self.unready: dict[str, Pod | None] = {}
        # This has the nodes whose pod is ready, but from an older template.
        self.outdated: dict[str, Pod] = {}
        # A Deployment's pods, and those that are missing from no node in particular, say nothing about a node.
        self._other_pods: list[Pod] = []
        self._missing = 0
        targets = self._target_nodes(nodes)
        if targets is not None:
            wanted = self._count(targets)
        else:
            wanted = self._live.replicas if isinstance(self._live, Deployment) else self._live.desired_count
        self._total = wanted + self._count(self.unready)
        if not self._is_ready_by_status(wanted):
            self._inspect_pods(targets, wanted)
        for node in (node for node in nodes if node.is_not_ready):
            if has_nfd_labels(node) and not is_gpu_node(node):
                # NFD's worker runs everywhere, but a dead node without a GPU costs the fleet nothing.
                self.unready.pop(node.name, None)
                self.outdated.pop(node.name, None)
            elif node.name in (targets or ()) or node.name in self.outdated:
                # A dead node's pods count as ready until the node controller notices.
                self.unready.setdefault(node.name, self.outdated.pop(node.name, None))

    @property
    def count(self) -> str:
        lacking = self._count([*self.unready, *self.outdated, *(pod.node_name for pod in self._other_pods)])
        lacking += self._missing
        return f"{max(self._total - lacking, 0)}/{self._total}"

    def own_cause(self, node: Node) -> Condition:
        """Return what the workload alone shows, for a node in which the doctor finds no fault."""
        if node.is_not_ready:
            return NODE_NOT_READY
        pod = self.unready.get(node.name) or self.outdated.get(node.name)
        return self._pod_condition(pod) if pod else POD_PENDING

    def conditions_without_nodes(self) -> list[Condition]:
        """Return one condition for each reason."""
        conditions = list({cause.reason: cause for cause in map(self._pod_condition, self._other_pods)}.values())
        has_cause = conditions or self.unready or self.outdated
        if not has_cause and (self._missing or not self._live.is_observed):
            conditions.append(diagnose_missing_pod(self._workload.scope, self._live, None))
        return [condition.with_prefix(f"{self.count}:").about(self.title) for condition in conditions]

    def _pod_condition(self, pod: Pod) -> Condition:
        if not pod.is_ready:
            return diagnose_pod(self._workload.scope, pod, lambda: None)
        action = "it is due to be replaced." if self._live.replaces_pods else "delete it, as OnDelete asks."
        return Condition(
            Reason.POD_OUTDATED, "", f"its pod is from an older template; {action}", pod=pod.qualified_name
        )

    def _target_nodes(self, nodes: Sequence[Node]) -> set[str] | None:
        """Return the nodes that should run a pod, and record those where it is paused.

        Return None if the workload selects on no deploy label.
        """
        selector = self._live.pod_spec.node_selector
        deploy_labels = [key for key in selector if key.startswith(DEPLOY_LABEL_PREFIX)]
        if not deploy_labels:
            return None
        targets = set()
        for node in nodes:
            labels = node.labels
            if matches_labels(selector, labels):
                targets.add(node.name)
                continue
            resumed = {key: "true" for key in deploy_labels if is_paused(labels.get(key, ""))}
            if resumed and matches_labels(selector, labels | resumed):
                self.unready[node.name] = None
        return targets

    def _is_ready_by_status(self, wanted: int) -> bool:
        live = self._live
        is_current = self._may_be_outdated or not live.outdated_count
        return live.is_observed and live.desired_count == live.ready_count == wanted and is_current

    def _inspect_pods(self, targets: set[str] | None, wanted: int) -> None:
        workload, spec = self._workload, self._live.pod_spec
        pods = workload.all_pods if workload.is_daemon_set else workload.pods
        for pod in pods:
            if targets is not None and pod.node_name not in targets:
                continue
            if pod.is_ready and (self._may_be_outdated or workload.spec_of(pod) == spec):
                continue
            if not workload.is_daemon_set:
                self._other_pods.append(pod)
            elif pod.is_ready:
                self.outdated[pod.node_name] = pod
            else:
                self.unready[pod.node_name] = pod
        if targets is None:
            self._missing = max(wanted - self._count(pod.node_name for pod in pods), 0)
        else:
            self.unready |= dict.fromkeys(targets - {pod.node_name for pod in pods})
