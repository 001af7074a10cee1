"""This module finds a node's root cause. The doctor's report, readiness and the stored status all take it from here.

The checks are in the modules beside this one, by subject. Each returns a Diagnosis, or None if it finds nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from ..._fleet.compatibility import Compatibility
from ..._fleet.facts import build_driver_operand
from ..._fleet.fleet import Fleet, read_fleet
from ..._fleet.gpu_faults.reader import GpuFaultReader
from ..._fleet.node_labels import has_gpu, is_gpu_node
from ..._k8s.kinds import CONFIG_MAP, DAEMON_SET
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import Node
from ..._rollout.node_state import NodeUpgradeState
from ..._rollout.observer import Observer
from ..nodes import Device, NodeFacts, describe_node, driver_versions, published_devices
from .chain import check_allocatable, check_essential_operands, check_other_operands
from .machine import check_cordon, check_gpu_fault, check_gpu_lost, check_node_ready, check_taken_away
from .operands import OperandIndex
from .pauses import behind_pause, check_mig_layout, check_mig_of_serving_node, check_pauses
from .setup import check_discovery, check_driver_assigned, check_driver_fits, check_labels
from .states import Diagnosis, Health
from .upgrades import check_module_in_use, diagnose_upgrade


def health_of(diagnosis: Diagnosis | None, facts: NodeFacts) -> Health:
    """A degraded node takes jobs, which a cordoned one does not."""
    health = diagnosis.health if diagnosis else Health.HEALTHY
    return Health.OFF if facts.cordoned and health == Health.DEGRADED else health


class Doctor:
    """A doctor reads what all nodes share once, so that each further node costs the same on a fleet of any size."""

    def __init__(
        self,
        snapshot: Snapshot,
        now: datetime,
        nodes: Sequence[Node],
        *,
        reads_all_pods: bool = False,
        fleet: Fleet | None = None,
    ) -> None:
        """`nodes` are all of the cluster's, and their metadata is enough.

        A caller that has listed all of the operands' pods already saves a request with `reads_all_pods`. One that
        has read the fleet passes it.
        """
        self.fleet = fleet = fleet or read_fleet(snapshot, now)
        snapshot.prefetch(map(fleet.scope.query, (DAEMON_SET, CONFIG_MAP)))
        drivers = [build_driver_operand(fleet, pool, nodes, {}) for pool in fleet.pools_by_name.values()]
        self.compatibility = Compatibility(fleet, always_reads_devices=True)
        self._observer = Observer(fleet, drivers)
        self._operands = OperandIndex(fleet, nodes, drivers, reads_all_pods=reads_all_pods)
        self._faults = GpuFaultReader(snapshot, fleet.scope.namespace, now)
        self.driver_versions = driver_versions(self._operands.pods)
        self._upgrades: dict[str, NodeUpgradeState | None] = {}

    def facts_of(self, node: Node) -> NodeFacts:
        return describe_node(node, self.driver_versions.get(node.name, ""), self._devices.get(node.name, ()))

    def upgrade_of(self, node: Node) -> NodeUpgradeState | None:
        if node.name not in self._upgrades:
            self._upgrades[node.name] = next(iter(self._observer.observe([node])), None)
        return self._upgrades[node.name]

    def diagnose(self, node: Node, facts: NodeFacts) -> Diagnosis | None:
        """Return None for a healthy node. `node` must have all of its fields."""
        if not (has_gpu(node.labels) or is_gpu_node(node)):
            return check_taken_away(node, None) or check_discovery(node, self._operands)
        faults, cause = self._faults.faults_of(node), self._root_cause(node, facts)
        worst = check_gpu_fault(faults[0], facts, cause) if faults else cause
        is_in_hand = cause is not None and cause.health in (Health.OFF, Health.UPGRADING)
        return check_taken_away(node, worst) or check_cordon(node, cause if is_in_hand else worst)

    def diagnose_other_operands(self, node: Node) -> Diagnosis | None:
        """Return what is wrong with the operands that a node can serve without, whatever else it lacks."""
        return check_other_operands(node, self._operands.unready_on(node), self._operands)

    def _root_cause(self, node: Node, facts: NodeFacts) -> Diagnosis | None:
        upgrade, unready = self.upgrade_of(node), self._operands.unready_on(node)
        misfit = check_driver_fits(node, self.compatibility)
        cause = check_node_ready(node) or misfit or self._first_broken_link(node, facts, unready)
        if upgrade and upgrade.is_in_progress:
            cause = diagnose_upgrade(upgrade, cause, self.fleet.scope.now)
        elif not misfit:
            # Neither stopping a job nor an upgrade helps a node whose GPUs cannot run the driver.
            cause = check_module_in_use(upgrade) or check_gpu_lost(node, cause) or cause
        # The other checks are about a node that could take jobs.
        return (
            cause
            or check_other_operands(node, unready, self._operands)
            or check_mig_of_serving_node(node, self._operands)
        )

    def _first_broken_link(self, node: Node, facts: NodeFacts, unready: Sequence[Diagnosis]) -> Diagnosis | None:
        operands = self._operands
        essential = check_essential_operands(node, unready, operands)
        cause = (
            check_labels(node, operands)
            or behind_pause(check_pauses(node, operands, essential=True), essential)
            or check_driver_assigned(node, operands)
            or essential
            or check_allocatable(node, facts, unready, operands)
        )
        return check_mig_layout(node, facts, cause, operands) or cause

    @cached_property
    def _devices(self) -> dict[str, list[Device]]:
        return published_devices(self.fleet.scope.snapshot) if self.fleet.policy.gpu_cluster_spec else {}
