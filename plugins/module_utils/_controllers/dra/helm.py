"""This module keeps `helm uninstall` from deleting the ServiceAccount of the ComputeDomain daemons.

`helm upgrade` reads the resource policy from the live object, but `helm uninstall` reads it only from the manifest in
the release record. So the policy goes into both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from ..._common.errors import AccessDenied
from ..._engine.plan import Plan, Step, patch_step
from ..._k8s.kinds import Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import Snapshot
from ..workloads.helm import (
    Release,
    edit_manifest,
    hide_release_content,
    is_current,
    records_of,
    release_of,
)

KEEP_ANNOTATION = {"helm.sh/resource-policy": "keep"}


def protect_from_helm_uninstall(
    snapshot: Snapshot, accounts: Iterable[Manifest], *, is_chart_installed: bool
) -> tuple[Plan, set[Key]]:
    """Return the patches of the release records, and the ServiceAccounts that their records already protect."""
    accounts_by_release: dict[Release, list[Manifest]] = defaultdict(list)
    for account in accounts:
        if release := release_of(account):
            accounts_by_release[release].append(account)
    plan = Plan()
    protected: set[Key] = set()
    for release, release_accounts in accounts_by_release.items():
        keys = {account.key for account in release_accounts}
        try:
            steps = _patch_records(snapshot, release, keys)
        except (AccessDenied, ValueError) as error:
            cause = str(error) if isinstance(error, AccessDenied) else "Its record cannot be read."
            # While the chart is installed, an upgrade may have stored a new manifest that lacks the policy.
            plan.warnings += [
                f"Uninstalling the Helm release {release.name} may still delete {account.key}. {cause}"
                for account in release_accounts
                if is_chart_installed or not _has_keep_policy(account)
            ]
            continue
        plan.steps += steps
        if not steps:
            protected |= keys
    return plan, protected


def _has_keep_policy(obj: Manifest) -> bool:
    return KEEP_ANNOTATION.items() <= obj.annotations.items()


def _patch_records(snapshot: Snapshot, release: Release, accounts: Collection[Key]) -> list[Step]:
    steps = []
    for record in filter(is_current, records_of(snapshot, release)):
        edited = edit_manifest(record, release.namespace, accounts, _with_keep_policy)
        if edited != record:
            step = patch_step(record, edited, "Helm must keep the ServiceAccount of the ComputeDomain daemons")
            steps.append(hide_release_content(step, keeps=sorted(map(str, accounts))))
    return steps


def _with_keep_policy(_key: Key, account: Manifest) -> Manifest:
    return account if _has_keep_policy(account) else account.with_metadata(annotations=KEEP_ANNOTATION)
