"""Removes a ClusterPolicy, and with it the pools, which cannot run without it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._engine.conditions import Progress, RefusedError
from ..._engine.plan import Failures, Plan, in_stages
from ..._fleet.facts import build_driver_operand, policy_facts
from ..._fleet.nfd import runs_our_nfd, without_nfd_labels
from ..._k8s.objects import Manifest
from ..._k8s.views import Node
from ..._operands.base.operand import Layer, Operand
from ..._operands.cluster_policy import cluster_policy_operands
from ..._operands.driver.pools import is_pool_operand
from ..._rollout.record import abandon_upgrades
from ..common.driver_guard import DriverGuard
from ..common.namespace import restore_namespace
from ..common.nodes import without_our_labels
from ..common.pools import pool_teardown
from ..common.store import ResourceRequest
from ..common.teardown import (
    clean_nodes,
    drop_lease,
    first_stages,
    last_stages,
    release_service_accounts,
    stop_operands,
)


def uninstall(guard: DriverGuard, request: ResourceRequest, _failures: Failures) -> Plan:
    """Unless the `request` asks for it, a deletion that someone else began waits for the GPU pods and does not fail."""
    fleet, scope, resource = guard.fleet, guard.fleet.scope, guard.fleet.policy.stored
    nodes = scope.snapshot.nodes()
    if resource is None:
        # Pools can outlive a GPUCluster, and the labels are what keeps their pods.
        is_in_use = fleet.pools and fleet.daemon_sets
        return in_stages(
            [abandon_upgrades(nodes), Plan() if is_in_use else clean_nodes(scope.snapshot, without_our_labels)]
        )
    operands = cluster_policy_operands(fleet.policy.spec, policy_facts(fleet, nodes))
    owned = [
        pool.operand
        for pool in fleet.by_name.values()
        if any(map(pool.scope.owner.owns, pool.scope.workloads_of(pool.operand)))
    ]
    owned += [live.operand for live in scope.ours if is_pool_operand(live.operand)]
    served = (fleet.nodes_running(owned) if owned else set()) | guard.nodes_with_vm_drivers
    denial = guard.denial_reason(served, "Uninstalling")
    if denial := denial or guard.denial_reason(guard.nodes_with_mps, "Uninstalling", "the MPS daemon"):
        if not resource.is_terminating:
            raise RefusedError(denial)
        plan = release_service_accounts(scope, operands)
        plan += abandon_upgrades(nodes)
        plan.conditions.append(denial.with_progress(Progress.FAILED if request.state == "absent" else Progress.WAITING))
        return plan
    plan = in_stages(_stages(guard, resource, operands, nodes))
    plan.sticky_warnings += guard.warn_of_forced_uninstall(served)
    return plan


def _stages(
    guard: DriverGuard, resource: Manifest, operands: Sequence[Operand], nodes: Sequence[Node]
) -> Iterator[Plan]:
    fleet, scope = guard.fleet, guard.fleet.scope
    yield from first_stages(scope, resource, operands)
    yield abandon_upgrades(nodes)
    layers = {operand.name: operand.layer for operand in operands}
    for layer in sorted(Layer, reverse=True):

        def is_in_layer(name: str, layer: Layer = layer) -> bool:
            return layers.get(name, Layer.CLIENT) == layer and not is_pool_operand(name)

        yield stop_operands(scope, is_in_layer, force=guard.force)
    for pool in fleet.pools:
        yield from pool_teardown(pool, build_driver_operand(fleet, pool, nodes, {}), force=guard.force)
    # These are of pools whose finalizer was removed by hand.
    yield stop_operands(
        scope, set(filter(is_pool_operand, (obj.operand for obj in scope.ours))).__contains__, force=guard.force
    )
    has_nfd = runs_our_nfd(scope)
    yield clean_nodes(
        scope.snapshot,
        lambda node: without_nfd_labels(without_our_labels(node)) if has_nfd else without_our_labels(node),
    )
    yield drop_lease(scope)
    yield restore_namespace(scope.snapshot, scope.namespace)
    yield from last_stages(scope, resource, operands)
