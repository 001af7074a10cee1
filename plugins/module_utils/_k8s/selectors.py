"""This module evaluates Kubernetes label selectors and node affinities."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from .._common.data import Json, dig

_KEY = r"[\w./-]+"
_VALUE = r"[\w.-]*"
_PRESENCE = re.compile(rf"(?a)(!?)\s*({_KEY})")
_EQUALITY = re.compile(rf"(?a)({_KEY})\s*(==?|!=)\s*({_VALUE})")
_SET = re.compile(rf"(?a)({_KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\)")
_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")
_INTEGER = re.compile(r"(?a)-?\d+")


class Requirement(NamedTuple):
    """A requirement is one term of a selector: a label has one of some values or, if negated, does not."""

    key: str
    # None stands for any value.
    values: tuple[str, ...] | None
    is_negated: bool = False

    @classmethod
    def parse(cls, text: str) -> Requirement:
        if match := _PRESENCE.fullmatch(text):
            negation, key = match.groups()
            return cls(key, None, is_negated=bool(negation))
        if match := _EQUALITY.fullmatch(text) or _SET.fullmatch(text):
            key, operator, values = match.groups()
            return cls(key, tuple(map(str.strip, values.split(","))), is_negated=operator in ("!=", "notin"))
        raise ValueError(f"{text!r} is not a label selector such as app=trainer, tier!=web or team in (a,b)")

    @classmethod
    def of(cls, expression: Json) -> Requirement:
        """Read an entry of `matchExpressions`."""
        values = tuple(expression.get("values", ())) or None
        return cls(expression["key"], values, is_negated=expression["operator"] in ("NotIn", "DoesNotExist"))

    def __str__(self) -> str:
        if self.values is None:
            return f"!{self.key}" if self.is_negated else self.key
        if len(self.values) == 1:
            return f"{self.key}{'!=' if self.is_negated else '='}{self.values[0]}"
        return f"{self.key} {'notin' if self.is_negated else 'in'} ({','.join(self.values)})"

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_label = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return not has_label if self.is_negated else has_label


class Selector(NamedTuple):
    """A selector matches the labels that meet all its requirements. With no requirement, it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Selector:
        """Parse a selector in the syntax of `kubectl -l`. Raise ValueError if the text is not one."""
        parts = _COMMA_OUTSIDE_PARENTHESES.split(text) if text.strip() else []
        return cls(tuple(Requirement.parse(part.strip()) for part in parts))

    @classmethod
    def of(cls, selector: Json) -> Selector:
        """Read a selector that has `matchLabels` and `matchExpressions`."""
        requirements = [Requirement(key, (value,)) for key, value in (selector.get("matchLabels") or {}).items()]
        requirements += map(Requirement.of, selector.get("matchExpressions") or [])
        return cls(tuple(requirements))

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def matches_labels(selector: dict[str, str], labels: dict[str, str]) -> bool:
    """Return whether the labels have every key and value of a plain selector, such as a `nodeSelector`."""
    return selector.items() <= labels.items()


def matches_affinity(affinity: Json | None, node_name: str, labels: Mapping[str, str]) -> bool:
    """Return whether a pod with this affinity may run on the node."""
    required = dig(affinity, "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    if not required:
        return True
    fields = {"metadata.name": node_name}
    # Every expression is evaluated, because the validation of a podPatch relies on a malformed one to raise an error.
    results = [_matches_term(term, labels, fields) for term in required["nodeSelectorTerms"]]
    return any(results)


def _matches_term(term: Json, labels: Mapping[str, str], fields: Mapping[str, str]) -> bool:
    """As in Kubernetes, an empty term matches no node."""
    results = [_matches_expression(expression, labels) for expression in term.get("matchExpressions", [])]
    results += [_matches_expression(expression, fields) for expression in term.get("matchFields", [])]
    return bool(results) and all(results)


def _matches_expression(expression: Json, labels: Mapping[str, str]) -> bool:
    operator = expression["operator"]
    if operator not in ("Gt", "Lt"):
        return Requirement.of(expression).matches(labels)
    limit = int(expression["values"][0])
    value = labels.get(expression["key"], "")
    if not _INTEGER.fullmatch(value):
        return False
    return int(value) > limit if operator == "Gt" else int(value) < limit
