"""A step as Ansible shows a difference: the object before and after, without its secrets."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import yaml

from .._common.data import Json, checksum, dig, merged
from .._common.secrets import redact_pair
from .._k8s.kinds import CRD, NODE, POD
from .._k8s.names import VAULT_MARKS
from .._k8s.objects import Manifest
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
    before, after = redact_pair(_shown(step.before), _shown(step.after), secrets)
    return Diff(_text(before), _text(after), str(step.key), str(step.key))


def _shown(obj: Manifest | None) -> Json | None:
    if obj is None:
        return None
    if obj["kind"] in (NODE.name, POD.name):
        cordon = {"spec": {"unschedulable": True}} if dig(obj, "spec", "unschedulable") else {}
        return {"metadata": without_server_fields(obj)["metadata"], **cordon}
    if obj["kind"] == CRD.name:
        # The schema runs to thousands of lines.
        versions = [merged(one, {"schema": f"checksum {checksum(one['schema'])}"}) for one in obj["spec"]["versions"]]
        return merged(without_server_fields(obj), {"spec": {"versions": versions}})
    # A short secret could be guessed from its checksum.
    return without_server_fields(obj).with_metadata(annotations={VAULT_MARKS: None})


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_multi_representer(dict, yaml.SafeDumper.represent_dict)
_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def _text(obj: Json | None) -> str:
    return "" if obj is None else yaml.dump(obj, Dumper=_Dumper, allow_unicode=True, width=1000)
