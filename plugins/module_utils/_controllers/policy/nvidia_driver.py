"""Plans one pass for the nvidia_driver module.

A pool's selector moves nodes to and from the others, so all pools are brought up to date. Only the named one is judged.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from ..._common.errors import FleetError
from ..._engine.plan import Plan, in_stages
from ..._fleet.fleet import Fleet
from ..._fleet.pools import read_pools, stored_policy
from ..._fleet.resources import refuse_gpu_operator_objects
from ..._fleet.scope import OPERAND_KINDS
from ..._k8s.kinds import Key
from ..._k8s.snapshot import NODES, POLICIES, POOLS, Snapshot
from ..._rollout.pending import PendingUpgrades
from ..common.driver_guard import DriverGuard
from ..common.nodes import label_nodes
from ..common.pools import PoolPlans, store_pools
from ..common.store import ResourceRequest, after_storing
from ..takeover.release import release_resources, remove_namespace_owner
from .leftovers import with_owners_restored


def plan_pools(request: ResourceRequest, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
    if not request.name and not snapshot.list(POOLS):
        return Plan()
    snapshot.prefetch([*POLICIES, POOLS, NODES])
    policy = stored_policy(snapshot, now, request.namespace)
    snapshot.prefetch(map(policy.scope.query, OPERAND_KINDS))
    if any(obj.is_terminating for obj in snapshot.list(POOLS)):
        snapshot = with_owners_restored(Fleet(policy, read_pools(policy, {})))
        policy = stored_policy(snapshot, now, request.namespace)
    if request.state == "released":
        released = [pool for pool in read_pools(policy, {}) if pool.name == request.name]
        return in_stages([release_resources(released), remove_namespace_owner(released)])
    refuse_gpu_operator_objects(policy.scope, policy.stored)
    is_absent = request.state == "absent"
    given = {request.name: request.spec} if is_absent or request.spec is not None else {}
    fleet = Fleet(
        policy,
        [
            replace(pool, resource=request.marked(pool.resource, pool.stored))
            if pool.name == request.name and request.spec is not None
            else pool
            for pool in read_pools(policy, given, strict=request.strict)
        ],
    )
    subjects = [pool for pool in fleet.pools if request.name in ("", pool.name)]
    if request.state == "present" and not subjects:
        raise FleetError(f"No NVIDIADriver {request.name} is stored. Nothing was changed. Give its spec or src.")

    labelling, nodes = label_nodes(DriverGuard(fleet, force=False)) if policy.is_steady else (Plan(), snapshot.nodes())
    pools = PoolPlans(DriverGuard(fleet, force=request.force), nodes, {}, failures, [request.name] * is_absent)
    outlook = PendingUpgrades(fleet, nodes, list(pools.operands.values()), is_replayed=request.is_replayed)
    work = Plan(labelling.steps, warnings=labelling.warnings, notices=labelling.notices)
    work.errors += [policy.spec_error] if policy.spec_error else []
    for pool in fleet.pools:
        own = pools.plans[pool.name]
        work += own if pool in subjects else Plan(own.steps, own.later, own.held)
    work += outlook.of(*(pool.name for pool in subjects))
    work.stalls += [pools.idleness(pool) for pool in subjects if fleet.why_idle(pool) and not pool.is_leaving]
    if request.name and not subjects and not is_absent:
        work.warnings.append(f"No NVIDIADriver {request.name} is stored.")
    work.drop_blocked(failures)

    plan = store_pools(fleet)
    if after_storing(plan, work, is_new=request.spec is not None):
        for pool in fleet.pools:
            verdict = pools.verdict(pool, outlook)
            plan += verdict if pool in subjects else Plan(verdict.steps)
    return plan
