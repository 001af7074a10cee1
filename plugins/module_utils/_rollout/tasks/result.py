"""The result of a task that empties nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.text import pluralize, truncate_list
from ..._engine.plan import Step
from ..._engine.reconcile import Outcome
from ..._engine.result import as_result, impact_lines
from ..._fleet.gpu_pods import pod_names
from ..._k8s.kinds import NODE
from ..._k8s.views import Node, Pod
from ..record import Purpose, UpgradeRecord, UpgradeState, state_of


def upgrade_result(outcome: Outcome, run: TaskContext, lead: Sequence[str] = ()) -> Json:
    """The impact is what the run did together with what it has left to do. `lead` starts the summary."""
    plan, steps = outcome.last, outcome.steps
    evicted = pod_names(_subjects(steps, "evict"))
    done = sorted({step.key.name for step in steps if step.key.kind == NODE and _ends_an_upgrade(step)})
    replacements = {step.key: step.restarted for step in steps if step.restarted}
    restarts = Counter(name for names in replacements.values() for name in names)
    summary = list(lead)
    if run.check_mode:
        summary += [f"would replace the driver on {truncate_list(plan.upgrades, 10)}"] * bool(plan.upgrades)
        if plan.upgrades or plan.evictions or plan.awaited:
            summary += impact_lines(plan, restarts)
    else:
        summary += [f"replaced the driver on {pluralize(len(done), 'node')}: {truncate_list(done, 10)}"] * bool(done)
        summary += [f"evicted {pluralize(len(evicted), 'pod')}: {truncate_list(evicted, 10)}"] * bool(evicted)
        summary += [f"still to be upgraded: {truncate_list(plan.upgrades, 10)}"] * bool(plan.upgrades)
    result = as_result(outcome, run, summary)
    result["impact"] = {
        "restarts": dict(restarts),
        "upgrades": sorted({*done, *plan.upgrades}),
        "evictions": sorted({*evicted, *plan.evictions}),
    }
    return result


def _subjects(steps: Sequence[Step], verb: str) -> list[Pod]:
    pods = {step.key: step.before for step in steps if step.verb == verb and isinstance(step.before, Pod)}
    return list(pods.values())


def _ends_an_upgrade(step: Step) -> bool:
    if not (isinstance(step.before, Node) and isinstance(step.after, Node)):
        return False
    record = UpgradeRecord.of(step.before)
    return record.purpose == Purpose.UPGRADE and bool(record.doomed) and state_of(step.after) == UpgradeState.DONE
