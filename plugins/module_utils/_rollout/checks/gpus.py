"""This module checks that a node which returns to service has its MIG layout and all of its GPUs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..._engine.conditions import Condition, Reason
from ..._fleet.gpu_counts import ignores_gpu_count
from ..._fleet.gpu_inventory import MIG_CONFIG_LABEL, MIG_MANAGER, MIG_STATE_LABEL, GpuInventory
from ..node_state import NodeUpgradeState

# A plugin reports all of its GPUs at once, and the kubelet passes that on within ten seconds. So a partial count, like
# a failed layout, soon means a fault.
SETTLE_SECONDS = 60
# A layout takes minutes to apply, and the kubelet keeps the capacity of a resource that has gone for five.
_STARTUP_SECONDS = 600
_LOOK_AT_THE_GPUS = "Look for an Xid in the device plugin's log and in dmesg."


class GpuFault(NamedTuple):
    cause: Condition
    # The node has failed if the fault lasts for this many seconds after its validation.
    timeout: int


def find_gpu_fault(node: NodeUpgradeState, inventory: GpuInventory) -> GpuFault | None:
    return _mig_fault(node) or _unallocatable_gpus(inventory) or _missing_gpus(node, inventory)


def _mig_fault(node: NodeUpgradeState) -> GpuFault | None:
    layout, state = (node.manifest.labels.get(label) for label in (MIG_CONFIG_LABEL, MIG_STATE_LABEL))
    remediation = "Read the log of its MIG manager."
    # The label is left over from before the driver's restart until the manager runs again.
    managers = [pod for pod in node.operand_pods if pod.operand == MIG_MANAGER]
    is_starting = bool(layout and managers) and not (state and any(pod.is_ready for pod in managers))
    if is_starting or state not in (None, "success", "failed"):
        message = f"its MIG layout {layout} has not been applied."
        return GpuFault(Condition.waiting(Reason.MIG_CONFIG_PENDING, "", message, remediation), _STARTUP_SECONDS)
    if state == "failed":
        message = f"its MIG layout {layout} could not be applied."
        return GpuFault(Condition.waiting(Reason.MIG_CONFIG_FAILED, "", message, remediation), SETTLE_SECONDS)
    return None


def _unallocatable_gpus(inventory: GpuInventory) -> GpuFault | None:
    if shortfall := _shortfall(inventory.capacity, inventory.allocatable):
        resource, expected, found = shortfall
        message = f"only {found} of its {expected} {resource} are allocatable."
        return _count_fault(Reason.SOME_GPUS_UNALLOCATABLE, message, found)
    return None


def _missing_gpus(node: NodeUpgradeState, inventory: GpuInventory) -> GpuFault | None:
    """With another layout or another way of sharing, the number from before says nothing."""
    before = {name: count for name, count in node.record.gpus.items() if isinstance(count, int)}
    shortfall = _shortfall(before, inventory.capacity) if inventory.layout == node.record.gpu_layout else None
    if node.quarantine and not ignores_gpu_count(node.manifest):
        shortfall = shortfall or _shortfall(node.quarantine.expected_gpus(node.manifest), inventory.capacity)
    if shortfall:
        resource, expected, found = shortfall
        return _count_fault(Reason.GPUS_MISSING, f"it has {found} {resource}, and had {expected}.", found)
    return None


def _shortfall(expected: Mapping[str, int], found: Mapping[str, int]) -> tuple[str, int, int] | None:
    counts = ((resource, count, found.get(resource, 0)) for resource, count in sorted(expected.items()))
    return next(((resource, count, actual) for resource, count, actual in counts if actual < count), None)


def _count_fault(reason: Reason, message: str, found: int) -> GpuFault:
    cause = Condition.waiting(reason, "", message, _LOOK_AT_THE_GPUS)
    return GpuFault(cause, SETTLE_SECONDS if found else _STARTUP_SECONDS)
