"""Kubernetes' label selectors, from their text or their object form."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from .._common.data import Json, dig

_KEY, _VALUE = r"[\w./-]+", r"[\w.-]*"
_PRESENCE = re.compile(rf"(?a)(!?)\s*({_KEY})")
_EQUALITY = re.compile(rf"(?a)({_KEY})\s*(==?|!=)\s*({_VALUE})")
_SET = re.compile(rf"(?a)({_KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\)")


class Requirement(NamedTuple):
    key: str
    # None stands for any value.
    values: tuple[str, ...] | None
    is_negated: bool = False

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.is_negated


class Selector(NamedTuple):
    """With no requirement, it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Selector:
        """As `kubectl -l` takes it. Raises ValueError."""
        parts = re.split(r",(?![^()]*\))", text) if text.strip() else []
        return cls(tuple(_requirement(part.strip()) for part in parts))

    @classmethod
    def of(cls, selector: Json) -> Selector:
        """From `matchLabels` and `matchExpressions`."""
        exact = [Requirement(key, (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
        sets = [
            Requirement(one["key"], tuple(one.get("values", ())) or None, one["operator"] in ("NotIn", "DoesNotExist"))
            for one in selector.get("matchExpressions") or []
        ]
        return cls((*exact, *sets))

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self.requirements)


def _requirement(text: str) -> Requirement:
    if found := _PRESENCE.fullmatch(text):
        return Requirement(found[2], None, bool(found[1]))
    if found := _EQUALITY.fullmatch(text) or _SET.fullmatch(text):
        return Requirement(found[1], tuple(map(str.strip, found[3].split(","))), found[2] in ("!=", "notin"))
    raise ValueError(f"{text!r} is not a label selector such as app=trainer, tier!=web or team in (a,b)")


def matches_affinity(affinity: Json | None, node: Json) -> bool:
    """Whether a pod with this affinity may run on the node."""
    required = dig(affinity, "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    if not required:
        return True
    labels, fields = node["metadata"].get("labels", {}), {"metadata.name": node["metadata"]["name"]}
    terms = [
        [
            _meets(one, values)
            for part, values in (("matchExpressions", labels), ("matchFields", fields))
            for one in term.get(part, [])
        ]
        for term in required["nodeSelectorTerms"]
    ]
    return any(term and all(term) for term in terms)


def _meets(expression: Json, labels: Mapping[str, str]) -> bool:
    if expression["operator"] not in ("Gt", "Lt"):
        return Selector.of({"matchExpressions": [expression]}).selects(labels)
    limit, value = int(expression["values"][0]), labels.get(expression["key"], "")
    return bool(re.fullmatch(r"(?a)-?\d+", value)) and (
        int(value) > limit if expression["operator"] == "Gt" else int(value) < limit
    )


def matches_labels(selector: dict[str, str], labels: dict[str, str]) -> bool:
    return selector.items() <= labels.items()
