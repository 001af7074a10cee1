"""This module builds the result of a task that drains nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..._common.context import TaskContext
from ..._common.data import merged
from ..._common.text import pluralize, truncate_list
from ..._engine.plan import Step
from ..._engine.reconcile import Outcome
from ..._engine.result import Impact, ReconcileResult, impact_lines
from ..._k8s.views import Node
from ..record import Purpose, UpgradeRecord, UpgradeState, state_of


@dataclass(kw_only=True)
class UpgradeResult(ReconcileResult):
    @classmethod
    def of_drain(cls, outcome: Outcome, context: TaskContext, first_lines: Sequence[str] = ()) -> Self:
        """The impact is what the run did together with what it has left to do."""
        plan, steps = outcome.last_plan, outcome.steps
        evicted = sorted({step.before.qualified_name for step in steps if step.verb == "evict" and step.before})
        upgraded = sorted({step.key.name for step in steps if _finishes_an_upgrade(step)})
        # A step can be taken more than once, so each object counts only once.
        replacements = {step.key: step.restarted_daemon_sets for step in steps if step.restarted_daemon_sets}
        restarts = Counter(name for names in replacements.values() for name in names)

        summary = list(first_lines)
        if context.check_mode:
            if plan.upgrades:
                summary.append(f"would replace the driver on {truncate_list(plan.upgrades, 10)}")
            if plan.upgrades or plan.evictions or plan.awaited_pods:
                summary += impact_lines(plan, restarts)
        else:
            if upgraded:
                summary.append(
                    f"replaced the driver on {pluralize(len(upgraded), 'node')}: {truncate_list(upgraded, 10)}"
                )
            if evicted:
                summary.append(f"evicted {pluralize(len(evicted), 'pod')}: {truncate_list(evicted, 10)}")
            if plan.upgrades:
                summary.append(f"still to be upgraded: {truncate_list(plan.upgrades, 10)}")
        result = cls.of(outcome, context, summary)
        result.impact = Impact(restarts, sorted({*upgraded, *plan.upgrades}), sorted({*evicted, *plan.evictions}))
        return result


def _finishes_an_upgrade(step: Step) -> bool:
    if not (isinstance(step.before, Node) and step.verb == "patch"):
        return False
    record = UpgradeRecord.of(step.before)
    was_replacing = record.purpose == Purpose.UPGRADE and bool(record.pods_to_replace)
    return was_replacing and state_of(merged(step.before, step.body)) == UpgradeState.DONE
