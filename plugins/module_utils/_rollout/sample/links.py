"""This module keeps an index of the jobs and topology domains that tie nodes together."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set

from ..._fleet.jobs.keys import JobKey, job_keys, own_key, owner_key
from ..._k8s.views import Pod
from ..node_state import labelled_domain
from ..record import UpgradeRecord, is_in_progress
from .criteria import Criteria
from .likeness import NodeContents


class Links:
    """A link is a value that several nodes can have, such as the key of a job."""

    def __init__(self) -> None:
        self._links_by_node: dict[str, Set[Hashable]] = {}
        self._nodes_by_link: dict[Hashable, set[str]] = {}

    def replace(self, node: str, links: Set[Hashable]) -> set[str]:
        """Give the node these links. If it had others, return it with the nodes that have one that it has lost."""
        earlier = self._links_by_node.pop(node, frozenset())
        for link in earlier - links:
            self._nodes_by_link[link].remove(node)
            if not self._nodes_by_link[link]:
                del self._nodes_by_link[link]
        for link in links - earlier:
            self._nodes_by_link.setdefault(link, set()).add(node)
        if links:
            self._links_by_node[node] = links
        return {node, *self.nodes_with(earlier - links)} if links != earlier else set()

    def nodes_with(self, links: Iterable[Hashable]) -> set[str]:
        return {node for link in links for node in self._nodes_by_link.get(link, ())}

    def neighbours_of(self, nodes: Iterable[str]) -> set[str]:
        """Return the nodes that share a link with one of these."""
        return self.nodes_with({link for node in nodes for link in self._links_by_node.get(node, ())})

    def reachable_from(self, nodes: Set[str]) -> set[str]:
        reached, newest = set(nodes), set(nodes)
        while newest := self.neighbours_of(newest) - reached:
            reached |= newest
        return reached


def shared_work(contents: NodeContents, criteria: Criteria) -> frozenset[Hashable]:
    """Return all that could put the node into one unit with another."""
    return frozenset([*_domains(contents, criteria), *_jobs(contents.job_pods, criteria)])


def owners_of_jobs(contents: NodeContents) -> frozenset[Hashable]:
    return frozenset(owner_key(pod) for pod in contents.job_pods if pod.controller)


def _domains(contents: NodeContents, criteria: Criteria) -> Iterator[str]:
    node = contents.node
    yield from filter(None, (labelled_domain(node, key) for key in criteria.topology_keys))
    # The label goes while GPU feature discovery is stopped.
    if is_in_progress(node) and (recorded := UpgradeRecord.of(node).domain):
        yield recorded


def _jobs(pods: Sequence[Pod], criteria: Criteria) -> Iterator[JobKey]:
    for pod in pods:
        yield own_key(pod)[0]
        yield from job_keys(pod, criteria.job_labels)
