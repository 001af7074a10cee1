"""The gpu_node module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .._data import Json
from .._kube.connection import connect
from .._plan.snapshot import Snapshot
from .._plan.steps import Plan
from .._plan.upgrade.passes import View, drain_pass, return_pass, warn_if_unable_to_return
from .._plan.upgrade.record import Purpose
from .._reconcile import reconcile
from .._run import Run
from .._spec.parse import check_options
from .._spec.scalars import Count, LabelValue
from .upgrade_result import upgrade_result


def run(params: Mapping[str, Any], options: Run) -> Json:
    name, state = params["name"], params["state"]
    check_options(wait_timeout=(params["wait_timeout"], Count), holder=(params["holder"], LabelValue))
    seen: Json = {"has_slot": False, "holder": ""}

    def planner(snapshot: Snapshot, now: datetime, *_: object) -> Plan:
        view = View.read(snapshot, now, also=name)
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
