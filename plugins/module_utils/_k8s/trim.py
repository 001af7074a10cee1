"""Keeps of each listed object only what plans read, and only once what the objects of a list have in common."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from .objects import CONFIG_MAP, NODE, POD, RESOURCE_SLICE, Manifest, controller_of, is_unready
from .snapshot import Query

_POD_CONDITIONS = ("Ready", "PodScheduled")
# It holds no list, and inside a text the quotes would be escaped.
_MANAGED_FIELDS = re.compile(rb',"managedFields":\[[^\]]*+(?<=\})\](?=\})')


class Trimmer:
    """For the objects of one list. No plan changes an object in place, so they may share their parts."""

    def __init__(self, query: Query) -> None:
        self._kind, self._is_brief = query.kind, query.brief
        self._models: dict[str, Manifest] = {}

    def loads(self, page: bytes) -> Any:
        """The record of who wrote a node or a pod is most of the work of decoding it, and is dropped in any case."""
        if self._kind in (NODE, POD):
            # A bracket in a name can mislead the pattern. This parser makes a short text once, however often it occurs.
            with suppress(ValueError):
                return from_json(_MANAGED_FIELDS.sub(b"", page), cache_strings=True)
        return json.loads(page)

    def __call__(self, obj: Manifest) -> Manifest:
        metadata = obj["metadata"]
        may_be_ours = bool(metadata.keys() & {"labels", "ownerReferences"})
        if self._kind in (NODE, POD) or not (may_be_ours or self._kind == CONFIG_MAP):
            metadata.pop("managedFields", None)
        if self._kind == NODE:
            obj["status"].pop("images", None)
            return obj if self._is_brief else self._like_the_first("", obj)
        if self._kind == POD:
            _keep_only_troubles(obj["status"])
            return self._like_the_first(controller_of(obj).get("uid", ""), obj)
        return self._like_the_first("", obj) if self._kind.name == RESOURCE_SLICE.name else obj

    def _like_the_first(self, family: str, obj: Manifest) -> Manifest:
        return dict(_sharing(obj, self._models.setdefault(family, obj)))


def _keep_only_troubles(status: Manifest) -> None:
    status["conditions"] = [one for one in status.get("conditions", []) if one["type"] in _POD_CONDITIONS]
    for group in ("initContainerStatuses", "containerStatuses"):
        status[group] = list(filter(is_unready, status.get(group, [])))


def _sharing(value: Any, model: Any) -> Any:
    """`value`, with the model's own parts wherever the two are equal."""
    if value == model:
        return model
    if isinstance(value, dict) and isinstance(model, dict):
        for key in value.keys() & model.keys():
            value[key] = _sharing(value[key], model[key])
    elif isinstance(value, list) and isinstance(model, list):
        value[: len(model)] = map(_sharing, value, model)
    return value
