"""The cluster_policy module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from .._data import Json
from .._errors import FleetError
from .._kube.connection import connect
from .._objects import CLUSTER_POLICY, Key
from .._plan.cluster_policy import DEFAULT_NAME, Request, plan_policy
from .._plan.snapshot import Snapshot
from .._plan.steps import Plan
from .._reconcile import reconcile
from .._report import as_result
from .._run import Run
from .._spec.cluster_policy import ClusterPolicySpec
from .._spec.parse import Input, check_options, parse
from .._spec.scalars import Count, Name, ShortName
from .._spec.sources import read_source


def run(params: Mapping[str, Any], options: Run) -> Json:
    request, warnings = _request(params)
    with connect(params, options.progress) as client:
        outcome = reconcile(client, _Planner(request), options, wait=params["wait"], timeout=params["wait_timeout"])
    outcome.warnings[:0] = warnings
    result = as_result(outcome, options)
    if request.state == "present" and request.spec is None:
        result["summary"].insert(0, "no spec or file was given, so the stored spec is used, or else the defaults")
    return result


def _request(params: Mapping[str, Any]) -> tuple[Request, list[str]]:
    """Every mistake in the input shows here, before the cluster is even contacted."""
    given = None
    if params["src"]:
        # The action plugin passes a decrypted or transferred copy, and keeps the user's name for it.
        given = read_source(params["src"], params.get("src_label") or params["src"])
    elif params["spec"] is not None:
        given = Input("spec", params["spec"])
    name = params["name"] or (given.name if given else "")
    check_options(
        name=(name, Name), namespace=(params["namespace"], ShortName), wait_timeout=(params["wait_timeout"], Count)
    )
    request = Request(params["state"], name, params["namespace"] or "", None, params["strict"], params["force"])
    if given and request.state == "present":
        _, warnings = parse(ClusterPolicySpec, given, strict=request.strict)
        return replace(request, spec=given.data), warnings
    if given and request.state == "reconciled":
        return request, [f"{given.source} is not stored: state: reconciled acts on the spec that is stored already."]
    return request, []


class _Planner:
    """Stores the spec once. Insisting on it through a long wait would fight with whoever edits it next."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.key = Key(CLUSTER_POLICY, "", request.name or DEFAULT_NAME)
        self.is_stored = False

    def __call__(self, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
        plan = plan_policy(self.request, snapshot, now, failures)
        if self.request.state == "present":
            stores = any(step.key == self.key and step.verb != "status" for step in plan.steps + plan.later)
            if self.is_stored and snapshot.get(self.key) is None:
                raise FleetError(f"{self.key} was deleted while this task was running.")
            if not stores and self.key not in failures:
                self.is_stored, self.request = True, replace(self.request, spec=None)
        return plan
