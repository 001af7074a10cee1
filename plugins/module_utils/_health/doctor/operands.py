"""This module tells the doctor which operands are not ready on a node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ..._engine.conditions import Condition, Reason
from ..._fleet.fleet import Fleet, is_driver
from ..._fleet.pod_conditions import diagnose_missing_pod, diagnose_pod
from ..._k8s.pod_spec import PodSpec
from ..._k8s.views import DaemonSet, Node, Pod, Workload
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from ..._operands.base.operand import Facts
from ..._operands.base.scripts import DAEMONS_STATUS_PREFIX
from ..._operands.gpu_cluster import operands_for_inspection
from ..status import details_of
from .states import Link

RUN_THE_PLAYBOOK = "Run the cluster playbook, or see why the operator does not act."
DRIVER_DAEMONS_NOT_READY = Condition.waiting(
    Reason.DRIVER_DAEMONS_NOT_READY,
    Link.SENTINEL,
    "the driver's daemons, such as Fabric Manager, have not said Ready.",
    "Read Fabric Manager's log, on the host or in the driver pod.",
)
# A run holds an operand's DaemonSet back for these reasons.
_REASONS_TO_HOLD = (
    Reason.NOT_FOUND,
    Reason.TERMINATING,
    Reason.OWNED_BY_OTHER,
    Reason.API_NOT_SERVED,
    Reason.GPUS_IN_USE,
    Reason.ADMISSION_DENIED,
    Reason.OS_UNKNOWN,
    Reason.OS_UNSUPPORTED,
)
# The keys are the ends of deploy labels. A node serves GPUs without any other operand.
_LINKS = {
    "driver": Link.DRIVER,
    "vfio-manager": Link.DRIVER,
    "vgpu-manager": Link.DRIVER,
    "container-toolkit": Link.TOOLKIT,
    "vgpu-device-manager": Link.TOOLKIT,
    "operator-validator": Link.VALIDATOR,
    "dra-validator": Link.VALIDATOR,
    "sandbox-validator": Link.VALIDATOR,
    "device-plugin": Link.ALLOCATABLE,
    "dra-driver": Link.ALLOCATABLE,
    "sandbox-device-plugin": Link.ALLOCATABLE,
    "kata-sandbox-device-plugin": Link.ALLOCATABLE,
}


def link_of(deploy_label: str) -> Link:
    return _LINKS.get(deploy_label.removeprefix(DEPLOY_LABEL_PREFIX), Link.OPERANDS)


class OperandIndex:
    """DaemonSets are found by the deploy label that they select on, so those of NVIDIA's GPU Operator count too."""

    def __init__(self, fleet: Fleet, nodes: Sequence[Node]) -> None:
        self._fleet = fleet
        self._daemon_sets: dict[str, list[tuple[DaemonSet, PodSpec]]] = defaultdict(list)
        # The key is the UID of the pods' DaemonSet, and the name of their node.
        self._pods: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        # The pods of these operands are not read, which saves most of the work on a large fleet.
        self._ready_operands: set[str] = set()
        for scope in fleet.scopes_by_namespace.values():
            for daemon_set in scope.daemon_sets:
                for label in _deploy_labels(daemon_set):
                    self._daemon_sets[label].append((daemon_set, daemon_set.pod_spec))
            unready = {live.operand for live in scope.daemon_sets if _needs_pods(live, nodes)}
            ready = {live.operand for live in scope.daemon_sets if live.operand} - unready
            self._ready_operands |= ready
            for pod in scope.pods_except(ready):
                self._pods[pod.controller.uid, pod.node_name].append(pod)

    @property
    def pods(self) -> Iterator[Pod]:
        """The driver pods are always among these."""
        return (pod for pods in self._pods.values() for pod in pods)

    @cached_property
    def wanted(self) -> dict[str, str]:
        """Return the name of each operand that the spec asks for, except the driver, by its deploy label."""
        policy = self._fleet.policy
        return {
            label: operand.name
            for operand in operands_for_inspection(policy.spec, policy.gpu_cluster_spec, Facts(policy.scope.namespace))
            for obj in operand.objects
            if operand.enabled and isinstance(obj, DaemonSet)
            for label in _deploy_labels(obj)
        }

    def daemon_sets_on(self, node: Node, deploy_label: str) -> list[DaemonSet]:
        return [daemon_set for daemon_set, spec in self._daemon_sets[deploy_label] if node.is_selected_by(spec)]

    def has_daemon_set(self, deploy_label: str) -> bool:
        return bool(self._daemon_sets[deploy_label])

    def diagnose(self, daemon_set: Workload, node: Node, link: Link, name: str) -> Condition | None:
        """Return why the DaemonSet has no ready pod on the node. The message calls the operand `name`."""
        if daemon_set.operand in self._ready_operands:
            return None
        scope = self._fleet.scope
        if pods := self._pods.get((daemon_set.uid, node.name)):
            pod = min(pods, key=lambda pod: pod.is_terminating)
            if pod.is_ready:
                return None
            condition = diagnose_pod(scope, pod)
            # A driver pod's probe reads the sentinel, and what the probe says shows only in an Event.
            if condition.reason in (Reason.POD_STARTING, Reason.POD_TERMINATING) and DAEMONS_STATUS_PREFIX in str(
                scope.last_warning(pod)
            ):
                return replace(DRIVER_DAEMONS_NOT_READY, pod=condition.pod)
        else:
            condition = diagnose_missing_pod(scope, daemon_set, node, list_nodes=True)
        remediation = condition.remediation or _where_to_look(condition)
        return replace(condition.with_prefix(f"{name}:"), subject=link.value, remediation=remediation)

    def missing_daemon_set(self, link: Link, name: str) -> Condition:
        """The stored status says why a run has held the DaemonSet back."""
        details = (detail for pool in self._fleet.pools_by_name.values() for detail in details_of(pool.stored))
        of_operand = (detail for detail in details if detail.get("subject") == name)
        cause = next((detail for detail in of_operand if detail.get("reason") in _REASONS_TO_HOLD), None)
        remediation = f"{cause.get('message', '')} {cause.get('remediation', '')}" if cause else RUN_THE_PLAYBOOK
        return Condition.stalled(Reason.DAEMON_SET_MISSING, link, f"{name}: its DaemonSet is missing.", remediation)


def _where_to_look(condition: Condition) -> str:
    if condition.container:
        action = f"read the log of its container {condition.container}"
    else:
        action = f"describe its {'pod' if condition.pod else 'DaemonSet'}"
    return f"Wait. If it lasts, {action}." if condition.is_retryable else f"To learn more, {action}."


def _needs_pods(daemon_set: DaemonSet, nodes: Sequence[Node]) -> bool:
    """A driver's pods are needed for their version. Others are needed unless the status shows them all ready."""
    if is_driver(daemon_set) or not daemon_set.is_observed:
        return True
    spec = daemon_set.pod_spec
    wanted = sum(node.is_selected_by(spec) for node in nodes)
    return not daemon_set.desired_count == daemon_set.ready_count == wanted


def _deploy_labels(daemon_set: DaemonSet) -> list[str]:
    return [key for key in daemon_set.pod_spec.node_selector if key.startswith(DEPLOY_LABEL_PREFIX)]
