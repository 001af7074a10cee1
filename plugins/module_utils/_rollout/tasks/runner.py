"""This module runs an upgrade until it has finished, is held, has failed or is out of time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from ..._api.scalars import Count, IntOrPercent
from ..._common.context import TaskContext
from ..._common.text import truncate_list
from ..._engine.cache_guard import with_cache_guard
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.options import WaitingOptions
from ..._engine.plan import Failures, Plan, Planner, Step
from ..._engine.reconcile import OperatorContext, Outcome, reconcile
from ..._fleet.advice import Advisor, as_warnings
from ..._fleet.down_nodes import UnreadyAllowance
from ..._fleet.pools import policies_by_age
from ..._k8s.client import Client
from ..._k8s.kinds import CRD, GPU_ROLLOUT
from ..._k8s.selectors import Selector
from ..._k8s.snapshot import Snapshot
from ..._values.parse import validate_options
from ..abandon import abandon_upgrades
from ..blocked_nodes import report_blocked_nodes, running_versions
from ..fleet_state import FleetState
from ..forecast.report import forecast_upgrade
from ..gpu_rollout.request import NO_REQUEST, RolloutRequest
from ..gpu_rollout.rollout import HOST_ACTIONS, Rollout, nodes_due_for_host_work, read_rollouts
from ..health_stage import failed_checks
from ..named_nodes import require_requested_nodes
from ..node_state import NodeUpgradeState
from ..planner import plan_rollout
from ..rollback import due_rollbacks, nodes_to_roll_back, plan_rollbacks, preview_rollbacks
from ..run_options import RunOptions
from ..sample.plans import singled_out_by
from ..sample.queue import standings_in
from ..sample.sampler import Findings, JobsRead, Sampler
from ..steering import reopens_node


@dataclass(frozen=True, kw_only=True)
class UpgradeOptions(WaitingOptions):
    request: RolloutRequest
    only_auto: bool
    max_unready: int | str = 0

    @classmethod
    def from_params(cls, params: Mapping[str, Any], context: TaskContext) -> UpgradeOptions:
        valid = validate_options(
            wait_timeout=(params["wait_timeout"], Count), max_unready=(params["max_unready"], IntOrPercent)
        )
        is_manual = not (params["only_auto"] or isinstance(context, OperatorContext))
        request = RolloutRequest.from_params(params, is_manual=is_manual)
        wait = params["wait"] and request.state in (None, "running")
        return cls._build(params, request=request, wait=wait, max_unready=valid["max_unready"] or 0)


class _EarlierState(NamedTuple):
    # This has the checksum of each pool's target.
    checksums: dict[str, str]
    # The plan before has started these nodes.
    taken: set[str]

    @classmethod
    def of(cls, state: FleetState) -> _EarlierState:
        checksums = {pool: target.driver.checksum for pool, target in state.targets.items()}
        return cls(checksums, {node.name for node in state.budget.taken})


class UpgradeRunner:
    def __init__(self, client: Client, options: UpgradeOptions, context: TaskContext, plan_operands: Planner) -> None:
        """`plan_operands` plans the stored spec. It is the policy controller's, which this folder may not import."""
        self._client = client
        self._options = options
        self._context = context
        self._plan_operands = plan_operands
        # The last plan was made from this state.
        self.state: FleetState | None = None
        self._earlier: _EarlierState | None = None
        # These rollouts halted and were rolled back during the run, by it or by another.
        self.rolled_back: list[Rollout] = []
        # Somebody gave these resources another driver during the run.
        self._retargeted: list[str] = []
        self._request = options.request
        self._start_warnings: list[str] = []
        self._run_options = RunOptions(options.only_auto, check_mode=context.check_mode)
        self._allowance = UnreadyAllowance(options.max_unready)
        self._is_updating_operands = False
        self._deadline = 0.0
        # This is empty if no policy was in force when the run began.
        self._policy_kind = ""

    def run(self) -> Outcome:
        wait, timeout = self._options.wait, self._options.wait_timeout
        self._deadline = time.monotonic() + timeout
        planner = with_cache_guard(self.plan, self._client)
        outcome = reconcile(self._client, planner, self._context, wait=wait, timeout=timeout, use_cache=True)
        outcome.remarks += self._allowance.remarks
        return outcome

    def plan(self, snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        if not snapshot.is_from_cache:
            return self._plan(snapshot, now, failures)
        jobs = JobsRead.OF_AUTO_QUEUES if self._options.only_auto else JobsRead.OF_ALL_QUEUES
        sampler = Sampler.of(snapshot, UpgradeRunner, jobs)

        def examine(sample: Snapshot) -> tuple[Plan, Findings]:
            plan = self._plan(sample, now, failures)
            if self._may_be_last(plan, failures):
                sample.refuse_peers(plan.upgrades)
            standings = standings_in(self.state, self._run_options, sampler.regrouped_at or now) if self.state else {}
            return plan, Findings(singled_out_by(plan, sample), standings)

        return sampler.examine(snapshot, now, examine, [*(self._request.canary or ()), *(self._request.order or ())])

    def _may_be_last(self, plan: Plan, failures: Failures) -> bool:
        """The result of a task lists every pod that the rest of the upgrade would evict."""
        if isinstance(self._context, OperatorContext):
            return False
        if plan.steps:
            # A failure may block all of the steps, and an eviction may be refused.
            return bool(failures) or (self._run_options.is_ending and all(step.verb == "evict" for step in plan.steps))
        is_waiting = plan.conditions_with(Progress.WAITING, Progress.SETTLING) and not plan.failures
        return self._run_options.is_ending or not (is_waiting and self._options.wait)

    def _plan(self, snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        if self.state:
            self._earlier = _EarlierState.of(self.state)
        if self._options.only_auto and not (self._earlier or policies_by_age(snapshot)):
            # Nothing says which namespace to read, and the operator has its permissions in only one.
            return abandon_upgrades(snapshot, now)
        if self._earlier is None and self._request.state:
            self._request = self._request.resolved_against(read_rollouts(snapshot))
        request = self._request
        if isinstance(self._context, OperatorContext):
            # Two states of a whole fleet take much memory. Only a playbook tells of the last one if this read fails.
            self.state = None
        state = FleetState.read(snapshot, now, request)
        plan = Plan(metrics=state.metrics())
        if self._earlier is None:
            self._start_warnings = self._start(state)
        else:
            self._compare_with(self._earlier, state)
        # The first plan may be discarded.
        plan.sticky_warnings += self._start_warnings
        self.state = state
        is_pending = any(gate.rollout.is_requested or not gate.rollout.manifest.is_stored for gate in state.gates)
        if not (is_pending or self._set_state_of_host_rollouts(snapshot)):
            # The request is stored. Insisting on it would undo what others ask for during a long run.
            self._request = NO_REQUEST

        if self._context.check_mode and self._options.wait and not self._options.only_auto:
            nodes, reverted = state.gpu_nodes, nodes_to_roll_back(state)
            plan.forecasts.append(forecast_upgrade(state.fleet, nodes, state.stored_rollouts, request, reverted))
        if self._context.check_mode and due_rollbacks(state):
            return replace(preview_rollbacks(state), forecasts=plan.forecasts)
        plan += self._update_operands(state, now, failures) or self._plan_nodes(state, now)
        if self._retargeted:
            plan.conditions.insert(0, self._retargeted_condition(state))
        if self._policy_kind and state.fleet.policy.is_being_deleted:
            message = f"The {self._policy_kind} was deleted, so the upgrade was given up and its nodes uncordoned."
            plan.conditions.append(Condition.failed(Reason.TERMINATING, "", message))
        self._allowance.apply_to(plan, snapshot, now)
        plan.live_reads = [*state.live_reads(plan.steps), *plan.live_reads]
        return plan

    def _plan_nodes(self, state: FleetState, now: datetime) -> Plan:
        plan = plan_rollout(state, self._run_options, now)
        plan += plan_rollbacks(state, now)
        # With only_auto, the reconcile that follows reports the blocked nodes, once all else has settled.
        if not self._options.only_auto:
            plan += report_blocked_nodes(node for node in self._asked_for(state) if not node.is_skipped)
        plan.steps += self._set_state_of_host_rollouts(state.fleet.scope.snapshot)
        if self._options.request.state == "paused":
            # Whoever pauses does not expect that command to evict a job. Any other run finishes the started nodes.
            plan.steps = [step for step in plan.steps if step.key.kind in (GPU_ROLLOUT, CRD) or reopens_node(step)]
            plan.deferred = [step for step in plan.deferred if step.key.kind == GPU_ROLLOUT]
        return plan

    def _asked_for(self, state: FleetState) -> list[NodeUpgradeState]:
        selector = Selector.parse(self._options.request.node_selector or "")
        nodes = filter(self._run_options.covers, state.gpu_nodes)
        return [node for node in nodes if selector.selects(node.manifest.labels)]

    def _set_state_of_host_rollouts(self, snapshot: Snapshot) -> list[Step]:
        """A pause or an abort stops the playbooks that work on hosts too. Only they can take up an aborted rollout."""
        state, rollouts = self._request.state, read_rollouts(snapshot, HOST_ACTIONS)
        going_on = (rollout for rollout in rollouts if not (rollout.is_finished or rollout.spec.state == "aborted"))
        changed = (replace(rollout.with_spec(state=state), is_requested=True) for rollout in going_on if state)
        return [step for rollout in changed for step in rollout.write_steps()]

    def _update_operands(self, state: FleetState, now: datetime, failures: Failures) -> Plan | None:
        """A halt, its end and a rollback change what is to be deployed, and no other run may be there to do that."""
        if self._context.check_mode or state.fleet.policy.is_being_deleted:
            return None
        if not (self._is_updating_operands or state.has_stale_daemon_sets) or state.rollouts.store(now).steps:
            return None
        operands = self._plan_operands(state.fleet.scope.snapshot, now, failures)
        operands.drop_blocked(failures)
        steps = [step for step in operands.steps if step.verb != "status"]
        plan = Plan(steps, conditions=operands.conditions_with(Progress.SETTLING), live_reads=operands.live_reads)
        self._is_updating_operands = plan.is_unfinished
        return plan if plan.is_unfinished else None

    def _start(self, state: FleetState) -> list[str]:
        """Check the request against the fleet, and return warnings."""
        request, warnings = self._request, []
        require_requested_nodes(request, state.gpu_nodes)
        if state.fleet.policy.is_being_deleted:
            return []
        self._policy_kind = state.fleet.scope.owner.kind
        if request.asks_for_upgrade:
            retried = failed_checks(node for node in state.gpu_nodes if not node.is_exempt_from_rollouts)
            self._run_options = self._run_options._replace(retried_checks=retried)
        selector = Selector.parse(request.node_selector or "")
        if selector.requirements and not any(selector.selects(node.manifest.labels) for node in state.gpu_nodes):
            warnings.append("node_selector matches no GPU node.")
        if request.state and not (state.gates or nodes_due_for_host_work(state.fleet.scope.snapshot)):
            warnings.append(f"Every node has its driver, so there is no rollout to set to {request.state}.")
        # With only_auto, the task that has reconciled the spec just before has given the advice.
        # A preview has it in its plan, and the stored spec may not be the one that is previewed.
        if not (self._options.only_auto or self._context.check_mode) and (nodes := self._asked_for(state)):
            advisor, pools = Advisor(state.fleet), {node.pool for node in nodes}
            warnings += as_warnings(advisor.advise([node.manifest for node in nodes], running_versions(nodes), pools))
        return warnings

    def _compare_with(self, earlier: _EarlierState, state: FleetState) -> None:
        """Stop starting nodes if the run's time is up, or if somebody has changed its target."""
        if self._is_out_of_time(earlier, state):
            self._run_options = self._run_options._replace(is_ending=True)
        if self._retargeted or state.fleet.policy.is_being_deleted:
            return
        for pool, target in state.targets.items():
            if earlier.checksums.get(pool) in (None, target.driver.checksum):
                continue
            rollout = state.rolled_back_rollout(pool)
            if rollout and rollout.spec.target.checksum == earlier.checksums[pool]:
                self.rolled_back.append(rollout)
                self._is_updating_operands = True
            else:
                self._retargeted.append(str(state.fleet.pools_by_name[pool].scope.owner))
                self._run_options = self._run_options._replace(is_superseded=True)

    def _is_out_of_time(self, earlier: _EarlierState, state: FleetState) -> bool:
        """On a large fleet every plan has a step, so a run ends in time only if it stops starting nodes."""
        if self._options.wait:
            return time.monotonic() > self._deadline
        return any(node.name in earlier.taken and node.is_in_progress for node in state.gpu_nodes)

    def _retargeted_condition(self, state: FleetState) -> Condition:
        # A failure would end the wait for the nodes that are in progress.
        is_advancing = any(node.is_advancing for node in state.gpu_nodes)
        return Condition(
            Reason.SPEC_REPLACED,
            "",
            f"Somebody replaced the driver in {truncate_list(self._retargeted)} while this run was under way, so no "
            "further node was started.",
            "To upgrade to theirs, run again.",
            Progress.STALLED if is_advancing else Progress.FAILED,
        )
