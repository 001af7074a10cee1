"""The result of a task that empties nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from .._data import Json, counted, some
from .._objects import NODE, POD, Manifest
from .._plan.gpu_pods import pod_names
from .._plan.steps import Step
from .._plan.upgrade.record import Purpose, Record, State, state_of
from .._reconcile import Outcome
from .._report import as_result, impact_lines
from .._run import Run


def upgrade_result(outcome: Outcome, run: Run, lead: Sequence[str] = ()) -> Json:
    """The impact is what the run did together with what it has left to do. `lead` starts the summary."""
    plan, steps = outcome.last, outcome.steps
    evicted = pod_names(_subjects(steps, "evict"))
    done = sorted({step.key.name for step in steps if step.key.kind == NODE and _ends_an_upgrade(step)})
    replacements = {step.key: step.restarted for step in steps if step.restarted}
    restarts = Counter(name for names in replacements.values() for name in names)
    summary = list(lead)
    if run.check_mode:
        summary += [f"would replace the driver on {some(plan.upgrades, 10)}"] * bool(plan.upgrades)
        if plan.upgrades or plan.evictions or plan.awaited:
            summary += impact_lines(plan, restarts)
    else:
        summary += [f"replaced the driver on {counted(len(done), 'node')}: {some(done, 10)}"] * bool(done)
        summary += [f"evicted {counted(len(evicted), 'pod')}: {some(evicted, 10)}"] * bool(evicted)
        summary += [f"still to be upgraded: {some(plan.upgrades, 10)}"] * bool(plan.upgrades)
    result = as_result(outcome, run, summary)
    result["impact"] = {
        "restarts": dict(restarts),
        "upgrades": sorted({*done, *plan.upgrades}),
        "evictions": sorted({*evicted, *plan.evictions}),
    }
    return result


def _subjects(steps: Sequence[Step], verb: str) -> list[Manifest]:
    pods = {step.key: step.before for step in steps if step.verb == verb and step.key.kind == POD and step.before}
    return list(pods.values())


def _ends_an_upgrade(step: Step) -> bool:
    record = Record.of(step.before or {})
    return record.purpose == Purpose.UPGRADE and bool(record.doomed) and state_of(step.after or {}) == State.DONE
