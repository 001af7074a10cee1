"""Observe, plan and apply, until nothing is left to do."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ._errors import FleetError
from ._kube.apply import take_steps
from ._kube.client import Client
from ._kube.snapshot import LiveSnapshot
from ._objects import Key
from ._plan.snapshot import Snapshot
from ._plan.steps import Plan, Step
from ._run import Run

Planner = Callable[[Snapshot, datetime, Mapping[Key, str]], Plan]

# Even without `wait`, a run stays this long after its last write for Kubernetes to catch up, to finish what it began.
SETTLE_SECONDS = 60
# An object that needs writing in this many passes in a row has another writer.
MAX_ATTEMPTS = 10
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


@dataclass
class Outcome:
    """The steps that were taken or, in check mode, would be; and the last plan, which says how things stand."""

    steps: list[Step] = field(default_factory=list)
    last: Plan = field(default_factory=Plan)
    warnings: list[str] = field(default_factory=list)
    failure: str = ""


def reconcile(client: Client, planner: Planner, run: Run, *, wait: bool, timeout: float) -> Outcome:
    outcome = Outcome()
    try:
        _Loop(client, planner, run, outcome).run(wait=wait, timeout=timeout)
    except FleetError as error:
        outcome.failure = str(error).replace(" Nothing was changed.", "") if outcome.steps else str(error)
    outcome.warnings = list(dict.fromkeys(outcome.warnings + outcome.last.warnings))
    return outcome


class _Loop:
    def __init__(self, client: Client, planner: Planner, run: Run, outcome: Outcome) -> None:
        self.client, self.planner, self.options, self.outcome = client, planner, run, outcome
        self.failures: dict[Key, str] = {}
        self.attempts: Counter[Key] = Counter()
        self.shown: list[str] = []

    def run(self, *, wait: bool, timeout: float) -> None:
        outcome, pause = self.outcome, _FIRST_PAUSE
        started = last_write = time.monotonic()
        while True:
            began = time.monotonic()
            snapshot = LiveSnapshot(self.client)
            plan = outcome.last = self.planner(snapshot, datetime.now(UTC), self.failures)
            outcome.warnings += plan.notices
            writes = [step for step in plan.steps if step.verb != "status"]
            if self.options.check_mode:
                outcome.steps = writes + plan.later
                break
            self._take(snapshot, plan.steps)
            now = time.monotonic()
            if writes:
                last_write, pause = now, _FIRST_PAUSE
                continue
            waits = wait and (plan.waits or plan.settling) and not plan.failures and now < started + timeout
            settles = plan.settling and now < last_write + min(SETTLE_SECONDS, timeout)
            if not (waits or settles):
                break
            self._show(plan.reasons if waits else plan.settling, is_brief=now - last_write < 1)
            # A large cluster is not asked again for twice as long as it took to answer.
            time.sleep(max(pause, 2 * (now - began)))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        if failures := list(dict.fromkeys([*plan.failures, *self.failures.values()])):
            outcome.failure = "\n".join(failures)
        elif wait and plan.reasons and not self.options.check_mode:
            verdict = (
                f" after {timeout:g} s (wait_timeout)" if plan.waits or plan.settling else ", and waiting will not help"
            )
            outcome.failure = "\n".join([f"Not ready{verdict}.", *plan.reasons])

    def _take(self, snapshot: Snapshot, steps: list[Step]) -> None:
        applied = take_steps(self.client, snapshot, steps)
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

    def _show(self, reasons: list[str], *, is_brief: bool) -> None:
        """Only what is new, and nothing for a wait too short to notice."""
        if not is_brief:
            for line in reasons:
                if line not in self.shown:
                    self.options.progress(line)
            self.shown = reasons
