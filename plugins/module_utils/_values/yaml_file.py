"""This module reads YAML and JSON files with their line numbers, and rejects ambiguous or oversized input."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from .._api.problems import ProblemReason, SourceFileError
from .._api.scalars import TypedFloat, TypedInt
from .._common.limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY_BYTES, TOO_MANY_VALUES

# A location is the sequence of mapping keys and list indexes that leads to a value.
Location = tuple[int | str, ...]

_TAG_PREFIX = "tag:yaml.org,2002:"
_JSON_ESCAPE = re.compile(r"(?i)(?P<surrogate_pair>\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.")
_QUOTED_TAG = re.compile(r" '(!|tag:).*'")
# The parser's messages do not reveal these causes. A hint is added if its pattern matches near the error.
_SYNTAX_HINTS = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    ("\N{NO-BREAK SPACE}", "There is a no-break space here or on the line before."),
    ("!vault", "Encrypt the whole file, or pass the value in spec."),
    ("^```", "Remove the Markdown fence."),
    (r"^\s*//", "Comments start with #."),
    (r"(^|:)\s*(- )?\{[{%]", "Templates are not rendered. Give the rendered file."),
)
_MAX_KEY_LENGTH = 320
_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class SourceMap:
    """A SourceMap holds the line number of a value, and the SourceMaps of its children by key or index."""

    line: int = 0
    children: dict[int | str, SourceMap] = field(default_factory=dict)

    def at(self, *location: int | str) -> SourceMap:
        """Return the SourceMap of a nested value. A value that is not in the file gets its nearest parent's line."""
        source_map = self
        for key in location:
            source_map = source_map.children.get(key) or SourceMap(source_map.line)
        return source_map

    def merged_with(self, override: SourceMap) -> SourceMap:
        """Return the SourceMap of the result of merging the values of `override` over these."""
        children = {key: self.at(key).merged_with(child) for key, child in override.children.items()}
        return SourceMap(override.line or self.line, self.children | children)


class Document(NamedTuple):
    """A Document holds a YAML document, or any value inside one, with its line numbers."""

    data: Any
    source_map: SourceMap

    def at(self, *location: int | str) -> Document:
        """Return a nested value as a Document, whose data is None if the value does not exist."""
        value = self.data
        for key in location:
            if isinstance(value, dict):
                value = value.get(key)
            elif isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
            else:
                value = None
        return Document(value, self.source_map.at(*location))

    @property
    def line(self) -> int:
        return self.source_map.line

    @property
    def kind(self) -> Any:
        return self.at("kind").data

    @property
    def name(self) -> Any:
        return self.at("metadata", "name").data

    @property
    def items(self) -> list[Document]:
        """Return the items of a list. Any other value has no items."""
        if not isinstance(self.data, list):
            return []
        return [self.at(index) for index in range(len(self.data))]

    def walk(
        self, skip: Callable[[Location, Document], bool] | None = None, location: Location = ()
    ) -> Iterator[tuple[Location, Document]]:
        """Yield this value and every nested one, parents first. What `skip` accepts is left out with its content."""
        if skip and skip(location, self):
            return
        yield location, self
        if isinstance(self.data, dict | list):
            for key in self.data if isinstance(self.data, dict) else range(len(self.data)):
                yield from self.at(key).walk(skip, (*location, key))


def format_location(location: Location) -> str:
    """Format a location as a path, such as `driver.env[0].name`."""
    parts = (f"[{key}]" if isinstance(key, int) else f".{str(key)[:_MAX_KEY_LENGTH]}" for key in location)
    return "".join(parts).removeprefix(".")


class _Loader(_BaseLoader):  # type: ignore[misc]
    """This loader keeps the original spelling of a scalar wherever YAML 1.1 would lose information."""


def _number_constructor(number_type: type[TypedInt | TypedFloat], construct: Any) -> Any:
    def constructor(loader: _Loader, node: yaml.ScalarNode) -> Any:
        try:
            number = number_type(construct(loader, node))
        except (ValueError, OverflowError, IndexError):
            return loader.construct_scalar(node)
        number.text = node.value
        return number

    return constructor


def _construct_boolean(loader: _Loader, node: yaml.ScalarNode) -> Any:
    """Convert only true and false. Words such as `on` and `yes` stay strings, which a boolean field still accepts."""
    text = loader.construct_scalar(node)
    return {"true": True, "false": False}.get(text.lower(), text)


_Loader.add_constructor(_TAG_PREFIX + "int", _number_constructor(TypedInt, yaml.SafeLoader.construct_yaml_int))
_Loader.add_constructor(_TAG_PREFIX + "float", _number_constructor(TypedFloat, yaml.SafeLoader.construct_yaml_float))
_Loader.add_constructor(_TAG_PREFIX + "bool", _construct_boolean)
for _tag in (_TAG_PREFIX + "timestamp", _TAG_PREFIX + "value", "!unsafe"):
    _Loader.add_constructor(_tag, yaml.SafeLoader.construct_scalar)


class _GoLoader(_BaseLoader):  # type: ignore[misc]
    """Go's YAML reader also takes `y` and `n` for booleans, and leaves dates and scalars with unknown tags as text."""


_GoLoader.add_implicit_resolver(_TAG_PREFIX + "bool", re.compile(r"^[yYnN]$"), list("yYnN"))
_GoLoader.bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}
for _text_tag in (_TAG_PREFIX + "timestamp", None):
    _GoLoader.add_constructor(_text_tag, yaml.SafeLoader.construct_scalar)


def read_documents(source: str | bytes, label: str) -> list[Document]:
    """Return the non-empty documents of a file, given its path or its content.

    Errors call the file `label`. They never quote its lines, which may hold secrets.
    """
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SourceFileError(ProblemReason.UNREADABLE_FILE, f"{label} cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise SourceFileError(ProblemReason.TOO_MANY_BYTES, f"{label} is larger than {MAX_BYTES // 1_000_000} MB.")
    return parse_documents(_decode(content, label), label)


def parse_documents(text: str, label: str, line_offset: int = 0) -> list[Document]:
    """Return the non-empty documents in `text`, which starts after `line_offset` lines of its file."""
    # `helm get values` prints "null" under its heading if a release has no values.
    text = re.sub(r"\A(USER-SUPPLIED VALUES:\s+)null\s*\Z", r"\1", text)
    text = _json_as_yaml(text)
    try:
        source_maps = _Scanner(line_offset).scan(text)
        documents = map(Document, yaml.load_all(text, _Loader), source_maps)
        return [document for document in documents if document.data is not None]
    except yaml.MarkedYAMLError as error:
        raise _explain_yaml_error(error, text, label, line_offset) from error
    except yaml.YAMLError as error:
        message = f"{label} contains a control character, so it is not valid YAML."
        raise SourceFileError(ProblemReason.CONTROL_CHARACTER, message) from error


def load_first_document(text: str) -> tuple[Any, list[str]]:
    """Read YAML text as NVIDIA's Go programs do, and return its data and its repeated keys.

    They take only the first document, read `yes` as true, and let the last of a repeated key win.
    """
    scanner = _Scanner(0, allows_repeats=True)
    try:
        scanner.scan(text, max_documents=1)
        return next(yaml.load_all(text, _GoLoader), None), scanner.repeated_keys
    except yaml.MarkedYAMLError as error:
        raise _explain_yaml_error(error, text, "it is not valid YAML", 0) from error
    except (yaml.YAMLError, ValueError, LookupError) as error:
        # PyYAML raises Python's own errors for a scalar that does not fit its tag.
        raise SourceFileError(ProblemReason.SYNTAX_ERROR, "it is not valid YAML.") from error


def _explain_yaml_error(error: yaml.MarkedYAMLError, text: str, label: str, line_offset: int) -> SourceFileError:
    line_index = error.problem_mark.line if error.problem_mark else 0
    nearby_lines = "\n".join(text.splitlines()[max(line_index - 1, 0) : line_index + 1])
    hints = "".join(f" {hint}" for pattern, hint in _SYNTAX_HINTS if re.search(pattern, nearby_lines, re.MULTILINE))
    line = line_offset + line_index + 1
    # The parser reads a password that starts with ! as a tag, and quotes it.
    redacted_cause = _QUOTED_TAG.sub("", str(error.problem))
    if not hints and error.problem == "did not find expected key":
        hints = " That is not valid YAML. Check the indentation."
    return SourceFileError(
        error.reason if isinstance(error, _ScanError) else ProblemReason.SYNTAX_ERROR,
        f"{label}, line {line}: {error.problem}.{hints}",
        line,
        redacted_message=f"{label}, line {line}: {redacted_cause}.{hints}",
    )


def _decode(content: bytes, label: str) -> str:
    # JSON's detection also works for YAML: it looks for a byte order mark, or for zero bytes around ASCII characters.
    try:
        return codecs.decode(content, json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"{label}, line {line}: not UTF-8 or UTF-16 text. Save the file as UTF-8."
        raise SourceFileError(ProblemReason.WRONG_ENCODING, message, line) from error


def _json_as_yaml(text: str) -> str:
    """Rewrite the two things that JSON allows and YAML rejects: tab indentation and escaped surrogate pairs."""
    if not text.lstrip().startswith("{"):
        return text

    def decode_surrogate_pair(escape: re.Match[str]) -> str:
        return str(json.loads(f'"{escape[0]}"')) if escape["surrogate_pair"] else escape[0]

    return _JSON_ESCAPE.sub(decode_surrogate_pair, text.replace("\t", " "))


class _ScanError(yaml.MarkedYAMLError):
    def __init__(self, reason: ProblemReason, problem: str, event: Any) -> None:
        super().__init__(problem=problem, problem_mark=event.start_mark)
        self.reason = reason


class _Size(NamedTuple):
    """A size measures a YAML node with its aliases expanded. A scalar has the depth 0."""

    values: int
    text_bytes: int = 0
    depth: int = 0


@dataclass
class _OpenCollection:
    """This class tracks a mapping or a list whose end has not been read yet."""

    anchor: str | None
    is_mapping: bool
    source_map: SourceMap
    # These are the scanner's totals at the start of the collection.
    values_before: int
    bytes_before: int
    depth: int = 1
    child_count: int = 0
    keys: set[str] = field(default_factory=set)
    last_key_source_map: SourceMap = field(default_factory=SourceMap)

    def add_child(self, event: yaml.NodeEvent, source_map: SourceMap) -> SourceMap:
        """Record a child and return its SourceMap. A mapping's value shares the SourceMap of its key."""
        index = self.child_count
        self.child_count += 1
        if not self.is_mapping:
            self.source_map.children[index] = source_map
            return source_map
        # The events of a mapping alternate between keys and values.
        if index % 2 == 1:
            return self.last_key_source_map
        if isinstance(event, yaml.ScalarEvent):
            key = event.value
            self.keys.add(key)
            self.source_map.children[key] = self.last_key_source_map = source_map
        return source_map

    def is_repeated_key(self, event: yaml.ScalarEvent) -> bool:
        is_key = self.is_mapping and self.child_count % 2 == 0
        return is_key and event.value in self.keys and event.value != "<<"


class _Scanner:
    """The scanner records line numbers and enforces the size limits.

    It reads only the parser's events, so it rejects input before loading it could exhaust the stack or the memory.
    """

    def __init__(self, line_offset: int, *, allows_repeats: bool = False) -> None:
        self.line_offset = line_offset
        self.allows_repeats = allows_repeats
        self.repeated_keys: list[str] = []
        self.source_maps: list[SourceMap] = []
        self.stack: list[_OpenCollection] = []
        self.size_by_anchor: dict[str | None, _Size] = {}
        self.total_values = 0
        self.total_bytes = 0

    def scan(self, text: str, max_documents: int | None = None) -> list[SourceMap]:
        """Return a SourceMap for each document."""
        for event in yaml.parse(text, _Loader):
            if isinstance(event, yaml.CollectionStartEvent):
                self._start_collection(event)
            elif isinstance(event, yaml.CollectionEndEvent):
                self._end_collection(event)
            elif isinstance(event, yaml.ScalarEvent):
                self._add_scalar(event)
            elif isinstance(event, yaml.AliasEvent):
                self._add_alias(event)
            elif isinstance(event, yaml.DocumentEndEvent) and len(self.source_maps) == max_documents:
                break
        return self.source_maps

    def _start_collection(self, event: yaml.CollectionStartEvent) -> None:
        source_map = self._record_line(event)
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        self.stack.append(_OpenCollection(event.anchor, is_mapping, source_map, self.total_values, self.total_bytes))
        self._count(_Size(values=1), event)

    def _end_collection(self, event: yaml.CollectionEndEvent) -> None:
        collection = self.stack.pop()
        self.size_by_anchor[collection.anchor] = _Size(
            values=self.total_values - collection.values_before,
            text_bytes=self.total_bytes - collection.bytes_before,
            depth=collection.depth,
        )
        # The collection's values and bytes are in the totals already.
        self._count(_Size(values=0, depth=collection.depth), event)

    def _add_scalar(self, event: yaml.ScalarEvent) -> None:
        if self.stack and self.stack[-1].is_repeated_key(event):
            if not self.allows_repeats:
                problem = f"the key {event.value[:100]!r} is repeated; merge the two"
                raise _ScanError(ProblemReason.DUPLICATE_KEY, problem, event)
            self.repeated_keys.append(event.value)
        self._record_line(event)
        size = _Size(values=1, text_bytes=len(event.value.encode(errors="replace")))
        self.size_by_anchor[event.anchor] = size
        self._count(size, event)

    def _add_alias(self, event: yaml.AliasEvent) -> None:
        self._record_line(event)
        if any(event.anchor == collection.anchor for collection in self.stack):
            raise _ScanError(ProblemReason.RECURSIVE_ALIAS, "an alias contains itself", event)
        self._count(self.size_by_anchor.get(event.anchor, _Size(values=1)), event)

    def _record_line(self, event: yaml.NodeEvent) -> SourceMap:
        source_map = SourceMap(self.line_offset + getattr(event.start_mark, "line", 0) + 1)
        if self.stack:
            return self.stack[-1].add_child(event, source_map)
        self.source_maps.append(source_map)
        return source_map

    def _count(self, size: _Size, event: yaml.Event) -> None:
        """Add `size` to the totals, and raise an error if that exceeds a limit."""
        self.total_values += size.values
        self.total_bytes += size.text_bytes
        if self.stack:
            self.stack[-1].depth = max(self.stack[-1].depth, size.depth + 1)
        if len(self.stack) + size.depth > MAX_DEPTH:
            raise _ScanError(ProblemReason.TOO_DEEP, TOO_DEEP, event)
        if self.total_values > MAX_VALUES:
            raise _ScanError(ProblemReason.TOO_MANY_VALUES, TOO_MANY_VALUES, event)
        if self.total_bytes > MAX_BYTES:
            raise _ScanError(ProblemReason.TOO_MANY_BYTES, TOO_MANY_BYTES, event)
