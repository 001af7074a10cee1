"""The identity of the ComputeDomains' daemons, which lasts exactly as long as one of them can need it.

A namespace has the account while a controller there could start a daemon, or a daemon is left there. The account's
owners say the same to Kubernetes, which then removes it even if we never run again.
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
from . import helm
from .survey import BINDING, Survey, is_open

_ROLE = Key(CLUSTER_ROLE, "", DAEMON)
_WHY, _UNNEEDED = "the daemons of ComputeDomains need it", "no daemon can need it any more"


def identity_in(namespace: str) -> tuple[Key, ...]:
    return Key(SERVICE_ACCOUNT, namespace, DAEMON_SERVICE_ACCOUNT), _ROLE, BINDING


def plan_identity(survey: Survey) -> Plan:
    """The plan's `left` is the identity that stays."""
    needed = {obj.namespace for obj in [*survey.controllers, *survey.daemons]}
    if survey.home and not survey.home.is_being_deleted:
        needed.add(survey.home.scope.namespace)
    in_use = [live for name, live in survey.accounts.items() if name in needed and not _is_anothers(survey, live)]
    plan, safe = helm.protect(survey.snapshot, in_use, is_installed=not all(obj.operand for obj in survey.controllers))
    plan.warnings += survey.doubts
    for namespace in sorted(needed):
        plan += _account(survey, namespace, safe)
    for namespace, live in survey.accounts.items():
        if namespace not in needed:
            plan += _removal(live)
    plan += _rights(survey, needed)
    return plan


def foreseen_owner(survey: Survey) -> list[Step]:
    """For a preview: the DaemonSet of a new domain will own the account too."""
    live = survey.accounts.get(survey.home.scope.namespace) if survey.home else None
    return [patch_step(live, live, "the new domain's DaemonSet becomes an owner")] if live else []


def _is_anothers(survey: Survey, live: Manifest) -> bool:
    """Its controller would undo whatever we write."""
    return bool(live.controller) and not (survey.home and survey.home.scope.owner.controls(live))


def _owners(survey: Survey, namespace: str) -> list[Json]:
    """None beside somebody else's controller: no object's end would prove that it has started no further daemon."""
    controllers = [one for one in survey.controllers if one.namespace == namespace]
    home = survey.home if survey.home and survey.home.scope.namespace == namespace else None
    if not all(home and one.operand and one.owners for one in controllers):
        return []
    owners = [home.scope.owner] if home and (controllers or not home.is_being_deleted) else []
    owners += [Owner.of(one) for one in survey.daemons if one.namespace == namespace]
    return [owner.plain_reference for owner in owners]


def _account(survey: Survey, namespace: str, safe: Collection[Key]) -> Plan:
    key, live = Key(SERVICE_ACCOUNT, namespace, DAEMON_SERVICE_ACCOUNT), survey.accounts.get(namespace)
    owners = _owners(survey, namespace)
    plan = Plan(remaining=[(key, _users(survey, namespace))])
    if live is None:
        new = manifest(SERVICE_ACCOUNT, key.name, namespace, labels=DAEMON_LABELS).with_metadata(ownerReferences=owners)
        is_home = survey.home and survey.home.scope.namespace == namespace
        if not (is_home or is_open(survey.snapshot, namespace)):
            return Plan()
        # An apply, since RBAC can limit that to one name.
        plan += apply(survey.snapshot, new, _WHY)
    elif live.is_terminating:
        message = f"{key} is being deleted. It is made again once its finalizers have let go."
        plan += Plan(held=[key], conditions=[Condition.waiting(Reason.TERMINATING, key, message)])
    elif _is_anothers(survey, live):
        plan.warnings.append(f"{key} belongs to {describe_owner(live)} and goes with it, even while daemons run.")
    else:
        is_current = {one["uid"] for one in owners} == {one["uid"] for one in live.owners} and not live.controller
        marks = {"labels": DAEMON_LABELS, "annotations": helm.KEEP if key in safe else {}}
        after = live.with_metadata(**marks, **({} if is_current else {"ownerReferences": owners}))
        if after != live.with_metadata():
            why = f"it now has {pluralize(len(owners), 'owner')}" if not is_current else "Helm is to keep it"
            plan.steps.append(patch_step(live, after, why if live.operand else f"taken over, since {_WHY}"))
    return plan


def _users(survey: Survey, namespace: str) -> str:
    if controllers := [one for one in survey.controllers if one.namespace == namespace]:
        return f"{controllers[0].key} can still start daemons."
    daemons = [one for one in survey.daemons if one.namespace == namespace]
    names = [str(one.key) for one in daemons if isinstance(one, DaemonSet)] or [str(one.key) for one in daemons]
    return (
        f"it is used by {truncate_list(names, 2)}. Kubernetes removes it with the last daemon." if names else f"{_WHY}."
    )


def _rights(survey: Survey, namespaces: Collection[str]) -> Plan:
    snapshot, plan = survey.snapshot, Plan()
    live = {key: snapshot.get(key) for key in (BINDING, _ROLE)}
    if not namespaces:
        for obj in filter(None, live.values()):
            plan += _removal(obj)
        return plan
    others = [one for one in dig(live[BINDING], "subjects") or [] if one["name"] != DAEMON_SERVICE_ACCOUNT]
    ours = [
        {"kind": SERVICE_ACCOUNT.name, "name": DAEMON_SERVICE_ACCOUNT, "namespace": name} for name in sorted(namespaces)
    ]
    role = {"apiGroup": CLUSTER_ROLE.group, "kind": CLUSTER_ROLE.name, "name": DAEMON}
    binding = manifest(CLUSTER_ROLE_BINDING, DAEMON, labels=DAEMON_LABELS, roleRef=role, subjects=ours + others)
    why = f"daemons in {truncate_list(sorted(namespaces))} need it. A run after the last has gone removes it."
    for desired, needs in ((daemon_role(), ()), (binding, (_ROLE,))):
        key = desired.key
        stored = live[key] or desired
        if not _is_anothers(survey, stored):
            # The GPU Operator lets them go with the GPUCluster.
            freed = [patch_step(stored, stored.with_metadata(ownerReferences=None), _WHY)] if stored.controller else []
            plan += Plan(freed) if freed else apply(snapshot, desired, _WHY, needs)
            plan.remaining.append((key, why))
    return plan


def _removal(live: Manifest) -> Plan:
    if live.operand != DAEMON or live.is_terminating:
        return Plan()
    return Plan([delete_step(live, _UNNEEDED)], remaining=[(live.key, "it has yet to be deleted.")])
