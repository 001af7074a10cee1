"""What the doctor says of one node."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from ..._fleet.pod_conditions import Trouble


class Link(StrEnum):
    """The chain, in its order."""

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
    HOST = "host"
    OPERANDS = "operands"


class Health(StrEnum):
    """The most urgent comes first."""

    BROKEN = "broken"
    # It takes jobs all the same.
    DEGRADED = "degraded"
    # Nothing says whether it has a GPU.
    UNKNOWN = "unknown"
    STARTING = "starting"
    UPGRADING = "upgrading"
    # Somebody has taken it out of service.
    OFF = "off"
    HEALTHY = "healthy"


class Finding(NamedTuple):
    health: Health
    link: Link
    cause: str
    step: str
    # The namespace and the name of the pod that it is about.
    pod: str = ""

    @classmethod
    def of(cls, health: Health, link: Link, trouble: Trouble) -> Finding:
        return cls(health, link, trouble.cause, trouble.step)
