"""This module is the task of service_account."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from ..._api.scalars import Annotations, Count, DnsLabel, Name
from ..._common.context import TaskContext
from ..._common.errors import FleetError
from ..._engine.cache_guard import with_cache_guard
from ..._engine.options import WaitingOptions
from ..._engine.reconcile import reconcile
from ..._engine.result import ReconcileResult
from ..._k8s.client import Client
from ..._k8s.connection import connect
from ..._k8s.kinds import KINDS, Key
from ..._operands.base.operand import WantedServiceAccount
from ..._values.parse import validate_options
from .user_account import ServiceAccountRequest, plan_user_service_account


class OwnerOption(NamedTuple):
    api_version: str | None
    kind: str
    name: str


@dataclass(frozen=True, kw_only=True)
class ServiceAccountOptions(WaitingOptions):
    account: WantedServiceAccount
    namespace: str
    owner: OwnerOption | None = None
    component: str
    state: Literal["present", "absent"]

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> ServiceAccountOptions:
        checked = validate_options(
            name=(params["name"], Name),
            namespace=(params["namespace"], DnsLabel),
            annotations=(params["annotations"], Annotations),
            component=(params["component"], Annotated[DnsLabel, Field(max_length=50)]),
            wait_timeout=(params["wait_timeout"], Count),
        )
        name, create = checked["name"], params["create"]
        owner = OwnerOption(*(params["owner"][key] for key in OwnerOption._fields)) if params["owner"] else None
        if not params["namespace"] or not params["component"]:
            raise FleetError("namespace and component must not be empty. Nothing was changed.")
        if not create and not name:
            raise FleetError("create: false needs the name of an existing ServiceAccount. Nothing was changed.")
        if create and not owner:
            raise FleetError("create: true needs an owner, which is what makes an account ours. Nothing was changed.")
        default_name = owner.name if owner else ""
        if not name:
            validate_options(**{"owner.name, as the account's name": (default_name, Name)})
        account = WantedServiceAccount(name or default_name, default_name, "", create, checked["annotations"] or {})
        return cls._build(params, account=account, owner=owner)


def run_service_account(params: Mapping[str, Any], context: TaskContext) -> ReconcileResult:
    options = ServiceAccountOptions.from_params(params)
    with connect(options.connection, context) as client:
        owner = _owner_key(client, options.owner, options.namespace) if options.owner else None
        request = ServiceAccountRequest(
            options.account, options.namespace, owner, options.component, options.state == "present"
        )
        outcome = reconcile(
            client,
            with_cache_guard(partial(plan_user_service_account, request), client),
            context,
            wait=options.wait,
            timeout=options.wait_timeout,
        )
    return ReconcileResult.of(outcome, context)


def _owner_key(client: Client, owner: OwnerOption, namespace: str) -> Key:
    kind = client.find_kind(owner.api_version, owner.kind) if owner.api_version else KINDS.get(owner.kind)
    if kind is None:
        where = owner.api_version or "the usual APIs"
        raise FleetError(f"owner: there is no kind {owner.kind} in {where}. Check owner.api_version.")
    return Key(kind, namespace if kind.namespaced else "", owner.name)
