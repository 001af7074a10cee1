"""This module defines how the doctor classifies a condition: by the link that is broken, and the node's state."""

from __future__ import annotations

from enum import StrEnum

from ..._engine.conditions import Condition, Reason


class Link(StrEnum):
    """A node needs each of these, in this order, to serve GPUs. The subject of a doctor's condition is its link."""

    NODE = "node"
    DISCOVERY = "discovery"
    LABELS = "labels"
    TAINTS = "taints"
    IMAGE = "image"
    DRIVER = "driver"
    SENTINEL = "sentinel"
    TOOLKIT = "toolkit"
    VALIDATOR = "validator"
    ALLOCATABLE = "allocatable"
    UPGRADE = "upgrade"
    SLURM = "slurm"
    HOST = "host"
    OPERANDS = "operands"


class Health(StrEnum):
    """The most urgent state comes first."""

    BROKEN = "broken"
    # The node takes jobs all the same.
    DEGRADED = "degraded"
    # Nothing says whether the node has a GPU.
    UNKNOWN = "unknown"
    STARTING = "starting"
    UPGRADING = "upgrading"
    # Somebody has taken the node out of service.
    OFF = "off"
    HEALTHY = "healthy"


# With any other reason, a node is starting if waiting helps, and broken if it does not.
_HEALTH_BY_REASON = {
    Reason.SOME_GPUS_UNALLOCATABLE: Health.DEGRADED,
    Reason.MIG_CONFIG_FAILED: Health.DEGRADED,
    Reason.OPERAND_DEGRADED: Health.DEGRADED,
    Reason.HOST_FAULT: Health.DEGRADED,
    Reason.NOT_DISCOVERED: Health.UNKNOWN,
    Reason.UPGRADE_IN_PROGRESS: Health.UPGRADING,
    Reason.NODE_CORDONED: Health.OFF,
    Reason.DISABLED_BY_LABEL: Health.OFF,
    Reason.UNDER_MAINTENANCE: Health.OFF,
    Reason.SLURM_DRAINED: Health.OFF,
}


def health_of(condition: Condition | None) -> Health:
    if condition is None:
        return Health.HEALTHY
    return _HEALTH_BY_REASON.get(condition.reason, Health.STARTING if condition.is_retryable else Health.BROKEN)


def link_position(condition: Condition) -> int:
    return list(Link).index(Link(condition.subject))
