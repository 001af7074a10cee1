"""This module enforces maxParallelUpgrades, maxWaiting and maxUnavailable, across all runs, through one Lease.

A run first writes the nodes that it will start into the Lease, each with the resourceVersion that it read. It then
starts them on condition of that version. Both writes fail if another run was faster. So a slot is in use exactly while
its node is in progress, or is in the Lease and unchanged. Nobody holds the Lease, so a killed run leaves nothing that
has to expire. The Lease must be read before the nodes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from .._api.driver import UpgradePolicy
from .._api.scalars import resolve_int_or_percent
from .._common.data import Json
from .._common.text import MAX_LISTED, truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, Step, create_step, patch_step
from .._fleet.commands import playbook_command
from .._k8s.kinds import LEASE, NODE, Key
from .._k8s.names import PREFIX
from .._k8s.objects import Manifest, Owner
from .._k8s.views import manifest
from .node_state import NodeUpgradeState, labelled_domain, unit_name
from .record import Purpose, UpgradeState
from .state_machine import start_node
from .units import Unit

_RESERVATIONS = PREFIX + "slots"
_ABOUT_TO_START = "about to start"


def lease_key(namespace: str) -> Key:
    return Key(LEASE, namespace, "gpufleet-driver-upgrade")


def reserved_names(lease: Manifest | None) -> list[str]:
    return [version.rpartition("@")[0] for version in _stored_units(lease)]


def _stored_units(lease: Manifest | None) -> dict[str, str]:
    entries = lease.annotations.get(_RESERVATIONS, "").split() if lease else []
    return {version: unit for version, _, unit in (entry.partition("/") for entry in entries)}


@dataclass
class _PoolUsage:
    """The values of the mappings describe, for messages, the node that uses that part of the budget."""

    # maxUnavailable counts topology domains where there is a topology key, or else nodes.
    domains: set[str] = field(default_factory=set)
    unavailable: dict[str, str] = field(default_factory=dict)
    # These count as unavailable too, but never take the last place.
    quarantined: dict[str, str] = field(default_factory=dict)
    # This has the names of the nodes that are NotReady and hold no slot.
    not_ready: list[str] = field(default_factory=list)
    # maxParallelUpgrades counts units. These are past the wait for their jobs.
    working: dict[str, str] = field(default_factory=dict)
    starting: dict[str, str] = field(default_factory=dict)
    # This has the names of the nodes that are cordoned while their jobs finish, by their unit.
    waiting: dict[str, list[str]] = field(default_factory=dict)
    # Some node is being upgraded, so its place in maxUnavailable is soon free again.
    is_moving: bool = False
    # Some node has started that is neither drained for maintenance nor failed.
    has_upgrade: bool = False

    @property
    def has_started_nodes(self) -> bool:
        return bool(self.working or self.starting or self.waiting)

    def room(self, limit: int, domains: Collection[str] = (), *, for_maintenance: bool = False) -> int:
        """Return how many further domains may become unavailable, if they are taken from `domains`."""
        free = max(limit - len(self.unavailable), 0)
        others = self.quarantined.keys() - self.unavailable.keys() - set(domains)
        # One node can always be upgraded. Drains for maintenance would take that last place one after another.
        is_last_place_taken = self.has_started_nodes if for_maintenance else self.has_upgrade
        return max(free - len(others), 0 if is_last_place_taken else min(free, 1))

    def slot_users(self, policy: UpgradePolicy, also_waiting: Mapping[str, list[str]] | None = None) -> dict[str, str]:
        """A waiting unit needs a slot only if maxWaiting has no room for its nodes."""
        users, room = self.starting | self.working, policy.wait_for_completion.max_waiting
        for unit, names in sorted({**self.waiting, **(also_waiting or {})}.items(), key=lambda item: len(item[1])):
            if unit not in users and len(names) <= room:
                room -= len(names)
            else:
                users.setdefault(unit, f"{names[0]} ({UpgradeState.WAIT_FOR_JOBS})")
        return users


class DisruptionBudget:
    """Each pool has its own budget."""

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
        units = _stored_units(lease)
        # This has the unit of each node that is in the Lease, or that this plan puts there, by the node's version.
        self._reservations: dict[str, str] = {}
        # Some run has written these nodes into the Lease, and has yet to start them.
        self.reserved: list[NodeUpgradeState] = []
        # This plan starts these nodes.
        self.taken: list[NodeUpgradeState] = []
        self._pools: dict[str, _PoolUsage] = defaultdict(_PoolUsage)

        pools_with_drivers = {node.pool for node in nodes if node.expects_driver}
        for node in nodes:
            # As in the GPU Operator, a pool with driver pods consists of the nodes that run one.
            if node.pool not in pools_with_drivers or node.expects_driver or node.drivers or node.is_in_progress:
                self._count(node)
        for node in nodes:
            if units and _version(node) in units:
                self._count_reservation(node, units[_version(node)] or unit_name([node]))
        self._stored_reservations = dict(self._reservations)

    @property
    def lease_reads(self) -> list[Key]:
        """Return the Lease and the nodes that it names. One that a cache has in an older version may hold a slot."""
        return [self._key, *(Key(NODE, "", name) for name in reserved_names(self._lease))]

    def starting_in(self, pool: str) -> list[NodeUpgradeState]:
        """Return the pool's nodes that have a slot, and are not in progress yet."""
        return [node for node in (*self.reserved, *self.taken) if node.pool == pool]

    def admit(
        self, unit: Unit, nodes: Sequence[NodeUpgradeState], *, for_maintenance: bool = False
    ) -> tuple[Sequence[NodeUpgradeState], Condition | None]:
        """Return which of these nodes of the unit can start now, and why the others cannot."""
        if not nodes:
            return [], None
        if denial := self._slot_denial(unit, nodes, is_waiting=unit.awaits_jobs and not for_maintenance):
            return [], denial
        usage, limit = self._pools[unit.pool], self.max_unavailable(nodes[0])
        needed = [domain for domain in dict.fromkeys(map(_domain, nodes)) if domain not in usage.unavailable]
        # A split leaves out the last ones, and the room has been counted with these taken.
        needed.sort(key=lambda domain: domain not in usage.quarantined)
        room = usage.room(limit, needed, for_maintenance=for_maintenance)
        if len(needed) <= room:
            return nodes, None
        denial = self._unavailable_denial(nodes[0], len(needed))
        # A unit is split only if waiting would not make room. Otherwise it could wait for ever.
        has_begun = unit.is_under_way or self._slot_of(unit)
        may_split = has_begun or (room and not usage.is_moving)
        if not may_split:
            return [], denial
        left_out = set(needed[room:])
        return [node for node in nodes if _domain(node) not in left_out], denial

    def has_room_to_wait(self, unit: Unit) -> bool:
        """Return whether all of the unit's nodes can be cordoned without taking a slot."""
        usage, node = self._pools[unit.pool], unit.nodes[0]
        further = {unit.name: [node.name for node in unit.nodes]}
        needs_no_slot = len(usage.slot_users(node.policy, further)) == len(usage.slot_users(node.policy))
        unavailable = {*usage.unavailable, *usage.quarantined, *map(_domain, unit.nodes)}
        return needs_no_slot and len(unavailable) <= self.max_unavailable(node)

    def is_waiting_without_slot(self, node: NodeUpgradeState) -> bool:
        return node.is_waiting and node.unit not in self._pools[node.pool].slot_users(node.policy)

    def take(self, unit: Unit, nodes: Sequence[NodeUpgradeState] | None = None, *, is_waiting: bool = False) -> None:
        """Reserve these nodes of the unit, or else all of them."""
        usage, slot = self._pools[unit.pool], self._slot_of(unit) or unit.name
        for node in unit.nodes if nodes is None else nodes:
            self.taken.append(node)
            name = self._reservations.setdefault(_version(node), slot)
            if is_waiting:
                self._add_waiting(node, name, _ABOUT_TO_START)
            else:
                self._take_slot(node, usage.starting, name, _ABOUT_TO_START)

    def end_wait(self, node: NodeUpgradeState, plan: Plan) -> Plan:
        """Take a slot for the plan that ends a node's wait for its jobs. Without one, return why."""
        usage, limit = self._pools[node.pool], node.policy.max_parallel_upgrades
        if node.unit not in usage.working and 0 < limit <= len(usage.working):
            return Plan.of(_no_slot(node, usage.working).on_node(node.name).with_progress(Progress.STALLED))
        self._take_slot(node, usage.working, node.unit, _ABOUT_TO_START)
        # Without maxWaiting, the node has had its slot from its start.
        if not node.policy.wait_for_completion.max_waiting:
            return plan
        self._reservations[_version(node)] = node.unit
        return Plan([replace(step, depends_on=(self._key,)) for step in plan.steps])

    def max_unavailable(self, node: NodeUpgradeState) -> int:
        return resolve_int_or_percent(node.policy.max_unavailable, len(self._pools[node.pool].domains))

    def free_slots_in_pool_of(self, node: NodeUpgradeState) -> int:
        usage = self._pools[node.pool]
        parallel = node.policy.max_parallel_upgrades or len(usage.domains)
        room = usage.room(self.max_unavailable(node))
        return max(min(parallel - len(usage.slot_users(node.policy)), room), 0)

    def lease_steps(self) -> list[Step]:
        """Return the write of this plan's reservations. The steps that use them depend on it."""
        if self._reservations == self._stored_reservations:
            return []
        entries = sorted(f"{version}/{unit}" for version, unit in self._reservations.items())
        annotations, why = {_RESERVATIONS: " ".join(entries)}, "it keeps all runs within one budget"
        if self._lease:
            return [patch_step(self._lease, self._lease.with_metadata(annotations=annotations), why)]
        lease = manifest(LEASE, self._key.name, self._key.namespace, annotations=annotations)
        return [create_step(lease.with_metadata(ownerReferences=[self._owner.reference] if self._owner else None), why)]

    def start_step(self, node: NodeUpgradeState, now: datetime, purpose: Json) -> Step:
        """Return the write that starts a node whose slot was taken. `purpose` has fields of its record."""
        verb = "taken out of service" if node.never_evicts else "cordoned"
        why = f"{verb} for {'its upgrade' if purpose['purpose'] == Purpose.UPGRADE else 'maintenance'}"
        started = start_node(node, now, self._reservations[_version(node)], **purpose)
        return replace(patch_step(node.manifest, started, why, log_progress=True), depends_on=(self._key,))

    def give_back(self) -> None:
        """Undo this plan's reservations for the nodes that it would have started."""
        for version in set(map(_version, self.taken)) - self._stored_reservations.keys():
            del self._reservations[version]

    def _slot_of(self, unit: Unit) -> str:
        """Return the name under which the unit has its place, if it has one. Its jobs may have changed since."""
        usage = self._pools[unit.pool]
        if unit.name in usage.working or unit.name in usage.starting or unit.name in usage.waiting:
            return unit.name
        return next(filter(None, (self._reservations.get(_version(node)) for node in unit.nodes)), "")

    def _slot_denial(self, unit: Unit, nodes: Sequence[NodeUpgradeState], *, is_waiting: bool) -> Condition | None:
        policy, usage = nodes[0].policy, self._pools[unit.pool]
        if not policy.max_parallel_upgrades or self._slot_of(unit):
            return None
        users = usage.slot_users(policy)
        needed = len(users) + 1
        if is_waiting:
            needed = len(usage.slot_users(policy, {unit.name: [node.name for node in nodes]}))
        return _no_slot(nodes[0], users) if needed > max(policy.max_parallel_upgrades, len(users)) else None

    def _unavailable_denial(self, node: NodeUpgradeState, needed: int) -> Condition:
        usage, limit = self._pools[node.pool], self.max_unavailable(node)
        room = "a slot" if needed == 1 else f"{needed} slots together"
        message = f"waiting for {room}: maxUnavailable is {node.policy.max_unavailable}"
        if limit != node.policy.max_unavailable:
            message += f" ({limit} of {len(usage.domains)})"
        users = usage.quarantined | usage.unavailable if limit else usage.unavailable
        if not users:
            return Condition.stalled(Reason.MAX_UNAVAILABLE, "", f"{message}.", "Raise it.")
        # A node that we are upgrading will come back. One that is down, or that somebody cordoned, may not.
        progress = Progress.WAITING if usage.has_started_nodes else Progress.UNCERTAIN
        message += f", used by {truncate_list(users.values())}."
        remediation = ""
        if limit and usage.not_ready and not usage.has_upgrade:
            command = playbook_command("quarantine", quarantine_nodes=",".join(usage.not_ready[:MAX_LISTED]))
            remediation = f"A quarantined node never takes the last place, so quarantine those that are down: {command}"
        return Condition(Reason.MAX_UNAVAILABLE, "", message, remediation, progress)

    def _count(self, node: NodeUpgradeState) -> None:
        usage = self._pools[node.pool]
        usage.domains.update([_domain(node)], _domains_of_peers(node))
        if node.is_held_by_quarantine:
            usage.quarantined.setdefault(_domain(node), f"{node.name} (quarantined)")
        elif node.is_waiting:
            self._add_waiting(node, node.unit, str(node.state))
        elif node.is_in_progress and not node.has_given_up_slot:
            state = "drained for maintenance" if node.is_under_maintenance else str(node.state)
            self._take_slot(node, usage.working, node.unit, state)
        elif node.manifest.is_cordoned or node.manifest.is_not_ready:
            if node.manifest.is_not_ready:
                usage.not_ready.append(node.name)
            state = "cordoned" if node.manifest.is_cordoned else "NotReady"
            state = f"failed and {state}" if node.is_in_progress else state
            usage.unavailable.setdefault(_domain(node), f"{node.name} ({state})")

    def _count_reservation(self, node: NodeUpgradeState, unit: str) -> None:
        """A node that is in progress has reserved its slot for the end of its wait."""
        usage = self._pools[node.pool]
        self._reservations[_version(node)] = unit
        self._take_slot(node, usage.working if node.is_in_progress else usage.starting, unit, _ABOUT_TO_START)
        if not node.is_in_progress:
            self.reserved.append(node)

    def _take_slot(self, node: NodeUpgradeState, slots: dict[str, str], unit: str, state: str) -> None:
        slots.setdefault(unit, f"{node.name} ({state})")
        self._mark_unavailable(node, state)

    def _add_waiting(self, node: NodeUpgradeState, unit: str, state: str) -> None:
        self._pools[node.pool].waiting.setdefault(unit, []).append(node.name)
        self._mark_unavailable(node, state)

    def _mark_unavailable(self, node: NodeUpgradeState, state: str) -> None:
        usage = self._pools[node.pool]
        usage.unavailable.setdefault(_domain(node), f"{node.name} ({state})")
        is_stuck = node.is_under_maintenance or node.state == UpgradeState.FAILED
        usage.has_upgrade |= not is_stuck
        if not (is_stuck or (node.is_waiting and node.policy.wait_for_completion.max_waiting)):
            usage.is_moving = True


def _no_slot(node: NodeUpgradeState, users: Mapping[str, str]) -> Condition:
    limit = f"{node.parallel_limit_name} is {node.policy.max_parallel_upgrades}"
    message = f"{limit}, used by {truncate_list(users.values())}."
    return Condition.waiting(Reason.MAX_PARALLEL_UPGRADES, "", f"waiting for a slot: {message}")


def _domain(node: NodeUpgradeState) -> str:
    return node.domain or node.name


def _domains_of_peers(node: NodeUpgradeState) -> Iterable[str]:
    if not (key := node.policy.topology_key):
        return node.peers
    return (labelled_domain(peer, key) or name for name, peer in node.peers.items())


def _version(node: NodeUpgradeState) -> str:
    return f"{node.name}@{node.manifest.resource_version}"
