"""Turns raw input into a typed spec, or into every reason why it is not one."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from .._api.base import Section
from .._api.crd import schema_of
from .._api.scalars import LabelKey, LabelValue, SelectorText
from .._common.data import Json, dig
from .._common.errors import SpecError
from .._common.text import MAX_LISTED
from .._k8s.kinds import Kind
from .._k8s.selectors import Selector
from .yaml_file import Document, SourceMap

SectionT = TypeVar("SectionT", bound=Section)
Location = tuple[int | str, ...]

_ACCOUNT = "serviceAccount"
PLACEHOLDER = re.compile(r"(?a)(?<!\$)\$\{([a-zA-Z_]\w{0,99})[^{}]{0,999}\}")
_FEW_SECTIONS = 2
_LONGEST_KEY = 320
_UNKNOWN = ("extra_forbidden", "invalid_key")
_PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "list_type": "must be a list",
    "string_type": "must be text",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "int_type": "must be a whole number",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
}


@dataclass(frozen=True)
class SpecInput:
    """A spec as it was given, before any check."""

    source: str
    data: Json
    name: str = ""
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # What the user's file calls a path of the spec, so that messages use the user's words.
    spellings: Mapping[str, str] = field(default_factory=dict)
    # The NVIDIADrivers that stand beside a ClusterPolicy in its file.
    pools: Sequence[SpecInput] = ()
    # What the file says it is.
    kind: Kind | None = None
    # For a GPUCluster, the chart's values that only a ClusterPolicy has a place for.
    rest: SpecInput | None = None
    # For a file: where each value stands, where it would have the operands run, and whether its tool fills in ${...}.
    places: SourceMap | None = None
    namespace: str = ""
    is_substituted: bool = False
    # The chart's extraObjects.
    objects: Sequence[Document] = ()
    # Whether the whole file came from a vault.
    is_vaulted: bool = False

    @property
    def contents(self) -> list[Json]:
        return [self.data, *(pool.data for pool in self.pools), *([self.rest.data] if self.rest else [])]

    def _in_file(self, location: Location) -> Location:
        location = tuple(part for part in location if part != "[key]")
        for ours, theirs in self.spellings.items():
            if location[: len(prefix := tuple(ours.split(".")))] == prefix:
                return (*theirs.split("."), *location[len(prefix) :])
        return location

    def spelled(self, location: Location) -> str:
        parts = (
            f"[{part}]" if isinstance(part, int) else f".{part[:_LONGEST_KEY]}" for part in self._in_file(location)
        )
        return "".join(parts).removeprefix(".")

    def about(self, location: Location, finding: str) -> str:
        line = self.places.at(*self._in_file(location)).line if self.places else 0
        return f"{f'line {line}: ' * bool(line)}{self.spelled(location) or 'spec'}: {finding}"


def parse(section: type[SectionT], given: SpecInput, *, strict: bool | None = None) -> tuple[SectionT, list[str]]:
    """The typed spec and its warnings. `strict` is that option, if there is one; false drops unknown fields."""
    data, problems, warnings = given.data, list(given.problems), list(given.warnings)
    spec, errors = _validate(section, data)
    unknown = [error for error in errors if error["type"] in _UNKNOWN]
    if unknown:
        # Finding a hint is slow, and only the first mistakes are listed.
        messages = [_unknown_field(section, given, error["loc"]) for error in unknown[:MAX_LISTED]]
        messages += [given.about(error["loc"], "unknown field.") for error in unknown[MAX_LISTED:]]
        if strict is not False:
            problems += messages
        else:
            warnings += [f"{f'{given.source}, ' * bool(given.places)}{message} It is ignored." for message in messages]
        # A section's own checks run only once its fields are sound, so look again.
        spec, errors = _validate(section, _without(data, [error["loc"] for error in unknown]))
    findings = {error["loc"]: f"{_finding(error)}." for error in errors}
    for location, name in _placeholders(data) if given.places else ():
        # In free text it may be meant for the operand's own shell.
        if given.is_substituted or location in findings:
            findings[location] = f"${{{name}}} is a placeholder that nothing has filled in. Write the value itself."
        else:
            warnings.append(
                f"{given.source}, {given.about(location, f'${{{name}}} is not filled in, and stays text.')}"
            )
    problems += [given.about(location, finding) for location, finding in findings.items()]
    problems += spec.contradictions() if spec else []
    if problems or spec is None:
        way = "To ignore unknown fields, set strict: false (operands_strict)."
        raise SpecError(given.source, problems, way if strict and unknown else "")
    return spec, warnings


def parse_leniently(section: type[SectionT], data: Json) -> SectionT:
    """What is sound in a stored spec: a mistake must not block an uninstall, nor hide that an account is the user's."""
    while True:
        spec, errors = _validate(section, data)
        if spec is not None:
            return spec
        location = errors[0]["loc"][:-1] if errors[0]["type"] == "missing" else errors[0]["loc"]
        faulty = dig(data, *map(str, location))
        others = faulty.keys() - {_ACCOUNT} if isinstance(faulty, dict) and _ACCOUNT in faulty else None
        data = _without(data, [(*location, key) for key in others] if others else [location])


def check_options(**options: tuple[Any, Any]) -> Json:
    """Check module options, each given as (value, type), by the rules of the spec's fields."""
    checked, problems = {}, []
    for option, (value, field_type) in options.items():
        try:
            checked[option] = value if value in (None, "") else TypeAdapter(field_type).validate_python(value)
        except ValidationError as error:
            problems += [f"{option}: {_finding(detail)}." for detail in error.errors()]
    if problems:
        raise SpecError("The task", problems)
    return checked


def node_selector(given: Any) -> Selector:
    """From the option of that name: a selector as kubectl takes it, or a mapping of labels."""
    if isinstance(given, str):
        return Selector.parse(check_options(node_selector=(given, SelectorText))["node_selector"])
    return Selector.of(
        {"matchLabels": check_options(node_selector=(given, dict[LabelKey, LabelValue]))["node_selector"]}
    )


def _validate(section: type[SectionT], data: Json) -> tuple[SectionT | None, list[ErrorDetails]]:
    try:
        return section.model_validate(data), []
    except ValidationError as error:
        return None, error.errors(include_input=False, include_url=False)


def _placeholders(value: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str) and (found := PLACEHOLDER.search(value)):
        yield location, found[1]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _placeholders(item, (*location, key))


def _finding(error: ErrorDetails) -> str:
    words = _PLAIN_WORDS.get(error["type"], error["msg"])
    return words.removeprefix("Value error, ").replace("Input should", "must")


def _without(data: Json, locations: list[Location]) -> Json:
    result = copy.deepcopy(data)
    for location in locations:
        *parents, last = (part for part in location if part != "[key]")
        holder: Any = result
        for part in parents:
            holder = holder[part]
        # pydantic reports a key that is not text by its printed form.
        del holder[last if isinstance(holder, list) or last in holder else next(k for k in holder if str(k) == last)]
    return result


def _unknown_field(section: type[Section], given: SpecInput, location: Location) -> str:
    name, parents = str(location[-1]), tuple(part for part in location[:-1] if isinstance(part, str))
    paths = list(_paths(schema_of(section)))
    siblings = {given.spelled(path).rpartition(".")[2].lower(): path[-1] for path in paths if path[:-1] == parents}
    if not parents:
        sections = (theirs.partition(".")[0] for theirs in given.spellings.values())
        siblings |= {section.lower(): section for section in sections}
    elsewhere = sorted((path for path in paths if path[-1] == name), key=lambda p: (p[:1] != parents[:1], len(p)))
    # A name that many sections have points to none of them.
    if len({path[0] for path in elsewhere}) > _FEW_SECTIONS and elsewhere[0][:1] != parents[:1]:
        elsewhere = []
    # A name that is right somewhere else was more likely misplaced than misspelled.
    close = get_close_matches(name[:_LONGEST_KEY].lower(), siblings, 1, 0.9 if elsewhere else 0.6)
    if close:
        hint = f"Did you mean {given.spelled((*location[:-1], siblings[close[0]]))}?"
    elif elsewhere:
        hint = f"Did you mean {given.spelled(elsewhere[0])}?"
    else:
        hint = f"Valid here: {', '.join(sorted(set(siblings.values())))}."
    return given.about((*location[:-1], name), f"unknown field. {hint}")


def _paths(schema: Json, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, child in schema.get("items", schema).get("properties", {}).items():
        yield (*path, name)
        yield from _paths(child, (*path, name))
