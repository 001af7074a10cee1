"""This module defines Snapshot, through which planners read the cluster."""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from .kinds import CLUSTER_POLICY, DRA_VERSIONS, GPU_CLUSTER, GPU_ROLLOUT, NODE, NVIDIA_DRIVER, Key, Kind
from .objects import Manifest
from .views import DaemonSet, Deployment, Node, Pod

# A longer log loses its end.
MAX_LOG_BYTES = 4_000_000


class Query(NamedTuple):
    kind: Kind
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    # This filter gets each object's view, page by page, so that a large list is never in memory whole.
    keep: Callable[[Any], bool] | None = None
    # A node then has only its metadata, readiness, cordon and two versions, which is a tenth of its size.
    # A cache answers with whole nodes, so a planner that reads more would work only there.
    metadata_only: bool = False


NODES = Query(NODE, metadata_only=True)
FULL_NODES = Query(NODE)
POLICIES = (Query(CLUSTER_POLICY), Query(GPU_CLUSTER))
POOLS = Query(NVIDIA_DRIVER)
ROLLOUTS = Query(GPU_ROLLOUT)


class NeedsAllNodesError(Exception):
    """A planner raises this if a node cannot answer for its peers. It is then run again, with every node."""


class Snapshot(ABC):
    """A snapshot always gives the same answer to the same query, so a plan is a function of its snapshot.

    A query is sent when it is first needed. That is why a run with nothing to do never reads pods.
    """

    # Another snapshot will follow, with the same memory and most of the same objects. A sample does not say so.
    is_from_cache = False

    @abstractmethod
    def prefetch(self, queries: Iterable[Query | Key]) -> None:
        """Read these in parallel, ahead of their use."""

    @abstractmethod
    def serves(self, query: Query) -> bool:
        """Return whether the cluster has the query's kind."""

    @abstractmethod
    def get(self, key: Key) -> Manifest | None: ...

    @abstractmethod
    def list(self, query: Query) -> builtins.list[Manifest]:
        """Return the matching objects, in the order of their names. There are none if the cluster lacks the kind.

        The snapshots of one cache return the very same list until its objects change, so never change it in place.
        """

    @abstractmethod
    def dry_run_apply(self, desired: Manifest) -> Manifest:
        """Return the object as an apply would leave it. Raise ApiError if the server would refuse."""

    @abstractmethod
    def dry_run_create(self, obj: Manifest) -> None:
        """Raise ApiError if the server would refuse to create the object."""

    @abstractmethod
    def log_of(self, pod: Key, container: str, lines: int) -> str:
        """Return the last lines of a container's log. Raise ApiError if it cannot be read."""

    @cached_property
    def memory(self) -> dict[Any, Any]:
        """Planners keep results here for the next plan. The snapshots of one cache share it, and no others do."""
        return {}

    def has_listed(self, query: Query) -> bool:
        """Return whether the query has been read already."""
        return False

    def already_listed(self, *queries: Query) -> builtins.list[Manifest]:
        """Return the objects of the queries that have been read already, without sending a request."""
        return [*chain.from_iterable(map(self.list, filter(self.has_listed, queries)))]

    def nodes(self, query: Query = NODES) -> builtins.list[Node]:
        return [obj for obj in self.list(query) if isinstance(obj, Node)]

    def node(self, name: str) -> Node | None:
        """Return one node with all its fields."""
        node = self.get(Key(NODE, "", name))
        return node if isinstance(node, Node) else None

    def peers_of(self, node_name: str) -> Mapping[str, Node]:
        """Return the nodes that are left out because they are like this one. Only a sample leaves any out."""
        return {}

    def with_peers(self, node_names: Iterable[str]) -> builtins.list[str]:
        """Return the sorted names of these nodes and their peers. Whatever counts or lists nodes goes by this."""
        return sorted(chain.from_iterable((name, *self.peers_of(name)) for name in node_names))

    def count_with_peers(self, node_names: Iterable[str]) -> int:
        return sum(1 + len(self.peers_of(name)) for name in node_names)

    def refuse_peers(self, node_names: Iterable[str]) -> None:
        """Call this before asking what alike nodes do not have in common, such as their jobs."""
        if any(map(self.peers_of, node_names)):
            raise NeedsAllNodesError

    def pods(self, query: Query) -> builtins.list[Pod]:
        return [obj for obj in self.list(query) if isinstance(obj, Pod)]

    def pods_by_node(self, query: Query) -> Mapping[str, Sequence[Pod]]:
        """Return the matching pods by their `node_name`. A node without any has no entry.

        The snapshots of one cache return the very same mapping, and a node's sequence, until their pods change.
        """
        by_node: dict[str, builtins.list[Pod]] = {}
        for pod in self.pods(query):
            by_node.setdefault(pod.node_name, []).append(pod)
        return by_node

    def daemon_sets(self, query: Query) -> builtins.list[DaemonSet]:
        return [obj for obj in self.list(query) if isinstance(obj, DaemonSet)]

    def deployments(self, query: Query) -> builtins.list[Deployment]:
        return [obj for obj in self.list(query) if isinstance(obj, Deployment)]

    def labels_of(self, key: Key) -> dict[str, str]:
        """Return an object's labels. An object that does not exist has none."""
        obj = self.get(key)
        return obj.labels if obj else {}


class EmptySnapshot(Snapshot):
    """This snapshot of an empty cluster lets a spec be read without any connection."""

    def prefetch(self, queries: Iterable[Query | Key]) -> None:
        pass

    def serves(self, query: Query) -> bool:
        return False

    def get(self, key: Key) -> Manifest | None:
        return None

    def list(self, query: Query) -> builtins.list[Manifest]:
        return []

    def dry_run_apply(self, desired: Manifest) -> Manifest:
        return desired

    def dry_run_create(self, obj: Manifest) -> None:
        pass

    def log_of(self, pod: Key, container: str, lines: int) -> str:
        return ""


def newest_dra_query(snapshot: Snapshot, query: Query) -> Query | None:
    """Return the query in the newest version of the DRA API that the cluster serves."""
    versions = (query._replace(kind=query.kind.with_version(version)) for version in DRA_VERSIONS)
    return next(filter(snapshot.serves, versions), None)


def list_newest(snapshot: Snapshot, query: Query) -> list[Manifest]:
    served = newest_dra_query(snapshot, query)
    return snapshot.list(served) if served else []
