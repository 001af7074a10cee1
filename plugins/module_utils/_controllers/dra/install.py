"""The operands of a GPUCluster as this cluster can run them, and the daemons' identity beside them."""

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
from ..._operands.dra.controller import CONTROLLER, additional_namespaces
from ..._operands.dra.kubelet_plugin import KUBELET_PLUGIN
from ..._operands.gpu_cluster import gpu_cluster_operands
from ..common.namespace import ADMIN_ACCESS
from .daemon_account import identity_in, plan_identity
from .survey import Survey, is_open


def build_dra_operands(fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
    scope, spec = fleet.scope, fleet.policy.dra
    snapshot, version = scope.snapshot, dra_version(scope.snapshot)
    if not (version and spec):
        raise RefusedError.because(
            Reason.API_NOT_SERVED,
            "",
            f"This cluster has no Dynamic Resource Allocation: it serves none of {', '.join(DRA_VERSIONS)}.",
            "Kubernetes 1.34 has it by default, and 1.32 and 1.33 once it is switched on. Without it, use a "
            "ClusterPolicy.",
        )
    survey = Survey.take(snapshot, fleet.policy)
    plan = replace(plan_identity(survey), remaining=[])
    named = set(additional_namespaces(spec)) - {scope.namespace}
    holding = {daemon_set.namespace for daemon_set in survey.daemon_sets} - {scope.namespace}
    # The controller would never start if it could not read one of them.
    others = sorted(name for name in named | holding if is_open(snapshot, name))
    if missing := sorted(named.difference(others)):
        plan.warnings.append(
            f"The additional namespace {truncate_list(missing)} does not exist, so it is left out for now."
        )
    facts = replace(policy_facts(fleet, nodes), dra_version=version, daemon_namespaces=others)
    rivals = [
        one for one in (*survey.plugins, *survey.controllers) if not one.operand or one.namespace != scope.namespace
    ]
    operands = []
    for operand in gpu_cluster_operands(spec, facts):
        fit = replace(operand, depends_on=identity_in(scope.namespace)) if operand.name == CONTROLLER else operand
        is_rivalled = rivals and operand.name in (KUBELET_PLUGIN, CONTROLLER)
        operands.append(_behind(rivals[0], fit, scope) if is_rivalled else _with_safe_claims(fit, scope))
    return operands, plan


def _behind(rival: Manifest, operand: Operand, scope: Scope) -> Operand:
    """Two plugins would fight over one socket. The rival's DeviceClasses are no fault while it is there."""
    free = [obj for obj in operand.objects if not _is_helms(scope.snapshot.get(obj.key))]
    advice = "Uninstall that (helm uninstall), which running ComputeDomains outlive, and run again."
    return replace(
        operand,
        objects=free,
        blocked_reason=Condition.stalled(
            Reason.OWNED_BY_OTHER, "", f"{rival.key} is of another install of the DRA driver.", advice
        ),
    )


def _is_helms(live: Manifest | None) -> bool:
    return live is not None and live.labels.get("app.kubernetes.io/managed-by") == "Helm" and not live.operand


def _with_safe_claims(operand: Operand, scope: Scope) -> Operand:
    """A server without admin access drops that field, and the exporter's claim would then take every GPU."""
    templates = [obj for obj in operand.objects if obj["kind"] == CLAIM_TEMPLATE.name]
    if not operand.enabled or all(_keeps_admin_access(one, scope) for one in templates):
        return replace(operand, depends_on=[*operand.depends_on, *(obj.key for obj in templates)])
    return replace(
        operand,
        objects=[obj for obj in operand.objects if obj not in templates],
        blocked_reason=Condition.stalled(
            Reason.API_NOT_SERVED,
            "",
            "the API server drops adminAccess from its claim, which would then take GPUs from jobs.",
            "Switch on the feature gate DRAAdminAccess.",
        ),
    )


def _keeps_admin_access(template: Manifest, scope: Scope) -> bool:
    """True while that cannot be told. The pass that would create the template can."""
    stored = scope.snapshot.get(template.key)
    if not stored and ADMIN_ACCESS in scope.snapshot.labels_of(Key(NAMESPACE, "", scope.namespace)):
        # The write itself reports a refusal.
        with suppress(ApiError):
            stored = scope.snapshot.dry_run_apply(template)
    return not stored or any(dig(part, "adminAccess") for part in walk_values(stored["spec"]))
