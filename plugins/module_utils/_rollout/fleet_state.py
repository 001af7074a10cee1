"""This module reads everything that driver_upgrade and gpu_node plan from, in the order that safety rests on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from .._engine.plan import Metric, Step
from .._fleet.facts import build_stored_driver
from .._fleet.fleet import Fleet
from .._fleet.live_reads import Read
from .._fleet.ownership import refuse_gpu_operator_objects
from .._fleet.pools import read_pools, stored_policy
from .._k8s.kinds import CONFIG_MAP, DAEMON_SET, Key
from .._k8s.objects import Manifest, Owner
from .._k8s.snapshot import FULL_NODES, POLICIES, POOLS, ROLLOUTS, Snapshot
from .._k8s.views import DaemonSet, Node
from .._operands.base.placement import Placement
from .._operands.driver.daemon_set import driver_daemon_sets_in
from .._operands.driver.install import installs_same_driver
from .admission import PodAdmission
from .blocked_nodes import KeptDrivers
from .budget import DisruptionBudget, lease_key
from .gpu_rollout.advance import AdvancedRollouts, advance_rollouts
from .gpu_rollout.approval import refuse_foreign_plan
from .gpu_rollout.driver_target import DriverTarget, driver_targets, fleet_to_deploy
from .gpu_rollout.gate import Gate
from .gpu_rollout.lifecycle import choose_rollouts
from .gpu_rollout.request import NO_REQUEST, RolloutRequest
from .gpu_rollout.rollout import Rollout, nodes_due_for_host_work, read_rollouts
from .live_reads import live_reads
from .node_state import NodeUpgradeState, count_with_peers
from .observer import Observer
from .record import UpgradeState

# The Lease is kept here in a cluster without a policy.
_FALLBACK_NAMESPACE = "kube-system"


@dataclass(frozen=True)
class ClusterState:
    fleet: Fleet
    lease_key: Key
    lease: Manifest | None
    nodes: Sequence[Node]

    @classmethod
    def read(cls, snapshot: Snapshot, now: datetime) -> ClusterState:
        """Read the rollouts and the Lease, and then the nodes. The pods are read when they are needed.

        So the nodes are no older than what was recorded of them, and no pod that came before a cordon is missed.
        """
        snapshot.prefetch([*POLICIES, POOLS, ROLLOUTS])
        policy = stored_policy(snapshot, now)
        fleet, scope = Fleet(policy, read_pools(policy, {})), policy.scope
        key = lease_key(scope.namespace if policy.stored else _FALLBACK_NAMESPACE)
        lease = snapshot.get(key)
        nodes = snapshot.nodes(FULL_NODES)
        snapshot.prefetch(scope.query(kind) for kind in (DAEMON_SET, CONFIG_MAP))
        refuse_gpu_operator_objects(scope, policy.stored)
        return cls(fleet, key, lease, nodes)

    @property
    def owner(self) -> Owner | None:
        return self.fleet.scope.owner if self.fleet.policy.stored else None

    def observer(self, admission: PodAdmission | None = None) -> Observer:
        operands = [build_stored_driver(self.fleet, pool, self.nodes) for pool in self.fleet.pools_by_name.values()]
        return Observer(self.fleet, operands, admission)

    def budget(self, nodes: Sequence[NodeUpgradeState]) -> DisruptionBudget:
        return DisruptionBudget(nodes, self.lease_key, self.lease, self.owner)


@dataclass(frozen=True)
class FleetState:
    fleet: Fleet
    targets: Mapping[str, DriverTarget]
    stored_rollouts: Sequence[Rollout]
    rollouts: AdvancedRollouts
    budget: DisruptionBudget
    admission_warnings: Sequence[str]
    desired_drivers: Mapping[Placement, DaemonSet]

    @classmethod
    def read(
        cls,
        snapshot: Snapshot,
        now: datetime,
        request: RolloutRequest = NO_REQUEST,
        maintained_node: str = "",
        named_nodes: Sequence[str] = (),
    ) -> FleetState:
        """gpu_node names its node as `maintained_node`. Without a policy, no other node is known to have a GPU.

        A quarantine's `named_nodes` are observed whether or not they still show a GPU.
        """
        cluster = ClusterState.read(snapshot, now)
        fleet, admission = cluster.fleet, PodAdmission(cluster.fleet)
        refuse_foreign_plan(request.plan, fleet)
        # Maintenance replaces no driver, so it needs no dry run of one.
        observer = cluster.observer(None if maintained_node else admission)
        gpu_nodes = observer.observe(cluster.nodes, named_nodes or ([] if fleet.policy.stored else [maintained_node]))
        if due := nodes_due_for_host_work(snapshot):
            gpu_nodes = [replace(node, is_due_elsewhere=True) if node.name in due else node for node in gpu_nodes]

        targets, stored = driver_targets(fleet), read_rollouts(snapshot)
        # A task for some nodes keeps to the rollouts that exist, and makes none.
        current = choose_rollouts(targets, stored, [] if maintained_node or named_nodes else gpu_nodes, request, now)
        rollouts = advance_rollouts(current, targets, gpu_nodes, now)
        budget = cluster.budget(rollouts.nodes)
        return cls(fleet, targets, stored, rollouts, budget, admission.warnings, observer.desired)

    @property
    def gpu_nodes(self) -> Sequence[NodeUpgradeState]:
        return self.rollouts.nodes

    @property
    def gates(self) -> Collection[Gate]:
        return self.rollouts.gates.values()

    @property
    def has_stale_daemon_sets(self) -> bool:
        """Return whether a rollout that has begun, or a blocked node, needs the DaemonSets to have another driver."""
        begun = {pool for pool, gate in self.rollouts.gates.items() if gate.rollout.status.started_at}
        nodes = [node.manifest for node in self.gpu_nodes]
        kept = KeptDrivers(self.fleet, nodes if any(node.incompatibility for node in self.gpu_nodes) else [])
        if kept.restore().is_unfinished:
            return True
        begun |= kept.pools
        if not begun:
            return False
        desired = self.desired_drivers
        fleet = fleet_to_deploy(self.fleet, self.targets, self.stored_rollouts, kept.to_deploy())
        if fleet is not self.fleet:
            operands = (build_stored_driver(fleet, fleet.pools_by_name[pool], nodes) for pool in begun)
            desired = driver_daemon_sets_in(operands)
        live = self.fleet.daemon_sets
        return any(
            placement not in live or not installs_same_driver(live[placement].pod_spec, daemon_set.pod_spec)
            for placement, daemon_set in desired.items()
            if placement.pool in begun
        )

    def live_reads(self, steps: Sequence[Step]) -> list[Read]:
        return live_reads(steps, self.fleet.scope.snapshot, self.rollouts, self.budget, self.fleet.daemon_sets)

    def rolled_back_rollout(self, pool: str) -> Rollout | None:
        """Return the pool's latest rollout that has halted and asks for a rollback, if its spec has been set back."""
        for rollout in reversed(self.stored_rollouts):
            last_good = rollout.spec.last_good
            if rollout.spec.pool == pool and rollout.is_halted and rollout.spec.rollback and last_good:
                return rollout if last_good.checksum == self.targets[pool].driver.checksum else None
        return None

    def metrics(self) -> list[tuple[Metric, int]]:
        """Call this before any slot is taken from the budget."""
        pools = [pool for pool in self.fleet.pools_by_name.values() if self.fleet.is_enabled(pool)]
        nodes = [node for node in self.gpu_nodes if not node.is_held_by_quarantine]
        idle = [node for node in nodes if not node.is_in_progress]
        one_per_pool = {node.pool: node for node in self.gpu_nodes if node.expects_driver}
        return [
            (Metric.AUTO_UPGRADE, int(any(pool.spec.driver.upgrade_policy.auto_upgrade for pool in pools))),
            (Metric.UPGRADES_PENDING, count_with_peers(node for node in idle if node.needs_upgrade)),
            (Metric.UPGRADES_IN_PROGRESS, len(nodes) - len(idle)),
            (Metric.UPGRADES_FAILED, sum(node.state == UpgradeState.FAILED for node in nodes)),
            (Metric.UPGRADES_DONE, count_with_peers(node for node in idle if node.driver_pods and node.is_up_to_date)),
            (Metric.UPGRADES_AVAILABLE, sum(map(self.budget.free_slots_in_pool_of, one_per_pool.values()))),
        ]
