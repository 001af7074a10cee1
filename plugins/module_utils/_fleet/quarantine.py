"""This module reads and writes a node's quarantine, which keeps a sick node out of service until it is released.

The label says that a node is quarantined, and the annotation says who did that and why.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any

from .._common.data import Json, merged, with_types_of
from .._common.text import printable_line
from .._common.times import timestamp
from .._engine.conditions import Condition, Reason
from .._engine.plan import Step, patch_step
from .._k8s.names import (
    AUTO_UPGRADE_ANNOTATION,
    KNOWN_FAULTS_ANNOTATION,
    PREFIX,
    UPGRADE_RECORD_ANNOTATION,
    WAS_CORDONED_ANNOTATION,
)
from .._k8s.views import Node
from .gpu_counts import expected_gpus
from .gpu_inventory import MIG_CONFIG_LABEL

QUARANTINE_LABEL = PREFIX + "quarantined"
QUARANTINE_ANNOTATION = PREFIX + "quarantine"
MAX_REASON_LENGTH = 250
MAX_USER_LENGTH = 100
_MAX_UNIX_TIME = 2**33
# The number of GPUs that a node offers depends on these labels.
_LAYOUT_LABELS = (MIG_CONFIG_LABEL, "nvidia.com/device-plugin.config", "nvidia.com/gpu.workload.config")
# It depends on these too. GPU feature discovery sets them, so they say nothing by their absence.
_DISCOVERED_LAYOUT_LABELS = ("nvidia.com/mig.strategy", "nvidia.com/gpu.replicas")


@dataclass(frozen=True)
class Quarantine:
    by: str = ""
    reason: str = ""
    # This is a Unix time, or 0 if it is not known.
    since: int = 0
    # The operator did it, and no person has confirmed that.
    is_automatic: bool = False
    # Somebody else had cordoned the node, and that outlasts the quarantine.
    was_cordoned: bool = False
    we_set_auto_upgrade: bool = False
    # These are the GPUs that the node should have, by resource, and the labels that this depends on.
    gpus: Json = field(default_factory=dict)
    gpu_layout: Json = field(default_factory=dict)
    is_being_released: bool = False
    # This says why its last release has failed.
    release_failure: str = ""

    @property
    def started_at(self) -> datetime | None:
        return datetime.fromtimestamp(self.since, UTC) if 0 < self.since < _MAX_UNIX_TIME else None

    @property
    def description(self) -> str:
        who = f" by {self.by}" if self.by else ""
        when = f" since {timestamp(self.started_at)}" if self.started_at else ""
        return f"quarantined{who}{when}: {self.reason.removesuffix('.') or 'no reason was given'}."

    @property
    def condition(self) -> Condition:
        """Return a held condition without a subject."""
        failure = f" Its last release failed: {self.release_failure}" if self.release_failure else ""
        remediation = "Once it is repaired, run the quarantine playbook with quarantine_state=released."
        return Condition.held(Reason.QUARANTINED, "", self.description + failure, remediation)

    def expected_gpus(self, node: Node) -> dict[str, int]:
        """With another layout or another way of sharing, the number from before says nothing."""
        counts = {name: count for name, count in self.gpus.items() if isinstance(count, int)}
        is_same = all(self.gpu_layout.get(label, value) == value for label, value in _gpu_layout(node).items())
        return counts if is_same else {}


def is_quarantined(node: Node) -> bool:
    return node.labels.get(QUARANTINE_LABEL) == "true"


def quarantine_of(node: Node) -> Quarantine | None:
    """This needs only the node's metadata. A field that was damaged by hand reads as unset."""
    if not is_quarantined(node):
        return None
    stored, defaults = node.json_annotation(QUARANTINE_ANNOTATION), Quarantine()
    values = {part.name: stored.get(part.name) for part in fields(Quarantine)}
    return Quarantine(**with_types_of(defaults, values))


def quarantine_step(
    node: Node,
    by: str,
    reason: str,
    now: datetime,
    *,
    is_automatic: bool = False,
    gpus: Mapping[str, int] | None = None,
) -> Step | None:
    """Return the one write that quarantines the node, or None if it needs none.

    A person's new reason replaces the earlier one and ends a release, and the operator's does neither.
    `gpus` are those that the node should have. The default needs a node that was read with its status.
    """
    by, reason = one_line(by, MAX_USER_LENGTH), one_line(reason, MAX_REASON_LENGTH)
    quarantine = quarantine_of(node)
    if quarantine is None:
        quarantine = Quarantine(
            by,
            reason,
            int(now.timestamp()),
            is_automatic,
            was_cordoned=_is_cordoned_by_others(node),
            gpus=dict(gpus or expected_gpus(node)),
            gpu_layout=_gpu_layout(node),
        )
    elif not is_automatic:
        if quarantine.is_automatic or reason not in ("", quarantine.reason):
            quarantine = replace(quarantine, by=by, reason=reason or quarantine.reason, is_automatic=False)
        quarantine = replace(quarantine, is_being_released=False)
    after = keep_quarantined(node if quarantine == quarantine_of(node) else with_quarantine(node, quarantine))
    return (
        patch_step(node, after, quarantine.description.removesuffix("."), log_progress=True) if after != node else None
    )


def with_quarantine(node: Node, quarantine: Quarantine) -> Node:
    stored = json.dumps({name: value for name, value in asdict(quarantine).items() if value}, ensure_ascii=False)
    return node.with_metadata(labels={QUARANTINE_LABEL: "true"}, annotations={QUARANTINE_ANNOTATION: stored})


def update_quarantine(node: Node, **changes: Any) -> Node:
    return with_quarantine(node, replace(quarantine_of(node) or Quarantine(), **changes))


def keep_quarantined(node: Node) -> Node:
    """Restore a quarantined node's cordon, and the annotation that keeps NVIDIA's driver manager from lifting it."""
    if not is_quarantined(node):
        return node
    if not node.is_cordoned:
        node = merged(update_quarantine(node, was_cordoned=False), {"spec": {"unschedulable": True}})
    if node.annotations.get(AUTO_UPGRADE_ANNOTATION) != "true":
        node = update_quarantine(node, we_set_auto_upgrade=True)
        node = node.with_metadata(annotations={AUTO_UPGRADE_ANNOTATION: "true"})
    return node


def without_quarantine(node: Node, *, keeps_cordon: bool = False) -> Node:
    """Undo all that the quarantine did to the node. With `keeps_cordon`, another tool has taken the cordon over."""
    quarantine = quarantine_of(node) or Quarantine()
    # The node has passed its checks, so a fault that it had is a new one if it comes back.
    annotations = [QUARANTINE_ANNOTATION, KNOWN_FAULTS_ANNOTATION]
    if quarantine.we_set_auto_upgrade:
        annotations.append(AUTO_UPGRADE_ANNOTATION)
    if node.is_cordoned and not (quarantine.was_cordoned or keeps_cordon):
        node = merged(node, {"spec": {"unschedulable": None}})
    return node.with_metadata(labels={QUARANTINE_LABEL: None}, annotations=dict.fromkeys(annotations))


def one_line(text: str, limit: int) -> str:
    """Return users' text as one printable line. A long one is cut, since refusing it would leave a sick node in use."""
    line = printable_line(text[: 100 * limit])
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def _is_cordoned_by_others(node: Node) -> bool:
    if UPGRADE_RECORD_ANNOTATION in node.annotations:
        return node.is_cordoned and node.annotations.get(WAS_CORDONED_ANNOTATION) == "true"
    return node.is_cordoned


def _gpu_layout(node: Node) -> Json:
    discovered = {label: node.labels[label] for label in _DISCOVERED_LAYOUT_LABELS if label in node.labels}
    return {label: node.labels.get(label, "") for label in _LAYOUT_LABELS} | discovered
