"""Plans any list of operands: their accounts, their objects and rollouts, and the pruning of what is left over."""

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
from ..._k8s.objects import Manifest, Owner
from ..._k8s.views import Workload, manifest
from ..._operands.base.operand import Files, Operand
from .apply import anchored, ensure, mark_as_owned, unmark_as_owned
from .bindings import Identity
from .crds import ensure_crd
from .rolling_update import roll_out
from .service_accounts import Claim, decide
from .usage import Fate, Usage, User, once_unused, references

_RIGHTS = (ROLE, CLUSTER_ROLE, *BINDINGS)
_ALWAYS_THERE = ("", "system-node-critical", "system-cluster-critical")


def claims_of(operands: Sequence[Operand]) -> list[Claim]:
    return [
        Claim(operand.name, account, operand.enabled) for operand in operands for account in operand.service_accounts
    ]


def reconcile_operands(scope: Scope, operands: Sequence[Operand], coming: Mapping[str, Files]) -> Plan:
    """`coming` are the ConfigMaps that the same run writes, by name."""
    return _Convergence(scope, operands, coming).plan


class _Convergence:
    def __init__(self, scope: Scope, operands: Sequence[Operand], coming: Mapping[str, Files]) -> None:
        self.scope, self.coming = scope, coming
        self.plan = Plan()
        namespace = scope.snapshot.get(Key(NAMESPACE, "", scope.namespace)) or manifest(NAMESPACE, scope.namespace)
        self.owner = replace(scope.owner, namespace_owner=Owner.of(namespace))
        self.enabled = {operand.name: operand for operand in operands if operand.enabled}
        self.desired = {obj.key: obj for operand in self.enabled.values() for obj in operand.objects}
        scope.snapshot.prefetch(key for key in self.desired if self._is_served(key))
        decide_accounts = partial(decide, claims_of(operands), scope.by_name(SERVICE_ACCOUNT))
        # Verdicts do not depend on who uses an account, but which pods will roll depends on the verdicts.
        self.verdicts = decide_accounts(lambda _: [], scope.owner, scope.namespace).verdicts
        for operand in self.enabled.values():
            self.plan += self._obstacles(operand)
        blocked = {name for name, operand in self.enabled.items() if operand.blocked_reason}
        wanted = {*self.desired, *(key for operand in self.enabled.values() for key in operand.kept_workloads)}
        self.retired = [
            live.key
            for live in scope.workloads
            if scope.owner.owns(live) and live.key not in wanted and live.operand not in blocked
        ]
        free = {
            key: obj for key, obj in self.desired.items() if isinstance(obj, Workload) and key not in self.plan.held
        }
        self.usage = Usage(scope, self.retired, free)
        self.accounts = decide_accounts(self.usage.of, self.owner, scope.namespace)
        self.plan += self.accounts.plan
        for operand in self.enabled.values():
            self._deploy(operand)
        for live in scope.ours:
            if live.key not in self.desired and live.kind != SERVICE_ACCOUNT and not live.is_terminating:
                self.plan += self._prune(live)
        self._anchor_the_rest()

    def _anchor_the_rest(self) -> None:
        """Accounts and kept workloads are not applied, and those from release 0.1.0 or a takeover have no anchor."""
        written = {step.key for step in self.plan.steps + self.plan.deferred}
        for live in self.scope.ours:
            if not (live.namespace_owner or live.is_terminating or live.key in written):
                step = patch_step(live, anchored(live, self.owner), "owner changed")
                self.plan.steps.append(replace(step, is_bookkeeping=True))

    def _is_served(self, key: Key) -> bool:
        return key.kind not in OPERAND_KINDS or self.scope.snapshot.serves(self.scope.query(key.kind))

    def _identity(self, operand: Operand, obj: Manifest) -> Identity:
        account = operand.service_account_of(obj)
        return Identity(account, self.scope.namespace, self.verdicts[operand.name, account.name])

    def _obstacles(self, operand: Operand) -> Plan:
        """Holds the workloads that have to stay as they are."""
        plan = Plan.of(operand.blocked_reason.about(operand.name)) if operand.blocked_reason else Plan()
        for workload in (obj for obj in operand.objects if isinstance(obj, Workload)):
            missing = self._missing_parts(workload)
            plan.conditions += [condition.about(operand.name) for condition in missing]
            if missing or operand.blocked_reason or not self._identity(operand, workload).verdict.is_usable:
                plan.held.append(workload.key)
        return plan

    def _deploy(self, operand: Operand) -> None:
        for obj in operand.objects:
            identity = self._identity(operand, obj) if operand.service_accounts else None
            desired, key = mark_as_owned(obj, operand.name, self.owner), obj.key
            if key.kind == CRD:
                self.plan += ensure_crd(self.scope.snapshot, obj, f"part of {operand.name}")
            elif not self._is_served(key):
                self.plan += self._await_kind(desired)
            elif identity and key.kind in BINDINGS:
                self.plan += _trusting(identity, self._bind(operand, identity, desired))
            elif identity and isinstance(desired, Workload):
                self.plan += _trusting(identity, self._run(operand, identity, desired))
            else:
                self.plan += ensure(self.scope, desired)

    def _await_kind(self, desired: Manifest) -> Plan:
        key = desired.key
        crd = Key(CRD, "", key.kind.crd_name)
        if crd in self.desired:
            step = ensure(self.scope, desired).defer()
            unserved = Condition.settling(Reason.API_NOT_SERVED, desired.operand, f"waiting for {crd} to be served.")
            return Plan(deferred=step.deferred, conditions=[unserved])
        message = f"{key} needs {crd}, which the cluster lacks."
        return Plan.of(Condition.waiting(Reason.API_NOT_SERVED, desired.operand, message, "Install it."))

    def _bind(self, operand: Operand, identity: Identity, binding: Manifest) -> Plan:
        live = self.scope.snapshot.get(binding.key)
        bound = identity.bind(binding, live, partial(self._keeps_rights, operand.name))
        role = binding.get("roleRef")
        roles = [Key(KINDS[role["kind"]], binding.key.namespace, role["name"])] if role else []
        return ensure(self.scope, bound, (*roles, identity.key)) if bound else Plan()

    def _keeps_rights(self, operand: str, account: Key) -> bool:
        is_ours = self.accounts.lingering.get(account.name) == operand
        users = [user for user in self.usage.of(account) if is_ours or user.operand == operand]
        if users and all(user.fate == Fate.STOPPING for user in users):
            message = f"waiting for the last pods of {account} to stop."
            self.plan.conditions.append(Condition.settling(Reason.POD_TERMINATING, operand, message))
        return bool(users)

    def _run(self, operand: Operand, identity: Identity, workload: Workload) -> Plan:
        key = workload.key
        if key in self.plan.held:
            return Plan()
        desired = identity.run_as(workload, self.scope.snapshot.get(key))
        rights = (obj.key for obj in operand.objects if obj.kind in _RIGHTS)
        return roll_out(self.scope, desired, (*references(desired), *rights, *operand.depends_on))

    def _missing_parts(self, workload: Workload) -> list[Condition]:
        """Rolling out without these would trade working pods for ones that cannot start."""
        problems = []
        priority = Key(PRIORITY_CLASS, "", workload.pod_spec.get("priorityClassName", ""))
        if priority.name not in _ALWAYS_THERE and self.scope.snapshot.get(priority) is None:
            problems.append(_not_found(priority))
        for volume in workload.pod_spec.get("volumes", []):
            if source := volume.get("configMap"):
                key = Key(CONFIG_MAP, self.scope.namespace, source["name"])
                is_coming = key.name in self.coming
                config = {"data": self.coming[key.name]} if is_coming else self.scope.snapshot.get(key)
                # One that we make without data is filled by somebody else.
                config = self.desired[key] if "data" in self.desired.get(key, ()) else config
                if config is None:
                    problems.append(_not_found(key))
                    continue
                keys = {*config.get("data", {}), *config.get("binaryData", {})}
                absent = [item["key"] for item in source.get("items", []) if item["key"] not in keys]
                problems += [
                    Condition.waiting(Reason.NOT_FOUND, "", f"{key} has no key {name}.", "Add it.") for name in absent
                ]
        return problems

    def _prune(self, live: Manifest) -> Plan:
        key, operand = live.key, live.operand
        step = delete_step(
            live, f"{operand} no longer needs it" if operand in self.enabled else f"{operand} is disabled"
        )
        users: list[User] = []
        if key.kind in WORKLOADS:
            return Plan([step] if key in self.retired else [])
        if any(key in references(obj) for obj in self.desired.values() if isinstance(obj, Workload)):
            why = "handed over, because the spec still names it but no longer defines it"
            return Plan([patch_step(live, unmark_as_owned(live, self.scope.owner), why)])
        if key.kind in (CONFIG_MAP, RUNTIME_CLASS):
            users = self.usage.of(key)
        elif key.kind in _RIGHTS:
            accounts = [name for name, holder in self.accounts.lingering.items() if holder == operand]
            changing = {step.key for step in self.plan.steps if step.key.kind in WORKLOADS}
            users = self.usage.lagging(operand, {*changing, *self.plan.held, *self.retired})
            users += [
                one for name in accounts for one in self.usage.of(Key(SERVICE_ACCOUNT, self.scope.namespace, name))
            ]
        return once_unused(step, list(dict.fromkeys(users)))


def _trusting(identity: Identity, plan: Plan) -> Plan:
    """An account that changes between our read and our write is judged again before anything uses it."""
    if identity.verdict.is_usable:
        plan.steps = [replace(step, precondition=identity.key) if step.verb == "apply" else step for step in plan.steps]
    return plan


def _not_found(key: Key) -> Condition:
    return Condition.waiting(
        Reason.NOT_FOUND, "", f"{key} does not exist.", "Create it, or stop naming it in the spec."
    )
