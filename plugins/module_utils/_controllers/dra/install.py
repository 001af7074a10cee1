"""This module builds the operands of a GPUCluster, and blocks the ones that this cluster cannot run safely."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..._common.data import dig, walk_values
from ..._common.errors import ApiError
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason, RefusedError
from ..._engine.plan import Plan
from ..._fleet.facts import policy_facts
from ..._fleet.fleet import Fleet
from ..._fleet.scope import Scope, dra_version
from ..._k8s.kinds import CLAIM_TEMPLATE, DRA_VERSIONS, NAMESPACE, Key
from ..._k8s.objects import Manifest
from ..._k8s.views import Node
from ..._operands.base.operand import Operand
from ..._operands.dra.common import CONTROLLER, KUBELET_PLUGIN
from ..._operands.dra.controller import additional_namespaces
from ..._operands.gpu_cluster import gpu_cluster_operands
from ..common.namespace import ADMIN_ACCESS_LABEL
from .components import DomainComponents, is_namespace_active
from .daemon_account import daemon_rbac_keys, plan_daemon_rbac


def build_dra_operands(fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
    """Return the operands, and a plan for the RBAC of the ComputeDomain daemons, which belongs to no operand."""
    scope, spec = fleet.scope, fleet.policy.gpu_cluster_spec
    version = dra_version(scope.snapshot)
    if not (version and spec):
        raise RefusedError.because(
            Reason.API_NOT_SERVED,
            "",
            f"This cluster has no Dynamic Resource Allocation: it serves none of {', '.join(DRA_VERSIONS)}.",
            "Kubernetes 1.34 has it by default, and 1.32 and 1.33 once it is enabled. Without it, use a ClusterPolicy.",
        )
    components = DomainComponents.discover(scope.snapshot, fleet.policy)
    plan = replace(plan_daemon_rbac(components), remaining=[])

    configured = set(additional_namespaces(spec)) - {scope.namespace}
    with_daemons = {daemon_set.namespace for daemon_set in components.daemon_sets} - {scope.namespace}
    # The controller would never start if it could not read one of its namespaces.
    namespaces = sorted(name for name in configured | with_daemons if is_namespace_active(scope.snapshot, name))
    if missing := sorted(configured.difference(namespaces)):
        plan.warnings.append(
            f"The additional namespace {truncate_list(missing)} does not exist, so it is left out for now."
        )
    facts = replace(policy_facts(fleet, nodes), dra_version=version, daemon_namespaces=namespaces)

    installed = (*components.kubelet_plugins, *components.controllers)
    foreign = [obj for obj in installed if not obj.operand or obj.namespace != scope.namespace]
    operands = []
    for built in gpu_cluster_operands(spec, facts):
        operand = replace(built, depends_on=daemon_rbac_keys(scope.namespace)) if built.name == CONTROLLER else built
        if foreign and operand.name in (KUBELET_PLUGIN, CONTROLLER):
            operands.append(_block_for_other_install(operand, foreign[0], scope))
        else:
            operands.append(_require_admin_access(operand, scope))
    return operands, plan


def _block_for_other_install(operand: Operand, foreign: Manifest, scope: Scope) -> Operand:
    """Block the operand, because two kubelet plugins would compete for one socket."""
    # The other install's DeviceClasses are left out, so that they are not reported as further conflicts.
    objects = [obj for obj in operand.objects if not _is_managed_by_helm(scope.snapshot.get(obj.key))]
    message = f"{foreign.key} belongs to another install of the DRA driver."
    remediation = "Remove that install (helm uninstall), then run again. Running ComputeDomains are not affected."
    blocked_reason = Condition.stalled(Reason.OWNED_BY_OTHER, "", message, remediation)
    return replace(operand, objects=objects, blocked_reason=blocked_reason)


def _is_managed_by_helm(live: Manifest | None) -> bool:
    return live is not None and live.labels.get("app.kubernetes.io/managed-by") == "Helm" and not live.operand


def _require_admin_access(operand: Operand, scope: Scope) -> Operand:
    """Block the operand if the API server drops `adminAccess`, because its claim would then allocate every GPU."""
    templates = [obj for obj in operand.objects if obj["kind"] == CLAIM_TEMPLATE.name]
    if not operand.enabled or all(_keeps_admin_access(template, scope) for template in templates):
        return replace(operand, depends_on=[*operand.depends_on, *(template.key for template in templates)])
    objects = [obj for obj in operand.objects if obj not in templates]
    message = "the API server drops adminAccess from its claim, which would then take GPUs from jobs."
    blocked_reason = Condition.stalled(Reason.API_NOT_SERVED, "", message, "Enable the feature gate DRAAdminAccess.")
    return replace(operand, objects=objects, blocked_reason=blocked_reason)


def _keeps_admin_access(template: Manifest, scope: Scope) -> bool:
    """Return false only if the API server is seen to drop the field.

    A dry run needs the namespace's label, which is there by the time that the template would be created.
    """
    stored = scope.snapshot.get(template.key)
    if not stored and ADMIN_ACCESS_LABEL in scope.snapshot.labels_of(Key(NAMESPACE, "", scope.namespace)):
        # If the server refuses the template, the real apply reports that.
        with suppress(ApiError):
            stored = scope.snapshot.dry_run_apply(template)
    return not stored or any(dig(value, "adminAccess") for value in walk_values(stored["spec"]))
