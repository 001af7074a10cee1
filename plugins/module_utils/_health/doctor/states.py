"""This module defines how the doctor classifies a condition: by the link that is broken, and the node's state."""

from __future__ import annotations

from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

from ..._engine.conditions import Condition, Reason
from ..._k8s.kinds import Key


class Link(StrEnum):
    """A node needs each of these, in this order, to serve GPUs. The subject of a doctor's condition is its link."""

    NODE = "node"
    GPU = "gpu"
    DISCOVERY = "discovery"
    LABELS = "labels"
    TAINTS = "taints"
    IMAGE = "image"
    DRIVER = "driver"
    SENTINEL = "sentinel"
    TOOLKIT = "toolkit"
    MIG = "mig"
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
    Reason.GPU_FAULT: Health.DEGRADED,
    Reason.GPU_WARNING: Health.DEGRADED,
    Reason.HOST_FAULT: Health.DEGRADED,
    Reason.NODE_CORDONED: Health.OFF,
    Reason.DISABLED_BY_LABEL: Health.OFF,
    Reason.UNDER_MAINTENANCE: Health.OFF,
    Reason.SLURM_DRAINED: Health.OFF,
}
_MIG_REASONS = (Reason.MIG_CONFIG_FAILED, Reason.MIG_CONFIG_PENDING)
# With these reasons, a node is known to have a GPU although its discovery has failed.
_REASONS_OF_GPU_NODES = (Reason.GPU_NOT_DETECTED, Reason.OS_UNKNOWN)
# These causes have a link of their own, whichever operand they stop.
_OWN_LINKS = {
    Reason.IMAGE_PULL_FAILED: Link.IMAGE,
    Reason.UNTOLERATED_TAINT: Link.TAINTS,
    Reason.NODE_NOT_READY: Link.NODE,
}
_POSITIONS = {link: position for position, link in enumerate(Link)}


def _health_of(condition: Condition) -> Health:
    link, reason = condition.subject, condition.reason
    if condition.is_hold:
        return Health.OFF
    if link == Link.OPERANDS or (link == Link.ALLOCATABLE and reason in _MIG_REASONS):
        return Health.DEGRADED
    if link == Link.DISCOVERY and reason not in _REASONS_OF_GPU_NODES:
        return Health.UNKNOWN
    if reason == Reason.UPGRADE_IN_PROGRESS and condition.is_retryable:
        return Health.UPGRADING
    return _HEALTH_BY_REASON.get(reason, Health.STARTING if condition.is_retryable else Health.BROKEN)


class Diagnosis(NamedTuple):
    """A diagnosis is a condition whose subject is a link, together with the operand that it is about, if any."""

    condition: Condition
    operand: str = ""
    daemon_set: Key | None = None
    # This is NVIDIA's action for the fault of a GPU.
    action: str = ""
    # A GPU's fault alone leaves a node degraded. With this, the node takes no jobs either.
    is_down: bool = False

    @classmethod
    def at(cls, link: Link, condition: Condition) -> Diagnosis:
        return cls(condition.about(link))

    @property
    def link(self) -> Link:
        return Link(self.condition.subject)

    @property
    def health(self) -> Health:
        return Health.BROKEN if self.is_down else _health_of(self.condition)

    def as_condition(self) -> Condition:
        """Return the condition with a message that names the operand."""
        return self.condition.with_prefix(f"{self.operand}:") if self.operand else self.condition

    def changed(self, **fields: Any) -> Diagnosis:
        """Return the diagnosis with these fields of its condition replaced."""
        return self._replace(condition=replace(self.condition, **fields))

    def at_own_link(self) -> Diagnosis:
        return self.changed(subject=_OWN_LINKS.get(self.condition.reason, self.link).value)

    def explained_by(self, link: Link, reason: Reason, message: str, remediation: str) -> Diagnosis:
        """Return the diagnosis of a cause, which keeps this one as its evidence."""
        message = f"{message} It shows in {self.as_condition().message}"
        return self.changed(subject=link.value, reason=reason, message=message, remediation=remediation)._replace(
            operand=""
        )


def link_position(diagnosis: Diagnosis) -> int:
    return _POSITIONS[diagnosis.link]
