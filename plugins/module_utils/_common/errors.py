"""Failures that can be explained to a user. Anything else is a bug and keeps its traceback."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .text import truncate_lines

UNAUTHORIZED, FORBIDDEN, NOT_FOUND, CONFLICT, GONE, INVALID = 401, 403, 404, 409, 410, 422


KUBERNETES_REQUIREMENT = "'kubernetes>=37.0'"


class FleetError(Exception):
    """Its text is the task's `msg`: the subject, the finding and the way forward."""


class SpecError(FleetError):
    """Everything that is wrong with one input."""

    def __init__(self, source: str, problems: Sequence[str], advice: str = "") -> None:
        count = "1 problem" if len(problems) == 1 else f"{len(problems)} problems"
        self.shown = truncate_lines(problems)
        lines = "".join(f"\n- {problem}" for problem in self.shown)
        super().__init__(f"{source} has {count}. Nothing was changed.{lines}\n{advice}".rstrip())
        self.problems = list(problems)


class ApiError(FleetError):
    """The API server refused a request, or could not be reached (`status` 0)."""

    def __init__(self, message: str, status: int = 0, cause: str = "") -> None:
        super().__init__(message)
        self.status = status
        # The server's own words, where it gave any.
        self.cause = cause or message.rstrip(".")


class AccessDenied(ApiError):
    """The credentials are wrong, or lack a permission."""


def missing_package(name: str, state: str, requirements: str) -> FleetError:
    return FleetError(f"The Python package {name} is {state}. Run: {sys.executable} -m pip install {requirements}")
