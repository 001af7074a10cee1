"""This module plans a list of operands: it applies their objects, and prunes the ones that are no longer desired."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, delete_step, patch_step
from ..._fleet.scope import OPERAND_KINDS, Scope
from ..._k8s.kinds import (
    BINDINGS,
    CLUSTER_ROLE,
    CONFIG_MAP,
    CRD,
    KINDS,
    NAMESPACE,
    PRIORITY_CLASS,
    ROLE,
    RUNTIME_CLASS,
    SERVICE_ACCOUNT,
    WORKLOADS,
    Key,
)
from ..._k8s.objects import Manifest, Owner, files_of
from ..._k8s.views import Workload, manifest
from ..._operands.base.operand import Files, Operand
from .apply import apply_if_ours, mark_as_owned, unmark_as_owned, with_owner_references
from .crds import ensure_crd
from .rolling_update import update_workload
from .service_accounts import ResolvedServiceAccount, plan_service_accounts, service_accounts_of
from .usage import Consumer, ConsumerFinder, ConsumerState, delete_when_unused, referenced_keys

_RBAC_KINDS = (ROLE, CLUSTER_ROLE, *BINDINGS)
_BUILT_IN_PRIORITY_CLASSES = ("system-node-critical", "system-cluster-critical")


def reconcile_operands(scope: Scope, operands: Sequence[Operand], config_maps: Mapping[str, Files]) -> Plan:
    """Plan the operands. `config_maps` has the content of the ConfigMaps that the same run writes, by name."""
    return _OperandPlanner(scope, operands, config_maps).build_plan()


class _OperandPlanner:
    def __init__(self, scope: Scope, operands: Sequence[Operand], config_maps: Mapping[str, Files]) -> None:
        self.scope = scope
        self.config_maps = config_maps
        self.owner = _owner_with_namespace(scope)
        self.enabled = {operand.name: operand for operand in operands if operand.enabled}
        self.desired = {obj.key: obj for operand in self.enabled.values() for obj in operand.objects}
        scope.snapshot.prefetch(key for key in self.desired if self._is_served(key))

        # The ServiceAccounts are planned twice. The actions decide which workloads can be updated, and that decides
        # which old ServiceAccounts stay in use. The actions themselves do not depend on any consumer.
        plan_accounts = partial(plan_service_accounts, service_accounts_of(operands), scope.by_name(SERVICE_ACCOUNT))
        self.account_actions = plan_accounts(lambda _: [], scope.owner, scope.namespace).actions
        self.plan = self._hold_blocked_workloads()
        self.obsolete_workloads = self._find_obsolete_workloads()
        self.finder = ConsumerFinder(scope, self.obsolete_workloads, self._updatable_workloads())
        self.accounts = plan_accounts(self.finder.consumers_of, self.owner, scope.namespace)

    def build_plan(self) -> Plan:
        self.plan += self.accounts.plan
        for operand in self.enabled.values():
            for obj in operand.objects:
                self.plan += self._apply_object(operand, obj)
        for live in self.scope.owned_objects:
            if live.key not in self.desired and live.kind != SERVICE_ACCOUNT and not live.is_terminating:
                self.plan += self._prune(live)
        self.plan += self._add_namespace_owners()
        return self.plan

    def _is_served(self, key: Key) -> bool:
        return key.kind not in OPERAND_KINDS or self.scope.snapshot.serves(self.scope.query(key.kind))

    def _service_account_of(self, operand: Operand, obj: Manifest) -> ResolvedServiceAccount:
        account = operand.service_account_of(obj)
        return ResolvedServiceAccount(account, self.scope.namespace, self.account_actions[operand.name, account.name])

    def _hold_blocked_workloads(self) -> Plan:
        """Hold the workloads whose update would replace working pods with pods that cannot start."""
        plan = Plan()
        for operand in self.enabled.values():
            if operand.blocked_reason:
                plan.conditions.append(operand.blocked_reason.about(operand.name))
            for workload in (obj for obj in operand.objects if isinstance(obj, Workload)):
                missing = self._check_priority_class(workload) + self._check_config_maps(workload)
                plan.conditions += [condition.about(operand.name) for condition in missing]
                is_blocked = bool(missing or operand.blocked_reason)
                if is_blocked or not self._service_account_of(operand, workload).action.is_usable:
                    plan.held.append(workload.key)
        return plan

    def _check_priority_class(self, workload: Workload) -> list[Condition]:
        name = workload.pod_spec.priority_class_name
        if not name or name in _BUILT_IN_PRIORITY_CLASSES:
            return []
        key = Key(PRIORITY_CLASS, "", name)
        return [_not_found(key)] if self.scope.snapshot.get(key) is None else []

    def _check_config_maps(self, workload: Workload) -> list[Condition]:
        conditions = []
        for volume in workload.pod_spec.config_map_volumes.values():
            key = Key(CONFIG_MAP, self.scope.namespace, volume.name)
            files = self._files_after_run(key)
            if files is None:
                conditions.append(_not_found(key))
                continue
            for name in volume.required_keys:
                if name not in files:
                    conditions.append(Condition.waiting(Reason.NOT_FOUND, "", f"{key} has no key {name}.", "Add it."))
        return conditions

    def _files_after_run(self, key: Key) -> Files | None:
        """Return the content that a ConfigMap will have, or None if it will not exist."""
        if key.name in self.config_maps:
            files: Files | None = self.config_maps[key.name]
        else:
            live = self.scope.snapshot.get(key)
            files = None if live is None else files_of(live)
        desired = self.desired.get(key)
        # A ConfigMap that we create without data is filled by another controller.
        return files_of(desired) if desired and "data" in desired else files

    def _find_obsolete_workloads(self) -> list[Key]:
        blocked = {name for name, operand in self.enabled.items() if operand.blocked_reason}
        kept = {key for operand in self.enabled.values() for key in operand.kept_workloads}
        wanted = {*self.desired, *kept}
        return [
            live.key
            for live in self.scope.workloads
            if self.scope.owner.owns(live) and live.key not in wanted and live.operand not in blocked
        ]

    def _updatable_workloads(self) -> dict[Key, Workload]:
        return {
            key: obj for key, obj in self.desired.items() if isinstance(obj, Workload) and key not in self.plan.held
        }

    def _apply_object(self, operand: Operand, obj: Manifest) -> Plan:
        account = self._service_account_of(operand, obj) if operand.service_accounts else None
        desired = mark_as_owned(obj, operand.name, self.owner)
        if obj.kind == CRD:
            return ensure_crd(self.scope.snapshot, obj, f"part of {operand.name}")
        if not self._is_served(obj.key):
            return self._wait_for_crd(desired)
        if account and obj.kind in BINDINGS:
            return _with_precondition(account, self._apply_binding(operand, account, desired))
        if account and isinstance(desired, Workload):
            return _with_precondition(account, self._apply_workload(operand, account, desired))
        return apply_if_ours(self.scope, desired)

    def _wait_for_crd(self, desired: Manifest) -> Plan:
        crd = Key(CRD, "", desired.kind.crd_name)
        if crd in self.desired:
            deferred = apply_if_ours(self.scope, desired).all_steps
            unserved = Condition.settling(Reason.API_NOT_SERVED, desired.operand, f"waiting for {crd} to be served.")
            return Plan(deferred=deferred, conditions=[unserved])
        message = f"{desired.key} needs {crd}, which the cluster lacks."
        return Plan.of(Condition.waiting(Reason.API_NOT_SERVED, desired.operand, message, "Install it."))

    def _apply_binding(self, operand: Operand, account: ResolvedServiceAccount, binding: Manifest) -> Plan:
        live = self.scope.snapshot.get(binding.key)
        desired = account.add_to_binding(binding, live, partial(self._check_subject_in_use, operand.name))
        if desired is None:
            return Plan()
        role = binding.get("roleRef")
        roles = [Key(KINDS[role["kind"]], binding.namespace, role["name"])] if role else []
        return apply_if_ours(self.scope, desired, (*roles, account.key))

    def _check_subject_in_use(self, operand: str, account: Key) -> bool:
        """Return whether a previous ServiceAccount still needs the operand's permissions.

        If only terminating pods do, add a condition that makes the run wait for them.
        """
        is_ours = self.accounts.obsolete_in_use.get(account.name) == operand
        consumers = [
            consumer for consumer in self.finder.consumers_of(account) if is_ours or consumer.operand == operand
        ]
        if consumers and all(consumer.state == ConsumerState.STOPPING for consumer in consumers):
            message = f"waiting for the last pods of {account} to stop."
            self.plan.conditions.append(Condition.settling(Reason.POD_TERMINATING, operand, message))
        return bool(consumers)

    def _apply_workload(self, operand: Operand, account: ResolvedServiceAccount, workload: Workload) -> Plan:
        if workload.key in self.plan.held:
            return Plan()
        desired = account.assign_to_workload(workload, self.scope.snapshot.get(workload.key))
        rbac = [obj.key for obj in operand.objects if obj.kind in _RBAC_KINDS]
        return update_workload(self.scope, desired, (*referenced_keys(desired), *rbac, *operand.depends_on))

    def _prune(self, live: Manifest) -> Plan:
        key, operand = live.key, live.operand
        why = f"{operand} no longer needs it" if operand in self.enabled else f"{operand} is disabled"
        deletion = delete_step(live, why)
        if key.kind in WORKLOADS:
            return Plan([deletion] if key in self.obsolete_workloads else [])
        if any(key in referenced_keys(obj) for obj in self.desired.values() if isinstance(obj, Workload)):
            why = "handed over, because the spec still names it but no longer defines it"
            return Plan([patch_step(live, unmark_as_owned(live, self.scope.owner), why)])
        consumers: list[Consumer] = []
        if key.kind in (CONFIG_MAP, RUNTIME_CLASS):
            consumers = self.finder.consumers_of(key)
        elif key.kind in _RBAC_KINDS:
            consumers = self._consumers_of_old_rbac(operand)
        return delete_when_unused(deletion, list(dict.fromkeys(consumers)))

    def _consumers_of_old_rbac(self, operand: str) -> list[Consumer]:
        """Return what still runs with an earlier spec of the operand, or as one of its obsolete ServiceAccounts."""
        changing = {step.key for step in self.plan.steps if step.key.kind in WORKLOADS}
        consumers = self.finder.outdated_consumers(operand, {*changing, *self.plan.held, *self.obsolete_workloads})
        for name, account_operand in self.accounts.obsolete_in_use.items():
            if account_operand == operand:
                consumers += self.finder.consumers_of(Key(SERVICE_ACCOUNT, self.scope.namespace, name))
        return consumers

    def _add_namespace_owners(self) -> Plan:
        """Add `namespace_owner` to our objects that lack it and that no other step writes.

        ServiceAccounts and kept workloads are never applied, so they lack it after a takeover or release 0.1.0.
        """
        written = {step.key for step in self.plan.all_steps}
        plan = Plan()
        for live in self.scope.owned_objects:
            if not (live.namespace_owner or live.is_terminating or live.key in written):
                step = patch_step(live, with_owner_references(live, self.owner), "owner changed")
                plan.steps.append(replace(step, is_bookkeeping=True))
        return plan


def _owner_with_namespace(scope: Scope) -> Owner:
    namespace = scope.snapshot.get(Key(NAMESPACE, "", scope.namespace)) or manifest(NAMESPACE, scope.namespace)
    return replace(scope.owner, namespace_owner=Owner.of(namespace))


def _with_precondition(account: ResolvedServiceAccount, plan: Plan) -> Plan:
    """Make the plan's applies depend on the ServiceAccount being unchanged since its ownership was checked."""
    if account.action.is_usable:
        plan.steps = [replace(step, precondition=account.key) if step.verb == "apply" else step for step in plan.steps]
    return plan


def _not_found(key: Key) -> Condition:
    remediation = "Create it, or stop naming it in the spec."
    return Condition.waiting(Reason.NOT_FOUND, "", f"{key} does not exist.", remediation)
