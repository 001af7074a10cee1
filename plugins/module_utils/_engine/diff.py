"""This module renders a step for Ansible's --diff: the object before and after, with its secrets redacted."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import yaml

from .._common.data import Json, checksum, merged
from .._common.secrets import redact_pair
from .._k8s.kinds import CRD, NODE, POD
from .._k8s.names import VAULT_MARKS_ANNOTATION
from .._k8s.objects import Manifest
from .._k8s.views import Node
from .compare import without_server_fields
from .plan import Step


@dataclass(frozen=True)
class Diff:
    """Ansible's --diff output takes these four fields."""

    before: str
    after: str
    before_header: str
    after_header: str


def diff_of(step: Step, secrets: Set[str]) -> Diff:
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
