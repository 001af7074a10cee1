"""This module finds out which scheduler has a host or a node, even one that does not answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from ..._common.data import Json
from ..._fleet.quarantine import is_quarantined
from ..._k8s.views import Node


class Location(BaseModel):
    """This is what the inventory says about a host, and what the host has reported if it was reached."""

    name: str
    # These two are the values of upgrade_scheduler and upgrade_node_name, unless the host has said more.
    schedulers: list[str] = ["auto"]
    node_name: str = ""
    hostname: str = ""
    driver_version: str = ""
    is_in_inventory: bool = True
    is_reachable: bool = False
    slurm: Json | None = None
    slurm_name: str = ""
    rollouts: list[Json] = []

    @property
    def node_names(self) -> list[str]:
        """Return the names that it may have in a scheduler."""
        if self.node_name:
            return [self.node_name]
        # A full name that no inventory has may be that of another site's node.
        short_name = self.name.partition(".")[0] if self.is_in_inventory else ""
        return list(dict.fromkeys(filter(None, [self.hostname, self.name, short_name])))

    def may_be_in(self, scheduler: str) -> bool:
        return not {scheduler, "auto"}.isdisjoint(self.schedulers)


class SchedulerNode(NamedTuple):
    """This is a host as one scheduler knows it."""

    scheduler: str
    node_name: str
    is_quarantined: bool
    # This host has seen a node of Slurm, and can give Slurm orders for it.
    reporter: Location | None = None


def find_in_slurm(host: Location, reporters: Sequence[Location]) -> SchedulerNode | None:
    """A host that has answered speaks for itself. Of the others, the latest report counts."""
    if not host.may_be_in("slurm"):
        return None
    latest_first = sorted((other for other in reporters if other.slurm), key=lambda other: -(other.slurm or {})["at"])
    for reporter in [host] if host.slurm else latest_first:
        nodes = (reporter.slurm or {})["nodes"]
        if name := next(
            (name for name in ([host.slurm_name] if host.slurm else host.node_names) if name in nodes), None
        ):
            return SchedulerNode("slurm", name, bool(nodes[name]["quarantine"]), reporter)
    return None


def needs_cluster(host: Location, in_slurm: SchedulerNode | None) -> bool:
    """A host on which no scheduler was found may still be a node of Kubernetes."""
    return "kubernetes" in host.schedulers or (host.may_be_in("kubernetes") and in_slurm is None)


def find_in_cluster(host: Location, nodes: Mapping[str, Node]) -> SchedulerNode | None:
    name = next((name for name in host.node_names if name in nodes), None)
    return SchedulerNode("kubernetes", name, is_quarantined(nodes[name])) if name else None
