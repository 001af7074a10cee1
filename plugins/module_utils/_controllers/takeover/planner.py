"""This module plans the takeover of a cluster from NVIDIA's GPU Operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._engine.conditions import ConditionError, Reason, RefusedError
from ..._engine.plan import Plan
from ..._fleet.fleet import Fleet
from ..._fleet.ownership import FINALIZER, RELEASED_ANNOTATION, is_managed_by_gpu_operator
from ..._fleet.pools import Pool
from ..._k8s.kinds import CONFIG_MAP
from ..._k8s.overlay import OverlaySnapshot
from ..._k8s.snapshot import POOLS, Snapshot
from ..._operands.base.operand import Operand
from ..common.reconciler import Reconciler
from ..common.store import ResourceRequest
from .adoption import Adoption
from .conversion import Conversion
from .gpu_operator import GpuOperatorInstall
from .refusals import refuse_new_upgrades
from .summary import describe_kept_settings

NewReconciler = Callable[[ResourceRequest, Snapshot], Reconciler]


def take_over(request: ResourceRequest, snapshot: Snapshot, new_reconciler: NewReconciler) -> Plan | None:
    """Return None once there is nothing left to take over.

    Everything is planned before the first write, so a refusal leaves the GPU Operator running.
    """
    unedited = replace(request, spec=None, pools=None, overlay=None, reset_defaults=False, strict=False)
    as_stored = new_reconciler(unedited, snapshot).read_fleet()
    policy, scope = as_stored.policy, as_stored.scope
    install = GpuOperatorInstall(snapshot, policy.stored)
    if not (_is_left_to_take(install, policy) or _names_parts_of_chart(install, new_reconciler(request, snapshot))):
        return None
    if policy.is_being_deleted:
        message = "it is being deleted, so it is too late to take it over."
        raise ConditionError.because(Reason.TERMINATING, scope.owner, message)
    if install.content and not policy.stored and request.spec is None:
        message = f"The Helm release {install.release_name} has no {scope.owner.kind}, so its settings are not known."
        remediation = "Give its values as src (operands_src), or {} for the defaults."
        raise RefusedError.because(Reason.TAKEOVER_UNSUPPORTED, "", message, remediation)
    snapshot.prefetch(scope.queries)
    stop_operator, retire_release = install.stop(scope.now), install.retire()

    # Each step plans on a snapshot that shows the one before as done: convert the resources, edit them, adopt the rest.
    conversion = Conversion()
    conversion.convert(install, as_stored, request)
    after_conversion = OverlaySnapshot(snapshot, conversion.resources)
    edited = new_reconciler(request, after_conversion).read_fleet()
    if edited.policy.spec_error:
        raise ConditionError(edited.policy.spec_error)

    def read_operands(adopted: Snapshot) -> tuple[Fleet, Sequence[Operand]]:
        reconciler = new_reconciler(request, adopted)
        fleet = reconciler.read_fleet()
        return fleet, reconciler.build_operands(fleet, adopted.nodes())[0]

    adoption = Adoption(install, edited, read_operands)
    adopt_others, adopt_daemon_sets = adoption.stages()
    reconciler = new_reconciler(request, adoption.snapshot)
    plan = reconciler.reconcile(
        before_storing=[stop_operator, conversion.plan], after_storing=[adopt_others, retire_release, adopt_daemon_sets]
    )
    if not request.force:
        converted = new_reconciler(unedited, after_conversion).read_fleet()
        refuse_new_upgrades(as_stored, converted, reconciler.read_fleet(), plan.upgrades)
    if plan.failures and stop_operator.steps:
        raise RefusedError(*plan.failures)
    if conversion.resources:
        plan.notes += describe_kept_settings(edited, has_file=request.spec is not None)
    return plan


def _is_left_to_take(install: GpuOperatorInstall, policy: Pool) -> bool:
    scope = policy.scope
    if any(map(is_managed_by_gpu_operator, scope.daemon_sets)):
        return True
    resources = filter(None, (policy.stored, *scope.snapshot.list(POOLS)))
    if any(RELEASED_ANNOTATION in resource.annotations for resource in resources):
        return True
    return bool(policy.stored and FINALIZER not in policy.stored.finalizers) or install.is_active(scope.now)


def _names_parts_of_chart(install: GpuOperatorInstall, reconciler: Reconciler) -> bool:
    """A file can describe parts of the chart that an earlier takeover knew nothing of."""
    scope, spec = reconciler.scope, reconciler.policy.spec
    # Once the file is stored, nfd.enabled says that NFD's adoption has begun.
    wants_nfd = spec.nfd.enabled or (reconciler.request.spec is not None and spec.nfd.enabled is None)
    if wants_nfd and install.unadopted_nfd_workloads(scope):
        return True
    config_maps = (live for live in scope.list_objects(CONFIG_MAP) if live.name in spec.defined_config_maps)
    return any(install.has_installed(live) and not live.operand for live in config_maps)
