"""Who owns a ServiceAccount: one decision, for every operand and every transition.

An account is ours when it has both the operand's label and the owner's controller reference.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, create_step, delete_step, patch_step
from ..._k8s.kinds import SERVICE_ACCOUNT, Key
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest, Owner
from ..._k8s.views import manifest
from ..._operands.base.operand import WantedServiceAccount
from .apply import describe_owner, is_going, is_orphan_of, mark_as_owned, unmark_as_owned
from .usage import User, once_unused

# The keys of the annotations that we set, which tells them from those that others added.
_OUR_ANNOTATIONS = PREFIX + "annotations"
# Starts the label on the account of a user's workload, which keeps it apart from the operands' under any owner.
USERS_OWN = "user."


class Claim(NamedTuple):
    operand: str
    account: WantedServiceAccount
    enabled: bool = True


class Verdict(Enum):
    CREATE = auto()
    KEEP = auto()
    ADOPT = auto()
    USE = auto()
    RELEASE = auto()
    AWAIT = auto()
    REFUSE = auto()

    @property
    def is_ours(self) -> bool:
        return self in (Verdict.CREATE, Verdict.KEEP, Verdict.ADOPT)

    @property
    def is_usable(self) -> bool:
        return self not in (Verdict.AWAIT, Verdict.REFUSE)


class Decision(NamedTuple):
    plan: Plan
    # By operand and account name, for the claims that are enabled.
    verdicts: dict[tuple[str, str], Verdict]
    # Accounts of ours that are no longer wanted but still used, with their operand.
    lingering: dict[str, str]


def title_of(operand: str) -> str:
    return operand.removeprefix(USERS_OWN)


def judge(claim: Claim, live: Manifest | None, owner: Owner) -> Verdict:
    account = claim.account
    if live is None:
        return Verdict.CREATE if account.create else Verdict.AWAIT
    if is_going(live, owner):
        return Verdict.AWAIT
    if owner.controls(live) and live.operand == claim.operand:
        return Verdict.KEEP if account.create else Verdict.RELEASE
    if not account.create:
        return Verdict.USE
    if account.name == account.default_name and not live.owners:
        return Verdict.ADOPT if is_orphan_of(live, claim.operand) else Verdict.USE
    return Verdict.REFUSE


def decide(
    claims: Sequence[Claim],
    live: Mapping[str, Manifest],
    users: Callable[[Key], Sequence[User]],
    owner: Owner,
    namespace: str,
) -> Decision:
    """The steps from the `live` accounts to the claimed ones. `users` says what still runs as an account."""
    plan, verdicts, lingering = Plan(), {}, {}
    # Each claim sees the accounts as the claims before it leave them. A name goes first to whose default it is.
    accounts = dict(live)
    for claim in sorted(claims, key=lambda one: (not one.account.create, one.account.name != one.account.default_name)):
        name = claim.account.name
        verdict = judge(claim, accounts.get(name), owner)
        if claim.enabled:
            verdicts[claim.operand, name] = verdict
        if claim.enabled or verdict is Verdict.RELEASE:
            outcome = _carry_out(verdict, claim, accounts.get(name), owner, Key(SERVICE_ACCOUNT, namespace, name))
            accounts |= {step.key.name: step.after for step in outcome.steps if step.after}
            plan += outcome
    wanted = {name for (_, name), verdict in verdicts.items() if verdict.is_usable}
    wanted |= {claim.account.name for claim in claims if not claim.account.create}
    operands = {claim.operand for claim in claims}
    for name, account in accounts.items():
        if (
            owner.controls(account)
            and account.operand in operands
            and name not in wanted
            and not account.is_terminating
        ):
            step = delete_step(account, f"{title_of(account.operand)} no longer uses it")
            if still := users(step.key):
                lingering[name] = account.operand
            plan += once_unused(step, still)
    return Decision(plan, verdicts, lingering)


def _carry_out(verdict: Verdict, claim: Claim, live: Manifest | None, owner: Owner, key: Key) -> Plan:
    operand, account = title_of(claim.operand), claim.account
    plan = Plan()
    if account.annotations and claim.enabled and verdict.is_usable and not verdict.is_ours:
        plan.warnings.append(f"{account.option}annotations has no effect: {key} is not ours to write.")
    if live is None and verdict is Verdict.CREATE:
        new = mark_as_owned(manifest(SERVICE_ACCOUNT, key.name, key.namespace), claim.operand, owner)
        plan.steps.append(create_step(_annotated(new, account), f"part of {operand}"))
    elif live is None:
        remediation = f"Create it, or set {account.option}create to true."
        plan.conditions.append(Condition.waiting(Reason.NOT_FOUND, operand, f"{key} does not exist.", remediation))
    elif verdict is Verdict.AWAIT:
        plan.conditions.append(
            Condition.settling(Reason.TERMINATING, operand, f"waiting for the old {key} to be deleted.")
        )
    elif verdict is Verdict.REFUSE:
        plan.conditions.append(_refusal(claim, live, owner, key))
    elif verdict is Verdict.RELEASE:
        released = unmark_as_owned(live, owner).with_metadata(annotations={_OUR_ANNOTATIONS: None})
        plan.steps.append(patch_step(live, released, f"handed over, because {account.option}create is false"))
    elif verdict is Verdict.ADOPT:
        plan.steps.append(
            patch_step(
                live, _annotated(mark_as_owned(live, claim.operand, owner), account), "ours, but without its owner"
            )
        )
    elif verdict is Verdict.KEEP and (annotated := _annotated(live, account)) != live.with_metadata():
        plan.steps.append(patch_step(live, annotated, "annotations changed"))
    return plan


def _annotated(live: Manifest, account: WantedServiceAccount) -> Manifest:
    earlier = dict.fromkeys(live.annotations.get(_OUR_ANNOTATIONS, "").split(","))
    record = {_OUR_ANNOTATIONS: ",".join(sorted(account.annotations)) or None}
    return live.with_metadata(annotations={**earlier, **account.annotations, **record})


def _refusal(claim: Claim, live: Manifest, owner: Owner, key: Key) -> Condition:
    holder = title_of(live.operand) if owner.owns(live) else describe_owner(live)
    option = claim.account.option
    way = f"To use it as it is, set {option}create to false; or choose another {option}name."
    if claim.account.is_fixed:
        way = "NVIDIA's images need that name, so remove the account or its owner reference."
    message = f"{key} belongs to {holder}, so nothing was bound to it."
    return Condition.failed(Reason.OWNED_BY_OTHER, title_of(claim.operand), message, way)
