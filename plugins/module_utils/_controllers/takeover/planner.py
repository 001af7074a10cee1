"""Takes a cluster over from the GPU Operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._common.data import dig, merged
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._engine.plan import Plan
from ..._fleet.fleet import Fleet
from ..._fleet.resources import FINALIZER, RELEASED, is_managed_by_gpu_operator
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import CONFIG_MAP
from ..._k8s.snapshot import POOLS, Snapshot
from ..._k8s.views import PodTemplate
from ..._operands.base.operand import Operand
from ..._operands.driver.install import has_installer
from ..policy.reconciler import PolicyReconciler
from .adoption import Adoption, nfd_workloads
from .gpu_operator import GpuOperatorInstall
from .settings import chart_settings, running_driver, unsaid_settings


def take_over(asked: PolicyReconciler) -> Plan | None:
    """None once there is nothing left to take.

    All of it is planned before the first write, so whatever is refused leaves the GPU Operator running.
    """
    request, scope, policy, stored = asked.request, asked.scope, asked.policy, asked.policy.stored
    upstream = GpuOperatorInstall(scope.snapshot, stored)
    if not _has_anything_to_take(upstream, asked):
        return None
    if policy.is_leaving or policy.spec_error:
        raise FleetError(policy.spec_error or f"{scope.owner} is being deleted, so it is too late to take it over.")
    scope.snapshot.prefetch(scope.queries)
    stopping, retiring = upstream.stop(scope.now), upstream.retire()
    spec = dig(stored, "spec") or {}
    has_run = any(map(is_managed_by_gpu_operator, scope.daemon_sets))
    settings, notices = unsaid_settings(spec, request.spec) if has_run and not policy.dra else ({}, [])
    if request.spec is None and not (stored and FINALIZER in stored.finalizers):
        of_chart, warnings = chart_settings(upstream, spec)
        settings, notices = merged(settings, of_chart), notices + warnings
    request = replace(request, overlay=merged(settings, request.overlay or {}))

    def pass_on(snapshot: Snapshot) -> PolicyReconciler:
        return PolicyReconciler(request, snapshot, scope.now, asked.failures, asked.resource)

    def read(snapshot: Snapshot) -> tuple[Fleet, Sequence[Operand]]:
        fleet = pass_on(snapshot).fleet()
        return fleet, asked.stack.operands(fleet, snapshot.nodes())[0]

    found = pass_on(scope.snapshot).fleet()
    knows_nfd = bool(request.spec is not None or upstream.content or "nfd" in found.policy.resource["spec"])
    adoption = Adoption(upstream, found, read, with_nfd=knows_nfd)
    if image := running_driver(pass_on(adoption.snapshot).fleet(), [request.spec, spec]):
        request = replace(request, overlay=merged(image, request.overlay or {}))
        adoption = Adoption(upstream, found, read, with_nfd=knows_nfd)
    others, daemon_sets = adoption.stages()
    plan = pass_on(adoption.snapshot).install(before=[stopping], after=[others, retiring, daemon_sets])
    plan.notices += notices
    if not request.force:
        _refuse_new_upgrades(
            found, plan.upgrades, was_automatic=dig(spec, "driver", "upgradePolicy", "autoUpgrade") is True
        )
    if plan.failures and stopping.steps:
        raise FleetError("\n".join([*plan.failures, "Nothing was changed."]))
    return plan


def _has_anything_to_take(upstream: GpuOperatorInstall, asked: PolicyReconciler) -> bool:
    policy, scope = asked.policy, asked.scope
    resources = [one for one in (policy.stored, *scope.snapshot.list(POOLS)) if one]
    has_run = any(map(is_managed_by_gpu_operator, scope.daemon_sets))
    has_run |= any(RELEASED in one.annotations for one in resources)
    has_run |= bool(policy.stored and FINALIZER not in policy.stored.finalizers)
    # A file can describe parts of the chart that an earlier takeover knew nothing of.
    parts = [live for live in scope.live(CONFIG_MAP) if live.name in policy.spec.defined_config_maps]
    if asked.request.spec is not None and policy.spec.nfd.enabled is not False:
        parts += nfd_workloads(scope)
    return has_run or upstream.is_active(scope.now) or any(upstream.has_made(one) and not one.operand for one in parts)


def _refuse_new_upgrades(fleet: Fleet, upgrades: Sequence[str], *, was_automatic: bool) -> None:
    """`fleet` is as it was found. A node whose driver was outdated already counts only if it would newly be drained."""
    newly_upset = set()
    for pool in fleet.by_name.values():
        is_newly_drained = not pool.own and pool.spec.driver.upgrade_policy.auto_upgrade and not was_automatic
        for live in filter(pool.scope.owner.controls, pool.scope.daemon_sets):
            workload = LiveWorkload(pool.scope, live)
            pods = (
                [pod for pod in workload.pods if has_installer(pod.pod_spec)]
                if is_managed_by_gpu_operator(live)
                else []
            )
            newly_upset |= {
                pod.node_name for pod in pods if is_newly_drained or workload.spec_of(pod) == PodTemplate.of(live).spec
            }
    if nodes := sorted(newly_upset.intersection(upgrades)):
        raise FleetError(
            f"The driver that runs on {truncate_list(nodes, 10)} is not the one that this spec gives their system, so the "
            "takeover would lead to an upgrade. Nothing was changed. If you gave a file, give the values that are in "
            "use, or none, and change them afterwards. To go ahead, set force: true (operands_force); with "
            "autoUpgrade off, no node is drained until you say so."
        )
