"""This module describes a problem of a host as data, so that no caller has to parse a message."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from .base import Json


class Reason(Enum):
    """A reason names the kind of problem. gpu_facts returns and documents these values."""

    CONFLICTING_DRIVER = "ConflictingDriver"
    NVML_UNAVAILABLE = "NvmlUnavailable"
    GPU_MISSING = "GpuMissing"
    GPU_UNUSABLE = "GpuUnusable"
    ROW_REMAP_FAILED = "RowRemapFailed"
    ROW_REMAP_PENDING = "RowRemapPending"
    RECOVERY_ACTION_REQUIRED = "RecoveryActionRequired"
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
    def text(self) -> str:
        return f"{self.message} {self.remediation}" if self.remediation else self.message

    def as_fact(self) -> Json:
        return {
            "subject": self.subject,
            "reason": self.reason.value,
            "message": self.message,
            "remediation": self.remediation,
            "retryable": self.retryable,
        }


def nvml_condition(facts: Json) -> Condition | None:
    """Return why NVML does not work, or why the driver's parts do not fit together."""
    driver, state = facts["driver"], facts["nvml"]["state"]
    if driver["mismatch"] or state == "mismatch":
        parts = {"loaded": "the loaded module", "on_disk": "the module on disk", "library": "the library"}
        versions = ", ".join(f"{part} is {driver[key] or 'unknown'}" for key, part in parts.items())
        message = f"The driver's parts differ: {versions}."
        if driver["on_disk"] and driver["library"] in (None, driver["on_disk"]):
            remediation = "Reload the module, or reboot."
        else:
            remediation = "Install one version of the whole driver."
    elif state == "ok":
        return None
    elif state == "no_library" and driver["loaded"]:
        message = "The kernel module is loaded, but the host has no NVML library, as is usual under a driver container."
        remediation = ""
    elif state == "no_library":
        message, remediation = "No driver is installed.", "The driver role installs one."
    elif state == "no_driver":
        message = "The kernel module is not loaded."
        remediation = "Read dmesg for the cause." if driver["on_disk"] else "Build it for the running kernel."
    else:
        message, remediation = f"NVML does not work: {facts['nvml']['error']}.", "Read dmesg for the cause."
    return Condition(Reason.NVML_UNAVAILABLE, message, remediation)
