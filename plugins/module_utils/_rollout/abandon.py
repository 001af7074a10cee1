"""This module gives up the upgrades of a policy that is being deleted."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

from .._common.text import truncate_list
from .._engine.plan import Plan, delete_step, patch_step
from .._k8s.snapshot import FULL_NODES, ROLLOUTS, Snapshot
from .neighbours import maintenance_notices
from .record import Purpose, UpgradeRecord, is_in_progress, release_node


def abandon_upgrades(snapshot: Snapshot, now: datetime) -> Plan:
    """Release the nodes and delete the rollouts. A node under maintenance stays drained."""
    plan, under_maintenance = delete_rollouts(snapshot, "uninstalled"), []
    nodes = snapshot.nodes(FULL_NODES) if any(map(is_in_progress, snapshot.nodes())) else []
    for node in filter(is_in_progress, nodes):
        if UpgradeRecord.of(node).purpose == Purpose.MAINTENANCE:
            under_maintenance.append(node.name)
            continue
        released = release_node(node, None)
        plan.steps.append(patch_step(node, released, "its upgrade is given up", log_progress=True))
        plan.notices += [replace(notice, depends_on=(node.key,)) for notice in maintenance_notices([released], now)]
    if under_maintenance:
        names = truncate_list(under_maintenance)
        plan.warnings.append(f"{names} stays drained for maintenance until gpu_node sets it to serving.")
    return plan


def delete_rollouts(snapshot: Snapshot, why: str) -> Plan:
    return Plan([delete_step(rollout, why) for rollout in snapshot.list(ROLLOUTS) if not rollout.is_terminating])
