"""This module turns the outcome of a reconcile into a task's result: changes, impact, a summary and the diff."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from .._common.context import TaskContext
from .._common.data import Json
from .._common.text import pluralize, truncate_lines, truncate_list
from .._k8s.kinds import CRD, WORKLOADS, Key, Kind
from .conditions import Condition, Progress, Reason
from .diff import Diff, diffs_of
from .failure import describe_conditions, describe_failure
from .plan import Plan, Step
from .reconcile import Outcome
from .task import NOTHING_TO_CHANGE, TaskResult

# One line of the summary names up to this many objects. The result's `changes` always lists each.
_MAX_NAMED = {"create": 1, "update": 2, "delete": 3}
_MAX_NAMED_PODS = 200
_MAX_CHANGE_LINES = 50


@dataclass(frozen=True)
class Change:
    action: str
    kind: str
    namespace: str
    name: str
    why: str


@dataclass(frozen=True)
class Leftover:
    kind: str
    namespace: str
    name: str
    why: str


@dataclass(frozen=True)
class Impact:
    # This counts pods by the name of their workload.
    restarts: Mapping[str, int]
    upgrades: list[str]
    evictions: list[str]


@dataclass(kw_only=True)
class ReconcileResult(TaskResult):
    """The modules' RETURN sections describe these fields."""

    ready: bool
    reasons: list[str]
    changes: list[Change]
    impact: Impact
    blockers: list[str]
    summary: list[str]
    waits_for: list[str] | None = None
    refusals: dict[str, str] | None = None
    plan: Json | None = None
    diff: list[Diff] | None = None
    left: list[Leftover] | None = None

    @classmethod
    def of(cls, outcome: Outcome, context: TaskContext, summary: list[str] | None = None) -> Self:
        """A `summary` replaces the one that lists the objects and the pending upgrade."""
        steps, plan = _net_steps(outcome.steps), outcome.last_plan
        restarts = Counter({step.key.name: step.restarts for step in steps if step.restarts})
        restarts += Counter(step.outdated_pod_of for step in steps if step.outdated_pod_of)
        changes = summary or _summarize(steps, restarts, context.check_mode, [])
        if summary is None:
            summary = _summarize(steps, restarts, context.check_mode, pending_upgrade_lines(plan, context.check_mode))
            if context.check_mode:
                restarts += Counter(plan.upgrade_restarts)

        conditions = outcome.errors + plan.unready_conditions
        reasons = describe_conditions(conditions)
        unready_lines = reasons
        if context.check_mode and steps:
            message = f"{pluralize(len(steps), 'change')} would be made first."
            conditions = [Condition.stalled(Reason.CHANGES_PENDING, "", message), *conditions]
            reasons, unready_lines = [message, *reasons], _predicted_obstacles(plan)

        return cls(
            changed=bool(steps),
            msg=_failure_message(outcome, changes if steps and not context.check_mode else []),
            warnings=outcome.warnings,
            conditions=conditions + plan.holds,
            ready=not reasons,
            reasons=reasons,
            changes=[Change(step.action, *_identity(step.key), step.why) for step in steps],
            impact=Impact(restarts, plan.upgrades, plan.evictions),
            blockers=list(map(str, plan.blockers)),
            summary=(summary or changes) + outcome.notes + unready_lines + describe_conditions(plan.holds),
            plan=next(iter(plan.forecasts), None),
            waits_for=plan.awaited_pods or None,
            refusals={refusal.subject: refusal.explanation for refusal in plan.unstartable_nodes} or None,
            diff=diffs_of(steps, context) if context.diff and steps else None,
        )

    def add_leftovers(self, outcome: Outcome, context: TaskContext) -> None:
        """Add what an uninstall has left, or would leave."""
        deleted = {step.key for step in outcome.steps if step.action == "delete"} if context.check_mode else set()
        remaining = [(key, why) for key, why in outcome.last_plan.remaining if key not in deleted]
        keys_by_cause = defaultdict(list)
        for key, why in remaining:
            keys_by_cause[why].append(str(key))
        verb = "would leave" if context.check_mode else "left"
        lines = [f"{verb} {truncate_list(keys)}: {why}" for why, keys in keys_by_cause.items()]
        self.left = [Leftover(*_identity(key), why) for key, why in remaining]
        self.summary += lines
        if self.msg is not None:
            self.msg = "\n".join([self.msg, *lines])


def _identity(key: Key) -> tuple[str, str, str]:
    return key.kind.name, key.namespace, key.name


def _failure_message(outcome: Outcome, changes: Sequence[str]) -> str | None:
    """Ansible shows only the message of a failed task, so that also lists the changes."""
    if not outcome.failure:
        return None
    plan = outcome.last_plan
    return describe_failure(outcome.errors or plan.failures or plan.unready_conditions, changes, outcome.remarks)


def _predicted_obstacles(plan: Plan) -> list[str]:
    known = set(map(str, plan.blockers))
    unready = plan.conditions_with(Progress.WAITING, Progress.UNCERTAIN, Progress.STALLED)
    if plan.forecasts:
        # The upgrade whose plan is shown will bring these nodes their driver.
        unready = [condition for condition in unready if condition.reason != Reason.UPGRADE_REQUIRED]
    others = describe_conditions(condition for condition in unready if str(condition) not in known)
    lines = [f"would not be ready: {line}" for line in others]
    return lines + [f"would be held up on {line}" for line in describe_conditions(plan.blockers)]


def _net_steps(steps: list[Step]) -> list[Step]:
    """Return one step for each object. A rolling update writes an object more than once."""
    net: dict[Key, Step] = {}
    for step in steps:
        first = net.setdefault(step.key, step)
        why = step.why if step.action == "delete" else first.why
        restarts, outdated_pod_of = max(first.restarts, step.restarts), first.outdated_pod_of or step.outdated_pod_of
        net[step.key] = replace(first, after=step.after, why=why, restarts=restarts, outdated_pod_of=outdated_pod_of)
    return list(net.values())


def impact_lines(plan: Plan, restarts: Mapping[str, int], max_pods: int = _MAX_NAMED_PODS) -> list[str]:
    """Describe what draining the plan's nodes would do to their pods."""
    awaited = set(plan.awaited_pods)
    evicted = [pod for pod in plan.evictions if pod not in awaited]
    lines = [f"would evict {truncate_list(evicted, max_pods) or 'no pod'}"]
    if awaited:
        may_evict = not awaited.isdisjoint(plan.evictions)
        ending = ", and evict what is left when waitForCompletion runs out" if may_evict else " (waitForCompletion)"
        lines.append(f"would wait for {truncate_list(plan.awaited_pods, max_pods)}{ending}")
    names_by_count = defaultdict(list)
    for name, count in restarts.items():
        names_by_count[count].append(name)
    return lines + [
        f"would restart {pluralize(count, 'pod')} {'each of' if len(names) > 1 else 'of'} {', '.join(names)}"
        for count, names in names_by_count.items()
    ]


def pending_upgrade_lines(plan: Plan, check_mode: bool) -> list[str]:
    """A preview is where people look for their pods, so it names more of them."""
    if not plan.upgrades:
        return []
    due = f"the spec calls for a driver upgrade on {truncate_list(plan.upgrades, 10)}"
    # Nobody has worked out the impact on nodes that are held for good.
    if not plan.upgrade_restarts and {name for hold in plan.holds for name in hold.nodes}.issuperset(plan.upgrades):
        return [f"{due}, which is held"]
    evictions, *rest = impact_lines(plan, Counter(plan.upgrade_restarts), _MAX_NAMED_PODS if check_mode else 10)
    return [f"{due}, which {evictions}", *(f"that upgrade {line}" for line in rest)]


def _summarize(steps: list[Step], restarts: Mapping[str, int], check_mode: bool, upgrade_lines: list[str]) -> list[str]:
    groups: dict[tuple[str, Kind, str], list[str]] = defaultdict(list)
    for step in steps:
        # Readers want to know why an object changes. Why one comes or goes is mostly obvious.
        why = step.why if step.action == "update" else ""
        groups[step.action, step.key.kind, why].append(step.key.name)
    lines = []
    for (action, kind, why), names in groups.items():
        # A deleted workload takes pods with it, so each is named.
        is_always_named = kind == CRD or (action == "delete" and kind in WORKLOADS)
        if is_always_named or len(names) <= _MAX_NAMED[action]:
            objects = f"{kind.name} {', '.join(names)}"
        else:
            objects = pluralize(len(names), kind.name)
        lines.append(f"{action} {objects}: {why}" if why else f"{action} {objects}")
    lines = truncate_lines(lines, _MAX_CHANGE_LINES)
    verb = "would restart" if check_mode else "restarts"
    lines += [f"{verb} {pluralize(count, 'pod')} of {name}" for name, count in restarts.items()]
    if upgrade_lines:
        lines += upgrade_lines
    elif not restarts and any(step.action == "update" and step.key.kind in WORKLOADS for step in steps):
        lines.append(f"{verb} no pod")
    return lines or [NOTHING_TO_CHANGE]
