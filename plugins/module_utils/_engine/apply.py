"""Takes a plan's steps, in parallel wherever one does not need another."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from .._common.data import dig
from .._common.errors import CONFLICT, INVALID, NOT_FOUND, AccessDenied, ApiError
from .._k8s.client import PARALLEL_REQUESTS, Client
from .._k8s.kinds import Key
from .._k8s.live_snapshot import fetch
from .._k8s.objects import Manifest
from .._k8s.snapshot import Snapshot
from .._k8s.writes import create, delete, evict, patch, server_side_apply
from .plan import Step


def write(client: Client, step: Step) -> Manifest:
    if step.verb == "apply":
        return server_side_apply(client, step.key, step.body)
    if step.verb == "create":
        return create(client, step.key, step.body)
    if step.verb == "delete":
        return delete(client, step.key, step.body)
    if step.verb == "evict":
        return evict(client, step.key, step.body)
    return patch(client, step.key, step.body, "status" if step.verb == "status" else "")


@dataclass
class ApplyResult:
    done: list[Step] = field(default_factory=list)
    # The cluster had moved on from the snapshot. Observing and planning again settles these.
    stale: dict[Key, str] = field(default_factory=dict)
    failed: dict[Key, str] = field(default_factory=dict)
    # Evictions that were refused for now.
    deferred: dict[Key, str] = field(default_factory=dict)
    # Set when the server stopped answering, which makes every further step pointless.
    outage: ApiError | None = None


def apply_steps(client: Client, snapshot: Snapshot, steps: Sequence[Step]) -> ApplyResult:
    # Only the versions, since the answers for a large fleet would fill the memory.
    applied, written = ApplyResult(), dict[Key, str]()

    def take(step: Step) -> None:
        if applied.outage:
            return
        try:
            if step.trusts:
                _confirm(client, step.trusts, written.get(step.trusts) or _version(snapshot.get(step.trusts)))
            written[step.key] = _version(write(client, step))
            applied.done.append(step)
        except ApiError as error:
            if not error.status:
                applied.outage = error
            may_pass = step.verb == "evict" and not isinstance(error, AccessDenied)
            refused = applied.deferred if may_pass else applied.failed
            (applied.stale if _is_stale(error) else refused)[step.key] = str(error)

    waiting = {step.key: step for step in steps}
    planned = set(waiting)
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        while due := [step for step in waiting.values() if all(k in written for k in step.needs if k in planned)]:
            list(pool.map(take, due))
            for step in due:
                del waiting[step.key]
    order = {step.key: index for index, step in enumerate(steps)}
    applied.done.sort(key=lambda step: order[step.key])
    return applied


def _version(obj: Manifest | None) -> str:
    return str(dig(obj, "metadata", "resourceVersion") or "")


def _confirm(client: Client, key: Key, judged: str) -> None:
    if _version(fetch(client, key)) != judged:
        raise ApiError(f"{key} changed after it was read.", CONFLICT)


def _is_stale(error: ApiError) -> bool:
    # A patch whose uid does not match is reported as an attempt to change it.
    return error.status in (CONFLICT, NOT_FOUND) or (error.status == INVALID and "metadata.uid" in str(error))
