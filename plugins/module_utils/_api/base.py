"""The base of every spec section."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from .._common.data import Json, merged


class Section(BaseModel):
    """Input is laid over the defaults as Helm does it: maps merge, lists replace. Null and "" mean unset."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)

    # Fields in which "" is a choice of its own.
    keeps_empty: ClassVar[tuple[str, ...]] = ()
    # Checks that the API server makes too, on a `kubectl` edit.
    cel_rules: ClassVar[list[Json]] = []

    @model_validator(mode="before")
    @classmethod
    def _over_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {key: value for key, value in data.items() if is_set(value) or (value == "" and key in cls.keeps_empty)}
        for field in cls.model_fields.values():
            value, default = given.get(field.alias), field.default
            if isinstance(value, dict) and isinstance(default, Section):
                given[field.alias] = default.beneath(value)
            elif isinstance(value, dict):
                given[field.alias] = merged(default if isinstance(default, dict) else {}, _without_nulls(value))
        return given

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """A section never changes. pydantic would copy each default, with all below it, for every use."""
        return self

    def beneath(self, given: Json) -> Json:
        """`given`, with what it leaves out taken from this section."""
        preset = {type(self).model_fields[name].alias: _plain(getattr(self, name)) for name in self.model_fields_set}
        chosen = {key: value for key, value in _without_nulls(given).items() if value != "" or key not in preset}
        return merged({str(key): value for key, value in preset.items()}, chosen)

    def contradictions(self) -> list[str]:
        """What is wrong with a whole spec whose parts are sound, each with its path."""
        return []

    def dump(self) -> Json:
        """The section as it is stored. Reading that back gives an equal section."""
        stored = {}
        for name, field in type(self).model_fields.items():
            value = _plain(getattr(self, name))
            if value is not None and (value not in ("", [], {}) or _plain(field.default)):
                stored[str(field.alias)] = value
        return stored


def is_set(value: Any) -> bool:
    return value is not None and value != ""


def _without_nulls(value: Json) -> Json:
    return merged({}, value)


def _plain(value: Any) -> Any:
    if isinstance(value, Section):
        return value.dump()
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value
