"""Finds the pods and templates that still use an object, so that nothing is taken from under them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, Step
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import (
    CONFIG_MAP,
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    POD,
    REPLICA_SET,
    RUNTIME_CLASS,
    SERVICE_ACCOUNT,
    STATEFUL_SET,
    Key,
)
from ..._k8s.objects import Manifest
from ..._k8s.selectors import matches_labels
from ..._k8s.views import Workload

_POD_MAKERS = (DAEMON_SET, DEPLOYMENT, STATEFUL_SET, REPLICA_SET, JOB, CRON_JOB)


class Fate(IntEnum):
    """When a user will let go."""

    STOPPING = 0
    ROLLING = 1
    STAYING = 2


class User(NamedTuple):
    key: Key
    operand: str
    fate: Fate


def references(obj: Manifest) -> set[Key]:
    """What a pod or a template cannot run without."""
    spec, namespace = obj.pod_spec, obj.namespace
    names = [volume["configMap"]["name"] for volume in spec.get("volumes", []) if "configMap" in volume]
    keys = {Key(CONFIG_MAP, namespace, name) for name in names}
    keys.add(Key(SERVICE_ACCOUNT, namespace, spec.get("serviceAccountName", "default")))
    if "runtimeClassName" in spec:
        keys.add(Key(RUNTIME_CLASS, "", spec["runtimeClassName"]))
    return keys


@dataclass(frozen=True)
class Usage:
    scope: Scope
    # Our workloads that this plan deletes, and what it makes of those that it is free to change.
    retired: Collection[Key] = ()
    desired: Mapping[Key, Workload] = field(default_factory=dict)

    def of(self, key: Key) -> list[User]:
        # A controller that has not seen its new template may still make a pod from the old one.
        unsure = [workload for workload in self.scope.workloads if not workload.is_observed]
        return self._find(lambda obj: key in references(obj)) + [
            User(workload.key, workload.operand, Fate.STOPPING) for workload in unsure
        ]

    def lagging(self, operand: str, changing: Collection[Key]) -> list[User]:
        """What the operand still runs from an earlier spec. Workloads in `changing` have yet to get the present one."""
        current = set()
        for live in self.scope.workloads_of(operand):
            if live.key not in changing and live.is_observed:
                workload, spec = LiveWorkload(self.scope, live), live.pod_spec
                current |= {pod.key for pod in workload.all_pods if workload.spec_of(pod) == spec}
                current |= {
                    one.key for name, one in workload.revisions.items() if workload.templates[name].spec == spec
                }
                current.add(live.key)
        return self._find(lambda obj: obj.operand == operand and obj.key not in current)

    def _find(self, uses: Callable[[Manifest], bool]) -> list[User]:
        self.scope.snapshot.prefetch(self.scope.query(kind) for kind in _POD_MAKERS)
        makers = [obj for kind in _POD_MAKERS for obj in self.scope.live(kind) if _can_make_pods(obj)]
        return [User(obj.key, obj.operand, self._fate(obj)) for obj in makers + self.scope.pods if uses(obj)]

    def _fate(self, obj: Manifest) -> Fate:
        if obj.is_terminating:
            return Fate.STOPPING
        if not obj.operand:
            return Fate.STAYING
        # Precompiled drivers share one selector, so a pod's own DaemonSet is asked first.
        maker = obj.controller.uid if obj.kind == POD else obj.uid
        for workload in sorted(self.scope.workloads, key=lambda one: one.uid != maker):
            if matches_labels(workload["spec"]["selector"]["matchLabels"], obj.labels):
                if workload.key in self.retired:
                    return Fate.STOPPING
                target = self.desired.get(workload.key)
                return Fate.ROLLING if target and (obj is workload or target.replaces_pods) else Fate.STAYING
        return Fate.STOPPING


def _can_make_pods(obj: Manifest) -> bool:
    is_history = obj["kind"] == REPLICA_SET.name and not obj["spec"].get("replicas")
    return not is_history and not obj.has_finished


def once_unused(step: Step, users: Sequence[User]) -> Plan:
    """Take `step` when the last user has let go."""
    if not users:
        return Plan([step])
    fate = max(user.fate for user in users)
    names = truncate_list([str(user.key) for user in users if user.fate == fate])
    if fate == Fate.STAYING:
        return Plan(warnings=[f"{step.key} is no longer wanted, but stays while it is used by {names}."])
    plan = Plan(deferred=[step])
    if fate == Fate.STOPPING:
        operand = step.before.operand if step.before else ""
        plan.conditions.append(Condition.settling(Reason.POD_TERMINATING, operand, f"waiting for {names} to stop."))
    return plan
