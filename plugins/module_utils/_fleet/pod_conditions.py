"""This module says why an operand's pod is not ready.

A pod that has failed or is overdue gets a stalled condition, and one that is on its way gets a waiting one. Callers add
the subject.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from .._common.data import dig
from .._engine.conditions import Condition, Progress, Reason
from .._k8s.views import LIFECYCLE_TAINTS, NOT_READY_TAINTS, ContainerStatus, Pod, Taint
from .._operands.base.init_containers import AWAIT_DAEMONS_CONTAINER
from .._operands.driver.manager import DRIVER_MANAGER_CONTAINER
from .._operands.driver.pools import is_pool_operand
from .._operands.nfd import NFD
from .commands import delete_command, kubectl, logs_command, playbook_command
from .events import WarningEvent
from .scope import Scope
from .waits import Wait, latest

# The scheduler and the kubelet take up a new pod within seconds.
_PICKUP_LIMIT = timedelta(minutes=5)
# A kubelet pulls one image at a time, so an operand's can queue behind the large image of a job.
_CREATION_LIMIT = timedelta(minutes=30)
# An upgrade gives a validator the same time.
_START_LIMIT = timedelta(minutes=10)
# NVIDIA's driver manager waits up to five minutes for each operand, and may drain the node.
_MANAGER_LIMIT = timedelta(minutes=30)
# A container gets this much more than its startup probe allows.
_PROBE_MARGIN = timedelta(minutes=5)
# This counts from the end of the pod's grace period.
_STOP_LIMIT = timedelta(minutes=2)
# An operand's pod is ready before it has done its work, such as restarting the runtime or registering the GPUs.
_SETUP_TIME = timedelta(minutes=2)

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = (*_PULL_FAILURES, "CrashLoopBackOff", "CreateContainerConfigError")
_STARTING = ("ContainerCreating", "PodInitializing")
# A kubelet ends its pods for these reasons when the node shuts down.
_SHUTDOWN_REASONS = ("Terminated", "NodeShutdown")
# A container has one of these if it ended unseen, as it does in a reboot.
_LOST_REASONS = ("Unknown", "ContainerStatusUnknown")
_TOOLKIT_VALIDATION, PLUGIN_VALIDATION = "toolkit-validation", "plugin-validation"
# NVIDIA's validator gives up on these at once or within minutes, so they exit in a healthy start too.
_IMPATIENT_CONTAINERS = (_TOOLKIT_VALIDATION, PLUGIN_VALIDATION, "vfio-pci-validation", "vgpu-manager-validation")
# These init containers run until something else on the node is ready.
_INIT_CONTAINER_WAITS = {
    AWAIT_DAEMONS_CONTAINER: (Reason.WAITING_FOR_DRIVER_DAEMONS, "the driver's daemons, such as Fabric Manager"),
    "driver-validation": (Reason.WAITING_FOR_DRIVER, "the driver"),
    _TOOLKIT_VALIDATION: (Reason.WAITING_FOR_TOOLKIT, "the toolkit"),
    PLUGIN_VALIDATION: (Reason.WAITING_FOR_DEVICE_PLUGIN, "the device plugin"),
}
# containerd and CRI-O report a RuntimeClass without a handler in these words.
_NO_RUNTIME_HANDLER = re.compile(r"no runtime for|failed to find runtime handler")
_READ_NODE_LOGS = "On the node, read: journalctl -u kubelet -u containerd -u crio"
_CHECK_NETWORK = f"Check the node's container runtime and its CNI plugin. {_READ_NODE_LOGS}"
_PROVIDE_VOLUME = "Create the Secret, ConfigMap or host path that the Event names, or stop naming it in the spec."
# These Events keep a pod's containers from being created. Others, such as DNSConfigForming, repeat on healthy pods.
_CREATION_FAILURES = {
    "FailedMount": _PROVIDE_VOLUME,
    "FailedAttachVolume": _PROVIDE_VOLUME,
    "FailedCreatePodSandBox": _CHECK_NETWORK,
    "NetworkNotReady": _CHECK_NETWORK,
    "FailedCreatePodContainer": _READ_NODE_LOGS,
    "FailedPrepareDynamicResources": "Read the log of the container gpus in the DRA driver's pod on the node.",
}
# A driver that fails late in its build is running most of the time, so its restarts have to be counted.
_MAX_RESTARTS = 2


def node_not_ready(name: str) -> Condition:
    command = playbook_command("quarantine", quarantine_nodes=name, quarantine_reason="NotReady")
    remediation = (
        f"Bring it back, or remove it from the cluster. A quarantine lets runs and upgrades go round it: {command}"
    )
    return Condition.stalled(Reason.NODE_NOT_READY, "", "the node is NotReady.", remediation)


# Many nodes can share this condition, so its command has a placeholder.
NODE_NOT_READY = node_not_ready("NODE")
POD_PENDING = Condition.waiting(Reason.POD_PENDING, "", "its pod is about to be created.")

# This returns the time before which other things on the node may have held a pod up. That can take more requests.
UnblockedAt = Callable[[], datetime | None]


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


def last_progress(pod: Pod) -> datetime:
    """Return when the pod became ready, or else when it began its present step."""
    changed_at = pod.condition("Ready").changed_at
    if pod.is_ready:
        return changed_at or pod.created_at
    steps = (status.finished_at or status.started_at for status in pod.container_statuses)
    return latest(pod.started_at, changed_at, *steps) or pod.created_at


def diagnose_pod(scope: Scope, pod: Pod, unblocked_at: UnblockedAt | None = None) -> Condition:
    """Return why the pod is not ready. Without `unblocked_at` no limit applies, for callers with their own timeouts."""
    return replace(_PodCheck(scope, pod, unblocked_at).condition(), pod=pod.qualified_name)


def diagnose_stopping_pod(pod: Pod, now: datetime, *, has_timed_out: bool = False) -> Condition:
    """Return a condition that names a terminating pod of any namespace, and is stalled once that is overdue.

    If a drain `has_timed_out` on the pod, that gets no time beyond its grace period.
    """
    running = next((status.name for status in pod.container_statuses if status.is_running), "")
    message = f"{pod.qualified_name} is stopping."
    waiting = Condition(Reason.POD_TERMINATING, "", message, pod=pod.qualified_name, container=running)
    if not pod.is_overdue(now):
        return waiting
    next_step = f"End its processes on the node, or reboot that. Only then: {delete_command(pod, '--force')}"
    if running:
        message += f" Its container {running} still runs."
    if pod.finalizers:
        message += f" It has the finalizer {' and '.join(pod.finalizers)}."
        patch = kubectl("patch", "pod", "-n", pod.namespace, pod.name, "-p", '{"metadata":{"finalizers":null}}')
        next_step = f"Repair the controller that owns the finalizer or, once its processes have ended, run: {patch}"
    if has_timed_out:
        return replace(waiting, message=message, remediation=next_step, progress=Progress.STALLED)
    return Wait(pod.stop_deadline, _STOP_LIMIT).judge(replace(waiting, message=message), now, next_step)


class _PodCheck:
    def __init__(self, scope: Scope, pod: Pod, unblocked_at: UnblockedAt | None) -> None:
        self._scope = scope
        self._pod = pod
        self._unblocked_at = unblocked_at

    def condition(self) -> Condition:
        pod = self._pod
        if pod.is_terminating:
            return self._stopping()
        if pod.has_finished:
            return self._ended()
        if pod.condition("PodScheduled").status == "False":
            return self._unschedulable()
        if not pod.unready_containers:
            return self._not_taken_up()
        # A container that cannot be pulled keeps the pod down, whatever the containers beside it are doing.
        unpullable = (status for status in pod.unready_containers if status.reason in _PULL_FAILURES)
        status = next(unpullable, pod.unready_containers[0])
        if status.reason in _STARTING or self._awaits_new_sandbox(status):
            condition = self._creating(status)
        else:
            condition = self._failed(status) if status.reason else self._running(status)
        return replace(condition, container=status.name)

    def _stopping(self) -> Condition:
        condition = diagnose_stopping_pod(self._pod, self._scope.now)
        if event := self._event("FailedKillPod"):
            condition = replace(condition, message=f"{condition.message} {event}")
            if event.keeps_repeating(self._scope.now) and condition.is_retryable:
                condition = replace(condition, remediation=_READ_NODE_LOGS, progress=Progress.STALLED)
        return condition if self._unblocked_at else condition.with_progress(Progress.WAITING)

    def _ended(self) -> Condition:
        reason, message = dig(self._pod, "status", "reason"), self._pod.status_message
        if not reason or reason in _SHUTDOWN_REASONS:
            waiting = Condition.waiting(Reason.POD_PENDING, "", "its pod has ended, and is about to be replaced.")
            return self._limited(waiting, _CREATION_LIMIT, f"Have it replaced: {delete_command(self._pod)}")
        remediation = f"Remove that cause from the node. Then have the pod replaced: {delete_command(self._pod)}"
        return Condition.stalled(
            Reason.POD_REJECTED, "", f"the kubelet has ended its pod: {reason}. {message}", remediation
        )

    def _unschedulable(self) -> Condition:
        pod, message = self._pod, self._pod.condition("PodScheduled").quotable_message
        if pod.operand and pod.pod_spec.has_resource_claims and "claim" in message.lower():
            waiting = Condition.waiting(Reason.WAITING_FOR_CLAIM, "", "it waits for a GPU to claim.")
            return self._limited(waiting, _START_LIMIT, _CREATION_FAILURES["FailedPrepareDynamicResources"])
        if dig(pod, "status", "nominatedNodeName"):
            waiting = Condition.waiting(Reason.UNSCHEDULABLE, "", "its pod waits for the pods that it has preempted.")
            on_node = kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={pod.node_name}")
            return self._limited(waiting, _START_LIMIT, f"See which pods are still terminating: {on_node}")
        remediation = "Make room for it on the node, or change its resources, tolerations or affinity in the spec."
        if any(key in message for key in LIFECYCLE_TAINTS):
            remediation = "Bring back the nodes that are not fit for pods, or make room for it on another."
        return Condition.stalled(Reason.UNSCHEDULABLE, "", f"Unschedulable. {message}".strip(), remediation)

    def _not_taken_up(self) -> Condition:
        pod = self._pod
        if not pod.is_scheduled:
            waiting = Condition.waiting(Reason.POD_STARTING, "", "its pod waits for the scheduler.")
            return self._stuck_after(waiting, _PICKUP_LIMIT, "See that kube-scheduler runs, and read its log.")
        # After a shutdown, all of its containers can have ended without an error.
        if failure := self._creation_failure():
            return self._not_created(failure)
        waiting = Condition.waiting(Reason.POD_STARTING, "", "its pod is starting.")
        return self._stuck_after(waiting, _PICKUP_LIMIT, _READ_NODE_LOGS)

    def _awaits_new_sandbox(self, status: ContainerStatus) -> bool:
        """After a reboot, a container keeps the status of its last run until the kubelet can start it again."""
        ending = status.last_exit
        if ending is None or status.is_running or status.waiting_reason not in ("", "CrashLoopBackOff"):
            return False
        if ending.reason in _LOST_REASONS:
            return True
        failure = self._creation_failure()
        return bool(failure and ending.finished_at and failure.last_seen > ending.finished_at)

    def _creation_failure(self) -> WarningEvent | None:
        """A volume that cannot be mounted, or a sandbox that cannot be created, shows only in an Event."""
        has_sandbox = self._pod.condition("PodReadyToStartContainers").is_true
        return None if has_sandbox else self._event(*_CREATION_FAILURES)

    def _creating(self, status: ContainerStatus) -> Condition:
        if failure := self._creation_failure():
            return self._not_created(failure)
        other = next((event for event in self._recent_events() if event.reason not in _CREATION_FAILURES), None)
        message = f"its container {status.name} is being created. {other or ''}".strip()
        next_step = f"See how far the node is with pulling {status.image}. {_READ_NODE_LOGS}"
        return self._stuck_after(Condition.waiting(Reason.POD_STARTING, "", message), _CREATION_LIMIT, next_step)

    def _not_created(self, failure: WarningEvent) -> Condition:
        next_step = _CREATION_FAILURES[failure.reason]
        if _NO_RUNTIME_HANDLER.search(failure.message):
            waiting = Condition.waiting(Reason.WAITING_FOR_RUNTIME_HANDLER, "", str(failure))
            if self._unblocked_at and self._keeps_repeating(failure):
                return replace(waiting, remediation=next_step, progress=Progress.STALLED)
            return self._limited(waiting, _START_LIMIT, next_step)
        if self._keeps_repeating(failure):
            return Condition.stalled(Reason.POD_STUCK, "", str(failure), next_step)
        return self._stuck_after(Condition.waiting(Reason.POD_STARTING, "", str(failure)), _CREATION_LIMIT, next_step)

    def _running(self, status: ContainerStatus) -> Condition:
        read_log = f"Read its log: {logs_command(self._pod.qualified_name, status.name)}"
        if self._keeps_exiting(status):
            return self._crash(status, "its container keeps failing.")
        if status.name in _INIT_CONTAINER_WAITS:
            return self._limited(_init_container_wait(status), _START_LIMIT, read_log)
        probe = self._event("Unhealthy")
        message = f"its container {status.name} is running, but not ready yet."
        waiting = Condition.waiting(Reason.POD_STARTING, "", message)
        if probe and status.has_started and probe.message.startswith("Readiness") and self._keeps_repeating(probe):
            return Condition.stalled(Reason.POD_STUCK, "", f"{message} {probe}", read_log)
        condition = self._stuck_after(waiting, self._start_limit(status), read_log)
        # A startup probe fails all through a healthy build, so it is quoted only once that has taken too long.
        if probe and not condition.is_retryable:
            return replace(condition, message=f"{condition.message} {probe}")
        return condition

    def _failed(self, status: ContainerStatus) -> Condition:
        if status.reason in _PULL_FAILURES:
            # The status shows that the failure lasts, so an old Event may still explain it.
            events = self._scope.warnings_of(self._pod)
            event = next((event for event in events if event.message.startswith("Failed to pull image")), None)
            message = f"{status.reason}. {event or status.message}".strip()
            remediation = f"Check the image {status.image} and its pull secrets."
            return Condition.stalled(Reason.IMAGE_PULL_FAILED, "", message, remediation)
        if status.waiting_reason in ("", "CrashLoopBackOff"):
            if not self._has_failed_too_early(status):
                return self._crash(status, f"{status.reason}.")
            if status.name in _INIT_CONTAINER_WAITS:
                return _init_container_wait(status)
            message = f"its container {status.name} exited before what it needs was ready, and will be restarted."
            return Condition.waiting(Reason.POD_STARTING, "", message)
        remediation = _READ_NODE_LOGS
        if status.reason == "CreateContainerConfigError":
            remediation = "Create the Secret, ConfigMap or key that it names, or stop naming that in the spec."
        return Condition.stalled(Reason.CONTAINER_FAILED, "", f"{status.reason}. {status.message}".strip(), remediation)

    def _crash(self, status: ContainerStatus, message: str) -> Condition:
        ending = status.last_exit
        is_previous = bool(status.waiting_reason or status.is_running)
        remediation = f"Read its log: {logs_command(self._pod.qualified_name, status.name, previous=is_previous)}"
        if ending:
            message += f" Its container {status.name} exited with {ending.exit_code} ({ending.reason or 'Error'})."
        if ending and ending.reason == "OOMKilled":
            remediation = "Raise the memory limit in the operand's resources."
        elif ending and ending.reason == "StartError":
            # The runtime has refused to start it, so it has no log.
            message, remediation = f"{message} {ending.message}".strip(), _READ_NODE_LOGS
        return Condition.stalled(Reason.CONTAINER_FAILED, "", message, remediation)

    def _keeps_exiting(self, status: ContainerStatus) -> bool:
        """Each restart would begin its wait anew. A run that a reboot ended, or that had been ready, is no failure."""
        ending, unready_at = status.last_exit, self._pod.condition("Ready").changed_at
        if not (ending and ending.exit_code and ending.started_at and unready_at and self._unblocked_at):
            return False
        if status.restart_count < _MAX_RESTARTS or ending.reason in _LOST_REASONS or ending.started_at < unready_at:
            return False
        return ending.started_at >= (self._unblocked_at() or unready_at) and not self._has_failed_too_early(status)

    def _has_failed_too_early(self, status: ContainerStatus) -> bool:
        """An exit from before the node and the earlier operands were ready says nothing. The next run decides."""
        ending = status.last_exit
        if not (ending and ending.finished_at and self._unblocked_at):
            return False
        ready_at = self._unblocked_at()
        if ready_at is None or self._scope.now - ready_at > _START_LIMIT:
            return False
        return ending.finished_at < (ready_at + _SETUP_TIME if status.name in _IMPATIENT_CONTAINERS else ready_at)

    def _start_limit(self, status: ContainerStatus) -> timedelta:
        """A sidecar of the driver waits for the containers before it, so their time is added to its own."""
        if status.name == DRIVER_MANAGER_CONTAINER:
            return _MANAGER_LIMIT
        allowed = 0
        for container in self._pod.pod_spec.all_containers:
            if probe := container.get("startupProbe"):
                probing = probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3)
                allowed += probe.get("initialDelaySeconds", 0) + probing
            if container.name == status.name:
                break
        return max(timedelta(seconds=allowed) + _PROBE_MARGIN, _START_LIMIT)

    def _limited(self, waiting: Condition, limit: timedelta, next_step: str) -> Condition:
        wait, now = Wait(last_progress(self._pod), limit), self._scope.now
        if self._unblocked_at is None or not wait.has_run_out(now):
            return waiting
        return wait.not_before(self._unblocked_at()).judge(waiting, now, next_step)

    def _stuck_after(self, waiting: Condition, limit: timedelta, next_step: str) -> Condition:
        condition = self._limited(waiting, limit, next_step)
        return condition if condition.is_retryable else replace(condition, reason=Reason.POD_STUCK)

    def _keeps_repeating(self, event: WarningEvent) -> bool:
        now = self._scope.now
        if not event.keeps_repeating(now):
            return False
        return self._unblocked_at is None or event.keeps_repeating(now, after=self._unblocked_at())

    def _recent_events(self) -> list[WarningEvent]:
        """An Event is kept for an hour, long after its cause may have gone."""
        return [event for event in self._scope.warnings_of(self._pod) if event.is_recent(self._scope.now)]

    def _event(self, *reasons: str) -> WarningEvent | None:
        return next((event for event in self._recent_events() if event.reason in reasons), None)


def _init_container_wait(status: ContainerStatus) -> Condition:
    reason, awaited = _INIT_CONTAINER_WAITS[status.name]
    return Condition.waiting(reason, "", f"its container {status.name} waits for {awaited}.")


def untolerated_taint(taint: Taint, operand: str) -> Condition:
    if taint.key in NOT_READY_TAINTS:
        return NODE_NOT_READY
    remediation = f"Add it to {tolerations_option(operand)}."
    if taint.key == "node.kubernetes.io/out-of-service":
        remediation = "Somebody has declared the node out of service. Remove the taint once the node has recovered."
    elif taint.is_lifecycle:
        remediation = "It goes once the machine is up, and its kubelet, network and cloud controller are ready."
    return Condition.stalled(Reason.UNTOLERATED_TAINT, "", f"the taint {taint} keeps its pod away.", remediation)


def tolerations_option(operand: str) -> str:
    if operand == NFD:
        return "nfd.worker.tolerations, in values node-feature-discovery.worker.tolerations"
    return "the NVIDIADriver's tolerations" if is_pool_operand(operand) else "daemonsets.tolerations"
