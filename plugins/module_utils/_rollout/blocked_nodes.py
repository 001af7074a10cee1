"""This module looks after the nodes whose GPUs cannot run their pool's driver. No rollout takes such a node.

A blocked node shares its DaemonSet with the nodes that go on, so a new pod there would get the wrong driver. If that
happens, the DaemonSet has the node's own driver again until the pod has been replaced. It keeps that driver for good
while all of its pool's nodes are blocked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, delete_step
from .._fleet.compatibility import Compatibility, DriverBuild
from .._fleet.fleet import Fleet
from .._fleet.node_gpus import GpuRecord
from .._k8s.views import DaemonSet, Node
from .._operands.base.placement import Placement, node_placement
from .node_state import NodeUpgradeState


class _BlockedNode(NamedTuple):
    node: Node
    placement: Placement
    kept_driver: DriverBuild
    lacks_its_pod: bool


class KeptDrivers:
    def __init__(self, fleet: Fleet, nodes: Sequence[Node]) -> None:
        self._fleet = fleet
        self._compatibility = compatibility = Compatibility(fleet)
        self._blocked: dict[str, list[_BlockedNode]] = defaultdict(list)
        self._pools_going_on: set[str] = set()
        for node in nodes:
            if not (pool := compatibility.pool_for(node)):
                continue
            if not compatibility.blocker(node):
                self._pools_going_on.add(pool.name)
            elif blocked := self._describe(node):
                self._blocked[pool.name].append(blocked)

    @property
    def pools(self) -> set[str]:
        """Return the pools in which a blocked node keeps a driver."""
        return set(self._blocked)

    def to_deploy(self) -> dict[str, DriverBuild]:
        """Return the driver of each pool whose DaemonSets must not have that of its spec at the moment."""
        drivers = {}
        for pool, blocked in self._blocked.items():
            first = min(blocked, key=lambda entry: (not entry.lacks_its_pod, entry.node.name))
            if first.lacks_its_pod or pool not in self._pools_going_on:
                drivers[pool] = first.kept_driver
        return drivers

    def restore(self) -> Plan:
        """Replace the pods that cannot run on their node, once their DaemonSet has the driver that it keeps."""
        plan = Plan()
        for node, placement, kept_driver, lacks_its_pod in (entry for pool in self._blocked.values() for entry in pool):
            if not lacks_its_pod:
                continue
            live = self._fleet.daemon_sets[placement]
            if live.is_observed and DriverBuild.of_pod(live.pod_spec) == kept_driver:
                pods = (pod for pod, _ in self._fleet.driver_pods.get(node.name, []) if not pod.is_terminating)
                steps = (delete_step(pod, f"its driver cannot run on {node.name}") for pod in pods)
                plan.steps += [replace(step, log_progress=True) for step in steps]
            message = f"waiting for a new pod with the driver that it keeps, {kept_driver.version}."
            plan.conditions.append(Condition(Reason.POD_PENDING, "", message, "", Progress.SETTLING).on_node(node.name))
        return plan

    def _describe(self, node: Node) -> _BlockedNode | None:
        """A node that is meant for another DaemonSet needs no care, since it does not move there."""
        placement = node_placement(node)
        if placement is None or placement != self._fleet.wanted_placement(node):
            return None
        live, record = self._fleet.daemon_sets.get(placement), GpuRecord.of(node)
        running = self._compatibility.usable_driver(node)
        kept_driver = running or DriverBuild(record.version, record.kernel_module_type)
        if live is None or not kept_driver.version:
            return None
        return _BlockedNode(node, placement, kept_driver, not running and self._can_get_pod(node, live))

    def _can_get_pod(self, node: Node, live: DaemonSet) -> bool:
        """The other nodes must not wait for a pod that cannot be replaced."""
        scope = self._fleet.scope
        is_stuck = any(pod.is_overdue(scope.now) for pod, _ in self._fleet.driver_pods.get(node.name, []))
        full_node = None if is_stuck or node.is_not_ready else scope.snapshot.node(node.name)
        return full_node is not None and not full_node.untolerated_taints(live.pod_spec.tolerations)


def report_blocked_nodes(nodes: Iterable[NodeUpgradeState]) -> Plan:
    groups = defaultdict(list)
    for node in nodes:
        if node.incompatibility:
            groups[node.incompatibility].append(node.name)
    blockers = [condition.on_nodes(names) for condition, names in groups.items()]
    return Plan(conditions=blockers, blockers=list(blockers))


def running_versions(nodes: Iterable[NodeUpgradeState]) -> dict[str, str]:
    """Return the version of each outdated driver that works."""
    return {
        node.name: str(node.settings.get("version", ""))
        for node in nodes
        if node.needs_upgrade and node.has_ready_driver
    }
