"""This module runs an upgrade until it has finished, has failed or is out of time."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..._api.scalars import Count, LabelKey, Name
from ..._common.context import TaskContext
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.options import WaitingOptions
from ..._engine.plan import Failures, Plan
from ..._engine.reconcile import OperatorContext, Outcome, reconcile
from ..._fleet.pools import policies_by_age
from ..._k8s.client import Client
from ..._k8s.snapshot import Snapshot
from ..._values.parse import parse_node_selector, validate_options
from ..fleet_state import FleetState
from ..planner import plan_rollout, refuse_limits_beside_an_operator
from ..queue import RolloutOptions
from ..record import abandon_upgrades

_LIMITING_OPTIONS = ("node_selector", "canary", "order", "topology_key", "rollback")


@dataclass(frozen=True, kw_only=True)
class UpgradeOptions(WaitingOptions):
    rollout: RolloutOptions
    rollback: bool
    topology_key: str = ""
    # These are the names of the given options that narrow or order the upgrade.
    limits: Sequence[str] = ()

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> UpgradeOptions:
        selector = parse_node_selector(params["node_selector"])
        checked = validate_options(
            topology_key=(params["topology_key"], LabelKey),
            canary=(params["canary"], list[Name]),
            order=(params["order"], list[Name]),
            wait_timeout=(params["wait_timeout"], Count),
        )
        if params["rollback"] and not params["wait"]:
            raise FleetError(
                "rollback needs wait, since only a run that waits sees a driver fail. Nothing was changed."
            )
        rollout = RolloutOptions(selector, params["only_auto"], checked["canary"], checked["order"])
        return cls._build(params, rollout=rollout, limits=[name for name in _LIMITING_OPTIONS if params[name]])


class UpgradeRunner:
    def __init__(self, client: Client, options: UpgradeOptions, context: TaskContext) -> None:
        self.client = client
        self.options = options
        self.context = context
        # The last plan was made from this state.
        self.state: FleetState | None = None
        # Somebody gave these resources another driver during the run.
        self.retargeted: list[str] = []
        self._rollout = options.rollout
        self._deadline = 0.0
        # This is empty if no policy was in force when the run began.
        self._policy_kind = ""

    def run(self) -> Outcome:
        wait, timeout = self.options.wait, self.options.wait_timeout
        self._deadline = time.monotonic() + timeout
        return reconcile(self.client, self._plan, self.context, wait=wait, timeout=timeout, use_watches=True)

    def _plan(self, snapshot: Snapshot, now: datetime, _failures: Failures) -> Plan:
        if self._rollout.only_auto and not (self.state or policies_by_age(snapshot)):
            # Nothing says which namespace to read, and the operator has its permissions in only one.
            return abandon_upgrades(snapshot.nodes())
        state = FleetState.read(snapshot, now, self.options.topology_key)
        if self.state is None:
            self._start(state)
        else:
            self._stop_starting_nodes_if_due(self.state, state)
        self.state = state

        plan = Plan(metrics=state.metrics())
        plan += plan_rollout(state, self._rollout, now, check_mode=self.context.check_mode)
        if self.retargeted:
            plan.conditions.insert(0, self._retargeted_condition(state))
        if self._policy_kind and state.fleet.policy.is_being_deleted:
            message = f"The {self._policy_kind} was deleted, so the upgrade was given up and its nodes uncordoned."
            plan.conditions.append(Condition.failed(Reason.TERMINATING, "", message))
        return plan

    def _start(self, state: FleetState) -> None:
        state.require_nodes("canary", self._rollout.canary)
        state.require_nodes("order", self._rollout.order)
        if not isinstance(self.context, OperatorContext):
            refuse_limits_beside_an_operator(state, self.options.limits)
        if not state.fleet.policy.is_being_deleted:
            self._policy_kind = state.fleet.scope.owner.kind

    def _stop_starting_nodes_if_due(self, earlier: FleetState, state: FleetState) -> None:
        if self._is_out_of_time(earlier, state):
            self._rollout = self._rollout._replace(is_ending=True)
        if not self.retargeted and not state.fleet.policy.is_being_deleted:
            self.retargeted = state.pools_retargeted_since(earlier)
        if self.retargeted:
            not_started = {node.name for node in state.gpu_nodes if not node.is_in_progress}
            self._rollout = self._rollout._replace(excluded=not_started)

    def _is_out_of_time(self, earlier: FleetState, state: FleetState) -> bool:
        """On a large fleet every plan has a step, so a run ends in time only if it stops starting nodes."""
        if self.options.wait:
            return time.monotonic() > self._deadline
        started = {node.name for node in earlier.budget.taken}
        return any(node.name in started and node.is_in_progress for node in state.gpu_nodes)

    def _retargeted_condition(self, state: FleetState) -> Condition:
        # A failure would end the wait for the nodes that are in progress.
        is_advancing = any(node.is_advancing for node in state.gpu_nodes)
        return Condition(
            Reason.SPEC_REPLACED,
            "",
            f"Somebody replaced the driver in {truncate_list(self.retargeted)} while this run was under way, so no "
            "further node was started.",
            "To upgrade to theirs, run again.",
            Progress.STALLED if is_advancing else Progress.FAILED,
        )
