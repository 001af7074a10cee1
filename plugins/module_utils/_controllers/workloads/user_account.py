"""Plans the account of a user's own workload, by the rules that the operands' accounts follow."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from ..._engine.conditions import Condition, Reason, RefusedError
from ..._engine.plan import Plan
from ..._fleet.scope import Scope
from ..._k8s.kinds import SERVICE_ACCOUNT, Key
from ..._k8s.objects import Owner
from ..._k8s.snapshot import Snapshot
from ..._operands.base.operand import WantedServiceAccount
from .service_accounts import USERS_OWN, Claim, decide
from .usage import Usage

_NOBODY = Owner("", "", "", "no owner")


@dataclass(frozen=True)
class AccountRequest:
    account: WantedServiceAccount
    namespace: str
    owner: Key | None
    component: str
    present: bool


def plan_account(request: AccountRequest, snapshot: Snapshot, now: datetime, *_: object) -> Plan:
    live_owner = snapshot.get(request.owner) if request.owner else None
    if request.owner and request.present and request.account.create and (not live_owner or live_owner.is_terminating):
        state = "is being deleted" if live_owner else "does not exist"
        raise RefusedError.because(Reason.NOT_FOUND, "", f"The owner, {request.owner}, {state}.", "Create it first.")
    owner = Owner.of(live_owner) if live_owner else _NOBODY
    scope = Scope(snapshot, owner, request.namespace, now, manages=(SERVICE_ACCOUNT,))
    claim = Claim(USERS_OWN + request.component, request.account, request.present)
    plan = decide([claim], scope.by_name(SERVICE_ACCOUNT), Usage(scope).of, owner, request.namespace).plan
    if not request.present:
        # Whatever still uses the account keeps the job unfinished.
        plan.conditions += [Condition.waiting(Reason.IN_USE, "", warning) for warning in plan.warnings]
        plan.warnings = []
    return plan
