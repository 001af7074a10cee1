"""This module turns the stored rollouts into gauges. Their times come from the cluster, so a restart resets none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..._api.driver import UpgradePolicy
from ..._api.schedule import Schedule
from ..._engine.conditions import Reason
from ..._fleet.fleet import Fleet
from ..._k8s.snapshot import FULL_NODES
from ..._k8s.views import Node
from ..._rollout.gpu_rollout.rollout import HOST_ACTIONS, Rollout, read_rollouts
from ..._rollout.gpu_rollout.waves import Waves
from ..._rollout.record import BEFORE_RESTART, UpgradeState, state_of
from .gauges import Gauge, Sample


@dataclass(frozen=True)
class ObservedRollout:
    """This has what a scrape needs to tell how long the rollout has stood still, without reading the cluster."""

    rollout: Rollout
    # The rollout's overrides are applied to this.
    policy: UpgradePolicy
    # These are the states of its nodes in progress, apart from the failed ones.
    node_states: Sequence[UpgradeState | None] = ()
    awaits_canary_of_other_pool: bool = False

    def samples(self, now: datetime) -> Iterator[Sample]:
        spec, status = self.rollout.spec, self.rollout.status
        labels = {"rollout": self.rollout.key.name, "pool": spec.pool}
        yield Gauge.ROLLOUT_PHASE.sample(1, **labels, action=spec.action, phase=status.phase)
        for progress, count in {
            "upgraded": status.upgraded,
            "in_progress": len(status.in_progress),
            "remaining": status.remaining,
            "out_of_scope": status.out_of_scope,
            "failed": len(status.failures),
        }.items():
            yield Gauge.ROLLOUT_NODES.sample(count, **labels, progress=progress)
        if self.rollout.is_finished or status.phase in ("Complete", "Aborted"):
            return
        if hold := self._hold(now):
            held_since = {Reason.UPGRADE_HALTED: status.halted_at, Reason.SOAKING: status.soaking_since}.get(hold)
            since = datetime.fromisoformat(held_since) if held_since else self._moved_at
            yield Gauge.ROLLOUT_HELD_SECONDS.sample(_seconds_between(since, now), **labels, reason=hold.value)
        stalled = 0 if hold else _seconds_between(self._free_since, now)
        yield Gauge.ROLLOUT_STALLED_SECONDS.sample(stalled, **labels)

    def _hold(self, now: datetime) -> Reason | None:
        """Return why the rollout is not expected to move."""
        spec, status, states = self.rollout.spec, self.rollout.status, self.node_states
        if spec.state != "running":
            return Reason.ROLLOUT_PAUSED if spec.state == "paused" else Reason.ROLLOUT_ABORTED
        if self.rollout.is_halted:
            return Reason.UPGRADE_HALTED
        if self._soak_ends_at and now < self._soak_ends_at:
            return Reason.SOAKING
        if self._keeps_to_schedule and self._schedule.next_start(now) > now:
            return Reason.FROZEN if self._schedule.freeze_at(now) else Reason.OUTSIDE_WINDOW
        if states and all(state == UpgradeState.WAIT_FOR_JOBS for state in states):
            return Reason.WAITING_FOR_JOBS
        if status.started_at or status.in_progress:
            return None
        if self.awaits_canary_of_other_pool:
            return Reason.WAITING_FOR_CANARY
        needs_playbook = spec.action in HOST_ACTIONS or not self.policy.auto_upgrade
        return Reason.UPGRADE_REQUIRED if needs_playbook else None

    @property
    def _schedule(self) -> Schedule:
        return Schedule(self.policy.windows, self.policy.freezes)

    @property
    def _keeps_to_schedule(self) -> bool:
        """A node whose driver is being replaced has to finish, whatever the windows say."""
        return all(state in BEFORE_RESTART for state in self.node_states)

    @property
    def _soak_ends_at(self) -> datetime | None:
        return Waves(self.rollout, self.policy, {}).soak_ends_at

    @property
    def _moved_at(self) -> datetime:
        """A rollout is written only when it moves or is steered, and the API server notes the time of each write."""
        manifest, status = self.rollout.manifest, self.rollout.status
        writes = [entry for entry in manifest.managed_fields if entry.get("fieldsV1", {}).keys() - {"f:metadata"}]
        times = [*(entry.get("time") for entry in writes), status.started_at]
        times += [node.started_at for node in status.in_progress]
        return max([manifest.created_at, *(datetime.fromisoformat(time) for time in times if time)])

    @property
    def _free_since(self) -> datetime:
        """Nobody writes a playbook's rollout when its soak ends or its window opens, so those times count too."""
        since = max(self._moved_at, self._soak_ends_at or self._moved_at)
        return self._schedule.next_start(since) if self._keeps_to_schedule else since


def observe_rollouts(fleet: Fleet) -> list[ObservedRollout]:
    """Return the unfinished rollouts, and the newest of each pool and action."""
    snapshot = fleet.scope.snapshot
    rollouts = read_rollouts(snapshot, ("ContainerDriver", *HOST_ACTIONS))
    newest = {(rollout.spec.pool, rollout.spec.action): rollout.key for rollout in rollouts}.values()
    nodes = {node.name: node for node in snapshot.nodes(FULL_NODES)} if rollouts else {}
    return [_observe(rollout, fleet, nodes) for rollout in rollouts if rollout.key in newest or not rollout.is_finished]


def _observe(rollout: Rollout, fleet: Fleet, nodes: Mapping[str, Node]) -> ObservedRollout:
    spec, status = rollout.spec, rollout.status
    pool = fleet.pools_by_name.get(spec.pool, fleet.policy)
    active = {node.name for node in status.in_progress} - {failure.node for failure in status.failures}
    canary_pools = {fleet.pool_of(nodes[name]).name for name in spec.canary if name in nodes}
    return ObservedRollout(
        rollout,
        spec.overrides.applied_to(pool.spec.driver.upgrade_policy),
        [state_of(nodes[name]) for name in active if name in nodes],
        bool(canary_pools) and spec.pool not in canary_pools and not status.canaries_passed,
    )


def _seconds_between(start: datetime, end: datetime) -> int:
    return max(int((end - start).total_seconds()), 0)
