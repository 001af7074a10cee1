"""Says why a pod is not ready, or why a node has none."""

from __future__ import annotations

from typing import NamedTuple

from .._common.data import Json, dig
from .._k8s.selectors import matches_affinity
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import ContainerStatus, Node, Pod, Taint, Workload
from .._operands.base.init_containers import DAEMONS_GATE
from .._operands.driver.manager import MANAGER
from .._operands.driver.pools import is_pool_operand
from .._operands.nfd import NFD
from .scope import Scope


class Trouble(NamedTuple):
    cause: str
    step: str = ""
    # Kubernetes' word for a failure. A pod that only waits has none.
    reason: str = ""
    container: str = ""

    def __str__(self) -> str:
        return f"{self.cause} {self.step}".strip()


TAINTED = "Tainted"
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_ADVICE = {
    **dict.fromkeys(PULL_FAILURES, "Check the image {image} and its pull secrets."),
    "CrashLoopBackOff": "Read the log of its container {name}.",
    "Error": "Read the log of its container {name}.",
    "OOMKilled": "Raise the memory limit of its container {name}.",
}
_FAILURES = (*PULL_FAILURES, "CrashLoopBackOff", "CreateContainerConfigError")
# A driver that fails late in its build is running most of the time.
_MOST_RESTARTS = 2
_STARTING = ("ContainerCreating", "PodInitializing")
_AWAITED = {
    DAEMONS_GATE: "it waits for the driver's daemons, such as Fabric Manager, to say Ready in .driver-daemons-status.",
    "driver-validation": "it waits for the driver.",
    "toolkit-validation": "it waits for the toolkit.",
    "plugin-validation": "it waits for the device plugin.",
}
NODE_DOWN = Trouble("the node is NotReady.", "Bring it back, or remove it from the cluster.")
UNCLAIMED = Trouble(
    "it waits for a GPU to claim.", "If that lasts, read the log of the node's DRA driver (container gpus)."
)
# Where a host has the driver, nothing but the gate tells of its daemons.
KNOCK_ON_EFFECTS = (
    *(cause for name, cause in _AWAITED.items() if name != DAEMONS_GATE),
    str(UNCLAIMED),
    str(NODE_DOWN),
)


def has_failed(pod: Pod, *, counts_restarts: bool) -> bool:
    """Whether a container has tried to start and could not."""
    return not pod.is_terminating and any(
        dig(status, "state", "waiting", "reason") in _FAILURES
        or (counts_restarts and status.get("restartCount", 0) > _MOST_RESTARTS)
        for status in _unready_containers(pod)
    )


def has_failing_manager(pod: Pod) -> bool:
    """Whether NVIDIA's driver manager fails again and again. Each try can take minutes, in which it is running."""
    for status in _unready_containers(pod):
        if status.get("name") == MANAGER and not pod.is_terminating:
            has_failed_twice = status.get("restartCount", 0) > 1 and dig(status, "lastState", "terminated", "exitCode")
            return bool(has_failed_twice) or dig(status, "state", "waiting", "reason") == "CrashLoopBackOff"
    return False


def _unready_containers(pod: Pod) -> list[ContainerStatus]:
    return pod.unready_containers


def pod_trouble(scope: Scope, pod: Pod) -> str:
    return str(examine(scope, pod))


def examine(scope: Scope, pod: Pod) -> Trouble:
    if pod.is_terminating:
        return Trouble("its old pod is stopping.")
    scheduling = pod.condition("PodScheduled")
    if scheduling.get("status") == "False":
        message = scheduling.get("message", "")
        is_unclaimed = pod.operand and pod.pod_spec.has_resource_claims and "claim" in message.lower()
        return UNCLAIMED if is_unclaimed else Trouble(f"Unschedulable. {message}".strip(), reason="Unschedulable")
    unready = _unready_containers(pod)
    return _container_trouble(scope, pod, unready[0]) if unready else Trouble("its pod is starting.")


def _container_trouble(scope: Scope, pod: Pod, status: Json) -> Trouble:
    state = dig(status, "state", "waiting") or dig(status, "state", "terminated") or {}
    reason, name = state.get("reason", ""), status["name"]
    if reason in _STARTING:
        # A volume that cannot be mounted shows only in an event.
        return Trouble(scope.last_warning(pod) or "its pod is starting.")
    if reason in _ADVICE:
        return Trouble(f"{reason}.", _ADVICE[reason].format_map(status), reason, name)
    if reason:
        return Trouble(f"{reason}. {state.get('message', '')}".strip(), "", reason, name)
    return Trouble(_AWAITED.get(name, f"its container {name} is running, but not ready yet."), container=name)


def absence(scope: Scope, workload: Workload, node: Node | None, *, one_of_many: bool = False) -> Trouble:
    """Why `workload` has no pod on `node`, or too few."""
    if not workload.is_observed:
        return Trouble("its pod is about to be made.")
    spec = workload.pod_spec
    if node:
        if one_of_many:
            scope.snapshot.prefetch([FULL_NODES])
        whole = scope.snapshot.node(node.name) or node
        if taints := whole.untolerated_taints(spec.get("tolerations", [])):
            return kept_away(taints[0], workload.operand)
        if not matches_affinity(spec.get("affinity"), node):
            cause = f"a node affinity was added to DaemonSet {workload.name} by hand and excludes it."
            return Trouble(cause, "Remove that.")
    failure = workload.condition("ReplicaFailure").get("message") or scope.last_warning(workload)
    return Trouble(failure, reason="Refused") if failure else Trouble("its pod is about to be made.")


def paused_by(label: str, value: str) -> Trouble:
    return Trouble(f"its label {label} is {value}.", "NVIDIA's driver or MIG manager lifts that when it is done.")


def kept_away(taint: Taint, operand: str) -> Trouble:
    cause = f"the taint {taint!s} keeps its pod away."
    return Trouble(cause, f"Add it to {tolerations_option(operand)}.", TAINTED)


def tolerations_option(operand: str) -> str:
    if operand == NFD:
        return "nfd.worker.tolerations, in values node-feature-discovery.worker.tolerations"
    return "the NVIDIADriver's tolerations" if is_pool_operand(operand) else "daemonsets.tolerations"
