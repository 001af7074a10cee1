"""This module renders steps for Ansible's --diff: the object before and after, with its secrets redacted."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import yaml

from .._common.context import TaskContext
from .._common.data import Json, checksum, merge_patch, merged
from .._common.secrets import redact_pair
from .._common.text import pluralize, truncate_list, wrap_line
from .._k8s.kinds import CRD, NODE, POD, Kind
from .._k8s.names import VAULT_MARKS_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.views import Node
from .compare import without_server_fields
from .plan import Step

# A fleet has thousands of these. Only so many different changes of each kind are shown.
_MAX_EXAMPLES = {NODE: 3, POD: 3}


@dataclass(frozen=True)
class Diff:
    """Ansible's --diff output compares `before` with `after`, and prints `prepared` as it is."""

    before: str = ""
    after: str = ""
    before_header: str = ""
    after_header: str = ""
    prepared: str = ""


def diffs_of(steps: Sequence[Step], context: TaskContext) -> list[Diff]:
    """Unless the run is verbose, an object that comes or goes is one line, and equal changes are shown once."""
    if context.is_verbose:
        return [_whole_diff(step, context.secrets) for step in steps]
    groups: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        groups[_kind_of_change(step) if step.key.kind in _MAX_EXAMPLES else step.key].append(step)

    diffs, lines = [], []
    examples: Counter[Kind] = Counter()
    left_out: dict[Kind, list[Step]] = defaultdict(list)
    for group in groups.values():
        first, kind = group[0], group[0].key.kind
        if first.action != "update":
            lines.append(f"{'+' if first.after else '-'} {first.action} {_title(group)}")
        elif kind in _MAX_EXAMPLES and examples[kind] == _MAX_EXAMPLES[kind]:
            left_out[kind] += group
        else:
            examples[kind] += 1
            others = f", and {len(group) - 1} more in the same way" if len(group) > 1 else ""
            diffs.append(replace(_whole_diff(first, context.secrets), after_header=f"{first.key}{others}"))
    lines += [f"~ update {_title(group)}" for group in left_out.values()]
    if lines:
        lines.append("Add -v to see these objects whole.")
        diffs.append(Diff(prepared="".join(f"{part}\n" for line in lines for part in wrap_line(line))))
    return diffs


def _kind_of_change(step: Step) -> tuple[Kind, str, str]:
    patch = merge_patch(step.before, step.after) if step.before and step.after else {}
    return step.key.kind, step.action, json.dumps(patch, sort_keys=True)


def _title(steps: Sequence[Step]) -> str:
    if len(steps) == 1:
        return str(steps[0].key)
    names = [step.key.qualified_name for step in steps]
    return f"{pluralize(len(steps), steps[0].key.kind.name)}: {truncate_list(names)}"


def _whole_diff(step: Step, secrets: Set[str]) -> Diff:
    before, after = redact_pair(_fields_to_show(step.before), _fields_to_show(step.after), secrets)
    return Diff(_to_yaml(before), _to_yaml(after), str(step.key), str(step.key))


def _fields_to_show(obj: Manifest | None) -> Json | None:
    if obj is None:
        return None
    content = without_server_fields(obj)
    if obj["kind"] in (NODE.name, POD.name):
        # We change only the metadata of nodes and pods, and a node's cordon.
        fields = {"metadata": content["metadata"]}
        if Node(obj).is_cordoned:
            fields["spec"] = {"unschedulable": True}
        return fields
    if obj["kind"] == CRD.name:
        # A schema runs to thousands of lines, so only its checksum is shown.
        versions = [
            merged(version, {"schema": f"checksum {checksum(version['schema'])}"})
            for version in obj["spec"]["versions"]
        ]
        return merged(content, {"spec": {"versions": versions}})
    # The vault marks are left out, since a short secret could be guessed from its checksum.
    return content.with_metadata(annotations={VAULT_MARKS_ANNOTATION: None})


class _Dumper(yaml.SafeDumper):
    """This dumper writes no YAML aliases, accepts our subclasses of dict, and writes multi-line text as a block."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_multi_representer(dict, yaml.SafeDumper.represent_dict)
_Dumper.add_representer(str, _represent_text)


def _to_yaml(obj: Json | None) -> str:
    return "" if obj is None else yaml.dump(obj, Dumper=_Dumper, allow_unicode=True, width=1000)
