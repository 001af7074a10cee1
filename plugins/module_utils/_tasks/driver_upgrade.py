"""The driver_upgrade module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._data import Json, some
from .._errors import FleetError
from .._kube.connection import connect
from .._plan.upgrade.passes import View
from .._plan.upgrade.queue import Consent
from .._plan.upgrade.record import SKIP, is_cordoned
from .._run import Run
from .._spec.parse import check_options, node_selector
from .._spec.scalars import Count, LabelKey, Name
from .upgrade_result import upgrade_result
from .upgrade_rollback import Rollback
from .upgrade_run import Upgrade


def run(params: Mapping[str, Any], options: Run) -> Json:
    consent, lead = _consent(params), list[str]()
    with connect(params, options) as client:
        upgrade = Upgrade(client, consent, params, options)
        outcome = upgrade.follow()
        if params["rollback"] and upgrade.view and not upgrade.retargeted and (outcome.failure or options.check_mode):
            rollback = Rollback(upgrade, upgrade.view)
            if rollback.ways and options.check_mode:
                outcome, lead = rollback.preview(), [f"would roll back {rollback.description}"]
            elif rollback.ways:
                outcome, upgrade = rollback.carry_out(outcome), rollback.upgrade
            elif rollback.causes and outcome.failure:
                outcome.failure += "\nIt was not rolled back: no earlier image is known to go back to."
    if outcome.failure and upgrade.view:
        outcome.failure += _left_cordoned(upgrade.view)
    return upgrade_result(outcome, options, lead)


def _consent(params: Mapping[str, Any]) -> Consent:
    selector = node_selector(params["node_selector"])
    checked = check_options(
        topology_key=(params["topology_key"], LabelKey),
        canary=(params["canary"], list[Name]),
        order=(params["order"], list[Name]),
        wait_timeout=(params["wait_timeout"], Count),
    )
    if params["rollback"] and not params["wait"]:
        raise FleetError("rollback needs wait, since only a run that waits sees a driver fail. Nothing was changed.")
    return Consent(selector, params["only_auto"], checked["canary"], checked["order"])


def _left_cordoned(view: View) -> str:
    sites = [site for site in view.sites if site.is_advancing]
    names = [site.name for site in sites if is_cordoned(site.node)]
    way = f" To have one back with its old driver instead, label it {SKIP}=true first."
    is_untouched = any(site.needs_upgrade and not site.record.doomed for site in sites)
    return f"\nLeft cordoned, for the next run to finish: {some(names, 10)}.{way * is_untouched}" if names else ""
