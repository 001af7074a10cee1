"""Labels the nodes, with one write for each that needs it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from .._data import some
from .._objects import Manifest, annotations_of, labels_of, name_of, operand_of, with_metadata
from .._operands.placement import placement_of, placement_patch
from .compare import describe_change
from .driver_guard import DriverGuard
from .fleet import Fleet
from .gpu_pods import pod_names
from .node_labels import ALL_OPERANDS, DRA_DRIVER, GPU_HOLDERS, has_lost_its_gpu, is_served, labelled, wants_driver
from .snapshot import NODES
from .steps import Plan, edit
from .upgrade.record import AUTO_UPGRADE, is_under_way, without_our_pause
from .workloads import by_node


def label_nodes(guard: DriverGuard) -> tuple[Plan, list[Manifest]]:
    """The plan, and all nodes as it leaves them. A node that runs a driver changes its placement only in an upgrade."""
    fleet = guard.fleet
    plan, nodes, with_driver = Plan(), [], cache(fleet.nodes_running)
    operands_with_claims = cache(lambda: by_node(filter(_is_operand_with_claim, fleet.scope.pods)))
    losses: set[str] = set()
    for node in fleet.scope.snapshot.list(NODES):
        name, resumed = name_of(node), node if is_under_way(node) else without_our_pause(node)
        after = labelled(resumed, fleet.policy.spec, is_dra=bool(fleet.policy.dra))
        loses_plugin = DRA_DRIVER in labels_of(node).keys() - labels_of(after)
        # A pod with a claim cannot stop without it.
        if loses_plugin and (holders := guard.jobs_on([name]) or pod_names(operands_with_claims()[name])):
            after = labelled(resumed, fleet.policy.spec, is_dra=bool(fleet.policy.dra), spared=DRA_DRIVER)
            plan.waits.append(f"dra-driver: it stays on {name} until {some(holders)} has stopped.")
        current, wanted = placement_of(node), fleet.wanted(after) if fleet.runs_containers(after) else None
        lost = [key for key in GPU_HOLDERS if labels_of(node).get(key) == "true" and key not in labels_of(after)]
        withdrawn = lost or (current and not fleet.runs_containers(after))
        if wanted != current and (withdrawn or current is None or name not in with_driver()):
            after = with_metadata(after, labels=placement_patch(wanted))
        if (is_served(after) or withdrawn) and not is_under_way(node):
            automatic = "true" if _is_automatic(fleet, after) else None
            if annotations_of(after).get(AUTO_UPGRADE) != automatic:
                after = with_metadata(after, annotations={AUTO_UPGRADE: automatic})
        # A driver on the host stays, whatever the labels say.
        at_stake = {name} if withdrawn and (name in with_driver() or name in guard.nodes_with_vm_drivers) else set()
        if at_stake and (objection := guard.objection(at_stake, f"withdrawing the operands from {name}")):
            plan.waits.append(f"driver: {objection}")
            after = node
        if after["metadata"] != node["metadata"]:
            plan.steps.append(edit(node, after, "its operands stop" if withdrawn else describe_change(node, after)))
            losses |= at_stake
        nodes.append(after)
    plan.notices += guard.toll(losses)
    if doubtful := [name_of(node) for node in nodes if wants_driver(node) and has_lost_its_gpu(node)]:
        plan.warnings.append(
            f"NFD reports no GPU on {some(doubtful)}, but its operands stay. If the GPUs are really gone, label the "
            f"node {ALL_OPERANDS}=false."
        )
    plan += _unplaced(fleet, nodes)
    return plan, nodes


def _is_operand_with_claim(pod: Manifest) -> bool:
    return bool(operand_of(pod)) and "resourceClaims" in pod["spec"]


def _is_automatic(fleet: Fleet, node: Manifest) -> bool:
    placement = (fleet.wanted(node) or placement_of(node)) if fleet.runs_containers(node) else None
    pool = fleet.by_name.get(placement.pool) if placement else None
    return bool(pool and pool.spec.driver.upgrade_policy.auto_upgrade)


def _unplaced(fleet: Fleet, nodes: Sequence[Manifest]) -> Plan:
    plan, spec = Plan(), fleet.policy.spec
    unknown, unselected = [], []
    for node in (one for one in nodes if wants_driver(one) and is_served(one)):
        if not spec.driver.use_nvidia_driver_crd and fleet.wanted(node):
            continue
        takers = fleet.claimants(node) if spec.driver.use_nvidia_driver_crd else fleet.takers(node)
        if spec.driver.use_nvidia_driver_crd and not takers:
            unselected.append(name_of(node))
        elif len(takers) == 1 and not takers[0].problem and fleet.wanted(node) is None:
            unknown.append(name_of(node))
    if unknown:
        plan.waits.append(
            f"driver: NFD has not reported the operating system of {some(unknown)}, or its kernel, so no image can be "
            "chosen. Check its worker."
        )
    # A GPUCluster without any pool is one for hosts that have their own driver.
    if unselected and (fleet.pools or not fleet.policy.dra):
        plan.warnings.append(
            f"No NVIDIADriver selects {some(unselected)}. Unless the hosts have their own driver, store one with "
            "nvidia_driver; one with default: true takes every node that is left."
        )
    return plan
