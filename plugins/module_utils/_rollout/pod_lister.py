"""Reads the pods on a node, with the budgets that protect them."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from .._common.data import dig, texts_in
from .._fleet.fleet import Fleet
from .._fleet.gpu_pods import UNFINISHED, GpuPods
from .._fleet.node_labels import ALL_OPERANDS, is_paused
from .._fleet.pod_conditions import pod_trouble
from .._fleet.workloads import by_node
from .._k8s.kinds import DAEMON_SET, POD, POD_DISRUPTION_BUDGET, Key
from .._k8s.objects import Manifest
from .._k8s.selectors import Selector, matches_affinity, matches_labels
from .._k8s.snapshot import Query
from .._k8s.views import DaemonSet, Node, Pod
from .._operands.base.daemon_set import DEPLOY_LABEL
from .._operands.dra.daemon import DOMAIN, is_daemon
from .._operands.driver.daemon_set import DRIVER
from .._operands.driver.manager import PAUSED_LABELS
from .node_state import PodDisruptionBudget, WorkloadPod

# For more nodes than this, one list of all pods is cheaper than one for each.
_FEW_NODES = 20


def is_pausable_label(label: str) -> bool:
    """Pausing it takes GPU clients off a node."""
    return label.startswith(DEPLOY_LABEL) and label not in (ALL_OPERANDS, DEPLOY_LABEL + DRIVER)


class SnapshotPodLister:
    def __init__(self, fleet: Fleet) -> None:
        self._scope, self._snapshot = fleet.scope, fleet.scope.snapshot
        self._gpu_pods = GpuPods(fleet)
        self._visited: set[str] = set()
        self._gpu_users: dict[str, list[WorkloadPod]] = {}

    def gpu_users(self, node: str) -> list[WorkloadPod]:
        if node not in self._gpu_users:
            pods = self._gpu_pods.on([node])
            self._gpu_users[node] = [self._tenant(pod)._replace(switches=self._switches(pod)) for pod in pods]
        return self._gpu_users[node]

    def tenants(self, node: str) -> list[WorkloadPod]:
        return [self._tenant(pod) for pod in self._pods_on(node) if not self._gpu_pods.is_ours(pod)]

    def clients(self, node: str) -> list[Pod]:
        """The operands' pods that a deploy label can stop. Unbound ones are read first, or one could slip by."""
        home = self._scope.namespace
        unbound = self._snapshot.pods(Query(POD, home, fields=f"spec.nodeName=,{UNFINISHED}"))
        pods = {pod.uid: pod for pod in (*unbound, *self._pods_on(node)) if pod.node_name == node}
        ours = (pod for pod in pods.values() if pod.namespace == home and pod.operand)
        return [pod for pod in ours if any(map(is_pausable_label, pod.pod_spec.get("nodeSelector", {})))]

    def dependents(self, node: Node) -> list[DaemonSet]:
        labels = {key: "true" if is_paused(value) else value for key, value in node.labels.items()}
        return [
            live
            for live in self._pausable
            if matches_labels(live.pod_spec.node_selector, labels) and matches_affinity(live.pod_spec.affinity, node)
        ]

    @cached_property
    def _pausable(self) -> list[DaemonSet]:
        operands = (daemon_set for daemon_set in self._scope.daemon_sets if daemon_set.operand)
        return [live for live in operands if PAUSED_LABELS & live.pod_spec.node_selector.keys()]

    def _pods_on(self, node: str) -> list[Pod]:
        self._visited.add(node)
        if len(self._visited) > _FEW_NODES:
            return self._all_pods[node]
        return self._snapshot.pods(Query(POD, fields=f"spec.nodeName={node},{UNFINISHED}"))

    def trouble(self, pod: Pod) -> str:
        return pod_trouble(self._scope, pod)

    def _tenant(self, pod: Pod) -> WorkloadPod:
        budgets = self._budgets_of(pod)
        limits = (
            PodDisruptionBudget(str(budget.key), dig(budget, "status", "disruptionsAllowed") or 0) for budget in budgets
        )
        return WorkloadPod(pod, self._gpu_pods.use_of(pod), _protection(pod, budgets), budget=next(limits, None))

    def _switches(self, pod: Pod) -> tuple[str, ...]:
        """From the DaemonSet, since its pods carry a node affinity of their own instead of the template's."""
        owner = pod.controller
        if owner.get("kind") != DAEMON_SET.name:
            return ()
        if is_daemon(pod):
            # The DRA driver takes this label off the node with the domain's last job, so it is never ours to pause.
            return (DOMAIN,)
        live = self._snapshot.get(Key(DAEMON_SET, pod.namespace, owner["name"]))
        spec = (live or pod).pod_spec
        required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        return tuple(filter(is_pausable_label, [*spec.get("nodeSelector", {}), *texts_in(required)]))

    @cached_property
    def _all_pods(self) -> dict[str, list[Pod]]:
        return by_node(self._snapshot.pods(Query(POD, fields=f"spec.nodeName!=,{UNFINISHED}")))

    @cached_property
    def _budgets(self) -> dict[str, list[tuple[Manifest, Selector]]]:
        found = defaultdict(list)
        for budget in self._snapshot.list(Query(POD_DISRUPTION_BUDGET)):
            # An empty selector covers every pod, and a missing one none.
            if (selector := budget["spec"].get("selector")) is not None:
                found[budget.namespace].append((budget, Selector.of(selector)))
        return found

    def _budgets_of(self, pod: Pod) -> list[Manifest]:
        """The eviction API applies none to a pod that has not started."""
        if dig(pod, "status", "phase") == "Pending":
            return []
        return [budget for budget, selector in self._budgets[pod.namespace] if selector.selects(pod.labels)]


def _protection(pod: Pod, budgets: list[Manifest]) -> str:
    """The eviction API's own reasoning, which lets a preview name the budget."""
    names = " and ".join(str(budget.key) for budget in budgets)
    if len(budgets) != 1:
        return names and f"is covered by {names}, and Kubernetes evicts no pod that has several. Keep one."
    status = budgets[0].get("status", {})
    healthy, needed = status.get("currentHealthy", 0), status.get("desiredHealthy", 0)
    is_expendable = budgets[0]["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow" or healthy >= needed > 0
    if status.get("disruptionsAllowed", 0) > 0 or (is_expendable and not pod.is_ready):
        return ""
    return (
        f"is protected by {names}, which allows no disruption ({healthy} healthy, {needed} needed). "
        "Add a replica, or relax the budget."
    )
