"""This module says what a rollout does about a node that has a fatal GPU fault before its turn.

An upgrade restarts the plugin, which then offers a GPU that it had marked unhealthy. So such a node is held.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._engine.conditions import Condition, Progress
from ..._fleet.commands import kubectl
from ..._versions.numbers import is_below
from ..node_state import NodeUpgradeState
from ..record import REQUESTED_ANNOTATION
from .rollout import Rollout


def is_rollback(rollout: Rollout, stored: Sequence[Rollout]) -> bool:
    """Return whether it goes back to an earlier driver, even if the rollout that left that one has finished."""
    spec = rollout.spec
    if spec.reverts_pods_since or (spec.last_good and is_below(spec.target.version, spec.last_good.version)):
        return True
    earlier = [other.spec for other in stored if other.spec.pool == spec.pool and other.revision < rollout.revision]
    left = earlier[-1].last_good if earlier and not earlier[-1].reverts_pods_since else None
    return left is not None and left.checksum == spec.target.checksum


def hold_for_fault(node: NodeUpgradeState, rollout: Rollout, stored: Sequence[Rollout]) -> Condition | None:
    """Maintenance, a rollback and the replacement of a driver that does not work are often the cure."""
    fault = node.fault_before_upgrade
    if fault is None or node.is_upgrade_requested or not node.has_ready_driver:
        return None
    if rollout.spec.action == "Maintenance" or is_rollback(rollout, stored):
        return None
    if rollout.spec.action == "HostDriver":
        cure = "quarantine and drain it, and run the upgrade playbook on its host alone."
    else:
        request = kubectl("annotate", "node", node.name, f"{REQUESTED_ANNOTATION}=true")
        cure = f"run `{request}`."
    remediation = f"If the new driver is the cure, {cure} If not: {fault.remediation}"
    hold = fault.with_prefix("held, because an upgrade could hide its fault:")
    return replace(hold, remediation=remediation, progress=Progress.HELD)


def with_sick_nodes_noted(rollout: Rollout, nodes: Sequence[NodeUpgradeState]) -> Rollout:
    """Remember the started nodes that are sick, since the signal may be gone by the time that they pass or fail."""
    if rollout.spec.action != "ContainerDriver":
        return rollout
    sick = set(rollout.status.sick_nodes)
    for node in nodes:
        if node.is_upgrading and node.is_untouched and node.fault_before_upgrade:
            sick.add(node.name)
        elif node.name in sick and node.needs_upgrade and not node.is_in_progress:
            # It was given back unchanged, and may be repaired before it starts again.
            sick.remove(node.name)
    return rollout.with_status(sick_nodes=sorted(sick))


def warn_of_faults(nodes: Sequence[NodeUpgradeState]) -> list[str]:
    """Name the faults of the nodes that are not held."""
    prefix = "it goes ahead with a fatal fault, which the restart of its plugin can hide:"
    return [str(fault.with_prefix(prefix)) for node in nodes if (fault := node.fault_before_upgrade)]
