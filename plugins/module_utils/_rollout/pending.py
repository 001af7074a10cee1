"""This module reports the upgrades that are left to do, and their impact, without taking a step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from .._api.rollout import NodeFailure
from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, in_stages
from .._fleet.compatibility import Compatibility
from .._fleet.fleet import Fleet
from .._fleet.gpu_pods import pod_names
from .._fleet.node_labels import SKIP_LABEL
from .._fleet.pod_conditions import NODE_NOT_READY
from .._k8s.kinds import JOB
from .._k8s.views import DaemonSet, Node, Pod
from .._operands.base.operand import Operand
from .._operands.base.placement import POLICY_POOL, node_placement
from .abandon import remove_taints
from .admission import PodAdmission
from .blocked_nodes import report_blocked_nodes
from .gpu_rollout.approval import refuse_foreign_plan
from .gpu_rollout.driver_target import driver_targets
from .gpu_rollout.lifecycle import choose_rollouts
from .gpu_rollout.request import RolloutRequest
from .gpu_rollout.rollout import nodes_due_for_host_work, plan_crd_if_missing, playbook_of, read_rollouts
from .node_state import NodeUpgradeState, names_with_peers, with_policy
from .observer import Observer
from .record import Purpose, UpgradeState, is_in_progress

if TYPE_CHECKING:
    from .gpu_rollout.holds import Holds

_HOW_TO_UPGRADE = "the upgrade playbook, or driver_upgrade"


def impact_of(nodes: Sequence[NodeUpgradeState], *, has_forecast: bool = False, is_drain_only: bool = False) -> Plan:
    """Return a plan without steps that lists the nodes, the pods that they would lose, and what would block them.

    A forecast says what happens to each Job, which makes the general warning about them needless.
    """
    plan = Plan(upgrades=names_with_peers(nodes))
    evicted: list[Pod] = []
    awaited: dict[str, Pod] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        if node.is_advancing and not (node.needs_upgrade or is_drain_only):
            continue
        # Ansible compiles what a task imports for each run, and most runs have no node to drain.
        from .drain import plan_drain

        drain = plan_drain(node)
        evicted += drain.to_evict
        awaited |= {pod.uid: pod for pod in node.awaited_pods}
        plan.upgrade_restarts += node.restarted_daemon_sets
        plan.blockers += drain.blockers + drain.exceeded_budgets
        if node.unschedulable_reason:
            plan.blockers.append(node.unschedulable_reason.on_node(node.name))
        if refusal := _refusal(node):
            plan.unstartable_nodes.append(refusal.on_node(node.name))
    plan.evictions += pod_names(evicted)
    plan.awaited_pods += pod_names(awaited.values())
    if tolerant := pod_names(pod for pod in evicted if pod.tolerates_cordon):
        plan.warnings.append(
            f"{truncate_list(tolerant)} tolerates a cordon. If it comes back after its eviction, it blocks its node."
        )
    of_jobs = pod_names(pod for pod in evicted if pod.controller.kind == JOB.name)
    if of_jobs and not has_forecast:
        # A sample lacks the pods of most nodes, and has others in each plan.
        names = "a pod that is to be evicted" if any(node.peers for node in nodes) else truncate_list(of_jobs)
        plan.warnings.append(
            f"A Job owns {names}. Unless its podFailurePolicy says otherwise, an eviction counts "
            "against its backoffLimit and can end it for good. upgradePolicy.waitForCompletion lets it finish first."
        )
    return plan


def _refusal(node: NodeUpgradeState) -> Condition | None:
    """Return why no run would start the node, however long it waited."""
    if node.is_skipped:
        return None
    if node.start_blocker == NODE_NOT_READY:
        return NODE_NOT_READY
    if not node.unschedulable_reason and _has_no_budget(node) and not node.is_in_progress:
        return Condition.stalled(
            Reason.MAX_UNAVAILABLE, "", "no node can start while maxUnavailable is 0.", "Raise it."
        )
    return node.unschedulable_reason


def _has_no_budget(node: NodeUpgradeState) -> bool:
    return node.policy.max_unavailable in (0, "0%") and not node.manifest.is_cordoned


class PendingUpgrades:
    """The modules that store a spec use this to store its rollouts, and to say which drivers are still outdated.

    Ansible compiles what a task imports for each run, so holds and failures are imported only if there is an upgrade.
    """

    def __init__(
        self,
        fleet: Fleet,
        nodes: Sequence[Node],
        operands: Sequence[Operand],
        request: RolloutRequest,
        *,
        in_operator: bool,
    ) -> None:
        refuse_foreign_plan(request.plan, fleet)
        self._fleet = fleet
        self._in_operator = in_operator
        self._has_request = request.comes_with_spec
        desired = {obj.key: obj for operand in operands for obj in operand.objects if isinstance(obj, DaemonSet)}
        self._admission = PodAdmission(fleet, desired)
        # In the operator, driver_upgrade makes the dry runs.
        observer = Observer(fleet, operands, None if in_operator else self._admission)
        self.observed = observed = [] if observer.is_up_to_date(nodes) else observer.observe(nodes)
        self._nodes = [node for node in observed if node.needs_upgrade or node.is_in_progress]
        self._blocked = [node for node in observed if node.incompatibility]
        compatibility = Compatibility(fleet)
        without_driver = {node.name for node in self._blocked if not compatibility.usable_driver(node.manifest)}
        # Readiness is checked only on these. The operands of the others are expected to be down.
        self.undisturbed_nodes = [node for node in nodes if not (is_in_progress(node) or node.name in without_driver)]

        scope = fleet.scope
        deleted = [pool.name for pool in fleet.pools if pool.is_being_deleted]
        stored = read_rollouts(scope.snapshot)
        self._rollouts = choose_rollouts(driver_targets(fleet), stored, observed, request, scope.now, deleted)
        self._holds: dict[str, Holds] = {}
        self._failures: dict[str, list[NodeFailure]] = {}
        for pool, rollout in self._rollouts.by_pool.items():
            from .gpu_rollout.failures import halting_failures
            from .gpu_rollout.holds import Holds

            policy = rollout.spec.overrides.applied_to(fleet.pools_by_name[pool].spec.driver.upgrade_policy)
            in_pool = with_policy(policy, [node for node in self._nodes if node.pool == pool])
            self._holds[pool] = Holds(rollout, policy, in_pool, stored, scope.now)
            self._failures[pool] = halting_failures(rollout, policy)

    def store_rollouts(self) -> Plan:
        """Do this before the spec is stored, so that no other run sees a new driver without its limits."""
        steps = [step for rollout in self._rollouts.by_pool.values() for step in rollout.write_steps()]
        plan = Plan(steps + self._rollouts.cleanup)
        return in_stages([plan_crd_if_missing(self._fleet.scope.snapshot), plan]) if steps else plan

    def remove_stale_taints(self) -> Plan:
        """A rollout can end by an edit that leaves nothing to upgrade, after which no driver_upgrade has to run."""
        snapshot = self._fleet.scope.snapshot
        return Plan(remove_taints(snapshot, {node.name for node in self._nodes} | nodes_due_for_host_work(snapshot)))

    def of(self, *pools: str) -> Plan:
        """Return the impact and the conditions of the nodes that are in these pools, or are moving to or from them."""
        if not (self._nodes or self._blocked or self._failures):
            return Plan()
        from .gpu_rollout.holds import HOLDS_THAT_END, group_by_condition

        nodes = [node for node in self._nodes if not set(pools).isdisjoint(_pools_of(node))]
        holds = {node.name: hold for node in nodes if (hold := self._hold_on(node))}
        upgrading = [node for node in nodes if node.needs_upgrade or node.record.purpose == Purpose.UPGRADE]
        sick = {name for name, hold in holds.items() if hold.reason in (Reason.QUARANTINED, Reason.GPU_FAULT)}
        upgrading = [node for node in upgrading if node.name not in sick]
        affected = [node for node in upgrading if node.name not in holds or holds[node.name].reason in HOLDS_THAT_END]
        # The operator skips the impact of queued nodes, because watching all pods would wake it for every pod event.
        listed = [node for node in affected if node.is_in_progress or not (self._in_operator or node.is_skipped)]
        plan = impact_of(listed, has_forecast=self._has_request)
        # What would block a node that is held is no concern yet.
        plan.blockers = [blocker for blocker in plan.blockers if blocker.subject not in holds]
        plan.upgrades = names_with_peers(affected if self._has_request else upgrading)
        if upgrading:
            plan.warnings += self._admission.warnings
        plan.conditions += group_by_condition((node, holds[node.name]) for node in nodes if node.name in holds)
        nodes = [node for node in nodes if node.name not in holds]
        plan += report_blocked_nodes(node for node in self._blocked if node.pool in pools)
        for pool in pools:
            plan += self._report_halt(pool, nodes)

        # Nodes that have the same condition, apart from their own name, share one.
        groups: dict[Condition, list[NodeUpgradeState]] = defaultdict(list)
        for node in nodes:
            groups[self._condition(node, "")].append(node)
        for group in groups.values():
            names = names_with_peers(group)
            plan.conditions.append(replace(self._condition(group[0], truncate_list(names)), nodes=tuple(names)))
        return plan

    def _hold_on(self, node: NodeUpgradeState) -> Condition | None:
        if node.quarantine:
            return node.quarantine.condition
        if node.is_skipped or node.pool not in self._holds:
            return None
        holds = self._holds[node.pool]
        if node.is_in_progress:
            return holds.by_job.get(node.name) if node.is_waiting else None
        hold = holds.of(node)
        # Without autoUpgrade, nothing would start the node when its window opens.
        return None if hold is holds.by_schedule and not node.policy.auto_upgrade else hold

    def _report_halt(self, pool: str, nodes: Sequence[NodeUpgradeState]) -> Plan:
        if not (failures := self._failures.get(pool)):
            return Plan()
        from .gpu_rollout.failures import failure_conditions, halt_condition

        rollout, in_pool = self._rollouts.by_pool[pool], [node for node in nodes if node.pool == pool]
        queue = [node for node in in_pool if not (node.is_in_progress or node.is_skipped)]
        return Plan(
            conditions=failure_conditions(rollout, failures, in_pool),
            unstartable_nodes=[halt_condition(rollout, failures).on_node(node.name) for node in queue],
        )

    @cached_property
    def _may_start_nodes(self) -> bool:
        is_advancing = any(node.is_in_progress and not node.record.failed_in_state for node in self._nodes)
        return is_advancing or not any(node.halts_its_pool for node in self._nodes)

    def _condition(self, node: NodeUpgradeState, names: str) -> Condition:
        """Return the node's upgrade condition. `names` is the list of nodes to show in the message."""
        from .failure import module_in_use_message, upgrade_failure
        from .gpu_rollout.failures import halt_condition

        operand = self._fleet.pools_by_name[node.pool].operand
        if node.record.work:
            return host_work_condition(node, names).about(operand)
        if node.is_under_maintenance:
            message = f"{names} is drained for maintenance."
            return Condition.stalled(Reason.UNDER_MAINTENANCE, operand, message, "Set it to serving with gpu_node.")
        is_broken = not all(pod.is_ready for pod in (*node.driver_pods, *node.validators))
        is_broken = is_broken or bool(node.record.health_failure)
        if node.state == UpgradeState.FAILED and node.record.failed_in_state and is_broken and not node.needs_upgrade:
            rollout = self._rollouts.by_pool.get(node.pool)
            failure = upgrade_failure(replace(node, last_good=rollout.last_good_settings) if rollout else node)
            return failure.with_prefix(f"{node.name}:").about(operand)
        if node.is_in_progress:
            remediation = "" if self._in_operator else f"If nothing is upgrading it, finish with {_HOW_TO_UPGRADE}."
            return in_progress_condition(node, names, remediation).about(operand)
        outdated = f"the wanted driver is not yet on {names}"
        if node.is_skipped:
            message = f"{outdated}, which is labelled {SKIP_LABEL}."
            return Condition.stalled(Reason.UPGRADE_SKIPPED, operand, message, "Remove the label.")
        if failures := self._failures.get(node.pool):
            halt = halt_condition(self._rollouts.by_pool[node.pool], failures)
            return halt.with_prefix(f"{outdated}, because").about(operand)
        if _has_no_budget(node):
            message = f"{outdated}, and no node can start while maxUnavailable is 0."
            return Condition.stalled(Reason.MAX_UNAVAILABLE, operand, message)

        if not node.policy.auto_upgrade:
            remediation = f"autoUpgrade is off, so run {_HOW_TO_UPGRADE}."
        elif self._in_operator:
            remediation = "It is waiting for its turn."
        else:
            remediation = "That takes driver_upgrade, which the cluster, upgrade and operator playbooks run next."
        is_queued = self._may_start_nodes and node.state == UpgradeState.REQUIRED
        progress = Progress.WAITING if is_queued else Progress.STALLED
        if node.jobs_holding_module:
            message = f"on {names}, {module_in_use_message(node)} An upgrade drains the node."
            return Condition(Reason.KERNEL_MODULE_IN_USE, operand, message, remediation, progress)
        return Condition(Reason.UPGRADE_REQUIRED, operand, f"{outdated}.", remediation, progress)


def in_progress_condition(node: NodeUpgradeState, name: str, remediation: str) -> Condition:
    """Describe a node whose upgrade this run does not advance. The message calls it `name`."""
    message = f"{name} is in mid-upgrade ({node.state})."
    if node.state == UpgradeState.FAILED:
        return Condition.stalled(Reason.UPGRADE_FAILED, "", message, remediation)
    return Condition.waiting(Reason.UPGRADE_IN_PROGRESS, "", message, remediation)


def host_work_condition(node: NodeUpgradeState, name: str) -> Condition:
    """Describe a node that a playbook has taken for work on its host. The message calls it `name`."""
    playbook = playbook_of(str(node.record.work.get("action")))
    message = f"{name} is drained for the {playbook} playbook's work on its host ({node.state})."
    return Condition.stalled(Reason.UNDER_MAINTENANCE, "", message, "If that is not running, run it again on the host.")


def _pools_of(node: NodeUpgradeState) -> list[str]:
    current = node_placement(node.manifest)
    return [node.pool, current.pool if current else POLICY_POOL, node.record.previous.get("pool", node.pool)]
