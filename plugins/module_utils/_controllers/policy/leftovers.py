"""This module handles our objects whose only remaining owner is their `namespace_owner`.

The garbage collector removes their controller reference in a foreground deletion, or after our finalizer was removed
by hand. They are still ours to delete, once no job needs them.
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
from ..._operands.dra.common import KUBELET_PLUGIN
from ..._operands.driver.daemon_set import DRIVER
from ..._operands.driver.pools import is_pool_operand
from ..common.driver_guard import DriverGuard
from ..common.namespace import restore_namespace
from ..common.teardown import UNINSTALLED, clean_nodes, stop_named_operands

# Other pods need these operands in order to stop.
_RUNTIME_OPERANDS = {"toolkit", KUBELET_PLUGIN}
_OPERAND_DAEMON_SETS = Query(DAEMON_SET, labels=OPERAND_LABEL)


def with_owners_restored(fleet: Fleet) -> Snapshot:
    """Return a snapshot with the controller references that a foreground deletion removed. Orphans stay unowned."""
    pools_by_operand = {pool.operand: pool for pool in fleet.pools}
    overlay: dict[Key, Manifest] = {}
    for pool in fleet.pools_by_name.values():
        if not (pool.stored and pool.stored.is_terminating):
            continue
        if "orphan" in pool.stored.finalizers:
            # The garbage collector has not finished removing the owner references.
            overlay |= {obj.key: obj.with_metadata(ownerReferences=None) for obj in pool.scope.owned_objects}
        elif not has_orphaned_record(pool.scope):
            for obj in _all_objects(pool.scope):
                lost_controller = obj.namespace_owner and not obj.controller
                if lost_controller and pools_by_operand.get(obj.operand, fleet.policy) is pool:
                    overlay[obj.key] = _with_controller(obj, pool.scope.owner)
    return OverlaySnapshot(fleet.scope.snapshot, overlay) if overlay else fleet.scope.snapshot


def remove_leftovers(guard: DriverGuard) -> Plan:
    """Plan an uninstall that finds no stored policy. The objects of a stored NVIDIADriver are not leftovers."""
    policy, pools = guard.fleet.policy, guard.fleet.pools
    pool_operands = {pool.operand for pool in pools}

    def is_leftover(obj: Manifest) -> bool:
        return bool(obj.namespace_owner) and obj.operand not in pool_operands

    daemon_sets = policy.scope.snapshot.daemon_sets(_OPERAND_DAEMON_SETS)
    namespace = next((live.namespace for live in daemon_sets if is_leftover(live)), policy.scope.namespace)
    # The policy may have been a ClusterPolicy or a GPUCluster, so the scope has the kinds of both.
    scope = gpu_cluster_scope(replace(policy.scope, namespace=namespace))
    scope = replace(scope, managed_kinds=(*scope.managed_kinds, RUNTIME_CLASS))
    if has_orphaned_policy_record(scope):
        return Plan()
    leftovers = {obj.key: _with_controller(obj, scope.owner) for obj in _all_objects(scope) if is_leftover(obj)}
    if not leftovers:
        return Plan()

    scope = replace(scope, snapshot=OverlaySnapshot(scope.snapshot, leftovers))
    guard = DriverGuard(Fleet(replace(policy, scope=scope), pools), force=guard.force)
    operands = {obj.operand for obj in leftovers.values()}
    driver_nodes = guard.fleet.nodes_running(operands) | guard.nodes_with_vm_drivers
    if denial := guard.denial_reason(driver_nodes, "Uninstalling"):
        raise RefusedError(denial)
    plan = in_stages(_stages(scope, pools, force=guard.force))
    plan.sticky_warnings += guard.warn_of_forced_uninstall(driver_nodes)
    return plan


def _stages(scope: Scope, pools: Sequence[Pool], *, force: bool) -> Iterator[Plan]:
    operands = {obj.operand for obj in (*scope.owned_objects, *scope.pods)} - {pool.operand for pool in pools}
    drivers = {name for name in operands if name == DRIVER or is_pool_operand(name)}
    for layer in (operands - drivers - _RUNTIME_OPERANDS, _RUNTIME_OPERANDS, drivers):
        yield stop_named_operands(scope, layer, force=force)
    if runs_our_nfd(scope):
        yield clean_nodes(scope.snapshot, without_nfd_labels)
    if not pools:
        yield restore_namespace(scope.snapshot, scope.namespace)
    remaining = [obj for obj in scope.owned_objects if obj.kind not in WORKLOADS and not obj.is_terminating]
    yield Plan([delete_step(obj, UNINSTALLED) for obj in remaining])


def _all_objects(scope: Scope) -> list[Manifest]:
    return [obj for query in scope.queries for obj in scope.snapshot.list(query)]


def _with_controller(obj: Manifest, owner: Owner) -> Manifest:
    return obj.with_metadata(ownerReferences=[owner.reference, obj.namespace_owner])
