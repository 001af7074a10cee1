"""This module turns a settled plan into what the playbook has to do on each host in its next round."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from ..._common.data import Json, compact
from ..._engine.conditions import Reason
from ..._engine.plan import Plan
from ..gpu_rollout.rollout import playbook_of
from ..record import is_in_progress
from .machine import step_needs_idle_gpus
from .reports import Host
from .state import HostState
from .store import HostStore
from .work import HostStep

# A host that has had its work is inspected again this often while a wave soaks, and otherwise in turn with others.
SOAK_INSPECTION_SECONDS = 60
_INSPECTION_SECONDS, _MAX_INSPECTIONS = 600, 10
_DRIVER_STEPS = (HostStep.DRIVER, HostStep.ROLL_BACK, HostStep.KEEP_DRIVER)


def hosts_to_inspect_for_soak(
    nodes: Sequence[HostState], soak_ends: Mapping[str, datetime], now: datetime
) -> list[Host]:
    """No API server watches the hosts. A soak ends only once each has been inspected after its end."""
    hosts = []
    for node in nodes:
        if node.host and node.is_done and node.pool in soak_ends and not _is_lost(node.host, now):
            end = soak_ends[node.pool].timestamp()
            if node.host.looked_at < (end if end <= now.timestamp() else now.timestamp() - SOAK_INSPECTION_SECONDS):
                hosts.append(node.host)
    return hosts


def find_orders(
    plan: Plan, nodes: Sequence[HostState], store: HostStore, now: datetime, *, is_last: bool
) -> dict[str, Json]:
    """Return the orders by the hosts' names in the inventory. The last ones of a run store the rollout's status."""
    reasons = defaultdict(set)
    for condition in plan.conditions:
        for name in condition.nodes:
            reasons[name].add(condition.reason)
    written = {step.key.name for step in plan.steps}
    orders = {}
    for node in nodes:
        host = node.host
        if host is None or _is_lost(host, now, is_rebooting=_is_rebooting(node)):
            continue
        order = _storage_order(node, host, store, with_status=is_last)
        if Reason.HOST_STEP_RUNNING in reasons[node.name] and node.name not in written:
            order |= _step_order(node, host)
        elif reasons[node.name] & {Reason.WAITING_FOR_HOST, Reason.GPUS_IN_USE} or _is_unsettled(node):
            order |= compact(inspect=True, is_rebooting=_is_rebooting(node))
        elif Reason.SLURM_ERROR in reasons[node.name]:
            # An empty order would not be sent. With this one, the host asks Slurm again.
            order["survey"] = []
        elif is_last and _has_stale_marker(node, host):
            order["marker"] = None
        if order:
            orders[host.name] = order
    return orders


def add_inspections(orders: dict[str, Json], nodes: Sequence[HostState], now: datetime) -> None:
    """Let a round that takes place anyway look at a few of the hosts that have had their work."""
    done = (node.host for node in nodes if node.host and node.is_done and not _is_lost(node.host, now))
    stale = (host for host in done if host.looked_at < now.timestamp() - _INSPECTION_SECONDS)
    for host in sorted(stale, key=lambda host: host.looked_at)[:_MAX_INSPECTIONS]:
        orders.setdefault(host.name, {})["inspect"] = True


def slurm_surveys(nodes: Sequence[HostState]) -> dict[str, Json]:
    """Return an order for one host of each Slurm cluster, to report on the nodes that are due or under way."""
    by_cluster = defaultdict(list)
    for node in nodes:
        if node.host and node.host.slurm and (node.is_due or node.is_upgrading):
            by_cluster[node.host.slurm.cluster].append((node, node.host))
    orders = {}
    for members in by_cluster.values():
        able = [
            (node, host)
            for node, host in members
            if not (host.is_dropped or host.unreachable_since or _is_rebooting(node))
        ]
        if able:
            _, reporter = min(able, key=lambda member: not member[0].is_upgrading)
            awaited = [host.node_name for node, host in members if node.is_upgrading and node.jobs]
            orders[reporter.name] = {"survey": [host.node_name for _, host in members], "awaited_nodes": awaited}
    return orders


def _storage_order(node: HostState, host: Host, store: HostStore, *, with_status: bool) -> Json:
    if host.is_in_kubernetes or host.slurm_error:
        return {}
    order: Json = {}
    # A host that does not answer is not waited for just to be told about the others.
    is_needed = is_in_progress(node.manifest) or not host.unreachable_since
    if is_needed and (progress := store.wanted_progress(host, with_status=with_status)):
        order |= {"progress": progress, "expected_progress": host.progress}
    if (slurm := host.slurm_node) and node.is_upgrading:
        why = playbook_of(node.work.action) + (" failed" if node.has_failed else "")
        if host.name in store.returning:
            order["resume"] = True
        elif host.name in store.draining or (slurm.is_our_drain and not slurm.reason.endswith(f" {why}")):
            order["drain"] = why
    return order


def _step_order(node: HostState, host: Host) -> Json:
    progress = node.progress
    order: Json = {"id": node.order_id}
    if progress.step == HostStep.HEALTH_CHECKS:
        check = next(check for check in node.work.health_checks if check.name not in progress.passed_checks)
        return order | {"check": check.order}
    order["step"] = str(progress.step)
    if progress.step in _DRIVER_STEPS and host.role_plan:
        order["version"] = progress.previous_driver if progress.recovery else host.role_plan.version
        order["marker"] = {"previous": progress.previous_driver}
    if progress.step == HostStep.REBOOT:
        order["boot_id"] = progress.boot_id
    return order | compact(inspect=step_needs_idle_gpus(node), needs_idle_gpus=step_needs_idle_gpus(node))


def _is_rebooting(node: HostState) -> bool:
    return (
        node.is_upgrading and node.progress.step == HostStep.REBOOT and node.progress.has_begun and not node.has_failed
    )


def _is_lost(host: Host, now: datetime, *, is_rebooting: bool = False) -> bool:
    lost = host.out_of_reach(now.timestamp(), is_rebooting=is_rebooting)
    return lost is not None and not lost.is_retryable


def _is_unsettled(node: HostState) -> bool:
    """Return whether the host has had its work, and time has to tell whether it is healthy."""
    return node.is_done and not node.is_in_progress and node.host_problem is not None and node.host_problem.is_retryable


def _has_stale_marker(node: HostState, host: Host) -> bool:
    is_settled = not (node.is_due or node.is_upgrading or node.work.only_sets_state or host.unreachable_since)
    return node.work.is_driver and is_settled and host.marker is not None and not node.is_held_by_quarantine
