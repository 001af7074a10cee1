"""This module holds the base classes of the options that a task makes from its module's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from .._k8s.options import ConnectionOptions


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
