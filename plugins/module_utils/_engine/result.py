"""Turns an outcome into a task's result: changes, impact, a summary for people, and the diff."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from .._common.context import TaskContext
from .._common.data import Json, compact
from .._common.text import pluralize, truncate_list
from .._k8s.kinds import CRD, WORKLOADS, Key, Kind
from .diff import diff_of
from .plan import Plan, Step
from .reconcile import Outcome

# Up to this many objects are named in one line of the summary. `changes` always lists each.
_NAMED = {"create": 1, "update": 2, "delete": 3}
_PODS_NAMED = 200


def as_result(outcome: Outcome, run: TaskContext, summary: list[str] | None = None) -> Json:
    """`summary` replaces the one that lists the objects."""
    steps, plan = _one_for_each_object(outcome.steps), outcome.last
    is_preview = run.check_mode and bool(steps)
    reasons = plan.reasons or ([outcome.failure] if outcome.failure else [])
    if is_preview:
        reasons = [f"{pluralize(len(steps), 'change')} would be made first.", *reasons]
    restarts = Counter({step.key.name: step.restarts for step in steps if step.restarts})
    restarts += Counter(step.rolls for step in steps if step.rolls)
    impact = {
        "restarts": dict(restarts),
        "upgrades": plan.upgrades,
        "evictions": plan.evictions,
    }
    if summary is None:
        summary = _summary(steps, impact, run.check_mode, _pending_upgrade_lines(plan))
        if run.check_mode:
            impact["restarts"] = dict(restarts + Counter(plan.upgrade_restarts))
    elif not summary:
        summary = _summary(steps, impact, run.check_mode, [])
    blockers = set(plan.blockers)
    foreseen = [f"would not be ready: {line}" for line in plan.waits + plan.hopes + plan.stalls if line not in blockers]
    obstacles = foreseen + [f"would be held up on {line}" for line in plan.blockers] if is_preview else reasons
    result = {
        "changed": bool(steps),
        "ready": not reasons,
        "reasons": reasons,
        "changes": [_change(step) for step in steps],
        "impact": impact,
        "blockers": plan.blockers,
        "summary": summary + obstacles,
        "warnings": outcome.warnings,
    }
    result |= compact(waits_for=plan.awaited, refusals=dict(plan.refusals))
    if run.diff and steps:
        result["diff"] = [diff_of(step, run.secrets) for step in steps]
    if outcome.failure:
        # Ansible shows nothing of a failed task but its message.
        rest = [
            f"These changes {'would be' if run.check_mode else 'were'} made all the same:",
            *(f"- {line}" for line in summary),
        ]
        result |= {"failed": True, "msg": "\n".join([outcome.failure, *(rest if steps else [])])}
    return result


def with_leftovers(result: Json, outcome: Outcome, run: TaskContext) -> Json:
    """Adds what a removal has left, or would leave."""
    removed = {step.key for step in outcome.steps if step.action == "delete"} if run.check_mode else set()
    left = [(key, why) for key, why in outcome.last.left if key not in removed]
    groups: dict[str, list[str]] = defaultdict(list)
    for key, why in left:
        groups[why].append(str(key))
    lines = [
        f"{'would leave' if run.check_mode else 'left'} {truncate_list(keys)}: {why}" for why, keys in groups.items()
    ]
    entries = [{"kind": key.kind.name, "namespace": key.namespace, "name": key.name, "why": why} for key, why in left]
    told = {"msg": "\n".join([result["msg"], *(f"- {line}" for line in lines)])} if result.get("failed") else {}
    return result | told | {"left": entries, "summary": result["summary"] + lines}


def _one_for_each_object(steps: list[Step]) -> list[Step]:
    """A rollout or a rename writes an object more than once. Users see where it began and where it ended."""
    net: dict[Key, Step] = {}
    for step in steps:
        first = net.setdefault(step.key, step)
        why = step.why if step.action == "delete" else first.why
        net[step.key] = replace(first, after=step.after, why=why, restarts=max(first.restarts, step.restarts))
    return list(net.values())


def _change(step: Step) -> Json:
    key = step.key
    return {"action": step.action, "kind": key.kind.name, "namespace": key.namespace, "name": key.name, "why": step.why}


def impact_lines(plan: Plan, restarts: Mapping[str, int]) -> list[str]:
    """What emptying the plan's nodes would do to their pods."""
    evicted = [pod for pod in plan.evictions if pod not in plan.awaited]
    lines = [f"would evict {truncate_list(evicted, _PODS_NAMED) or 'no pod'}"]
    if plan.awaited:
        may_evict = any(pod in plan.evictions for pod in plan.awaited)
        ending = ", and evict what is left when waitForCompletion runs out" if may_evict else " (waitForCompletion)"
        lines.append(f"would wait for {truncate_list(plan.awaited, _PODS_NAMED)}{ending}")
    return lines + [f"would restart {pluralize(count, 'pod')} of {name}" for name, count in restarts.items()]


def _pending_upgrade_lines(plan: Plan) -> list[str]:
    if not plan.upgrades:
        return []
    evictions, *rest = impact_lines(plan, Counter(plan.upgrade_restarts))
    first = f"calls for a driver upgrade on {truncate_list(plan.upgrades, 10)}, which {evictions}"
    return [first, *(f"that upgrade {line}" for line in rest)]


def _summary(steps: list[Step], impact: Json, check_mode: bool, outlook: list[str]) -> list[str]:
    groups: dict[tuple[str, Kind, str], list[Step]] = defaultdict(list)
    for step in steps:
        # Why an object comes or goes is mostly plain; why one changes is what the reader wants to know.
        groups[step.action, step.key.kind, step.why if step.action == "update" else ""].append(step)
    lines = []
    for (action, kind, why), group in groups.items():
        names = [step.key.name for step in group]
        # Names matter most for what is deleted, and a workload takes pods with it.
        limit = len(group) if kind == CRD or (action == "delete" and kind in WORKLOADS) else _NAMED[action]
        is_named = len(group) <= limit
        subject = f"{kind.name} {', '.join(names)}" if is_named else pluralize(len(group), kind.name)
        lines.append(f"{action} {subject}" + (f": {why}" if why else ""))
    verb = "would restart" if check_mode else "restarts"
    lines += [f"{verb} {pluralize(count, 'pod')} of {name}" for name, count in impact["restarts"].items()]
    if outlook:
        lines += outlook
    elif not impact["restarts"] and any(step.action == "update" and step.key.kind in WORKLOADS for step in steps):
        lines.append(f"{verb} no pod")
    return lines or ["nothing to change"]
