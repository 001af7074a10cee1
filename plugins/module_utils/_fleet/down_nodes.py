"""This module lets a run succeed while a few nodes are down, unless the run may be what brought them down."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from datetime import datetime, timedelta

from .._api.scalars import resolve_int_or_percent
from .._common.data import Json
from .._common.text import pluralize, truncate_list
from .._common.times import timestamp
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan
from .._k8s.snapshot import Snapshot
from .._k8s.views import Pod
from .node_labels import is_gpu_node
from .pod_conditions import NODE_NOT_READY
from .pools import stored_policy
from .workloads import by_node

# This returns the cause of each node that has failed, by the node's name.
Diagnoser = Callable[[Snapshot, datetime], Mapping[str, Condition]]

# Only a new pod can bring these about, unlike a crash, which an edited ConfigMap or Role can cause too.
_MACHINE_FAULTS = (Reason.NODE_NOT_READY, Reason.GPU_FAULT, Reason.SOME_GPUS_UNALLOCATABLE, Reason.GPU_NOT_DETECTED)
# A rollout has its own rules for a node that it has taken, and for one that has failed.
_NEVER_EXCUSED = (Reason.UPGRADE_IN_PROGRESS, Reason.UPGRADE_FAILED, Reason.UPGRADE_HALTED, Reason.UNDER_MAINTENANCE)
# An earlier task may have replaced a pod just before this one began, and the API server's clock may differ from ours.
_MARGIN = timedelta(minutes=2)
# This is the only symptom of a node that is NotReady.
_DEAD = [Reason.NODE_NOT_READY.value]


class UnreadyAllowance:
    """This is the option `max_unready`. One instance sees every plan of a run."""

    def __init__(self, limit: int | str, diagnose: Diagnoser | None = None, baseline: Json | None = None) -> None:
        """Without `diagnose`, only NotReady nodes count as down. An earlier task of the run can give its `baseline`."""
        self._limit = limit
        self._diagnose = diagnose
        # This has the `time` before the run's first write, and the `symptoms` of the nodes that were down then.
        self.baseline = baseline or {}
        self._why_not_excused = ""

    def apply_to(self, plan: Plan, snapshot: Snapshot, now: datetime) -> None:
        """Turn what the plan says about nodes that are down into holds, if they are few enough."""
        self._why_not_excused = ""
        if self._limit in (0, "0%") or (plan.is_ready and not plan.all_steps):
            return
        self.baseline = self.baseline or self._take_baseline(snapshot, now)
        unready = _nodes_of(filter(_may_be_excused, plan.unready_conditions))
        total = snapshot.count_with_peers(node.name for node in snapshot.nodes() if is_gpu_node(node))
        # A fleet in which no node serves is never ready.
        allowed = max(min(resolve_int_or_percent(self._limit, total), total - 1), 0)
        # With more, the run goes on in any case, so a diagnosis of the whole fleet would be wasted.
        causes = self._down_nodes(snapshot, now) if 0 < len(unready) <= allowed else _dead_nodes(snapshot)
        taken = _nodes_of(condition for condition in plan.unready_conditions if condition.reason in _NEVER_EXCUSED)
        down = {name: cause for name, cause in causes.items() if name in unready and name not in taken}
        if len(down) > allowed:
            self._why_not_excused = f"Down: {len(down)} of {pluralize(total, 'node')}. max_unready allows {allowed}."
            return
        if suspects := self._suspects(down, snapshot, now):
            names = truncate_list(sorted(suspects))
            self._why_not_excused = f"max_unready does not cover {names}, because this run may be the cause."
        elif len(unready) > allowed:
            count = f"{len(unready)} of {pluralize(total, 'node')}"
            self._why_not_excused = f"Unready or outdated: {count}. max_unready allows {allowed}."
        _excuse(plan, {name: cause for name, cause in down.items() if name not in suspects})

    @property
    def remarks(self) -> list[str]:
        """Return the reason why the allowance did not apply, for the run's failure."""
        return [self._why_not_excused] if self._why_not_excused else []

    def _down_nodes(self, snapshot: Snapshot, now: datetime) -> dict[str, Condition]:
        diagnosed = self._diagnose(snapshot, now) if self._diagnose else {}
        return {**diagnosed, **_dead_nodes(snapshot)}

    def _suspects(self, down: Mapping[str, Condition], snapshot: Snapshot, now: datetime) -> set[str]:
        """Return the nodes with a new symptom, except those whose machine has failed while the run left it alone."""
        before = self.baseline["symptoms"]
        # A node that has been dead all along needs no look at its pods, which a long upgrade would repeat.
        down = {name: cause for name, cause in down.items() if before.get(name) != _DEAD or cause != NODE_NOT_READY}
        pods = _operand_pods(snapshot, now) if down else {}
        began = datetime.fromisoformat(self.baseline["time"]) - _MARGIN
        suspects = set()
        for name, cause in down.items():
            is_as_before = _symptoms(cause, pods[name]) <= set(before.get(name, ()))
            has_new_pod = any(pod.created_at >= began or pod.is_terminating for pod in pods[name])
            if not is_as_before and (has_new_pod or cause.reason not in _MACHINE_FAULTS):
                suspects.add(name)
        return suspects

    def _take_baseline(self, snapshot: Snapshot, now: datetime) -> Json:
        down = self._down_nodes(snapshot, now)
        pods = _operand_pods(snapshot, now) if down else {}
        symptoms = {name: sorted(_symptoms(cause, pods[name])) for name, cause in down.items()}
        return {"time": timestamp(now), "symptoms": symptoms}


def _dead_nodes(snapshot: Snapshot) -> dict[str, Condition]:
    return {node.name: NODE_NOT_READY for node in snapshot.nodes() if node.is_not_ready}


def _operand_pods(snapshot: Snapshot, now: datetime) -> Mapping[str, list[Pod]]:
    return by_node(pod for pod in stored_policy(snapshot, now).scope.pods if pod.operand)


def _symptoms(cause: Condition, pods: Iterable[Pod]) -> set[str]:
    """A node has only one cause, so the unready operands have to show a second fault that the run has added."""
    if cause.reason == Reason.NODE_NOT_READY:
        return set(_DEAD)
    return {cause.reason.value, *(pod.operand for pod in pods if not pod.is_ready)}


def _may_be_excused(condition: Condition) -> bool:
    return not (condition.is_failure or condition.is_hold or condition.reason in _NEVER_EXCUSED)


def _nodes_of(conditions: Iterable[Condition]) -> set[str]:
    return {name for condition in conditions for name in condition.nodes}


def _excuse(plan: Plan, causes: Mapping[str, Condition]) -> None:
    plan.conditions = _without_nodes(plan.conditions, causes.keys())
    plan.blockers = _without_nodes(plan.blockers, causes.keys())
    plan.unstartable_nodes = _without_nodes(plan.unstartable_nodes, causes.keys())
    for name, cause in sorted(causes.items()):
        hold = cause.on_node(name).with_prefix("it is down, which max_unready allows:")
        plan.conditions.append(hold.with_progress(Progress.HELD))


def _without_nodes(conditions: Iterable[Condition], names: Set[str]) -> list[Condition]:
    """A condition that is about other nodes too stays for those."""
    remaining = []
    for condition in conditions:
        if not _may_be_excused(condition) or names.isdisjoint(condition.nodes):
            remaining.append(condition)
        elif others := tuple(name for name in condition.nodes if name not in names):
            remaining.append(replace(condition, nodes=others))
    return remaining
