"""The service_account module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from ..._api.scalars import Annotations, Count, Name, ShortName
from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.errors import FleetError
from ..._engine.reconcile import reconcile
from ..._engine.result import as_result
from ..._k8s.client import Client
from ..._k8s.connection import connect
from ..._k8s.kinds import KINDS, Key
from ..._operands.base.operand import WantedServiceAccount
from ..._values.parse import check_options
from .user_account import AccountRequest, plan_account


def run_service_account(params: Mapping[str, Any], options: TaskContext) -> Json:
    checked = check_options(
        name=(params["name"], Name),
        namespace=(params["namespace"], ShortName),
        annotations=(params["annotations"], Annotations),
        component=(params["component"], Annotated[ShortName, Field(max_length=50)]),
        wait_timeout=(params["wait_timeout"], Count),
    )
    owner, name = params["owner"], checked["name"]
    if not params["namespace"] or not params["component"]:
        raise FleetError("namespace and component must not be empty. Nothing was changed.")
    if not params["create"] and not name:
        raise FleetError("create: false needs the name of an existing ServiceAccount. Nothing was changed.")
    if params["create"] and not owner:
        raise FleetError("create: true needs an owner, which is what makes an account ours. Nothing was changed.")
    default_name = owner["name"] if owner else ""
    name = name or check_options(**{"owner.name, as the account's name": (default_name, Name)}).popitem()[1]
    account = WantedServiceAccount(name, default_name, "", params["create"], checked["annotations"] or {})
    with connect(params, options) as client:
        owner_key = _owner_key(client, owner, params["namespace"]) if owner else None
        request = AccountRequest(
            account, params["namespace"], owner_key, params["component"], params["state"] == "present"
        )
        planner = partial(plan_account, request)
        outcome = reconcile(client, planner, options, wait=params["wait"], timeout=params["wait_timeout"])
    return as_result(outcome, options)


def _owner_key(client: Client, owner: Mapping[str, Any], namespace: str) -> Key:
    api_version, name = owner["api_version"], owner["kind"]
    kind = client.find_kind(api_version, name) if api_version else KINDS.get(name)
    if kind is None:
        raise FleetError(
            f"owner: there is no kind {name} in {api_version or 'the usual APIs'}. Check owner.api_version."
        )
    return Key(kind, namespace if kind.namespaced else "", owner["name"])
