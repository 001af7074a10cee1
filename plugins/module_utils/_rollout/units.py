"""This module finds the nodes that have to be upgraded together: those of one job or of one topology domain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .._fleet.jobs.job import Job
from .._k8s.views import Pod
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


def sharing_jobs(nodes: Sequence[NodeUpgradeState]) -> list[list[NodeUpgradeState]]:
    """Group the nodes that jobs link. If one of them cannot be drained, any job that the others lose stays down."""
    return _connected(nodes, _linking_jobs)


def with_linked_waits(nodes: Sequence[NodeUpgradeState], due: Sequence[NodeUpgradeState]) -> list[NodeUpgradeState]:
    """Return the nodes, with each of those in `due` waiting for the awaited pods of the ones linked with it."""
    waits: dict[str, list[Pod]] = {}
    for group in sharing_jobs([node for node in due if node.policy.wait_for_completion.pod_selector]):
        awaited = list({pod.uid: pod for node in group for pod in node.own_awaited_pods}.values())
        waits |= {node.name: awaited for node in group if awaited and not node.own_awaited_pods}
    return [replace(node, awaited_on_linked_nodes=waits[node.name]) if node.name in waits else node for node in nodes]


def _linking_jobs(node: NodeUpgradeState) -> list[Job]:
    return node.jobs if node.policy.jobs.together else []


def _shared_work(node: NodeUpgradeState) -> list[Hashable]:
    return [node.domain, *_linking_jobs(node)]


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
