"""This module describes a problem of a host as data, so that no caller has to parse a message.

Hosts have a Condition of their own, apart from the one in `_engine`, because host code runs on Python 3.9 and imports
nothing outside `_host`. The fields that both have, `explanation` and `as_dict` are named alike.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, TypedDict


class Reason(Enum):
    """A reason names the kind of problem. gpu_facts returns and documents these values."""

    #: nouveau or nova holds the GPUs.
    #: Waiting does not help. Run the `driver` role, or blacklist it and reboot.
    CONFLICTING_DRIVER = "ConflictingDriver"
    #: NVML does not work: the driver is missing, not loaded, hung, or of another version than its library.
    #: Waiting does not help. Follow the message.
    NVML_UNAVAILABLE = "NvmlUnavailable"
    #: A GPU is on the PCI bus, and NVML does not list it.
    #: Waiting does not help. Read `dmesg`.
    GPU_MISSING = "GpuMissing"
    #: A GPU no longer answers on the PCI bus.
    #: Waiting does not help. Reboot, and have the hardware checked if it happens again.
    GPU_OFF_BUS = "GpuOffBus"
    #: NVML has lost a GPU, or hangs on it.
    #: Waiting does not help. Look for its Xid in `dmesg`.
    GPU_UNUSABLE = "GpuUnusable"
    #: A GPU could not remap a faulty row of its memory.
    #: Waiting does not help. Have the vendor's field diagnostics run.
    ROW_REMAP_FAILED = "RowRemapFailed"
    #: Rows wait to be remapped. NVIDIA allows new work until then.
    #: Waiting does not help. Reset the GPU at the next maintenance.
    ROW_REMAP_PENDING = "RowRemapPending"
    #: NVML asks for a recovery action, such as a reset or a reboot.
    #: Waiting does not help. Take the action that the message names.
    RECOVERY_ACTION_REQUIRED = "RecoveryActionRequired"
    #: The kernel's log has an Xid that still calls for a reset, a reboot or a person.
    #: Waiting does not help. Take the action that the message names.
    XID = "Xid"
    #: A GPU has not joined the NVLink fabric, so CUDA fails with error 802.
    #: Waiting may help. If it stays, read Fabric Manager's log.
    FABRIC_NOT_READY = "FabricNotReady"
    #: A GPU reports its fabric as not healthy.
    #: Waiting does not help. Read Fabric Manager's log.
    FABRIC_UNHEALTHY = "FabricUnhealthy"
    #: A device's product data cannot be read, so NVSwitches may have been missed.
    #: Waiting does not help. Run as root.
    NVSWITCH_DETECTION_FAILED = "NvswitchDetectionFailed"
    #: Some GPUs need the open kernel modules, and others the proprietary ones.
    #: Waiting does not help. Move one kind to another host.
    INCOMPATIBLE_GPUS = "IncompatibleGpus"


class ReadinessReason(Enum):
    """These reasons come from the readiness checks of the roles and the agent, and never from gpu_facts."""

    #: A kernel module of the driver is not loaded.
    #: Waiting does not help. Run the `driver` role.
    MODULE_NOT_LOADED = "ModuleNotLoaded"
    #: A daemon such as Fabric Manager or slurmd does not run.
    #: Waiting may help. Read its journal.
    UNIT_NOT_ACTIVE = "UnitNotActive"
    #: The hardware needs Fabric Manager, and it is not installed.
    #: Waiting does not help. Run the `driver` role.
    FABRIC_MANAGER_MISSING = "FabricManagerMissing"
    #: Fabric Manager has another version than the driver.
    #: Waiting does not help. Run the `driver` role.
    FABRIC_MANAGER_MISMATCH = "FabricManagerMismatch"
    #: `cuInit` fails.
    #: Waiting may help. Read CUDA's error in the message.
    CUDA_FAILED = "CudaFailed"
    #: The sentinel file does not say `Ready`.
    #: Waiting helps. If it stays, read `journalctl -u gpufleet-sentinel`.
    SENTINEL_NOT_READY = "SentinelNotReady"
    #: A container runtime does not come back after its restart.
    #: Waiting may help. Read its journal.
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
