"""This module finds the nodes that have to be upgraded together: those of one job or of one topology domain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from .._fleet.jobs.job import Job
from .node_state import NodeUpgradeState, unit_name


@dataclass(frozen=True, eq=False)
class Unit:
    """A unit counts as one for maxParallelUpgrades. All of its nodes are in one pool."""

    nodes: Sequence[NodeUpgradeState]

    @property
    def pool(self) -> str:
        return self.nodes[0].pool

    @cached_property
    def name(self) -> str:
        """The nodes keep this name once they start, since the job that linked them is soon gone."""
        return min((node.unit for node in self.nodes if node.unit), default="") or unit_name(self.nodes)

    @cached_property
    def is_under_way(self) -> bool:
        return any(node.unit for node in self.nodes)

    @cached_property
    def queued(self) -> list[NodeUpgradeState]:
        return [node for node in self.nodes if not node.is_in_progress]

    @cached_property
    def jobs(self) -> list[Job]:
        return list(dict.fromkeys(job for node in self.nodes for job in node.jobs))

    @property
    def awaits_jobs(self) -> bool:
        return any(node.awaited_pods for node in self.nodes)


def find_units(nodes: Sequence[NodeUpgradeState]) -> list[Unit]:
    return [Unit(group) for group in _connected(nodes, lambda node: [*_shared_work(node), node.unit])]


def sharing_work(nodes: Sequence[NodeUpgradeState]) -> list[list[NodeUpgradeState]]:
    """Group the nodes by what runs on them now, whichever unit they have started in."""
    return _connected(nodes, _shared_work)


def _shared_work(node: NodeUpgradeState) -> list[Hashable]:
    return [node.domain, *(node.jobs if node.policy.jobs.together else ())]


def _connected(
    nodes: Sequence[NodeUpgradeState], links_of: Callable[[NodeUpgradeState], Iterable[Hashable]]
) -> list[list[NodeUpgradeState]]:
    """Return the groups of nodes that reach each other through links in one pool. An empty link is none."""
    links = {node.name: [(node.pool, link) for link in links_of(node) if link] for node in nodes}
    nodes_by_link = defaultdict(list)
    for node in nodes:
        for link in links[node.name]:
            nodes_by_link[link].append(node)
    groups = []
    for first in nodes:
        group, to_visit = [], [first]
        while to_visit:
            node = to_visit.pop()
            if node.name in links:
                group.append(node)
                to_visit += [other for link in links.pop(node.name) for other in nodes_by_link.pop(link, ())]
        if group:
            groups.append(sorted(group, key=lambda node: node.name))
    return groups
