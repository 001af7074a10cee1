"""The objects that only their anchor keeps, after a foreground deletion or a finalizer that was removed by hand.

The garbage collector has taken their controller reference away. They are still ours to remove, once no job needs them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._engine.conditions import RefusedError
from ..._engine.plan import Plan, delete_step, in_stages
from ..._fleet.fleet import Fleet
from ..._fleet.nfd import runs_our_nfd, without_nfd_labels
from ..._fleet.pools import Pool
from ..._fleet.scope import Scope, gpu_cluster_scope
from ..._fleet.spec_record import has_orphaned_policy_record, has_orphaned_record
from ..._k8s.kinds import DAEMON_SET, RUNTIME_CLASS, WORKLOADS, Key
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest, Owner
from ..._k8s.overlay import OverlaySnapshot
from ..._k8s.snapshot import Query, Snapshot
from ..._operands.dra.kubelet_plugin import KUBELET_PLUGIN
from ..._operands.driver.daemon_set import DRIVER
from ..._operands.driver.pools import is_pool_operand
from ..common.driver_guard import DriverGuard
from ..common.namespace import restore_namespace
from ..common.teardown import UNINSTALLED, clean_nodes, stop_operands

_BENEATH_CLIENTS = ("toolkit", KUBELET_PLUGIN)
_OPERAND_DAEMON_SETS = Query(DAEMON_SET, labels=OPERAND_LABEL)


def with_owners_restored(fleet: Fleet) -> Snapshot:
    """Return a snapshot with the controller references that a foreground deletion removed. Orphans stay unowned."""
    pools = {pool.operand: pool for pool in fleet.pools}
    amended: dict[Key, Manifest] = {}
    for pool in fleet.by_name.values():
        if not (pool.stored and pool.stored.is_terminating):
            continue
        if "orphan" in pool.stored.finalizers:
            # The garbage collector is not through yet.
            amended |= {obj.key: obj.with_metadata(ownerReferences=None) for obj in pool.scope.ours}
        elif not has_orphaned_record(pool.scope):
            own = (obj for obj in _unowned(pool.scope) if pools.get(obj.operand, fleet.policy) is pool)
            amended |= {obj.key: _owned(obj, pool.scope.owner) for obj in own}
    return OverlaySnapshot(fleet.scope.snapshot, amended) if amended else fleet.scope.snapshot


def _unowned(scope: Scope) -> list[Manifest]:
    objects = (obj for query in scope.queries for obj in scope.snapshot.list(query))
    return [obj for obj in objects if obj.namespace_owner and not obj.controller]


def _owned(obj: Manifest, owner: Owner) -> Manifest:
    return obj.with_metadata(ownerReferences=[owner.reference, obj.namespace_owner])


def remove_leftovers(guard: DriverGuard) -> Plan:
    """For an uninstall that finds no policy. What a stored NVIDIADriver runs is not left over."""
    policy, pools = guard.fleet.policy, guard.fleet.pools
    stored = {pool.operand for pool in pools}

    def is_left_over(obj: Manifest) -> bool:
        return bool(obj.namespace_owner) and obj.operand not in stored

    daemon_sets = filter(is_left_over, policy.scope.snapshot.list(_OPERAND_DAEMON_SETS))
    namespace = next((live.key.namespace for live in daemon_sets), policy.scope.namespace)
    scope = gpu_cluster_scope(replace(policy.scope, namespace=namespace))
    scope = replace(scope, manages=(*scope.manages, RUNTIME_CLASS))
    if has_orphaned_policy_record(scope):
        return Plan()
    found = (obj for query in scope.queries for obj in scope.snapshot.list(query))
    amended = {obj.key: _owned(obj, scope.owner) for obj in found if is_left_over(obj)}
    if not amended:
        return Plan()
    scope = replace(scope, snapshot=OverlaySnapshot(scope.snapshot, amended))
    guard = DriverGuard(Fleet(replace(policy, scope=scope), pools), force=guard.force)
    served = guard.fleet.nodes_running({obj.operand for obj in amended.values()}) | guard.nodes_with_vm_drivers
    if denial := guard.denial_reason(served, "Uninstalling"):
        raise RefusedError(denial)
    plan = in_stages(_stages(scope, pools, force=guard.force))
    plan.sticky_warnings += guard.warn_of_forced_uninstall(served)
    return plan


def _stages(scope: Scope, pools: Sequence[Pool], *, force: bool) -> Iterator[Plan]:
    operands = {pod.operand for pod in (*scope.ours, *scope.pods)} - {pool.operand for pool in pools}
    drivers = {name for name in operands if name == DRIVER or is_pool_operand(name)}
    for layer in (operands - drivers - set(_BENEATH_CLIENTS), _BENEATH_CLIENTS, drivers):
        yield stop_operands(scope, layer.__contains__, force=force)
    if runs_our_nfd(scope):
        yield clean_nodes(scope.snapshot, without_nfd_labels)
    if not pools:
        yield restore_namespace(scope.snapshot, scope.namespace)
    yield Plan(
        [delete_step(obj, UNINSTALLED) for obj in scope.ours if obj.kind not in WORKLOADS and not obj.is_terminating]
    )
