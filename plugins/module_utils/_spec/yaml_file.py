"""Reads a YAML or JSON file as people save it, and refuses what is ambiguous or too large."""

from __future__ import annotations

import codecs
import json
import re
from typing import Any

import yaml

from .._errors import FleetError
from .scalars import TypedFloat, TypedInt

MAX_BYTES = 5_000_000
MAX_DEPTH = 100
MAX_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
_ESCAPE = re.compile(r"(?i)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.")
# Causes of a syntax error that the parser's own words do not reveal.
_UNSEEN = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    ("\N{NO-BREAK SPACE}", "There is a no-break space here or on the line before."),
    ("^```", "Remove the Markdown fence."),
    (r"^\s*//", "Comments start with #."),
)
_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_BaseLoader):  # type: ignore[misc]
    """Keeps scalars as they were typed wherever YAML 1.1 would lose something."""


def _number(cls: type[TypedInt | TypedFloat], construct: Any) -> Any:
    def constructor(loader: _Loader, node: yaml.ScalarNode) -> Any:
        try:
            number = cls(construct(loader, node))
        except (ValueError, OverflowError):
            return node.value
        number.text = node.value
        return number

    return constructor


_Loader.add_constructor(_TAG + "int", _number(TypedInt, yaml.SafeLoader.construct_yaml_int))
_Loader.add_constructor(_TAG + "float", _number(TypedFloat, yaml.SafeLoader.construct_yaml_float))
# `on` and `yes` stay text; a boolean field reads them as true.
_Loader.add_constructor(_TAG + "bool", lambda _, n: {"true": True, "false": False}.get(n.value.lower(), n.value))
for _name in (_TAG + "timestamp", _TAG + "value", "!unsafe"):
    _Loader.add_constructor(_name, yaml.SafeLoader.construct_scalar)


def read_documents(path: str, label: str) -> list[Any]:
    """The documents in the file that are not empty. Messages call the file `label` and never quote its lines."""
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FleetError(f"{label} cannot be read: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise FleetError(f"{label} is larger than {MAX_BYTES // 1_000_000} MB.")
    text = _json_as_yaml(_decode(raw, label))
    try:
        _check_shape(text)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        nearby = "\n".join(text.splitlines()[max(number - 1, 0) : number + 1])
        hints = "".join(f" {hint}" for pattern, hint in _UNSEEN if re.search(pattern, nearby, re.MULTILINE))
        raise FleetError(f"{label}, line {number + 1}: {error.problem}.{hints}") from error
    except yaml.YAMLError as error:
        raise FleetError(f"{label} holds a control character, so it is not YAML.") from error


def _decode(raw: bytes, label: str) -> str:
    # JSON's detection fits YAML too: a byte order mark, or else zero bytes around the first ASCII characters.
    try:
        return codecs.decode(raw, json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise FleetError(f"{label}, line {line}: not UTF-8 or UTF-16 text. Save the file as UTF-8.") from error


def _json_as_yaml(text: str) -> str:
    """YAML refuses two things that JSON allows: tabs as indentation, and a character escaped as a surrogate pair."""
    if not text.lstrip().startswith("{"):
        return text
    return _ESCAPE.sub(lambda m: json.loads(f'"{m[0]}"') if m[1] else m[0], text.replace("\t", " "))


class _Collection:
    """A mapping or a list whose end has not been read yet."""

    def __init__(self, event: yaml.CollectionStartEvent, values_before: int) -> None:
        self.anchor = event.anchor
        self.is_mapping = isinstance(event, yaml.MappingStartEvent)
        self.values_before = values_before
        self.children = 0
        self.height = 1
        self.keys: set[str] = set()


def _check_shape(text: str) -> None:
    """Judge the stream of events, before anything is built that could exhaust the stack or the memory."""
    open_collections: list[_Collection] = []
    anchored: dict[str | None, tuple[int, int]] = {}
    values = 0
    for event in yaml.parse(text, _Loader):
        size, height = 1, 0
        if isinstance(event, yaml.CollectionEndEvent):
            done = open_collections.pop()
            size, height = 0, done.height
            anchored[done.anchor] = (values - done.values_before, height)
        elif not isinstance(event, yaml.NodeEvent):
            continue
        elif open_collections:
            _note_child(open_collections[-1], event)
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == collection.anchor for collection in open_collections):
                raise _refusal(f"the alias *{event.anchor} contains itself", event)
            size, height = anchored.get(event.anchor, (1, 0))
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_Collection(event, values))
        elif open_collections:
            open_collections[-1].height = max(open_collections[-1].height, height + 1)
        values += size
        if len(open_collections) + height > MAX_DEPTH:
            raise _refusal(f"nested more than {MAX_DEPTH} levels deep", event)
        if values > MAX_VALUES:
            raise _refusal(f"more than {MAX_VALUES} values, with aliases written out", event)


def _note_child(parent: _Collection, event: yaml.NodeEvent) -> None:
    if parent.is_mapping and parent.children % 2 == 0 and isinstance(event, yaml.ScalarEvent):
        if event.value in parent.keys and event.value != "<<":
            raise _refusal(f"the key {event.value!r} is repeated; merge the two", event)
        parent.keys.add(event.value)
    parent.children += 1


def _refusal(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
