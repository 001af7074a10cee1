"""This module lists the gauges that describe the fleet. docs/reference/metrics.md is generated from it."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

# A gauge has a series for at most this many nodes, so that an outage of the fleet does not flood Prometheus too.
MAX_NODE_SERIES = 200


class Gauge(Enum):
    """Each value is the gauge's help text. A `#:` comment gives its labels, and whatever else the manual says."""

    #: Labels: pool, state, reason. The operator does not look at the hosts.
    NODES = "GPU nodes by the doctor's state and reason"
    #: Labels: node, pool, state, reason.
    NODE_STATE = "1 for a node that is not healthy, with the doctor's state and reason"
    #: Labels: pool. MIG instances count too. A restart of the plugin or an upgrade does not.
    GPUS_LOST = "GPUs that the nodes' plugins no longer offer"
    #: Labels: node, pool.
    NODE_GPUS_LOST = "GPUs that this node's plugin no longer offers"
    #: Labels: pool, by. `by` is `operator` or `user`.
    NODES_QUARANTINED = "Quarantined nodes, by whether the operator or a user did it"
    #: Labels: node, pool, by.
    NODE_QUARANTINED = "1 for a quarantined node"
    #: Labels: pool. It is exported only with `operator_quarantine`.
    QUARANTINE_LIMIT = "Nodes of the pool that the operator may hold in quarantine"
    #: Labels: pool. It is exported only with `operator_quarantine`.
    QUARANTINE_NODES_OVER_LIMIT = "Nodes with a fatal fault that the limit leaves in service"
    #: Labels: rollout, pool, action, phase. It covers each unfinished rollout, and each pool's newest.
    ROLLOUT_PHASE = "1 for a rollout's present phase"
    #: Labels: rollout, pool, progress. That is `upgraded`, `in_progress`, `remaining`, `out_of_scope` or `failed`.
    ROLLOUT_NODES = "A rollout's nodes by their progress"
    #: Labels: rollout, pool, reason. After a halt or in a soak, the time counts from when that began.
    ROLLOUT_HELD_SECONDS = "Time for which a rollout that is held has not moved, with the reason for the hold"
    #: Labels: rollout, pool. It is 0 while the rollout is held.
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
