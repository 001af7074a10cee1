"""The driver_upgrade and gpu_node modules, from their options to their results."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from .._data import Json, counted, merged, nested, some
from .._kube.client import Client
from .._kube.connection import connect
from .._objects import NODE, POD, Key, Manifest, controller_of, key_of
from .._plan.cluster_policy import plan_policy
from .._plan.fleet import is_driver
from .._plan.gpu_pods import pod_names
from .._plan.nvidia_driver import plan_pools
from .._plan.resource import Request
from .._plan.snapshot import Snapshot
from .._plan.steps import Plan, Step
from .._plan.upgrade.failure import failure_of, ways_back
from .._plan.upgrade.passes import View, drain_pass, return_pass, upgrade_pass
from .._plan.upgrade.queue import Consent
from .._plan.upgrade.record import Purpose, Record, State, state_of
from .._reconcile import Outcome, Planner, reconcile
from .._report import as_result
from .._run import Run
from .._selectors import Selector
from .._spec.parse import check_options
from .._spec.scalars import Count, LabelKey, LabelValue, Name, SelectorText
from .resource import StoringOnce


def run_driver_upgrade(params: Mapping[str, Any], options: Run) -> Json:
    is_text = isinstance(params["node_selector"], str)
    checked = check_options(
        node_selector=(params["node_selector"], SelectorText if is_text else dict[LabelKey, LabelValue]),
        topology_key=(params["topology_key"], LabelKey),
        canary=(params["canary"], list[Name]),
        order=(params["order"], list[Name]),
        wait_timeout=(params["wait_timeout"], Count),
    )
    selector = (
        Selector.parse(checked["node_selector"]) if is_text else Selector.of({"matchLabels": checked["node_selector"]})
    )
    consent = Consent(selector, params["only_auto"], checked["canary"], checked["order"])
    planner = _UpgradePlanner(consent, params, options)
    with connect(params, options.progress) as client:
        outcome = _follow(client, planner, params, options)
        if params["rollback"] and outcome.failure and planner.view and not options.check_mode:
            outcome = _roll_back(client, planner.view, consent, outcome, params, options)
    return _result(outcome, options)


def run_gpu_node(params: Mapping[str, Any], options: Run) -> Json:
    name = params["name"]
    check_options(name=(name or " ", Name), wait_timeout=(params["wait_timeout"], Count))

    def planner(snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
        view = View.read(snapshot, now, also=name)
        view.require("name", [name])
        site = next(site for site in view.sites if site.name == name)
        is_draining = params["state"] == "drained"
        plan = drain_pass(view, site, now, is_preview=options.check_mode) if is_draining else return_pass(site, now)
        plan.drop_blocked(failures)
        return plan

    with connect(params, options.progress) as client:
        outcome = _follow(client, planner, params, options)
    done = f"{'would be' if options.check_mode else 'is'} {params['state']}"
    is_reached = options.check_mode or not outcome.last.reasons
    return _result(outcome, options, [f"{name} {done}"] if is_reached and not outcome.failure else [])


class _UpgradePlanner:
    """On a large fleet every pass has a step, so a run ends in time only if it stops starting nodes."""

    def __init__(self, consent: Consent, params: Mapping[str, Any], run: Run) -> None:
        self.consent, self.params, self.run = consent, params, run
        self.end = time.monotonic() + params["wait_timeout"]
        self.view: View | None = None

    def __call__(self, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
        earlier, view = self.view, View.read(snapshot, now, self.params["topology_key"] or "")
        self.view = view
        if earlier is None:
            view.require("canary", self.consent.canary)
            view.require("order", self.consent.order)
        else:
            granted = {site.name for site in earlier.slots.taken}
            has_started = any(site.name in granted and site.is_under_way for site in view.sites)
            if time.monotonic() > self.end if self.params["wait"] else has_started:
                self.consent = self.consent._replace(is_closed=True)
        plan = upgrade_pass(view, self.consent, now, is_preview=self.run.check_mode)
        plan.drop_blocked(failures)
        return plan


def _follow(client: Client, planner: Planner, params: Mapping[str, Any], options: Run) -> Outcome:
    return reconcile(client, planner, options, wait=params["wait"], timeout=params["wait_timeout"], watches=True)


def _roll_back(
    client: Client, view: View, consent: Consent, failed: Outcome, params: Mapping[str, Any], run: Run
) -> Outcome:
    """Sets each pool with a failed node back, and upgrades to that. The task still fails: it did not do its job."""
    broken = [site for site in view.sites if site.halts_its_pool]
    ways = ways_back(view.sites)
    if not ways:
        failed.failure += "\nIt was not rolled back: no earlier image is known to go back to." * bool(broken)
        return failed
    steps, news = list(failed.steps), []
    causes = list(map(failure_of, broken))
    for name, settings in ways.items():
        pool = view.fleet.by_name[name]
        spec = merged(pool.resource["spec"], nested(() if pool.own else ("driver",), settings))
        request = Request(name=pool.scope.owner.name, spec=spec)
        news.append(f"{pool.scope.owner} to {', '.join(f'{field} {value}' for field, value in settings.items())}")
        run.progress(f"Rolling back {news[-1]}")
        storing = StoringOnce(plan_pools if pool.own else plan_policy, request, key_of(pool.resource))
        stored = reconcile(client, storing, run, wait=False, timeout=params["wait_timeout"])
        steps += stored.steps
        if stored.failure:
            return Outcome(
                steps, failed.last, failed.warnings, f"{failed.failure}\nThe rollback failed too: {stored.failure}"
            )
    # A rollback must cost no job on a node that the failed upgrade never reached.
    untouched = {site.name for site in view.sites if site.needs_upgrade or site.pool not in ways}
    planner = _UpgradePlanner(Consent(consent.selector, consent.only_auto, spared=untouched), params, run)
    outcome = _follow(client, planner, params, run)
    ending = f"That is not finished. {outcome.failure}" if outcome.failure else "Set it back in your own file too."
    failure = "\n".join([*causes, f"Rolled back {' and '.join(news)}. {ending}"])
    return Outcome(steps + outcome.steps, outcome.last, failed.warnings + outcome.warnings, failure)


def _result(outcome: Outcome, run: Run, lead: Sequence[str] = ()) -> Json:
    """The impact is what the run did together with what it has left to do."""
    plan, steps = outcome.last, outcome.steps
    evicted = pod_names(_subjects(steps, "evict"))
    nodes = [step for step in steps if step.key.kind == NODE and step.before and step.after]
    upgraded = sorted({step.key.name for step in nodes if _ends_an_upgrade(step)})
    summary = list(lead)
    if run.check_mode:
        summary += [f"would upgrade the driver on {some(plan.upgrades, 10)}"] * bool(plan.upgrades)
        summary += [f"would evict {', '.join(plan.evictions) or 'no pod'}"] * bool(plan.upgrades or plan.evictions)
    else:
        summary += [f"upgraded {counted(len(upgraded), 'node')}: {some(upgraded, 10)}"] * bool(upgraded)
        summary += [f"evicted {counted(len(evicted), 'pod')}: {some(evicted, 10)}"] * bool(evicted)
        summary += [f"still to be upgraded: {some(plan.upgrades, 10)}"] * bool(plan.upgrades)
    result = as_result(outcome, run, summary)
    replaced = [controller_of(pod).get("name") for pod in _subjects(steps, "delete") if is_driver(pod)]
    result["impact"] = {
        "restarts": {name: replaced.count(name) for name in replaced if name},
        "upgrades": sorted({*upgraded, *plan.upgrades}),
        "evictions": sorted({*evicted, *plan.evictions}),
    }
    return result


def _subjects(steps: Sequence[Step], verb: str) -> list[Manifest]:
    pods = {step.key: step.before for step in steps if step.verb == verb and step.key.kind == POD and step.before}
    return list(pods.values())


def _ends_an_upgrade(step: Step) -> bool:
    record = Record.of(step.before or {})
    return record.purpose == Purpose.UPGRADE and bool(record.doomed) and state_of(step.after or {}) == State.DONE
