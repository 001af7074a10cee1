"""This module checks what a node needs before it gets any operand: NFD's labels, our labels and a driver's pool."""

from __future__ import annotations

from dataclasses import replace

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._fleet.commands import kubectl, label_command, playbook_command
from ..._fleet.compatibility import Compatibility
from ..._fleet.node_labels import (
    ALL_OPERANDS_LABEL,
    has_gpu,
    has_nfd_labels,
    is_gpu_node,
    wants_driver,
    with_deploy_labels,
)
from ..._fleet.pod_conditions import NODE_NOT_READY
from ..._k8s.views import Node
from ..._operands.base.daemon_set import GPU_PRESENT_LABEL
from ..._operands.base.placement import node_placement
from ..._operands.driver.daemon_set import DRIVER
from .operands import DRIVER_LABEL, RUN_THE_PLAYBOOK, OperandIndex
from .states import Diagnosis, Link

_NO_POLICY = Condition.stalled(
    Reason.NO_POLICY, "", "no ClusterPolicy or GPUCluster is stored.", f"To install, run: {playbook_command('cluster')}"
)


def may_have_gpus(node: Node) -> bool:
    """Any Linux worker may have GPUs until NFD has labelled it."""
    labels = node.labels
    if has_gpu(labels) or is_gpu_node(node):
        return True
    is_worker = "node-role.kubernetes.io/control-plane" not in labels and labels.get("kubernetes.io/os") != "windows"
    return is_worker and GPU_PRESENT_LABEL not in labels and not has_nfd_labels(node)


def check_discovery(node: Node, operands: OperandIndex) -> Diagnosis:
    """Return why no label says that the node has a GPU."""
    if has_nfd_labels(node):
        remediation = "Have its worker report PCI vendors for the classes 0300 and 0302."
        return _stalled(
            Link.DISCOVERY, Reason.GPU_NOT_DETECTED, "the host has GPUs, and NFD reports none.", remediation
        )
    worker = operands.nfd_worker
    condition = Condition.stalled(Reason.NOT_DISCOVERED, "", "")
    if node.is_not_ready or not operands.fleet.policy.stored:
        obstacle = NODE_NOT_READY if node.is_not_ready else _NO_POLICY
        condition = replace(condition, message=f"Also, {obstacle.message}", remediation=obstacle.remediation)
    elif worker is None:
        condition = replace(
            condition, remediation="Have the cluster's NFD cover it, or deploy ours with nfd.enabled: true."
        )
    elif cause := operands.diagnose(worker, node, Link.DISCOVERY):
        reason = cause.condition.reason if cause.condition.pod else Reason.NOT_DISCOVERED
        condition = replace(cause.condition.with_prefix("Its worker:"), reason=reason)
    else:
        condition = replace(condition, remediation=_look_at_nfd_master(operands))
    remediation = condition.remediation and f"Without GPUs, label it {GPU_PRESENT_LABEL}=false. {condition.remediation}"
    message = f"NFD has not labelled it. {condition.message}".strip()
    return Diagnosis.at(Link.DISCOVERY, replace(condition, message=message, remediation=remediation))


def check_labels(node: Node, operands: OperandIndex) -> Diagnosis | None:
    policy, labels = operands.fleet.policy, node.labels
    if not policy.stored:
        return Diagnosis.at(Link.LABELS, _NO_POLICY)
    if labels.get(ALL_OPERANDS_LABEL) == "false":
        remediation = f"To have it back, run: {label_command(node.name, {ALL_OPERANDS_LABEL: 'true'})}"
        return _stalled(
            Link.LABELS, Reason.DISABLED_BY_LABEL, f"it is labelled {ALL_OPERANDS_LABEL}=false.", remediation
        )
    absent = [key for key in (GPU_PRESENT_LABEL, *operands.essential_labels) if not labels.get(key)]
    desired = with_deploy_labels(node, policy.spec, is_dra=bool(policy.gpu_cluster_spec)).labels if absent else {}
    if missing := [key for key in absent if desired.get(key)]:
        message = f"it lacks the label {truncate_list(missing, 1)}."
        return _stalled(Link.LABELS, Reason.LABEL_MISSING, message, RUN_THE_PLAYBOOK)
    return None


def check_driver_fits(node: Node, compatibility: Compatibility) -> Diagnosis | None:
    """A blocked node that has kept an earlier driver still serves, so it only gets advice."""
    blocker = compatibility.blocker(node)
    return Diagnosis.at(Link.DRIVER, blocker) if blocker and not compatibility.usable_driver(node) else None


def check_driver_assigned(node: Node, operands: OperandIndex) -> Diagnosis | None:
    if not wants_driver(node) or operands.daemon_sets_on(node, DRIVER_LABEL):
        return None
    pools = operands.fleet.pools_selecting(node)
    if not pools:
        return None
    if len(pools) > 1:
        message = f"the NVIDIADrivers {' and '.join(pool.name for pool in pools)} select it."
        remediation = "Narrow a nodeSelector, or relabel the node."
        return _stalled(Link.LABELS, Reason.CONFLICTING_NODE_SELECTOR, message, remediation)
    if problem := pools[0].problem:
        return _stalled(Link.DRIVER, problem.reason, str(problem), "Correct that spec.")
    if operands.fleet.wanted_placement(node) is None:
        message = "NFD has not reported its system or its kernel, so no driver image can be chosen."
        remediation = (
            "Have NFD's worker run on it with the label sources system and kernel, which read /etc/os-release."
        )
        return _stalled(Link.DISCOVERY, Reason.OS_UNKNOWN, message, remediation)
    if node_placement(node) is None:
        return _stalled(
            Link.LABELS, Reason.LABEL_MISSING, "it lacks the labels of its driver's pool.", RUN_THE_PLAYBOOK
        )
    return operands.missing_daemon_set(Link.DRIVER, DRIVER)


def _look_at_nfd_master(operands: OperandIndex) -> str:
    """The worker only reports what it finds, and the master sets the labels."""
    master = operands.nfd_master
    if master is None:
        return f"NFD's master is missing. {RUN_THE_PLAYBOOK}"
    return f"Read the log of NFD's master: {kubectl('logs', '-n', master.namespace, f'deployment/{master.name}')}"


def _stalled(link: Link, reason: Reason, message: str, remediation: str) -> Diagnosis:
    return Diagnosis.at(link, Condition.stalled(reason, "", message, remediation))
