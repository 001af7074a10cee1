"""This module is the reconcile loop of every task: read, plan and apply, until nothing is left to do."""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import TYPE_CHECKING

from .._common.context import TaskContext
from .._common.errors import AccessDenied, FleetError
from .._common.garbage_collector import garbage_collector_paused
from .._k8s.client import Client
from .._k8s.connection import ConnectedContext
from .._k8s.kinds import CLUSTER_POLICY, CRD, EVENT, GPU_CLUSTER, LEASE, NODE, NVIDIA_DRIVER, Key, Kind
from .._k8s.live_snapshot import fetch
from .._k8s.objects import Manifest
from .._k8s.snapshot import Snapshot
from .._k8s.views import Node
from .apply import ApplyResult, apply_steps
from .conditions import Condition, Reason, conditions_of
from .events import publishable
from .guards import refuse_newer_release, refuse_while_gpu_operator_runs
from .plan import Plan, Planner, Step
from .progress import Countdown, describe_steps
from .rate_limiter import WriteRateLimiter
from .reader import Reader
from .vaulted_values import vaulted_values_in
from .waiter import FIRST_BACKOFF_SECONDS, RESYNC_SECONDS, Waiter

if TYPE_CHECKING:
    from .._k8s.cache.cache import Cache

# An object that needs the same write this many times in a row has another writer.
MAX_ATTEMPTS = 10
# No event tells when an admission webhook would allow an eviction. kubectl retries at the same interval.
_EVICTION_RETRY = timedelta(seconds=5)
# A run that waits for its result starts a cache after this many plans, even if each has had something to write.
_LIVE_PLANS = 2


@dataclass
class Outcome:
    # These steps were applied or, in check mode, would be. A node's `after` may be only its patch, to save memory.
    steps: list[Step] = field(default_factory=list)
    # The last plan says how things stand.
    last_plan: Plan = field(default_factory=Plan)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # This is the message of a task that has failed.
    failure: str = ""
    # These lines say what the conditions of a failure do not, such as why the run gave up.
    remarks: list[str] = field(default_factory=list)
    # These ended the run at once, so the last plan does not have them.
    errors: list[Condition] = field(default_factory=list)
    # The last plan was made from this snapshot.
    snapshot: Snapshot | None = None


@dataclass(frozen=True, kw_only=True)
class OperatorContext(ConnectedContext):
    """A task runs in this context inside the operator's loop, which does the waiting and writes the status."""

    # The loop gets each outcome here, even if the task crashes.
    outcomes: list[Outcome] = field(default_factory=list)
    rate_limiter: WriteRateLimiter = field(default_factory=WriteRateLimiter)
    # A preview has no cache.
    cache: Cache | None = None


def reconcile(
    client: Client,
    planner: Planner,
    context: TaskContext,
    *,
    wait: bool,
    timeout: float,
    use_watches: bool = False,
    use_cache: bool = False,
    beside_gpu_operator: bool = False,
) -> Outcome:
    """Apply the planner's plans until one has no steps and nothing to wait for.

    With `use_watches`, a change ends a wait at once. With `use_cache`, a long run also plans from what its watches
    say, so its plans have to name their `live_reads`. In the operator, every task plans from the cache.

    Nothing is written while NVIDIA's GPU Operator runs, unless `beside_gpu_operator` is set.
    """
    outcome = Outcome()
    reader = Reader(client, may_watch=use_watches or use_cache, plans_live=not use_cache)
    if isinstance(context, OperatorContext):
        context.outcomes.append(outcome)
        reader, timeout = Reader(client, context.cache), 0
    waiter = Waiter(reader, context.progress, wait=wait, timeout=timeout)
    try:
        loop = _ReconcileLoop(client, reader, planner, context, outcome, check_gpu_operator=not beside_gpu_operator)
        loop.run(waiter)
        plan = outcome.last_plan
        if plan.failures:
            outcome.failure = "\n".join(map(str, plan.failures))
        elif wait and not plan.is_ready and not context.check_mode:
            outcome.remarks = [waiter.explain_giving_up(plan)]
            outcome.failure = "\n".join([*outcome.remarks, *plan.unready_messages])
    except FleetError as error:
        outcome.errors = conditions_of(error)
        # The text of a refusal says that nothing was changed, which is untrue after an earlier write.
        outcome.failure = "\n".join(map(str, outcome.errors)) if outcome.steps else str(error)
    finally:
        reader.close()
    outcome.warnings = list(dict.fromkeys(outcome.warnings + outcome.last_plan.warnings))
    return outcome


def _without_copy_of_node(step: Step) -> Step:
    """A run can write every node of a fleet. Only a diff needs the whole result of each patch."""
    return replace(step, after=Node(step.body)) if step.key.kind == NODE and step.verb == "patch" else step


class _ReconcileLoop:
    def __init__(
        self,
        client: Client,
        reader: Reader,
        planner: Planner,
        context: TaskContext,
        outcome: Outcome,
        *,
        check_gpu_operator: bool,
    ) -> None:
        self._client = client
        self._reader = reader
        self._planner = planner
        self._context = context
        self._outcome = outcome
        self._check_gpu_operator = check_gpu_operator
        self._failures: dict[Key, Condition] = {}
        self._attempts: Counter[tuple[Key, str]] = Counter()
        self._next_release_check = 0.0
        self._denied_notices: set[Kind] = set()

    def run(self, waiter: Waiter) -> None:
        outcome = self._outcome
        for plans in count():
            if plans == _LIVE_PLANS and waiter.waits_for_result and not self._reader.plans_live:
                self._reader.start_cache()
            waiter.before_reading()
            snapshot, plan = self._confirmed_plan()
            # These checks wait for a first write, so that they cost a run with nothing to do no request.
            if plan.steps and self._check_gpu_operator:
                refuse_while_gpu_operator_runs(snapshot, datetime.now(UTC))
                self._check_gpu_operator = False
            if plan.steps or (plan.deferred and self._context.check_mode):
                self._check_release()
            outcome.last_plan = plan
            if self._context.check_mode:
                outcome.steps = [step for step in plan.all_steps if step.is_change]
                # Ansible's callbacks would quote and wrap a table in a result.
                for line in (line for forecast in plan.forecasts for line in forecast["text"]):
                    self._context.progress(line)
                return
            if self._apply(snapshot, plan):
                waiter.after_writing()
                self._reader.keep_settled_crds(snapshot, plan)
                # The plan lives until the next one is made, and may have a copy of every node.
                plan.steps = [step for step in plan.steps if step.key.kind != NODE]
            elif not waiter.wait_for_change(snapshot, plan):
                # A status write may have failed since the plan was made.
                plan.drop_blocked(self._failures)
                return

    def _confirmed_plan(self) -> tuple[Snapshot, Plan]:
        """Plan again for as long as the API server contradicts what a cache has said."""
        outcome, snapshot = self._outcome, self._reader.snapshot()
        while True:
            outcome.snapshot = snapshot
            plan = self._plan(snapshot)
            plan.drop_blocked(self._failures)
            newer = self._reader.newer_snapshot(snapshot, plan)
            if newer is None:
                outcome.warnings += plan.sticky_warnings
                outcome.notes = outcome.notes or plan.notes
                return snapshot, plan
            snapshot = newer

    def _plan(self, snapshot: Snapshot) -> Plan:
        """Run the planner, and learn which values are secret before any message or diff can show them."""
        steps = []
        try:
            with garbage_collector_paused():
                plan = self._planner(snapshot, datetime.now(UTC), self._failures)
            steps = plan.all_steps
            return plan
        finally:
            self._context.secrets.update(vaulted_values_in(snapshot, steps))

    def _check_release(self) -> None:
        """A newer release may arrive during a long run, so this check is repeated."""
        if time.monotonic() < self._next_release_check:
            return
        try:
            for kind in (CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER):
                refuse_newer_release(fetch(self._client, Key(CRD, "", kind.crd_name), metadata_only=True))
        except AccessDenied as error:
            self._outcome.warnings.append(f"It is not known whether a newer release runs this cluster ({error.cause}).")
        self._next_release_check = time.monotonic() + RESYNC_SECONDS

    def _apply(self, snapshot: Snapshot, plan: Plan) -> bool:
        """Apply the plan's steps. Return whether the cluster has to be read again at once."""
        steps, rate_limiter = plan.steps, None
        if isinstance(self._context, OperatorContext):
            steps = [step for step in steps if step.verb != "status"]
            rate_limiter = self._context.rate_limiter
            if throttled := rate_limiter.throttled(steps):
                self._failures |= throttled
                return True
        countdown = Countdown(self._context.progress, "Written so far", "object")
        countdown.update(len(steps))
        result = apply_steps(self._client, snapshot, steps, self._reader.cache, countdown.count_one)
        done = [step for step in result.done if step.verb != "status"]
        changes = (step for step in done if step.is_change)
        self._outcome.steps += changes if self._context.diff else map(_without_copy_of_node, changes)
        if rate_limiter:
            rate_limiter.record(done)
        for line in describe_steps(done):
            self._context.progress(line)
        if result.outage:
            raise result.outage
        self._send_notices(snapshot, plan.notices, unwritten={step.key for step in steps} - {step.key for step in done})
        self._failures |= {key: Condition.from_error(error, key) for key, error in result.failed.items()}
        self._count_attempts([*done, *(step for step in plan.steps if step.key in result.conflicts)], result)
        if result.conflicts:
            backoff = FIRST_BACKOFF_SECONDS * max(self._attempts.values(), default=1)
            time.sleep(backoff * random.uniform(0.5, 1.5))
        for key, error in result.refused_evictions.items():
            refusal = Condition.stalled(Reason.EVICTION_REFUSED, key, error.message_about(key))
            plan.conditions.append(replace(refusal, pod=f"{key.namespace}/{key.name}"))
            plan.requeue_at.append(datetime.now(UTC) + _EVICTION_RETRY)
        return any(step.verb != "status" and step.key not in result.refused_evictions for step in plan.steps)

    def _send_notices(self, snapshot: Snapshot, notices: Sequence[Step], unwritten: Set[Key]) -> None:
        """A notice about a write that did not happen is dropped. A kind that is forbidden is tried only once."""
        sendable = []
        for notice in notices:
            if notice.key.kind not in self._denied_notices and unwritten.isdisjoint(notice.depends_on):
                is_event = notice.key.kind == EVENT
                body = publishable(Manifest(notice.body), self._context.secrets) if is_event else notice.body
                sendable.append(replace(notice, body=body, depends_on=()))
        for key, error in apply_steps(self._client, snapshot, sendable, self._reader.cache).failed.items():
            if isinstance(error, AccessDenied) and key.kind not in self._denied_notices:
                self._denied_notices.add(key.kind)
                self._outcome.warnings.append(f"Other tools cannot see the progress of the nodes. {error}")

    def _count_attempts(self, steps: Sequence[Step], result: ApplyResult) -> None:
        """Give up on an object that keeps needing the same write. A Lease is exempt, since many runs write it."""
        writes = [(step.key, step.why) for step in steps if step.key.kind != LEASE]
        self._attempts = Counter({write: self._attempts[write] + 1 for write in writes})
        for (key, _), attempts in self._attempts.items():
            if attempts >= MAX_ATTEMPTS:
                conflict = result.conflicts.get(key)
                cause = conflict.message_about(key) if conflict else "another controller keeps reverting it."
                message = f"{cause} That happened {attempts} times."
                remediation = "Look for another writer or a webhook."
                self._failures[key] = Condition.failed(Reason.WRITE_CONFLICT, key, message, remediation)
