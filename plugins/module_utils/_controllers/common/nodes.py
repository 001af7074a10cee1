"""Labels the nodes, with one write for each that needs it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ..._common.text import truncate_list
from ..._engine.compare import describe_change
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan, patch_step
from ..._fleet.fleet import Fleet
from ..._fleet.gpu_pods import pod_names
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
from ..._fleet.workloads import by_node
from ..._k8s.views import Node, Pod
from ..._operands.base.daemon_set import DEPLOY_LABEL_PREFIX, GPU_PRESENT_LABEL
from ..._operands.base.placement import node_placement, placement_patch
from ..._rollout.record import AUTO_UPGRADE_ANNOTATION, STATE_LABEL, is_in_progress, without_our_pause
from .driver_guard import DriverGuard


def without_our_labels(node: Node) -> Node:
    """`node` without what we set. A label that a user has since given another value is theirs."""
    if OUR_LABELS_ANNOTATION not in node.annotations and node_placement(node) is None:
        return node
    gone = [key for key in labels_set_by_us(node) if not _is_users_choice(key, node.labels.get(key, ""))]
    gone += [key for key, value in node.labels.items() if key.startswith(DEPLOY_LABEL_PREFIX) and not value]
    labels = dict.fromkeys([*gone, *placement_patch(None), *([] if is_in_progress(node) else [STATE_LABEL])])
    return node.with_metadata(
        labels=labels, annotations=dict.fromkeys([OUR_LABELS_ANNOTATION, AUTO_UPGRADE_ANNOTATION])
    )


def _is_users_choice(key: str, value: str) -> bool:
    # NVIDIA's driver manager and MIG manager write the pauses and `pre-installed`.
    theirs_or_ours = value in ("true", "", "pre-installed", "all-disabled") or value.startswith("paused-for-")
    return key != GPU_PRESENT_LABEL and not theirs_or_ours


def label_nodes(guard: DriverGuard) -> tuple[Plan, list[Node]]:
    """The plan, and all nodes as it leaves them. A node that runs a driver changes its placement only in an upgrade."""
    fleet = guard.fleet
    plan, nodes, with_driver = Plan(), [], cache(fleet.nodes_running)
    operands_with_claims = cache(lambda: by_node(filter(_is_operand_with_claim, fleet.scope.pods)))
    losses: set[str] = set()
    for node in fleet.scope.snapshot.nodes():
        name, resumed = node.name, node if is_in_progress(node) else without_our_pause(node)
        after = with_deploy_labels(resumed, fleet.policy.spec, is_dra=bool(fleet.policy.dra))
        loses_plugin = DRA_DRIVER_LABEL in node.labels.keys() - after.labels
        # A pod with a claim cannot stop without it.
        if loses_plugin and (holders := guard.jobs_on([name]) or pod_names(operands_with_claims()[name])):
            after = with_deploy_labels(
                resumed, fleet.policy.spec, is_dra=bool(fleet.policy.dra), spared=DRA_DRIVER_LABEL
            )
            plan.conditions.append(
                Condition.waiting(
                    Reason.GPUS_IN_USE, "dra-driver", f"it stays on {name} until {truncate_list(holders)} has stopped."
                )
            )
        current, wanted = node_placement(node), fleet.wanted_placement(after) if fleet.runs_containers(after) else None
        lost = [key for key in DRIVER_LABELS if node.labels.get(key) == "true" and key not in after.labels]
        withdrawn = lost or (current and not fleet.runs_containers(after))
        if wanted != current and (withdrawn or current is None or name not in with_driver()):
            after = after.with_metadata(labels=placement_patch(wanted))
        if (runs_operands(after) or withdrawn) and not is_in_progress(node):
            automatic = "true" if _is_automatic(fleet, after) else None
            if after.annotations.get(AUTO_UPGRADE_ANNOTATION) != automatic:
                after = after.with_metadata(annotations={AUTO_UPGRADE_ANNOTATION: automatic})
        # A driver on the host stays, whatever the labels say.
        at_stake = {name} if withdrawn and (name in with_driver() or name in guard.nodes_with_vm_drivers) else set()
        if at_stake and (denial := guard.denial_reason(at_stake, f"withdrawing the operands from {name}")):
            plan.conditions.append(denial.about("driver").with_progress(Progress.WAITING))
            after = node
        if after["metadata"] != node["metadata"]:
            plan.steps.append(
                patch_step(node, after, "its operands stop" if withdrawn else describe_change(node, after))
            )
            losses |= at_stake
        nodes.append(after)
    plan.sticky_warnings += guard.warn_of_driver_removal(losses)
    if doubtful := [node.name for node in nodes if wants_driver(node) and has_lost_its_gpu(node)]:
        plan.warnings.append(
            f"NFD reports no GPU on {truncate_list(doubtful)}, but its operands stay. If the GPUs are really gone, label the "
            f"node {ALL_OPERANDS_LABEL}=false."
        )
    plan += _unplaced(fleet, nodes)
    return plan, nodes


def _is_operand_with_claim(pod: Pod) -> bool:
    return bool(pod.operand) and pod.pod_spec.has_resource_claims


def _is_automatic(fleet: Fleet, node: Node) -> bool:
    placement = (fleet.wanted_placement(node) or node_placement(node)) if fleet.runs_containers(node) else None
    pool = fleet.by_name.get(placement.pool) if placement else None
    return bool(pool and pool.spec.driver.upgrade_policy.auto_upgrade)


def _unplaced(fleet: Fleet, nodes: Sequence[Node]) -> Plan:
    plan, spec = Plan(), fleet.policy.spec
    unknown, unselected = [], []
    for node in (one for one in nodes if wants_driver(one) and runs_operands(one)):
        if not spec.driver.use_nvidia_driver_crd and fleet.wanted_placement(node):
            continue
        takers = (
            fleet.nvidia_drivers_selecting(node) if spec.driver.use_nvidia_driver_crd else fleet.pools_selecting(node)
        )
        if spec.driver.use_nvidia_driver_crd and not takers:
            unselected.append(node.name)
        elif len(takers) == 1 and not takers[0].problem and fleet.wanted_placement(node) is None:
            unknown.append(node.name)
    if unknown:
        message = (
            f"NFD has not reported the operating system of {truncate_list(unknown)}, or its kernel, so no image "
            "can be chosen."
        )
        plan.conditions.append(
            Condition(Reason.OS_UNKNOWN, "driver", message, "Check its worker.", nodes=tuple(unknown))
        )
    # A GPUCluster without any pool is one for hosts that have their own driver.
    if unselected and (fleet.pools or not fleet.policy.dra):
        plan.warnings.append(
            f"No NVIDIADriver selects {truncate_list(unselected)}. Unless the hosts have their own driver, store one with "
            "nvidia_driver; one with default: true takes every node that is left."
        )
    return plan
