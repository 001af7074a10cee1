"""This module checks the work of NVIDIA's driver manager and MIG manager: their pauses, and the MIG layout."""

from __future__ import annotations

import re
from datetime import timedelta

from ..._engine.conditions import Condition, Reason
from ..._fleet.commands import label_command, logs_command
from ..._fleet.gpu_inventory import MIG_CONFIG_LABEL, MIG_MANAGER, MIG_STATE_LABEL, is_changing_mig_layout
from ..._fleet.node_labels import is_paused
from ..._fleet.pod_conditions import last_progress
from ..._fleet.waits import Wait, latest
from ..._k8s.views import Node, Pod
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from ..nodes import NodeFacts
from .operands import DRIVER_LABEL, OperandIndex, link_of
from .states import Diagnosis, Link

# This counts only the time in which the manager that has to lift the pause was not at work.
_PAUSE_LIMIT = timedelta(minutes=10)
# The MIG manager waits up to five minutes for each of the operands that it stops.
_MIG_LIMIT = timedelta(minutes=30)
_MIG_LABEL = DEPLOY_LABEL_PREFIX + MIG_MANAGER
# This has who writes each pause, and the deploy label of the pod that does.
_PAUSERS = {
    "paused-for-driver-upgrade": ("NVIDIA's driver manager", DRIVER_LABEL),
    "paused-for-mig-change": ("NVIDIA's MIG manager", _MIG_LABEL),
    "paused-for-gpufleet": ("a drain of this collection", ""),
}
_WAITS = (Reason.OPERAND_PAUSED, Reason.MIG_CONFIG_PENDING)
_NEEDED_BY_MANAGERS = (Link.TAINTS, Link.IMAGE, Link.DRIVER, Link.SENTINEL, Link.TOOLKIT)
# A node without its MIG instances has nothing to offer, which shows in these ways.
_CONSEQUENCES_OF_MIG = (
    Reason.WAITING_FOR_DEVICE_PLUGIN,
    Reason.NO_GPU_ALLOCATABLE,
    Reason.CONTAINER_FAILED,
    Reason.POD_STUCK,
)


def has_unsettled_mig_layout(node: Node) -> bool:
    return node.labels.get(MIG_STATE_LABEL) == "failed" or is_changing_mig_layout(node)


def check_pauses(node: Node, operands: OperandIndex, *, essential: bool) -> Diagnosis | None:
    """Check the deploy labels of the operands that a node needs to serve GPUs, or else those of the others."""
    paused = operands.paused_labels(node)
    label = next((key for key in paused if (link_of(key) != Link.OPERANDS) == essential), None)
    if label is None:
        return None
    value, write = node.labels[label], node.write_of(label)
    pauser, pauser_label = next((entry for pause, entry in _PAUSERS.items() if pause in value), ("", ""))
    # Whoever has paused an operand waits for its pod to stop.
    if stuck := operands.stuck_while_stopping(node):
        return stuck
    if pauser_label == _MIG_LABEL and has_unsettled_mig_layout(node):
        return _diagnose_mig_layout(node, operands)
    manager = operands.diagnose_label(node, pauser_label)
    if manager and not manager.condition.is_retryable:
        return manager.at_own_link()
    who = " ".join(filter(None, (pauser, write.manager and f"(field manager {write.manager})"))) or "somebody"
    waiting = Condition.waiting(Reason.OPERAND_PAUSED, "", f"its label {label} is {value}, set by {who}.")
    wait = Wait(write.at, _PAUSE_LIMIT).not_before(node.condition("Ready").changed_at)
    if manager:
        wait = wait.not_before(operands.now)
    next_step = f"Nothing is at work that would lift the pause. Lift it: {_lift_command(node)}"
    return Diagnosis.at(Link.LABELS, wait.judge(waiting, operands.now, next_step))


def behind_pause(pause: Diagnosis | None, operand: Diagnosis | None) -> Diagnosis | None:
    """The MIG manager cannot finish without the driver and the toolkit, so a failure of theirs comes before a pause."""
    if pause is None or operand is None or pause.condition.reason not in _WAITS:
        return pause
    # A paused toolkit looks like one that the host lacks.
    has_failed = not operand.condition.is_retryable and operand.condition.reason != Reason.MISSING_ON_HOST
    return operand if has_failed and operand.link in _NEEDED_BY_MANAGERS else pause


def check_mig_layout(node: Node, facts: NodeFacts, cause: Diagnosis | None, operands: OperandIndex) -> Diagnosis | None:
    """Return the layout as the cause, if it explains why the plugin or the validator finds no GPU."""
    if facts.allocatable or cause is None or not has_unsettled_mig_layout(node):
        return None
    is_explained = cause.link in (Link.VALIDATOR, Link.ALLOCATABLE) and cause.condition.reason in _CONSEQUENCES_OF_MIG
    return _diagnose_mig_layout(node, operands) if is_explained else None


def check_mig_of_serving_node(node: Node, operands: OperandIndex) -> Diagnosis | None:
    if not has_unsettled_mig_layout(node):
        return None
    diagnosis = _diagnose_mig_layout(node, operands)
    # It still offers the GPUs of its earlier layout.
    return diagnosis if diagnosis.condition.is_retryable else diagnosis.changed(subject=Link.ALLOCATABLE.value)


def _diagnose_mig_layout(node: Node, operands: OperandIndex) -> Diagnosis:
    layout, state = node.labels.get(MIG_CONFIG_LABEL, "(none)"), node.labels[MIG_STATE_LABEL]
    pod = next(operands.pods_of_label(node, _MIG_LABEL), None)
    pod_name, next_step = pod.qualified_name if pod else "", _way_to_a_layout(node, pod, operands)
    if state == "failed":
        message = f"its MIG layout {layout} could not be applied."
        return Diagnosis.at(Link.MIG, Condition.stalled(Reason.MIG_CONFIG_FAILED, "", message, next_step)).changed(
            pod=pod_name
        )
    manager = operands.diagnose_label(node, _MIG_LABEL)
    if manager and manager.condition.reason in (Reason.IMAGE_PULL_FAILED, Reason.CONTAINER_FAILED):
        return manager.changed(subject=Link.MIG.value)
    message = f"its MIG layout {layout} is still being applied ({state})."
    waiting = Condition(Reason.MIG_CONFIG_PENDING, "", message, pod=pod_name)
    restarted_at = latest(node.condition("Ready").changed_at, last_progress(pod) if pod else None)
    if manager and manager.condition.is_retryable:
        # Its pod is still starting, perhaps behind a driver's build, and has a limit of its own.
        restarted_at = operands.now
    wait = Wait(node.write_of(MIG_STATE_LABEL).at, _MIG_LIMIT).not_before(restarted_at)
    return Diagnosis.at(Link.MIG, wait.judge(waiting, operands.now, next_step))


def _way_to_a_layout(node: Node, manager: Pod | None, operands: OperandIndex) -> str:
    if manager is None and operands.is_kept_away(node, _MIG_LABEL):
        enable = label_command(node.name, {_MIG_LABEL: "true"})
        step = f"Its label {_MIG_LABEL} is {node.labels[_MIG_LABEL]}, which keeps the MIG manager away. Run `{enable}`."
    elif manager is None:
        step = "No MIG manager runs on it. Set migManager.enabled: true."
    else:
        step = (
            f"Find the cause in the MIG manager's log ({logs_command(manager.qualified_name, '')}). Then stop the jobs "
            f"on its GPUs, and set the label {MIG_CONFIG_LABEL} to a layout that they support."
        )
    if any(map(is_paused, node.labels.values())):
        step += f" To go on with the GPUs as they are, lift the pause: {_lift_command(node)}"
    return step


def _lift_command(node: Node) -> str:
    """A label that had a value of its own has the pause appended to that."""
    paused = {
        key: value for key, value in node.labels.items() if key.startswith(DEPLOY_LABEL_PREFIX) and is_paused(value)
    }
    return label_command(
        node.name, {key: re.sub("_?paused-for-.*", "", value) or "true" for key, value in paused.items()}
    )
