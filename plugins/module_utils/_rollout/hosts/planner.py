"""This module plans one round of a playbook's work on hosts, with the planner that upgrades driver pods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from ..._api.scalars import resolve_int_or_percent
from ..._common.context import TaskContext
from ..._common.text import truncate_list
from ..._engine.conditions import ConditionError, Progress, Reason, RefusedError
from ..._engine.plan import Plan, Step
from ..._k8s.kinds import LEASE
from ..._k8s.snapshot import Snapshot
from ..budget import DisruptionBudget, lease_key
from ..fleet_state import ClusterState
from ..gpu_rollout.advance import AdvancedRollouts, advance_rollouts
from ..gpu_rollout.lifecycle import CurrentRollouts, by_pool, choose_rollouts
from ..gpu_rollout.request import NO_REQUEST, RolloutRequest
from ..gpu_rollout.rollout import plan_crd_if_missing
from ..planner import plan_upgrade
from ..run_options import RunOptions
from ..steering import reopens_node
from .adoption import adopt_nodes
from .forecast import forecast_work
from .machine import HostStateMachine
from .membership import (
    done_in_finished_pools,
    note_failures_to_retry,
    note_progress,
    rollouts_to_close,
    with_hosts,
    without_retried_failures,
)
from .memory import RunMemory
from .observer import HostFleet
from .refusals import (
    host_refusals,
    refuse_foreign_plan,
    refuse_forgotten_checks,
    refuse_passing_over_all,
    refuse_selector_without_labels,
)
from .reports import Host
from .state import HostState
from .store import POOLS, HostStore
from .work import Work

# A host takes about ten plans between two orders. This limit only keeps a fault in the planner from hanging a run.
_MAX_PLANS = 200


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    work: Work
    request: RolloutRequest
    serial: int | str
    run_id: str
    # This tells whether the run with a given ID is known to be still going.
    is_run_alive: Callable[[str], bool]


@dataclass(frozen=True)
class SettledPlan:
    """This plan has no step left for a host outside Kubernetes."""

    plan: Plan
    nodes: Sequence[HostState]
    rollouts: AdvancedRollouts


class HostPlanner:
    def __init__(self, settings: RunSettings, hosts: Sequence[Host], memory: RunMemory, context: TaskContext) -> None:
        self._settings, self._hosts, self._memory, self._context = settings, hosts, memory, context
        work = settings.work
        local = [host for host in hosts if not host.is_in_kubernetes]
        self.store = HostStore(local, work.action, memory.rollouts, leaves_status_alone=work.only_sets_state)
        self._serial = max(resolve_int_or_percent(settings.serial, len(hosts)), 1)
        self._options = RunOptions(check_mode=context.check_mode, machine=HostStateMachine, max_units=self._serial)

    def observe(self, snapshot: Snapshot | None, now: datetime) -> tuple[HostFleet, list[HostState]]:
        read_fleet = partial(self._read_fleet, ClusterState.read(snapshot, now) if snapshot else None, now)
        if not self._memory.has_begun:
            self._memory.closed_rollouts = rollouts_to_close(read_fleet(), self._settings.request)
            self._begin(read_fleet())
        fleet = read_fleet()
        self._stop_if_taken_over(fleet)
        nodes, finished = fleet.nodes(self._request, self._memory), set(self._memory.finished)
        note_progress(self._memory, nodes)
        return fleet, nodes if finished == self._memory.finished else fleet.nodes(self._request, self._memory)

    def plan(self, snapshot: Snapshot | None, now: datetime, log: Callable[[Step], None]) -> SettledPlan:
        """Apply the steps for the hosts outside Kubernetes to the store, until only those for the cluster are left."""
        for _ in range(_MAX_PLANS):
            settled = self._plan_once(snapshot, now)
            local = [step for step in settled.plan.steps if self.store.is_local(step)]
            if self._context.check_mode or not local:
                self._memory.rollouts = self.store.manifests
                return settled
            for step in local:
                self.store.apply(step, now)
                log(step)
        raise ConditionError.because(Reason.INTERNAL_ERROR, local[0].key, f"its plan does not settle: {local[0].why}.")

    @property
    def _request(self) -> RolloutRequest:
        memory = self._memory
        if memory.is_request_stored:
            return NO_REQUEST
        return replace(self._settings.request, accepted=memory.accepted, ends_abort=memory.ends_abort)

    def _read_fleet(self, cluster: ClusterState | None, now: datetime) -> HostFleet:
        return HostFleet(
            self._settings.work,
            self._hosts,
            cluster,
            self.store,
            self._serial,
            self._context.secrets,
            now,
            closed_rollouts=self._memory.closed_rollouts,
            replaces_aborted=self._request.asks_for_upgrade,
        )

    def _begin(self, fleet: HostFleet) -> None:
        memory, request = self._memory, self._settings.request
        unfinished = [rollout for rollout in fleet.stored if not rollout.is_finished]
        resolved = request.resolved_against(unfinished)
        memory.accepted = {name: list(nodes) for name, nodes in resolved.accepted.items()}
        memory.ends_abort = resolved.ends_abort
        memory.earlier_runs = {rollout.spec.playbook_run for rollout in unfinished}
        memory.finished_earlier = done_in_finished_pools(fleet, request)
        nodes = fleet.nodes(request, memory)
        if not fleet.work.only_sets_state:
            fleet.refuse_unknown_nodes()
            refuse_selector_without_labels(request, nodes)
            refuse_foreign_plan(request.plan, fleet, nodes)
            refuse_forgotten_checks(fleet, request)
            refuse_passing_over_all(fleet, request, nodes)
            if (refusals := host_refusals(nodes)) and not self._context.check_mode:
                raise RefusedError(*refusals)
            for rollout in (rollout for rollout in unfinished if not self._context.check_mode):
                if rollout.spec.playbook_run != self._settings.run_id and self._settings.is_run_alive(
                    rollout.spec.playbook_run
                ):
                    message = "another run of the playbook on this machine is working on it."
                    raise RefusedError.because(
                        Reason.OTHER_RUN_ACTIVE, rollout.key, message, "Wait for that, or stop it."
                    )
        memory.finished_earlier = {node.name for node in nodes if node.is_done and not node.is_upgrading}
        if request.asks_for_upgrade:
            note_failures_to_retry(memory, unfinished, nodes)
        memory.has_begun = True

    def _stop_if_taken_over(self, fleet: HostFleet) -> None:
        """A run cannot tell whether one on another machine is still going, so the later one takes over."""
        known = {*self._memory.earlier_runs, self._settings.run_id, ""}
        taken = [
            str(rollout.key)
            for rollout in fleet.stored
            if not rollout.is_finished and rollout.spec.playbook_run not in known
        ]
        if taken and not fleet.work.only_sets_state:
            message = f"Another run of the playbook has taken over {truncate_list(taken)}, so this one has stopped."
            raise ConditionError.because(Reason.OTHER_RUN_ACTIVE, "", message)

    def _plan_once(self, snapshot: Snapshot | None, now: datetime) -> SettledPlan:
        fleet, nodes = self.observe(snapshot, now)
        request, current = self._request, self._choose_rollouts(fleet, nodes, now)
        rollouts = advance_rollouts(current, fleet.targets, nodes, now)
        gates, governed = rollouts.gates, [node for node in rollouts.nodes if isinstance(node, HostState)]
        if not any(gate.rollout.is_requested or not gate.rollout.manifest.is_stored for gate in gates.values()):
            self._memory.is_request_stored = True
        budget = (
            fleet.cluster.budget(governed) if fleet.cluster else DisruptionBudget(governed, lease_key(""), None, None)
        )
        options = self._options._replace(is_ending=fleet.work.only_sets_state)
        plan = plan_upgrade(rollouts, budget, options, now)
        if not (fleet.work.only_sets_state or self._memory.failure):
            plan += adopt_nodes(governed, gates, plan, now)
        if fleet.cluster is None:
            plan.steps = [step for step in plan.steps if step.key.kind != LEASE]
        elif snapshot and gates.keys() - POOLS.values() and (crd := plan_crd_if_missing(snapshot)).is_unfinished:
            plan.defer()
            plan += crd
        if request.state == "paused" or self._settings.request.state == "paused":
            # Whoever pauses does not expect that command to evict a job.
            plan.steps = [
                step
                for step in plan.steps
                if step.key in {gate.rollout.key for gate in gates.values()} or reopens_node(step)
            ]
        if self._context.check_mode and not fleet.work.only_sets_state:
            plan.unstartable_nodes += [refusal.with_progress(Progress.STALLED) for refusal in host_refusals(governed)]
            plan.forecasts.append(
                forecast_work(fleet, current, nodes, request, self._options._replace(check_mode=False), now)
            )
        return SettledPlan(plan, governed, rollouts)

    def _choose_rollouts(self, fleet: HostFleet, nodes: Sequence[HostState], now: datetime) -> CurrentRollouts:
        current = choose_rollouts(fleet.targets, fleet.stored, nodes, self._request, now)
        nodes_by_pool = by_pool(nodes)
        for pool, rollout in current.by_pool.items():
            if not fleet.work.only_sets_state:
                rollout = without_retried_failures(rollout, fleet.targets[pool], self._memory)
                checks = [check.name for check in fleet.work.health_checks]
                rollout = rollout.with_spec(playbook_run=self._settings.run_id, host_checks=checks)
                rollout = with_hosts(rollout, nodes_by_pool[pool])
            current.by_pool[pool] = rollout
        current.cleanup += fleet.closing_steps
        return current
