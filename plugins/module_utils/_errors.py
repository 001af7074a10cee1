"""Failures that can be explained to a user. Anything else is a bug and keeps its traceback."""

from __future__ import annotations

from collections.abc import Sequence

UNAUTHORIZED, FORBIDDEN, NOT_FOUND, CONFLICT, GONE, INVALID = 401, 403, 404, 409, 410, 422


class FleetError(Exception):
    """Its text is the task's `msg`: the subject, the finding and the way forward."""


class SpecError(FleetError):
    """Everything that is wrong with one input."""

    def __init__(self, source: str, problems: Sequence[str], advice: str = "") -> None:
        count = "1 problem" if len(problems) == 1 else f"{len(problems)} problems"
        lines = "".join(f"\n- {problem}" for problem in problems)
        super().__init__(f"{source} has {count}. Nothing was changed.{lines}\n{advice}".rstrip())
        self.problems = list(problems)


class ApiError(FleetError):
    """The API server refused a request, or could not be reached (`status` 0)."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class AccessDenied(ApiError):
    """The credentials are wrong, or lack a permission."""
