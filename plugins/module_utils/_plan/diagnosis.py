"""Says why a pod is not ready, or why a node has none."""

from __future__ import annotations

from datetime import datetime

from .._data import Json, dig
from .._objects import (
    EVENT,
    NODE,
    Key,
    Manifest,
    condition_of,
    is_terminating,
    name_of,
    operand_of,
    pod_spec_of,
    uid_of,
)
from .._operands.nvidia_driver import is_pool_operand
from .._operands.validator import DAEMONS_GATE
from .._selectors import admits
from .scope import Scope
from .snapshot import WHOLE_NODES, Query
from .taints import describe_taint, untolerated
from .workloads import is_observed

_CHECK_IMAGE = "Check the image {image} and its pull secrets."
_ADVICE = {
    "ErrImagePull": _CHECK_IMAGE,
    "ImagePullBackOff": _CHECK_IMAGE,
    "InvalidImageName": _CHECK_IMAGE,
    "CrashLoopBackOff": "Read the log of its container {name}.",
    "Error": "Read the log of its container {name}.",
    "OOMKilled": "Raise the memory limit of its container {name}.",
}
_FAILURES = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
)
# A driver that fails late in its build is running most of the time.
_MOST_RESTARTS = 2
_STARTING = ("ContainerCreating", "PodInitializing")
_AWAITED = {
    DAEMONS_GATE: "it waits for the driver's daemons, such as Fabric Manager, to say Ready in .driver-daemons-status.",
    "driver-validation": "it waits for the driver.",
    "toolkit-validation": "it waits for the toolkit.",
    "plugin-validation": "it waits for the device plugin.",
}
NODE_DOWN = "the node is NotReady. Bring it back, or remove it from the cluster."
_UNCLAIMED = "it waits for a GPU to claim. If that lasts, read the log of the node's DRA driver (container gpus)."
# Where a host has the driver, nothing but the gate tells of its daemons.
KNOCK_ON_EFFECTS = (*(cause for name, cause in _AWAITED.items() if name != DAEMONS_GATE), _UNCLAIMED, NODE_DOWN)


def is_ready(pod: Manifest) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and not is_terminating(pod)


def is_overdue(pod: Manifest, now: datetime) -> bool:
    """Still there after its grace period."""
    return is_terminating(pod) and datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) < now


def has_failed(pod: Manifest, *, counts_restarts: bool) -> bool:
    """Whether a container has tried to start and could not."""
    return not is_terminating(pod) and any(
        dig(status, "state", "waiting", "reason") in _FAILURES
        or (counts_restarts and status.get("restartCount", 0) > _MOST_RESTARTS)
        for status in _unready_containers(pod)
    )


def _unready_containers(pod: Manifest) -> list[Json]:
    statuses = [
        one for group in ("initContainerStatuses", "containerStatuses") for one in dig(pod, "status", group) or []
    ]
    return [one for one in statuses if not one.get("ready") and dig(one, "state", "terminated", "exitCode") != 0]


def pod_trouble(scope: Scope, pod: Manifest) -> str:
    if is_terminating(pod):
        return "its old pod is stopping."
    scheduling = condition_of(pod, "PodScheduled")
    if scheduling.get("status") == "False":
        message = scheduling.get("message", "")
        is_unclaimed = operand_of(pod) and "resourceClaims" in pod["spec"] and "claim" in message.lower()
        return _UNCLAIMED if is_unclaimed else f"Unschedulable. {message}".strip()
    unready = _unready_containers(pod)
    return _container_trouble(scope, pod, unready[0]) if unready else "its pod is starting."


def _container_trouble(scope: Scope, pod: Manifest, status: Json) -> str:
    state = dig(status, "state", "waiting") or dig(status, "state", "terminated") or {}
    reason = state.get("reason")
    if reason in _STARTING:
        # A volume that cannot be mounted shows only in an event.
        return _last_warning(scope, pod) or "its pod is starting."
    if reason:
        return (
            f"{reason}. {_ADVICE[reason].format_map(status) if reason in _ADVICE else state.get('message', '')}".strip()
        )
    if status["name"] in _AWAITED:
        return _AWAITED[status["name"]]
    return f"its container {status['name']} is running, but not ready yet."


def absence(scope: Scope, workload: Manifest, node: Manifest | None, *, one_of_many: bool = False) -> str:
    """Why `workload` has no pod on `node`, or too few."""
    if not is_observed(workload):
        return "its pod is about to be made."
    spec = pod_spec_of(workload)
    if node:
        if one_of_many:
            scope.snapshot.expect([WHOLE_NODES])
        whole = scope.snapshot.get(Key(NODE, "", name_of(node)))
        if taints := untolerated(whole, spec.get("tolerations", [])):
            return taint_advice(taints[0], operand_of(workload))
        if not admits(spec.get("affinity"), node):
            return f"a node affinity was added to DaemonSet {name_of(workload)} by hand and excludes it. Remove that."
    failure = condition_of(workload, "ReplicaFailure").get("message")
    return failure or _last_warning(scope, workload) or "its pod is about to be made."


def taint_advice(taint: Json, operand: str) -> str:
    option = "the NVIDIADriver's tolerations" if is_pool_operand(operand) else "daemonsets.tolerations"
    return f"the taint {describe_taint(taint)} keeps its pod away. Add it to {option}."


def is_down(node: Manifest) -> bool:
    return condition_of(node, "Ready").get("status") in ("False", "Unknown")


def _last_warning(scope: Scope, obj: Manifest) -> str:
    warnings = scope.snapshot.list(Query(EVENT, obj["metadata"]["namespace"], fields="type=Warning"))
    own = [event for event in warnings if event["involvedObject"].get("uid") == uid_of(obj)]
    last = max(own, key=lambda event: event.get("lastTimestamp") or "", default=None)
    return f"{last['reason']}. {last.get('message', '')}" if last else ""
