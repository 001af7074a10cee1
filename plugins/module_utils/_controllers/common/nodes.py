"""This module sets the node labels that the operands select on, and removes them again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ..._common.text import truncate_list
from ..._engine.compare import describe_change
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan, patch_step
from ..._fleet.compatibility import Compatibility
from ..._fleet.fleet import Fleet
from ..._fleet.gpu_inventory import MIG_CONFIG_LABEL, MIG_STATE_LABEL
from ..._fleet.gpu_pods import pod_names
from ..._fleet.node_gpus import GpuRecord
from ..._fleet.node_labels import (
    ALL_OPERANDS_LABEL,
    DRA_DRIVER_LABEL,
    DRIVER_LABELS,
    OUR_LABELS_ANNOTATION,
    has_lost_its_gpu,
    labels_set_by_us,
    runs_operands,
    wants_driver,
    with_deploy_labels,
)
from ..._fleet.quarantine import is_quarantined, keep_quarantined
from ..._fleet.workloads import by_node
from ..._k8s.names import AUTO_UPGRADE_ANNOTATION, GPU_RECORD_ANNOTATION, KNOWN_FAULTS_ANNOTATION
from ..._k8s.views import Node, Pod
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX, GPU_PRESENT_LABEL
from ..._operands.base.placement import node_placement, placement_patch
from ..._rollout.record import STATE_LABEL, is_in_progress, without_our_pause
from .driver_guard import DriverGuard


def label_nodes(guard: DriverGuard) -> tuple[Plan, list[Node]]:
    """Return a plan with at most one write for each node, and all nodes as that plan leaves them."""
    fleet = guard.fleet
    labeller = _NodeLabeller(guard)
    nodes = [labeller.label(node) for node in fleet.scope.snapshot.nodes()]
    plan = labeller.plan
    plan.sticky_warnings += guard.warn_of_driver_removal(labeller.nodes_losing_driver)
    driver_nodes = filter(wants_driver, nodes)
    if without_gpu := fleet.scope.snapshot.with_peers(node.name for node in driver_nodes if has_lost_its_gpu(node)):
        plan.warnings.append(
            f"NFD reports no GPU on {truncate_list(without_gpu)}, but its operands stay. If the GPUs are really gone, "
            f"label the node {ALL_OPERANDS_LABEL}=false."
        )
    plan += _report_nodes_without_placement(fleet, nodes)
    return plan, nodes


class _NodeLabeller:
    def __init__(self, guard: DriverGuard) -> None:
        self.guard = guard
        self.fleet = guard.fleet
        self.plan = Plan()
        self._compatibility = Compatibility(self.fleet)
        self.nodes_losing_driver: set[str] = set()

    # These two read pods, so they are computed only once a node needs them.
    @cached_property
    def _nodes_with_driver_pod(self) -> set[str]:
        return self.fleet.nodes_running()

    @cached_property
    def _operand_pods_with_claims(self) -> dict[str, list[Pod]]:
        return by_node(pod for pod in self.fleet.scope.pods if pod.operand and pod.pod_spec.has_resource_claims)

    def label(self, node: Node) -> Node:
        """Add the node's patch to the plan, and return the node as the plan leaves it."""
        after = keep_quarantined(self._with_deploy_labels(node))
        is_deselected = self._deselects_driver(node, after)
        is_blocked = self._compatibility.blocker(after) is not None
        record = self._compatibility.record_for(after, is_blocked=is_blocked) if runs_operands(after) else GpuRecord()
        if not is_blocked:
            after = self._with_placement(node, after, is_deselected=is_deselected)
        if (runs_operands(after) or is_deselected) and not (is_in_progress(node) or is_quarantined(node)):
            after = self._with_auto_upgrade_annotation(after, is_blocked=is_blocked)

        # A driver that is installed on the host stays, whatever the labels say.
        loses_driver = is_deselected and (
            node.name in self._nodes_with_driver_pod or node.name in self.guard.nodes_with_vm_drivers
        )
        action = f"withdrawing the operands from {node.name}"
        if loses_driver and (denial := self.guard.denial_reason({node.name}, action)):
            self.plan.conditions.append(denial.about("driver").with_progress(Progress.WAITING))
            return node
        is_changed, after = _differs(node, after), record.written_to(after)
        if _differs(node, after):
            why = "its operands stop" if is_deselected else describe_change(node, after)
            self.plan.steps.append(replace(patch_step(node, after, why), is_bookkeeping=not is_changed))
            if loses_driver:
                self.nodes_losing_driver.add(node.name)
        return after

    def _with_deploy_labels(self, node: Node) -> Node:
        spec, is_dra = self.fleet.policy.spec, bool(self.fleet.policy.gpu_cluster_spec)
        resumed = node if is_in_progress(node) else without_our_pause(node)
        after = with_deploy_labels(resumed, spec, is_dra=is_dra)
        loses_dra_driver = DRA_DRIVER_LABEL in node.labels and DRA_DRIVER_LABEL not in after.labels
        if not loses_dra_driver:
            return after
        # A pod with a ResourceClaim cannot stop without the DRA driver.
        pods = self.guard.jobs_on([node.name]) or pod_names(self._operand_pods_with_claims.get(node.name, []))
        if not pods:
            return after
        message = f"it stays on {node.name} until {truncate_list(pods)} has stopped."
        self.plan.conditions.append(Condition.waiting(Reason.GPUS_IN_USE, "dra-driver", message))
        return with_deploy_labels(resumed, spec, is_dra=is_dra, keep_label=DRA_DRIVER_LABEL)

    def _deselects_driver(self, node: Node, after: Node) -> bool:
        """Return whether the new labels take the node away from a driver's DaemonSet."""
        if any(node.labels.get(key) == "true" and key not in after.labels for key in DRIVER_LABELS):
            return True
        return node_placement(node) is not None and not self.fleet.runs_containers(after)

    def _with_placement(self, node: Node, after: Node, *, is_deselected: bool) -> Node:
        """Set the labels that choose the driver's DaemonSet. Where a driver runs, only an upgrade changes them."""
        current = node_placement(node)
        wanted = self.fleet.wanted_placement(after) if self.fleet.runs_containers(after) else None
        if wanted != current and (is_deselected or current is None or node.name not in self._nodes_with_driver_pod):
            return after.with_metadata(labels=placement_patch(wanted))
        return after

    def _with_auto_upgrade_annotation(self, node: Node, *, is_blocked: bool) -> Node:
        """Without the annotation, the driver manager of a new pod would drain a blocked node by itself."""
        value = "true" if is_blocked or _has_auto_upgrade(self.fleet, node) else None
        if node.annotations.get(AUTO_UPGRADE_ANNOTATION) == value:
            return node
        return node.with_metadata(annotations={AUTO_UPGRADE_ANNOTATION: value})


def _differs(node: Node, after: Node) -> bool:
    return after["metadata"] != node["metadata"] or after.is_cordoned != node.is_cordoned


def _has_auto_upgrade(fleet: Fleet, node: Node) -> bool:
    if not fleet.runs_containers(node):
        return False
    placement = fleet.wanted_placement(node) or node_placement(node)
    pool = fleet.pools_by_name.get(placement.pool) if placement else None
    return bool(pool and pool.spec.driver.upgrade_policy.auto_upgrade)


def _report_nodes_without_placement(fleet: Fleet, nodes: Sequence[Node]) -> Plan:
    """Report the nodes that need a driver, but for which no DaemonSet can be chosen."""
    uses_nvidia_drivers = fleet.policy.spec.driver.use_nvidia_driver_crd
    unknown_os, unselected = [], []
    for node in nodes:
        if not (wants_driver(node) and runs_operands(node)):
            continue
        if not uses_nvidia_drivers and fleet.wanted_placement(node):
            continue
        pools = fleet.nvidia_drivers_selecting(node) if uses_nvidia_drivers else fleet.pools_selecting(node)
        if uses_nvidia_drivers and not pools:
            unselected.append(node.name)
        elif len(pools) == 1 and not pools[0].problem and fleet.wanted_placement(node) is None:
            unknown_os.append(node.name)

    plan = Plan()
    if unknown_os:
        message = (
            f"NFD has not reported the operating system of {truncate_list(unknown_os)}, or its kernel, so no image "
            "can be chosen."
        )
        remediation = "Check NFD's worker pod on the node."
        plan.conditions.append(Condition(Reason.OS_UNKNOWN, "driver", message, remediation, nodes=tuple(unknown_os)))
    # A GPUCluster without any pool is meant for hosts that have their own driver.
    if unselected and (fleet.pools or not fleet.policy.gpu_cluster_spec):
        names = truncate_list(fleet.scope.snapshot.with_peers(unselected))
        plan.warnings.append(
            f"No NVIDIADriver selects {names}. Unless the hosts have their own driver, store one "
            "with nvidia_driver; one with default: true selects all remaining nodes."
        )
    return plan


def without_our_labels(node: Node) -> Node:
    """Return the node without the labels and annotations that we set. A label that a user has changed stays."""
    if node.annotations.keys().isdisjoint([OUR_LABELS_ANNOTATION, GPU_RECORD_ANNOTATION]) and not node_placement(node):
        return node
    labels = [key for key in labels_set_by_us(node) if not _is_set_by_user(key, node.labels.get(key, ""))]
    labels += [key for key, value in node.labels.items() if key.startswith(DEPLOY_LABEL_PREFIX) and not value]
    labels += placement_patch(None).keys()
    if MIG_CONFIG_LABEL in labels:
        labels.append(MIG_STATE_LABEL)
    if not is_in_progress(node):
        labels.append(STATE_LABEL)
    annotations = [OUR_LABELS_ANNOTATION, GPU_RECORD_ANNOTATION]
    if not is_quarantined(node):
        annotations += [AUTO_UPGRADE_ANNOTATION, KNOWN_FAULTS_ANNOTATION]
    return node.with_metadata(labels=dict.fromkeys(labels), annotations=dict.fromkeys(annotations))


def _is_set_by_user(key: str, value: str) -> bool:
    # NVIDIA's driver manager and MIG manager write `paused-for-...` and `pre-installed`.
    is_automatic = value in ("true", "", "pre-installed", "all-disabled") or value.startswith("paused-for-")
    return key != GPU_PRESENT_LABEL and not is_automatic
