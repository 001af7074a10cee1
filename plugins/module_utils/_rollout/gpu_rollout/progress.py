"""This module brings a rollout's status up to date with its nodes.

The status follows from the cluster alone, and not from a run's options, so runs that work side by side agree on it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..._api.driver import UpgradePolicy
from ..._api.rollout import NodeFailure, NodeReference, Phase, StartedNode
from ..._common.text import pluralize, truncate_list
from ..._common.times import timestamp
from ..._engine.conditions import Condition, Progress
from ..drain import plan_drain, protected_pod
from ..node_state import NodeUpgradeState, count_with_peers
from ..record import UpgradeState
from ..units import sharing_jobs
from .failures import FailureLog, find_node, halting_failures, has_succeeded, with_sick_nodes_accepted
from .holds import Holds, group_by_condition
from .interrupted_jobs import has_evictions_left, without_finished_evictions
from .lifecycle import Target
from .rollout import Rollout, ranks_of_named_nodes
from .sick_nodes import is_rollback, with_sick_nodes_noted
from .watch import FleetHealth, check_upgraded_nodes
from .waves import Waves


@dataclass(frozen=True)
class RolloutProgress:
    """This is a rollout with its status brought up to date, and what was found on the way."""

    rollout: Rollout
    # The rollout's overrides are applied to this.
    policy: UpgradePolicy
    holds: Holds
    health: FleetHealth
    halting_failures: Sequence[NodeFailure]
    # These are in progress, and are neither accepted nor tolerated failures.
    active: Sequence[NodeUpgradeState]
    waves: Waves

    @property
    def excused_nodes(self) -> set[str]:
        """Return the nodes whose failures are accepted or tolerated."""
        return _excused_nodes(self.rollout, self.halting_failures)


def observe_progress(
    rollout: Rollout,
    target: Target,
    policy: UpgradePolicy,
    nodes: Sequence[NodeUpgradeState],
    all_nodes: Mapping[str, NodeUpgradeState],
    stored: Sequence[Rollout],
    now: datetime,
) -> RolloutProgress:
    """`policy` has the rollout's overrides applied. `nodes` are those of its pool, and `stored` has all rollouts."""
    log = FailureLog(rollout, target, all_nodes, now)
    log.add_vanished_nodes()
    log.add_failed_upgrades(nodes)
    log.add_failed_canaries(stored)

    rollout = with_sick_nodes_noted(rollout, nodes)
    rollout = _count_nodes(_track_started_nodes(rollout, nodes, all_nodes, stored, now), nodes)
    if nodes and has_evictions_left(rollout):
        rollout = without_finished_evictions(rollout, nodes[0].pod_lister.jobs)
    holds = Holds(rollout, policy, nodes, stored, now)
    status, health = rollout.status, FleetHealth()
    # A rollout that only waits for a skipped or a failed node may stay for months, and has nothing left to protect.
    if rollout.target_deployed_at and (status.phase != "Complete" or status.remaining or status.out_of_scope):
        log.add_quarantined_nodes()
        health = check_upgraded_nodes(nodes, rollout.target_deployed_at, {*log.by_node, *status.sick_nodes}, now)
        log.add_late_failures(health.failures)
    unhealthy = [NodeReference.model_construct(name=node.name, uid=node.manifest.uid) for node in health.unhealthy]
    rollout = log.written_to(rollout).with_status(unhealthy=unhealthy)

    rollout = with_sick_nodes_accepted(rollout, all_nodes)
    halting = halting_failures(rollout, policy)
    excused = _excused_nodes(rollout, halting)
    active = [all_nodes[started.name] for started in status.in_progress if started.name not in excused]
    waves = Waves(rollout, policy, all_nodes)
    # A wave does not end between two nodes of one job.
    is_busy = active or any(node.is_closed for node in nodes)
    rollout = waves.after_soaking(now, is_quiet=not (halting or health.wait or is_busy))
    late_failures = sum(failure.had_validated for failure in log.by_node.values())
    rollout = rollout.with_status(
        progress=f"{max(status.upgraded - late_failures, 0)}/{status.total}",
        first_node="" if has_succeeded(rollout) else _choose_first_node(rollout, active, holds, now),
        halted_at=(status.halted_at or timestamp(now)) if halting else "",
        started_at=status.started_at or (timestamp(now) if status.in_progress or log.by_node else ""),
    )
    progress = RolloutProgress(rollout, policy, holds, health, halting, active, Waves(rollout, policy, all_nodes))
    phase, message = _describe(progress, nodes)
    is_over = phase in ("Complete", "Aborted") and not (halting or status.in_progress)
    is_finished = is_over and not any(node.needs_rollout for node in nodes)
    rollout = rollout.with_status(phase=phase, message=message, finished_at=timestamp(now) if is_finished else "")
    return replace(progress, rollout=rollout)


def _excused_nodes(rollout: Rollout, halting: Sequence[NodeFailure]) -> set[str]:
    return {failure.node for failure in rollout.status.failures} - {failure.node for failure in halting}


def _track_started_nodes(
    rollout: Rollout,
    nodes: Sequence[NodeUpgradeState],
    all_nodes: Mapping[str, NodeUpgradeState],
    stored: Sequence[Rollout],
    now: datetime,
) -> Rollout:
    status = rollout.status
    # A sick node proves no new driver. A rollback's driver has worked before, and all of its nodes may be sick.
    uncounted = () if is_rollback(rollout, stored) else status.sick_nodes
    in_progress, upgraded, seconds = {}, status.upgraded, status.node_seconds
    for started in status.in_progress:
        node = find_node(all_nodes, started)
        if node is None or node.has_left_rollout:
            continue
        if node.is_with_rollout:
            in_progress[started.name] = started
        elif node.is_up_to_date and node.name not in uncounted:
            upgraded += 1
            seconds += max(round((now - datetime.fromisoformat(started.started_at)).total_seconds()), 1)
    for node in nodes:
        if node.is_upgrading and node.needs_rollout and not node.has_left_rollout and node.name not in in_progress:
            started = StartedNode.model_construct(name=node.name, uid=node.manifest.uid, started_at=timestamp(now))
            in_progress[node.name] = started
    return rollout.with_status(in_progress=list(in_progress.values()), upgraded=upgraded, node_seconds=seconds)


def _due_nodes(nodes: Sequence[NodeUpgradeState]) -> list[NodeUpgradeState]:
    return [node for node in nodes if node.needs_upgrade and not (node.is_upgrading or node.is_exempt_from_rollouts)]


def _count_nodes(rollout: Rollout, nodes: Sequence[NodeUpgradeState]) -> Rollout:
    due = _due_nodes(nodes)
    remaining = count_with_peers(filter(rollout.covers, due))
    return rollout.with_status(remaining=remaining, out_of_scope=count_with_peers(due) - remaining)


def _choose_first_node(rollout: Rollout, active: Sequence[NodeUpgradeState], holds: Holds, now: datetime) -> str:
    """The choice is stored, so that all runs drain the same node. It moves on from one that cannot be drained yet."""
    ranks = ranks_of_named_nodes([rollout])

    failed = {node.name for node in active if node.state == UpgradeState.FAILED}
    blocked: set[str] = set()
    for group in sharing_jobs(holds.due_nodes) if failed else ():
        names = failed.intersection(node.name for node in group)
        if names and any(plan_drain(node).blockers for node in group):
            blocked |= names

    def position(node: NodeUpgradeState) -> tuple[object, ...]:
        if not node.is_untouched:
            return False, node.name != rollout.status.first_node, node.name
        drain = plan_drain(node)
        is_stuck = node.name in blocked or waits_without_slot(node, holds, now)
        is_other = node.name != rollout.status.first_node
        rank = ranks.get(node.name, len(ranks))
        return True, is_stuck, is_other, rank, bool(drain.blockers), bool(node.awaited_pods), bool(drain.to_evict)

    return min(active, key=position).name if active else ""


def waits_without_slot(node: NodeUpgradeState, holds: Holds, now: datetime) -> bool:
    """Return whether the node's jobs have yet to finish, and other nodes may go meanwhile."""
    wait = node.policy.wait_for_completion
    if not (wait.max_waiting or node.never_evicts):
        return False
    has_timed_out = node.is_in_progress and 0 < wait.timeout_seconds < int(now.timestamp()) - node.record.since
    return node.name in holds.by_job or (bool(node.awaited_pods) and not has_timed_out)


def _describe(progress: RolloutProgress, nodes: Sequence[NodeUpgradeState]) -> tuple[Phase, str]:
    """Return the phase, and a sentence or two for `kubectl get -o wide`."""
    rollout, status, health = progress.rollout, progress.rollout.status, progress.health
    failures = " ".join(f"{failure.node}: {failure.message}" for failure in progress.halting_failures[:3])
    names = truncate_list([node.name for node in progress.active])
    in_progress = f"In progress: {names}." if names else ""
    # A pause comes before a halt, so that resuming never accepts a failure that happened meanwhile.
    if rollout.spec.state != "running":
        return "Paused" if rollout.spec.state == "paused" else "Aborted", failures or in_progress
    if failures:
        return "Halted", failures
    if in_progress:
        return "Progressing", in_progress
    if health.wait and (status.remaining or health.wait.progress == Progress.WAITING):
        return "Progressing", _as_sentence(health.wait.message)
    if not status.remaining:
        return "Complete", _describe_rest(progress)
    if soak_ends_at := progress.waves.soak_ends_at:
        return "Soaking", f"The next wave starts at {timestamp(soak_ends_at)}."
    if hold := rollout.problem or progress.holds.by_schedule or progress.waves.wait_before([]):
        return "Pending", _as_sentence(hold.message)
    return "Progressing" if status.started_at else "Pending", _describe_queue(progress, nodes)


def _describe_queue(progress: RolloutProgress, nodes: Sequence[NodeUpgradeState]) -> str:
    """Say why no node is under way, if autoUpgrade is off, or jobs or other tools hold all the nodes that are left."""
    if not (progress.policy.auto_upgrade or progress.holds.by_job):
        return "autoUpgrade is off, so only the upgrade playbook starts nodes."
    holds: list[tuple[NodeUpgradeState, Condition]] = []
    for node in filter(progress.rollout.covers, _due_nodes(nodes)):
        hold = progress.holds.of(node) or protected_pod(node)
        if hold is None:
            return ""
        holds.append((node, hold))
    return " ".join(sorted(condition.headline for condition in group_by_condition(holds))[:3])


def _describe_rest(progress: RolloutProgress) -> str:
    sentences = []
    if count := progress.rollout.status.out_of_scope:
        sentences.append(f"Outside its scope: {pluralize(count, 'node')}.")
    if excused := progress.excused_nodes:
        sentences.append(f"Failed: {truncate_list(sorted(excused))}.")
    return " ".join(sentences)


def _as_sentence(message: str) -> str:
    return message[:1].upper() + message[1:]
