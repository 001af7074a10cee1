"""This module defines Condition, the one type for every wait, blocker, failure and diagnosis.

Code and tests read a condition's reason. Its message and remediation are only for people.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from .._common.data import Json
from .._common.errors import AccessDenied, ApiError, ClientSetupError, FleetError
from .._common.text import truncate_list
from .reasons import Reason as Reason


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
