"""This module holds the one sequence by which cluster_policy, gpu_cluster and nvidia_driver reconcile."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from ..._engine.conditions import Condition, Progress, RefusedError
from ..._engine.plan import Failures, Plan, in_stages
from ..._fleet.advice import Advisor, as_notes, as_warnings
from ..._fleet.facts import build_stored_driver
from ..._fleet.fleet import Fleet
from ..._fleet.pools import Pool
from ..._k8s.views import Node
from ..._operands.base.operand import Files, Operand
from ..._rollout.blocked_nodes import KeptDrivers, not_in_forecast, running_versions
from ..._rollout.gpu_rollout.driver_target import driver_targets, fleet_to_deploy
from ..._rollout.gpu_rollout.rollout import read_rollouts
from ..._rollout.pending import PendingUpgrades
from .driver_guard import DriverGuard
from .nodes import label_nodes
from .pools import PoolPlans, store_pools
from .store import ResourceRequest


class Reconciler(ABC):
    """A reconciler makes one plan from one snapshot. Subclasses say which resources their task is about.

    A pool's selector moves nodes to and from the other pools, so every task brings all pools up to date.
    """

    def __init__(self, request: ResourceRequest, policy: Pool, failures: Failures) -> None:
        self.request = request
        self.policy = policy
        self.scope = policy.scope
        self.failures = failures

    def reconcile(self, before_storing: Sequence[Plan] = (), after_storing: Sequence[Plan] = ()) -> Plan:
        """A takeover adds its own stages before and after the resources are stored."""
        wanted_fleet = self.read_fleet()
        stored = read_rollouts(self.scope.snapshot)
        kept = KeptDrivers(wanted_fleet, self.scope.snapshot.nodes())
        # The drivers are deployed from this fleet. The nodes are upgraded to those of the wanted one.
        fleet = fleet_to_deploy(wanted_fleet, driver_targets(wanted_fleet), stored, kept.to_deploy())
        guard = DriverGuard(fleet, force=self.request.force)
        store = self._store(wanted_fleet)

        # The work that follows from the resources is planned at once, for check mode and to refuse a harmful spec.
        work, nodes = self._label_nodes(guard)
        operands, operand_work = self._reconcile_operands(guard, nodes)
        work += operand_work
        pools = PoolPlans(guard, nodes, self._written_config_maps(), self.failures, self._uninstalled_pools())
        for pool in fleet.pools:
            pool_work = pools.plans[pool.name]
            work += self._report_pool(fleet, pool, pool_work) if self._reports_on(pool) else _only_steps(pool_work)
        work += kept.restore()
        work.drop_blocked(self.failures)
        wanted = [*operands, *pools.operands.values()]
        if fleet is not wanted_fleet:
            wanted = [operand for operand in operands if operand.name != self.policy.operand]
            wanted += [build_stored_driver(wanted_fleet, pool, nodes) for pool in wanted_fleet.pools_by_name.values()]
        request = self.request
        pending = PendingUpgrades(wanted_fleet, nodes, wanted, request.rollout, in_operator=request.in_operator)
        reported = [pool.name for pool in fleet.pools_by_name.values() if self._reports_on(pool)]
        work += pending.of(*reported)
        work += pending.remove_stale_taints()
        if request.wants_forecast and any(
            pool.is_edited or pool.is_being_deleted for pool in wanted_fleet.pools_by_name.values()
        ):
            # Ansible compiles what a task imports for each run, and few runs need the upgrade's whole planner.
            from ..._rollout.forecast.report import forecast_upgrade

            work.forecasts.append(forecast_upgrade(wanted_fleet, pending.observed, stored, request.rollout))
        work.warnings += self._warn(fleet, nodes, work)
        advice = Advisor(fleet).advise(nodes, running_versions(pending.observed), reported)
        work.warnings += as_warnings(not_in_forecast(advice, pending.observed) if request.wants_forecast else advice)
        is_edited = any(pool.is_edited for pool in wanted_fleet.pools_by_name.values())
        if is_edited and not (request.takeover or request.wants_forecast):
            work.notes += as_notes(advice)

        # The resources are stored first, so that any later run can finish from them alone.
        plan = in_stages([*before_storing, pending.store_rollouts(), store, *after_storing])
        if plan.is_unfinished or plan.held:
            rejections = work.conditions_with(Progress.REJECTED)
            if rejections and self._has_new_spec():
                raise RefusedError(*dict.fromkeys(rejections))
            plan += work.defer()
            return plan
        plan += work
        if plan.steps:
            return plan

        # Readiness is judged, and the status written, only once there is nothing else to write.
        readiness = Plan()
        for pool in fleet.pools:
            pool_readiness = pools.check_readiness(pool, pending)
            readiness += pool_readiness if self._reports_on(pool) else _only_steps(pool_readiness)
        readiness.conditions += self._check_operands(operands, pending, plan)
        readiness += plan
        return self._finish(readiness, nodes)

    @abstractmethod
    def read_fleet(self) -> Fleet:
        """Return the policy and the pools, as they are to be stored."""

    def build_operands(self, fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
        """Return the policy's operands, and a plan for objects that belong to no operand."""
        return [], Plan()

    @abstractmethod
    def _reports_on(self, pool: Pool) -> bool:
        """Return whether the task reports this pool's conditions."""

    @abstractmethod
    def _report_pool(self, fleet: Fleet, pool: Pool, work: Plan) -> Plan:
        """Return the plan of an NVIDIADriver, with the conditions and warnings that the task reports for it."""

    @abstractmethod
    def _warn(self, fleet: Fleet, nodes: Sequence[Node], work: Plan) -> list[str]: ...

    def _has_new_spec(self) -> bool:
        return self.request.spec is not None or bool(self.request.overlay) or self.request.reset_defaults

    def _store(self, fleet: Fleet) -> Plan:
        return store_pools(fleet)

    def _label_nodes(self, guard: DriverGuard) -> tuple[Plan, list[Node]]:
        return label_nodes(guard)

    def _reconcile_operands(self, guard: DriverGuard, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
        return [], Plan()

    def _written_config_maps(self) -> Mapping[str, Files]:
        return {}

    def _uninstalled_pools(self) -> Collection[str]:
        return ()

    def _check_operands(self, operands: Sequence[Operand], pending: PendingUpgrades, plan: Plan) -> list[Condition]:
        return []

    def _finish(self, plan: Plan, nodes: Sequence[Node]) -> Plan:
        return plan


def _only_steps(plan: Plan) -> Plan:
    return Plan(plan.steps, plan.deferred, held=plan.held, live_reads=plan.live_reads)
