"""This module defines the base class of every section of a spec."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from .._common.data import Json, merged
from .problems import Problem


class Section(BaseModel):
    """A section merges its input over its defaults as Helm does: maps merge and lists replace.

    Null and "" both mean that a field is unset. A subclass's docstring becomes its description in the CRD.
    docs/reference/spec.md describes a field by its `description`, which is in the CRD too, and by its `#:` comment,
    which costs a run nothing. A field that holds a section can leave both to that section's docstring.
    """

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True)

    # In these fields, "" is a value and does not mean unset.
    allows_empty: ClassVar[tuple[str, ...]] = ()
    # The API server enforces these rules, so they also apply to edits made with kubectl.
    cel_rules: ClassVar[list[Json]] = []

    @model_validator(mode="before")
    @classmethod
    def _merge_over_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        values = {
            key: value for key, value in data.items() if is_set(value) or (value == "" and key in cls.allows_empty)
        }
        for field in cls.model_fields.values():
            value = values.get(field.alias)
            if not isinstance(value, dict):
                continue
            if isinstance(field.default, Section):
                values[field.alias] = field.default.fill_in_defaults(value)
            else:
                defaults = field.default if isinstance(field.default, dict) else {}
                values[field.alias] = merged(defaults, _without_nulls(value))
        return values

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        """Return the section itself, which is immutable. Otherwise pydantic deep-copies a default on every use."""
        return self

    def fill_in_defaults(self, values: Json) -> Json:
        """Return `values`, with the fields that they leave unset taken from this section."""
        fields = type(self).model_fields
        defaults = {str(fields[name].alias): _to_json(getattr(self, name)) for name in self.model_fields_set}
        overrides = {key: value for key, value in _without_nulls(values).items() if value != "" or key not in defaults}
        return merged(defaults, overrides)

    def find_conflicts(self) -> list[Problem]:
        """Return the problems of a whole spec whose fields are each valid but do not work together."""
        return []

    def dump(self) -> Json:
        """Return the section as it is stored. Parsing the result gives an equal section."""
        stored = {}
        for name, field in type(self).model_fields.items():
            value = _to_json(getattr(self, name))
            if value is None:
                continue
            # An empty value is stored only where it overrides a default that is not empty.
            if value not in ("", [], {}) or _to_json(field.default):
                stored[str(field.alias)] = value
        return stored


def is_set(value: Any) -> bool:
    return value is not None and value != ""


def _without_nulls(value: Json) -> Json:
    return merged({}, value)


def _to_json(value: Any) -> Any:
    if isinstance(value, Section):
        return value.dump()
    if isinstance(value, list):
        return [_to_json(item) for item in value]
    return value
