"""This module plans the NVIDIADrivers: storing them, their DaemonSets, their removal and their status."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ..._api.crd import gpu_rollout_crd, nvidia_driver_crd
from ..._api.nvidia_driver import NvidiaDriverSpec
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason, RefusedError
from ..._engine.plan import Failures, Plan, in_stages
from ..._fleet.facts import build_driver_operand
from ..._fleet.fleet import Fleet
from ..._fleet.pools import Pool
from ..._fleet.spec_record import record_spec
from ..._health.readiness import readiness_conditions
from ..._health.status import NOT_READY, ReadyStatus, UnreadyStatus, status_steps
from ..._k8s.views import Node
from ..._operands.base.operand import Files
from ..._operands.base.placement import node_placement
from ..._rollout.pending import PendingUpgrades
from ..workloads.apply import apply
from .driver_guard import DriverGuard
from .store import store_resource


def store_pools(fleet: Fleet) -> Plan:
    plan = Plan()
    if fleet.policy.is_manageable:
        plan += apply(fleet.scope.snapshot, gpu_rollout_crd(), "it defines GPURollout")
    if fleet.policy.spec.driver.use_nvidia_driver_crd:
        plan += apply(fleet.scope.snapshot, nvidia_driver_crd(), "it defines NVIDIADriver")
    for pool in fleet.pools:
        if pool.is_manageable:
            plan += store_resource(pool, nvidia_driver_crd(), NvidiaDriverSpec)
    return plan


def record_valid_spec(pool: Pool) -> Plan:
    """Keep a copy of a valid spec, to fall back on if an invalid one is stored. Report an invalid one."""
    return Plan.of(pool.fallback_reason) if pool.fallback_reason else record_spec(pool.scope, pool.resource["spec"])


def inactive_condition(fleet: Fleet, pool: Pool) -> Condition | None:
    """Return why an NVIDIADriver that is not being deleted gets no node."""
    cause = "" if pool.is_being_deleted else fleet.inactive_reason(pool)
    if not cause:
        return None
    return Condition.stalled(Reason.POOL_INACTIVE, pool.scope.owner, f"it gets no node, because {cause}")


class PoolPlans:
    """Each pool gets a plan of its own, so that a problem in one holds up no other."""

    def __init__(
        self,
        guard: DriverGuard,
        nodes: Sequence[Node],
        config_maps: Mapping[str, Files],
        failures: Failures,
        uninstalled: Collection[str] = (),
    ) -> None:
        """`config_maps` are those that the same run writes. `uninstalled` names the pools that this task removes."""
        self._guard = guard
        self._fleet = guard.fleet
        self._nodes = nodes
        self._config_maps = config_maps
        self._uninstalled = uninstalled
        self.operands = {
            pool.name: build_driver_operand(self._fleet, pool, nodes, config_maps) for pool in self._fleet.pools
        }
        self._conflicts = self._find_conflicts() if self._fleet.pools else {}
        self.plans = {pool.name: self._plan(pool) for pool in self._fleet.pools}
        for plan in self.plans.values():
            plan.drop_blocked(failures)

    def check_readiness(self, pool: Pool, pending: PendingUpgrades) -> Plan:
        """Return the pool's readiness conditions and its status step. Call this once nothing is left to write."""
        work, operand = self.plans[pool.name], self.operands[pool.name]
        readiness = Plan()
        if pool.is_manageable:
            readiness.conditions += readiness_conditions(pool.scope, [operand], pending.undisturbed_nodes, work.held)
        whole = Plan.of(inactive) if (inactive := inactive_condition(self._fleet, pool)) else Plan()
        for part in (work, readiness, pending.of(pool.name)):
            whole += part
        if pool.name in self._conflicts:
            if_unready = UnreadyStatus(NOT_READY, "ConflictingNodeSelector", "ConflictingNodeSelector")
        elif self._fleet.inactive_reason(pool):
            if_unready = UnreadyStatus("disabled", "Reconciled", "Reconciled")
        else:
            if_unready = UnreadyStatus(NOT_READY, "DriverNotReady")
        if_ready = ReadyStatus() if operand.enabled else ReadyStatus("NoGPUNodes", "It has no GPU node.")
        readiness.steps += status_steps(pool.stored or pool.resource, whole, pool.scope, if_ready, if_unready)
        return readiness

    def _plan(self, pool: Pool) -> Plan:
        if pool.is_being_deleted:
            return self._remove(pool)
        if pool.problem:
            return Plan.of(pool.problem)
        fleet = self._fleet
        plan = self._guard.reconcile(pool, [self.operands[pool.name]], self._nodes, self._config_maps)
        plan.conditions += self._conflicts.get(pool.name, [])
        plan.sticky_warnings += pool.warnings
        plan += record_valid_spec(pool)
        if (
            pool.nvidia_driver
            and pool.nvidia_driver.node_selector
            and not any(pool in fleet.nvidia_drivers_selecting(node) for node in self._nodes)
        ):
            plan.warnings.append(f"The nodeSelector of {pool.scope.owner} matches no node.")
        if pool.scope.namespace != fleet.scope.namespace and fleet.policy.is_manageable:
            plan.warnings.append(
                f"{pool.scope.owner} stays in the namespace {pool.scope.namespace}, since a move would restart its "
                "drivers. A pool with a new name runs beside the other operands, and takes nodes through an upgrade."
            )
        # A problem of a pool that this task does not edit is no reason to refuse the task's own spec.
        if not pool.is_edited:
            plan.change_progress(Progress.REJECTED, Progress.FAILED)
        return plan

    def _remove(self, pool: Pool) -> Plan:
        """Plan the pool's removal. Its nodes join another pool through an upgrade, unless an uninstall ends no job."""
        # Ansible compiles what a task imports for each run, and few runs remove a pool.
        from .teardown import first_stages, pool_teardown

        fleet, operand, resource = self._fleet, self.operands[pool.name], pool.stored or pool.resource
        is_uninstalled = pool.name in self._uninstalled
        # `force` is for what this task removes, and not for a deletion that somebody else began.
        guard = DriverGuard(fleet, force=self._guard.force and (is_uninstalled or not resource.is_terminating))
        served = fleet.nodes_running([pool.operand])
        moving = served & {node.name for node in self._nodes if fleet.wanted_placement(node) != node_placement(node)}
        denial = guard.denial_reason(served - moving, f"Deleting {pool.scope.owner}")
        if denial and not resource.is_terminating:
            raise RefusedError(denial)
        skips_upgrade = is_uninstalled and (guard.force or not guard.jobs_on(served))
        if not denial and (skips_upgrade or not moving):
            plan = in_stages(pool_teardown(pool, operand, force=guard.force))
            plan.sticky_warnings += guard.warn_of_forced_uninstall(served)
            return plan
        plan = in_stages(first_stages(pool.scope, resource, [operand]))
        if denial:
            plan.conditions.append(denial.with_progress(Progress.FAILED if is_uninstalled else Progress.WAITING))
        return plan

    def _find_conflicts(self) -> dict[str, list[Condition]]:
        """Return each pool's conflicts with others. A node that several pools select stays where it is."""
        fleet = self._fleet
        contested_nodes: dict[tuple[str, ...], list[str]] = defaultdict(list)
        defaults = tuple(
            pool.name
            for pool in fleet.pools
            if pool.nvidia_driver and pool.nvidia_driver.default and not pool.is_being_deleted
        )
        if len(defaults) > 1:
            contested_nodes[defaults] = []
        for node in filter(fleet.runs_containers, self._nodes):
            if len(pools := fleet.nvidia_drivers_selecting(node)) > 1:
                contested_nodes[tuple(pool.name for pool in pools)].append(node.name)
        conflicts = defaultdict(list)
        for names, nodes in contested_nodes.items():
            if names == defaults:
                problem = f"are each the default for {truncate_list(nodes, 10)}." if nodes else "are each the default."
                remediation = "Only one can be."
            else:
                problem = f"select the same nodes: {truncate_list(nodes, 10)}."
                remediation = "Narrow a nodeSelector, or relabel the nodes."
            message = f"The NVIDIADrivers {' and '.join(names)} {problem}"
            conflict = Condition(
                Reason.CONFLICTING_NODE_SELECTOR, "", message, remediation, Progress.REJECTED, tuple(nodes)
            )
            for name in names:
                conflicts[name].append(conflict)
        return conflicts
