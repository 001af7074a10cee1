"""This module decides who owns each operand's ServiceAccount, and puts it into the operand's bindings and pods.

A ServiceAccount is ours when it has both the operand's label and the owner's controller reference.
docs/values.md#serviceaccounts has the table of all cases.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ..._common.data import Json, checksum, dig, merged
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, create_step, delete_step, patch_step
from ..._k8s.kinds import SCC, SERVICE_ACCOUNT, Key
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest, Owner
from ..._k8s.pod_spec import ContainerSpec
from ..._k8s.views import Workload, manifest
from ..._operands.base.operand import Operand, WantedServiceAccount
from .apply import awaits_deletion, describe_owner, is_orphan_of, mark_as_owned, unmark_as_owned, waiting_for_deletion
from .usage import Consumer, delete_when_unused

# This annotation lists the annotations that we set on a ServiceAccount, so that we never remove anyone else's.
_OUR_ANNOTATIONS = PREFIX + "annotations"
# This annotation lists the ServiceAccounts that we added to a binding, for the same reason.
_OUR_SUBJECTS = PREFIX + "subjects"
_CHECKSUM_VARIABLE = "GPUFLEET_IDENTITY_CHECKSUM"
# The operand label of a user's workload starts with this, so that it never equals the name of a real operand.
USER_WORKLOAD_PREFIX = "user."


class OperandServiceAccount(NamedTuple):
    """This is a ServiceAccount that an operand asks for."""

    operand: str
    account: WantedServiceAccount
    enabled: bool = True


class AccountAction(Enum):
    CREATE = auto()
    KEEP = auto()
    # The ServiceAccount has our label but lost its owner reference, and gets it back.
    ADOPT = auto()
    # The ServiceAccount belongs to someone else, and is used without being written.
    USE = auto()
    # The ServiceAccount was ours, and is handed over to the user.
    RELEASE = auto()
    WAIT = auto()
    REFUSE = auto()

    @property
    def is_ours(self) -> bool:
        return self in (AccountAction.CREATE, AccountAction.KEEP, AccountAction.ADOPT)

    @property
    def is_usable(self) -> bool:
        return self not in (AccountAction.WAIT, AccountAction.REFUSE)


class ServiceAccountPlan(NamedTuple):
    plan: Plan
    # This maps an enabled operand and the name of its ServiceAccount to the action.
    actions: dict[tuple[str, str], AccountAction]
    # This maps each of our ServiceAccounts that is no longer wanted, but is still in use, to its operand.
    obsolete_in_use: dict[str, str]


def service_accounts_of(operands: Sequence[Operand]) -> list[OperandServiceAccount]:
    return [
        OperandServiceAccount(operand.name, account, operand.enabled)
        for operand in operands
        for account in operand.service_accounts
    ]


def plan_service_accounts(
    requests: Sequence[OperandServiceAccount],
    live_accounts: Mapping[str, Manifest],
    consumers_of: Callable[[Key], Sequence[Consumer]],
    owner: Owner,
    namespace: str,
) -> ServiceAccountPlan:
    """Plan the requested ServiceAccounts, and the deletion of ours that are no longer requested."""
    plan = Plan()
    actions = {}
    # Each request sees the ServiceAccounts as the requests before it leave them.
    accounts = dict(live_accounts)
    for request in sorted(requests, key=_precedence):
        name = request.account.name
        live = accounts.get(name)
        action = _choose_action(request, live, owner)
        if request.enabled:
            actions[request.operand, name] = action
        if request.enabled or action is AccountAction.RELEASE:
            action_plan = _plan_action(action, request, live, owner, Key(SERVICE_ACCOUNT, namespace, name))
            accounts |= {step.key.name: step.after for step in action_plan.steps if step.after}
            plan += action_plan

    wanted_names = {name for (_, name), action in actions.items() if action.is_usable}
    wanted_names |= {request.account.name for request in requests if not request.account.create}
    operands = {request.operand for request in requests}
    obsolete_in_use = {}
    for name, account in accounts.items():
        is_ours = owner.controls(account) and account.operand in operands
        if is_ours and name not in wanted_names and not account.is_terminating:
            consumers = consumers_of(account.key)
            if consumers:
                obsolete_in_use[name] = account.operand
            deletion = delete_step(account, f"{_display_name(account.operand)} no longer uses it")
            plan += delete_when_unused(deletion, consumers)
    return ServiceAccountPlan(plan, actions, obsolete_in_use)


def _precedence(request: OperandServiceAccount) -> tuple[bool, bool]:
    """Sort creators first. If two operands want to create the same name, the one whose default it is wins."""
    account = request.account
    return not account.create, account.name != account.default_name


def _display_name(operand: str) -> str:
    return operand.removeprefix(USER_WORKLOAD_PREFIX)


def _choose_action(request: OperandServiceAccount, live: Manifest | None, owner: Owner) -> AccountAction:
    account = request.account
    if live is None:
        return AccountAction.CREATE if account.create else AccountAction.WAIT
    if awaits_deletion(live, owner):
        return AccountAction.WAIT
    if owner.controls(live) and live.operand == request.operand:
        return AccountAction.KEEP if account.create else AccountAction.RELEASE
    if not account.create:
        return AccountAction.USE
    if account.name == account.default_name and not live.owners:
        return AccountAction.ADOPT if is_orphan_of(live, request.operand) else AccountAction.USE
    return AccountAction.REFUSE


def _plan_action(
    action: AccountAction, request: OperandServiceAccount, live: Manifest | None, owner: Owner, key: Key
) -> Plan:
    operand, account = _display_name(request.operand), request.account
    plan = Plan()
    if account.annotations and request.enabled and action.is_usable and not action.is_ours:
        plan.warnings.append(f"{account.option}annotations has no effect: we do not manage {key}.")
    if action is AccountAction.CREATE:
        new = mark_as_owned(manifest(SERVICE_ACCOUNT, key.name, key.namespace), request.operand, owner)
        plan.steps.append(create_step(_with_annotations(new, account), f"part of {operand}"))
    elif live is None:
        remediation = f"Create it, or set {account.option}create to true."
        plan.conditions.append(Condition.waiting(Reason.NOT_FOUND, operand, f"{key} does not exist.", remediation))
    elif action is AccountAction.WAIT:
        plan.conditions.append(waiting_for_deletion(key, operand))
    elif action is AccountAction.REFUSE:
        plan.conditions.append(_owned_by_other(request, live, owner, key))
    elif action is AccountAction.RELEASE:
        handed_over = unmark_as_owned(live, owner).with_metadata(annotations={_OUR_ANNOTATIONS: None})
        plan.steps.append(patch_step(live, handed_over, f"handed over, because {account.option}create is false"))
    elif action is AccountAction.ADOPT:
        adopted = _with_annotations(mark_as_owned(live, request.operand, owner), account)
        plan.steps.append(patch_step(live, adopted, "it lost its owner reference"))
    elif action is AccountAction.KEEP:
        annotated = _with_annotations(live, account)
        if annotated != live.with_metadata():
            plan.steps.append(patch_step(live, annotated, "annotations changed"))
    return plan


def _with_annotations(live: Manifest, account: WantedServiceAccount) -> Manifest:
    """Return the ServiceAccount with the wanted annotations in place of the ones that we set before."""
    removals = dict.fromkeys(live.annotations.get(_OUR_ANNOTATIONS, "").split(","))
    record = {_OUR_ANNOTATIONS: ",".join(sorted(account.annotations)) or None}
    return live.with_metadata(annotations={**removals, **account.annotations, **record})


def _owned_by_other(request: OperandServiceAccount, live: Manifest, owner: Owner, key: Key) -> Condition:
    other_owner = _display_name(live.operand) if owner.owns(live) else describe_owner(live)
    message = f"{key} belongs to {other_owner}, so nothing was bound to it."
    option = request.account.option
    if request.account.is_fixed:
        remediation = "NVIDIA's images need that name, so remove the ServiceAccount or its owner reference."
    else:
        remediation = f"To use it as it is, set {option}create to false; or choose another {option}name."
    return Condition.failed(Reason.OWNED_BY_OTHER, _display_name(request.operand), message, remediation)


@dataclass(frozen=True)
class ResolvedServiceAccount:
    """This is a wanted ServiceAccount together with the action that was chosen for it."""

    account: WantedServiceAccount
    namespace: str
    action: AccountAction

    @property
    def key(self) -> Key:
        return Key(SERVICE_ACCOUNT, self.namespace, self.account.name)

    def add_to_binding(
        self, binding: Manifest, live: Manifest | None, is_in_use: Callable[[Key], bool]
    ) -> Manifest | None:
        """Return the binding with its subjects, or None if it does not exist and would have none.

        The subjects are this ServiceAccount, our previous ones that are still in use, and any that others added.
        """
        if binding.get("kind") == SCC.name:
            field, subject_for = "users", self._scc_user
        else:
            field, subject_for = "subjects", self._rbac_subject
        live_subjects: list[Json | str] = dig(live, field) or []
        annotations = live.annotations if live else {}
        recorded_names = annotations.get(_OUR_SUBJECTS, self.account.default_name).split(",")
        previous_names = [name for name in recorded_names if subject_for(name) in live_subjects]
        foreign_subjects = [subject for subject in live_subjects if subject not in map(subject_for, previous_names)]

        wanted_names = [self.account.name] if self.action.is_usable else []
        our_names = [name for name in previous_names if name in wanted_names or is_in_use(self.key._replace(name=name))]
        our_names += [name for name in wanted_names if subject_for(name) not in live_subjects]
        if live is None and not our_names:
            return None

        subjects = foreign_subjects + [subject_for(name) for name in our_names]
        # Existing subjects keep their order, so that an unchanged binding is not written.
        kept = [subject for subject in live_subjects if subject in subjects]
        added = [subject for subject in subjects if subject not in live_subjects]
        return merged(binding, {field: kept + added}).with_metadata(annotations={_OUR_SUBJECTS: ",".join(our_names)})

    def assign_to_workload(self, workload: Workload, live: Manifest | None) -> Manifest:
        """Return the workload with its pods running as this ServiceAccount."""
        main, *sidecars = workload.pod_spec.containers
        # Cloud identity is injected when a pod is created, so a change of the annotations has to restart the pods.
        if value := self._annotations_checksum(live):
            main = ContainerSpec(main, env=[*main.env, {"name": _CHECKSUM_VARIABLE, "value": value}])
        pod_spec = {"serviceAccountName": self.account.name, "containers": [main, *sidecars]}
        return merged(workload, {"spec": {"template": {"spec": pod_spec}}})

    def _annotations_checksum(self, live: Manifest | None) -> str:
        if self.action.is_ours:
            return checksum(dict(self.account.annotations)) if self.account.annotations else ""
        # A ServiceAccount that was handed over keeps its annotations, so its pods have no reason to restart.
        if live and live.pod_spec.service_account_name == self.account.name:
            for container in live.pod_spec.containers:
                if value := container.env_values.get(_CHECKSUM_VARIABLE):
                    return value
        return ""

    def _scc_user(self, name: str) -> Json | str:
        return f"system:serviceaccount:{self.namespace}:{name}"

    def _rbac_subject(self, name: str) -> Json | str:
        return {"kind": SERVICE_ACCOUNT.name, "name": name, "namespace": self.namespace}
