"""The cluster as a plan sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from .objects import (
    CLUSTER_POLICY,
    DRA_VERSIONS,
    GPU_CLUSTER,
    NODE,
    NVIDIA_DRIVER,
    Key,
    Kind,
    Manifest,
)


class Query(NamedTuple):
    kind: Kind
    namespace: str = ""
    labels: str = ""
    fields: str = ""
    # Applied to each page, so that a large list never sits in memory whole.
    keep: Callable[[Manifest], bool] | None = None
    # For nodes: only metadata, readiness, the cordon and two versions. Whole nodes are ten times the size.
    brief: bool = False


NODES = Query(NODE, brief=True)
FULL_NODES = Query(NODE)
POLICIES = (Query(CLUSTER_POLICY), Query(GPU_CLUSTER))
POOLS = Query(NVIDIA_DRIVER)


class Snapshot(Protocol):
    """One question always gets one answer, so a plan is a function of its snapshot.

    An answer is read when it is first asked for. That is how a converged run does without pods.
    """

    def expect(self, questions: Iterable[Query | Key]) -> None:
        """Say what will be asked, so that it can be read in parallel."""

    def list(self, query: Query) -> list[Manifest]:
        """Empty if the cluster does not have the kind."""

    def serves(self, query: Query) -> bool:
        """Whether the cluster has the kind."""

    def get(self, key: Key) -> Manifest | None: ...

    def preview(self, desired: Manifest) -> Manifest:
        """The object as an apply would leave it. Raises ApiError if the server would refuse."""

    def dry_run_create(self, obj: Manifest) -> None:
        """Raises ApiError if the server would refuse to create the object."""


class EmptySnapshot:
    """For reading a spec without any cluster."""

    def expect(self, questions: Iterable[Query | Key]) -> None:
        pass

    def serves(self, query: Query) -> bool:
        return False

    def get(self, key: Key) -> Manifest | None:
        return None

    def preview(self, desired: Manifest) -> Manifest:
        return desired

    def dry_run_create(self, obj: Manifest) -> None:
        pass

    def list(self, query: Query) -> list[Manifest]:
        return []


def _newest(snapshot: Snapshot, query: Query) -> Query | None:
    versions = (query._replace(kind=query.kind.at(version)) for version in DRA_VERSIONS)
    return next(filter(snapshot.serves, versions), None)


def list_newest(snapshot: Snapshot, query: Query) -> list[Manifest]:
    served = _newest(snapshot, query)
    return snapshot.list(served) if served else []
