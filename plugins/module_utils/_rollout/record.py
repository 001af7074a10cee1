"""A node's progress through an upgrade, kept on the node under the GPU Operator's names."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

from .._common.data import Json, compact, dig, merged
from .._common.text import truncate_list
from .._engine.plan import Plan, patch_step
from .._k8s.names import PREFIX
from .._k8s.views import Node, Pod

_NAME = "nvidia.com/gpu-driver-upgrade"
STATE_LABEL, SKIP_LABEL, SKIP_DRAIN, REQUESTED = (
    f"{_NAME}{end}" for end in ("-state", ".skip", "-drain.skip", "-requested")
)
# Without this, NVIDIA's driver manager evicts by itself, and uncordons the node before the new driver is built.
AUTO_UPGRADE = f"{_NAME}-enabled"
_MARK_LENGTH = 13
# NVIDIA's driver manager lifts its own pause at each start of a driver pod, whoever wrote it. It keeps any other value.
_OUR_PAUSE, _MANAGERS_PAUSE = "paused-for-gpufleet", "paused-for-driver-upgrade"
_WAS_CORDONED = f"{_NAME}.node-initial-state.unschedulable"
_RECORD = PREFIX + "upgrade"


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
    # From gpu_node's `drained` to its `serving`, and from there until the node has validated.
    MAINTENANCE = "maintenance"
    RETURN = "return"


_STATES = {state.value: state for state in UpgradeState}
BEFORE_RESTART = (UpgradeState.CORDON, UpgradeState.WAIT_FOR_JOBS, UpgradeState.EVICT, UpgradeState.DRAIN)
_UNDER_WAY = frozenset(UpgradeState) - {UpgradeState.REQUIRED, UpgradeState.DONE}
_CLOCKS: dict[str, str] = {
    UpgradeState.WAIT_FOR_JOBS: f"{_NAME}-wait-for-pod-completion-start-time",
    UpgradeState.VALIDATE: f"{_NAME}-validation-start-time",
}


@dataclass(frozen=True)
class UpgradeRecord:
    """What the state label cannot say."""

    purpose: str = Purpose.UPGRADE.value
    # Who drained it for maintenance, in their own words.
    holder: str = ""
    # When the state was entered, in Unix seconds.
    since: int = 0
    # The UIDs of the pods to replace. Short of an uninstall, a node is not given back while one of them runs, so
    # even a run that has fallen behind may delete them.
    doomed: list[str] = field(default_factory=list)
    # The state in which the new driver failed. It stays until the node has validated.
    failed: str = ""
    # The pods to evict and their controllers, by the start of their UIDs. That tells a pod that has come back.
    evicted: list[str] = field(default_factory=list)
    # Whether it was we who set AUTO_UPGRADE.
    restrains_manager: bool = False
    # The deploy labels that we paused.
    paused: list[str] = field(default_factory=list)
    # The topology domain, whose label goes while GPU feature discovery is stopped.
    domain: str = ""
    # The pool and the settings of the driver that the node had.
    previous: Json = field(default_factory=dict)

    @classmethod
    def of(cls, node: Node) -> UpgradeRecord:
        """A part that was damaged by hand reads as unset."""
        notes, blank = node.annotations, cls()
        try:
            stored = json.loads(notes.get(_RECORD, "{}"))
        except ValueError:
            stored = None
        parts = {part.name: dig(stored, part.name) for part in fields(cls)}
        if (clock := notes.get(_CLOCKS.get(node.labels.get(STATE_LABEL, ""), ""), "")).isdecimal():
            parts["since"] = int(clock)
        return cls(**{name: value for name, value in parts.items() if type(value) is type(getattr(blank, name))})

    def is_to_evict(self, pod: Pod) -> bool:
        return _marks(pod)[0] in self.evicted

    def has_come_back(self, pod: Pod) -> bool:
        return not self.is_to_evict(pod) and any(mark in self.evicted for mark in _marks(pod)[1:])


def _marks(pod: Pod) -> list[str]:
    return [uid[:_MARK_LENGTH] for uid in (pod.uid, pod.controller.uid) if uid]


def state_of(node: Node) -> UpgradeState | None:
    """A node that we cordoned stays ours even if its label is reset, as users of the GPU Operator are used to doing."""
    label = node.labels.get(STATE_LABEL)
    state = _STATES.get(label or "")
    return UpgradeState.CORDON if _RECORD in node.annotations and state not in _UNDER_WAY else state


def is_in_progress(node: Node) -> bool:
    return state_of(node) in _UNDER_WAY


def cordoned(node: Node) -> Node:
    """A cordon that is there already is noted as somebody else's."""
    noted = node.with_metadata(annotations={_WAS_CORDONED: "true" if node.is_cordoned else None})
    return merged(noted, {"spec": {"unschedulable": True}})


def restraining_the_manager(node: Node) -> Node:
    if node.annotations.get(AUTO_UPGRADE) == "true":
        return node
    return _amended(node, restrains_manager=True).with_metadata(annotations={AUTO_UPGRADE: "true"})


def noting_evictions(node: Node, pods: Iterable[Pod]) -> Node:
    return _amended(
        node, evicted=sorted({*UpgradeRecord.of(node).evicted, *(mark for pod in pods for mark in _marks(pod))})
    )


def entered(node: Node, state: UpgradeState, now: int, **changes: Any) -> Node:
    clocks = {key: str(now) if timed == state else None for timed, key in _CLOCKS.items()}
    return _amended(node, since=now, **changes).with_metadata(labels={STATE_LABEL: state.value}, annotations=clocks)


def paused(node: Node, switches: Iterable[str]) -> Node:
    """The DaemonSets that select on these labels take their pods off the node."""
    labels = dict.fromkeys(switches, _OUR_PAUSE)
    return _amended(node, paused=sorted({*UpgradeRecord.of(node).paused, *labels})).with_metadata(labels=labels)


def resumed(node: Node) -> Node:
    labels = dict.fromkeys(_paused_by_release_0_1(node), "true")
    return _amended(without_our_pause(node), paused=[]).with_metadata(labels=labels)


def without_our_pause(node: Node) -> Node:
    """NVIDIA's driver manager ends by writing back the labels that it read, so a pause can outlive its record."""
    ours = [key for key, value in node.labels.items() if value == _OUR_PAUSE]
    return node.with_metadata(labels=dict.fromkeys(ours, "true")) if ours else node


def kept_drained(node: Node) -> Node:
    """Return a drained node with its cordon and its pauses, if somebody has lifted them."""
    lifted = [key for key in UpgradeRecord.of(node).paused if node.labels.get(key) == "true"]
    if keys := lifted + _paused_by_release_0_1(node):
        node = paused(node, keys)
    return node if node.is_cordoned else cordoned(node)


def _paused_by_release_0_1(node: Node) -> list[str]:
    """Release 0.1.0 paused labels with the driver manager's own value."""
    return [key for key in UpgradeRecord.of(node).paused if node.labels.get(key) == _MANAGERS_PAUSE]


def released(node: Node, state: UpgradeState | None) -> Node:
    """`node` with all that we did to it undone."""
    if node.is_cordoned and node.annotations.get(_WAS_CORDONED) != "true":
        node = merged(node, {"spec": {"unschedulable": None}})
    gone = dict.fromkeys([_RECORD, _WAS_CORDONED, *_CLOCKS.values()])
    if UpgradeRecord.of(node).restrains_manager:
        gone[AUTO_UPGRADE] = None
    return resumed(node).with_metadata(labels={STATE_LABEL: state and state.value}, annotations=gone)


def abandon_upgrades(nodes: Iterable[Node]) -> Plan:
    """For a policy that is going. A node whose host is being worked on is not ours to put back into service."""
    plan, in_repair = Plan(), []
    for node in nodes:
        if not is_in_progress(node):
            continue
        if UpgradeRecord.of(node).purpose == Purpose.MAINTENANCE:
            in_repair.append(node.name)
        else:
            plan.steps.append(patch_step(node, released(node, None), "its upgrade is given up", is_news=True))
    if in_repair:
        plan.warnings.append(
            f"{truncate_list(in_repair)} stays drained for maintenance until gpu_node sets it to serving."
        )
    return plan


def _amended(node: Node, **changes: Any) -> Node:
    record = compact(**asdict(replace(UpgradeRecord.of(node), **changes)))
    return node.with_metadata(annotations={_RECORD: json.dumps(record, separators=(",", ":"))})
