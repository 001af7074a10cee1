"""This module holds the task of _support_bundle, which examines the fleet and writes the archive."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..._common.context import TaskContext
from ..._common.errors import ApiError, FleetError
from ..._common.text import pluralize
from ..._engine.task import TaskResult
from ..._k8s.client import Client
from ..._k8s.kinds import Key
from ..._k8s.live_snapshot import PAGE_SIZE, LiveSnapshot
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Query
from ..._k8s.views import view_of
from ..tasks import FleetInfoOptions, connect_unless_only_hosts, examine
from .archive import KIB, MIB, pack
from .contents import Bundle, BundleBuilder

MAX_SECONDS = 180
_LOG_SECONDS, _LOG_LINES, _LOG_BYTES = 10, 3000, 2 * MIB


@dataclass(kw_only=True)
class BundleResult(TaskResult):
    """The RETURN section of _support_bundle describes these fields."""

    dest: str
    summary: str
    size: int | None = None
    nodes: list[str] | None = None


def run_support_bundle(params: Mapping[str, Any], context: TaskContext) -> BundleResult:
    options, dest = FleetInfoOptions.from_params(params), _checked_path(params["dest"])
    if context.check_mode:
        return BundleResult(changed=True, dest=str(dest), summary=f"A support bundle would be written to {dest}.")
    now = datetime.now(UTC)
    with connect_unless_only_hosts(options, context) as client:
        snapshot = LiveSnapshot(client) if client else None
        report = examine(options, snapshot, now)
        builder = BundleBuilder(report, _TimedCluster(client), context.secrets)
        bundle = builder.build(snapshot, options.hosts, now)
    if reason := context.stop_reason():
        raise FleetError(reason)
    size = _write(bundle, dest, now)
    return BundleResult(
        changed=True, dest=str(dest), summary=_summary(bundle, dest, size), size=size, nodes=bundle.nodes
    )


class _TimedCluster:
    """This sends no request once the bundle's time is over."""

    def __init__(self, client: Client | None) -> None:
        self._connected_client = client
        self._deadline = time.monotonic() + MAX_SECONDS

    @property
    def _client(self) -> Client:
        if self._connected_client is None:
            raise ApiError("There is no kubeconfig.")
        if time.monotonic() > self._deadline:
            raise ApiError(f"The {MAX_SECONDS} s that a bundle may take were over.")
        return self._connected_client

    def get(self, key: Key) -> Manifest:
        return view_of(self._client.call("get", key))

    def first_page(self, query: Query) -> tuple[list[Manifest], bool]:
        params = {"labelSelector": query.labels, "fieldSelector": query.fields, "limit": PAGE_SIZE}
        page = self._client.call("list", Key(query.kind, query.namespace, ""), params=params)
        header = {"apiVersion": query.kind.api_version, "kind": query.kind.name}
        return [view_of(header | item) for item in page.get("items") or []], bool(page["metadata"].get("continue"))

    def log(self, pod: Key, container: str, *, is_previous: bool) -> tuple[str, bool]:
        params = {"container": container, "tailLines": _LOG_LINES, "limitBytes": _LOG_BYTES, "timestamps": "true"}
        text = self._client.read_log(pod, params | {"previous": str(is_previous).lower()}, _LOG_SECONDS)
        if len(text.encode()) >= _LOG_BYTES:
            # The kubelet has stopped in the middle of a line, and perhaps of a secret.
            return text.rpartition("\n")[0], True
        return text, text.count("\n") >= _LOG_LINES


def _checked_path(name: str) -> Path:
    """Refuse a bad path before anything is read. The suffix also keeps a slip from replacing another file."""
    path = Path(os.path.realpath(name))
    try:
        if path.is_dir():
            problem = f"is a directory. Name a file, such as {path / 'support.tar.gz'}"
        elif not path.name.endswith((".tar.gz", ".tgz")):
            problem = "does not end in .tar.gz or .tgz"
        elif not path.parent.is_dir():
            problem = "is in a directory that does not exist"
        elif path.exists() and not path.is_file():
            problem = "is not a regular file"
        elif not os.access(path.parent, os.W_OK | os.X_OK):
            problem = "is in a directory that you may not write to"
        else:
            return path
    except OSError as error:
        problem = f"cannot be used: {error.strerror}"
    raise FleetError(f"doctor_bundle: {path} {problem}. Nothing was written.")


def _write(bundle: Bundle, dest: Path, now: datetime) -> int:
    """Replace the file in one step with one that only its owner can read, and return its size."""
    try:
        with tempfile.TemporaryDirectory(dir=dest.parent, prefix=".gpufleet-") as directory:
            partial = Path(directory, "bundle")
            partial.touch(0o600)
            with partial.open("wb") as file:
                pack(bundle.files, now, file)
                file.flush()
                os.fsync(file.fileno())
            return partial.replace(dest).stat().st_size
    except OSError as error:
        raise FleetError(f"doctor_bundle: {dest} could not be written: {error.strerror}.") from error


def _summary(bundle: Bundle, dest: Path, size: int) -> str:
    amount = f"{size / MIB:.1f} MiB" if size >= MIB else f"{size / KIB:.1f} KiB"
    nodes = pluralize(len(bundle.nodes) + bundle.nodes_left_out, "unhealthy node")
    share = f"{len(bundle.nodes)} of {nodes}" if bundle.nodes_left_out else nodes
    gaps = " Its index.json says what was cut, left out or could not be read." if bundle.gaps else ""
    return f"The support bundle {dest} has {amount}, and covers {share}.{gaps}"
