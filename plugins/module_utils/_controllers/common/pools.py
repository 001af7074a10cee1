"""Plans the NVIDIADrivers: storing them, their DaemonSets, their removal and their status."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ..._api.crd import nvidia_driver_crd
from ..._api.nvidia_driver import NvidiaDriverSpec
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._engine.plan import Plan, in_stages
from ..._fleet.facts import driver_of
from ..._fleet.fleet import Fleet
from ..._fleet.pools import Pool
from ..._fleet.spec_record import record_spec
from ..._health.readiness import readiness_conditions
from ..._health.status import NOT_READY, RECONCILED, status_steps
from ..._k8s.kinds import Key
from ..._k8s.views import Node
from ..._operands.base.operand import Files, Operand
from ..._operands.base.placement import placement_of
from ..._rollout.pending import PendingUpgrades
from ..workloads.apply import apply
from .driver_guard import DriverGuard
from .store import store_resource
from .teardown import first_stages, last_stages, stop_operands


def store_pools(fleet: Fleet) -> Plan:
    plan, snapshot = Plan(), fleet.scope.snapshot
    if fleet.policy.spec.driver.use_nvidia_driver_crd:
        plan += apply(snapshot, nvidia_driver_crd(), "it defines NVIDIADriver")
    for pool in fleet.pools:
        if pool.is_steady:
            plan += store_resource(
                snapshot, nvidia_driver_crd(), NvidiaDriverSpec, pool.stored, pool.resource, pool.scope.namespace
            )
    return plan


def recording(pool: Pool) -> Plan:
    """Keeps a valid spec for the day that an invalid one is stored, and reports an invalid one."""
    return (
        Plan(errors=[pool.fallback_reason]) if pool.fallback_reason else record_spec(pool.scope, pool.resource["spec"])
    )


def pool_teardown(pool: Pool, operand: Operand, *, force: bool) -> Iterator[Plan]:
    resource = pool.stored or pool.resource
    yield from first_stages(pool.scope, resource, [operand])
    yield stop_operands(pool.scope, lambda name: name == pool.operand, force=force)
    yield from last_stages(pool.scope, resource, [operand])


class PoolPlans:
    """One plan for each pool, so that the trouble of one holds up no other."""

    def __init__(
        self,
        guard: DriverGuard,
        nodes: Sequence[Node],
        coming: Mapping[str, Files],
        failures: Mapping[Key, str],
        uninstalled: Collection[str] = (),
    ) -> None:
        """`uninstalled` names the pools that this very task was told to remove."""
        self.guard, self.fleet, self.nodes = guard, guard.fleet, nodes
        self.coming, self.uninstalled = coming, uninstalled
        self.operands = {pool.name: driver_of(self.fleet, pool, nodes, coming) for pool in self.fleet.pools}
        self.conflicts = self._conflicts() if self.fleet.pools else {}
        self.plans = {pool.name: self._plan(pool) for pool in self.fleet.pools}
        for plan in self.plans.values():
            plan.drop_blocked(failures)

    def verdict(self, pool: Pool, outlook: PendingUpgrades) -> Plan:
        """For a pool with nothing left to write: what it waits for beyond its plan, and its status if that is new."""
        work, found, idle = self.plans[pool.name], Plan(), self.fleet.why_idle(pool)
        if pool.is_steady:
            found.waits += readiness_conditions(pool.scope, [self.operands[pool.name]], outlook.undisturbed, work.held)
        whole = Plan(stalls=[self.idleness(pool)] if idle and not pool.is_leaving else [])
        for part in (work, found, outlook.of(pool.name)):
            whole += part
        if pool.name in self.conflicts:
            unready_as = (NOT_READY, "ConflictingNodeSelector")
        else:
            unready_as = ("disabled", "Reconciled") if idle else (NOT_READY, "DriverNotReady")
        when_ready = RECONCILED if self.operands[pool.name].enabled else ("NoGPUNodes", "It has no GPU node.")
        found.steps += status_steps(pool.stored or pool.resource, whole, pool.scope, when_ready, unready_as)
        return found

    def idleness(self, pool: Pool) -> str:
        return f"{pool.scope.owner} gets no node, because {self.fleet.why_idle(pool)}"

    def _plan(self, pool: Pool) -> Plan:
        if pool.is_leaving:
            return self._remove(pool)
        if pool.problem:
            return Plan(errors=[pool.problem])
        plan = self.guard.converge(pool, [self.operands[pool.name]], self.nodes, self.coming)
        plan.vetoes += self.conflicts.get(pool.name, [])
        plan.notices += pool.notices
        plan += recording(pool)
        if pool.own and pool.own.node_selector and not any(pool in self.fleet.claimants(one) for one in self.nodes):
            plan.warnings.append(f"The nodeSelector of {pool.scope.owner} matches no node.")
        if pool.scope.namespace != self.fleet.scope.namespace and self.fleet.policy.is_steady:
            plan.warnings.append(
                f"{pool.scope.owner} stays in the namespace {pool.scope.namespace}, since a move would restart its "
                "drivers. A pool with a new name runs beside the other operands, and takes nodes through an upgrade."
            )
        if not pool.is_edited:
            plan.errors, plan.vetoes = plan.vetoes + plan.errors, []
        return plan

    def _remove(self, pool: Pool) -> Plan:
        """Nodes that another pool takes move through an upgrade, unless the pool is uninstalled with no job on it."""
        operand, resource = self.operands[pool.name], pool.stored or pool.resource
        # `force` is for what this task removes, and not for a deletion that somebody else began.
        is_our_doing = pool.name in self.uninstalled or not resource.is_terminating
        guard = DriverGuard(self.fleet, force=self.guard.force and is_our_doing)
        served = self.fleet.nodes_running([pool.operand])
        moving = served & {node.name for node in self.nodes if self.fleet.wanted(node) != placement_of(node)}
        objection = guard.objection(served - moving, f"Deleting {pool.scope.owner}")
        if objection and not resource.is_terminating:
            raise FleetError(f"{objection} Nothing was changed.")
        at_once = pool.name in self.uninstalled and (guard.force or not guard.jobs_on(served))
        if not objection and (at_once or not moving):
            plan = in_stages(pool_teardown(pool, operand, force=guard.force))
            plan.notices += guard.forced_toll(served)
            return plan
        plan = in_stages(first_stages(pool.scope, resource, [operand]))
        if objection:
            (plan.errors if pool.name in self.uninstalled else plan.waits).append(objection)
        return plan

    def _conflicts(self) -> dict[str, list[str]]:
        """By pool. A node that several pools select stays where it is."""
        contested: dict[tuple[str, ...], list[str]] = defaultdict(list)
        defaults = tuple(
            pool.name for pool in self.fleet.pools if pool.own and pool.own.default and not pool.is_leaving
        )
        if len(defaults) > 1:
            contested[defaults] = []
        for node in filter(self.fleet.runs_containers, self.nodes):
            if len(rivals := self.fleet.claimants(node)) > 1:
                contested[tuple(pool.name for pool in rivals)].append(node.name)
        found = defaultdict(list)
        for names, nodes in contested.items():
            finding = f"select the same nodes: {truncate_list(nodes, 10)}. Narrow a nodeSelector, or relabel the nodes."
            if names == defaults:
                finding = f"are each the default{f' for {truncate_list(nodes, 10)}' if nodes else ''}. Only one can be."
            for name in names:
                found[name].append(f"The NVIDIADrivers {' and '.join(names)} {finding}")
        return found
