"""This module plans the nvidia_driver module, which is about one NVIDIADriver or, without a name, all of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Failures, Plan, in_stages
from ..._fleet.fleet import Fleet
from ..._fleet.ownership import refuse_gpu_operator_objects
from ..._fleet.pools import Pool, SpecEdit, read_pools, stored_policy
from ..._fleet.scope import OPERAND_KINDS
from ..._k8s.snapshot import NODES, POLICIES, POOLS, ROLLOUTS, Snapshot
from ..._k8s.views import Node
from ..common.driver_guard import DriverGuard
from ..common.live_reads import with_live_reads
from ..common.nodes import label_nodes
from ..common.pools import inactive_condition
from ..common.reconciler import Reconciler
from ..common.store import ResourceRequest
from ..takeover.release import release_resources, remove_namespace_owner
from ..takeover.summary import describe_reset
from .leftovers import with_owners_restored


def plan_pools(request: ResourceRequest, snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
    if not request.name and not snapshot.list(POOLS):
        return Plan()
    snapshot.prefetch([*POLICIES, POOLS, ROLLOUTS, NODES])
    policy = stored_policy(snapshot, now, request.namespace)
    snapshot.prefetch(map(policy.scope.query, OPERAND_KINDS))
    if any(pool.is_terminating for pool in snapshot.list(POOLS)):
        snapshot = with_owners_restored(Fleet(policy, read_pools(policy, {})))
        policy = stored_policy(snapshot, now, request.namespace)
    if request.state == "released":
        released = [pool for pool in read_pools(policy, {}) if pool.name == request.name]
        return in_stages([release_resources(released), remove_namespace_owner(released)])
    refuse_gpu_operator_objects(policy.scope, policy.stored)
    return with_live_reads(PoolReconciler(request, policy, failures).reconcile(), snapshot)


class PoolReconciler(Reconciler):
    def read_fleet(self) -> Fleet:
        request = self.request
        edits: dict[str, SpecEdit | None] = {}
        if request.state == "absent":
            edits[request.name] = None
        elif request.spec is not None or any(pool.name == request.name for pool in self.scope.snapshot.list(POOLS)):
            edits[request.name] = SpecEdit(request.spec, reset_defaults=request.reset_defaults)
        pools = read_pools(self.policy, edits, strict=request.strict)
        if request.spec is not None:
            pools = [request.with_vault_marks(pool) if pool.name == request.name else pool for pool in pools]
        if request.state == "present" and not any(map(self._reports_on, pools)):
            message = f"No NVIDIADriver {request.name} is stored."
            raise RefusedError.because(Reason.NOT_FOUND, "", message, "Give its spec or src.")
        return Fleet(self.policy, pools)

    def _store(self, fleet: Fleet) -> Plan:
        plan = super()._store(fleet)
        if self.request.reset_defaults:
            plan.notes += describe_reset(fleet)
        return plan

    def _reports_on(self, pool: Pool) -> bool:
        return pool.nvidia_driver is not None and self.request.name in ("", pool.name)

    def _uninstalled_pools(self) -> Collection[str]:
        return [self.request.name] if self.request.state == "absent" else []

    def _label_nodes(self, guard: DriverGuard) -> tuple[Plan, list[Node]]:
        plan, nodes = Plan(), self.scope.snapshot.nodes()
        if self.policy.is_manageable:
            # `force` applies only to this task's pool. Node labels and their conditions belong to the policy.
            plan, nodes = label_nodes(DriverGuard(guard.fleet, force=False))
        return replace(plan, conditions=[self.policy.spec_error] if self.policy.spec_error else []), nodes

    def _report_pool(self, fleet: Fleet, pool: Pool, work: Plan) -> Plan:
        inactive = inactive_condition(fleet, pool)
        return replace(work, conditions=[*work.conditions, inactive]) if inactive else work

    def _warn(self, fleet: Fleet, nodes: Sequence[Node], work: Plan) -> list[str]:
        if self.request.name and self.request.state != "absent" and not any(map(self._reports_on, fleet.pools)):
            return [f"No NVIDIADriver {self.request.name} is stored."]
        return []
