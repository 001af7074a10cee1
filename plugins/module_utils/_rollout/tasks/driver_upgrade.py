"""The driver_upgrade module, from its options to its result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._api.scalars import Count, LabelKey, Name
from ..._common.context import TaskContext
from ..._common.data import Json
from ..._common.errors import FleetError
from ..._common.text import truncate_list
from ..._k8s.connection import connect
from ..._values.parse import check_options, node_selector
from ..planner import FleetState
from ..queue import RolloutOptions
from ..record import SKIP_LABEL
from .result import upgrade_result
from .rollback import Rollback
from .runner import UpgradeRunner


def run(params: Mapping[str, Any], options: TaskContext) -> Json:
    consent, lead = _consent(params), list[str]()
    with connect(params, options) as client:
        upgrade = UpgradeRunner(client, consent, params, options)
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


def _consent(params: Mapping[str, Any]) -> RolloutOptions:
    selector = node_selector(params["node_selector"])
    checked = check_options(
        topology_key=(params["topology_key"], LabelKey),
        canary=(params["canary"], list[Name]),
        order=(params["order"], list[Name]),
        wait_timeout=(params["wait_timeout"], Count),
    )
    if params["rollback"] and not params["wait"]:
        raise FleetError("rollback needs wait, since only a run that waits sees a driver fail. Nothing was changed.")
    return RolloutOptions(selector, params["only_auto"], checked["canary"], checked["order"])


def _left_cordoned(view: FleetState) -> str:
    sites = [site for site in view.sites if site.is_advancing]
    names = [site.name for site in sites if site.node.is_cordoned]
    way = f" To have one back with its old driver instead, label it {SKIP_LABEL}=true first."
    is_untouched = any(site.needs_upgrade and not site.record.doomed for site in sites)
    return (
        f"\nLeft cordoned, for the next run to finish: {truncate_list(names, 10)}.{way * is_untouched}" if names else ""
    )
