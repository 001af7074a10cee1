"""This module reads an operand's configuration as the operand's Go program does, and describes what is wrong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from ..._api.problems import SourceFileError, explain_error
from ..yaml_file import Location, format_location, load_first_document


class Finding(NamedTuple):
    """A Finding is a mistake in one file. The program either stops at it, or carries on without a word."""

    message: str
    is_rejected: bool = True

    @classmethod
    def ignored(cls, location: Location, message: str) -> Finding:
        return cls(f"{format_location(location)} {message}", is_rejected=False)


# YAML is converted to JSON first, which writes 2.0 as 2.
GoInt = Annotated[int, BeforeValidator(lambda value: int(value) if type(value) is float and value % 1 == 0 else value)]


class GoStruct(BaseModel):
    """Go's JSON decoder converts no types, skips nulls and unknown keys, and matches keys in any case."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True, extra="allow", defer_build=True)

    # A type with a decoder of its own looks its keys up exactly.
    has_exact_keys: ClassVar[bool] = False
    # In these fields, null is a value and does not mean unset.
    keeps_null: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _match_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        aliases = {str(field.alias).lower(): field.alias for field in cls.model_fields.values()}
        return {
            str(key) if cls.has_exact_keys else aliases.get(str(key).lower(), str(key)): value
            for key, value in data.items()
            if value is not None or key in cls.keeps_null
        }


ModelT = TypeVar("ModelT", bound=BaseModel)


def decode(model: type[ModelT], text: str) -> tuple[ModelT | None, list[Finding]]:
    """Return the configuration in `text` with what its reader ignores, or None with what its reader rejects."""
    try:
        data, repeated_keys = load_first_document(text)
    except SourceFileError as error:
        return None, [Finding(error.redacted_message)]
    try:
        config = model.model_validate({} if data is None else data)
    except ValidationError as error:
        details = error.errors(include_input=False, include_url=False)
        return None, [Finding(f"{format_location(item['loc'])} {explain_error(item)[1]}".lstrip()) for item in details]
    findings = [Finding.ignored((key,), "is repeated, and only the last one counts.") for key in repeated_keys]
    return config, [*findings, *_unknown_keys(config)]


def _unknown_keys(value: Any, location: Location = ()) -> Iterator[Finding]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_keys(item, (*location, index))
    elif isinstance(value, GoStruct):
        aliases = {name: str(field.alias) for name, field in type(value).model_fields.items()}
        for key in value.model_extra or ():
            yield Finding.ignored((*location, key), f"is unknown and is ignored. Valid: {', '.join(aliases.values())}.")
        for name, alias in aliases.items():
            yield from _unknown_keys(getattr(value, name), (*location, alias))
