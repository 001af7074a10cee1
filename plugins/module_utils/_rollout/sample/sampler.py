"""This module keeps the cost of a plan flat, by giving the planner a sample of the fleet.

Most nodes of a large fleet are at rest and alike. Once a planner has found nothing special about such a node, it joins
a group, of which later samples show one representative. So a sample has the nodes that have changed, those that are
not at rest, the representatives, the head of the queue, and all that share a job or a topology domain with these.
If a planner has something to do for a representative, it is asked again with the whole group.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from datetime import datetime, timedelta
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from ..._k8s.snapshot import NeedsAllNodesError, Snapshot
from ..budget import lease_key, reserved_names
from ..gpu_rollout.rollout import HOST_ACTIONS, POD_ACTIONS, Rollout, nodes_due_for_host_work, read_rollouts
from .criteria import Criteria, CriteriaReader, jobs_being_evicted, nodes_named_by
from .index import NodeIndex
from .snapshot import Sample

ResultT = TypeVar("ResultT")
# A node's place in the queue also depends on the time, and on objects that are not the node's own.
_REGROUP_AFTER = timedelta(minutes=15)
# If so many of a group have something to do, it is likely that all have.
_MAX_HEAD_SIZE = 64


class JobsRead(Enum):
    """This says which jobs a planner reads. To follow them takes memory, and every pod's event."""

    NONE = auto()
    OF_STARTED_ROLLOUTS = auto()
    # Such a planner also orders the queues, either of the pools with autoUpgrade or of all.
    OF_AUTO_QUEUES = auto()
    OF_ALL_QUEUES = auto()


class Standing(NamedTuple):
    """A planner can tell alike nodes apart by more than their likeness."""

    # Only nodes of the same kind share a group.
    kind: Hashable = None
    # One node of each queued unit has the key by which the queue sorts that unit.
    position: tuple[Any, ...] | None = None


class Findings(NamedTuple):
    # These nodes have something of their own to do or to report, so they join no group.
    singled_out: Set[str]
    standings: Mapping[str, Standing] = MappingProxyType({})


class _GroupKey(NamedTuple):
    likeness: int
    kind: Hashable


class _Group:
    def __init__(self) -> None:
        self.members: set[str] = set()
        self.positions: dict[str, tuple[Any, ...]] = {}

    def head(self, count: int) -> list[str]:
        """Return the first nodes in the queue, or any node if none is queued. The last of them represents the rest."""
        return heapq.nsmallest(count, self.positions, key=self.positions.__getitem__) or [min(self.members)]


class Sampler:
    """Each planner has a sampler of its own, in the memory of the cache that it reads."""

    def __init__(self, jobs: JobsRead) -> None:
        self._jobs = jobs
        self._criteria = CriteriaReader()
        self._index = NodeIndex(follows_jobs=jobs != JobsRead.NONE)
        self._groups: dict[_GroupKey, _Group] = {}
        self._keys: dict[str, _GroupKey] = {}
        # Positions can be compared only if they were all worked out for this moment.
        self.regrouped_at: datetime | None = None

    @classmethod
    def of(cls, snapshot: Snapshot, identity: Hashable, jobs: JobsRead) -> Sampler:
        sampler: Sampler = snapshot.memory.setdefault((cls, identity), cls(jobs))
        return sampler

    def examine(
        self,
        snapshot: Snapshot,
        now: datetime,
        examine: Callable[[Snapshot], tuple[ResultT, Findings]],
        named: Iterable[str] = (),
    ) -> ResultT:
        """Return what `examine` returns for a sample that has the `named` nodes. It may be called several times.

        A snapshot that is not from a cache is examined whole, since nothing is known of its nodes.
        """
        if not snapshot.is_from_cache:
            return examine(snapshot)[0]
        stored = read_rollouts(snapshot, (*POD_ACTIONS, *HOST_ACTIONS))
        rollouts = [rollout for rollout in stored if not rollout.is_finished]
        criteria = self._criteria.read(snapshot, rollouts, now)
        if criteria is None:
            return examine(snapshot)[0]
        self._ungroup_changed_nodes(snapshot, criteria, rollouts, now)
        self._ungroup([*named, *criteria.words, *(name for rollout in rollouts for name in nodes_named_by(rollout))])
        if self._jobs in (JobsRead.OF_AUTO_QUEUES, JobsRead.OF_ALL_QUEUES):
            self._ungroup(reserved_names(snapshot.get(lease_key(criteria.namespace))))
        # One unit more than can start says why the rest of the queue waits.
        head_size = criteria.most_units_starting + 1
        while True:
            shown, peers = self._choose(rollouts, head_size)
            try:
                result, findings = examine(self._sample(snapshot, shown, peers) if peers else snapshot)
            except NeedsAllNodesError:
                self._ungroup(self._index.nodes)
                continue
            if head_size < _MAX_HEAD_SIZE and self._may_start_more(peers, findings, head_size):
                head_size *= 2
            elif misrepresented := self._misrepresented(peers, findings):
                self._ungroup(misrepresented)
            else:
                self._regroup(shown, findings)
                return result

    def _ungroup_changed_nodes(
        self, snapshot: Snapshot, criteria: Criteria, rollouts: Sequence[Rollout], now: datetime
    ) -> None:
        needs_jobs = any(self._needs_jobs(rollout, criteria) for rollout in rollouts)
        due_hosts = nodes_due_for_host_work(snapshot)
        self._ungroup(self._index.update(snapshot, criteria, now, due_hosts, needs_jobs=needs_jobs))
        if self.regrouped_at is None or now - self.regrouped_at > _REGROUP_AFTER:
            self._ungroup(self._index.nodes)
            self.regrouped_at = now

    def _needs_jobs(self, rollout: Rollout, criteria: Criteria) -> bool:
        """Until a rollout has started, its jobs matter only to the planner that may start it."""
        if rollout.status.started_at or self._jobs == JobsRead.OF_ALL_QUEUES:
            return True
        return self._jobs == JobsRead.OF_AUTO_QUEUES and rollout.spec.pool in criteria.auto_upgraded_pools

    def _choose(self, rollouts: Sequence[Rollout], head_size: int) -> tuple[set[str], dict[str, set[str]]]:
        """Return the nodes to show, and the peers of each representative that has any."""
        heads = {group: group.head(head_size) for group in self._groups.values()}
        representatives = {head[-1]: group for group, head in heads.items()}
        shown = (self._index.nodes.keys() - self._keys.keys()).union(*heads.values())
        links = self._index.shared_work
        shown |= links.nodes_with(job for rollout in rollouts for job in jobs_being_evicted(rollout))
        shown = links.reachable_from(shown)
        return shown, {name: peers for name, group in representatives.items() if (peers := group.members - shown)}

    def _sample(self, snapshot: Snapshot, shown: Set[str], peers: Mapping[str, Set[str]]) -> Sample:
        nodes = self._index.nodes
        manifests = {name: {peer: nodes[peer] for peer in names} for name, names in peers.items()}
        # An approved plan limits the number of an owner's pods, so all of them have to be counted.
        return Sample(
            snapshot, [nodes[name] for name in sorted(shown)], manifests, self._index.owners.neighbours_of(shown)
        )

    def _misrepresented(self, peers: Mapping[str, Set[str]], findings: Findings) -> set[str]:
        """Return the members of each group whose representative has turned out to need more than when it joined."""
        members: set[str] = set()
        for name in peers:
            key = self._keys[name]
            if name in findings.singled_out or findings.standings.get(name, Standing()).kind != key.kind:
                members |= self._groups[key].members
        return members

    def _may_start_more(self, peers: Mapping[str, Set[str]], findings: Findings, head_size: int) -> bool:
        """Return whether a representative has something to do, and further units are queued behind it."""
        groups = (self._groups[self._keys[name]] for name in peers if name in findings.singled_out)
        return any(len(group.positions) > head_size for group in groups)

    def _regroup(self, names: Set[str], findings: Findings) -> None:
        self._ungroup(names)
        for name in names - findings.singled_out:
            likeness, standing = self._index.likeness[name], findings.standings.get(name, Standing())
            if likeness is not None:
                key = self._keys[name] = _GroupKey(likeness, standing.kind)
                group = self._groups.setdefault(key, _Group())
                group.members.add(name)
                if standing.position is not None:
                    group.positions[name] = standing.position

    def _ungroup(self, names: Iterable[str]) -> None:
        for name in names:
            if key := self._keys.pop(name, None):
                group = self._groups[key]
                group.members.remove(name)
                group.positions.pop(name, None)
                if not group.members:
                    del self._groups[key]
