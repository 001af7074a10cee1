"""A pass over the whole fleet: advance the nodes that are under way, and start as many more as may go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from ..._data import counted, some
from ..._objects import NODE, labels_of, with_metadata
from ..._selectors import Selector
from ..diagnosis import NODE_DOWN, is_down, is_ready
from ..steps import Plan, edit
from .clearing import foresee
from .machine import Machine
from .outlook import toll_of
from .record import SKIP, STATE, Purpose, State, is_cordoned, is_under_way
from .site import Site
from .slots import Slots


class Consent(NamedTuple):
    """Which nodes a run may start, and in what order. It finishes those that are under way in any case."""

    selector: Selector = Selector()
    only_auto: bool = False
    canary: Sequence[str] = ()
    order: Sequence[str] = ()

    def covers(self, site: Site) -> bool:
        is_selected = site.name in self.canary or self.selector.selects(labels_of(site.node))
        return is_selected and (site.policy.auto_upgrade or not self.only_auto)


def plan_upgrade(sites: Sequence[Site], slots: Slots, consent: Consent, now: datetime) -> Plan:
    plan, halts = Plan(), _halts(sites)
    moving = [site for site in sites if site.is_under_way and site.record.purpose != Purpose.MAINTENANCE]
    for site in moving:
        machine = Machine(site, now, halts.get(site.pool, ""))
        if site.record.purpose == Purpose.RETURN and site.record.failed and site.needs_upgrade and consent.covers(site):
            plan += machine.enter(State.EVICT, "its driver is to be replaced", purpose=Purpose.UPGRADE.value)
        else:
            plan += machine.advance()
    due = [site for site in sites if site.needs_upgrade and consent.covers(site)]
    queue = [site for site in due if not site.is_under_way]
    marks = [(site, State.REQUIRED, "it needs a driver upgrade") for site in queue if site.state != State.REQUIRED]
    marks += [
        (site, State.DONE, "it needs no upgrade any more")
        for site in sites
        if site.state == State.REQUIRED and not site.needs_upgrade
    ]
    plan.steps += [
        edit(site.node, with_metadata(site.node, labels={STATE: state.value}), why) for site, state, why in marks
    ]
    if skipped := [site.name for site in queue if site.is_skipped]:
        plan.warnings.append(f"{some(skipped)} keeps its driver, because of its label {SKIP}.")
    if in_repair := [site.name for site in due if site.record.purpose == Purpose.MAINTENANCE]:
        plan.stalls.append(
            f"{some(in_repair)}: drained for maintenance. Set it to serving with gpu_node, then run again."
        )
    queue = [site for site in queue if not site.is_skipped]
    plan += toll_of([*(site for site in moving if site.record.purpose == Purpose.UPGRADE), *queue])
    _count_down(plan)
    # A mark changes the node's version, so its slot has to wait for the next pass.
    if not marks:
        plan += _start(sites, queue, slots, consent, halts, {site.pool for site in moving})
        plan.steps += slots.steps(now, Purpose.UPGRADE)
    return plan


def _count_down(plan: Plan) -> None:
    left = set(plan.upgrades)
    for index, step in enumerate(plan.steps):
        if step.is_news and step.key.kind == NODE and step.after and not is_under_way(step.after):
            left.discard(step.key.name)
            plan.steps[index] = replace(step, why=f"{step.why} ({counted(len(left), 'node')} left)")


def _halts(sites: Sequence[Site]) -> dict[str, str]:
    failed = defaultdict(list)
    for site in sites:
        if site.halts_its_pool:
            failed[site.pool].append(site.name)
    return {pool: f"held back until {some(names)} has recovered." for pool, names in failed.items()}


def _start(
    sites: Sequence[Site],
    queue: Sequence[Site],
    slots: Slots,
    consent: Consent,
    halts: dict[str, str],
    active: set[str],
) -> Plan:
    """Takes the slots, and explains each node that gets none. `active` are the pools with a node that we advance."""
    untried = [site.name for site in sites if site.name in consent.canary and (site.needs_upgrade or site.is_under_way)]
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys([*consent.canary, *consent.order]))}
    promised = {site.name for site in slots.promised}
    units: dict[tuple[str, str], list[Site]] = defaultdict(list)
    for site in sorted(queue, key=lambda one: (ranks.get(one.name, len(ranks)), one.name not in promised, _cost(one))):
        units[site.pool, slots.unit_of(site)].append(site)
    waiting: dict[tuple[str, bool], list[str]] = defaultdict(list)
    ahead = ""
    for members in units.values():
        has_canary = any(site.name in untried for site in members)
        turn = f"waiting for the canary {some(untried)}." if untried and not has_canary else ahead
        for site in members:
            reason = (NODE_DOWN if is_down(site.node) else site.lag or site.obstacle) or halts.get(site.pool) or turn
            if reason:
                waiting[reason, False].append(site.name)
            elif objection := slots.objection(site):
                # A slot that one of our own nodes holds is worth waiting for only as long as that node is.
                waiting[f"waiting for a slot: {objection}", site.pool not in active].append(site.name)
            else:
                slots.take(site)
                continue
            if site.name in consent.order and not ahead:
                ahead = f"waiting for {site.name}, which comes first in the order."
    plan = Plan()
    for (reason, is_wait), names in waiting.items():
        (plan.waits if is_wait else plan.stalls).append(f"{some(sorted(names))}: {reason}")
    return plan


def _cost(site: Site) -> tuple[object, ...]:
    """Broken nodes first and blocked ones last. Idle ones early: a bad driver then shows before any job is lost."""
    clearance = foresee(site)
    works = all(map(is_ready, site.running))
    return bool(clearance.blockers), works, not is_cordoned(site.node), bool(clearance.due), site.name
