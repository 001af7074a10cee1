"""This module lists the gauges that describe the fleet. docs/alerts.md has the same list for users."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

# A gauge has a series for at most this many nodes, so that an outage of the fleet does not flood Prometheus too.
MAX_NODE_SERIES = 200


class Gauge(Enum):
    """Each value is the gauge's help text."""

    NODES = "GPU nodes by the doctor's state and reason"
    NODE_STATE = "1 for a node that is not healthy, with the doctor's state and reason"
    GPUS_LOST = "GPUs that the nodes' plugins no longer offer"
    NODE_GPUS_LOST = "GPUs that this node's plugin no longer offers"
    NODES_QUARANTINED = "Quarantined nodes, by whether the operator or a user did it"
    NODE_QUARANTINED = "1 for a quarantined node"
    QUARANTINE_LIMIT = "Nodes of the pool that the operator may hold in quarantine"
    QUARANTINE_NODES_OVER_LIMIT = "Nodes with a fatal fault that the limit leaves in service"
    ROLLOUT_PHASE = "1 for a rollout's present phase"
    ROLLOUT_NODES = "A rollout's nodes by their progress"
    ROLLOUT_HELD_SECONDS = "Time for which a rollout that is held has not moved, with the reason for the hold"
    ROLLOUT_STALLED_SECONDS = "Time for which a rollout has not moved although nothing holds it"
    CHECK_FAILED = "1 if the last check of the fleet failed"
    CHECK_TIMESTAMP_SECONDS = "Time of the last diagnosis of the nodes, in Unix seconds"

    @property
    def metric_name(self) -> str:
        return f"gpufleet_{self.name.lower()}"

    def sample(self, value: float, **labels: str) -> Sample:
        return Sample(self, labels, value)


class Sample(NamedTuple):
    gauge: Gauge
    labels: Mapping[str, str]
    value: float
