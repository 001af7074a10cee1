"""This module describes what is wrong with a spec as data, so that no caller has to read a message."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from pydantic_core import ErrorDetails

from .._common.errors import FleetError, SpecError

_EXPECTED_TYPE_BY_ERROR = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
}


class ProblemReason(Enum):
    """A reason says why a value, or a whole file, is rejected."""

    UNKNOWN_FIELD = auto()
    REQUIRED = auto()
    WRONG_TYPE = auto()
    INVALID_VALUE = auto()
    INVALID_CONTENT = auto()
    CONFLICT = auto()
    PLACEHOLDER = auto()
    EXTERNAL_VALUES = auto()
    UNREAD_VALUES = auto()
    IMAGE_TOO_OLD = auto()

    UNREADABLE_FILE = auto()
    WRONG_ENCODING = auto()
    CONTROL_CHARACTER = auto()
    SYNTAX_ERROR = auto()
    DUPLICATE_KEY = auto()
    RECURSIVE_ALIAS = auto()
    TOO_MANY_BYTES = auto()
    TOO_MANY_VALUES = auto()
    TOO_DEEP = auto()
    EMPTY_FILE = auto()
    ENCRYPTED = auto()
    NO_RESOURCE = auto()
    SEVERAL_RESOURCES = auto()


@dataclass(frozen=True)
class Problem:
    """A Problem describes one mistake in a spec."""

    # The path is spelled as in the user's input. It is empty if the mistake belongs to no single field.
    path: str
    reason: ProblemReason
    message: str
    # The line is 0 if it is unknown.
    line: int = 0
    # For an unknown field, this is the path that the user probably meant.
    suggestion: str = ""

    def __str__(self) -> str:
        text = f"{self.path}: {self.message}" if self.path else self.message
        if self.suggestion:
            text += f" Did you mean {self.suggestion}?"
        return f"line {self.line}: {text}" if self.line else text


def explain_error(error: ErrorDetails) -> tuple[ProblemReason, str]:
    """Return the reason and the message for one of pydantic's errors."""
    if error["type"] == "missing":
        return ProblemReason.REQUIRED, "is required."
    if error["type"] == "extra_forbidden":
        return ProblemReason.UNKNOWN_FIELD, "is an unknown field."
    if error["type"] == "too_short" and error["ctx"]["min_length"] == 1:
        return ProblemReason.REQUIRED, "must not be empty."
    if error["type"] in _EXPECTED_TYPE_BY_ERROR:
        return ProblemReason.WRONG_TYPE, f"must be {_EXPECTED_TYPE_BY_ERROR[error['type']]}."
    if error["type"] == "value_error":
        # One of our validators raised this ValueError.
        return ProblemReason.INVALID_VALUE, f"{error['ctx']['error']}."
    return ProblemReason.INVALID_VALUE, error["msg"].replace("Input should", "must") + "."


class SpecValidationError(SpecError):
    """This SpecError also holds its problems as data, in `details`."""

    def __init__(self, source: str, details: Sequence[Problem], advice: str = "") -> None:
        super().__init__(source, [str(problem) for problem in details], advice)
        self.details = list(details)


class SourceFileError(FleetError):
    """A file cannot be read as a spec at all. `redacted_message` is shown instead if the file came from a vault."""

    def __init__(self, reason: ProblemReason, message: str, line: int = 0, redacted_message: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.line = line
        self.redacted_message = redacted_message or message
