"""Which of the nodes that need an upgrade start now, and why the others do not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._common.text import truncate_list
from .._engine.plan import Plan
from .._fleet.pod_conditions import NODE_DOWN
from .._k8s.selectors import Selector
from .budget import DisruptionBudget
from .drain import plan_drain
from .node_state import NodeUpgradeState


class RolloutOptions(NamedTuple):
    """Which nodes a run may start, and in what order. It finishes those that are under way in any case."""

    selector: Selector = Selector()
    only_auto: bool = False
    canary: Sequence[str] = ()
    order: Sequence[str] = ()
    spared: Collection[str] = ()
    # The run is about to end, and leaves the rest to the next.
    is_closed: bool = False

    def covers(self, site: NodeUpgradeState) -> bool:
        is_selected = site.name in self.canary or self.selector.selects(site.node.labels)
        return is_selected and site.name not in self.spared and (site.policy.auto_upgrade or not self.only_auto)


def admit(
    sites: Sequence[NodeUpgradeState],
    queue: Sequence[NodeUpgradeState],
    slots: DisruptionBudget,
    consent: RolloutOptions,
    halts: Mapping[str, str],
) -> Plan:
    """Takes slots for the head of the `queue`."""
    untried = [site.name for site in sites if site.name in consent.canary and (site.needs_upgrade or site.is_under_way)]
    hindered: dict[str, list[NodeUpgradeState]] = defaultdict(list)
    in_line: dict[str, list[NodeUpgradeState]] = defaultdict(list)
    ahead, ordered = "", set(consent.order)
    for members in _in_order(queue, slots, consent):
        has_canary = any(site.name in untried for site in members)
        turn = f"waiting for the canary {truncate_list(untried)}." if untried and not has_canary else ahead
        for site in members:
            if reason := (str(NODE_DOWN) if site.node.is_not_ready else site.lag or site.obstacle) or halts.get(
                site.pool
            ):
                hindered[reason].append(site)
            elif reason := turn or slots.objection(site) or ("left for the next run." if consent.is_closed else ""):
                in_line[reason].append(site)
            else:
                slots.take(site)
            if reason and site.name in ordered and not ahead:
                ahead = f"waiting for {site.name}, which comes first in the order."
    plan = Plan(stalls=[_line(group, reason) for reason, group in hindered.items()])
    advanced = {site.pool for site in sites if site.is_advancing}
    # That nodes stand behind one that is just starting is no news, least of all in a preview.
    for reason, group in () if slots.taken else in_line.items():
        first = group[0]
        if consent.is_closed:
            plan.waits.append(_line(group, reason))
        elif first.pool in advanced or reason != slots.objection(first):
            # The nodes ahead say themselves whether they are worth waiting for.
            plan.stalls.append(_line(group, reason))
        else:
            plan += slots.awaiting(first, _line(group, reason))
    return plan


def _line(sites: Sequence[NodeUpgradeState], reason: str) -> str:
    return f"{truncate_list(sorted(site.name for site in sites))}: {reason}"


def _in_order(
    queue: Sequence[NodeUpgradeState], slots: DisruptionBudget, consent: RolloutOptions
) -> list[list[NodeUpgradeState]]:
    """Each domain goes where its first node would."""
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys([*consent.canary, *consent.order]))}
    promised = {site.name for site in slots.promised}
    units = defaultdict(list)
    for site in sorted(queue, key=lambda one: (ranks.get(one.name, len(ranks)), one.name not in promised, _cost(one))):
        units[site.pool, slots.unit_of(site)].append(site)
    return list(units.values())


def _cost(site: NodeUpgradeState) -> tuple[object, ...]:
    """Broken nodes first and blocked ones last. Idle ones early: a bad driver then shows before any job is lost."""
    clearance = plan_drain(site)
    works = all(pod.is_ready for pod in site.running)
    return bool(clearance.blockers), works, not site.node.is_cordoned, bool(clearance.due), site.name
