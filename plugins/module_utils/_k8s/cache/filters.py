"""This module evaluates a query's namespace and selectors, as the API server would."""

from __future__ import annotations

from typing import NamedTuple

from ..._common.data import dig
from ..objects import Manifest
from ..selectors import Selector
from ..snapshot import Query

_NODE_NAME = ("spec", "nodeName")


class _FieldRequirement(NamedTuple):
    path: tuple[str, ...]
    value: str
    is_negated: bool

    @classmethod
    def parse(cls, text: str) -> _FieldRequirement:
        field, _, value = text.partition("=")
        return cls(tuple(field.removesuffix("!").split(".")), value.removeprefix("="), field.endswith("!"))

    def matches(self, obj: Manifest) -> bool:
        """The server leaves out a field that is empty or false."""
        actual = dig(obj, *self.path)
        texts = ("true",) if actual is True else (str(actual),) if actual else ("", "false")
        return (self.value in texts) != self.is_negated


class Filter:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._labels = Selector.parse(query.labels)
        self._fields = [_FieldRequirement.parse(text) for text in query.fields.split(",") if text]
        required = (field.value for field in self._fields if field.path == _NODE_NAME and not field.is_negated)
        # Every match is bound to this node. An empty name stands for no node, and None for any.
        self.node_name = next(required, None)

    def matches(self, obj: Manifest) -> bool:
        query = self._query
        return (
            (not query.namespace or query.namespace == obj.namespace)
            and self._labels.selects(obj.labels)
            and all(field.matches(obj) for field in self._fields)
            and (query.keep is None or query.keep(obj))
        )


def bound_node(obj: Manifest) -> str:
    return dig(obj, *_NODE_NAME) or ""
