"""This module divides a rollout into waves, and lets each soak before the next starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from ..._api.driver import UpgradePolicy
from ..._api.scalars import resolve_int_or_percent
from ..._common.text import truncate_list
from ..._common.times import parse_duration, timestamp
from ..._engine.conditions import Condition, Reason
from ..node_state import NodeUpgradeState
from .rollout import Rollout
from .watch import is_healthy


class Waves:
    """If all of a rollout's canaries are in other pools, they are a wave before its own first one."""

    def __init__(self, rollout: Rollout, policy: UpgradePolicy, all_nodes: Mapping[str, NodeUpgradeState]) -> None:
        spec, status = rollout.spec, rollout.status
        self._rollout = rollout
        self._soak = parse_duration(policy.soak)
        canaries = [
            all_nodes[name] for name in spec.canary if name in all_nodes and not all_nodes[name].is_exempt_from_rollouts
        ]
        own_canaries = sum(node.pool == spec.pool for node in canaries)
        self._awaited_canaries: list[NodeUpgradeState] = []
        if not (own_canaries or status.canaries_passed):
            self._awaited_canaries = [node for node in canaries if node.name not in spec.accepted_failures]
        ends = sorted({resolve_int_or_percent(wave, status.total) for wave in policy.waves})
        if self._soak and not ends:
            ends = [own_canaries or 1]
        # Each wave that is still to end does so when this many nodes have been upgraded. The last one is not listed.
        self.ends = [end for end in ends if end > status.nodes_in_finished_waves]

    @property
    def soak_ends_at(self) -> datetime | None:
        since = self._rollout.status.soaking_since
        # The start was rounded down to a second.
        return datetime.fromisoformat(since) + self._soak + timedelta(seconds=1) if since else None

    def after_soaking(self, now: datetime, *, is_quiet: bool) -> Rollout:
        """Begin, end or reset the soak. The rollout is quiet while no node is in progress or in trouble."""
        rollout, status = self._rollout, self._rollout.status
        if self._awaited_canaries:
            has_ended = not self._unready_canaries
        else:
            has_ended = bool(self.ends) and status.upgraded >= self.ends[0]
        if not (has_ended and is_quiet):
            return rollout.with_status(soaking_since="")
        if self._soak and (self.soak_ends_at is None or now < self.soak_ends_at):
            return rollout.with_status(soaking_since=status.soaking_since or timestamp(now))
        if self._awaited_canaries:
            return rollout.with_status(canaries_passed=True, soaking_since="")
        return rollout.with_status(nodes_in_finished_waves=status.upgraded, soaking_since="")

    def wait_before(self, ahead: Sequence[str]) -> Condition | None:
        """Return why no further node may join those that are in progress or about to start."""
        if self.soak_ends_at:
            message = f"waiting until {timestamp(self.soak_ends_at)}, while the last wave soaks."
            return Condition.waiting(Reason.SOAKING, "", message)
        if self._awaited_canaries:
            names = truncate_list([node.name for node in self._unready_canaries or self._awaited_canaries])
            return Condition.uncertain(Reason.WAITING_FOR_CANARY, "", f"waiting for the canary {names}.")
        if ahead and self.ends and self._rollout.status.upgraded + len(ahead) >= self.ends[0]:
            message = f"waiting for the wave of {truncate_list(ahead)} to end."
            return Condition.stalled(Reason.WAITING_FOR_WAVE, "", message)
        return None

    @property
    def _unready_canaries(self) -> list[NodeUpgradeState]:
        return [
            node
            for node in self._awaited_canaries
            if (node.expects_driver or node.needs_rollout) and not is_healthy(node)
        ]
