"""What it takes to get the GPU pods off one node, and what stands in the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from .._api.driver import PodDeletion
from .._common.text import truncate_list
from .._fleet.gpu_pods import GpuUse, pod_names
from .._k8s.kinds import DAEMON_SET, NODE
from .._k8s.selectors import Selector
from .._k8s.views import Pod
from .._operands.base.daemon_set import DEPLOY_LABEL
from .node_state import NodeUpgradeState, PodDisruptionBudget, WorkloadPod
from .record import SKIP_DRAIN


@dataclass
class DrainPlan:
    # The pods that have to be evicted, and those of them that can be now.
    due: list[Pod] = field(default_factory=list)
    evictions: list[Pod] = field(default_factory=list)
    # The deploy labels to pause now, and the pods that are on their way out.
    switches: set[str] = field(default_factory=set)
    leaving: list[Pod] = field(default_factory=list)
    # One line for each pod that the policy does not let us evict, and for each that a disruption budget protects.
    refusals: list[str] = field(default_factory=list)
    protections: list[str] = field(default_factory=list)
    # One line for each budget that allows some of the node's pods to go now, but not all.
    exceeded_budgets: list[str] = field(default_factory=list)

    @property
    def blockers(self) -> list[str]:
        return self.refusals + self.protections

    @property
    def is_done(self) -> bool:
        return not (self.due or self.switches or self.leaving or self.blockers)


def plan_drain(site: NodeUpgradeState) -> DrainPlan:
    """Without a timeout, the pods that waitForCompletion selects have finished before anything is evicted."""
    finished = [] if site.policy.wait_for_completion.timeout_seconds else pod_names(site.awaited_pods)
    plain = plan_evictions(site, draining=False, without=finished)
    return (
        plan_evictions(site, draining=True, without=finished) if plain.blockers and site.policy.drain.enable else plain
    )


def plan_evictions(site: NodeUpgradeState, *, draining: bool, without: Collection[str] = ()) -> DrainPlan:
    found, free = DrainPlan(), list[WorkloadPod]()
    for tenant in site.surroundings.gpu_users(site.name):
        pod, subject = tenant.pod, f"{site.name}: {tenant.pod.qualified_name}"
        switches = [key for key in tenant.switches if site.node.labels.get(key) == "true"]
        if pod.qualified_name in without:
            continue
        if pod.is_terminating or (tenant.switches and not switches):
            found.leaving.append(pod)
        elif switches:
            found.switches.update(switches)
        elif refusal := _refusal(site, tenant, draining=draining):
            found.refusals.append(f"{subject} {refusal}")
            if tenant.use == GpuUse.ASKED and not _is_bound_to_node(pod):
                found.due.append(pod)
        elif tenant.protection:
            found.protections.append(f"{subject} {tenant.protection}")
            found.due.append(pod)
        else:
            found.due.append(pod)
            free.append(tenant)
    if draining and found.due:
        drained = [
            tenant
            for tenant in site.surroundings.tenants(site.name)
            if tenant.use == GpuUse.NONE and not tenant.protection and tenant.pod.qualified_name not in without
            if not tenant.pod.is_terminating and not _refusal(site, tenant, draining=True)
        ]
        found.due += [tenant.pod for tenant in drained]
        free += drained
    found.exceeded_budgets = [
        f"{site.name}: {truncate_list(pod_names(pods))} are under {budget.name}, which allows {budget.allowed} of them to go "
        "now. The rest can follow only as replacements become ready, and the node's other jobs stay until then. "
        "Make room for the replacements, or relax the budget."
        for budget, pods in _ready_by_budget(free).items()
        if len(pods) > budget.allowed
    ]
    if not found.refusals:
        found.evictions = _next_evictions(free, is_blocked=bool(found.protections))
    # Jobs need the DaemonSets, such as a DRA plugin, to stop cleanly.
    if found.due or found.blockers or any(not _is_bound_to_node(pod) for pod in found.leaving):
        found.switches.clear()
    return found


def _ready_by_budget(tenants: Sequence[WorkloadPod]) -> dict[PodDisruptionBudget, list[Pod]]:
    pods = defaultdict(list)
    for tenant in tenants:
        if tenant.budget and tenant.pod.is_ready:
            pods[tenant.budget].append(tenant.pod)
    return pods


def _next_evictions(free: Sequence[WorkloadPod], *, is_blocked: bool) -> list[Pod]:
    """Pods under a budget go first, so that no other job is ended for a node that then stays blocked."""
    # A pod that is not ready may be what keeps its budget exhausted.
    unready = [tenant.pod for tenant in free if tenant.budget and not tenant.pod.is_ready]
    if is_blocked:
        return unready
    allowed = [pod for budget, pods in _ready_by_budget(free).items() for pod in pods[: budget.allowed]]
    if budgeted := unready + allowed:
        return budgeted
    return [tenant.pod for tenant in free]


def _is_bound_to_node(pod: Pod) -> bool:
    return pod.controller.kind in (DAEMON_SET.name, NODE.name)


def _refusal(site: NodeUpgradeState, tenant: WorkloadPod, *, draining: bool) -> str:
    pod, drain = tenant.pod, site.policy.drain
    if _is_bound_to_node(pod):
        owner = pod.controller
        if owner["kind"] == NODE.name:
            return "is a static pod that uses a GPU. Remove its manifest from the host."
        return (
            f"uses a GPU, and DaemonSet {owner['name']} would put it back. Give that the node selector "
            f'{DEPLOY_LABEL}client: "true", which is paused for an upgrade.'
        )
    if site.record.has_come_back(pod):
        return "has come back in spite of the cordon. Take away its toleration or its nodeName, or scale it down."
    rules: dict[str, PodDeletion] = {"podDeletion": site.policy.pod_deletion} if tenant.use == GpuUse.ASKED else {}
    if draining and pod.labels.get(SKIP_DRAIN) != "true" and Selector.parse(drain.pod_selector).selects(pod.labels):
        rules["drain"] = drain
    if not rules:
        return (
            "can reach a GPU without asking for one, so it is not evicted. Stop it, or have upgradePolicy.drain "
            "select it. If it needs no GPU, give it NVIDIA_VISIBLE_DEVICES=void."
        )
    objections = [_objection(pod, f"upgradePolicy.{name}", rule) for name, rule in rules.items()]
    return objections[0] if all(objections) else ""


def _objection(pod: Pod, option: str, rule: PodDeletion) -> str:
    if not pod.controller and not rule.force:
        return f"has no controller to start it again. Let it finish, delete it, or set {option}.force."
    if any("emptyDir" in volume for volume in pod.pod_spec.get("volumes", [])) and not rule.delete_empty_dir:
        return f"would lose the data in its emptyDir. Let it finish, delete it, or set {option}.deleteEmptyDir."
    return ""
