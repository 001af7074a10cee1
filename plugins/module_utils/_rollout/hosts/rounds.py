"""This module decides when a round of the playbook begins, and when the run has to give up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ..._common.context import TaskContext
from ..._common.data import Json, checksum
from ..._engine.conditions import Progress, Reason
from ..._engine.plan import Plan, Step
from ..._k8s.snapshot import Snapshot
from ..gpu_rollout.waves import Waves
from ..record import UpgradeState
from .memory import RunMemory
from .orders import SOAK_INSPECTION_SECONDS, add_inspections, find_orders, hosts_to_inspect_for_soak, slurm_surveys
from .planner import HostPlanner, RunSettings, SettledPlan
from .reports import Host

_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS = 1, 15
# A host waits for Slurm's jobs by itself for up to this long, which saves rounds.
_SLURM_WAIT_SECONDS = 600
_WORKING_STATES = (UpgradeState.MAINTENANCE, UpgradeState.RESTART, UpgradeState.VALIDATE)
# The timeout of the run applies to these waits, which have none of their own.
_UNBOUNDED_WAITS = (Reason.GPUS_IN_USE, Reason.SLURM_ERROR)


class Round:
    """Its `plan` is the planner of a reconcile loop, which ends as soon as there are orders for the hosts."""

    def __init__(
        self,
        settings: RunSettings,
        hosts: Sequence[Host],
        memory: RunMemory,
        timeout: int,
        context: TaskContext,
        now: datetime,
    ) -> None:
        self._settings, self._memory, self._timeout, self._context = settings, memory, timeout, context
        self._planner = HostPlanner(settings, hosts, memory, context)
        self._poll_at = now + timedelta(seconds=memory.poll_seconds)
        self._logged: set[str] = set()
        self.orders: dict[str, Json] = {}
        self.settled: SettledPlan | None = None
        memory.worked_at = memory.worked_at or now.timestamp()

    def plan(self, snapshot: Snapshot | None, now: datetime) -> Plan:
        self.orders = self._soak_inspections(snapshot, now)
        if self.orders:
            return Plan()
        self.settled = settled = self._planner.plan(snapshot, now, self._log_step)
        plan = settled.plan
        if self._context.check_mode:
            return plan
        working = self._working_nodes(settled)
        if working:
            self._memory.worked_at = now.timestamp()
        deadline = datetime.fromtimestamp(self._memory.worked_at + self._timeout, UTC)
        is_waiting = bool(plan.conditions_with(Progress.WAITING, Progress.UNCERTAIN))
        if self._memory.failure or self._settings.work.only_sets_state:
            # Only the hosts that are at work, or are returning to service, are still waited for.
            syncing = (Reason.HOST_SYNCING, Reason.API_NOT_SERVED)
            plan = replace(
                plan,
                conditions=[
                    wait
                    for wait in plan.conditions
                    if wait.is_retryable and (wait.subject in working or wait.reason in syncing)
                ],
            )
        elif is_waiting and now > deadline and not any(wait.reason == Reason.HOST_SYNCING for wait in plan.conditions):
            self.give_up(f"No host could be worked on for {self._timeout} s (upgrade_wait_timeout).", plan)
            return self.plan(snapshot, now)
        if all(step.verb == "evict" for step in plan.steps):
            self._find_orders(replace(settled, plan=plan), min([deadline, *plan.requeue_at]), now)
        if self.orders:
            self._log_waits(plan)
            return Plan(plan.steps, notices=plan.notices, sticky_warnings=plan.warnings)
        moments = [deadline + timedelta(seconds=1), self._poll_at, now + timedelta(seconds=SOAK_INSPECTION_SECONDS)]
        return replace(plan, requeue_at=plan.requeue_at + [moment for moment in moments if moment > now])

    def give_up(self, explanation: str, plan: Plan) -> None:
        self._memory.failure = "\n".join([explanation, *plan.unready_messages]).strip()
        self._memory.failure_remark = explanation
        self._memory.failure_conditions = plan.unready_conditions

    def last_orders(self, now: datetime) -> dict[str, Json]:
        """Return the orders that leave the rollout's final status on the hosts."""
        settled = self.settled
        return find_orders(Plan(), settled.nodes, self._planner.store, now, is_last=True) if settled else {}

    def print_once(self, line: str) -> None:
        """A wait outlasts many rounds, and is printed in the first."""
        if line not in self._logged and line not in self._memory.printed:
            self._context.progress(line)
        self._logged.add(line)

    def remember_printed(self) -> None:
        self._memory.printed = sorted(self._logged) or self._memory.printed

    def _log_step(self, step: Step) -> None:
        if step.log_progress:
            self._memory.has_changed = True
            self.print_once(f"{step.key.name}: {step.why}{step.progress_suffix}")

    def _log_waits(self, plan: Plan) -> None:
        """The playbook's own output shows the hosts that it is working on."""
        for wait in plan.unready_conditions:
            if wait.is_retryable and wait.reason not in (Reason.HOST_STEP_RUNNING, Reason.HOST_SYNCING):
                self.print_once(str(wait))

    def _soak_inspections(self, snapshot: Snapshot | None, now: datetime) -> dict[str, Json]:
        if self._context.check_mode or self._memory.failure or self._settings.work.only_sets_state:
            return {}
        fleet, nodes = self._planner.observe(snapshot, now)
        ends = {}
        for rollout in (rollout for rollout in fleet.stored if not rollout.is_finished):
            policy = rollout.spec.overrides.applied_to(fleet.targets[rollout.spec.pool].policy)
            if end := Waves(rollout, policy, {}).soak_ends_at:
                ends[rollout.spec.pool] = end
        return {host.name: {"inspect": True} for host in hosts_to_inspect_for_soak(nodes, ends, now)}

    def _working_nodes(self, settled: SettledPlan) -> set[str]:
        unbounded = {wait.subject for wait in settled.plan.conditions if wait.reason in _UNBOUNDED_WAITS}
        started = (node for node in settled.nodes if node.host and node.is_upgrading and not node.is_untouched)
        working = {node.name for node in started if node.state in _WORKING_STATES} - unbounded
        return set() if self._settings.work.only_sets_state else working

    def _find_orders(self, settled: SettledPlan, wake_at: datetime, now: datetime) -> None:
        """A new order is given at once. One that repeats the last only polls its host, and waits for its time."""
        orders = find_orders(settled.plan, settled.nodes, self._planner.store, now, is_last=False)
        surveys = slurm_surveys(settled.nodes)
        has_wait = bool(settled.plan.conditions_with(Progress.WAITING))
        awaits_slurm = has_wait and any(survey["awaited_nodes"] for survey in surveys.values())
        # If only one Slurm cluster's jobs are left to wait for, one of its hosts does the waiting.
        is_in_cluster = any(node.is_in_kubernetes and (node.is_due or node.is_upgrading) for node in settled.nodes)
        waits_on_host = awaits_slurm and not (orders or is_in_cluster) and len(surveys) == 1
        is_poll_due = bool(orders or awaits_slurm) and now >= self._poll_at
        is_new = self._has_new_order(orders, settled)
        if not (is_new or waits_on_host or is_poll_due):
            return
        self._remember(orders, is_new=is_new)
        seconds = min(max((wake_at - now).total_seconds() + 1, 1), _SLURM_WAIT_SECONDS)
        for name, survey in surveys.items():
            waiting = {"awaited_nodes": survey["awaited_nodes"], "wait_seconds": seconds} if waits_on_host else {}
            orders.setdefault(name, {}).update(survey=survey["survey"], **waiting)
        add_inspections(orders, settled.nodes, now)
        self.orders = orders

    def _has_new_order(self, orders: dict[str, Json], settled: SettledPlan) -> bool:
        silent = {node.host.name for node in settled.nodes if node.host and node.host.unreachable_since}
        return any(self._memory.last_orders.get(name) != checksum(orders[name]) for name in orders.keys() - silent)

    def _remember(self, orders: dict[str, Json], *, is_new: bool) -> None:
        """Polls back off until there is a new order."""
        memory = self._memory
        memory.last_orders |= {name: checksum(order) for name, order in orders.items()}
        longer = min(max(memory.poll_seconds, _FIRST_POLL_SECONDS) * 1.5, _MAX_POLL_SECONDS)
        memory.poll_seconds = _FIRST_POLL_SECONDS if is_new else longer
