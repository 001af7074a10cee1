"""Reads a kubeconfig by kubectl's rules.

The `kubernetes` package has other rules: it takes the last file's current context, ignores `as`, and writes keys to
temporary files that outlast a kill.
"""

from __future__ import annotations

import base64
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

from .._common.data import Json
from .._common.errors import FleetError

DEFAULT_PATH = "~/.kube/config"
_WAY = "Set kubeconfig and context (operands_kubeconfig, operands_context), or host and api_key, or K8S_AUTH_*."


class File(NamedTuple):
    # None for a kubeconfig that was given as a mapping.
    path: Path | None
    content: Json

    def save(self) -> None:
        if self.path:
            self.path.write_text(yaml.safe_dump(self.content))


@dataclass(frozen=True)
class Entry:
    """The fields of a cluster or a user, with the file that its paths are relative to."""

    fields: Json
    file: File | None = None

    def path(self, name: str) -> Path:
        return (self.file.path.parent if self.file and self.file.path else Path()) / name

    def content(self, field: str) -> bytes:
        """What `<field>-data` holds, or else the file that `field` names. Empty if neither is set."""
        if data := self.fields.get(f"{field}-data"):
            try:
                return base64.b64decode(data)
            except (TypeError, ValueError):
                raise FleetError(f"The kubeconfig's {field}-data is not base64.") from None
        return read_file(self.path(self.fields[field]), f"The kubeconfig's {field}") if self.fields.get(field) else b""


class Context(NamedTuple):
    name: str
    cluster: Entry
    user: Entry


def read_file(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FleetError(f"{what} {path} cannot be read: {error.strerror}.") from error


def load_context(source: str | Json, name: str | None) -> Context:
    """`source` is a mapping, or paths as in KUBECONFIG. The first file that defines something wins."""
    title = "The kubeconfig" if isinstance(source, dict) else f"The kubeconfig {source}"
    try:
        return _select([File(None, source)] if isinstance(source, dict) else _read_files(source), name)
    except FleetError as error:
        raise FleetError(f"{title} cannot be used: {error} {_WAY}") from error
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        # These quote the file, and the file holds credentials.
        raise FleetError(f"{title} cannot be read as one ({type(error).__name__}).") from None


def _read_files(paths: str) -> list[File]:
    found = [path for name in paths.split(os.pathsep) if name and (path := Path(name).expanduser().absolute()).exists()]
    if not found:
        raise FleetError("there is no such file.")
    return [File(path, yaml.safe_load(read_file(path, "the file")) or {}) for path in found]


def _select(files: list[File], name: str | None) -> Context:
    name = name or next(filter(None, (file.content.get("current-context") for file in files)), None)
    if not name:
        raise FleetError("it has no current-context, and no context was given.")
    context = _entry(files, "context", name).fields
    cluster = _entry(files, "cluster", context.get("cluster"))
    user = _entry(files, "user", context["user"]) if context.get("user") else Entry({})
    return Context(str(name), cluster, user)


def _entry(files: list[File], kind: str, name: object) -> Entry:
    entries = [(item, file) for file in files for item in file.content.get(f"{kind}s") or []]
    for item, file in entries:
        if str(item["name"]) == str(name):
            return Entry(dict(item[kind] or {}), file)
    known = ", ".join(sorted({str(item["name"]) for item, _ in entries})) or "none"
    raise FleetError(f"it has no {kind} {name}. It has: {known}.")
