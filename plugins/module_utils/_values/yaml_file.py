"""Reads a YAML or JSON file as people save it, and refuses what is ambiguous or too large."""

from __future__ import annotations

import codecs
import io
import json
import operator
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from .._api.scalars import TypedFloat, TypedInt
from .._common.errors import FleetError
from .._common.limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY_BYTES, TOO_MANY_VALUES

_TAG = "tag:yaml.org,2002:"
_ESCAPE = re.compile(r"(?i)(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.")
# Causes of a syntax error that the parser's own words do not reveal.
_UNSEEN = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    ("\N{NO-BREAK SPACE}", "There is a no-break space here or on the line before."),
    ("!vault", "Encrypt the whole file, or pass the value in spec."),
    ("^```", "Remove the Markdown fence."),
    (r"^\s*//", "Comments start with #."),
)
_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class SourceMap:
    """The line on which a value stands, and those of its parts by key or index."""

    line: int = 0
    parts: dict[int | str, SourceMap] = field(default_factory=dict)

    def at(self, *location: int | str) -> SourceMap:
        """A part that the file does not spell out stands where the nearest one above it does."""
        places = self
        for part in location:
            places = places.parts.get(part) or SourceMap(places.line)
        return places

    def overlaid(self, other: SourceMap) -> SourceMap:
        parts = {key: self.at(key).overlaid(one) for key, one in other.parts.items()}
        return SourceMap(other.line or self.line, self.parts | parts)


class Document(NamedTuple):
    data: Any
    places: SourceMap

    def at(self, *location: int | str) -> Document:
        value = self.data
        for part in location:
            is_there = isinstance(value, list) and isinstance(part, int) and part < len(value)
            value = value[part] if is_there else value.get(part) if isinstance(value, dict) else None
        return Document(value, self.places.at(*location))

    @property
    def items(self) -> list[Document]:
        """None of anything but a list."""
        return [self.at(index) for index in range(len(self.data))] if isinstance(self.data, list) else []


class _Loader(_BaseLoader):  # type: ignore[misc]
    """Keeps scalars as they were typed wherever YAML 1.1 would lose something."""


def _number(cls: type[TypedInt | TypedFloat], construct: Any) -> Any:
    def constructor(loader: _Loader, node: yaml.ScalarNode) -> Any:
        try:
            number = cls(construct(loader, node))
        except (ValueError, OverflowError, IndexError):
            return loader.construct_scalar(node)
        number.text = node.value
        return number

    return constructor


def _boolean(loader: _Loader, node: yaml.ScalarNode) -> Any:
    text = loader.construct_scalar(node)
    return {"true": True, "false": False}.get(text.lower(), text)


_Loader.add_constructor(_TAG + "int", _number(TypedInt, yaml.SafeLoader.construct_yaml_int))
_Loader.add_constructor(_TAG + "float", _number(TypedFloat, yaml.SafeLoader.construct_yaml_float))
# `on` and `yes` stay text; a boolean field reads them as true.
_Loader.add_constructor(_TAG + "bool", _boolean)
for _name in (_TAG + "timestamp", _TAG + "value", "!unsafe"):
    _Loader.add_constructor(_name, yaml.SafeLoader.construct_scalar)


def read_documents(source: str | bytes, label: str) -> list[Document]:
    """The documents that are not empty, from a path or a file's content. Messages never quote its lines."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FleetError(f"{label} cannot be read: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise FleetError(f"{label} is larger than {MAX_BYTES // 1_000_000} MB.")
    return documents_in(_decode(raw, label), label)


def documents_in(text: str, label: str, lines_before: int = 0) -> list[Document]:
    # That is how `helm get values` prints none.
    text = _json_as_yaml(re.sub(r"\A(USER-SUPPLIED VALUES:\s+)null\s*\Z", r"\1", text))
    try:
        places = _survey(text, lines_before)
        found = map(Document, yaml.load_all(text, _Loader), places)
        return [document for document in found if document.data is not None]
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        nearby = "\n".join(text.splitlines()[max(number - 1, 0) : number + 1])
        hints = "".join(f" {hint}" for pattern, hint in _UNSEEN if re.search(pattern, nearby, re.MULTILINE))
        raise FleetError(f"{label}, line {lines_before + number + 1}: {error.problem}.{hints}") from error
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


class _Size(NamedTuple):
    values: int = 0
    text_bytes: int = 0


class _Collection:
    """A mapping or a list whose end has not been read yet."""

    def __init__(self, event: yaml.CollectionStartEvent, before: _Size, places: SourceMap) -> None:
        self.places, self.of_value = places, SourceMap()
        self.anchor = event.anchor
        self.is_mapping = isinstance(event, yaml.MappingStartEvent)
        self.before = before
        self.children = 0
        self.height = 1
        self.keys: set[str] = set()


def _survey(text: str, lines_before: int) -> list[SourceMap]:
    """Of each document. It judges the events before anything is built that could exhaust the stack or the memory."""
    documents: list[SourceMap] = []
    open_collections: list[_Collection] = []
    # By anchor, the size and the height of what it stands for.
    anchored: dict[str | None, tuple[_Size, int]] = {}
    total = _Size()
    for event in yaml.parse(text, _Loader):
        size, height, places = _Size(1), 0, SourceMap(lines_before + getattr(event.start_mark, "line", 0) + 1)
        if isinstance(event, yaml.CollectionEndEvent):
            done = open_collections.pop()
            size, height = _Size(), done.height
            anchored[done.anchor] = (_Size(*map(operator.sub, total, done.before)), height)
        elif not isinstance(event, yaml.NodeEvent):
            continue
        elif open_collections:
            places = _note_child(open_collections[-1], event, places)
        else:
            documents.append(places)
        if isinstance(event, yaml.ScalarEvent):
            size = _Size(1, len(event.value.encode(errors="replace")))
            anchored[event.anchor] = (size, 0)
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == collection.anchor for collection in open_collections):
                raise _refusal("an alias contains itself", event)
            size, height = anchored.get(event.anchor, (size, 0))
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_Collection(event, total, places))
        elif open_collections:
            open_collections[-1].height = max(open_collections[-1].height, height + 1)
        total = _Size(*map(operator.add, total, size))
        if len(open_collections) + height > MAX_DEPTH:
            raise _refusal(TOO_DEEP, event)
        if total.values > MAX_VALUES:
            raise _refusal(TOO_MANY_VALUES, event)
        if total.text_bytes > MAX_BYTES:
            raise _refusal(TOO_MANY_BYTES, event)
    return documents


def _note_child(parent: _Collection, event: yaml.NodeEvent, places: SourceMap) -> SourceMap:
    """A mapping's value stands where its key does."""
    if not parent.is_mapping:
        parent.places.parts[parent.children] = places
    elif parent.children % 2:
        places = parent.of_value
    elif isinstance(event, yaml.ScalarEvent):
        parent.places.parts[event.value] = parent.of_value = places
        if event.value in parent.keys and event.value != "<<":
            raise _refusal(f"the key {event.value[:100]!r} is repeated; merge the two", event)
        parent.keys.add(event.value)
    parent.children += 1
    return places


def _refusal(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
