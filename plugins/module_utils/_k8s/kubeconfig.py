"""This module reads a kubeconfig by kubectl's rules.

The `kubernetes` package has other rules: it takes the last file's current context, ignores `as`, and writes keys to
temporary files that stay on disk if the process is killed.
"""

from __future__ import annotations

import base64
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import yaml

from .._common.data import Json
from .._common.errors import FleetError, NoKubeconfigError

DEFAULT_PATH = "~/.kube/config"
_HINT = "Set kubeconfig and context (operands_kubeconfig, operands_context), or host and api_key, or K8S_AUTH_*."


class KubeconfigFile(NamedTuple):
    # A kubeconfig that was given as a mapping has no path.
    path: Path | None
    content: Json

    def save(self) -> None:
        if self.path:
            self.path.write_text(yaml.safe_dump(self.content))


@dataclass(frozen=True)
class Entry:
    """An entry holds the fields of a cluster, a user or a context, and the file that its paths are relative to."""

    fields: Json
    file: KubeconfigFile | None = None

    def path(self, name: str) -> Path:
        """Resolve a path from this entry against the kubeconfig's directory."""
        if self.file and self.file.path:
            return self.file.path.parent / name
        return Path(name)

    def content(self, field: str) -> bytes:
        """Return the bytes in `<field>-data`, or else those of the file that `field` names, or else none."""
        if data := self.fields.get(f"{field}-data"):
            try:
                return base64.b64decode(data)
            except (TypeError, ValueError):
                raise FleetError(f"The kubeconfig's {field}-data is not base64.") from None
        if file_name := self.fields.get(field):
            return read_file(self.path(file_name), f"The kubeconfig's {field}")
        return b""


class Context(NamedTuple):
    name: str
    cluster: Entry
    user: Entry


def read_file(path: Path, description: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FleetError(f"{description} {path} cannot be read: {error.strerror}.") from error


def load_context(source: str | Json, name: str | None) -> Context:
    """Return the named context, or else the current one. Raise FleetError if the kubeconfig cannot be used.

    `source` is a mapping, or a list of paths as in KUBECONFIG. The first file that defines something wins.
    """
    title = "The kubeconfig" if isinstance(source, dict) else f"The kubeconfig {source}"
    try:
        files = [KubeconfigFile(None, source)] if isinstance(source, dict) else _read_files(source)
        return _select_context(files, name)
    except FleetError as error:
        kind = NoKubeconfigError if isinstance(error, NoKubeconfigError) else FleetError
        raise kind(f"{title} cannot be used: {error} {_HINT}") from error
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:
        # The text of these errors quotes the file, which holds credentials.
        raise FleetError(f"{title} is not a valid kubeconfig ({type(error).__name__}).") from None


def _read_files(paths: str) -> list[KubeconfigFile]:
    candidates = [Path(name).expanduser().absolute() for name in paths.split(os.pathsep) if name]
    existing = [path for path in candidates if path.exists()]
    if not existing:
        raise NoKubeconfigError("there is no such file.")
    return [KubeconfigFile(path, yaml.safe_load(read_file(path, "the file")) or {}) for path in existing]


def _select_context(files: list[KubeconfigFile], name: str | None) -> Context:
    current_contexts = (file.content.get("current-context") for file in files)
    name = name or next(filter(None, current_contexts), None)
    if not name:
        kind = FleetError if any(file.content.get("contexts") for file in files) else NoKubeconfigError
        raise kind("it has no current-context, and no context was given.")
    context = _find_entry(files, "context", name).fields
    cluster = _find_entry(files, "cluster", context.get("cluster"))
    user = _find_entry(files, "user", context["user"]) if context.get("user") else Entry({})
    return Context(str(name), cluster, user)


def _find_entry(files: list[KubeconfigFile], kind: str, name: object) -> Entry:
    entries = [(item, file) for file in files for item in file.content.get(f"{kind}s") or []]
    for item, file in entries:
        if str(item["name"]) == str(name):
            return Entry(dict(item[kind] or {}), file)
    known_names = ", ".join(sorted({str(item["name"]) for item, _ in entries})) or "none"
    raise FleetError(f"it has no {kind} {name}. It has: {known_names}.")
