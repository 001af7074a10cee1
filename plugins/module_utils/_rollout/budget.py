"""This module enforces maxParallelUpgrades and maxUnavailable, across all runs, through one Lease.

A run first writes the nodes that it will start into the Lease, each with the resourceVersion that it read. It then
starts them on condition of that version. Both writes fail if another run was faster. So a slot is in use exactly while
its node is in progress, or is in the Lease and unchanged. Nobody holds the Lease, so a killed run leaves nothing that
has to expire. The Lease must be read before the nodes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from .._api.scalars import resolve_int_or_percent
from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Step, create_step, patch_step
from .._k8s.kinds import LEASE, Key
from .._k8s.names import PREFIX
from .._k8s.objects import Manifest, Owner
from .._k8s.views import manifest
from .node_state import NodeUpgradeState
from .record import Purpose
from .state_machine import start_node

_RESERVATIONS = PREFIX + "slots"


def lease_key(namespace: str) -> Key:
    return Key(LEASE, namespace, "gpufleet-driver-upgrade")


class DisruptionBudget:
    """Each pool has its own budget. It counts units: topology domains where there is a topology key, or else nodes."""

    def __init__(
        self,
        nodes: Sequence[NodeUpgradeState],
        key: Key,
        lease: Manifest | None,
        owner: Owner | None,
    ) -> None:
        self._key = key
        self._lease = lease
        self._owner = owner
        reservations = set(lease.annotations.get(_RESERVATIONS, "").split()) if lease else set()
        # Some run has written these nodes into the Lease, and has yet to start them.
        self.reserved = [node for node in nodes if _reservation(node) in reservations and not node.is_in_progress]
        # This plan starts these nodes.
        self.taken: list[NodeUpgradeState] = []
        self._units: dict[str, set[str]] = defaultdict(set)
        # By pool and unit, these two describe the node that uses up that part of the budget.
        self._in_progress: dict[str, dict[str, str]] = defaultdict(dict)
        self._unavailable: dict[str, dict[str, str]] = defaultdict(dict)

        pools_with_drivers = {node.pool for node in nodes if node.expects_driver}
        for node in nodes:
            # As in the GPU Operator, a pool with driver pods consists of the nodes that run one.
            if node.pool not in pools_with_drivers or node.expects_driver or node.drivers or node.is_in_progress:
                self._count(node)
        for node in self.reserved:
            self._occupy(node, "about to start")

    def starting_in(self, pool: str) -> list[NodeUpgradeState]:
        """Return the pool's nodes that have a slot, and are not in progress yet."""
        return [node for node in (*self.reserved, *self.taken) if node.pool == pool]

    def unit_of(self, node: NodeUpgradeState) -> str:
        return self._domain_of(node) or node.name

    def denial_reason(self, node: NodeUpgradeState) -> Condition | None:
        """Return why the node cannot have a slot now."""
        policy, unit = node.policy, self.unit_of(node)
        in_progress, unavailable = self._in_progress[node.pool], self._unavailable[node.pool]
        if unit not in in_progress and 0 < policy.max_parallel_upgrades <= len(in_progress):
            users = truncate_list(in_progress.values())
            message = f"waiting for a slot: maxParallelUpgrades is {policy.max_parallel_upgrades}, used by {users}."
            return Condition.waiting(Reason.MAX_PARALLEL_UPGRADES, "", message)
        limit = self._max_unavailable(node)
        if unit in unavailable or len(unavailable) < limit:
            return None
        message = f"waiting for a slot: maxUnavailable is {policy.max_unavailable}"
        if limit != policy.max_unavailable:
            message += f" ({limit} of {len(self._units[node.pool])})"
        if not unavailable:
            return Condition.stalled(Reason.MAX_UNAVAILABLE, "", f"{message}.", "Raise it.")
        # A node that we are upgrading will come back. One that is down, or that somebody cordoned, may not.
        progress = Progress.WAITING if in_progress else Progress.UNCERTAIN
        message += f", used by {truncate_list(unavailable.values())}."
        return Condition(Reason.MAX_UNAVAILABLE, "", message, progress=progress)

    def free_slots_in_pool_of(self, node: NodeUpgradeState) -> int:
        parallel = node.policy.max_parallel_upgrades or len(self._units[node.pool])
        spare = self._max_unavailable(node) - len(self._unavailable[node.pool])
        return max(min(parallel - len(self._in_progress[node.pool]), spare), 0)

    def take(self, node: NodeUpgradeState) -> None:
        self.taken.append(node)
        self._occupy(node, "about to start")

    def start_steps(self, now: datetime, purpose: Purpose, holder: str = "") -> list[Step]:
        """Return the writes that start the nodes whose slots were taken."""
        why = f"cordoned for {'its upgrade' if purpose == Purpose.UPGRADE else 'maintenance'}"
        starts = [
            patch_step(
                node.manifest, start_node(node, now, purpose, self._domain_of(node), holder), why, log_progress=True
            )
            for node in self.taken
        ]
        stored = set(map(_reservation, self.reserved))
        wanted = stored | set(map(_reservation, self.taken))
        if wanted == stored:
            return starts
        return [self._lease_step(sorted(wanted)), *(replace(start, depends_on=(self._key,)) for start in starts)]

    def _count(self, node: NodeUpgradeState) -> None:
        self._units[node.pool].add(self.unit_of(node))
        if node.is_in_progress and not node.has_given_up_slot:
            self._occupy(node, "drained for maintenance" if node.is_under_maintenance else str(node.state))
        elif node.manifest.is_cordoned or node.manifest.is_not_ready:
            state = "cordoned" if node.manifest.is_cordoned else "NotReady"
            state = f"failed and {state}" if node.is_in_progress else state
            self._unavailable[node.pool].setdefault(self.unit_of(node), f"{node.name} ({state})")

    def _occupy(self, node: NodeUpgradeState, state: str) -> None:
        for table in (self._in_progress, self._unavailable):
            table[node.pool].setdefault(self.unit_of(node), f"{node.name} ({state})")

    def _max_unavailable(self, node: NodeUpgradeState) -> int:
        return resolve_int_or_percent(node.policy.max_unavailable, len(self._units[node.pool]))

    def _domain_of(self, node: NodeUpgradeState) -> str:
        key = node.policy.topology_key
        if not key:
            return ""
        value = node.manifest.labels.get(key)
        return node.record.domain or (f"{key}={value}" if value else "")

    def _lease_step(self, reservations: Sequence[str]) -> Step:
        annotations, why = {_RESERVATIONS: " ".join(reservations)}, "it keeps all runs within one budget"
        if self._lease:
            return patch_step(self._lease, self._lease.with_metadata(annotations=annotations), why)
        lease = manifest(LEASE, self._key.name, self._key.namespace, annotations=annotations)
        return create_step(lease.with_metadata(ownerReferences=[self._owner.reference] if self._owner else None), why)


def _reservation(node: NodeUpgradeState) -> str:
    return f"{node.name}@{node.manifest.resource_version}"
