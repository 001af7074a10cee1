"""This module sorts the unknown top-level keys of a user's values: Helm ignores them all, but some hide settings."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import Any

from .._api.problems import Problem, ProblemReason
from .._common.data import walk_values
from .._common.text import MAX_LISTED
from .chart import HELM_HEADINGS, from_values, umbrella_key
from .chart_keys import CHART_NAME, find_values, is_top_level_key, resembles_values, sections
from .parse import SpecInput
from .releases import names_file, refers_to_values
from .switches import switches_operand_off
from .yaml_file import Document, format_location

# A file with more is probably meant for another chart.
_MAX_FOREIGN_KEYS = 5


def from_users_values(document: Document, source: str, *, names_chart: bool = False) -> SpecInput:
    """Convert values as `from_values` does, after dropping foreign keys and finding values that would be lost.

    `names_chart` says that a wrapper gives these values to the chart, so they are the right ones whatever they hold.
    """
    umbrella = umbrella_key(document.data)
    values = document.at(umbrella) if umbrella else document
    entries = {key: value for key, value in values.data.items() if key not in HELM_HEADINGS or value}
    known = {key: value for key, value in entries.items() if is_top_level_key(key) or (umbrella and key == "enabled")}
    is_for_this_chart = names_chart or umbrella or any(key in sections() for key in known)
    is_unrecognized = len(entries) > len(known) and not is_for_this_chart

    # A key may exist only to define a YAML anchor, whose content is read where the alias is.
    aliased = {id(value) for value in walk_values(known) if isinstance(value, dict | list)}
    anchors = [key for key, value in entries.items() if key not in known and _is_aliased(value, aliased)]
    hidden = find_hidden_values(values, {*known, *anchors})
    unknown = [key for key in entries if key not in known and key not in anchors and key not in hidden]
    foreign = []
    if len(unknown) <= _MAX_FOREIGN_KEYS and not is_unrecognized:
        foreign = [
            key
            for key in unknown
            if not resembles_values(str(key), entries[key]) and not switches_operand_off((key,), values.at(key))
        ]

    dropped = {*anchors, *hidden, *foreign}
    kept = {key: value for key, value in entries.items() if key not in dropped}
    converted = from_values(
        Document({**document.data, umbrella: kept} if umbrella else kept, document.source_map), source
    )
    warnings = [
        f"{source}, line {values.at(key).line}: {key} is not one of the chart's values, and is ignored, as by Helm."
        for key in foreign
    ]
    return replace(
        converted,
        problems=[*hidden.values(), *_second_umbrella_keys(document, umbrella), *converted.problems],
        warnings=warnings + converted.warnings,
        is_unrecognized=is_unrecognized,
    )


def find_hidden_values(values: Document, known: Container[Any]) -> dict[Any, Problem]:
    """Return a problem for each unknown key that holds the chart's values, or says that they are elsewhere."""
    problems = {}
    for key, value in values.data.items():
        if key in known:
            continue
        entry = Document({key: value}, values.source_map)
        if (location := find_values(entry)) is not None:
            advice = "Give the values at the top level."
            if location == (key,) and "." in str(key) and str(key).partition(".")[0] in sections():
                advice = "Only --set reads dots. Nest the keys, each indented under the one before it."
            message = f"looks like one of the chart's values, but has no effect here. {advice}"
            problems[key] = Problem(
                format_location(location), ProblemReason.UNREAD_VALUES, message, entry.at(*location).line
            )
        elif str(key).startswith("\N{NO-BREAK SPACE}"):
            message = "is indented with no-break spaces, so it is outside its section. Use plain spaces."
            problems[key] = Problem(key.strip(), ProblemReason.UNREAD_VALUES, message, entry.at(key).line)
        elif _points_to_values(entry):
            message = "refers to values that are not read. Put them into this file, at the top level."
            problems[key] = Problem(str(key), ProblemReason.EXTERNAL_VALUES, message, entry.at(key).line)
        if len(problems) > MAX_LISTED:
            break
    return problems


def _points_to_values(entry: Document) -> bool:
    """Return whether an entry is the name of a file, or has a key such as valuesFrom at any depth."""
    if names_file(*entry.data.values()):
        return True
    keys = ((str(location[-1]), node.data) for location, node in entry.walk() if location)
    return any("value" in key.lower() and refers_to_values(key, value) for key, value in keys)


def _is_aliased(value: Any, aliased: set[int]) -> bool:
    """Return whether a collection is used in the values, either whole or through a merge key."""
    if isinstance(value, dict) and value and all(id(item) in aliased for item in value.values()):
        return True
    return id(value) in aliased


def _second_umbrella_keys(document: Document, umbrella: str) -> list[Problem]:
    message = f"holds the chart's values, and so does {umbrella}. Keep one."
    return [
        Problem(key, ProblemReason.UNREAD_VALUES, message, document.at(key).line)
        for key, value in document.data.items()
        if umbrella and key != umbrella and value and CHART_NAME.fullmatch(str(key))
    ]
