"""This module marks the nodes that are still due, with their state label and with a taint that steers jobs away."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from .._engine.plan import Step, patch_step
from .._k8s.names import UPGRADE_PENDING_TAINT
from .._k8s.views import Node, Taint
from .gpu_rollout.gate import Gate
from .node_state import NodeUpgradeState
from .record import STATE_LABEL, UpgradeState, is_in_progress, pending_taint, with_pending_taint

_STEER = Taint(UPGRADE_PENDING_TAINT, "PreferNoSchedule")


def mark_nodes(
    nodes: Sequence[NodeUpgradeState], gates: Mapping[str, Gate], ours: Collection[str], closed: Mapping[str, str]
) -> list[Step]:
    """Return the writes for those of `nodes` that are not in progress.

    Only the nodes in `ours` get a mark from this run. Any run removes one, so all runs agree on when that is due.
    A node that is due for a rollout with another action loses no mark.
    `closed` has the nodes that must take no pod, each with its unit.
    """
    steps = []
    for node in (node for node in nodes if not node.is_in_progress):
        manifest, state, taint = node.manifest, node.state, None
        if node.name in ours:
            state = UpgradeState.REQUIRED
        elif state == UpgradeState.REQUIRED and (node.incompatibility or node.is_held_by_quarantine):
            state = None
        elif state == UpgradeState.REQUIRED and not node.needs_upgrade:
            state = UpgradeState.DONE
        if node.name in closed:
            state, taint = UpgradeState.REQUIRED, Taint(UPGRADE_PENDING_TAINT, "NoSchedule", closed[node.name])
        elif (node.name in ours or pending_taint(manifest)) and node.pool in gates and gates[node.pool].steers(node):
            taint = _STEER
        if node.is_due_elsewhere:
            state = UpgradeState.REQUIRED if node.state == UpgradeState.REQUIRED else state
            taint = taint if node.name in closed else pending_taint(manifest) or taint
        if (state, taint) != (node.state, pending_taint(manifest)):
            marked = with_pending_taint(manifest, taint).with_metadata(labels={STATE_LABEL: state and state.value})
            why = _describe(node, state, taint)
            steps.append(patch_step(manifest, marked, why, log_progress=node.name in closed))
    return steps


def reopens_node(step: Step) -> bool:
    """Return whether the step only lets a closed node take pods again."""
    if not (isinstance(step.before, Node) and isinstance(step.after, Node)) or is_in_progress(step.after):
        return False
    return pending_taint(step.before) not in (None, _STEER) and pending_taint(step.after) in (None, _STEER)


def _describe(node: NodeUpgradeState, state: UpgradeState | None, taint: Taint | None) -> str:
    if taint and taint != _STEER:
        return "closed to new pods, since it goes next and its job has to stop"
    if node.is_held_by_quarantine:
        return "upgrades go round it, since it is quarantined"
    if state != node.state:
        return "a driver upgrade is due" if state == UpgradeState.REQUIRED else "no upgrade is due any more"
    return "new jobs are steered to other nodes" if taint else "new jobs are no longer steered away from it"
