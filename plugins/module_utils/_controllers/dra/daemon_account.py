"""This module plans the ServiceAccount and RBAC of the ComputeDomain daemons, which last as long as one can need them.

A namespace has the ServiceAccount while a controller there could start a daemon, or a daemon is left there. Its owner
references say the same to the garbage collector, which removes it even if we never run again.
"""

from __future__ import annotations

from collections.abc import Collection

from ..._common.data import Json, dig
from ..._common.text import pluralize, truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, Step, delete_step, patch_step
from ..._k8s.kinds import CLUSTER_ROLE, CLUSTER_ROLE_BINDING, SERVICE_ACCOUNT, Key
from ..._k8s.objects import Manifest, Owner
from ..._k8s.views import DaemonSet, manifest
from ..._operands.dra.daemon import DAEMON, DAEMON_LABELS, DAEMON_SERVICE_ACCOUNT, daemon_role
from ..workloads.apply import apply, describe_owner
from .components import DAEMON_BINDING, DomainComponents, is_namespace_active
from .helm import KEEP_ANNOTATION, protect_from_helm_uninstall

_DAEMON_ROLE = Key(CLUSTER_ROLE, "", DAEMON)
_WHY_NEEDED = "the daemons of ComputeDomains need it"


def daemon_rbac_keys(namespace: str) -> tuple[Key, ...]:
    return Key(SERVICE_ACCOUNT, namespace, DAEMON_SERVICE_ACCOUNT), _DAEMON_ROLE, DAEMON_BINDING


def plan_daemon_rbac(components: DomainComponents) -> Plan:
    """Plan the ServiceAccounts, the ClusterRole and its binding. The plan's `remaining` lists the ones that stay."""
    namespaces = {obj.namespace for obj in (*components.controllers, *components.daemons)}
    if components.gpu_cluster and not components.gpu_cluster.is_being_deleted:
        namespaces.add(components.gpu_cluster.scope.namespace)
    in_use = [
        account
        for namespace, account in components.service_accounts.items()
        if namespace in namespaces and not _has_foreign_controller(components, account)
    ]
    is_chart_installed = any(not controller.operand for controller in components.controllers)
    plan, protected = protect_from_helm_uninstall(components.snapshot, in_use, is_chart_installed=is_chart_installed)
    plan.warnings += components.warnings
    for namespace in sorted(namespaces):
        plan += _ensure_service_account(components, namespace, protected)
    for namespace, account in components.service_accounts.items():
        if namespace not in namespaces:
            plan += _delete_if_ours(account)
    plan += _plan_role_and_binding(components, namespaces)
    return plan


def preview_new_owner(components: DomainComponents) -> list[Step]:
    """Return the step that check mode shows for a new domain, whose DaemonSet will own the ServiceAccount too."""
    if components.gpu_cluster is None:
        return []
    live = components.service_accounts.get(components.gpu_cluster.scope.namespace)
    return [patch_step(live, live, "the new domain's DaemonSet becomes an owner")] if live else []


def _has_foreign_controller(components: DomainComponents, live: Manifest) -> bool:
    """Return whether another controller owns the object, and would revert whatever we write."""
    is_ours = components.gpu_cluster is not None and components.gpu_cluster.scope.owner.controls(live)
    return bool(live.controller) and not is_ours


def _ensure_service_account(components: DomainComponents, namespace: str, protected: Collection[Key]) -> Plan:
    key = Key(SERVICE_ACCOUNT, namespace, DAEMON_SERVICE_ACCOUNT)
    live = components.service_accounts.get(namespace)
    owners = _owner_references(components, namespace)
    plan = Plan(remaining=[(key, _why_account_remains(components, namespace))])
    if live is None:
        if not (components.gpu_cluster_in(namespace) or is_namespace_active(components.snapshot, namespace)):
            return Plan()
        new = manifest(SERVICE_ACCOUNT, key.name, namespace, labels=DAEMON_LABELS).with_metadata(ownerReferences=owners)
        # RBAC can limit an apply to one name, which it cannot do for a create.
        plan += apply(components.snapshot, new, _WHY_NEEDED)
    elif live.is_terminating:
        message = "it is being deleted, and will be created again once its finalizers are removed."
        plan += Plan(held=[key], conditions=[Condition.waiting(Reason.TERMINATING, key, message)])
    elif _has_foreign_controller(components, live):
        plan.warnings.append(
            f"{key} belongs to {describe_owner(live)} and will be deleted with it, even while daemons run."
        )
    else:
        plan += _update_service_account(live, owners, is_protected=key in protected)
    return plan


def _update_service_account(live: Manifest, owners: list[Json], *, is_protected: bool) -> Plan:
    metadata: Json = {"labels": DAEMON_LABELS, "annotations": KEEP_ANNOTATION if is_protected else {}}
    why = "Helm must keep it"
    if live.controller or {owner["uid"] for owner in owners} != {owner.uid for owner in live.owners}:
        metadata["ownerReferences"] = owners
        why = f"it now has {pluralize(len(owners), 'owner')}"
    if not live.operand:
        why = f"taken over, since {_WHY_NEEDED}"
    after = live.with_metadata(**metadata)
    return Plan([patch_step(live, after, why)] if after != live.with_metadata() else [])


def _owner_references(components: DomainComponents, namespace: str) -> list[Json]:
    """Return the owners that the namespace's ServiceAccount should have.

    It has none next to someone else's controller, because no object's deletion would prove that the controller has not
    started another daemon.
    """
    controllers = components.controllers_in(namespace)
    gpu_cluster = components.gpu_cluster_in(namespace)
    if not all(gpu_cluster and controller.operand and controller.owners for controller in controllers):
        return []
    owners = []
    if gpu_cluster and (controllers or not gpu_cluster.is_being_deleted):
        owners.append(gpu_cluster.scope.owner)
    owners += [Owner.of(daemon) for daemon in components.daemons_in(namespace)]
    return [owner.plain_reference for owner in owners]


def _why_account_remains(components: DomainComponents, namespace: str) -> str:
    if controllers := components.controllers_in(namespace):
        return f"{controllers[0].key} can still start daemons."
    daemons = components.daemons_in(namespace)
    if not daemons:
        return f"{_WHY_NEEDED}."
    daemon_sets = [daemon for daemon in daemons if isinstance(daemon, DaemonSet)]
    names = [str(daemon.key) for daemon in daemon_sets or daemons]
    return f"it is used by {truncate_list(names, 2)}. Kubernetes removes it with the last daemon."


def _plan_role_and_binding(components: DomainComponents, namespaces: Collection[str]) -> Plan:
    snapshot, plan = components.snapshot, Plan()
    live_binding, live_role = snapshot.get(DAEMON_BINDING), snapshot.get(_DAEMON_ROLE)
    if not namespaces:
        for live in (live_binding, live_role):
            if live:
                plan += _delete_if_ours(live)
        return plan

    why = f"daemons in {truncate_list(sorted(namespaces))} need it. The first run after they are gone removes it."
    binding = _build_binding(namespaces, live_binding)
    for desired, live, depends_on in ((daemon_role(), live_role, ()), (binding, live_binding, (_DAEMON_ROLE,))):
        if live and _has_foreign_controller(components, live):
            continue
        if live and live.controller:
            # The GPU Operator makes the GPUCluster its owner, but the daemons may outlive the GPUCluster.
            plan.steps.append(patch_step(live, live.with_metadata(ownerReferences=None), _WHY_NEEDED))
        else:
            plan += apply(snapshot, desired, _WHY_NEEDED, depends_on)
        plan.remaining.append((desired.key, why))
    return plan


def _build_binding(namespaces: Collection[str], live: Manifest | None) -> Manifest:
    subjects = [
        {"kind": SERVICE_ACCOUNT.name, "name": DAEMON_SERVICE_ACCOUNT, "namespace": namespace}
        for namespace in sorted(namespaces)
    ]
    subjects += [subject for subject in dig(live, "subjects") or [] if subject["name"] != DAEMON_SERVICE_ACCOUNT]
    role = {"apiGroup": CLUSTER_ROLE.group, "kind": CLUSTER_ROLE.name, "name": DAEMON}
    return manifest(CLUSTER_ROLE_BINDING, DAEMON, labels=DAEMON_LABELS, roleRef=role, subjects=subjects)


def _delete_if_ours(live: Manifest) -> Plan:
    if live.operand != DAEMON or live.is_terminating:
        return Plan()
    deletion = delete_step(live, "no daemon can need it any more")
    return Plan([deletion], remaining=[(live.key, "it has not been deleted yet.")])
