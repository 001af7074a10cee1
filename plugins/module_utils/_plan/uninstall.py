"""Removes a ClusterPolicy, and with it the pools, which cannot run without it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._errors import FleetError
from .._objects import Manifest, is_terminating
from .._operands.cluster_policy import operands_of
from .._operands.nvidia_driver import is_pool_operand
from .._operands.operand import Layer, Operand
from .discovery import runs_our_nfd, without_nfd_labels
from .driver_guard import DriverGuard
from .facts import driver_of, policy_facts
from .node_labels import unlabelled
from .pool_work import pool_teardown
from .snapshot import NODES
from .steps import Plan, delete
from .teardown import WHY, clean_nodes, first_stages, hand_back, in_stages, last_stages, stop
from .upgrade.record import abandon_upgrades
from .upgrade.slots import lease_key


def uninstall(guard: DriverGuard, resource: Manifest, *, is_asked_for: bool) -> Plan:
    """Without `is_asked_for`, a deletion that someone else began waits for the GPU pods and does not fail."""
    fleet, scope = guard.fleet, guard.fleet.scope
    nodes = scope.snapshot.list(NODES)
    operands = operands_of(fleet.policy.spec, policy_facts(fleet, nodes))
    owned = [
        pool.operand
        for pool in fleet.by_name.values()
        if any(map(pool.scope.owner.owns, pool.scope.workloads_of(pool.operand)))
    ]
    served = fleet.nodes_running(owned) if owned else set()
    if objection := guard.objection(served, "Uninstalling"):
        if not is_terminating(resource):
            raise FleetError(f"{objection} Nothing was changed.")
        plan = hand_back(scope, operands)
        plan += abandon_upgrades(nodes)
        (plan.errors if is_asked_for else plan.waits).append(objection)
        return plan
    plan = in_stages(_stages(guard, resource, operands, nodes))
    plan.notices += guard.forced_toll(served)
    return plan


def _stages(
    guard: DriverGuard, resource: Manifest, operands: Sequence[Operand], nodes: Sequence[Manifest]
) -> Iterator[Plan]:
    fleet, scope = guard.fleet, guard.fleet.scope
    yield from first_stages(scope, resource, operands)
    yield abandon_upgrades(nodes)
    layers = {operand.name: operand.layer for operand in operands}
    for layer in sorted(Layer, reverse=True):

        def is_in_layer(name: str, layer: Layer = layer) -> bool:
            return layers.get(name, Layer.CLIENT) == layer and not is_pool_operand(name)

        yield stop(scope, is_in_layer, force=guard.force)
    for pool in fleet.pools:
        yield from pool_teardown(pool, driver_of(fleet, pool, nodes, {}), force=guard.force)
    has_nfd = runs_our_nfd(scope)
    yield clean_nodes(
        scope.snapshot, lambda node: without_nfd_labels(unlabelled(node)) if has_nfd else unlabelled(node)
    )
    if (lease := scope.snapshot.get(lease_key(scope.namespace))) and scope.owner.controls(lease):
        yield Plan([delete(lease, WHY)])
    yield from last_stages(scope, resource, operands)
