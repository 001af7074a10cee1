"""This module cleans up after upgrades that no run will finish, as when their policy is deleted."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from .._common.text import truncate_list
from .._engine.plan import Plan, Step, delete_step, patch_step
from .._fleet.gpu_pods import UNFINISHED_PODS
from .._fleet.quarantine import QUARANTINE_LABEL, is_quarantined
from .._k8s.kinds import POD, Key
from .._k8s.snapshot import FULL_NODES, POLICIES, ROLLOUTS, Query, Snapshot
from .._k8s.views import Node
from .gpu_rollout.rollout import HOST_ACTIONS, read_rollouts
from .inspector import delete_check_pods, list_check_pods
from .jobs.notice import has_notice, withdraw_notices
from .neighbours import maintenance_notices
from .record import (
    Purpose,
    UpgradeRecord,
    UpgradeState,
    is_in_progress,
    is_with_quarantine_task,
    pending_taint,
    release_node,
    state_of,
    with_pending_taint,
)


def abandon_upgrades(snapshot: Snapshot, now: datetime) -> Plan:
    """Release the nodes and delete the rollouts. A node under maintenance stays drained.

    Work on hosts needs no policy, so a rollout that was made without one stays.
    """
    with_hosts = [rollout for rollout in read_rollouts(snapshot, HOST_ACTIONS) if not rollout.manifest.owners]
    plan, under_maintenance = delete_rollouts(snapshot, "uninstalled", {rollout.key for rollout in with_hosts}), []
    due = {name for rollout in with_hosts for name in rollout.status.due_hosts}
    nodes = snapshot.nodes(FULL_NODES) if any(map(is_in_progress, snapshot.nodes())) else []
    plan.steps += remove_taints(snapshot, due) + (_clean_pods(snapshot, nodes) if nodes else [])
    for node in filter(is_in_progress, nodes):
        if UpgradeRecord.of(node).purpose == Purpose.MAINTENANCE:
            under_maintenance.append(node.name)
            continue
        if is_with_quarantine_task(node):
            continue
        released = release_node(node, None)
        plan.steps.append(patch_step(node, released, "its upgrade is given up", log_progress=True))
        plan.notices += [replace(notice, depends_on=(node.key,)) for notice in maintenance_notices([released], now)]
    # A policy may be newer than a cache.
    plan.live_reads += POLICIES if plan.steps else ()
    if under_maintenance:
        names = truncate_list(under_maintenance)
        plan.warnings.append(f"{names} stays drained for maintenance until gpu_node sets it to serving.")
    if quarantined := [node.name for node in snapshot.nodes() if is_quarantined(node)]:
        plan.warnings.append(
            f"{truncate_list(quarantined)} stays quarantined and cordoned. To return it unchecked, remove its label "
            f"{QUARANTINE_LABEL} and uncordon it."
        )
    return plan


def _clean_pods(snapshot: Snapshot, nodes: Sequence[Node]) -> list[Step]:
    """Delete the pods of health checks, and withdraw the notices, unless a drain for maintenance needs them."""
    steps = delete_check_pods(list_check_pods(snapshot, ""))
    if any(is_in_progress(node) and UpgradeRecord.of(node).purpose == Purpose.MAINTENANCE for node in nodes):
        return steps
    return steps + withdraw_notices(snapshot.pods(Query(POD, fields=UNFINISHED_PODS, keep=has_notice)))


def delete_rollouts(snapshot: Snapshot, why: str, kept: Collection[Key] = ()) -> Plan:
    rollouts = (rollout for rollout in snapshot.list(ROLLOUTS) if rollout.key not in kept)
    return Plan([delete_step(rollout, why) for rollout in rollouts if not rollout.is_terminating])


def remove_taints(snapshot: Snapshot, due: Collection[str] = ()) -> list[Step]:
    """Remove our taint from all nodes but those in `due`. The label shows when it is worth reading their taints."""

    def may_be_tainted(node: Node) -> bool:
        return state_of(node) == UpgradeState.REQUIRED and node.name not in due

    if not any(map(may_be_tainted, snapshot.nodes())):
        return []
    tainted = (node for node in snapshot.nodes(FULL_NODES) if pending_taint(node) and node.name not in due)
    return [patch_step(node, with_pending_taint(node, None), "its rollout has ended") for node in tainted]
