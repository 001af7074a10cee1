"""This module reads everything that driver_upgrade and gpu_node plan from, in the order that safety rests on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches

from .._common.text import truncate_list
from .._engine.conditions import Reason, RefusedError
from .._engine.plan import Metric
from .._fleet.facts import build_driver_operand
from .._fleet.fleet import Fleet
from .._fleet.ownership import refuse_gpu_operator_objects
from .._fleet.pools import read_pools, stored_policy
from .._k8s.kinds import CONFIG_MAP, DAEMON_SET
from .._k8s.snapshot import FULL_NODES, POLICIES, POOLS, Snapshot
from .._k8s.views import DaemonSet, Node
from .._operands.base.placement import Placement
from .._operands.driver.install import installs_same_driver
from .admission import PodAdmission
from .budget import DisruptionBudget, lease_key
from .node_state import NodeUpgradeState
from .observer import Observer
from .record import UpgradeState

# gpu_node keeps its Lease here in a cluster without a policy.
_FALLBACK_NAMESPACE = "kube-system"


@dataclass(frozen=True)
class FleetState:
    fleet: Fleet
    all_nodes: Sequence[Node]
    gpu_nodes: Sequence[NodeUpgradeState]
    budget: DisruptionBudget
    admission_warnings: Sequence[str] = ()
    desired_drivers: Mapping[Placement, DaemonSet] = field(default_factory=dict)

    @classmethod
    def read(cls, snapshot: Snapshot, now: datetime, topology_key: str = "", maintained_node: str = "") -> FleetState:
        """Read the Lease, then the nodes, then the pods, so that no pod that was scheduled before a cordon is missed.

        gpu_node names its node as `maintained_node`. Without a policy, no other node is known to have a GPU.
        """
        snapshot.prefetch([*POLICIES, POOLS])
        policy = stored_policy(snapshot, now)
        fleet, scope = Fleet(policy, read_pools(policy, {})), policy.scope
        key = lease_key(scope.namespace if policy.stored else _FALLBACK_NAMESPACE)
        lease = snapshot.get(key)
        nodes = snapshot.nodes(FULL_NODES)
        snapshot.prefetch(scope.query(kind) for kind in (DAEMON_SET, CONFIG_MAP))
        refuse_gpu_operator_objects(scope, policy.stored)
        operands = [build_driver_operand(fleet, pool, nodes, {}) for pool in fleet.pools_by_name.values()]
        admission = PodAdmission(fleet)
        # Maintenance replaces no driver, so it needs no dry run of one.
        observer = Observer(fleet, operands, None if maintained_node else admission)
        gpu_nodes = observer.observe(nodes, assume_gpu_node="" if policy.stored else maintained_node)
        budget = DisruptionBudget(gpu_nodes, key, lease, scope.owner if policy.stored else None, topology_key)
        return cls(fleet, nodes, gpu_nodes, budget, admission.warnings, observer.desired)

    def pools_retargeted_since(self, earlier: FleetState) -> list[str]:
        """Return the resources whose desired driver has changed."""
        pools = {
            placement.pool
            for placement in self.desired_drivers.keys() & earlier.desired_drivers.keys()
            if not installs_same_driver(
                earlier.desired_drivers[placement].pod_spec, self.desired_drivers[placement].pod_spec
            )
        }
        for name in self.fleet.pools_by_name.keys() & earlier.fleet.pools_by_name.keys():
            before, after = earlier.fleet.pools_by_name[name].spec.driver, self.fleet.pools_by_name[name].spec.driver
            if before.use_precompiled != after.use_precompiled:
                pools.add(name)
        return [str(self.fleet.pools_by_name[name].scope.owner) for name in sorted(pools)]

    def metrics(self) -> list[tuple[Metric, int]]:
        """Call this before any slot is taken from the budget."""
        pools = [pool for pool in self.fleet.pools_by_name.values() if self.fleet.is_enabled(pool)]
        idle = [node for node in self.gpu_nodes if not node.is_in_progress]
        one_per_pool = {node.pool: node for node in self.gpu_nodes if node.expects_driver}
        return [
            (Metric.AUTO_UPGRADE, int(any(pool.spec.driver.upgrade_policy.auto_upgrade for pool in pools))),
            (Metric.UPGRADES_PENDING, sum(node.needs_upgrade for node in idle)),
            (Metric.UPGRADES_IN_PROGRESS, len(self.gpu_nodes) - len(idle)),
            (Metric.UPGRADES_FAILED, sum(node.state == UpgradeState.FAILED for node in self.gpu_nodes)),
            (Metric.UPGRADES_DONE, sum(bool(node.driver_pods) and not node.needs_upgrade for node in idle)),
            (Metric.UPGRADES_AVAILABLE, sum(map(self.budget.free_slots_in_pool_of, one_per_pool.values()))),
        ]

    def require_nodes(self, option: str, names: Sequence[str]) -> None:
        known = {node.name for node in self.gpu_nodes}
        if unknown := [name for name in names if name not in known]:
            hint = "".join(f" Did you mean {name}?" for name in get_close_matches(unknown[0], known, 1))
            raise RefusedError.because(
                Reason.NOT_FOUND, option, f"there is no GPU node {truncate_list(unknown)}.{hint}"
            )
