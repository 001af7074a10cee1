"""This module describes a problem of a host as data, so that no caller has to parse a message.

Hosts have a Condition of their own, apart from the one in `_engine`, because host code runs on Python 3.9 and imports
nothing outside `_host`. The fields that both have, `explanation` and `as_dict` are named alike.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, TypedDict


class Reason(Enum):
    """A reason names the kind of problem. gpu_facts returns and documents these values."""

    CONFLICTING_DRIVER = "ConflictingDriver"
    NVML_UNAVAILABLE = "NvmlUnavailable"
    GPU_MISSING = "GpuMissing"
    GPU_OFF_BUS = "GpuOffBus"
    GPU_UNUSABLE = "GpuUnusable"
    ROW_REMAP_FAILED = "RowRemapFailed"
    ROW_REMAP_PENDING = "RowRemapPending"
    RECOVERY_ACTION_REQUIRED = "RecoveryActionRequired"
    XID = "Xid"
    FABRIC_NOT_READY = "FabricNotReady"
    FABRIC_UNHEALTHY = "FabricUnhealthy"
    NVSWITCH_DETECTION_FAILED = "NvswitchDetectionFailed"
    INCOMPATIBLE_GPUS = "IncompatibleGpus"


class ReadinessReason(Enum):
    """These reasons come from the readiness checks of the roles and the agent, and never from gpu_facts."""

    MODULE_NOT_LOADED = "ModuleNotLoaded"
    UNIT_NOT_ACTIVE = "UnitNotActive"
    FABRIC_MANAGER_MISSING = "FabricManagerMissing"
    FABRIC_MANAGER_MISMATCH = "FabricManagerMismatch"
    CUDA_FAILED = "CudaFailed"
    SENTINEL_NOT_READY = "SentinelNotReady"
    RUNTIME_UNHEALTHY = "RuntimeUnhealthy"


class ConditionFacts(TypedDict):
    subject: str
    reason: str
    message: str
    remediation: str
    retryable: bool


class Condition(NamedTuple):
    """A condition is one problem, with its cause and the next step."""

    reason: Reason | ReadinessReason
    # The message is a whole sentence that names the subject itself.
    message: str
    remediation: str = ""
    # The subject is empty for a problem of the whole host.
    subject: str = ""
    # A retryable problem can go away by itself, so waiting can help.
    retryable: bool = False

    @property
    def explanation(self) -> str:
        """Return the message, followed by the remediation."""
        return f"{self.message} {self.remediation}" if self.remediation else self.message

    def as_dict(self) -> ConditionFacts:
        return {
            "subject": self.subject,
            "reason": self.reason.value,
            "message": self.message,
            "remediation": self.remediation,
            "retryable": self.retryable,
        }
