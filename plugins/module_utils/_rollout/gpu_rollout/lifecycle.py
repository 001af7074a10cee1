"""This module decides which GPURollout governs each pool: it creates the next one, and retires the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import takewhile
from typing import Protocol, TypeVar

from ..._api.driver import UpgradePolicy
from ..._api.rollout import Action, DriverVersion, GpuRolloutSpec, GpuRolloutStatus
from ..._common.times import timestamp
from ..._engine.plan import Step, delete_step
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import NeedsAllNodesError
from ..node_state import NodeUpgradeState
from .request import NO_REQUEST, RolloutRequest
from .rollout import Rollout

FINISHED_ROLLOUTS_KEPT = 5
NodeT = TypeVar("NodeT", bound=NodeUpgradeState)


class Target(Protocol):
    """A target is what one pool's nodes should have. The rest of a rollout does not depend on what that is."""

    @property
    def action(self) -> Action: ...

    @property
    def pool_name(self) -> str: ...

    @property
    def policy(self) -> UpgradePolicy: ...

    @property
    def driver(self) -> DriverVersion: ...

    @property
    def download_checksum(self) -> str:
        """Return a checksum of the settings that only affect how the driver is fetched."""

    @property
    def generation(self) -> int:
        """Return a number that grows with each stored edit that could change the target."""

    @property
    def next_generation(self) -> int:
        """Return the generation once this run has stored its edits."""

    @property
    def secrets(self) -> Set[str]:
        """Return the values that a stored message must not quote."""

    @property
    def is_edited(self) -> bool:
        """Return whether this run has yet to store the spec that the target comes from."""

    @property
    def is_valid(self) -> bool: ...

    def find_last_good(self, nodes: Sequence[NodeUpgradeState], history: Sequence[Rollout]) -> DriverVersion | None: ...

    def new_manifest(self, revision: int, spec: GpuRolloutSpec, history: Sequence[Rollout]) -> Manifest:
        """Return the name and the metadata of the pool's next rollout."""


@dataclass
class CurrentRollouts:
    # These are all rollouts as they were read, including the finished ones.
    stored: Sequence[Rollout]
    by_pool: dict[str, Rollout] = field(default_factory=dict)
    # These finish the rollouts that are superseded, and delete the old ones.
    cleanup: list[Step] = field(default_factory=list)


def stored_rollout_for(target: Target, stored: Sequence[Rollout]) -> Rollout | None:
    unfinished = (rollout for rollout in reversed(stored) if not rollout.is_finished)
    of_pool = (rollout for rollout in unfinished if rollout.spec.pool == target.pool_name)
    return next((rollout for rollout in of_pool if rollout.spec.target.checksum == target.driver.checksum), None)


def choose_rollouts(
    targets: Mapping[str, Target],
    stored: Sequence[Rollout],
    nodes: Sequence[NodeUpgradeState],
    request: RolloutRequest,
    now: datetime,
    deleted_pools: Collection[str] = (),
) -> CurrentRollouts:
    """Return the rollout of each pool that has or needs one, with the request applied."""
    current, nodes_by_pool = CurrentRollouts(stored), by_pool(nodes)
    for name, target in targets.items():
        history = [rollout for rollout in stored if rollout.spec.pool == name]
        is_unaffected = request.comes_with_spec and not target.is_edited and stored_rollout_for(target, history)
        pool_request = NO_REQUEST if is_unaffected else request
        rollout = _choose_rollout(target, history, nodes_by_pool[name], pool_request)
        if rollout:
            current.by_pool[name] = pool_request.applied_to(rollout)
        if target.is_valid and not target.is_edited:
            current.cleanup += _retire_others(target, history, rollout, now)
    for rollout in stored:
        # A rollout is stored just before its pool, if that is new.
        is_orphan = rollout.spec.pool not in targets and rollout.status.phase != "Pending"
        if is_orphan or rollout.spec.pool in deleted_pools:
            current.cleanup.append(delete_step(rollout.manifest, "its pool is deleted"))
    return current


def by_pool(nodes: Sequence[NodeT]) -> defaultdict[str, list[NodeT]]:
    nodes_by_pool = defaultdict(list)
    for node in nodes:
        nodes_by_pool[node.pool].append(node)
    return nodes_by_pool


def _choose_rollout(
    target: Target, history: Sequence[Rollout], nodes: Sequence[NodeUpgradeState], request: RolloutRequest
) -> Rollout | None:
    rollout = stored_rollout_for(target, history)
    is_replaceable = rollout is None or (rollout.spec.state == "aborted" and request.asks_for_upgrade)
    if is_replaceable and target.is_valid and (rollout or any(node.needs_rollout for node in nodes)):
        rollout = _with_memory_of(rollout, _new_rollout(target, history, nodes, request))
    if rollout and request.asks_for_upgrade:
        rollout = _retry_drained_nodes(rollout, nodes)
    if rollout and target.is_edited:
        # Until the spec is stored, this keeps other runs from taking the rollout for a superseded one.
        return rollout.with_spec(pool_generation=target.next_generation)
    return rollout


def _with_memory_of(aborted: Rollout | None, successor: Rollout) -> Rollout:
    """To its jobs, an upgrade that is taken up again after an abort is the same upgrade."""
    if aborted is None:
        return successor
    successor = successor.with_status(interrupted_jobs=aborted.status.interrupted_jobs)
    return successor.with_spec(approved_plan=aborted.spec.approved_plan)


def _new_rollout(
    target: Target, history: Sequence[Rollout], nodes: Sequence[NodeUpgradeState], request: RolloutRequest
) -> Rollout:
    spec = GpuRolloutSpec.model_construct(
        action=target.action,
        pool=target.pool_name,
        target=target.driver,
        pool_generation=target.generation,
        last_good=target.find_last_good(nodes, history),
        target_deployed_at=_first_arrival(nodes),
    )
    revision = max((earlier.revision for earlier in history), default=0) + 1
    rollout = Rollout(target.new_manifest(revision, spec, history), spec, GpuRolloutStatus.model_construct())

    reverted = _reverted_rollouts(target, history)
    given_up = _given_up_rollout(target, history)
    # A rollback of a halted rollout must reach the failed nodes, even if its own driver was once aborted.
    is_recovery = bool(reverted) and reverted[0].is_halted
    if given_up and not (request.asks_for_upgrade or is_recovery):
        # The user's file may still hold the driver, and a schedule or GitOps would bring it back again and again.
        rollout = rollout.with_status(failures=given_up.status.failures, halted_at=given_up.status.halted_at)
        return rollout.with_spec(state="aborted")
    if reverted:
        # A rollback keeps to the same windows and topology domains, but a driver that was good needs no waves.
        overrides = reverted[0].spec.overrides.model_copy(update={"waves": [], "soak": "0"})
        since = min(filter(None, (earlier.target_deployed_at for earlier in reverted)))
        # A rollback that nobody runs by hand evicts no job that the upgrade was not allowed to.
        approval = None if request.asks_for_upgrade else reverted[0].spec.approved_plan
        return rollout.with_spec(reverts_pods_since=timestamp(since), overrides=overrides, approved_plan=approval)
    return rollout


def _reverted_rollouts(target: Target, history: Sequence[Rollout]) -> list[Rollout]:
    """If the target sets the driver back, return the attempts to leave it, newest first."""

    def left_target(rollout: Rollout) -> bool:
        return rollout.spec.last_good is not None and rollout.spec.last_good.checksum == target.driver.checksum

    attempts = list(takewhile(left_target, reversed(history)))
    return [] if all(attempt.is_finished for attempt in attempts) else attempts


def _given_up_rollout(target: Target, history: Sequence[Rollout]) -> Rollout | None:
    """Return the last rollout of the same driver, if it was aborted or rolled back."""
    for rollout in reversed(history):
        if rollout.spec.target.checksum == target.driver.checksum:
            was_given_up = rollout.spec.state == "aborted" or (rollout.spec.rollback and rollout.is_halted)
            return rollout if was_given_up else None
    return None


def _retry_drained_nodes(rollout: Rollout, nodes: Sequence[NodeUpgradeState]) -> Rollout:
    """A failed node whose pod was deleted has got the last good driver. It has no job to lose by a second try."""
    drained = {node.manifest.uid for node in nodes if node.halts_its_pool and node.needs_upgrade}
    failures = [failure for failure in rollout.status.failures if failure.uid not in drained]
    if failures == rollout.status.failures:
        return rollout
    return replace(rollout.with_status(failures=failures), is_requested=True)


def _first_arrival(nodes: Sequence[NodeUpgradeState]) -> str:
    """Return when the target began to replace the outdated drivers, if it has. An earlier release leaves no record."""
    drivers = [driver for node in nodes for driver in node.drivers]
    outdated = [driver.pod.created_at for driver in drivers if not driver.is_wanted]
    if not outdated or len(outdated) == len(drivers):
        return ""
    if any(node.peers for node in nodes):
        # Alike nodes do not have pods of the same age.
        raise NeedsAllNodesError
    newest_outdated = max(outdated)
    arrivals = [driver.pod.created_at for driver in drivers if driver.pod.created_at > newest_outdated]
    return timestamp(min(arrivals)) if arrivals else ""


def _retire_others(target: Target, history: Sequence[Rollout], current: Rollout | None, now: datetime) -> list[Step]:
    steps = []
    for rollout in history:
        is_ahead_of_its_spec = rollout.spec.pool_generation > target.generation
        if rollout.is_finished or is_ahead_of_its_spec or (current and rollout.key == current.key):
            continue
        successor = current.key if current else "a change of the driver"
        superseded = rollout.with_status(
            phase="Complete" if rollout.status.phase == "Complete" else "Aborted",
            message=f"It was superseded by {successor}.",
            in_progress=[],
            finished_at=timestamp(now),
        )
        # The new rollout is made from the unfinished one, so it has to be stored first.
        steps += [replace(step, depends_on=(current.key,) if current else ()) for step in superseded.write_steps()]
    finished = [rollout for rollout in history if rollout.is_finished]
    for rollout in finished[:-FINISHED_ROLLOUTS_KEPT]:
        steps.append(replace(delete_step(rollout.manifest, "it is old"), is_bookkeeping=True))
    return steps
