"""This module plans the takeover of a cluster from NVIDIA's GPU Operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._common.data import Json, dig, merged
from ..._common.text import truncate_list
from ..._engine.conditions import ConditionError, Reason, RefusedError
from ..._engine.plan import Plan
from ..._fleet.fleet import Fleet
from ..._fleet.ownership import FINALIZER, RELEASED_ANNOTATION, is_managed_by_gpu_operator
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import CONFIG_MAP
from ..._k8s.snapshot import POOLS, Snapshot
from ..._operands.base.operand import Operand
from ..._operands.driver.install import has_installer
from ..common.reconciler import Reconciler
from ..common.store import ResourceRequest
from .adoption import Adoption, nfd_workloads
from .gpu_operator import GpuOperatorInstall
from .settings import chart_settings, implicit_settings, running_driver_settings


def take_over(reconciler: Reconciler, new_reconciler: Callable[[ResourceRequest, Snapshot], Reconciler]) -> Plan | None:
    """Return None once there is nothing left to take over.

    Everything is planned before the first write, so a refusal leaves the GPU Operator running.
    """
    request, scope, policy = reconciler.request, reconciler.scope, reconciler.policy
    install = GpuOperatorInstall(scope.snapshot, policy.stored)
    if not _has_anything_to_take(install, reconciler):
        return None
    if policy.spec_error:
        raise ConditionError(policy.spec_error)
    if policy.is_being_deleted:
        message = "it is being deleted, so it is too late to take it over."
        raise ConditionError.because(Reason.TERMINATING, scope.owner, message)
    scope.snapshot.prefetch(scope.queries)
    stop_operator, retire_release = install.stop(scope.now), install.retire()

    stored_spec = dig(policy.stored, "spec") or {}
    settings, warnings = _settings_in_force(install, reconciler, stored_spec)
    request = replace(request, overlay=merged(settings, request.overlay or {}))

    def read_operands(snapshot: Snapshot) -> tuple[Fleet, Sequence[Operand]]:
        fleet = new_reconciler(request, snapshot).read_fleet()
        return fleet, reconciler.build_operands(fleet, snapshot.nodes())[0]

    as_found = new_reconciler(request, scope.snapshot).read_fleet()
    knows_nfd = bool(request.spec is not None or install.content or "nfd" in as_found.policy.resource["spec"])
    adoption = Adoption(install, as_found, read_operands, with_nfd=knows_nfd)
    # Which driver runs shows only once the DaemonSets are adopted, and pinning it changes what is adopted.
    if image := running_driver_settings(
        new_reconciler(request, adoption.snapshot).read_fleet(), [request.spec, stored_spec]
    ):
        request = replace(request, overlay=merged(image, request.overlay or {}))
        adoption = Adoption(install, as_found, read_operands, with_nfd=knows_nfd)

    adopt_others, adopt_daemon_sets = adoption.stages()
    plan = new_reconciler(request, adoption.snapshot).reconcile(
        before_storing=[stop_operator], after_storing=[adopt_others, retire_release, adopt_daemon_sets]
    )
    plan.sticky_warnings += warnings
    if not request.force:
        was_automatic = dig(stored_spec, "driver", "upgradePolicy", "autoUpgrade") is True
        _refuse_new_upgrades(as_found, plan.upgrades, was_automatic=was_automatic)
    if plan.failures and stop_operator.steps:
        raise RefusedError(*plan.failures)
    return plan


def _settings_in_force(
    install: GpuOperatorInstall, reconciler: Reconciler, stored_spec: Json
) -> tuple[Json, list[str]]:
    """Return the settings that neither the stored resource nor the user's file names, and warnings about them."""
    given, policy = reconciler.request.spec, reconciler.policy
    settings: Json = {}
    warnings: list[str] = []
    if not policy.gpu_cluster_spec and any(map(is_managed_by_gpu_operator, reconciler.scope.daemon_sets)):
        settings, warnings = implicit_settings(stored_spec, given)
    if given is None and not (policy.stored and FINALIZER in policy.stored.finalizers):
        from_chart, chart_warnings = chart_settings(install, stored_spec)
        return merged(settings, from_chart), warnings + chart_warnings
    return settings, warnings


def _has_anything_to_take(install: GpuOperatorInstall, reconciler: Reconciler) -> bool:
    policy, scope = reconciler.policy, reconciler.scope
    if any(map(is_managed_by_gpu_operator, scope.daemon_sets)):
        return True
    if any(
        RELEASED_ANNOTATION in resource.annotations
        for resource in (policy.stored, *scope.snapshot.list(POOLS))
        if resource
    ):
        return True
    if (policy.stored and FINALIZER not in policy.stored.finalizers) or install.is_active(scope.now):
        return True
    # A file can describe parts of the chart that an earlier takeover knew nothing of.
    parts = [live for live in scope.list_objects(CONFIG_MAP) if live.name in policy.spec.defined_config_maps]
    if reconciler.request.spec is not None and policy.spec.nfd.enabled is not False:
        parts += nfd_workloads(scope)
    return any(install.has_installed(part) and not part.operand for part in parts)


def _refuse_new_upgrades(as_found: Fleet, upgrades: Sequence[str], *, was_automatic: bool) -> None:
    """Refuse a takeover that would drain a node which the GPU Operator would not have drained."""
    affected = set()
    for pool in as_found.pools_by_name.values():
        is_newly_automatic = (
            not pool.nvidia_driver and pool.spec.driver.upgrade_policy.auto_upgrade and not was_automatic
        )
        for live in pool.scope.daemon_sets:
            if not (pool.scope.owner.controls(live) and is_managed_by_gpu_operator(live)):
                continue
            workload = LiveWorkload(pool.scope, live)
            for pod in workload.pods:
                if has_installer(pod.pod_spec) and (is_newly_automatic or workload.spec_of(pod) == live.pod_spec):
                    affected.add(pod.node_name)
    if nodes := sorted(affected.intersection(upgrades)):
        raise RefusedError.because(
            Reason.TAKEOVER_WOULD_UPGRADE,
            "",
            f"The driver that runs on {truncate_list(nodes, 10)} is not the one that this spec gives their system, so "
            "the takeover would lead to an upgrade.",
            "If you gave a file, give the values that are in use, or none, and change them afterwards. To go ahead, "
            "set force: true (operands_force); with autoUpgrade off, no node is drained until you say so.",
        )
