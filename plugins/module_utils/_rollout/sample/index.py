"""This module follows a cache from snapshot to snapshot, and looks again only at the nodes that have changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress
from operator import is_not
from typing import Any

from ..._fleet.gpu_pods import job_pod_queries
from ..._fleet.node_gpus import slices_by_node
from ..._k8s.kinds import POD
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import FULL_NODES, Query, Snapshot
from ..._k8s.views import Node, Pod
from ..record import is_in_progress
from .criteria import Criteria
from .likeness import NodeContents, likeness_of
from .links import Links, owners_of_jobs, shared_work

_ByQuery = Mapping[Query, Mapping[str, Sequence[Pod]]]


@dataclass(frozen=True)
class _Reading:
    """This is what one snapshot has, by the name of the node."""

    nodes: Mapping[str, Node] = field(default_factory=dict)
    operand_pods: _ByQuery = field(default_factory=dict)
    job_pods: _ByQuery = field(default_factory=dict)
    slices: Mapping[str, Sequence[Manifest]] = field(default_factory=dict)
    due_hosts: Set[str] = frozenset()

    def contents_of(self, name: str) -> NodeContents:
        operand_pods, job_pods = (
            [pod for by_node in pods.values() for pod in by_node.get(name, ())]
            for pods in (self.operand_pods, self.job_pods)
        )
        return NodeContents(self.nodes[name], operand_pods, job_pods, self.slices.get(name, ()), name in self.due_hosts)

    def nodes_with_other_pods_than(self, earlier: _Reading) -> set[str]:
        pods, before = {**self.operand_pods, **self.job_pods}, {**earlier.operand_pods, **earlier.job_pods}
        return set().union(*(_differing(pods.get(query, {}), before.get(query, {})) for query in pods | before))


class NodeIndex:
    """The index has each node's likeness and links. A cache keeps an unchanged object, so a comparison is quick."""

    def __init__(self, *, follows_jobs: bool) -> None:
        self._follows_jobs = follows_jobs
        self.likeness: dict[str, int | None] = {}
        self.shared_work = Links()
        self.owners = Links()
        self._in_progress: set[str] = set()
        self._label_keys: set[str] = set()
        self._reading = _Reading()
        self._criteria: Criteria | None = None

    @property
    def nodes(self) -> Mapping[str, Node]:
        return self._reading.nodes

    def update(
        self, snapshot: Snapshot, criteria: Criteria, now: datetime, due_hosts: Set[str], *, needs_jobs: bool
    ) -> set[str]:
        """Return the nodes of which an earlier finding may no longer hold, including those that are gone."""
        earlier = self._reading
        nodes, written, gone = _compare_nodes(earlier.nodes, snapshot.nodes(FULL_NODES))
        in_progress = (self._in_progress - written - gone) | {name for name in written if is_in_progress(nodes[name])}
        has_jobs = self._follows_jobs and (needs_jobs or in_progress)
        job_queries = job_pod_queries(criteria.namespaces, criteria.job_labels) if has_jobs else []
        reading = _Reading(
            nodes,
            {query: snapshot.pods_by_node(query) for query in (Query(POD, name) for name in criteria.namespaces)},
            {query: snapshot.pods_by_node(query) for query in job_queries},
            slices_by_node(snapshot) if criteria.has_dra else {},
            due_hosts,
        )
        # A read can fail, so the index changes only from here on.
        self._reading, self._in_progress = reading, in_progress
        self._label_keys.update(*(nodes[name].labels for name in written))
        # An edit that names no other label leaves the nodes as alike as they were.
        criteria = replace(criteria, words=criteria.words & self._label_keys)
        outdated = set(nodes) if criteria != self._criteria else reading.nodes_with_other_pods_than(earlier)
        outdated |= _differing(reading.slices, earlier.slices) | (reading.due_hosts ^ earlier.due_hosts)
        self._criteria = criteria

        for name in gone:
            del self.likeness[name]
            outdated |= self.shared_work.replace(name, frozenset())
            self.owners.replace(name, frozenset())
        for name in filter(nodes.__contains__, written | outdated):
            outdated |= self._index(reading.contents_of(name), criteria, now)
        return gone | {name for name in outdated if name in nodes}

    def _index(self, contents: NodeContents, criteria: Criteria, now: datetime) -> set[str]:
        """Return the node if it is new or has changed in what a planner reads, and those that it has parted from."""
        name, likeness = contents.node.name, likeness_of(contents, criteria, now)
        is_as_before = name in self.likeness and self.likeness[name] == likeness
        self.likeness[name] = likeness
        self.owners.replace(name, owners_of_jobs(contents) if criteria.approved_nodes else frozenset())
        relinked = self.shared_work.replace(name, shared_work(contents, criteria))
        return relinked if is_as_before else relinked | {name}


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> set[str]:
    if one is other:
        return set()
    replaced = compress(one, map(is_not, one.values(), map(other.get, one)))
    return {name for name in replaced if one[name] != other.get(name)} | (other.keys() - one.keys())


def _compare_nodes(earlier: Mapping[str, Node], listed: Sequence[Node]) -> tuple[dict[str, Node], set[str], set[str]]:
    """Return the nodes by name, and the names of those that were written and of those that are gone."""
    # As a rule, no node has come or gone. Each then has its place in the list, and only the written ones are read.
    if len(earlier) == len(listed):
        pairs = list(compress(zip(earlier, listed, strict=True), map(is_not, earlier.values(), listed)))
        if all(name == node.name for name, node in pairs):
            return {**earlier, **dict(pairs)}, {name for name, _ in pairs}, set()
    nodes = {node.name: node for node in listed}
    return nodes, {name for name, node in nodes.items() if node is not earlier.get(name)}, earlier.keys() - nodes.keys()
