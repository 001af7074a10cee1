"""This module finds the pods and workloads that still use an object, so that it is not deleted too early."""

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

_POD_CONTROLLER_KINDS = (DAEMON_SET, DEPLOYMENT, STATEFUL_SET, REPLICA_SET, JOB, CRON_JOB)


class ConsumerState(IntEnum):
    """A consumer in a higher state keeps using the object for longer."""

    # It is terminating, or will be deleted.
    STOPPING = 0
    # A rolling update will replace it.
    UPDATING = 1
    # Nothing that we plan will stop it.
    RUNNING = 2


class Consumer(NamedTuple):
    """A consumer is a pod, or a controller of pods, that uses an object."""

    key: Key
    operand: str
    state: ConsumerState


def referenced_keys(obj: Manifest) -> set[Key]:
    """Return the ConfigMaps, the ServiceAccount and the RuntimeClass that a pod or a pod template needs."""
    spec = obj.pod_spec
    keys = {Key(CONFIG_MAP, obj.namespace, volume.name) for volume in spec.config_map_volumes.values()}
    keys.add(Key(SERVICE_ACCOUNT, obj.namespace, spec.service_account_name or "default"))
    if spec.runtime_class_name:
        keys.add(Key(RUNTIME_CLASS, "", spec.runtime_class_name))
    return keys


@dataclass(frozen=True)
class ConsumerFinder:
    scope: Scope
    # The plan deletes these workloads of ours.
    obsolete_workloads: Collection[Key] = ()
    # This has the desired state of the workloads that the plan is free to update.
    updatable_workloads: Mapping[Key, Workload] = field(default_factory=dict)

    def consumers_of(self, key: Key) -> list[Consumer]:
        # A controller that has not observed its new template may still create a pod from the old one.
        unobserved = [
            Consumer(workload.key, workload.operand, ConsumerState.STOPPING)
            for workload in self.scope.workloads
            if not workload.is_observed
        ]
        return self._find(lambda obj: key in referenced_keys(obj)) + unobserved

    def outdated_consumers(self, operand: str, changing: Collection[Key]) -> list[Consumer]:
        """Return what the operand still runs from an earlier spec. Every workload in `changing` counts as such."""
        up_to_date = set()
        for live in self.scope.workloads_of(operand):
            if live.key in changing or not live.is_observed:
                continue
            workload, spec = LiveWorkload(self.scope, live), live.pod_spec
            up_to_date.add(live.key)
            up_to_date |= {pod.key for pod in workload.all_pods if workload.spec_of(pod) == spec}
            for revision_hash, revision in workload.revisions.items():
                if workload.templates[revision_hash].spec == spec:
                    up_to_date.add(revision.key)
        return self._find(lambda obj: obj.operand == operand and obj.key not in up_to_date)

    def _find(self, is_consumer: Callable[[Manifest], bool]) -> list[Consumer]:
        self.scope.snapshot.prefetch(self.scope.query(kind) for kind in _POD_CONTROLLER_KINDS)
        controllers = [
            obj for kind in _POD_CONTROLLER_KINDS for obj in self.scope.list_objects(kind) if _can_create_pods(obj)
        ]
        candidates = [*controllers, *self.scope.pods]
        return [Consumer(obj.key, obj.operand, self._state_of(obj)) for obj in candidates if is_consumer(obj)]

    def _state_of(self, obj: Manifest) -> ConsumerState:
        if obj.is_terminating:
            return ConsumerState.STOPPING
        if not obj.operand:
            return ConsumerState.RUNNING
        workload = self._workload_selecting(obj)
        if workload is None or workload.key in self.obsolete_workloads:
            return ConsumerState.STOPPING
        target = self.updatable_workloads.get(workload.key)
        if target and (obj is workload or target.replaces_pods):
            return ConsumerState.UPDATING
        return ConsumerState.RUNNING

    def _workload_selecting(self, obj: Manifest) -> Workload | None:
        # The DaemonSets of precompiled drivers share one selector, so a pod's own DaemonSet is tried first.
        own_uid = obj.controller.uid if obj.kind == POD else obj.uid
        workloads = sorted(self.scope.workloads, key=lambda workload: workload.uid != own_uid)
        return next((workload for workload in workloads if matches_labels(workload.match_labels, obj.labels)), None)


def _can_create_pods(controller: Manifest) -> bool:
    is_old_revision = controller.kind == REPLICA_SET and not controller["spec"].get("replicas")
    return not is_old_revision and not controller.has_finished


def delete_when_unused(deletion: Step, consumers: Sequence[Consumer]) -> Plan:
    """Plan the deletion now if there are no consumers, later if they will all stop, and otherwise only warn."""
    if not consumers:
        return Plan([deletion])
    state = max(consumer.state for consumer in consumers)
    names = truncate_list([str(consumer.key) for consumer in consumers if consumer.state == state])
    if state == ConsumerState.RUNNING:
        return Plan(warnings=[f"{deletion.key} is no longer wanted, but stays while it is used by {names}."])
    plan = Plan(deferred=[deletion])
    if state == ConsumerState.STOPPING:
        operand = deletion.before.operand if deletion.before else ""
        plan.conditions.append(Condition.settling(Reason.POD_TERMINATING, operand, f"waiting for {names} to stop."))
    return plan
