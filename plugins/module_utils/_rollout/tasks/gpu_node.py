"""The gpu_node module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..._api.scalars import Count, LabelValue
from ..._common.context import TaskContext
from ..._common.data import Json
from ..._engine.plan import Plan
from ..._engine.reconcile import reconcile
from ..._k8s.connection import connect
from ..._k8s.snapshot import Snapshot
from ..._values.parse import check_options
from ..planner import FleetState, drain_pass, return_pass, warn_if_unable_to_return
from ..record import Purpose
from .result import upgrade_result


def run(params: Mapping[str, Any], options: TaskContext) -> Json:
    name, state = params["name"], params["state"]
    check_options(wait_timeout=(params["wait_timeout"], Count), holder=(params["holder"], LabelValue))
    seen: Json = {"has_slot": False, "holder": ""}

    def planner(snapshot: Snapshot, now: datetime, *_: object) -> Plan:
        view = FleetState.read(snapshot, now, also=name)
        view.require("name", [name])
        site = next(site for site in view.sites if site.name == name)
        seen["has_slot"] = site.is_under_way and site.record.purpose == Purpose.MAINTENANCE
        seen["holder"] = site.record.holder
        if state == "serving":
            return return_pass(site, now)
        plan = drain_pass(view, site, now, params["holder"], is_preview=options.check_mode)
        if plan.steps and not site.is_under_way:
            plan.notices += warn_if_unable_to_return(view, site)
        return plan

    with connect(params, options) as client:
        outcome = reconcile(client, planner, options, wait=params["wait"], timeout=params["wait_timeout"], watches=True)
    is_reached = not outcome.failure and (options.check_mode or not outcome.last.reasons)
    verb = "would be" if options.check_mode and (outcome.steps or outcome.last.reasons) else "is"
    return upgrade_result(outcome, options, [f"{name} {verb} {state}"] if is_reached else []) | seen
