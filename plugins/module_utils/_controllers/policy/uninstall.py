"""This module removes a ClusterPolicy, and with it the pools, which cannot run without it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from ..._engine.conditions import Progress, RefusedError
from ..._engine.plan import Failures, Plan, in_stages
from ..._fleet.facts import build_driver_operand, policy_facts
from ..._fleet.nfd import runs_our_nfd, without_nfd_labels
from ..._k8s.objects import Manifest
from ..._k8s.views import Node
from ..._operands.base.operand import Layer, Operand
from ..._operands.cluster_policy import cluster_policy_operands
from ..._operands.driver.pools import is_pool_operand
from ..._rollout.abandon import abandon_upgrades
from ..common.driver_guard import DriverGuard
from ..common.namespace import restore_namespace
from ..common.nodes import without_our_labels
from ..common.store import ResourceRequest
from ..common.teardown import (
    clean_nodes,
    drop_lease,
    first_stages,
    hand_over_service_accounts,
    last_stages,
    pool_teardown,
    stop_named_operands,
    stop_operands,
)


def uninstall(guard: DriverGuard, request: ResourceRequest, _failures: Failures) -> Plan:
    """Plan the uninstall, unless it would take the driver from running jobs.

    If someone else deleted the ClusterPolicy, the run waits for those jobs. It fails only with `state: absent`.
    """
    fleet, scope, resource = guard.fleet, guard.fleet.scope, guard.fleet.policy.stored
    nodes = scope.snapshot.nodes()
    if resource is None:
        # Pools can outlive a GPUCluster, and their pods would be deleted with the labels.
        pools_need_labels = fleet.pools and fleet.daemon_sets
        stages = [abandon_upgrades(scope.snapshot, scope.now)]
        if not pools_need_labels:
            stages.append(clean_nodes(scope.snapshot, without_our_labels))
        return in_stages(stages)

    operands = cluster_policy_operands(fleet.policy.spec, policy_facts(fleet, nodes))
    driver_nodes = _nodes_losing_driver(guard)
    denial = guard.denial_reason(driver_nodes, "Uninstalling")
    if denial is None:
        denial = guard.denial_reason(guard.nodes_with_mps, "Uninstalling", "the MPS daemon")
    if denial:
        if not resource.is_terminating:
            raise RefusedError(denial)
        plan = hand_over_service_accounts(scope, operands)
        plan += abandon_upgrades(scope.snapshot, scope.now)
        plan.conditions.append(denial.with_progress(Progress.FAILED if request.state == "absent" else Progress.WAITING))
        return plan
    plan = in_stages(_stages(guard, resource, operands, nodes))
    plan.sticky_warnings += guard.warn_of_forced_uninstall(driver_nodes)
    return plan


def _nodes_losing_driver(guard: DriverGuard) -> set[str]:
    fleet = guard.fleet
    drivers = [
        pool.operand
        for pool in fleet.pools_by_name.values()
        if any(pool.scope.owner.owns(live) for live in pool.scope.workloads_of(pool.operand))
    ]
    drivers += [live.operand for live in fleet.scope.owned_objects if is_pool_operand(live.operand)]
    nodes = fleet.nodes_running(drivers) if drivers else set()
    return nodes | guard.nodes_with_vm_drivers


def _stages(
    guard: DriverGuard, resource: Manifest, operands: Sequence[Operand], nodes: Sequence[Node]
) -> Iterator[Plan]:
    fleet, scope = guard.fleet, guard.fleet.scope
    yield from first_stages(scope, resource, operands)
    yield abandon_upgrades(scope.snapshot, scope.now)
    layers = {operand.name: operand.layer for operand in operands}
    for layer in sorted(Layer, reverse=True):
        yield stop_operands(scope, partial(_is_in_layer, layers, layer), force=guard.force)
    for pool in fleet.pools:
        yield from pool_teardown(pool, build_driver_operand(fleet, pool, nodes, {}), force=guard.force)
    # These drivers belong to pools whose finalizer was removed by hand.
    leftover_drivers = {obj.operand for obj in scope.owned_objects if is_pool_operand(obj.operand)}
    yield stop_named_operands(scope, leftover_drivers, force=guard.force)
    yield clean_nodes(scope.snapshot, _without_our_and_nfd_labels if runs_our_nfd(scope) else without_our_labels)
    yield drop_lease(scope)
    yield restore_namespace(scope.snapshot, scope.namespace)
    yield from last_stages(scope, resource, operands)


def _is_in_layer(layers: Mapping[str, Layer], layer: Layer, operand: str) -> bool:
    return layers.get(operand, Layer.CLIENT) == layer and not is_pool_operand(operand)


def _without_our_and_nfd_labels(node: Node) -> Node:
    return without_nfd_labels(without_our_labels(node))
