"""What upgrades are left to do, for the modules that only report them and for previews."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from .._common.text import truncate_list
from .._engine.plan import Plan
from .._fleet.fleet import Fleet
from .._fleet.gpu_pods import pod_names
from .._fleet.pod_conditions import NODE_DOWN
from .._k8s.kinds import JOB
from .._k8s.views import DaemonSet, Node, Pod
from .._operands.base.operand import Operand
from .._operands.base.placement import POLICY_POOL, placement_of
from .admission import PodAdmission
from .drain import plan_drain
from .failure import failure_of, halted_nodes, module_in_use, recovery_advice
from .node_state import NodeUpgradeState
from .observer import Observer
from .record import SKIP_LABEL, Purpose, UpgradeState, is_in_progress

_RUN = "the upgrade playbook, or driver_upgrade"


def impact_of(sites: Sequence[NodeUpgradeState]) -> Plan:
    """The nodes, the pods that they would lose, and what would be in the way."""
    plan, due = Plan(upgrades=sorted(site.name for site in sites)), list[Pod]()
    for site in sorted(sites, key=lambda one: one.name):
        if site.needs_upgrade or site.record.purpose == Purpose.MAINTENANCE or not site.is_under_way:
            clearance = plan_drain(site)
            due += clearance.due
            plan.awaited += pod_names(site.awaited_pods)
            plan.upgrade_restarts += site.restarted
            plan.blockers += clearance.blockers + clearance.exceeded_budgets
            if site.obstacle:
                plan.blockers.append(f"{site.name}: {site.obstacle}")
            if reason := _refusal(site):
                plan.refusals.append((site.name, reason))
    plan.evictions += pod_names(due)
    if tolerant := pod_names(obj for obj in due if obj.tolerates_cordon):
        plan.warnings.append(
            f"{truncate_list(tolerant)} tolerates a cordon. If it comes back after its eviction, it blocks its node."
        )
    if batch := pod_names(pod for pod in due if pod.controller.kind == JOB.name):
        plan.warnings.append(
            f"{truncate_list(batch)} belongs to a Job. Unless its podFailurePolicy says otherwise, an eviction counts against "
            "its backoffLimit and can end it for good. upgradePolicy.waitForCompletion lets it finish first."
        )
    return plan


def _refusal(site: NodeUpgradeState) -> str:
    """Why no run would start the node, however long it waited."""
    if site.is_skipped:
        return ""
    if site.node.is_not_ready:
        return str(NODE_DOWN)
    if _has_no_budget(site) and not site.is_under_way:
        return site.obstacle or "no node can start while maxUnavailable is 0. Raise it."
    return site.obstacle


def _has_no_budget(site: NodeUpgradeState) -> bool:
    return site.policy.max_unavailable in (0, "0%") and not site.node.is_cordoned


class PendingUpgrades:
    def __init__(self, fleet: Fleet, nodes: Sequence[Node], operands: Sequence[Operand], *, is_replayed: bool) -> None:
        self._fleet, self._is_replayed = fleet, is_replayed
        pending = {obj.key: obj for operand in operands for obj in operand.objects if isinstance(obj, DaemonSet)}
        self._admission = PodAdmission(fleet, pending)
        # The operator's own driver_upgrade tries the pods.
        observer = Observer(fleet, operands, None if is_replayed else self._admission)
        sites = [] if observer.is_at_rest(nodes) else observer.sites(nodes)
        self._sites = [site for site in sites if site.needs_upgrade or site.is_under_way]
        # That the operands of the other nodes are down needs no further explanation.
        self.undisturbed = [node for node in nodes if not is_in_progress(node)]

    def of(self, *pools: str) -> Plan:
        """For the nodes that are in one of these pools, or are going to it."""
        sites = [site for site in self._sites if not set(pools).isdisjoint(_pools_of(site))]
        due = [site for site in sites if site.needs_upgrade or site.record.purpose == Purpose.UPGRADE]
        # A loop would wake for every pod of the cluster, for as long as nobody starts that upgrade.
        plan = impact_of([site for site in due if site.is_under_way or not self._is_replayed])
        plan.upgrades = sorted(site.name for site in due)
        plan.refusals += halted_nodes([site for site in due if not (site.is_under_way or site.is_skipped)], self._sites)
        plan.warnings += self._admission.warnings if due else []
        is_moving = any(site.is_under_way and not site.record.failed for site in self._sites)
        is_halted = any(site.halts_its_pool for site in self._sites)
        groups: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
        for site in sites:
            line, is_wait = _standing(site, is_expected=is_moving or not is_halted, is_replayed=self._is_replayed)
            groups[self._fleet.by_name[site.pool].operand, line, is_wait].append(site.node.name)
        for (title, line, is_wait), names in groups.items():
            (plan.waits if is_wait else plan.stalls).append(
                f"{title}: {line.replace('NODES', truncate_list(sorted(names)), 1)}"
            )
        return plan


def _pools_of(site: NodeUpgradeState) -> list[str]:
    current = placement_of(site.node)
    return [site.pool, current.pool if current else POLICY_POOL, site.record.previous.get("pool", site.pool)]


def _standing(site: NodeUpgradeState, *, is_expected: bool, is_replayed: bool) -> tuple[str, bool]:
    """A line about NODES, and whether waiting may help. `is_expected` says that a run may yet start queued nodes."""
    if site.record.purpose == Purpose.MAINTENANCE:
        return "NODES is drained for maintenance, until gpu_node sets it to serving.", False
    is_broken = not all(pod.is_ready for pod in (*site.running, *site.validators))
    if site.state == UpgradeState.FAILED and site.record.failed and is_broken and not site.needs_upgrade:
        return f"{failure_of(site)} {recovery_advice(site)}", False
    if site.is_under_way:
        way = "" if is_replayed else f" If nothing is upgrading it, finish with {_RUN}."
        return f"NODES is in mid-upgrade ({site.state}).{way}", site.state != UpgradeState.FAILED
    if site.is_skipped:
        return f"the wanted driver is not yet on NODES, which is labelled {SKIP_LABEL}. Remove the label.", False
    if _has_no_budget(site):
        return "the wanted driver is not yet on NODES, and no node can start while maxUnavailable is 0.", False
    way = f"autoUpgrade is off, so run {_RUN}"
    if site.policy.auto_upgrade:
        others = "That takes driver_upgrade, which the cluster, upgrade and operator playbooks run next"
        way = "It is waiting for its turn" if is_replayed else others
    finding = "the wanted driver is not yet on NODES."
    if site.jobs_holding_module:
        finding = f"on NODES, {module_in_use(site)} An upgrade drains the node."
    return f"{finding} {way}.", is_expected and site.state == UpgradeState.REQUIRED
