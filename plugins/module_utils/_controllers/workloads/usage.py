"""Finds the pods and templates that still use an object, so that nothing is taken from under them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from ..._common.text import truncate_list
from ..._engine.plan import Plan, Step
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload, is_observed, replaces_pods
from ..._k8s.objects import (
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
    Manifest,
    controller_of,
    has_finished,
    is_terminating,
    key_of,
    kind_of,
    labels_of,
    matches_labels,
    namespace_of,
    operand_of,
    pod_spec_of,
    uid_of,
)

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
    spec, namespace = pod_spec_of(obj), namespace_of(obj)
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
    desired: Mapping[Key, Manifest] = field(default_factory=dict)

    def of(self, key: Key) -> list[User]:
        # A controller that has not seen its new template may still make a pod from the old one.
        unsure = [workload for workload in self.scope.workloads if not is_observed(workload)]
        return self._find(lambda obj: key in references(obj)) + [
            User(key_of(workload), operand_of(workload), Fate.STOPPING) for workload in unsure
        ]

    def lagging(self, operand: str, changing: Collection[Key]) -> list[User]:
        """What the operand still runs from an earlier spec. Workloads in `changing` have yet to get the present one."""
        current = set()
        for live in self.scope.workloads_of(operand):
            if key_of(live) not in changing and is_observed(live):
                workload, spec = LiveWorkload(self.scope, live), pod_spec_of(live)
                current |= {key_of(pod) for pod in workload.all_pods if workload.spec_of(pod) == spec}
                current |= {
                    key_of(one) for name, one in workload.revisions.items() if workload.templates[name].spec == spec
                }
                current.add(key_of(live))
        return self._find(lambda obj: operand_of(obj) == operand and key_of(obj) not in current)

    def _find(self, uses: Callable[[Manifest], bool]) -> list[User]:
        self.scope.snapshot.expect(self.scope.query(kind) for kind in _POD_MAKERS)
        makers = [obj for kind in _POD_MAKERS for obj in self.scope.live(kind) if _can_make_pods(obj)]
        return [User(key_of(obj), operand_of(obj), self._fate(obj)) for obj in makers + self.scope.pods if uses(obj)]

    def _fate(self, obj: Manifest) -> Fate:
        if is_terminating(obj):
            return Fate.STOPPING
        if not operand_of(obj):
            return Fate.STAYING
        # Precompiled drivers share one selector, so a pod's own DaemonSet is asked first.
        maker = controller_of(obj).get("uid") if kind_of(obj) == POD else uid_of(obj)
        for workload in sorted(self.scope.workloads, key=lambda one: uid_of(one) != maker):
            if matches_labels(workload["spec"]["selector"]["matchLabels"], labels_of(obj)):
                if key_of(workload) in self.retired:
                    return Fate.STOPPING
                target = self.desired.get(key_of(workload))
                return Fate.ROLLING if target and (obj is workload or replaces_pods(target)) else Fate.STAYING
        return Fate.STOPPING


def _can_make_pods(obj: Manifest) -> bool:
    is_history = obj["kind"] == REPLICA_SET.name and not obj["spec"].get("replicas")
    return not is_history and not has_finished(obj)


def once_unused(step: Step, users: Sequence[User]) -> Plan:
    """Take `step` when the last user has let go."""
    if not users:
        return Plan([step])
    fate = max(user.fate for user in users)
    names = truncate_list([str(user.key) for user in users if user.fate == fate])
    if fate == Fate.STAYING:
        return Plan(warnings=[f"{step.key} is no longer wanted, but stays while it is used by {names}."])
    operand = operand_of(step.before or {})
    return Plan(later=[step], settling=[f"{operand}: waiting for {names} to stop."] if fate == Fate.STOPPING else [])
