"""This module holds the types at a task's two edges: the options that come in, and the result that goes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any, Self

from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import FleetError
from .._k8s.options import ConnectionOptions
from .conditions import Condition, conditions_of


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Each task's options extend this class, and its `from_params` checks and converts them."""

    connection: ConnectionOptions

    @classmethod
    def _build(cls, params: Mapping[str, Any], **converted: Any) -> Self:
        """Take each field from `converted`, or else from the module's parameter. None leaves a field's default."""
        values = {option.name: converted.get(option.name, params.get(option.name)) for option in fields(cls)}
        values["connection"] = ConnectionOptions.from_params(params)
        return cls(**{name: value for name, value in values.items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class WaitingOptions(ClusterOptions):
    wait: bool
    wait_timeout: int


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
