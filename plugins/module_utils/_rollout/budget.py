"""The budget, and the Lease under which all runs share it.

A run first writes the nodes that it will start into the Lease, each with the version that it read, and then starts
them on condition of that version. Both writes fail if someone else was faster. So a slot is in use exactly while its
node is under way, or is in the Lease and unchanged. Nobody holds the Lease, and a killed run leaves nothing to expire.
It must be read before the nodes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from .._api.scalars import scaled
from .._common.text import truncate_list
from .._engine.plan import Plan, Step, create_step, patch_step
from .._k8s.kinds import LEASE, Key
from .._k8s.names import PREFIX
from .._k8s.objects import Manifest, Owner
from .._k8s.views import manifest
from .node_state import NodeUpgradeState
from .record import Purpose
from .state_machine import started

_GRANTS = PREFIX + "slots"
_NO_SLOT = "waiting for a slot: "


def lease_key(namespace: str) -> Key:
    return Key(LEASE, namespace, "gpufleet-driver-upgrade")


class DisruptionBudget:
    """Each pool has its own budget. With a topology label, it counts domains instead of nodes."""

    def __init__(
        self,
        sites: Sequence[NodeUpgradeState],
        key: Key,
        lease: Manifest | None,
        owner: Owner | None,
        topology_key: str = "",
    ) -> None:
        self._key, self._lease, self._owner, self._topology_key = key, lease, owner, topology_key
        grants = set(lease.annotations.get(_GRANTS, "").split()) if lease else set()
        self.promised = [site for site in sites if _grant(site) in grants and not site.is_under_way]
        self.taken: list[NodeUpgradeState] = []
        self._units: dict[str, set[str]] = defaultdict(set)
        # By pool and unit, what to call the node that accounts for it.
        self._busy: dict[str, dict[str, str]] = defaultdict(dict)
        self._unavailable: dict[str, dict[str, str]] = defaultdict(dict)
        # As in the GPU Operator, a pool with drivers consists of the nodes that run one.
        with_drivers = {site.pool for site in sites if site.expects_driver}
        for site in sites:
            if site.pool in with_drivers and not (site.expects_driver or site.drivers or site.is_under_way):
                continue
            self._units[site.pool].add(self.unit_of(site))
            if site.is_under_way and not site.is_set_aside:
                is_in_repair = site.record.purpose == Purpose.MAINTENANCE
                self._occupy(site, "drained for maintenance" if is_in_repair else str(site.state))
            elif site.node.is_cordoned or site.node.is_not_ready:
                state = "cordoned" if site.node.is_cordoned else "NotReady"
                self._unavailable[site.pool].setdefault(self.unit_of(site), f"{site.name} ({state})")
        for site in self.promised:
            self._occupy(site, "about to start")

    def topology_key_of(self, site: NodeUpgradeState) -> str:
        return self._topology_key or site.policy.topology_key

    def unit_of(self, site: NodeUpgradeState) -> str:
        return self._domain_of(site) or site.name

    def objection(self, site: NodeUpgradeState) -> str:
        """Why the node cannot have a slot now."""
        policy, unit = site.policy, self.unit_of(site)
        busy, unavailable = self._busy[site.pool], self._unavailable[site.pool]
        if unit not in busy and 0 < policy.max_parallel_upgrades <= len(busy):
            users = truncate_list(busy.values())
            return f"{_NO_SLOT}maxParallelUpgrades is {policy.max_parallel_upgrades}, used by {users}."
        limit = self._most_unavailable(site)
        if unit not in unavailable and len(unavailable) >= limit:
            share = f" ({limit} of {len(self._units[site.pool])})" if limit != policy.max_unavailable else ""
            users = f", used by {truncate_list(unavailable.values())}." if unavailable else ". Raise it."
            return f"{_NO_SLOT}maxUnavailable is {policy.max_unavailable}{share}{users}"
        return ""

    def free_in_pool_of(self, site: NodeUpgradeState) -> int:
        parallel = site.policy.max_parallel_upgrades or len(self._units[site.pool])
        spare = self._most_unavailable(site) - len(self._unavailable[site.pool])
        return max(min(parallel - len(self._busy[site.pool]), spare), 0)

    def awaiting(self, site: NodeUpgradeState, line: str) -> Plan:
        """`line` as the kind of wait that an objection to the node is."""
        if self._busy[site.pool]:
            return Plan(waits=[line])
        return Plan(hopes=[line]) if self._unavailable[site.pool] else Plan(stalls=[line])

    def take(self, site: NodeUpgradeState) -> None:
        self.taken.append(site)
        self._occupy(site, "about to start")

    def steps(self, now: datetime, purpose: Purpose, holder: str = "") -> list[Step]:
        """The writes that start the nodes whose slots were taken."""
        news = f"cordoned for {'its upgrade' if purpose == Purpose.UPGRADE else 'maintenance'}"
        starts = [
            patch_step(site.node, started(site, now, purpose, self._domain_of(site), holder), news, is_news=True)
            for site in self.taken
        ]
        promised = set(map(_grant, self.promised))
        grants = promised | set(map(_grant, self.taken))
        if grants == promised:
            return starts
        return [self._write(sorted(grants)), *(replace(start, needs=(self._key,)) for start in starts)]

    def _most_unavailable(self, site: NodeUpgradeState) -> int:
        return scaled(site.policy.max_unavailable, len(self._units[site.pool]))

    def _write(self, grants: Sequence[str]) -> Step:
        notes, why = {_GRANTS: " ".join(grants)}, "it keeps all runs within one budget"
        if self._lease:
            return patch_step(self._lease, self._lease.with_metadata(annotations=notes), why)
        lease = manifest(LEASE, self._key.name, self._key.namespace, annotations=notes)
        return create_step(lease.with_metadata(ownerReferences=self._owner and [self._owner.reference]), why)

    def _domain_of(self, site: NodeUpgradeState) -> str:
        key = self.topology_key_of(site)
        value = site.node.labels.get(key)
        return key and (site.record.domain or (f"{key}={value}" if value else ""))

    def _occupy(self, site: NodeUpgradeState, state: str) -> None:
        for table in (self._busy, self._unavailable):
            table[site.pool].setdefault(self.unit_of(site), f"{site.name} ({state})")


def _grant(site: NodeUpgradeState) -> str:
    return f"{site.name}@{site.node['metadata']['resourceVersion']}"
