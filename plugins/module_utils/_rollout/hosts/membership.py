"""This module keeps a rollout's lists of hosts up to date, and decides what a new run tries again."""

from __future__ import annotations

from collections.abc import Sequence

from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason
from ..gpu_rollout.failures import halting_failures
from ..gpu_rollout.lifecycle import Target
from ..gpu_rollout.request import RolloutRequest
from ..gpu_rollout.rollout import Rollout
from .memory import RunMemory
from .observer import HostFleet
from .state import HostState
from .work import HostStep


def rollouts_to_close(fleet: HostFleet, request: RolloutRequest) -> set[str]:
    """Return the complete rollouts of this maintenance if they leave the run nothing to do, so that it begins anew.

    A rollout stays in force while hosts are left outside its scope, or have failed.
    """
    rollouts = fleet.continued_rollouts(request)
    is_complete = all(rollout.status.phase == "Complete" for rollout in rollouts.values())
    if fleet.work.is_driver or not (rollouts and is_complete and request.asks_for_upgrade):
        return set()
    scopes = {pool: request.applied_to(rollout) for pool, rollout in rollouts.items()}
    for node in (node for node in fleet.nodes(request, RunMemory()) if node.host and node.pool in scopes):
        if node.is_upgrading or (node.is_due and not node.is_skipped and scopes[node.pool].covers(node)):
            return set()
    return {rollout.key.name for rollout in rollouts.values()}


def done_in_finished_pools(fleet: HostFleet, request: RolloutRequest) -> set[str]:
    """Return the hosts that have had this maintenance in a pool that has finished ahead of another."""
    continued = fleet.continued_rollouts(request).values()
    if fleet.work.is_driver or not continued:
        return set()
    began_at = timestamp(min(rollout.manifest.created_at for rollout in continued))
    checksums = {rollout.spec.target.checksum for rollout in continued}
    pools = {rollout.spec.pool for rollout in continued}
    return {
        name
        for rollout in fleet.stored
        if rollout.spec.target.checksum in checksums and rollout.spec.pool not in pools
        if rollout.status.phase == "Complete" and rollout.status.finished_at >= began_at
        for name in rollout.status.done_hosts
    }


def note_failures_to_retry(memory: RunMemory, rollouts: Sequence[Rollout], nodes: Sequence[HostState]) -> None:
    """Somebody who runs the playbook again has fixed the cause. A fault that came later needs to be accepted."""
    paused = {rollout.spec.pool for rollout in rollouts if rollout.spec.state == "paused"}
    in_run = {node.name for node in nodes if node.host and not node.is_exempt_from_rollouts and node.pool not in paused}
    # Another failure of a quarantined host would not count, so its earlier one has to stay.
    answerable = in_run - {node.name for node in nodes if node.quarantine}
    failures = (failure for rollout in rollouts for failure in rollout.status.failures)
    memory.retried_failures = {
        failure.node: failure.failed_at
        for failure in failures
        if failure.node in answerable and not failure.had_validated
    }
    memory.retried_orders = {
        node.name: node.order_id
        for node in nodes
        if node.name in in_run and node.is_upgrading and node.record.failed_in_state
    }


def without_retried_failures(rollout: Rollout, target: Target, memory: RunMemory) -> Rollout:
    """A host whose failure has halted the rollout becomes a canary, so no other starts until it has succeeded."""
    spec, failures = rollout.spec, rollout.status.failures
    retried = {failure.node for failure in failures if memory.retried_failures.get(failure.node) == failure.failed_at}
    if not retried:
        return rollout
    halting = [failure.node for failure in halting_failures(rollout, spec.overrides.applied_to(target.policy))]
    canary = list(dict.fromkeys([*(name for name in halting if name in retried), *spec.canary]))
    accepted = [name for name in spec.accepted_failures if name not in retried]
    rollout = rollout.with_spec(canary=canary, accepted_failures=accepted)
    return rollout.with_status(failures=[failure for failure in failures if failure.node not in retried])


def note_progress(memory: RunMemory, nodes: Sequence[HostState]) -> None:
    for node in (node for node in nodes if node.host and node.is_upgrading):
        if node.is_work_complete:
            memory.finished.add(node.name)
        else:
            memory.finished.discard(node.name)
        progress = node.progress
        if progress.recovery and not progress.steps:
            rolled_back = f"Rolled back to driver {progress.previous_driver}."
            message = (
                rolled_back
                if progress.recovery == HostStep.ROLL_BACK
                else f"It still has driver {progress.previous_driver}."
            )
            memory.recoveries[node.name] = Condition.failed(Reason.ROLLED_BACK, "", message).on_node(node.name)


def with_hosts(rollout: Rollout, nodes: Sequence[HostState]) -> Rollout:
    """Record which hosts are due and which are done. A node returns to service only after this has been stored."""
    status = rollout.status
    due, done, unwatched = set(), set(status.done_hosts), set(status.unwatched_hosts)
    listed = set(status.due_hosts)
    for node in nodes:
        is_unfinished = not node.is_work_complete if node.is_upgrading and not node.is_untouched else node.is_due
        is_unfinished = is_unfinished and not node.is_held_by_quarantine
        if is_unfinished:
            due.add(node.name)
            done.discard(node.name)
        elif node.is_work_complete and not (node.host and node.host.is_under_repair):
            # A host under repair was sick before the work, which would be blamed for that if it were listed.
            done.add(node.name)
        if is_unfinished and node.name not in listed and node.host_problem and not node.work.is_driver:
            unwatched.add(node.name)
    return rollout.with_status(due_hosts=sorted(due), done_hosts=sorted(done), unwatched_hosts=sorted(unwatched))
