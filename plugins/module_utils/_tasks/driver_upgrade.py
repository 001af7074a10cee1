"""The driver_upgrade module, from its options to its result."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from .._data import Json, merged, nested, some
from .._errors import FleetError
from .._kube.client import Client
from .._kube.connection import connect
from .._objects import key_of
from .._plan.nvidia_driver import plan_pools
from .._plan.policy import plan_policy
from .._plan.pools import policies_by_age
from .._plan.resource import Request
from .._plan.snapshot import NODES, Snapshot
from .._plan.steps import Plan
from .._plan.upgrade.failure import failure_of, spelled_out, ways_back
from .._plan.upgrade.outlook import toll_of
from .._plan.upgrade.passes import View, foreseen_steps, refuse_limits_beside_an_operator, upgrade_pass
from .._plan.upgrade.queue import Consent
from .._plan.upgrade.record import SKIP, abandon_upgrades, is_cordoned
from .._reconcile import Outcome, Replayed, reconcile
from .._run import Run
from .._spec.parse import check_options, node_selector
from .._spec.scalars import Count, LabelKey, Name
from .resource import StoringOnce
from .upgrade_result import upgrade_result

_LIMITS = ("node_selector", "canary", "order", "topology_key", "rollback")


def run(params: Mapping[str, Any], options: Run) -> Json:
    consent, lead = _consent(params), list[str]()
    with connect(params, options) as client:
        upgrade = _Upgrade(client, consent, params, options)
        outcome = upgrade.follow()
        if params["rollback"] and upgrade.view and (outcome.failure or options.check_mode):
            rollback = _Rollback(upgrade, upgrade.view)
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


class _Upgrade:
    def __init__(self, client: Client, consent: Consent, params: Mapping[str, Any], options: Run) -> None:
        self.client, self.consent, self.params, self.options = client, consent, params, options
        # As the last pass saw it.
        self.view: View | None = None
        self._end, self._policy_kind = 0.0, ""

    def follow(self) -> Outcome:
        wait, timeout = self.params["wait"], self.params["wait_timeout"]
        self._end = time.monotonic() + timeout
        return reconcile(self.client, self._plan, self.options, wait=wait, timeout=timeout, watches=True)

    def _plan(self, snapshot: Snapshot, now: datetime, *_: object) -> Plan:
        if self.consent.only_auto and not (self.view or policies_by_age(snapshot)):
            # Nothing says which namespace to read, and an operator's rights hold in one only.
            return abandon_upgrades(snapshot.list(NODES))
        earlier, view = self.view, View.read(snapshot, now, self.params["topology_key"] or "")
        if earlier is None:
            view.require("canary", self.consent.canary)
            view.require("order", self.consent.order)
            if not isinstance(self.options, Replayed):
                refuse_limits_beside_an_operator(view, [name for name in _LIMITS if self.params[name]])
            self._policy_kind = "" if view.fleet.policy.is_leaving else view.fleet.scope.owner.kind
        elif self._is_over(earlier, view):
            self.consent = self.consent._replace(is_closed=True)
        self.view = view
        plan = Plan(figures=view.figures())
        plan += upgrade_pass(view, self.consent, now, is_preview=self.options.check_mode)
        if self._policy_kind and view.fleet.policy.is_leaving:
            plan.errors.append(
                f"The {self._policy_kind} was deleted, so the upgrade was given up and its nodes uncordoned."
            )
        return plan

    def _is_over(self, earlier: View, view: View) -> bool:
        """On a large fleet every pass has a step, so a run ends in time only if it stops starting nodes."""
        if self.params["wait"]:
            return time.monotonic() > self._end
        granted = {site.name for site in earlier.slots.taken}
        return any(site.name in granted and site.is_under_way for site in view.sites)


class _Rollback:
    """Sets each pool with a failed node back, and upgrades to that. The task still fails: it did not do its job."""

    def __init__(self, failed: _Upgrade, view: View) -> None:
        self.view, self.ways = view, ways_back(view.sites)
        self.causes = [failure_of(site) for site in view.sites if site.halts_its_pool]
        pools = view.fleet.by_name
        self.description = " and ".join(
            f"{pools[name].scope.owner} to {spelled_out(edit, '{} {}')}" for name, edit in self.ways.items()
        )
        # A rollback must cost no job on a node that the failed upgrade never reached.
        untouched = {site.name for site in view.sites if site.needs_upgrade or site.pool not in self.ways}
        consent = Consent(failed.consent.selector, failed.consent.only_auto, spared=untouched)
        self.upgrade = _Upgrade(failed.client, consent, failed.params, failed.options)

    def preview(self) -> Outcome:
        covered = [site for site in self.view.sites if site.halts_its_pool or self.upgrade.consent.covers(site)]
        sites = [site for site in covered if site.running and (site.halts_its_pool or not site.is_skipped)]
        toll = toll_of(sites)
        return Outcome(foreseen_steps(sites), toll, toll.warnings)

    def carry_out(self, failed: Outcome) -> Outcome:
        upgrade, steps = self.upgrade, list(failed.steps)
        upgrade.options.progress(f"Rolling back {self.description}")
        for name, edit in self.ways.items():
            pool = self.view.fleet.by_name[name]
            spec = merged(pool.resource["spec"], nested(() if pool.own else ("driver",), edit))
            request = Request(name=pool.scope.owner.name, spec=spec)
            storing = StoringOnce(plan_pools if pool.own else plan_policy, request, key_of(pool.resource))
            stored = reconcile(
                upgrade.client, storing, upgrade.options, wait=False, timeout=upgrade.params["wait_timeout"]
            )
            steps += stored.steps
            if stored.failure:
                failure = f"{failed.failure}\nThe rollback failed too: {stored.failure}"
                return Outcome(steps, failed.last, failed.warnings, failure)
        outcome = upgrade.follow()
        ending = f"That is not finished. {outcome.failure}" if outcome.failure else "Set it back in your own file too."
        failure = "\n".join([*self.causes, f"Rolled back {self.description}. {ending}"])
        return Outcome(steps + outcome.steps, outcome.last, failed.warnings + outcome.warnings, failure)
