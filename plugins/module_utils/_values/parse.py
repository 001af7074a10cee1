"""This module validates raw input, and returns a typed spec or reports all of its problems at once."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from .._api.base import Section
from .._api.cluster_policy import ClusterPolicySpec
from .._api.crd import field_paths, schema_of
from .._api.gpu_cluster import GpuClusterSpec
from .._api.problems import Problem, ProblemReason, SpecValidationError, explain_error
from .._api.scalars import LabelKey, LabelValue, SelectorText
from .._common.data import Json, Path, dig
from .._common.text import MAX_LISTED
from .._k8s.kinds import Kind
from .._k8s.selectors import Selector
from .retired import retirement_note
from .switches import switches_operand_off
from .yaml_file import Document, Location, SourceMap, format_location

SectionT = TypeVar("SectionT", bound=Section)

# This matches ${name} and ${name:=default}, but not the escaped $${name}.
PLACEHOLDER = re.compile(r"(?a)(?<!\$)\$\{(?P<name>[a-zA-Z_]\w{0,99})[^{}]{0,999}\}")
_SERVICE_ACCOUNT = "serviceAccount"
_MAX_SECTIONS_FOR_SUGGESTION = 2
_MAX_KEY_LENGTH = 320
# pydantic appends this to the location of an error in a mapping's key.
_KEY_MARKER = "[key]"
_UNKNOWN_FIELD_ERRORS = ("extra_forbidden", "invalid_key")


@dataclass(frozen=True)
class SpecInput:
    """A SpecInput holds a spec as the user gave it, before validation."""

    # Messages use this name for the file or the option that holds the spec.
    source: str
    data: Json
    name: str = ""
    # These were found while the input was read. `parse` reports them with its own.
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # These are the warnings that concern the values of the NFD subchart. They are also in `warnings`.
    nfd_warnings: list[str] = field(default_factory=list)
    # This maps a path of the spec to its name in the user's file, so that messages use the user's spelling.
    source_paths: Mapping[str, str] = field(default_factory=dict)
    # These are the NVIDIADrivers that the same file defines.
    pools: Sequence[SpecInput] = ()
    # The kind is None if the input does not declare one.
    kind: Kind | None = None
    # If chart values describe a GPUCluster, this holds the values that only a ClusterPolicy has fields for.
    policy_only_values: SpecInput | None = None
    # Only input from a file has line numbers.
    source_map: SourceMap | None = None
    # This is the namespace into which a HelmRelease, an Application or a HelmChart installs.
    namespace: str = ""
    # This is true if Flux would have substituted the ${...} placeholders.
    expects_substitution: bool = False
    # These are the chart's extraObjects.
    extra_objects: Sequence[Document] = ()
    # This is true if the whole file was encrypted with Ansible Vault.
    is_vaulted: bool = False
    # This is true if no key of a file is one of the chart's. Ignoring them all would leave only the defaults.
    is_unrecognized: bool = False
    # This is true for the input of a task, and false for what a cluster holds already.
    is_new: bool = False
    # This is false for values that are only checked, such as those that a GPUCluster has no fields for.
    is_applied: bool = True

    @property
    def contents(self) -> list[Json]:
        """Return all the data of the input, including that of its NVIDIADrivers."""
        contents = [self.data, *(pool.data for pool in self.pools)]
        if self.policy_only_values:
            contents.append(self.policy_only_values.data)
        return contents

    def source_path(self, location: Location) -> str:
        """Format a location in the spec as the user's input spells it, such as `driver.env[0].name`."""
        return format_location(self._source_location(location))

    def problem_at(self, location: Location, reason: ProblemReason, message: str) -> Problem:
        """Return a Problem with the path and the line that a location in the spec has in the user's input."""
        line = self.source_map.at(*self._source_location(location)).line if self.source_map else 0
        return Problem(self.source_path(location) or "spec", reason, message, line)

    def as_warning(self, problem: Problem) -> str:
        """Return the text of a problem that does not stop the run, with the name of the file if it has a line."""
        return f"{self.source}, {problem}" if self.source_map else str(problem)

    def _source_location(self, location: Location) -> Location:
        location = tuple(key for key in location if key != _KEY_MARKER)
        for spec_path, source_path in self.source_paths.items():
            prefix = tuple(spec_path.split("."))
            if location[: len(prefix)] == prefix:
                return (*source_path.split("."), *location[len(prefix) :])
        return location


def parse(
    section: type[SectionT], given: SpecInput, *, strict: bool | None = None, checks_images: bool = True
) -> tuple[SectionT, list[str]]:
    """Return the typed spec and its warnings, or raise SpecError with every problem.

    `strict` is the module option of that name, or None if the module has none. If it is false, unknown fields are
    dropped with a warning. `checks_images` is false for a spec that lacks settings which decide what its images need.
    """
    problems, warnings = list(given.problems), list(given.warnings)
    spec, errors = _validate(section, given.data)

    extra_locations = [error["loc"] for error in errors if error["type"] in _UNKNOWN_FIELD_ERRORS]
    unknown_locations = [location for location in extra_locations if not retirement_note(location)]
    data = Document(given.data, SourceMap())
    switches = [place for place in unknown_locations if given.is_new and switches_operand_off(place, data.at(*place))]
    unknown_locations = [location for location in unknown_locations if location not in switches[:MAX_LISTED]]
    if extra_locations:
        problems += [_unknown_switch_problem(section, given, location) for location in switches[:MAX_LISTED]]
        warnings += _retired_field_warnings(given, extra_locations)
        unknown_fields = _unknown_field_problems(section, given, unknown_locations)
        if strict is False and not given.is_unrecognized:
            warnings += [f"{given.as_warning(problem)} It is ignored." for problem in unknown_fields]
        else:
            problems += unknown_fields
        # pydantic runs a section's own validators only if all its fields are valid, so validate again.
        spec, errors = _validate(section, _without_locations(given.data, extra_locations))

    problem_by_location = {error["loc"]: given.problem_at(error["loc"], *explain_error(error)) for error in errors}
    if given.source_map:
        for location, name in _find_placeholders(given.data):
            if given.expects_substitution or location in problem_by_location:
                message = f"${{{name}}} is a placeholder that was not substituted. Replace it with the value."
                problem_by_location[location] = given.problem_at(location, ProblemReason.PLACEHOLDER, message)
            else:
                # In a field that takes any text, the placeholder may be meant for the operand's own shell.
                message = f"${{{name}}} is not substituted, and is passed on as text."
                warnings.append(given.as_warning(given.problem_at(location, ProblemReason.PLACEHOLDER, message)))
    problems += problem_by_location.values()

    if spec is not None:
        conflicts = spec.find_conflicts()
        problems += [problem for problem in conflicts if checks_images or problem.reason != ProblemReason.IMAGE_TOO_OLD]
        rejected, ignored = _check_config_maps(spec, given)
        # A stored spec stays in force whatever its ConfigMaps hold, so that new nodes still get their operands.
        is_refusable = given.is_new and given.is_applied
        problems += rejected if is_refusable else []
        warnings += [given.as_warning(problem) for problem in (ignored if is_refusable else rejected)]
    if problems or spec is None:
        advice = ""
        if given.is_unrecognized:
            advice = "None of the top-level keys is one of the gpu-operator chart's values, and no release names it."
        elif strict and unknown_locations:
            advice = "To ignore unknown fields, set operands_strict=false (strict in a module)."
        raise SpecValidationError(given.source, problems, advice)
    return spec, warnings


def parse_leniently(section: type[SectionT], data: Json) -> SectionT:
    """Return the valid part of a stored spec, so that a mistake in it cannot block an uninstall.

    A section that is invalid keeps its serviceAccount, which tells whether that ServiceAccount is the user's own.
    """
    while True:
        spec, errors = _validate(section, data)
        if spec is not None:
            return spec
        location = errors[0]["loc"]
        if errors[0]["type"] == "missing":
            location = location[:-1]
        invalid_value = dig(data, *map(str, location))
        if isinstance(invalid_value, dict) and _SERVICE_ACCOUNT in invalid_value and len(invalid_value) > 1:
            data = _without_locations(data, [(*location, key) for key in invalid_value if key != _SERVICE_ACCOUNT])
        else:
            data = _without_locations(data, [location])


def validate_options(**options: tuple[Any, Any]) -> Json:
    """Validate module options, each given as (value, field type), and return their values. Raise SpecError."""
    values, problems = {}, []
    for option, (value, field_type) in options.items():
        try:
            values[option] = value if value in (None, "") else TypeAdapter(field_type).validate_python(value)
        except ValidationError as error:
            problems += [Problem(_place_in(option, detail), *explain_error(detail)) for detail in error.errors()]
    if problems:
        raise SpecValidationError("The task", problems)
    return values


def _place_in(option: str, detail: ErrorDetails) -> str:
    """Name the entry and its key, if the option is a list of mappings."""
    match detail["loc"]:
        case (int(index), str(key), *_) if key.isidentifier() and key not in ("int", "str"):
            return f"{option}[{index}].{key}"
    return option


def parse_node_selector(given: Any) -> Selector:
    """Parse the node_selector option, which is a label selector in kubectl's syntax or a mapping of labels."""
    if isinstance(given, str):
        text = validate_options(node_selector=(given, SelectorText))["node_selector"]
        return Selector.parse(text)
    labels = validate_options(node_selector=(given, dict[LabelKey, LabelValue]))["node_selector"]
    return Selector.of({"matchLabels": labels})


def _validate(section: type[SectionT], data: Json) -> tuple[SectionT | None, list[ErrorDetails]]:
    try:
        return section.model_validate(data), []
    except ValidationError as error:
        return None, error.errors(include_input=False, include_url=False)


def _check_config_maps(spec: Section, given: SpecInput) -> tuple[list[Problem], list[Problem]]:
    """Return what the operands would reject in the ConfigMaps that the spec creates, and what they would ignore."""
    policy = spec.as_policy() if isinstance(spec, GpuClusterSpec) else spec
    rejected: list[Problem] = []
    ignored: list[Problem] = []
    if isinstance(policy, ClusterPolicySpec) and policy.defined_config_maps:
        # Ansible compiles what a task imports for each run, and many specs define no ConfigMap.
        from .config_maps.check import check_config_maps

        sets_mig_default = bool(dig(given.data, "migManager", "config", "default"))
        for location, finding in check_config_maps(policy, sets_mig_default=sets_mig_default):
            problem = given.problem_at(location, ProblemReason.INVALID_CONTENT, finding.message)
            (rejected if finding.is_rejected else ignored).append(problem)
    return rejected, ignored


def _find_placeholders(value: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    """Yield the location of each string that has a placeholder, with the name of its first one."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _find_placeholders(item, (*location, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _find_placeholders(item, (*location, index))
    elif isinstance(value, str) and (placeholder := PLACEHOLDER.search(value)):
        yield location, placeholder["name"]


def _without_locations(data: Json, locations: Sequence[Location]) -> Json:
    result = copy.deepcopy(data)
    for location in locations:
        *parent_keys, last_key = (key for key in location if key != _KEY_MARKER)
        parent: Any = result
        for key in parent_keys:
            parent = parent[key]
        if not isinstance(parent, list) and last_key not in parent:
            # pydantic reports a key that is not a string by its printed form.
            last_key = next(key for key in parent if str(key) == last_key)
        del parent[last_key]
    return result


def _retired_field_warnings(given: SpecInput, locations: Sequence[Location]) -> list[str]:
    """Return a warning for each retired field that is set. An empty one never had an effect."""
    warnings = []
    for location in locations:
        note = retirement_note(location)
        if note and Document(given.data, SourceMap()).at(*location).data:
            problem = given.problem_at(location, ProblemReason.UNKNOWN_FIELD, f"is retired and has no effect: {note}.")
            warnings.append(given.as_warning(problem))
    return warnings


def _unknown_field_problems(section: type[Section], given: SpecInput, locations: Sequence[Location]) -> list[Problem]:
    # Finding a suggestion is slow, so only the problems that will be listed get one.
    listed, unlisted = locations[:MAX_LISTED], locations[MAX_LISTED:]
    return [
        *(_unknown_field_with_suggestion(section, given, location) for location in listed),
        *(given.problem_at(location, ProblemReason.UNKNOWN_FIELD, "unknown field.") for location in unlisted),
    ]


def _unknown_switch_problem(section: type[Section], given: SpecInput, location: Location) -> Problem:
    message = (
        "unknown field. It seems meant to switch the driver or the toolkit off, so it is never ignored. "
        "The switch is `enabled: false`, indented under driver or toolkit."
    )
    return replace(_unknown_field_with_suggestion(section, given, location), message=message)


def _unknown_field_with_suggestion(section: type[Section], given: SpecInput, location: Location) -> Problem:
    """Return a problem that suggests a similar name or the field's proper place, or else lists the valid fields."""
    parent_location, name = location[:-1], str(location[-1])
    parent_path = tuple(key for key in parent_location if isinstance(key, str))
    schema_paths = list(field_paths(schema_of(section)))
    siblings = _sibling_fields(given, schema_paths, parent_path)
    proper_path = _same_field_elsewhere(schema_paths, parent_path, name)
    # A name that is valid somewhere else is more likely misplaced than misspelled.
    min_similarity = 0.9 if proper_path else 0.6
    similar_names = get_close_matches(name[:_MAX_KEY_LENGTH].lower(), siblings, n=1, cutoff=min_similarity)

    problem = given.problem_at((*parent_location, name), ProblemReason.UNKNOWN_FIELD, "unknown field.")
    if similar_names:
        return replace(problem, suggestion=given.source_path((*parent_location, siblings[similar_names[0]])))
    if proper_path:
        return replace(problem, suggestion=given.source_path(proper_path))
    return replace(problem, message=f"unknown field. Valid fields: {', '.join(sorted(set(siblings.values())))}.")


def _sibling_fields(given: SpecInput, schema_paths: Sequence[Path], parent_path: Path) -> dict[str, str]:
    """Return the fields that are valid under `parent_path`, keyed by their lower-case name in the user's input."""
    siblings = {}
    for path in schema_paths:
        if path[:-1] == parent_path:
            source_name = given.source_path(path).rpartition(".")[2]
            # A field that the chart keeps elsewhere must not hide the one that really has this name here.
            if source_name == path[-1] or source_name.lower() not in siblings:
                siblings[source_name.lower()] = path[-1]
    if not parent_path:
        # Chart values have top-level keys that the spec lacks.
        for source_path in given.source_paths.values():
            top_level_key = source_path.partition(".")[0]
            siblings[top_level_key.lower()] = top_level_key
    return siblings


def _same_field_elsewhere(schema_paths: Sequence[Path], parent_path: Path, name: str) -> Path | None:
    """Return the shortest valid path that ends in `name`, preferably in the same top-level section."""
    candidates = [path for path in schema_paths if path[-1] == name]
    in_same_section = [path for path in candidates if path[:1] == parent_path[:1]]
    if in_same_section:
        return min(in_same_section, key=len)
    # If many sections have a field of this name, none of them is a useful suggestion.
    if len({path[0] for path in candidates}) > _MAX_SECTIONS_FOR_SUGGESTION:
        return None
    return min(candidates, key=len, default=None)
