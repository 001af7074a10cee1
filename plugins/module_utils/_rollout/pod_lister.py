"""This module reads the pods on a node, and the PodDisruptionBudgets that protect them."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from functools import cached_property

from .._common.data import walk_strings
from .._engine.conditions import Condition, Reason
from .._fleet.fleet import Fleet
from .._fleet.gpu_faults.reader import GpuFaultReader
from .._fleet.gpu_pods import UNFINISHED_PODS, GpuPods
from .._fleet.jobs.job import Job, Jobs
from .._fleet.jobs.owners import Owners
from .._fleet.node_labels import is_pausable_label, is_paused
from .._fleet.pod_conditions import diagnose_pod
from .._fleet.quarantine import is_quarantined
from .._fleet.workloads import by_node
from .._k8s.kinds import DAEMON_SET, POD, POD_DISRUPTION_BUDGET, Key
from .._k8s.names import OPERAND_LABEL
from .._k8s.pod_spec import PodSpec
from .._k8s.selectors import Selector, matches_labels
from .._k8s.snapshot import FULL_NODES, Query
from .._k8s.views import DaemonSet, Node, Pod, PodDisruptionBudget
from .._operands.dra.daemon import COMPUTE_DOMAIN_KEY, is_daemon
from .._operands.driver.manager import PAUSED_LABELS
from .._operands.validator import VALIDATOR
from .jobs.notice import has_notice
from .neighbours import do_not_disrupt, passed_over
from .plugin_wait import plugin_at_fault, validates_plugin
from .workloads import EvictionAllowance, WorkloadPod

# For more nodes than this, one list of all pods is cheaper than a list for each node.
_FEW_NODES = 20


class SnapshotPodLister:
    def __init__(self, fleet: Fleet) -> None:
        self._scope = fleet.scope
        self._snapshot = fleet.scope.snapshot
        self._gpu_pods = GpuPods(fleet)
        self._listed_nodes: set[str] = set()
        self._gpu_pods_by_node: dict[str, list[WorkloadPod]] = {}
        self._fault_reader = GpuFaultReader(self._snapshot, self._scope.namespace, self._scope.now)
        self._fatal_faults: dict[str, Condition | None] = {}
        self._owners = Owners(self._snapshot)
        self._protected_jobs: dict[Job, Condition | None] = {}

    @property
    def jobs(self) -> Jobs:
        return self._gpu_pods.jobs

    @cached_property
    def quarantined_nodes(self) -> set[str]:
        return {node.name for node in self._snapshot.nodes() if is_quarantined(node)}

    def expected_end(self, job: Job) -> datetime | None:
        return self._owners.expected_end(job)

    def notified_pods(self) -> list[Pod]:
        return list(filter(has_notice, self._gpu_pods.possible_job_pods))

    def gpu_pods(self, node_name: str) -> list[WorkloadPod]:
        if node_name not in self._gpu_pods_by_node:
            self._gpu_pods_by_node[node_name] = [
                self._workload_pod(pod)._replace(deploy_labels=self._deploy_labels(pod))
                for pod in self._gpu_pods.on_nodes([node_name])
            ]
        return self._gpu_pods_by_node[node_name]

    def workload_pods(self, node_name: str) -> list[WorkloadPod]:
        return [self._workload_pod(pod) for pod in self._pods_on(node_name) if not self._gpu_pods.is_ours(pod)]

    def operand_pods(self, node_name: str) -> list[Pod]:
        """Return the operands' pods that pausing a deploy label would stop."""
        namespace = self._scope.namespace
        # Unbound pods are read first. Otherwise one that is bound between the two reads would be in neither.
        unbound = self._snapshot.pods(Query(POD, namespace, fields=f"spec.nodeName=,{UNFINISHED_PODS}"))
        pods = {pod.uid: pod for pod in unbound + self._pods_on(node_name) if pod.node_name == node_name}
        return [
            pod
            for pod in pods.values()
            if pod.namespace == namespace and pod.operand and any(map(is_pausable_label, pod.pod_spec.node_selector))
        ]

    def validator_pods(self, node_name: str) -> list[Pod]:
        return self._validators.get(node_name, [])

    def passed_over(self, node_name: str) -> Condition | None:
        node = self.full_nodes.get(node_name)
        return passed_over(node) if node else None

    def fatal_fault(self, node_name: str) -> Condition | None:
        if node_name not in self._fatal_faults:
            node = self.full_nodes.get(node_name)
            faults = self._fault_reader.faults_of(node) if node else []
            self._fatal_faults[node_name] = next((fault.condition for fault in faults if fault.is_fatal), None)
        return self._fatal_faults[node_name]

    @cached_property
    def full_nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self._snapshot.nodes(FULL_NODES)}

    @cached_property
    def _validators(self) -> dict[str, list[Pod]]:
        query = Query(POD, self._scope.namespace, f"{OPERAND_LABEL}={VALIDATOR}", UNFINISHED_PODS)
        return by_node(pod for pod in self._snapshot.pods(query) if not pod.is_terminating)

    def paused_daemon_sets(self, node: Node) -> list[DaemonSet]:
        labels = {key: "true" if is_paused(value) else value for key, value in node.labels.items()}
        return [
            daemon_set
            for daemon_set, pod_spec in self._pausable_daemon_sets
            if matches_labels(pod_spec.node_selector, labels) and node.matches_affinity(pod_spec.affinity)
        ]

    def awaited_plugin(self, validator: Pod) -> Condition | None:
        node = self.full_nodes.get(validator.node_name) if validates_plugin(validator) else None
        return plugin_at_fault(node, self.operand_pods(node.name), self.diagnose) if node else None

    def diagnose(self, pod: Pod) -> Condition:
        return diagnose_pod(self._scope, pod)

    @cached_property
    def _pausable_daemon_sets(self) -> list[tuple[DaemonSet, PodSpec]]:
        return [
            (daemon_set, daemon_set.pod_spec)
            for daemon_set in self._scope.daemon_sets
            if daemon_set.operand and PAUSED_LABELS & daemon_set.pod_spec.node_selector.keys()
        ]

    def _pods_on(self, node_name: str) -> list[Pod]:
        self._listed_nodes.add(node_name)
        if len(self._listed_nodes) > _FEW_NODES:
            return self._all_pods[node_name]
        return self._snapshot.pods(Query(POD, fields=f"spec.nodeName={node_name},{UNFINISHED_PODS}"))

    @cached_property
    def _all_pods(self) -> dict[str, list[Pod]]:
        return by_node(self._snapshot.pods(Query(POD, fields=f"spec.nodeName!=,{UNFINISHED_PODS}")))

    def _workload_pod(self, pod: Pod) -> WorkloadPod:
        budgets = self._budgets_of(pod)
        budget = None
        if budgets:
            budget = EvictionAllowance(str(budgets[0].key), budgets[0].disruptions_allowed)
        protected = do_not_disrupt(pod, self._scope.now) or self._protection_of_job(self.jobs.of(pod))
        return WorkloadPod(
            pod, self._gpu_pods.use_of(pod), _protection(pod, budgets), budget=budget, do_not_disrupt=protected
        )

    def _protection_of_job(self, job: Job | None) -> Condition | None:
        """An eviction of any pod disrupts the job's other pods too, such as its launcher."""
        if job and job not in self._protected_jobs:
            protections = (do_not_disrupt(pod, self._scope.now) for pod in job.pods)
            self._protected_jobs[job] = next(filter(None, protections), None)
        return self._protected_jobs[job] if job else None

    def _deploy_labels(self, pod: Pod) -> tuple[str, ...]:
        if pod.controller.kind != DAEMON_SET.name:
            return ()
        if is_daemon(pod):
            # The DRA driver takes this label off the node with the domain's last job, so it is never ours to pause.
            return (COMPUTE_DOMAIN_KEY,)
        # A DaemonSet's pod has a node affinity of its own in place of the template's.
        daemon_set = self._snapshot.get(Key(DAEMON_SET, pod.namespace, pod.controller.name))
        spec = (daemon_set or pod).pod_spec
        return tuple(filter(is_pausable_label, [*spec.node_selector, *walk_strings(spec.required_node_affinity)]))

    def _budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        # The eviction API applies no budget to a pod that has not started.
        if pod.is_pending:
            return []
        return [budget for budget, selector in self._budgets[pod.namespace] if selector.selects(pod.labels)]

    @cached_property
    def _budgets(self) -> dict[str, list[tuple[PodDisruptionBudget, Selector]]]:
        by_namespace = defaultdict(list)
        for budget in self._snapshot.list(Query(POD_DISRUPTION_BUDGET)):
            if isinstance(budget, PodDisruptionBudget) and (selector := budget.selector) is not None:
                by_namespace[budget.namespace].append((budget, selector))
        return by_namespace


def _protection(pod: Pod, budgets: list[PodDisruptionBudget]) -> Condition | None:
    """This follows the eviction API's own rules, so that a preview can name the budget."""
    if not budgets:
        return None
    names = " and ".join(str(budget.key) for budget in budgets)
    if len(budgets) > 1:
        message = f"{pod.qualified_name} is covered by {names}, and Kubernetes evicts no pod that has several."
        return Condition.stalled(Reason.POD_DISRUPTION_BUDGET, "", message, "Keep one.")
    (budget,) = budgets
    if budget.disruptions_allowed > 0 or (budget.allows_evicting_unready_pods and not pod.is_ready):
        return None
    return Condition.stalled(
        Reason.POD_DISRUPTION_BUDGET,
        "",
        f"{pod.qualified_name} is protected by {names}, which allows no disruption "
        f"({budget.current_healthy} healthy, {budget.desired_healthy} needed).",
        "Add a replica, or relax the budget.",
    )
