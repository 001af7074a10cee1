"""This module defines Sample, a snapshot that shows only some of the nodes."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping, Set

from ..._k8s.kinds import NODE, POD, RESOURCE_SLICE, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import FULL_NODES, NODES, Query, Snapshot
from ..._k8s.views import Node


class Sample(Snapshot):
    """Each node that is left out is a peer of one that is shown. Its pods and its devices are left out with it."""

    def __init__(
        self, base: Snapshot, nodes: builtins.list[Node], peers: Mapping[str, Mapping[str, Node]], with_pods: Set[str]
    ) -> None:
        """The pods of the nodes in `with_pods` are shown, even if those nodes are not."""
        self._base = base
        self.memory = base.memory
        self._nodes = nodes
        self._peers = peers
        self._left_out: set[str] = set().union(*peers.values())
        self._without_pods = self._left_out - with_pods if with_pods else self._left_out
        self._lists: dict[Query, builtins.list[Manifest]] = {}

    def peers_of(self, node_name: str) -> Mapping[str, Node]:
        return self._peers.get(node_name, {})

    def prefetch(self, queries: Iterable[Query | Key]) -> None:
        self._base.prefetch(queries)

    def serves(self, query: Query) -> bool:
        return self._base.serves(query)

    def has_listed(self, query: Query) -> bool:
        return self._base.has_listed(query)

    def get(self, key: Key) -> Manifest | None:
        return self._base.get(key)

    def dry_run_apply(self, desired: Manifest) -> Manifest:
        return self._base.dry_run_apply(desired)

    def dry_run_create(self, obj: Manifest) -> None:
        self._base.dry_run_create(obj)

    def log_of(self, pod: Key, container: str, lines: int) -> str:
        return self._base.log_of(pod, container, lines)

    def _read(self, query: Query) -> builtins.list[Manifest]:
        if query in (NODES, FULL_NODES):
            return [*self._nodes]
        if query.kind == POD and "spec.nodeName=" not in query.fields:
            by_node = self._base.pods_by_node(query)
            pods = (pod for name in by_node.keys() - self._without_pods for pod in by_node[name])
            return sorted(pods, key=lambda pod: pod.qualified_name)
        objects = self._base.list(query)
        if query.kind == NODE:
            return [node for node in objects if node.name not in self._left_out]
        if query.kind.name == RESOURCE_SLICE.name:
            return [obj for obj in objects if obj["spec"].get("nodeName") not in self._left_out]
        return objects

    # This method comes last, because its name hides the built-in `list` from the annotations below it.
    def list(self, query: Query) -> builtins.list[Manifest]:
        if query not in self._lists:
            self._lists[query] = self._read(query)
        return self._lists[query]
