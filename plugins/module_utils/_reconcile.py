"""Observe, plan and apply, until nothing is left to do."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from ._errors import FleetError
from ._kube.apply import take_steps
from ._kube.client import Client
from ._kube.snapshot import LiveSnapshot
from ._kube.watch import Watcher
from ._objects import Key
from ._plan.snapshot import Snapshot
from ._plan.steps import Plan, Step
from ._run import Run

Planner = Callable[[Snapshot, datetime, Mapping[Key, str]], Plan]

# Even without `wait`, a run stays this long after its last write for Kubernetes to catch up, to finish what it began.
SETTLE_SECONDS = 60
# An object that needs writing in this many passes in a row has another writer.
MAX_ATTEMPTS = 10
# Another run's edit takes several writes, and a pass that falls between them can see a dead end that is none.
STALL_SECONDS = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# A shorter wait is not shown.
_NOTICEABLE_SECONDS = 1
# For what no watch covers: single objects, and kinds that the cluster does not have yet.
_RESYNC_SECONDS = 60
# An admission webhook gives no sign when it changes its mind. kubectl waits as long.
_EVICTION_RETRY = timedelta(seconds=5)


@dataclass
class Outcome:
    """The steps that were taken or, in check mode, would be; and the last plan, which says how things stand."""

    steps: list[Step] = field(default_factory=list)
    last: Plan = field(default_factory=Plan)
    warnings: list[str] = field(default_factory=list)
    failure: str = ""


def reconcile(
    client: Client, planner: Planner, run: Run, *, wait: bool, timeout: float, watches: bool = False
) -> Outcome:
    """With `watches`, a wait ends at the next event or deadline. Without, the cluster is asked every few seconds."""
    outcome, watcher = Outcome(), Watcher(client) if watches else None
    try:
        _Loop(client, planner, run, outcome, watcher).run(wait=wait, timeout=timeout)
    except FleetError as error:
        outcome.failure = str(error).replace(" Nothing was changed.", "") if outcome.steps else str(error)
    finally:
        if watcher:
            watcher.close()
    outcome.warnings = list(dict.fromkeys(outcome.warnings + outcome.last.warnings))
    return outcome


class _Loop:
    def __init__(self, client: Client, planner: Planner, run: Run, outcome: Outcome, watcher: Watcher | None) -> None:
        self.client, self.planner, self.options, self.outcome, self.watcher = client, planner, run, outcome, watcher
        self.failures: dict[Key, str] = {}
        self.attempts: Counter[Key] = Counter()
        self.shown: list[str] = []
        self.last_write, self.pause = time.monotonic(), _FIRST_PAUSE
        self.stalled_at: float | None = None

    def run(self, *, wait: bool, timeout: float) -> None:
        outcome, end = self.outcome, time.monotonic() + timeout
        while True:
            began = time.monotonic()
            if self.watcher:
                self.watcher.forget()
            snapshot = LiveSnapshot(self.client)
            plan = outcome.last = self.planner(snapshot, datetime.now(UTC), self.failures)
            outcome.warnings += plan.notices
            if self.options.check_mode:
                outcome.steps = [step for step in plan.steps if step.verb != "status"] + plan.later
                break
            if self._take(snapshot, plan):
                self.last_write, self.pause, self.stalled_at = time.monotonic(), _FIRST_PAUSE, None
                continue
            now = time.monotonic()
            until = self._patience(plan, now, end) if wait and not plan.failures else now
            settles = self.last_write + min(SETTLE_SECONDS, timeout) if plan.settling else now
            if max(until, settles) <= now:
                break
            self._rest(snapshot, plan, plan.reasons if until > now else plan.settling, began, max(until, settles))
        if failures := list(dict.fromkeys([*plan.failures, *self.failures.values()])):
            outcome.failure = "\n".join(failures)
        elif wait and plan.reasons and not self.options.check_mode:
            verdict = (
                f" after {timeout:g} s (wait_timeout)" if plan.waits or plan.settling else ", and waiting will not help"
            )
            outcome.failure = "\n".join([f"Not ready{verdict}.", *plan.reasons])

    def _patience(self, plan: Plan, now: float, end: float) -> float:
        """Until when the plan is worth waiting for."""
        if plan.waits or plan.settling:
            self.stalled_at = None
            return end
        if not (plan.stalls and self.watcher):
            return now
        self.stalled_at = self.stalled_at or now
        return min(self.stalled_at + STALL_SECONDS, end)

    def _rest(self, snapshot: LiveSnapshot, plan: Plan, reasons: list[str], began: float, until: float) -> None:
        now = time.monotonic()
        # A large cluster is not asked again for twice as long as it took to answer.
        earliest = now + 2 * (now - began)
        noticeable = self.last_write + _NOTICEABLE_SECONDS
        if self.watcher and self.watcher.is_complete:
            self.watcher.follow(snapshot.listings)
        if self.watcher and self.watcher.is_complete:
            due = [now + (deadline - datetime.now(UTC)).total_seconds() for deadline in plan.deadlines]
            latest = min(until, now + _RESYNC_SECONDS, *due)
            if not self.watcher.wait(min(noticeable, latest) - time.monotonic()) or now >= noticeable:
                self._show(reasons)
                self.watcher.wait(latest - time.monotonic())
        else:
            if now >= noticeable:
                self._show(reasons)
            earliest, self.pause = max(earliest, now + self.pause), min(self.pause * 1.5, _LONGEST_PAUSE)
        time.sleep(max(earliest - time.monotonic(), 0))

    def _take(self, snapshot: Snapshot, plan: Plan) -> bool:
        """Whether the cluster has to be read again at once."""
        applied = take_steps(self.client, snapshot, plan.steps)
        for step in (one for one in applied.done if one.is_news):
            self.options.progress(f"{'/'.join(filter(None, (step.key.namespace, step.key.name)))}: {step.why}")
        self.outcome.steps += [step for step in applied.done if step.verb != "status"]
        if applied.outage:
            raise applied.outage
        self.failures |= applied.failed
        tried = [*applied.stale, *(step.key for step in applied.done if step.verb != "status")]
        self.attempts = Counter({key: self.attempts[key] + 1 for key in tried})
        for key, count in self.attempts.items():
            if count >= MAX_ATTEMPTS:
                cause = applied.stale.get(key, f"{key} does not stay as it is written.")
                self.failures[key] = f"{cause} That happened {count} times; look for another writer or a webhook."
        if applied.stale:
            time.sleep(_FIRST_PAUSE * max(self.attempts.values()))
        if applied.deferred:
            plan.stalls += applied.deferred.values()
            plan.deadlines.append(datetime.now(UTC) + _EVICTION_RETRY)
        return any(step.verb != "status" and step.key not in applied.deferred for step in plan.steps)

    def _show(self, reasons: list[str]) -> None:
        for line in reasons:
            if line not in self.shown:
                self.options.progress(line)
        self.shown = reasons
