"""This module words conditions for people. Nodes with the same cause share a line, and every list is bounded."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._common.text import MAX_LISTED, truncate_lines, truncate_list
from .conditions import Condition, Reason

NOTHING_CHANGED = "Nothing was changed."
_CHANGED = "Changed so far:"
_NEXT_STEP = "Next step"
_WORD = re.compile(r"[^\W_]+(?:[.-][^\W_]+)*")
_UID_OR_TIME = re.compile(r"[0-9a-f-]{36,}|\d{4}-\d\d-\d\dT[\d:.]+Z")


def shared_part(condition: Condition, node: str) -> tuple[Reason, str]:
    """Return what is equal for the same cause on other nodes: all but the names of node and pod, UIDs and times."""
    names = {node, condition.pod.rpartition("/")[2]}
    text = _WORD.sub(lambda word: "" if word[0] in names else word[0], condition.explanation)
    return condition.reason, _UID_OR_TIME.sub("", text)


def merge_by_cause(conditions: Iterable[Condition]) -> list[Condition]:
    """Return one condition for each cause, with all of its nodes. Its details are those of the first node."""
    groups: dict[object, list[Condition]] = defaultdict(list)
    for condition in conditions:
        is_about_one_node = condition.nodes == (condition.subject,)
        groups[shared_part(condition, condition.subject) if is_about_one_node else str(condition)].append(condition)
    return [_merged(sorted(group, key=lambda condition: condition.subject)) for group in groups.values()]


def _merged(group: Sequence[Condition]) -> Condition:
    first = group[0]
    if all(condition.headline == first.headline for condition in group):
        return first
    message = first.message
    other_pods = dict.fromkeys(other.pod for other in group if other.pod and other.pod != first.pod)
    if other_pods and first.pod in message:
        message += f" The same holds for {truncate_list(other_pods)}."
    elif any(other.message != message for other in group):
        message = f"as on {first.subject}: {message}"
    return replace(first, message=message).on_nodes({condition.subject for condition in group})


def describe_conditions(conditions: Iterable[Condition]) -> list[str]:
    return truncate_lines([str(condition) for condition in merge_by_cause(conditions)])


def describe_failure(conditions: Iterable[Condition], changes: Sequence[str], remarks: Sequence[str] = ()) -> str:
    """Return the lines of a failure: each subject with its cause, the remarks, what has changed, and the next steps."""
    causes = merge_by_cause(conditions)
    lines = [*truncate_lines(list(map(_headline, causes))), *map(_on_one_line, remarks)]
    return with_changes("\n".join(lines + _next_steps(causes[:MAX_LISTED])), changes)


def with_changes(failure: str, changes: Sequence[str]) -> str:
    """Return the text of a failure that says what has changed. `changes` came before any that it lists already."""
    lines, listed = failure.split("\n"), [f"  {_on_one_line(change)}" for change in changes]
    if NOTHING_CHANGED in failure and not (listed or _CHANGED in lines):
        return failure
    lines = [line.replace(f" {NOTHING_CHANGED}", "") for line in lines if line != NOTHING_CHANGED]
    if _CHANGED in lines:
        position, added = lines.index(_CHANGED) + 1, [line for line in listed if line not in lines]
    else:
        position = next((index for index, line in enumerate(lines) if line.startswith(_NEXT_STEP)), len(lines))
        added = [_CHANGED, *listed] if listed else [NOTHING_CHANGED]
    return "\n".join([*lines[:position], *added, *lines[position:]])


def _headline(cause: Condition) -> str:
    """Only the mistakes in a user's input are a list of lines."""
    return cause.headline if cause.reason == Reason.INVALID_INPUT else _on_one_line(cause.headline)


def _on_one_line(text: str) -> str:
    """A line break in text from the cluster would let it pass for a line of ours, or of Ansible's."""
    return text.replace("\n", " ")


def _next_steps(causes: Sequence[Condition]) -> list[str]:
    subjects_by_step = defaultdict(list)
    for cause in (cause for cause in causes if cause.remediation):
        subjects_by_step[cause.remediation].append(cause.subject)
    lines = []
    for step, subjects in subjects_by_step.items():
        is_for_some = len(subjects) < len(causes) and all(subjects)
        heading = f"{_NEXT_STEP} for {truncate_list(dict.fromkeys(subjects))}" if is_for_some else _NEXT_STEP
        lines.append(f"{heading}: {_on_one_line(step)}")
    return lines
