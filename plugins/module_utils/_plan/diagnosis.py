"""Says why a pod is not ready, or why a node has none."""

from __future__ import annotations

from .._data import Json, dig
from .._objects import EVENT, NODE, Key, Manifest, condition_of, is_terminating, name_of, pod_spec_of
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
_STARTING = ("ContainerCreating", "PodInitializing")
_AWAITED = {
    "driver-validation": "it waits for the driver.",
    "toolkit-validation": "it waits for the toolkit.",
    "plugin-validation": "it waits for the device plugin.",
}
NODE_DOWN = "the node is NotReady. Bring it back, or remove it from the cluster."
KNOCK_ON_EFFECTS = (*_AWAITED.values(), NODE_DOWN)


def is_ready(pod: Manifest) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and not is_terminating(pod)


def pod_trouble(scope: Scope, pod: Manifest) -> str:
    if is_terminating(pod):
        return "its old pod is stopping."
    scheduling = condition_of(pod, "PodScheduled")
    if scheduling.get("status") == "False":
        return f"Unschedulable. {scheduling.get('message', '')}".strip()
    for group in ("initContainerStatuses", "containerStatuses"):
        for status in dig(pod, "status", group) or []:
            if not status.get("ready") and dig(status, "state", "terminated", "exitCode") != 0:
                return _container_trouble(scope, pod, status)
    return "its pod is starting."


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
            return f"the taint {describe_taint(taints[0])} keeps its pod away. Add it to daemonsets.tolerations."
        if dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
            return (
                f"a node affinity was added to DaemonSet {name_of(workload)} by hand and may exclude it. Remove that."
            )
    failure = condition_of(workload, "ReplicaFailure").get("message")
    return failure or _last_warning(scope, workload) or "its pod is about to be made."


def is_down(node: Manifest) -> bool:
    return condition_of(node, "Ready").get("status") == "False"


def _last_warning(scope: Scope, obj: Manifest) -> str:
    warnings = scope.snapshot.list(Query(EVENT, scope.namespace, fields="type=Warning"))
    own = [event for event in warnings if event["involvedObject"].get("uid") == obj["metadata"]["uid"]]
    last = max(own, key=lambda event: event.get("lastTimestamp") or "", default=None)
    return f"{last['reason']}. {last.get('message', '')}" if last else ""
