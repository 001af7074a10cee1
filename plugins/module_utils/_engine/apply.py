"""This module applies a plan's steps, in parallel wherever one does not depend on another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._common.data import dig
from .._common.errors import CONFLICT, INVALID, NOT_FOUND, AccessDenied, ApiError
from .._k8s import writes
from .._k8s.client import PARALLEL_REQUESTS, Client
from .._k8s.kinds import Key
from .._k8s.live_snapshot import fetch
from .._k8s.objects import Manifest
from .._k8s.snapshot import Snapshot
from .plan import Step

if TYPE_CHECKING:
    from .._k8s.cache.cache import Cache


@dataclass
class ApplyResult:
    done: list[Step] = field(default_factory=list)
    # The cluster had changed since the snapshot. Reading and planning again resolves these.
    conflicts: dict[Key, ApiError] = field(default_factory=dict)
    failed: dict[Key, ApiError] = field(default_factory=dict)
    # The server may allow these evictions later.
    refused_evictions: dict[Key, ApiError] = field(default_factory=dict)
    # The server stopped answering, which makes every further step pointless.
    outage: ApiError | None = None

    def record_error(self, step: Step, error: ApiError) -> None:
        if not error.status:
            self.outage = error
        if _is_conflict(error):
            self.conflicts[step.key] = error
        elif step.verb == "evict" and not isinstance(error, AccessDenied):
            self.refused_evictions[step.key] = error
        else:
            self.failed[step.key] = error


def apply_steps(
    client: Client,
    snapshot: Snapshot,
    steps: Sequence[Step],
    cache: Cache | None = None,
    on_done: Callable[[], None] = lambda: None,
) -> ApplyResult:
    """The cache learns the outcome of each write at once, so that the next plan does not repeat it."""
    result = ApplyResult()
    # Only the new versions are kept, since the server's answers for a large fleet would fill the memory.
    written: dict[Key, str] = {}

    def apply_step(step: Step) -> None:
        if result.outage:
            return
        try:
            if key := step.precondition:
                _check_version(client, key, written.get(key) or _version(snapshot.get(key)))
            answer = write(client, step)
        except ApiError as error:
            result.record_error(step, error)
            if cache and _is_conflict(error):
                _refresh(cache, step.key, step.precondition)
            return
        written[step.key] = _version(answer)
        result.done.append(step)
        on_done()
        # The answer to a deletion, or to the removal of a finalizer, does not say whether the object is gone.
        if cache and (step.after is None or answer.is_terminating):
            _refresh(cache, step.key)
        elif cache:
            cache.put(step.key, answer)

    pending = {step.key: step for step in steps}
    planned = set(pending)

    def is_unblocked(step: Step) -> bool:
        return all(key in written for key in step.depends_on if key in planned)

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        while batch := list(filter(is_unblocked, pending.values())):
            list(pool.map(apply_step, batch))
            for step in batch:
                del pending[step.key]
    order = {step.key: index for index, step in enumerate(steps)}
    result.done.sort(key=lambda step: order[step.key])
    return result


def write(client: Client, step: Step) -> Manifest:
    """Send the one request that the step stands for."""
    if step.verb == "apply":
        return writes.server_side_apply(client, step.key, step.body)
    if step.verb == "create":
        return writes.create(client, step.key, step.body)
    if step.verb == "delete":
        return writes.delete(client, step.key, step.body)
    if step.verb == "evict":
        return writes.evict(client, step.key, step.body)
    if step.verb == "conditions":
        return writes.patch_conditions(client, step.key, step.body)
    return writes.patch(client, step.key, step.body, "status" if step.verb == "status" else "")


def _refresh(cache: Cache, *keys: Key | None) -> None:
    # The watch tells the same a little later, and the next read reports an outage.
    with suppress(ApiError):
        for key in keys:
            if key and cache.is_for(key):
                cache.refresh(key)


def _version(obj: Manifest | None) -> str:
    return str(dig(obj, "metadata", "resourceVersion") or "")


def _check_version(client: Client, key: Key, expected: str) -> None:
    if _version(fetch(client, key)) != expected:
        raise ApiError("it changed after it was read.", CONFLICT, subject=str(key))


def _is_conflict(error: ApiError) -> bool:
    # The server reports a patch whose UID does not match as an attempt to change that field.
    return error.status in (CONFLICT, NOT_FOUND) or (error.status == INVALID and "metadata.uid" in error.cause)
