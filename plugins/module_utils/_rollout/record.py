"""This module reads and writes a node's progress through an upgrade, which is kept on the node itself.

The labels and most annotations have the GPU Operator's names. Each function returns a changed copy of the node.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from .._common.data import Json, compact, dig, merged, with_types_of
from .._fleet.quarantine import Quarantine, is_quarantined, keep_quarantined, quarantine_of, update_quarantine
from .._k8s.names import (
    AUTO_UPGRADE_ANNOTATION,
    KARPENTER_DO_NOT_DISRUPT,
    SCALE_DOWN_DISABLED_ANNOTATION,
    UPGRADE_PENDING_TAINT,
    UPGRADE_RECORD_ANNOTATION,
    WAS_CORDONED_ANNOTATION,
)
from .._k8s.timed_labels import UPGRADE_STATE
from .._k8s.views import Node, Pod, Taint

STATE_LABEL = UPGRADE_STATE
SKIP_DRAIN_LABEL = "nvidia.com/gpu-driver-upgrade-drain.skip"
REQUESTED_ANNOTATION = "nvidia.com/gpu-driver-upgrade-requested"
# An emptied node invites an autoscaler to remove it, unless it has these annotations.
_AUTOSCALER_ANNOTATIONS = (SCALE_DOWN_DISABLED_ANNOTATION, KARPENTER_DO_NOT_DISRUPT)
# NVIDIA's driver manager lifts its own pause whenever a driver pod starts, whoever wrote it. It keeps other values.
_OUR_PAUSE = "paused-for-gpufleet"
_DRIVER_MANAGER_PAUSE = "paused-for-driver-upgrade"
_SHORT_UID_LENGTH = 13
# The stored format has other keys for these fields of UpgradeRecord.
_STORED_KEYS = {"pods_to_replace": "doomed", "failed_in_state": "failed", "we_set_auto_upgrade": "restrains_manager"}


class UpgradeState(StrEnum):
    REQUIRED = "upgrade-required"
    CORDON = "cordon-required"
    WAIT_FOR_JOBS = "wait-for-jobs-required"
    EVICT = "pod-deletion-required"
    DRAIN = "drain-required"
    MAINTENANCE = "node-maintenance-required"
    RESTART = "pod-restart-required"
    VALIDATE = "validation-required"
    UNCORDON = "uncordon-required"
    FAILED = "upgrade-failed"
    DONE = "upgrade-done"


class Purpose(StrEnum):
    UPGRADE = "upgrade"
    # This lasts from gpu_node's `drained` until its `serving`.
    MAINTENANCE = "maintenance"
    # This lasts from gpu_node's `serving` until the node has validated.
    RETURN_TO_SERVICE = "return"
    # Only the task that has begun one of these two on a quarantined node takes it further.
    QUARANTINE_DRAIN = "quarantine-drain"
    RELEASE = "release"


BEFORE_RESTART = (UpgradeState.CORDON, UpgradeState.WAIT_FOR_JOBS, UpgradeState.EVICT, UpgradeState.DRAIN)
_STATES_BY_LABEL = {state.value: state for state in UpgradeState}
_IN_PROGRESS = frozenset(UpgradeState) - {UpgradeState.REQUIRED, UpgradeState.DONE}
_START_TIME_ANNOTATIONS: dict[str, str] = {
    UpgradeState.WAIT_FOR_JOBS: "nvidia.com/gpu-driver-upgrade-wait-for-pod-completion-start-time",
    UpgradeState.VALIDATE: "nvidia.com/gpu-driver-upgrade-validation-start-time",
}


@dataclass(frozen=True)
class UpgradeRecord:
    """The record holds what the state label cannot, in one annotation."""

    purpose: str = Purpose.UPGRADE.value
    # This is the `holder` option of the gpu_node task that drained the node.
    holder: str = ""
    # The node entered its state at this Unix time.
    since: int = 0
    # The node was cordoned at this Unix time.
    started: int = 0
    # These are UIDs. Except in an uninstall, a node is not released while one of these pods runs, so even a run with
    # an old snapshot may delete them.
    pods_to_replace: list[str] = field(default_factory=list)
    # The new driver failed in this state. That stays recorded until the node has validated.
    failed_in_state: str = ""
    # These are the short UIDs of the pods to evict and of their controllers, which show when a pod has come back.
    evicted: list[str] = field(default_factory=list)
    # A release from quarantine restarts the operands' pods that have these UIDs.
    pods_to_restart: list[str] = field(default_factory=list)
    we_set_auto_upgrade: bool = False
    # These are the deploy labels that we paused.
    paused: list[str] = field(default_factory=list)
    # The topology domain is kept, since its label goes while GPU feature discovery is stopped.
    domain: str = ""
    # Nodes with the same unit have started together, and share one slot of maxParallelUpgrades.
    unit: str = ""
    # These are the GPUs that the node offered, by resource, and a checksum of the settings that this depends on.
    gpus: Json = field(default_factory=dict)
    gpu_layout: str = ""
    # These are the names of the pods of the health checks that have passed.
    passed_checks: list[str] = field(default_factory=list)
    # This has the `message`, `remediation` and `pod` of a failure after validation. A check adds its `check` and `uid`.
    health_failure: Json = field(default_factory=dict)
    # This has the pool and the image settings of the driver that the node had.
    previous: Json = field(default_factory=dict)
    # This has the autoscalers' annotations that we set, each with the value that it had before, or None.
    annotated: Json = field(default_factory=dict)
    # A playbook that works on the node's host keeps its progress here. See WorkRecord.
    work: Json = field(default_factory=dict)

    @classmethod
    def of(cls, node: Node) -> UpgradeRecord:
        """A field that was damaged by hand reads as unset."""
        stored, defaults = node.json_annotation(UPGRADE_RECORD_ANNOTATION), cls()
        start_time_annotation = _START_TIME_ANNOTATIONS.get(node.labels.get(STATE_LABEL, ""), "")
        start_time = node.annotations.get(start_time_annotation, "")
        if not (stored or start_time):
            return defaults
        values = {name: stored.get(_STORED_KEYS.get(name, name)) for name in vars(defaults)}
        if start_time.isdecimal():
            values["since"] = int(start_time)
        return cls(**with_types_of(defaults, values))

    def as_json(self) -> str:
        stored = {_STORED_KEYS.get(name, name): value for name, value in vars(self).items() if value}
        return json.dumps(stored, separators=(",", ":"))

    def is_to_evict(self, pod: Pod) -> bool:
        return short_uid(pod.uid) in self.evicted

    def has_come_back(self, pod: Pod) -> bool:
        """Return whether the pod replaces one that we evicted."""
        return not self.is_to_evict(pod) and short_uid(pod.controller.uid) in self.evicted


def short_uid(uid: str) -> str:
    return uid[:_SHORT_UID_LENGTH]


def update_record(node: Node, **changes: Any) -> Node:
    return node.with_metadata(
        annotations={UPGRADE_RECORD_ANNOTATION: replace(UpgradeRecord.of(node), **changes).as_json()}
    )


def state_of(node: Node) -> UpgradeState | None:
    """A node that we cordoned stays in progress even if its label is reset, as users of the GPU Operator often do."""
    state = _STATES_BY_LABEL.get(node.labels.get(STATE_LABEL, ""))
    if UPGRADE_RECORD_ANNOTATION in node.annotations and state not in _IN_PROGRESS:
        return UpgradeState.CORDON
    return state


def is_in_progress(node: Node) -> bool:
    return state_of(node) in _IN_PROGRESS


def is_with_quarantine_task(node: Node) -> bool:
    """Return whether a quarantined node is being drained or released."""
    quarantine = quarantine_of(node)
    if quarantine is None:
        return False
    purpose = UpgradeRecord.of(node).purpose
    return purpose == Purpose.QUARANTINE_DRAIN or (purpose == Purpose.RELEASE and quarantine.is_being_released)


def enter_state(node: Node, state: UpgradeState, now: int, **changes: Any) -> Node:
    """Set the node's state label and start time. `changes` are fields of its record."""
    start_times = {key: str(now) if timed == state else None for timed, key in _START_TIME_ANNOTATIONS.items()}
    node = update_record(node, since=now, **changes)
    return node.with_metadata(labels={STATE_LABEL: state.value}, annotations=start_times)


def cordon(node: Node) -> Node:
    """A cordon that is there already is recorded as somebody else's, and outlasts the upgrade."""
    recorded = node.with_metadata(annotations={WAS_CORDONED_ANNOTATION: "true" if node.is_cordoned else None})
    return merged(recorded, {"spec": {"unschedulable": True}})


def pending_taint(node: Node) -> Taint | None:
    return next((taint for taint in node.taints if taint.key == UPGRADE_PENDING_TAINT), None)


def with_pending_taint(node: Node, taint: Taint | None) -> Node:
    """Return the node with this taint in place of ours. It must have been read with its taints."""
    if taint == pending_taint(node):
        return node
    taints = [entry for entry in dig(node, "spec", "taints") or [] if entry["key"] != UPGRADE_PENDING_TAINT]
    if taint:
        taints.append(compact(**taint._asdict()))
    return merged(node, {"spec": {"taints": taints or None}})


def disable_driver_manager_drain(node: Node) -> Node:
    if node.annotations.get(AUTO_UPGRADE_ANNOTATION) == "true":
        return node
    return update_record(node, we_set_auto_upgrade=True).with_metadata(annotations={AUTO_UPGRADE_ANNOTATION: "true"})


def protect_from_autoscalers(node: Node) -> Node:
    earlier = {key: node.annotations.get(key) for key in _AUTOSCALER_ANNOTATIONS if node.annotations.get(key) != "true"}
    if not earlier:
        return node
    recorded = update_record(node, annotated=earlier | UpgradeRecord.of(node).annotated)
    return recorded.with_metadata(annotations=dict.fromkeys(earlier, "true"))


def record_evictions(node: Node, pods: Iterable[Pod]) -> Node:
    uids = {short_uid(uid) for pod in pods for uid in (pod.uid, pod.controller.uid) if uid}
    return update_record(node, evicted=sorted(uids.union(UpgradeRecord.of(node).evicted)))


def pause_operands(node: Node, deploy_labels: Iterable[str]) -> Node:
    """The DaemonSets that select on these labels then take their pods off the node."""
    labels = dict.fromkeys(deploy_labels, _OUR_PAUSE)
    return update_record(node, paused=sorted({*UpgradeRecord.of(node).paused, *labels})).with_metadata(labels=labels)


def resume_operands(node: Node) -> Node:
    labels = dict.fromkeys(_paused_in_format_1(node), "true")
    return update_record(without_our_pause(node), paused=[]).with_metadata(labels=labels)


def without_our_pause(node: Node) -> Node:
    """NVIDIA's driver manager ends by writing back the labels that it read, so a pause can outlive its record."""
    paused = [key for key, value in node.labels.items() if value == _OUR_PAUSE]
    return node.with_metadata(labels=dict.fromkeys(paused, "true")) if paused else node


def keep_drained(node: Node) -> Node:
    """Restore the cordon and the pauses of a drained node, if somebody has lifted them."""
    lifted = [key for key in UpgradeRecord.of(node).paused if node.labels.get(key) == "true"]
    if labels := lifted + _paused_in_format_1(node):
        node = pause_operands(node, labels)
    return protect_from_autoscalers(node if node.is_cordoned else cordon(node))


def _paused_in_format_1(node: Node) -> list[str]:
    """Release 0.1.0 paused labels with the driver manager's own value."""
    return [key for key in UpgradeRecord.of(node).paused if node.labels.get(key) == _DRIVER_MANAGER_PAUSE]


def release_node(node: Node, state: UpgradeState | None) -> Node:
    """Undo everything that we did to the node, and leave it with this state label. A quarantine stays in force."""
    if node.is_cordoned and node.annotations.get(WAS_CORDONED_ANNOTATION) != "true" and not is_quarantined(node):
        node = merged(node, {"spec": {"unschedulable": None}})
    record = UpgradeRecord.of(node)
    annotations: Json = dict.fromkeys(
        [UPGRADE_RECORD_ANNOTATION, WAS_CORDONED_ANNOTATION, *_START_TIME_ANNOTATIONS.values()]
    )
    if record.we_set_auto_upgrade:
        annotations[AUTO_UPGRADE_ANNOTATION] = None
    annotations |= {key: record.annotated[key] for key in _AUTOSCALER_ANNOTATIONS if key in record.annotated}
    labels = {STATE_LABEL: state.value if state else None}
    return keep_quarantined(resume_operands(node).with_metadata(labels=labels, annotations=annotations))


def end_work_in_quarantine(node: Node) -> Node:
    """End the work on a quarantined node. Its release will expect the GPUs that it had before that work."""
    record, quarantine = UpgradeRecord.of(node), quarantine_of(node) or Quarantine()
    # Maintenance may have changed its MIG layout.
    is_for_driver = record.purpose == Purpose.UPGRADE or record.work.get("action") == "HostDriver"
    if is_for_driver and record.gpus and record.started <= quarantine.since:
        node = update_quarantine(node, gpus=record.gpus)
    return release_node(update_quarantine(node, is_being_released=False), None)
