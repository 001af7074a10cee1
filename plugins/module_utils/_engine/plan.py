"""This module defines the change set. Applying, check mode, the diff and the impact all read the same steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from .._common.data import Json, merge_patch, merged
from .._common.text import MAX_LISTED
from .._k8s.kinds import Key
from .._k8s.objects import Manifest
from .._k8s.snapshot import Query, Snapshot
from .._k8s.views import Pod
from .conditions import Condition, Progress

Verb = Literal["create", "apply", "patch", "delete", "evict", "status", "conditions"]
# This maps each object whose write has failed in this run to the cause.
Failures = Mapping[Key, Condition]


class Metric(StrEnum):
    """Planners report these gauges. Most have the names of the GPU Operator's metrics."""

    POLICIES = "policies"
    GPU_NODES = "gpu_nodes_total"
    HAS_NFD_LABELS = "reconciliation_has_nfd_labels"
    AUTO_UPGRADE = "driver_auto_upgrade_enabled"
    UPGRADES_PENDING = "nodes_upgrades_pending"
    UPGRADES_IN_PROGRESS = "nodes_upgrades_in_progress"
    UPGRADES_FAILED = "nodes_upgrades_failed"
    UPGRADES_DONE = "nodes_upgrades_done"
    UPGRADES_AVAILABLE = "nodes_upgrades_available"


@dataclass(frozen=True)
class Step:
    """A step is one write. `before` is None for a new object, and `after` is None for a deleted one."""

    verb: Verb
    key: Key
    body: Json
    why: str
    before: Manifest | None
    after: Manifest | None
    # The step runs after the steps on these objects, and only if they succeed.
    depends_on: tuple[Key, ...] = ()
    # The step runs only if this other object is still as the planner saw it.
    precondition: Key | None = None
    # The workload's controller will restart this many pods because of the step.
    restarts: int = 0
    # A step that deletes an outdated pod names the pod's DaemonSet.
    outdated_pod_of: str = ""
    # A step that replaces a node's driver names the DaemonSets whose pods restart there.
    restarted_daemon_sets: tuple[str, ...] = ()
    # `why` is then shown as progress, followed by the suffix, once the step is applied.
    log_progress: bool = False
    progress_suffix: str = ""
    # Such a step only keeps a record of ours, so results and diffs leave it out.
    is_bookkeeping: bool = False

    @property
    def is_change(self) -> bool:
        return self.verb != "status" and not self.is_bookkeeping

    @property
    def action(self) -> str:
        if self.after is None:
            return "delete"
        return "create" if self.before is None else "update"


def preconditions(live: Manifest) -> Json:
    """Controllers rewrite a status all the time, so an object that has one is only checked by its UID."""
    names = ("uid",) if "status" in live else ("uid", "resourceVersion")
    return {name: live["metadata"][name] for name in names}


def create_step(obj: Manifest, why: str) -> Step:
    """Unlike an apply, a create fails if the object has appeared since it was read."""
    return Step("create", obj.key, obj, why, None, obj)


def patch_step(
    live: Manifest, after: Manifest, why: str, *, any_version: bool = False, log_progress: bool = False
) -> Step:
    """The patch fails if the object has changed since it was read, unless `any_version` is set."""
    patch = merge_patch(live, after)
    metadata = patch["metadata"] = dict(patch.get("metadata", {}))
    # A map that became empty is absent from `after`. Removing it whole would take along what others add meanwhile.
    for part in ("labels", "annotations"):
        if metadata.get(part, {}) is None:
            metadata[part] = dict.fromkeys(live["metadata"][part])
    metadata["uid"] = live.uid
    if not any_version:
        metadata["resourceVersion"] = live["metadata"]["resourceVersion"]
    return Step("patch", live.key, patch, why, live, after, log_progress=log_progress)


def delete_step(live: Manifest, why: str) -> Step:
    options = {"propagationPolicy": "Background", "preconditions": preconditions(live)}
    return Step("delete", live.key, options, why, live, None)


def evict_step(pod: Pod, why: str) -> Step:
    """An eviction is a deletion that a PodDisruptionBudget may refuse for now."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    return Step("evict", pod.key, eviction, why, pod, None, log_progress=True)


def status_step(live: Manifest, status: Json) -> Step:
    patch = {"metadata": {"uid": live.uid}, "status": status}
    return Step("status", live.key, patch, "", live, merged(live, patch))


def conditions_step(live: Manifest, conditions: list[Json]) -> Step:
    """The server merges these into the status by their type, so the conditions of others stay."""
    patch = {"metadata": {"uid": live.uid}, "status": {"conditions": conditions}}
    return Step("conditions", live.key, patch, "", live, live)


@dataclass
class Plan:
    """A planner returns a plan. Adding one plan to another joins each of their lists."""

    steps: list[Step] = field(default_factory=list)
    # A later reconcile will apply these. Check mode shows them.
    deferred: list[Step] = field(default_factory=list)
    # These writes, such as Events, only tell others. They follow the steps, and one that fails holds nothing up.
    notices: list[Step] = field(default_factory=list)
    # These objects cannot reach their desired state, so the steps that depend on them are dropped.
    held: list[Key] = field(default_factory=list)
    # A cache may lag, so these are read from the API server, in this order, before the steps are applied.
    live_reads: list[Key | Query] = field(default_factory=list)
    # These say why the cluster is not ready, or what is held back on purpose.
    conditions: list[Condition] = field(default_factory=list)
    # Only the last plan's warnings are reported, but the sticky warnings of every plan are.
    warnings: list[str] = field(default_factory=list)
    sticky_warnings: list[str] = field(default_factory=list)
    # These lines of the summary say what the steps do not show. The first plan that has any decides.
    notes: list[str] = field(default_factory=list)
    # These are the nodes that need a driver upgrade, and the pods that it would evict or wait for.
    upgrades: list[str] = field(default_factory=list)
    evictions: list[str] = field(default_factory=list)
    awaited_pods: list[str] = field(default_factory=list)
    # This has the name of a DaemonSet once for each of its pods that those upgrades restart.
    upgrade_restarts: list[str] = field(default_factory=list)
    # A preview of those upgrades has one forecast. Users know it as the upgrade's plan, and `text` has its lines.
    forecasts: list[Json] = field(default_factory=list)
    # These would hold up those upgrades. They do not decide how long a run waits.
    blockers: list[Condition] = field(default_factory=list)
    # Each of these is about a node on which no run would start an upgrade as things stand.
    unstartable_nodes: list[Condition] = field(default_factory=list)
    # The plan changes at these times even if the cluster does not.
    requeue_at: list[datetime] = field(default_factory=list)
    metrics: list[tuple[Metric, int]] = field(default_factory=list)
    # An uninstall lists here what it has not removed so far, and why.
    remaining: list[tuple[Key, str]] = field(default_factory=list)

    @classmethod
    def of(cls, *conditions: Condition) -> Plan:
        return cls(conditions=list(conditions))

    def __iadd__(self, other: Plan) -> Self:
        for part in fields(self):
            getattr(self, part.name).extend(getattr(other, part.name))
        return self

    @property
    def all_steps(self) -> list[Step]:
        return self.steps + self.deferred

    def defer(self) -> Plan:
        """Leave every step to a later reconcile."""
        self.steps, self.notices, self.deferred = [], [], self.all_steps
        return self

    def drop_blocked(self, failures: Failures) -> None:
        """Drop the steps on objects that failed or are held, and the steps that depend on them."""
        self.conditions = list(dict.fromkeys([*self.conditions, *failures.values()]))
        blocked = {*failures, *self.held}
        while more := {step.key for step in self.all_steps if not blocked.isdisjoint(step.depends_on)} - blocked:
            blocked |= more
        # A workload that is held still gets its second owner, which is bookkeeping.
        self.steps = [step for step in self.steps if step.key not in (failures if step.is_bookkeeping else blocked)]
        self.deferred = [step for step in self.deferred if step.key not in blocked]
        self.notices = [notice for notice in self.notices if blocked.isdisjoint(notice.depends_on)]

    def conditions_with(self, *progress: Progress) -> list[Condition]:
        return [condition for condition in self.conditions if condition.progress in progress]

    def change_progress(self, old: Progress, new: Progress) -> None:
        self.conditions = [
            condition.with_progress(new) if condition.progress == old else condition for condition in self.conditions
        ]

    @property
    def is_settling(self) -> bool:
        return bool(self.conditions_with(Progress.SETTLING))

    @property
    def is_unfinished(self) -> bool:
        """Return whether the plan has something to write, or Kubernetes has yet to act on what was written."""
        return bool(self.all_steps) or self.is_settling

    @property
    def failures(self) -> list[Condition]:
        return [condition for condition in self.unready_conditions if condition.is_failure]

    @property
    def unready_conditions(self) -> list[Condition]:
        """Return the conditions and the blockers, most urgent first and without repeats."""
        unique: dict[str, Condition] = {}
        for condition in sorted(self.conditions, key=lambda condition: condition.progress.value) + self.blockers:
            if not condition.is_hold:
                unique.setdefault(str(condition), condition)
        return list(unique.values())

    @property
    def holds(self) -> list[Condition]:
        return self.conditions_with(Progress.HELD)

    @property
    def is_ready(self) -> bool:
        return not self.blockers and all(condition.is_hold for condition in self.conditions)

    @property
    def unready_messages(self) -> list[str]:
        """Return the unready conditions as text, with only the first blockers."""
        lines = [str(condition) for condition in Plan.of(*self.conditions).unready_conditions]
        lines += map(str, self.blockers[:MAX_LISTED])
        if len(self.blockers) > MAX_LISTED:
            lines.append(f"{len(self.blockers) - MAX_LISTED} more are listed in the result's blockers.")
        return list(dict.fromkeys(lines))


Planner = Callable[[Snapshot, datetime, Failures], Plan]


def in_stages(stages: Iterable[Plan]) -> Plan:
    """Join plans that must happen in order. Only the first unfinished one keeps its steps and is waited for."""
    plan, is_due = Plan(), True
    for stage in stages:
        if is_due:
            plan += stage
            is_due = not stage.is_unfinished
        else:
            waits = stage.conditions_with(Progress.WAITING, Progress.SETTLING)
            others = [condition for condition in stage.conditions if condition not in waits]
            plan += replace(stage, conditions=others).defer()
    return plan
