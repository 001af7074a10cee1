"""This module tells a validator's own fault from that of the device plugin, for which its last stage waits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from .._engine.conditions import Condition, Reason
from .._fleet.gpu_inventory import read_inventory
from .._fleet.pod_conditions import PLUGIN_VALIDATION
from .._k8s.views import Node, Pod


def validates_plugin(pod: Pod) -> bool:
    return not pod.is_terminating and [status.name for status in pod.unready_containers[:1]] == [PLUGIN_VALIDATION]


def plugin_at_fault(node: Node, operand_pods: Sequence[Pod], diagnose: Callable[[Pod], Condition]) -> Condition | None:
    """NVIDIA's plugin-validation exits after 150 seconds without a GPU, which says nothing about the validator."""
    if any(read_inventory(node, [], None).allocatable.values()):
        return None
    plugin = next((pod for pod in operand_pods if pod.operand == "device-plugin" and not pod.is_terminating), None)
    if plugin and not plugin.is_ready:
        return diagnose(plugin)
    if plugin is None:
        return Condition.waiting(Reason.WAITING_FOR_DEVICE_PLUGIN, "", "it has no pod, so no GPU is allocatable.")
    waiting = Condition.waiting(
        Reason.WAITING_FOR_DEVICE_PLUGIN, "", "it offers no GPU yet.", "If that lasts, read its log."
    )
    return replace(waiting, pod=plugin.qualified_name)
