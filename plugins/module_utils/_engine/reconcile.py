"""Observe, plan and apply, until nothing is left to do."""

from __future__ import annotations

import random
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import chain

from .._common.context import TaskContext
from .._common.errors import AccessDenied, FleetError
from .._k8s.client import Client
from .._k8s.connection import ConnectedContext
from .._k8s.kinds import CLUSTER_POLICY, CRD, GPU_CLUSTER, LEASE, NVIDIA_DRIVER, Key
from .._k8s.live_snapshot import LiveSnapshot, fetch
from .._k8s.names import UPGRADE_RECORD, VAULT_MARKS
from .._k8s.snapshot import FULL_NODES, NODES, POLICIES, POOLS, Snapshot
from .._k8s.watch import Watcher
from .apply import apply_steps
from .guards import refuse_newer_release, refuse_while_gpu_operator_runs
from .plan import Plan, Step
from .rate_limiter import WriteRateLimiter
from .vault import earlier_values, marked_values
from .waiter import FIRST_PAUSE, RESYNC_SECONDS, Waiter

Planner = Callable[[Snapshot, datetime, Mapping[Key, str]], Plan]

# An object that needs the same write in this many passes in a row has another writer.
MAX_ATTEMPTS = 10
# An admission webhook gives no sign when it changes its mind. kubectl waits as long.
_EVICTION_RETRY = timedelta(seconds=5)


@dataclass
class Outcome:
    """The steps that were taken or, in check mode, would be; and the last plan, which says how things stand."""

    steps: list[Step] = field(default_factory=list)
    last: Plan = field(default_factory=Plan)
    warnings: list[str] = field(default_factory=list)
    failure: str = ""
    # What that plan was made from.
    snapshot: LiveSnapshot | None = None


@dataclass(frozen=True, kw_only=True)
class OperatorContext(ConnectedContext):
    """A run within a loop, which does the waiting and writes the status. It gets each outcome, even of a crash."""

    outcomes: list[Outcome] = field(default_factory=list)
    repeats: WriteRateLimiter = field(default_factory=WriteRateLimiter)


def reconcile(
    client: Client,
    planner: Planner,
    run: TaskContext,
    *,
    wait: bool,
    timeout: float,
    watches: bool = False,
    beside_gpu_operator: bool = False,
) -> Outcome:
    """With `watches`, a wait ends at the next event or deadline. Without, the cluster is asked every few seconds.

    Only with `beside_gpu_operator` is anything written while that runs.
    """
    outcome, watcher = Outcome(), Watcher(client) if watches else None
    if isinstance(run, OperatorContext):
        run.outcomes.append(outcome)
        timeout = 0
    waiter = Waiter(watcher, run.progress, wait=wait, timeout=timeout)
    try:
        _Loop(client, planner, run, outcome, is_wary=not beside_gpu_operator).run(waiter)
        if not outcome.failure and wait and outcome.last.reasons and not run.check_mode:
            outcome.failure = "\n".join([waiter.verdict(outcome.last), *outcome.last.reasons])
    except FleetError as error:
        outcome.failure = re.sub(r"\sNothing was changed\.", "", str(error)) if outcome.steps else str(error)
    finally:
        if watcher:
            watcher.close()
    outcome.warnings = list(dict.fromkeys(outcome.warnings + outcome.last.warnings))
    return outcome


class _Loop:
    def __init__(self, client: Client, planner: Planner, run: TaskContext, outcome: Outcome, *, is_wary: bool) -> None:
        self.is_wary = is_wary
        self.client, self.planner, self.options, self.outcome = client, planner, run, outcome
        self.failures: dict[Key, str] = {}
        self.attempts: Counter[tuple[Key, str]] = Counter()
        self.version_check_due = 0.0

    def run(self, waiter: Waiter) -> None:
        outcome = self.outcome
        while True:
            waiter.before_reading()
            snapshot = outcome.snapshot = LiveSnapshot(self.client)
            plan = self._plan(snapshot)
            plan.drop_blocked(self.failures)
            if self.is_wary and plan.steps:
                refuse_while_gpu_operator_runs(snapshot, datetime.now(UTC))
                # Once for each run is enough, and costs a run that has nothing to write no request.
                self.is_wary = False
            if plan.steps or (plan.later and self.options.check_mode):
                self._check_version()
            outcome.last = plan
            outcome.warnings += plan.notices
            if self.options.check_mode:
                outcome.steps = [step for step in plan.steps + plan.later if step.is_change]
                break
            if self._take(snapshot, plan):
                waiter.after_writing()
            elif not waiter.rest(snapshot, plan):
                break
        outcome.failure = "\n".join(dict.fromkeys([*plan.failures, *self.failures.values()]))

    def _plan(self, snapshot: LiveSnapshot) -> Plan:
        """It also learns which values are marked as secret, before any message or diff can show them."""
        steps = []
        try:
            plan = self.planner(snapshot, datetime.now(UTC), self.failures)
            steps = plan.steps + plan.later
            return plan
        finally:
            self.options.secrets.update(_vaulted_values_in(snapshot, steps))

    def _check_version(self) -> None:
        """A newer release may arrive during a long run, so this is repeated."""
        if time.monotonic() < self.version_check_due:
            return
        try:
            for kind in (CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER):
                refuse_newer_release(fetch(self.client, Key(CRD, "", kind.crd_name), metadata_only=True))
        except AccessDenied as error:
            self.outcome.warnings.append(f"It is not known whether a newer release runs this cluster: {error.cause}.")
        self.version_check_due = time.monotonic() + RESYNC_SECONDS

    def _take(self, snapshot: Snapshot, plan: Plan) -> bool:
        """Whether the cluster has to be read again at once."""
        loop = self.options if isinstance(self.options, OperatorContext) else None
        steps = [step for step in plan.steps if not (loop and step.verb == "status")]
        if loop and (objections := loop.repeats.objections(steps)):
            self.failures |= objections
            return True
        applied = apply_steps(self.client, snapshot, steps)
        done = [step for step in applied.done if step.verb != "status"]
        self.outcome.steps += [step for step in done if step.is_change]
        if loop:
            loop.repeats.note(done)
        for step in (one for one in done if one.is_news):
            self.options.progress(
                f"{'/'.join(filter(None, (step.key.namespace, step.key.name)))}: {step.why}{step.remark}"
            )
        if applied.outage:
            raise applied.outage
        self.failures |= applied.failed
        tried = [*done, *(step for step in plan.steps if step.key in applied.stale)]
        # A Lease is there to be written again and again, and by others too.
        writes = [(step.key, step.why) for step in tried if step.key.kind != LEASE]
        self.attempts = Counter({write: self.attempts[write] + 1 for write in writes})
        for (key, _), count in self.attempts.items():
            if count >= MAX_ATTEMPTS:
                cause = applied.stale.get(key, f"{key} does not stay as it is written.")
                self.failures[key] = f"{cause} That happened {count} times; look for another writer or a webhook."
        if applied.stale:
            time.sleep(FIRST_PAUSE * max(self.attempts.values(), default=1) * random.uniform(0.5, 1.5))
        if applied.deferred:
            plan.stalls += applied.deferred.values()
            plan.deadlines.append(datetime.now(UTC) + _EVICTION_RETRY)
        return any(step.verb != "status" and step.key not in applied.deferred for step in plan.steps)


def _vaulted_values_in(snapshot: LiveSnapshot, steps: Sequence[Step]) -> set[str]:
    """A workload that is held and a node's record of its previous driver have values of an earlier spec."""
    objects = [obj for step in steps for obj in (step.before, step.after) if obj]
    resources = [
        *snapshot.already_listed(*POLICIES, POOLS),
        *(obj for obj in objects if VAULT_MARKS in obj.annotations),
    ]
    contents = ([obj.get("spec"), obj.get("data")] for obj in objects)
    nodes = [*snapshot.already_listed(NODES, FULL_NODES), *objects]
    records = (node.json_annotation(UPGRADE_RECORD).get("previous") for node in nodes)
    return earlier_values(chain(contents, records), resources).union(*map(marked_values, resources))
