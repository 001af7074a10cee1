"""This module finds the first cause that keeps a node from serving GPUs.

Each check returns a condition whose subject is a Link, or None if it finds nothing. `Doctor.diagnose` has their order.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason
from ..._fleet.compatibility import Compatibility
from ..._fleet.fleet import Fleet
from ..._fleet.gpu_inventory import MIG_CONFIG_LABEL, MIG_STATE_LABEL
from ..._fleet.node_labels import (
    ALL_OPERANDS_LABEL,
    has_gpu,
    has_lost_its_gpu,
    has_nfd_labels,
    is_gpu_node,
    is_paused,
    wants_driver,
    with_deploy_labels,
)
from ..._fleet.pod_conditions import NODE_NOT_READY, paused_by_label
from ..._k8s.views import DaemonSet, Node
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX, GPU_PRESENT_LABEL
from ..._operands.base.placement import node_placement
from ..._operands.driver.daemon_set import DRIVER
from ..._operands.nfd import NFD
from ..._rollout.drain import plan_drain
from ..._rollout.failure import module_in_use_message, recovery_advice, upgrade_failure
from ..._rollout.gpu_rollout.rollout import playbook_of
from ..._rollout.node_state import NodeUpgradeState
from ..._rollout.record import UpgradeState
from ..nodes import NodeFacts
from .operands import DRIVER_DAEMONS_NOT_READY, RUN_THE_PLAYBOOK, OperandIndex, link_of
from .states import Health, Link, health_of, link_position

_DRIVER_LABEL = DEPLOY_LABEL_PREFIX + DRIVER
# These operands pause the others, and lift the pause when they are done.
_MANAGERS = (DRIVER, "mig-manager")
# A pod with one of these reasons is waiting for that link, so it is no cause itself.
_AWAITED_LINKS = {
    Reason.WAITING_FOR_DRIVER: Link.DRIVER,
    Reason.WAITING_FOR_DRIVER_DAEMONS: Link.SENTINEL,
    Reason.WAITING_FOR_TOOLKIT: Link.TOOLKIT,
    Reason.WAITING_FOR_RUNTIME_HANDLER: Link.TOOLKIT,
    Reason.WAITING_FOR_DEVICE_PLUGIN: Link.ALLOCATABLE,
    Reason.WAITING_FOR_CLAIM: Link.ALLOCATABLE,
}
# These causes have a link of their own, whichever operand they stop.
_OWN_LINKS = {Reason.IMAGE_PULL_FAILED: Link.IMAGE, Reason.UNTOLERATED_TAINT: Link.TAINTS}
# Where no pod provides an awaited link, the host has to.
_MISSING_ON_HOST = {
    Link.DRIVER: Condition.stalled(
        Reason.MISSING_ON_HOST,
        Link.DRIVER,
        "it gets no driver pod, and the host has no working driver.",
        "Install one with the hosts playbook, or have the spec or an NVIDIADriver cover this node.",
    ),
    Link.SENTINEL: DRIVER_DAEMONS_NOT_READY.with_progress(Progress.STALLED),
    Link.TOOLKIT: Condition.stalled(
        Reason.MISSING_ON_HOST,
        Link.TOOLKIT,
        "it gets no toolkit pod, and the host's runtime gives containers no GPU.",
        "Run the hosts playbook there, or enable the toolkit for this node.",
    ),
}
_NO_POLICY = Condition.stalled(
    Reason.NO_POLICY, Link.LABELS, "no ClusterPolicy or GPUCluster is stored.", "Install one with the cluster playbook."
)


def may_have_gpus(node: Node) -> bool:
    """Any Linux worker may have GPUs until NFD has labelled it."""
    labels = node.labels
    if has_gpu(labels) or is_gpu_node(node):
        return True
    is_worker = "node-role.kubernetes.io/control-plane" not in labels and labels.get("kubernetes.io/os") != "windows"
    return is_worker and GPU_PRESENT_LABEL not in labels and not has_nfd_labels(node)


class Doctor:
    def __init__(self, fleet: Fleet, operands: OperandIndex, compatibility: Compatibility) -> None:
        self._compatibility = compatibility
        self._fleet = fleet
        self._operands = operands
        # This has each operand's name by its deploy label.
        self._names = {_DRIVER_LABEL: DRIVER, **operands.wanted}

    def diagnose(self, node: Node, facts: NodeFacts, upgrade: NodeUpgradeState | None) -> Condition | None:
        """Return None for a healthy node."""
        if not (has_gpu(node.labels) or is_gpu_node(node)):
            return self._check_discovery(node)
        unready = self._unready_operands(node)
        # These checks find what keeps a node from taking jobs, in the order of the links.
        misfit = self._check_driver_fits(node)
        cause = (
            _check_node_ready(node)
            or misfit
            or self._check_labels(node)
            or self._check_driver_assigned(node)
            or self._check_essential_operands(node, unready)
            or self._check_allocatable(node, facts)
        )
        if upgrade and upgrade.is_in_progress:
            return _diagnose_upgrade(upgrade, cause)
        return (
            # Neither stopping a job nor an upgrade helps a node whose GPUs cannot run the driver.
            (cause if misfit else _check_module_in_use(upgrade))
            or _check_gpu_lost(node, cause)
            or cause
            # These checks run only on a node that could take jobs.
            or _check_cordon(node)
            or _check_all_gpus_allocatable(facts)
            or _check_mig_config(node)
            or _check_other_operands(unready)
        )

    def _check_discovery(self, node: Node) -> Condition:
        if has_nfd_labels(node):
            remediation = "Have its worker report PCI vendors for the classes 0300 and 0302."
            message = "the host has GPUs, and NFD reports none."
            return Condition.stalled(Reason.GPU_NOT_DETECTED, Link.DISCOVERY, message, remediation)
        worker = next((live for live in self._fleet.scope.workloads_of(NFD) if isinstance(live, DaemonSet)), None)
        detail, pod = "", ""
        if node.is_not_ready:
            detail, remediation = f"Also, {NODE_NOT_READY.message}", NODE_NOT_READY.remediation
        elif not self._fleet.policy.stored:
            detail, remediation = f"Also, {_NO_POLICY.message}", _NO_POLICY.remediation
        elif worker is None:
            remediation = "Have the cluster's NFD cover it, or deploy ours with nfd.enabled: true."
        elif cause := self._operands.diagnose(worker, node, Link.DISCOVERY, "Its worker"):
            detail, remediation, pod = cause.message, cause.remediation, cause.pod
        else:
            remediation = "Read the log of NFD's master."
        message = f"NFD has not labelled it. {detail}".strip()
        remediation += f" Without GPUs, label it {GPU_PRESENT_LABEL}=false."
        return replace(Condition.stalled(Reason.NOT_DISCOVERED, Link.DISCOVERY, message, remediation), pod=pod)

    def _check_labels(self, node: Node) -> Condition | None:
        policy, labels = self._fleet.policy, node.labels
        if not policy.stored:
            return _NO_POLICY
        if labels.get(ALL_OPERANDS_LABEL) == "false":
            message = f"it is labelled {ALL_OPERANDS_LABEL}=false."
            return Condition.stalled(Reason.DISABLED_BY_LABEL, Link.LABELS, message, "Remove the label.")
        desired = with_deploy_labels(node, policy.spec, is_dra=bool(policy.gpu_cluster_spec)).labels
        essential = [key for key in self._names if link_of(key) != Link.OPERANDS]
        if missing := [key for key in (GPU_PRESENT_LABEL, *essential) if desired.get(key) and not labels.get(key)]:
            message = f"it lacks the label {truncate_list(missing, 1)}."
            return Condition.stalled(Reason.LABEL_MISSING, Link.LABELS, message, RUN_THE_PLAYBOOK)
        for key in essential:
            if is_paused(labels.get(key, "")):
                # A manager that has failed will not lift its pause.
                failures = [cause for cause in self._unready_operands(node, _MANAGERS) if not cause.is_retryable]
                return _with_own_link(failures[0]) if failures else paused_by_label(key, labels[key]).about(Link.LABELS)
        return None

    def _check_driver_fits(self, node: Node) -> Condition | None:
        """A blocked node that has kept an earlier driver still serves, so it only gets advice."""
        blocker = self._compatibility.blocker(node)
        return blocker.about(Link.DRIVER) if blocker and not self._compatibility.usable_driver(node) else None

    def _check_driver_assigned(self, node: Node) -> Condition | None:
        if not wants_driver(node) or self._operands.daemon_sets_on(node, _DRIVER_LABEL):
            return None
        pools = self._fleet.pools_selecting(node)
        if not pools:
            return None
        if len(pools) > 1:
            message = f"the NVIDIADrivers {' and '.join(pool.name for pool in pools)} select it."
            remediation = "Narrow a nodeSelector, or relabel the node."
            return Condition.stalled(Reason.CONFLICTING_NODE_SELECTOR, Link.LABELS, message, remediation)
        if problem := pools[0].problem:
            return Condition.stalled(problem.reason, Link.DRIVER, str(problem), "Correct that spec.")
        if self._fleet.wanted_placement(node) is None:
            message = "NFD has not reported its system or its kernel, so no driver image can be chosen."
            return Condition.stalled(Reason.OS_UNKNOWN, Link.DISCOVERY, message, "Check NFD's worker there.")
        if node_placement(node) is None:
            message = "it lacks the labels of its driver's pool."
            return Condition.stalled(Reason.LABEL_MISSING, Link.LABELS, message, RUN_THE_PLAYBOOK)
        return self._operands.missing_daemon_set(Link.DRIVER, DRIVER)

    def _check_essential_operands(self, node: Node, unready: Sequence[Condition]) -> Condition | None:
        essential = [condition for condition in unready if condition.subject != Link.OPERANDS]
        causes = [_with_own_link(condition) for condition in essential if condition.reason not in _AWAITED_LINKS]
        for condition in essential:
            awaited = _AWAITED_LINKS.get(condition.reason)
            if awaited in _MISSING_ON_HOST and not self._has_pod_for(node, awaited):
                causes.append(_MISSING_ON_HOST[awaited])
        if causes:
            return min(causes, key=link_position)
        # The check of the allocatable GPUs explains a wait for the plugin better.
        return next(
            (condition for condition in essential if _AWAITED_LINKS[condition.reason] != Link.ALLOCATABLE), None
        )

    def _check_allocatable(self, node: Node, facts: NodeFacts) -> Condition | None:
        if facts.allocatable:
            return None
        for key in self._names:
            if link_of(key) == Link.ALLOCATABLE and node.labels.get(key, "") not in ("", "true"):
                message = f"its label {key} is {node.labels[key]}, so no plugin offers its GPUs."
                return Condition.stalled(Reason.DISABLED_BY_LABEL, Link.LABELS, message, "Remove the label.")
        if not self._has_pod_for(node, Link.ALLOCATABLE):
            return Condition.stalled(
                Reason.NO_DEVICE_PLUGIN,
                Link.ALLOCATABLE,
                "no plugin is meant to run on it.",
                "Enable the plugin, and see that its nodeSelector and affinity cover this node.",
            )
        return Condition.stalled(
            Reason.NO_GPU_ALLOCATABLE,
            Link.ALLOCATABLE,
            "its plugin runs, and the node offers no GPU.",
            "Read the plugin's log. Check kubeletRootDir, and with MIG that there are instances.",
        )

    def _unready_operands(self, node: Node, only: Collection[str] | None = None) -> list[Condition]:
        """Return a condition for each operand that should be ready on the node and is not, in the order of links."""
        conditions = []
        for label, name in self._names.items():
            if node.labels.get(label) != "true" or (only is not None and name not in only):
                continue
            for daemon_set in self._operands.daemon_sets_on(node, label):
                if condition := self._operands.diagnose(daemon_set, node, link_of(label), name):
                    conditions.append(condition)
            # A node can do without a driver DaemonSet, if its host has a driver.
            if label != _DRIVER_LABEL and not self._operands.has_daemon_set(label):
                conditions.append(self._operands.missing_daemon_set(link_of(label), name))
        return sorted(conditions, key=link_position)

    def _has_pod_for(self, node: Node, link: Link | None) -> bool:
        return any(self._operands.daemon_sets_on(node, label) for label in self._names if link_of(label) == link)


def _with_own_link(condition: Condition) -> Condition:
    return condition.about(_OWN_LINKS.get(condition.reason, condition.subject))


def _check_node_ready(node: Node) -> Condition | None:
    return NODE_NOT_READY.about(Link.NODE) if node.is_not_ready else None


def _check_module_in_use(upgrade: NodeUpgradeState | None) -> Condition | None:
    if not upgrade or not upgrade.jobs_holding_module or upgrade.manifest.is_not_ready:
        return None
    remediation = "Stop those pods, or run the upgrade playbook, which drains the node."
    condition = Condition.stalled(Reason.KERNEL_MODULE_IN_USE, Link.DRIVER, module_in_use_message(upgrade), remediation)
    return replace(condition, pod=upgrade.driver_pods[0].qualified_name)


def _check_gpu_lost(node: Node, cause: Condition | None) -> Condition | None:
    """A GPU that has gone explains any other cause, except a node that is down."""
    if health_of(cause) != Health.BROKEN or node.is_not_ready or not has_lost_its_gpu(node):
        return None
    return Condition.stalled(
        Reason.GPU_NOT_DETECTED,
        Link.DISCOVERY,
        "NFD no longer finds an NVIDIA device on it.",
        f"Look for it with lspci and in dmesg. If it was removed, label the node {ALL_OPERANDS_LABEL}=false.",
    )


def _check_cordon(node: Node) -> Condition | None:
    if not node.is_cordoned:
        return None
    return Condition.stalled(
        Reason.NODE_CORDONED, Link.NODE, "somebody has cordoned it.", "When they are done, uncordon it."
    )


def _check_all_gpus_allocatable(facts: NodeFacts) -> Condition | None:
    if facts.allocatable >= facts.gpus:
        return None
    message = f"only {facts.allocatable} of its {facts.gpus} GPUs are allocatable."
    remediation = "Look for an Xid in the plugin's log and in dmesg."
    return Condition.stalled(Reason.SOME_GPUS_UNALLOCATABLE, Link.ALLOCATABLE, message, remediation)


def _check_mig_config(node: Node) -> Condition | None:
    if node.labels.get(MIG_STATE_LABEL) != "failed":
        return None
    message = f"its MIG layout {node.labels.get(MIG_CONFIG_LABEL)} could not be applied."
    return Condition.stalled(Reason.MIG_CONFIG_FAILED, Link.ALLOCATABLE, message, "Read the log of its MIG manager.")


def _check_other_operands(unready: Sequence[Condition]) -> Condition | None:
    return replace(unready[0], reason=Reason.OPERAND_DEGRADED) if unready else None


def _diagnose_upgrade(node: NodeUpgradeState, cause: Condition | None) -> Condition:
    """The operands of a node in mid-upgrade are expected to be down, so `cause` counts only if it is a real failure."""
    has_failed = node.state == UpgradeState.FAILED
    if has_failed and node.record.health_failure and not node.manifest.is_not_ready:
        return upgrade_failure(node).about(Link.UPGRADE)
    if cause and (cause.subject == Link.NODE or (health_of(cause) == Health.BROKEN and (cause.pod or has_failed))):
        remediation = (
            f"{cause.remediation} {recovery_advice(node)}" if node.record.failed_in_state else cause.remediation
        )
        return replace(cause, message=f"{cause.message} It is in state {node.state}.", remediation=remediation)
    playbook = playbook_of(str(node.record.work.get("action")))
    if node.is_under_maintenance and node.state == UpgradeState.MAINTENANCE and not node.record.work:
        message = "it is drained for maintenance."
        return Condition.stalled(Reason.UNDER_MAINTENANCE, Link.UPGRADE, message, "Set it to serving with gpu_node.")
    if not node.record.pods_to_replace and (blockers := plan_drain(node).blockers):
        return blockers[0].with_prefix("it cannot be drained:").about(Link.UPGRADE)
    if node.record.failed_in_state:
        message = "its new driver was not ready in time."
        return Condition.stalled(Reason.UPGRADE_FAILED, Link.UPGRADE, message, recovery_advice(node))
    if has_failed:
        remediation = f"Run the {playbook} playbook again."
        return Condition.stalled(Reason.UPGRADE_FAILED, Link.UPGRADE, "its upgrade has failed.", remediation)
    remediation = f"Wait. If nothing is upgrading it, run the {playbook} playbook."
    return Condition.waiting(
        Reason.UPGRADE_IN_PROGRESS, Link.UPGRADE, f"it is in mid-upgrade ({node.state}).", remediation
    )
