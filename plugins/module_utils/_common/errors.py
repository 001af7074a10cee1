"""This module defines the errors that can be explained to a user. Any other is a bug and keeps its traceback."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .text import pluralize, truncate_lines

UNAUTHORIZED = 401
FORBIDDEN = 403
NOT_FOUND = 404
CONFLICT = 409
GONE = 410
INVALID = 422

KUBERNETES_REQUIREMENT = "'kubernetes>=37.0'"


class FleetError(Exception):
    """The error's text becomes the task's `msg`. It gives the subject, the cause and the next step."""


class SpecError(FleetError):
    """This error lists everything that is wrong with one input."""

    def __init__(self, source: str, problems: Sequence[str], remediation: str = "") -> None:
        count = pluralize(len(problems), "problem")
        self.listed_problems = truncate_lines(problems)
        lines = "".join(f"\n- {problem}" for problem in self.listed_problems)
        super().__init__(f"{source} has {count}. Nothing was changed.{lines}\n{remediation}".rstrip())
        self.problems = list(problems)


class NoKubeconfigError(FleetError):
    """No kubeconfig names a cluster."""


class ApiError(FleetError):
    """The API server refused a request, or could not be reached (`status` 0)."""

    def __init__(self, message: str, status: int = 0, cause: str = "", *, subject: str = "") -> None:
        # The server's text must not start lines of its own in the output.
        message = message.replace("\n", " ")
        super().__init__(f"{subject}: {message}" if subject else message)
        # The subject is the object or the kind that the request was for, where the error is about that.
        self.subject = subject
        self.message = message
        self.status = status
        # The cause is the API server's own message, if it sent one.
        self.cause = cause or str(self)

    def message_about(self, subject: object) -> str:
        """Return the text for a place that names `subject` already."""
        return self.message if self.subject == str(subject) else str(self)


class AccessDenied(ApiError):
    """The credentials are wrong, or lack a permission."""


class ClientSetupError(ApiError):
    """No request could be sent, because of the kubeconfig, a connection option or a missing package."""


def missing_package(name: str, state: str, requirements: str) -> FleetError:
    """Return the error for a Python package that is missing or too old, with the command that installs it."""
    return FleetError(f"The Python package {name} is {state}. Run: {sys.executable} -m pip install {requirements}")
