"""This module plans the drain of one node: which pods to evict, in what order, and what blocks that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from .._api.driver import PodDeletion
from .._common.text import truncate_list
from .._engine.conditions import Condition, Reason
from .._fleet.gpu_pods import GpuUse, pod_names
from .._k8s.kinds import NODE
from .._k8s.selectors import Selector
from .._k8s.views import Pod
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .node_state import NodeUpgradeState
from .record import SKIP_DRAIN_LABEL, Purpose
from .workloads import EvictionAllowance, WorkloadPod


@dataclass
class DrainPlan:
    # All of these pods have to be evicted.
    to_evict: list[Pod] = field(default_factory=list)
    # These are the ones that can be evicted now.
    evict_now: list[Pod] = field(default_factory=list)
    labels_to_pause: set[str] = field(default_factory=set)
    # These pods are stopping already.
    stopping: list[Pod] = field(default_factory=list)
    # These say why the upgrade policy, or a PodDisruptionBudget, does not let us evict a pod.
    denied_by_policy: list[Condition] = field(default_factory=list)
    denied_by_budget: list[Condition] = field(default_factory=list)
    # Each of these budgets allows some of the node's pods to go now, but not all.
    exceeded_budgets: list[Condition] = field(default_factory=list)

    @property
    def blockers(self) -> list[Condition]:
        return self.denied_by_policy + self.denied_by_budget

    @property
    def is_done(self) -> bool:
        return not (self.to_evict or self.labels_to_pause or self.stopping or self.blockers)


def plan_drain(node: NodeUpgradeState) -> DrainPlan:
    """Predict the node's whole drain, with the fallback from podDeletion to a full drain."""
    # Without a timeout, the pods that waitForCompletion selects have finished before anything is evicted.
    finished = (
        set() if node.policy.wait_for_completion.timeout_seconds else {pod.qualified_name for pod in node.awaited_pods}
    )
    plan = plan_evictions(node, full_drain=False, finished=finished)
    if plan.blockers and node.policy.drain.enable:
        return plan_evictions(node, full_drain=True, finished=finished)
    return plan


def protected_pod(node: NodeUpgradeState) -> Condition | None:
    """Return why a pod that would have to be evicted keeps the node from being cordoned at all."""
    if not any(workload.do_not_disrupt for workload in node.pod_lister.gpu_pods(node.name)):
        return None
    return next((blocker for blocker in plan_drain(node).blockers if blocker.reason == Reason.DO_NOT_DISRUPT), None)


def plan_evictions(node: NodeUpgradeState, *, full_drain: bool, finished: Collection[str] = ()) -> DrainPlan:
    """Plan to evict the GPU pods by upgradePolicy.podDeletion. A full drain applies upgradePolicy.drain too."""
    plan = DrainPlan()
    evictable: list[WorkloadPod] = []
    # A quarantine gets as many jobs off a sick node as it may. It has no use for a node without any GPU pod.
    is_quarantine_drain = node.record.purpose == Purpose.QUARANTINE_DRAIN
    for workload in node.pod_lister.gpu_pods(node.name):
        pod = workload.pod
        if pod.qualified_name in finished or (is_quarantine_drain and pod.is_bound_to_node):
            continue
        active_labels = [key for key in workload.deploy_labels if node.manifest.labels.get(key) == "true"]
        if pod.is_terminating or (workload.deploy_labels and not active_labels):
            plan.stopping.append(pod)
        elif active_labels:
            plan.labels_to_pause.update(active_labels)
        elif refusal := _eviction_refusal(node, workload, full_drain=full_drain):
            plan.denied_by_policy.append(_as_blocker(refusal, node, pod))
            if workload.gpu_use == GpuUse.REQUESTED and not pod.is_bound_to_node:
                plan.to_evict.append(pod)
        elif workload.protection:
            plan.denied_by_budget.append(_as_blocker(workload.protection, node, pod))
            plan.to_evict.append(pod)
        else:
            plan.to_evict.append(pod)
            evictable.append(workload)
    if full_drain and plan.to_evict:
        drainable = _drainable_without_gpu(node, plan.to_evict)
        others = [workload for workload in drainable if workload.pod.qualified_name not in finished]
        plan.to_evict += [workload.pod for workload in others]
        evictable += others
    plan.exceeded_budgets = _exceeded_budgets(node, evictable)
    if is_quarantine_drain or not plan.denied_by_policy:
        plan.evict_now = _next_evictions(evictable, is_blocked=bool(plan.denied_by_budget) and not is_quarantine_drain)
    # Jobs need DaemonSets, such as a DRA plugin, to stop cleanly, so those are paused last.
    if plan.to_evict or plan.blockers or any(not pod.is_bound_to_node for pod in plan.stopping):
        plan.labels_to_pause.clear()
    return plan


def _as_blocker(condition: Condition, node: NodeUpgradeState, pod: Pod) -> Condition:
    return replace(condition.on_node(node.name), pod=pod.qualified_name)


def _drainable_without_gpu(node: NodeUpgradeState, evicted: Sequence[Pod]) -> list[WorkloadPod]:
    """The launcher of a job that uses the GPUs of other nodes stays, since it keeps no driver from being replaced."""
    jobs = node.pod_lister.jobs
    interrupted = jobs.of_pods(evicted)
    return [
        workload
        for workload in node.pod_lister.workload_pods(node.name)
        if workload.gpu_use == GpuUse.NONE and not workload.protection and not workload.pod.is_terminating
        if jobs.of(workload.pod) in (None, *interrupted) and not _eviction_refusal(node, workload, full_drain=True)
    ]


def ready_pods_by_budget(workloads: Sequence[WorkloadPod]) -> dict[EvictionAllowance, list[Pod]]:
    pods = defaultdict(list)
    for workload in workloads:
        if workload.budget and workload.pod.is_ready:
            pods[workload.budget].append(workload.pod)
    return pods


def _exceeded_budgets(node: NodeUpgradeState, evictable: Sequence[WorkloadPod]) -> list[Condition]:
    return [
        Condition.stalled(
            Reason.POD_DISRUPTION_BUDGET,
            "",
            f"{truncate_list(pod_names(pods))} are under {budget.name}, which allows {budget.disruptions_allowed} of "
            "them to go now. The rest can follow only as replacements become ready, and the node's other jobs stay "
            "until then.",
            "Make room for the replacements, or relax the budget.",
        ).on_node(node.name)
        for budget, pods in ready_pods_by_budget(evictable).items()
        if len(pods) > budget.disruptions_allowed
    ]


def _next_evictions(evictable: Sequence[WorkloadPod], *, is_blocked: bool) -> list[Pod]:
    """Pods under a budget go first, so that no other job is ended for a node that then stays blocked."""
    # A pod that is not ready may be what keeps its budget exhausted.
    budgeted = [workload.pod for workload in evictable if workload.budget and not workload.pod.is_ready]
    if is_blocked:
        return budgeted
    for budget, pods in ready_pods_by_budget(evictable).items():
        budgeted += pods[: budget.disruptions_allowed]
    return budgeted or [workload.pod for workload in evictable]


def _eviction_refusal(node: NodeUpgradeState, workload: WorkloadPod, *, full_drain: bool) -> Condition | None:
    """Return why the upgrade policy does not let us evict the pod."""
    pod = workload.pod
    if pod.controller.kind == NODE.name:
        message = "is a static pod that uses a GPU."
        return _refusal(Reason.POD_BOUND_TO_NODE, pod, message, "Remove its manifest from the host.")
    if pod.is_bound_to_node:
        message = f"uses a GPU, and DaemonSet {pod.controller.name} would put it back."
        remediation = (
            f'Give the DaemonSet the node selector {DEPLOY_LABEL_PREFIX}client: "true", which an upgrade pauses.'
        )
        return _refusal(Reason.POD_BOUND_TO_NODE, pod, message, remediation)
    if node.record.has_come_back(pod):
        remediation = "Take away its toleration or its nodeName, or scale it down."
        return _refusal(Reason.POD_RETURNED, pod, "has come back in spite of the cordon.", remediation)

    refusals = []
    if workload.gpu_use == GpuUse.REQUESTED:
        refusals.append(_rule_refusal(pod, "upgradePolicy.podDeletion", node.policy.pod_deletion))
    may_drain = full_drain and pod.labels.get(SKIP_DRAIN_LABEL) != "true"
    if may_drain and Selector.parse(node.policy.drain.pod_selector).selects(pod.labels):
        refusals.append(_rule_refusal(pod, "upgradePolicy.drain", node.policy.drain))
    if not refusals:
        return _refusal(
            Reason.UNDECLARED_GPU_USE,
            pod,
            "can reach a GPU without asking for one, so it is not evicted.",
            "Stop it, or have upgradePolicy.drain select it. If it needs no GPU, give it NVIDIA_VISIBLE_DEVICES=void.",
        )
    if workload.do_not_disrupt and not node.policy.pod_deletion.force:
        return workload.do_not_disrupt
    # One rule that allows the eviction is enough.
    return refusals[0] if all(refusals) else None


def _rule_refusal(pod: Pod, option: str, rule: PodDeletion) -> Condition | None:
    if not pod.controller and not rule.force:
        remediation = f"Let it finish, delete it, or set {option}.force."
        return _refusal(Reason.POD_WITHOUT_CONTROLLER, pod, "has no controller to start it again.", remediation)
    if pod.pod_spec.has_empty_dir and not rule.delete_empty_dir:
        remediation = f"Let it finish, delete it, or set {option}.deleteEmptyDir."
        return _refusal(Reason.POD_HAS_EMPTY_DIR, pod, "would lose the data in its emptyDir.", remediation)
    return None


def _refusal(reason: Reason, pod: Pod, message: str, remediation: str) -> Condition:
    return Condition.stalled(reason, "", f"{pod.qualified_name} {message}", remediation)
