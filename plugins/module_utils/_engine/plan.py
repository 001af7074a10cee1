"""Steps and plans. Applying, check mode, the diff and the impact all read the same steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from .._common.data import Json, merge_patch, merged
from .._k8s.kinds import Key
from .._k8s.objects import Manifest
from .._k8s.views import Pod

Verb = Literal["create", "apply", "patch", "delete", "evict", "status"]
_BLOCKERS_SHOWN = 20


class Metric(StrEnum):
    """What a plan has counted on its way. Most are the GPU Operator's metrics."""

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
    """One write. `before` is None for a new object and `after` for a deleted one."""

    verb: Verb
    key: Key
    body: Json
    why: str
    before: Manifest | None
    after: Manifest | None
    # It runs after the steps on these objects, and only if they succeed.
    needs: tuple[Key, ...] = ()
    # It runs only if this object is still as the plan saw it.
    trusts: Key | None = None
    restarts: int = 0
    # For the deletion of an outdated pod: the name of its DaemonSet.
    rolls: str = ""
    # For a step that replaces a node's driver: the DaemonSets whose pods restart there.
    restarted: tuple[str, ...] = ()
    # Its `why` is shown as progress once it is taken.
    is_news: bool = False
    # Added to that line, and to no result.
    remark: str = ""
    # It only keeps a record of ours.
    is_bookkeeping: bool = False

    @property
    def is_change(self) -> bool:
        """Whether results and diffs show it."""
        return self.verb != "status" and not self.is_bookkeeping

    @property
    def action(self) -> str:
        return "delete" if self.after is None else "create" if self.before is None else "update"


def preconditions(live: Manifest) -> Json:
    """Controllers rewrite an object's status all the time, so only its identity is held to what was read."""
    names = ("uid",) if "status" in live else ("uid", "resourceVersion")
    return {name: live["metadata"][name] for name in names}


def create_step(obj: Manifest, why: str) -> Step:
    """Unlike an apply, this fails if the object has appeared since it was read."""
    return Step("create", obj.key, obj, why, None, obj)


def patch_step(live: Manifest, after: Manifest, why: str, *, busy: bool = False, is_news: bool = False) -> Step:
    """A patch that holds only for the version that was read or, for a `busy` object, for any version of it."""
    names = ("uid",) if busy else ("uid", "resourceVersion")
    patch = merge_patch(live, after)
    # A map that became empty is absent from `after`. Removing it whole would take along what others add meanwhile.
    for part in ("labels", "annotations"):
        if patch.get("metadata", {}).get(part, {}) is None:
            patch["metadata"][part] = dict.fromkeys(live["metadata"][part])
    patch["metadata"] = {**patch.get("metadata", {}), **{name: live["metadata"][name] for name in names}}
    return Step("patch", live.key, patch, why, live, after, is_news=is_news)


def delete_step(live: Manifest, why: str) -> Step:
    options = {"propagationPolicy": "Background", "preconditions": preconditions(live)}
    return Step("delete", live.key, options, why, live, None)


def evict_step(pod: Pod, why: str) -> Step:
    """A deletion that the pod's disruption budget may refuse for now."""
    key = pod.key
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": key.name, "namespace": key.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    return Step("evict", key, eviction, why, pod, None, is_news=True)


def status_step(live: Manifest, status: Json) -> Step:
    patch = {"metadata": {"uid": live.uid}, "status": status}
    return Step("status", live.key, patch, "", live, merged(live, patch))


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    # Steps that a later pass will take. Check mode shows them.
    later: list[Step] = field(default_factory=list)
    # Objects that cannot be as they should. Steps that need them are dropped.
    held: list[Key] = field(default_factory=list)
    # Why it is not ready: until pods start or someone acts, or only until Kubernetes catches up with a write.
    waits: list[str] = field(default_factory=list)
    settling: list[str] = field(default_factory=list)
    # Waits for what may never happen, such as the return of a node. They are given up sooner.
    hopes: list[str] = field(default_factory=list)
    # Why it is not ready, where only a person can help. A wait ends when nothing else is left.
    stalls: list[str] = field(default_factory=list)
    # These fail the run once all else is done.
    errors: list[str] = field(default_factory=list)
    # Errors for which a new spec is refused before it is stored.
    vetoes: list[str] = field(default_factory=list)
    # About how things stand, which a later pass may outdate; and about the input, which none does.
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    # Nodes whose driver differs from the wanted one, and the pods that replacing it would end.
    upgrades: list[str] = field(default_factory=list)
    evictions: list[str] = field(default_factory=list)
    # For each pod that those upgrades restart, the name of its DaemonSet.
    upgrade_restarts: list[str] = field(default_factory=list)
    # The pods that waitForCompletion lets finish first.
    awaited: list[str] = field(default_factory=list)
    # What can be seen to stand in the way of the upgrades.
    blockers: list[str] = field(default_factory=list)
    # The nodes that no run would start as things stand, each with the reason.
    refusals: list[tuple[str, str]] = field(default_factory=list)
    # When the plan would change even if the cluster does not.
    deadlines: list[datetime] = field(default_factory=list)
    figures: list[tuple[Metric, int]] = field(default_factory=list)
    # What a removal has not removed so far, and why.
    left: list[tuple[Key, str]] = field(default_factory=list)

    def __iadd__(self, other: Plan) -> Self:
        for part in fields(self):
            getattr(self, part.name).extend(getattr(other, part.name))
        return self

    def postpone(self) -> Plan:
        """Leave every step to a later pass."""
        self.steps, self.later = [], self.steps + self.later
        return self

    def drop_blocked(self, failures: Mapping[Key, str]) -> None:
        """Drop the steps on objects that failed or are held, and those that depend on them."""
        self.errors = list(dict.fromkeys([*self.errors, *failures.values()]))
        blocked = {*failures, *self.held}
        while more := {s.key for s in self.steps + self.later if not blocked.isdisjoint(s.needs)} - blocked:
            blocked |= more
        # A workload that is held still gets its anchor.
        self.steps = [step for step in self.steps if step.key not in (failures if step.is_bookkeeping else blocked)]
        self.later = [step for step in self.later if step.key not in blocked]

    @property
    def failures(self) -> list[str]:
        return list(dict.fromkeys(self.vetoes + self.errors))

    @property
    def reasons(self) -> list[str]:
        blockers = self.blockers[:_BLOCKERS_SHOWN]
        if more := len(self.blockers) - len(blockers):
            blockers.append(f"{more} more are listed in the result's blockers.")
        return list(dict.fromkeys(self.failures + self.waits + self.settling + self.hopes + self.stalls + blockers))


def in_stages(stages: Iterable[Plan]) -> Plan:
    """Only the first unfinished stage has steps, and is waited for."""
    plan, is_due = Plan(), True
    for stage in stages:
        plan += stage if is_due else replace(stage, waits=[], settling=[]).postpone()
        is_due = is_due and not (stage.steps or stage.later or stage.settling)
    return plan
