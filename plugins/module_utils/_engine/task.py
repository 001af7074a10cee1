"""This module defines a task, which is the code behind one module, and the base class of its result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any

from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import FleetError
from .conditions import Condition, conditions_of

# This is the summary of a task that has nothing else to tell.
NOTHING_TO_CHANGE = "nothing to change"


@dataclass(kw_only=True)
class TaskResult:
    """Each task's result extends this class. A field that is None is left out of what Ansible gets."""

    changed: bool = False
    # A task that has a message has failed.
    msg: str | None = None
    warnings: list[str] = field(default_factory=list)
    conditions: list[Condition] | None = None

    @classmethod
    def from_error(cls, error: FleetError) -> TaskResult:
        return TaskResult(msg=str(error), conditions=conditions_of(error))

    @property
    def has_failed(self) -> bool:
        return self.msg is not None

    def as_dict(self) -> Json:
        result = {name: value for name, value in _fields_as_json(self).items() if value is not None}
        return {**result, "failed": True} if self.has_failed else result


# A task takes its module's parameters, and turns them into its options before it does anything else.
Task = Callable[[Mapping[str, Any], TaskContext], TaskResult]


def _fields_as_json(instance: Any) -> Json:
    return {part.name: _as_json(getattr(instance, part.name)) for part in fields(instance)}


def _as_json(value: Any) -> Any:
    if hasattr(value, "as_dict"):
        return value.as_dict()
    if is_dataclass(value):
        return _fields_as_json(value)
    if isinstance(value, Mapping):
        return {_as_json(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return value.value if isinstance(value, Enum) else value
