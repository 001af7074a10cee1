"""This module holds what the parts of one check have in common, so that each is worked out once."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from ..._fleet.fleet import Fleet, read_fleet
from ..._fleet.gpu_faults.fault import GpuFault
from ..._fleet.gpu_faults.reader import GpuFaultReader
from ..._k8s.snapshot import Snapshot
from ..._k8s.views import Node


class _RememberedFaults(GpuFaultReader):
    def __init__(self, snapshot: Snapshot, namespace: str, now: datetime) -> None:
        super().__init__(snapshot, namespace, now)
        self._by_node: dict[str, list[GpuFault]] = {}

    def faults_of(self, node: Node) -> list[GpuFault]:
        if node.name not in self._by_node:
            self._by_node[node.name] = super().faults_of(node)
        return self._by_node[node.name]


class Reading(NamedTuple):
    fleet: Fleet
    faults: GpuFaultReader

    @classmethod
    def of(cls, snapshot: Snapshot, now: datetime) -> Reading:
        fleet = read_fleet(snapshot, now)
        return cls(fleet, _RememberedFaults(snapshot, fleet.scope.namespace, now))
