"""This module follows the chain of a node's operands to the first that is not ready, and on to its allocatable GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from ..._engine.conditions import Condition, Reason
from ..._fleet.commands import label_command, logs_command
from ..._fleet.pod_conditions import last_progress
from ..._fleet.waits import Wait
from ..._k8s.views import Node
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from ..._operands.base.init_containers import AWAIT_DAEMONS_CONTAINER
from ..nodes import NodeFacts
from .operands import DAEMONS_NOT_READY, OperandIndex
from .pauses import check_pauses
from .states import Diagnosis, Link, link_position

# A kubelet reports a plugin's GPUs within ten seconds, and the plugin may need a moment to find them.
_REGISTRATION_LIMIT = timedelta(minutes=2)
# A pod with one of these reasons is waiting for that link.
_AWAITED_LINKS = {
    Reason.WAITING_FOR_DRIVER: Link.DRIVER,
    Reason.WAITING_FOR_DRIVER_DAEMONS: Link.SENTINEL,
    Reason.WAITING_FOR_TOOLKIT: Link.TOOLKIT,
    Reason.WAITING_FOR_RUNTIME_HANDLER: Link.TOOLKIT,
    Reason.WAITING_FOR_DEVICE_PLUGIN: Link.ALLOCATABLE,
    Reason.WAITING_FOR_CLAIM: Link.ALLOCATABLE,
}
# A container of this name can wait or fail for want of these operands. They are the ends of deploy labels.
_NEEDED_OPERANDS = {
    AWAIT_DAEMONS_CONTAINER: ("driver",),
    "driver-validation": ("driver",),
    "toolkit-validation": ("container-toolkit", "operator-validator"),
    "plugin-validation": ("device-plugin",),
    "vfio-pci-validation": ("vfio-manager", "sandbox-validator"),
    "vgpu-manager-validation": ("vgpu-manager", "sandbox-validator"),
    "vgpu-devices-validation": ("vgpu-device-manager", "sandbox-validator"),
    "nvidia-dcgm-exporter": ("dcgm",),
}
# These waits are those of a whole pod, whichever container is next.
_AWAITED_OPERANDS = {
    Reason.WAITING_FOR_RUNTIME_HANDLER: ("container-toolkit",),
    Reason.WAITING_FOR_CLAIM: ("dra-driver",),
}
# Where no pod provides an awaited link, the host has to.
_MISSING_ON_HOST = {
    Link.DRIVER: (
        "it gets no driver pod, and the host has no working driver.",
        "Install one with the hosts playbook, or have the spec or an NVIDIADriver cover this node.",
    ),
    Link.TOOLKIT: (
        "it gets no toolkit pod, and the host's runtime gives containers no GPU.",
        "Install the toolkit there with the hosts playbook, or enable its operand for this node.",
    ),
}


def check_essential_operands(node: Node, unready: Sequence[Diagnosis], operands: OperandIndex) -> Diagnosis | None:
    """Each operand needs those before it, so the first that is not ready is the cause of the rest."""
    # The plugin comes last in the chain, so a wait for it is left to the check of the allocatable GPUs.
    essential = [
        diagnosis.at_own_link()
        for diagnosis in unready
        if diagnosis.link != Link.OPERANDS and _awaited_link(diagnosis) != Link.ALLOCATABLE
    ]
    return _explain_wait(node, min(essential, key=link_position), operands) if essential else None


def check_allocatable(
    node: Node, facts: NodeFacts, unready: Sequence[Diagnosis], operands: OperandIndex
) -> Diagnosis | None:
    if facts.allocatable:
        waiter = next((diagnosis for diagnosis in unready if diagnosis.link != Link.OPERANDS), None)
        return waiter and _explain_wait(node, waiter, operands)
    if label := operands.disabling_label(node, Link.ALLOCATABLE):
        message = f"its label {label} is {node.labels[label]}, so no plugin offers its GPUs."
        return Diagnosis.at(Link.LABELS, Condition.stalled(Reason.DISABLED_BY_LABEL, "", message, _enable(node, label)))
    if not operands.has_pod_for(node, Link.ALLOCATABLE):
        message = f"no plugin is meant to run on it. {operands.why_unselected(node, Link.ALLOCATABLE)}".strip()
        remediation = "Enable the plugin, and see that its nodeSelector and affinity cover this node."
        return Diagnosis.at(Link.ALLOCATABLE, Condition.stalled(Reason.NO_DEVICE_PLUGIN, "", message, remediation))
    plugin = next(operands.pods_for(node, Link.ALLOCATABLE), None)
    message = "its plugin runs, and the node offers no GPU."
    hint = "Check hostPaths.kubeletRootDir, and with MIG that there are instances."
    if facts.gpus:
        # Only a plugin that has registered gives the node a capacity.
        message += f" None of the {facts.gpus} that it has registered counts as healthy."
        hint = "Look for the Xid that has made them unhealthy, also in dmesg."
    waiting = Condition(Reason.WAITING_FOR_DEVICE_PLUGIN, "", message, pod=plugin.qualified_name if plugin else "")
    since = last_progress(plugin) if plugin else None
    wait = Wait(since, _REGISTRATION_LIMIT).not_before(node.condition("Ready").changed_at)
    next_step = f"{hint} Read the plugin's log: {logs_command(waiting.pod, '')}"
    diagnosis = Diagnosis.at(Link.ALLOCATABLE, wait.judge(waiting, operands.now, next_step))
    return diagnosis if diagnosis.condition.is_retryable else diagnosis.changed(reason=Reason.NO_GPU_ALLOCATABLE)


def check_other_operands(node: Node, unready: Sequence[Diagnosis], operands: OperandIndex) -> Diagnosis | None:
    """The node serves GPUs without these. One that has failed matters more than one that is starting."""
    paused = check_pauses(node, operands, essential=False)
    found = [_explain_wait(node, diagnosis, operands) for diagnosis in unready if diagnosis.link == Link.OPERANDS]
    found += [paused] if paused else []
    first = min(found, key=lambda diagnosis: diagnosis.condition.is_retryable, default=None)
    return first and first.changed(subject=Link.OPERANDS.value)


def _awaited_link(diagnosis: Diagnosis) -> Link | None:
    return _AWAITED_LINKS.get(diagnosis.condition.reason)


def _explain_wait(node: Node, waiter: Diagnosis, operands: OperandIndex) -> Diagnosis:
    """Say what is wrong if a pod has waited too long, although no pod before it is in trouble."""
    awaited, condition = _awaited_link(waiter), waiter.condition
    if awaited is None or condition.is_retryable:
        return _with_disabling_labels(node, waiter, operands)
    if awaited == Link.SENTINEL:
        message, remediation = DAEMONS_NOT_READY
        return waiter.explained_by(Link.SENTINEL, Reason.DRIVER_DAEMONS_NOT_READY, message, remediation)
    # The validator writes the file that the other operands wait for.
    label = operands.disabling_label(node, Link.VALIDATOR)
    if label and condition.reason == Reason.WAITING_FOR_TOOLKIT:
        message = f"its label {label} is {node.labels[label]}, and the other operands wait for the validator."
        return waiter.explained_by(Link.LABELS, Reason.BLOCKED_BY_LABEL, message, _enable(node, label))
    if awaited in _MISSING_ON_HOST and not operands.has_pod_for(node, awaited):
        message, remediation = _MISSING_ON_HOST[awaited]
        message = f"{message} {operands.why_unselected(node, awaited)}".strip()
        return waiter.explained_by(awaited, Reason.MISSING_ON_HOST, message, remediation)
    toolkit = next(operands.pods_for(node, Link.TOOLKIT), None)
    if toolkit and condition.reason == Reason.WAITING_FOR_RUNTIME_HANDLER:
        remediation = (
            "The runtime does not read the file that the toolkit writes. Give its paths in toolkit.env, as "
            "CONTAINERD_CONFIG and CONTAINERD_SOCKET, or CRIO_CONFIG. The toolkit's log has those that it used: "
            + logs_command(toolkit.qualified_name, "")
        )
        message = "the toolkit is ready, and the runtime still has no handler for NVIDIA."
        return waiter.explained_by(Link.TOOLKIT, Reason.RUNTIME_HANDLER_MISSING, message, remediation)
    return _with_disabling_labels(node, waiter, operands).changed(reason=Reason.POD_STUCK)


def _with_disabling_labels(node: Node, waiter: Diagnosis, operands: OperandIndex) -> Diagnosis:
    """Name the labels that keep away what the pod needs. They need not be the cause, since a host may have its own."""
    condition = waiter.condition
    if not (_awaited_link(waiter) or condition.reason == Reason.CONTAINER_FAILED):
        return waiter
    needed = _AWAITED_OPERANDS.get(condition.reason) or _NEEDED_OPERANDS.get(condition.container, ())
    labels = [label for name in needed if operands.is_kept_away(node, label := DEPLOY_LABEL_PREFIX + name)]
    if not labels:
        return waiter
    notes = (f"The label {label} is {node.labels[label]}, which keeps that operand away." for label in labels)
    enable = f"Unless the host provides that itself, run: {label_command(node.name, dict.fromkeys(labels, 'true'))}"
    remediation = f"{condition.remediation.removesuffix('.')}. {enable}" if condition.remediation else enable
    return waiter.changed(message=" ".join([condition.message, *notes]), remediation=remediation)


def _enable(node: Node, label: str) -> str:
    return f"To have it back, run: {label_command(node.name, {label: 'true'})}"
