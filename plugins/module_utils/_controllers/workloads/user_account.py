"""This module plans the ServiceAccount of a user's own workload, by the same rules as those of the operands."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ..._engine.conditions import Condition, Reason, RefusedError
from ..._engine.plan import Failures, Plan
from ..._fleet.scope import Scope
from ..._k8s.kinds import SERVICE_ACCOUNT, Key
from ..._k8s.objects import Owner
from ..._k8s.snapshot import Snapshot
from ..._operands.base.operand import WantedServiceAccount
from .service_accounts import USER_WORKLOAD_PREFIX, OperandServiceAccount, plan_service_accounts
from .usage import ConsumerFinder

# No object has this UID as its controller.
_NO_OWNER = Owner("", "", "", "no owner")


@dataclass(frozen=True)
class ServiceAccountRequest:
    account: WantedServiceAccount
    namespace: str
    owner: Key | None
    component: str
    present: bool


def plan_user_service_account(
    request: ServiceAccountRequest, snapshot: Snapshot, now: datetime, _failures: Failures
) -> Plan:
    owner = _read_owner(request, snapshot)
    scope = Scope(snapshot, owner, request.namespace, now, managed_kinds=(SERVICE_ACCOUNT,))
    wanted = OperandServiceAccount(USER_WORKLOAD_PREFIX + request.component, request.account, request.present)
    live_accounts = scope.by_name(SERVICE_ACCOUNT)
    plan = plan_service_accounts(
        [wanted], live_accounts, ConsumerFinder(scope).consumers_of, owner, scope.namespace
    ).plan
    if not request.present:
        # The removal is unfinished for as long as anything uses the ServiceAccount.
        plan.conditions += [Condition.waiting(Reason.IN_USE, "", warning) for warning in plan.warnings]
        plan.warnings = []
    return plan


def _read_owner(request: ServiceAccountRequest, snapshot: Snapshot) -> Owner:
    """Return the owner. Raise RefusedError if we are to manage a ServiceAccount for one that is missing."""
    if request.owner is None:
        return _NO_OWNER
    live = snapshot.get(request.owner)
    if request.present and request.account.create and (not live or live.is_terminating):
        state = "is being deleted" if live else "does not exist"
        raise RefusedError.because(Reason.NOT_FOUND, "", f"The owner, {request.owner}, {state}.", "Create it first.")
    return Owner.of(live) if live else _NO_OWNER
