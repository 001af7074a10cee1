"""This module defines Condition, the one type for every wait, blocker, failure and diagnosis.

Code and tests read a condition's reason. Its message and remediation are only for people.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Self

from .._common.data import Json
from .._common.errors import AccessDenied, ApiError, ClientSetupError, FleetError
from .._common.text import truncate_list


class Reason(StrEnum):
    """Results and the stored status publish these values, so they never change."""

    # These are about the input, the run and the API server.
    INVALID_INPUT = "InvalidInput"
    INVALID_STORED_SPEC = "InvalidStoredSpec"
    IMMUTABLE_FIELD = "ImmutableField"
    SPEC_REPLACED = "SpecReplaced"
    PLAN_MISMATCH = "PlanMismatch"
    CHANGES_PENDING = "ChangesPending"
    API_ERROR = "ApiError"
    ACCESS_DENIED = "AccessDenied"
    WRITE_CONFLICT = "WriteConflict"
    NEWER_RELEASE = "NewerRelease"
    NOT_LEADER = "NotLeader"
    INTERNAL_ERROR = "InternalError"

    # These are about one object.
    NOT_FOUND = "NotFound"
    ALREADY_EXISTS = "AlreadyExists"
    TERMINATING = "Terminating"
    FINALIZER_PENDING = "FinalizerPending"
    IN_USE = "InUse"
    OWNED_BY_OTHER = "OwnedByOther"
    API_NOT_SERVED = "ApiNotServed"
    CONTROLLER_PENDING = "ControllerPending"
    CONTROLLER_MISSING = "ControllerMissing"

    # These are about the custom resources, and other operators.
    OTHER_POLICY_IN_FORCE = "OtherPolicyInForce"
    POOL_INACTIVE = "PoolInactive"
    CONFLICTING_NODE_SELECTOR = "ConflictingNodeSelector"
    OS_UNSUPPORTED = "OsUnsupported"
    GPUS_IN_USE = "GpusInUse"
    GPU_OPERATOR_RUNNING = "GpuOperatorRunning"
    MANAGED_BY_GPU_OPERATOR = "ManagedByGpuOperator"
    MANAGED_BY_GITOPS = "ManagedByGitOps"
    TAKEOVER_UNSUPPORTED = "TakeoverUnsupported"
    TAKEOVER_WOULD_UPGRADE = "TakeoverWouldUpgrade"
    DOMAIN_NOT_READY = "ComputeDomainNotReady"

    # These are advice on versions. Only the first two can block a node.
    DRIVER_UNSUPPORTED = "DriverUnsupported"
    KERNEL_MODULES_UNSUPPORTED = "KernelModulesUnsupported"
    END_OF_LIFE = "EndOfLife"
    END_OF_LIFE_NEAR = "EndOfLifeNear"
    BELOW_SECURITY_FLOOR = "BelowSecurityFloor"
    KNOWN_ISSUE = "KnownIssue"
    CUDA_DOWNGRADE = "CudaDowngrade"

    # These say why a pod is not ready, or why a node has none.
    POD_PENDING = "PodPending"
    POD_STARTING = "PodStarting"
    POD_TERMINATING = "PodTerminating"
    POD_STUCK = "PodStuck"
    POD_REJECTED = "PodRejected"
    POD_OUTDATED = "PodOutdated"
    POD_CREATION_FAILED = "PodCreationFailed"
    UNSCHEDULABLE = "Unschedulable"
    UNTOLERATED_TAINT = "UntoleratedTaint"
    EXCLUDED_BY_AFFINITY = "ExcludedByAffinity"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    CONTAINER_FAILED = "ContainerFailed"
    OPERAND_PAUSED = "OperandPaused"
    WAITING_FOR_DRIVER = "WaitingForDriver"
    WAITING_FOR_DRIVER_DAEMONS = "WaitingForDriverDaemons"
    WAITING_FOR_TOOLKIT = "WaitingForToolkit"
    WAITING_FOR_RUNTIME_HANDLER = "WaitingForRuntimeHandler"
    WAITING_FOR_DEVICE_PLUGIN = "WaitingForDevicePlugin"
    WAITING_FOR_CLAIM = "WaitingForClaim"

    # These say why a node's upgrade has not started.
    UPGRADE_REQUIRED = "UpgradeRequired"
    UPGRADE_SKIPPED = "UpgradeSkipped"
    UPGRADE_HALTED = "UpgradeHalted"
    MAX_PARALLEL_UPGRADES = "MaxParallelUpgrades"
    MAX_UNAVAILABLE = "MaxUnavailable"
    WAITING_FOR_CANARY = "WaitingForCanary"
    WAITING_FOR_ORDER = "WaitingForOrder"
    LEFT_FOR_NEXT_RUN = "LeftForNextRun"
    DAEMON_SET_OUTDATED = "DaemonSetOutdated"
    ADMISSION_DENIED = "AdmissionDenied"
    WAITING_FOR_FIRST_NODE = "WaitingForFirstNode"
    WAITING_FOR_WAVE = "WaitingForWave"
    SOAKING = "Soaking"
    UPGRADED_NODE_UNHEALTHY = "UpgradedNodeUnhealthy"

    # These hold a node back on purpose, which is no failure.
    OUT_OF_SCOPE = "OutOfScope"
    OUTSIDE_WINDOW = "OutsideWindow"
    FROZEN = "Frozen"
    ROLLOUT_PAUSED = "RolloutPaused"
    ROLLOUT_ABORTED = "RolloutAborted"
    NODE_PASSED_OVER = "NodePassedOver"
    JOB_ALREADY_INTERRUPTED = "JobAlreadyInterrupted"
    JOB_ON_SICK_NODE = "JobOnSickNode"
    JOB_ON_QUARANTINED_NODE = "JobOnQuarantinedNode"
    JOB_NOT_APPROVED = "JobNotApproved"
    NODE_NOT_APPROVED = "NodeNotApproved"

    # These say what holds up a drain.
    WAITING_FOR_JOBS = "WaitingForJobs"
    JOB_NOTIFIED = "JobNotified"
    POD_DISRUPTION_BUDGET = "PodDisruptionBudget"
    EVICTION_REFUSED = "EvictionRefused"
    POD_BOUND_TO_NODE = "PodBoundToNode"
    POD_RETURNED = "PodReturned"
    UNDECLARED_GPU_USE = "UndeclaredGpuUse"
    POD_WITHOUT_CONTROLLER = "PodWithoutController"
    POD_HAS_EMPTY_DIR = "PodHasEmptyDir"
    DO_NOT_DISRUPT = "DoNotDisrupt"

    # These are about an upgrade that has started.
    UPGRADE_IN_PROGRESS = "UpgradeInProgress"
    UPGRADE_FAILED = "UpgradeFailed"
    HEALTH_CHECK_RUNNING = "HealthCheckRunning"
    ROLLED_BACK = "RolledBack"
    UNDER_MAINTENANCE = "UnderMaintenance"
    KERNEL_MODULE_IN_USE = "KernelModuleInUse"

    # These are about a playbook's work on a host.
    HOST_STEP_RUNNING = "HostStepRunning"
    HOST_SYNCING = "HostSyncing"
    WAITING_FOR_HOST = "WaitingForHost"
    HOST_UNREACHABLE = "HostUnreachable"
    HOST_NOT_IN_RUN = "HostNotInRun"
    HOST_REFUSED = "HostRefused"
    OTHER_RUN_ACTIVE = "OtherRunActive"
    SLURM_ERROR = "SlurmError"
    SLURM_DRAINED = "SlurmDrained"
    SLURM_DOWN = "SlurmDown"

    # These are about a node as a whole. The doctor reports most of them.
    NODE_NOT_READY = "NodeNotReady"
    NODE_CORDONED = "NodeCordoned"
    NOT_DISCOVERED = "NotDiscovered"
    GPU_NOT_DETECTED = "GpuNotDetected"
    OS_UNKNOWN = "OsUnknown"
    NO_POLICY = "NoPolicy"
    LABEL_MISSING = "LabelMissing"
    DISABLED_BY_LABEL = "DisabledByLabel"
    BLOCKED_BY_LABEL = "BlockedByLabel"
    DAEMON_SET_MISSING = "DaemonSetMissing"
    MISSING_ON_HOST = "MissingOnHost"
    RUNTIME_HANDLER_MISSING = "RuntimeHandlerMissing"
    DRIVER_DAEMONS_NOT_READY = "DriverDaemonsNotReady"
    NO_DEVICE_PLUGIN = "NoDevicePlugin"
    NO_GPU_ALLOCATABLE = "NoGpuAllocatable"
    SOME_GPUS_UNALLOCATABLE = "SomeGpusUnallocatable"
    GPUS_MISSING = "GpusMissing"
    MIG_CONFIG_PENDING = "MigConfigPending"
    MIG_CONFIG_FAILED = "MigConfigFailed"
    HOST_FAULT = "HostFault"
    HOST_NOT_READY = "HostNotReady"

    # These are about a sick node.
    GPU_WARNING = "GpuWarning"
    GPU_FAULT = "GpuFault"
    HELD_BY_NVSENTINEL = "HeldByNvSentinel"
    QUARANTINED = "Quarantined"
    QUARANTINE_LIMIT_REACHED = "QuarantineLimitReached"


class Progress(Enum):
    """This says whether waiting helps, and so how long a run waits. Results list conditions in this order."""

    # A new spec with such a condition is refused before it is stored. With a stored spec, the run fails.
    REJECTED = auto()
    # The run fails, once it has done everything else.
    FAILED = auto()
    # Pods are starting, or somebody is expected to act. A run with `wait` waits until its timeout.
    WAITING = auto()
    # Kubernetes has yet to catch up with one of our writes. Even a run without `wait` stays for that.
    SETTLING = auto()
    # It may never happen, like the return of a node. A run gives up sooner than its timeout.
    UNCERTAIN = auto()
    # Only a person can help. A run stops waiting when nothing else is left.
    STALLED = auto()
    # Somebody wants it this way, as with a pause. A run reports it, and neither waits nor fails because of it.
    HELD = auto()


@dataclass(frozen=True)
class Condition:
    reason: Reason
    # The subject is an object, an operand or a node. It is empty where a caller will supply it.
    subject: str
    # The message follows the subject and a colon, so it does not repeat the subject.
    message: str
    remediation: str = ""
    progress: Progress = Progress.WAITING
    nodes: tuple[str, ...] = ()
    # A pod is named as namespace/name.
    pod: str = ""
    container: str = ""

    @classmethod
    def waiting(cls, reason: Reason, subject: object, message: str, remediation: str = "") -> Self:
        return cls(reason, str(subject), message, remediation, Progress.WAITING)

    @classmethod
    def settling(cls, reason: Reason, subject: object, message: str, remediation: str = "") -> Self:
        return cls(reason, str(subject), message, remediation, Progress.SETTLING)

    @classmethod
    def uncertain(cls, reason: Reason, subject: object, message: str, remediation: str = "") -> Self:
        return cls(reason, str(subject), message, remediation, Progress.UNCERTAIN)

    @classmethod
    def stalled(cls, reason: Reason, subject: object, message: str, remediation: str = "") -> Self:
        return cls(reason, str(subject), message, remediation, Progress.STALLED)

    @classmethod
    def held(cls, reason: Reason, subject: object, message: str, remediation: str = "") -> Self:
        return cls(reason, str(subject), message, remediation, Progress.HELD)

    @classmethod
    def failed(cls, reason: Reason, subject: object, message: str, remediation: str = "") -> Self:
        return cls(reason, str(subject), message, remediation, Progress.FAILED)

    @classmethod
    def from_error(cls, error: FleetError, subject: object = "") -> Self:
        if not isinstance(error, ApiError) or isinstance(error, ClientSetupError):
            return cls.failed(Reason.INVALID_INPUT, subject, str(error))
        reason = Reason.ACCESS_DENIED if isinstance(error, AccessDenied) else Reason.API_ERROR
        subject = subject or error.subject
        return cls.failed(reason, subject, error.message_about(subject))

    def about(self, subject: object) -> Self:
        return replace(self, subject=str(subject))

    def on_node(self, name: str) -> Self:
        return replace(self, subject=name, nodes=(name,))

    def on_nodes(self, names: Iterable[str]) -> Self:
        nodes = tuple(sorted(names))
        return replace(self, subject=truncate_list(nodes), nodes=nodes)

    def with_progress(self, progress: Progress) -> Self:
        return replace(self, progress=progress)

    def with_prefix(self, prefix: str) -> Self:
        """Return the condition with some context in front of its message."""
        return replace(self, message=f"{prefix} {self.message}")

    @property
    def is_failure(self) -> bool:
        return self.progress in (Progress.REJECTED, Progress.FAILED)

    @property
    def is_hold(self) -> bool:
        return self.progress == Progress.HELD

    @property
    def is_retryable(self) -> bool:
        return self.progress in (Progress.WAITING, Progress.SETTLING, Progress.UNCERTAIN)

    @property
    def headline(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message

    @property
    def explanation(self) -> str:
        """Return the message and the remediation, for use where the subject is known."""
        return f"{self.message} {self.remediation}".strip()

    def __str__(self) -> str:
        return f"{self.headline} {self.remediation}".strip()

    def as_dict(self) -> Json:
        return {
            "subject": self.subject,
            "reason": self.reason.value,
            "message": self.message,
            "remediation": self.remediation,
            "retryable": self.is_retryable,
            "nodes": list(self.nodes),
            "pod": self.pod,
            "container": self.container,
        }


class ConditionError(FleetError):
    """Raising this ends a run at once."""

    def __init__(self, *conditions: Condition) -> None:
        self.conditions = [condition.with_progress(Progress.FAILED) for condition in conditions]
        super().__init__(self._text())

    @classmethod
    def because(cls, reason: Reason, subject: object, message: str, remediation: str = "") -> Self:
        return cls(Condition.failed(reason, subject, message, remediation))

    def _text(self) -> str:
        return "\n".join(map(str, self.conditions))


class RefusedError(ConditionError):
    """A planner raises this instead of planning any write, so its text says that nothing was changed."""

    def _text(self) -> str:
        if len(self.conditions) > 1:
            return f"{super()._text()}\nNothing was changed."
        return f"{self.conditions[0].headline} Nothing was changed. {self.conditions[0].remediation}".strip()


def conditions_of(error: FleetError) -> list[Condition]:
    return error.conditions if isinstance(error, ConditionError) else [Condition.from_error(error)]
