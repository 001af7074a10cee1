"""This module refuses a takeover that would drain a node which the GPU Operator would not have drained."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason, RefusedError
from ..._fleet.facts import build_stored_driver
from ..._fleet.fleet import Fleet
from ..._fleet.pools import Pool
from ..._k8s.pod_spec import PodSpec
from ..._k8s.views import Node
from ..._operands.base.placement import Placement, node_placement
from ..._operands.driver.adopted import AdoptedDriverConfig
from ..._operands.driver.daemon_set import driver_daemon_sets_in
from ..._operands.driver.install import install_differences
from .auto_upgrade import was_switched_off
from .running_drivers import running_drivers

_MAX_NAMED_FIELDS = 5
_REMEDIATION = (
    "If you gave a file, give the values that are in use, or none, and change them afterwards. To go ahead, "
    "set operands_force=true (force in a module); with autoUpgrade off, no node is drained until you say so."
)


def refuse_new_upgrades(as_stored: Fleet, converted: Fleet, after: Fleet, upgrades: Collection[str]) -> None:
    """`converted` has the settings that are in force now. `after` has the drivers adopted, and the file stored."""
    nodes = {node.name: node for node in after.scope.snapshot.nodes()}
    drivers = [build_stored_driver(after, pool, [*nodes.values()]) for pool in after.pools_by_name.values()]
    desired = {placement: built.pod_spec for placement, built in driver_daemon_sets_in(drivers).items()}
    nodes_by_cause = defaultdict(list)
    for pool in as_stored.pools_by_name.values():
        was_automatic = _is_automatic(converted.pools_by_name[pool.name]) and not was_switched_off(pool)
        running_on = {node.name for driver in running_drivers(pool) for node in driver.nodes}
        for name in sorted(running_on.intersection(upgrades)):
            cause = _driver_change(after, nodes[name], desired)
            if not (cause or was_automatic) and _is_automatic(after.pool_of(nodes[name])):
                cause = "its driver pod is outdated, and autoUpgrade would change from false to true"
            if cause:
                nodes_by_cause[cause].append(name)
    if nodes_by_cause:
        raise RefusedError(*(_refusal(cause, names) for cause, names in nodes_by_cause.items()))


def _driver_change(after: Fleet, node: Node, desired: dict[Placement, PodSpec]) -> str:
    """Return how the node's driver would differ from the one that the GPU Operator wants there, if it would."""
    current, wanted = node_placement(node), after.wanted_placement(node)
    if current != wanted:
        return f"it has {current}, and would get {wanted or 'no driver'}"
    if current not in desired:
        return ""
    live = after.daemon_sets[current]
    theirs = AdoptedDriverConfig.of(live).complete_pod_spec(live.pod_spec)
    return truncate_list(install_differences(theirs, desired[current]), _MAX_NAMED_FIELDS)


def _is_automatic(pool: Pool) -> bool:
    return pool.spec.driver.upgrade_policy.auto_upgrade


def _refusal(cause: str, names: list[str]) -> Condition:
    message = f"The takeover would lead to a driver upgrade on {truncate_list(names, 10)}: {cause}."
    return Condition.failed(Reason.TAKEOVER_WOULD_UPGRADE, "", message, _REMEDIATION)
