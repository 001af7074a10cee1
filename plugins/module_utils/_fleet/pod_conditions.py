"""This module says why an operand's pod is not ready, or why a node has none.

A pod that has failed gets a stalled condition, and one that is on its way gets a waiting one. Callers add the subject.
"""

from __future__ import annotations

import re
from dataclasses import replace

from .._engine.conditions import Condition, Reason
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import ContainerStatus, Node, Pod, Taint, Workload
from .._operands.base.init_containers import AWAIT_DAEMONS_CONTAINER
from .._operands.driver.manager import DRIVER_MANAGER_CONTAINER
from .._operands.driver.pools import is_pool_operand
from .._operands.nfd import NFD
from .scope import Scope, WarningEvent

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = (*_PULL_FAILURES, "CrashLoopBackOff", "CreateContainerConfigError")
_STARTING = ("ContainerCreating", "PodInitializing")
# This has the remediation for each reason that a kubelet gives for a container.
_REMEDIATIONS = {
    **dict.fromkeys(_PULL_FAILURES, "Check the image {image} and its pull secrets."),
    "CrashLoopBackOff": "Read the log of its container {name}.",
    "Error": "Read the log of its container {name}.",
    "OOMKilled": "Raise the memory limit of its container {name}.",
}
# These init containers run until something else on the node is ready.
_INIT_CONTAINER_WAITS = {
    AWAIT_DAEMONS_CONTAINER: (
        Reason.WAITING_FOR_DRIVER_DAEMONS,
        "it waits for the driver's daemons, such as Fabric Manager, to say Ready in .driver-daemons-status.",
    ),
    "driver-validation": (Reason.WAITING_FOR_DRIVER, "it waits for the driver."),
    "toolkit-validation": (Reason.WAITING_FOR_TOOLKIT, "it waits for the toolkit."),
    "plugin-validation": (Reason.WAITING_FOR_DEVICE_PLUGIN, "it waits for the device plugin."),
}
# containerd and CRI-O report a RuntimeClass without a handler in these words.
_NO_RUNTIME_HANDLER = re.compile(r"no runtime for|failed to find runtime handler")
# A driver that fails late in its build is running most of the time, so its restarts have to be counted.
_MAX_RESTARTS = 2

NODE_NOT_READY = Condition.stalled(
    Reason.NODE_NOT_READY, "", "the node is NotReady.", "Bring it back, or remove it from the cluster."
)
POD_PENDING = Condition.waiting(Reason.POD_PENDING, "", "its pod is about to be created.")
_POD_STARTING = Condition.waiting(Reason.POD_STARTING, "", "its pod is starting.")


def has_failed(pod: Pod, *, counts_restarts: bool) -> bool:
    """Return whether a container has tried to start and could not."""
    return not pod.is_terminating and any(
        status.waiting_reason in _START_FAILURES or (counts_restarts and status.restart_count > _MAX_RESTARTS)
        for status in pod.unready_containers
    )


def has_failing_manager(pod: Pod) -> bool:
    """Return whether NVIDIA's driver manager keeps failing. Each try can take minutes, in which it is running."""
    for status in pod.unready_containers:
        if status.name == DRIVER_MANAGER_CONTAINER and not pod.is_terminating:
            has_failed_twice = status.restart_count > 1 and status.last_exit_code != 0
            return has_failed_twice or status.waiting_reason == "CrashLoopBackOff"
    return False


def diagnose_pod(scope: Scope, pod: Pod) -> Condition:
    """Return why the pod is not ready."""
    return replace(_pod_condition(scope, pod), pod=pod.qualified_name)


def _pod_condition(scope: Scope, pod: Pod) -> Condition:
    if pod.is_terminating:
        return Condition.waiting(Reason.POD_TERMINATING, "", "its old pod is stopping.")
    scheduled = pod.condition("PodScheduled")
    if scheduled.status == "False":
        if pod.operand and pod.pod_spec.has_resource_claims and "claim" in scheduled.message.lower():
            remediation = "If that lasts, read the log of the node's DRA driver (container gpus)."
            return Condition.waiting(Reason.WAITING_FOR_CLAIM, "", "it waits for a GPU to claim.", remediation)
        return Condition.stalled(Reason.UNSCHEDULABLE, "", f"Unschedulable. {scheduled.message}".strip())
    if not pod.unready_containers:
        return _POD_STARTING
    status = pod.unready_containers[0]
    if status.reason in _STARTING:
        return _creation_condition(scope.last_warning(pod))
    return replace(_container_condition(status), container=status.name)


def _creation_condition(event: WarningEvent | None) -> Condition:
    """A volume that cannot be mounted, or a sandbox that cannot be created, shows only in an Event."""
    if event is None:
        return _POD_STARTING
    if event.reason == "FailedCreatePodSandBox" and _NO_RUNTIME_HANDLER.search(event.message):
        return Condition.waiting(Reason.WAITING_FOR_RUNTIME_HANDLER, "", str(event))
    return Condition.waiting(Reason.POD_STARTING, "", str(event))


def _container_condition(status: ContainerStatus) -> Condition:
    if not status.reason:
        not_ready = (Reason.POD_STARTING, f"its container {status.name} is running, but not ready yet.")
        reason, message = _INIT_CONTAINER_WAITS.get(status.name, not_ready)
        return Condition.waiting(reason, "", message)
    reason = Reason.IMAGE_PULL_FAILED if status.reason in _PULL_FAILURES else Reason.CONTAINER_FAILED
    if remediation := _REMEDIATIONS.get(status.reason):
        return Condition.stalled(
            reason, "", f"{status.reason}.", remediation.format(name=status.name, image=status.image)
        )
    return Condition.stalled(reason, "", f"{status.reason}. {status.message}".strip())


def diagnose_missing_pod(scope: Scope, workload: Workload, node: Node | None, *, list_nodes: bool = False) -> Condition:
    """Return why the workload has no pod on the node or, without a node, too few.

    Set `list_nodes` when asking about many nodes, since one list is then cheaper than a request for each.
    """
    if not workload.is_observed:
        return POD_PENDING
    if node:
        if list_nodes:
            scope.snapshot.prefetch([FULL_NODES])
        full_node = scope.snapshot.node(node.name) or node
        if taints := full_node.untolerated_taints(workload.pod_spec.tolerations):
            return untolerated_taint(taints[0], workload.operand)
        if not node.matches_affinity(workload.pod_spec.affinity):
            message = f"a node affinity was added to DaemonSet {workload.name} by hand and excludes it."
            return Condition.waiting(Reason.EXCLUDED_BY_AFFINITY, "", message, "Remove that.")
    failure = workload.condition("ReplicaFailure").message or scope.last_warning(workload)
    return Condition.stalled(Reason.POD_CREATION_FAILED, "", str(failure)) if failure else POD_PENDING


def paused_by_label(label: str, value: str) -> Condition:
    remediation = "NVIDIA's driver or MIG manager lifts that when it is done."
    return Condition.waiting(Reason.OPERAND_PAUSED, "", f"its label {label} is {value}.", remediation)


def untolerated_taint(taint: Taint, operand: str) -> Condition:
    message = f"the taint {taint} keeps its pod away."
    return Condition.stalled(Reason.UNTOLERATED_TAINT, "", message, f"Add it to {tolerations_option(operand)}.")


def tolerations_option(operand: str) -> str:
    if operand == NFD:
        return "nfd.worker.tolerations, in values node-feature-discovery.worker.tolerations"
    return "the NVIDIADriver's tolerations" if is_pool_operand(operand) else "daemonsets.tolerations"
