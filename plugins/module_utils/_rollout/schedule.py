"""A pass over the whole fleet: advance the nodes that are under way, and start as many more as may go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from .._common.text import truncate_list
from .._engine.plan import Plan, patch_step
from .._k8s.views import Node
from .budget import DisruptionBudget
from .failure import halted_nodes, halted_pools
from .node_state import NodeUpgradeState
from .pending import impact_of
from .queue import RolloutOptions, admit
from .record import SKIP_LABEL, STATE_LABEL, Purpose, UpgradeState, is_in_progress, kept_drained
from .state_machine import NodeStateMachine


def plan_upgrade(
    sites: Sequence[NodeUpgradeState], slots: DisruptionBudget, consent: RolloutOptions, now: datetime
) -> Plan:
    plan, halts = Plan(), halted_pools(sites)
    moving = [site for site in sites if site.is_advancing]
    for site in moving:
        machine = NodeStateMachine(site, now, halts.get(site.pool, ""))
        if site.record.purpose == Purpose.RETURN and site.record.failed and site.needs_upgrade and consent.covers(site):
            plan += machine.enter(UpgradeState.EVICT, "its driver is to be replaced", purpose=Purpose.UPGRADE.value)
        else:
            plan += machine.advance()
    for site in sites:
        is_drained = site.state == UpgradeState.MAINTENANCE and not site.is_advancing
        if is_drained and (drained := kept_drained(site.node)) != site.node:
            plan.steps.append(patch_step(site.node, drained, "kept drained for maintenance", is_news=True))
    due = [site for site in sites if site.needs_upgrade and consent.covers(site)]
    queue = [site for site in due if not site.is_under_way]
    marks = [
        (site, UpgradeState.REQUIRED, "it needs a driver upgrade")
        for site in queue
        if site.state != UpgradeState.REQUIRED
    ]
    marks += [
        (site, UpgradeState.DONE, "it needs no upgrade any more")
        for site in sites
        if site.state == UpgradeState.REQUIRED and not site.needs_upgrade
    ]
    plan.steps += [
        patch_step(site.node, site.node.with_metadata(labels={STATE_LABEL: state.value}), why)
        for site, state, why in marks
    ]
    if skipped := [site.name for site in queue if site.is_skipped]:
        plan.warnings.append(f"{truncate_list(skipped)} keeps its driver, because of its label {SKIP_LABEL}.")
    if in_repair := [site.name for site in due if site.record.purpose == Purpose.MAINTENANCE]:
        plan.stalls.append(
            f"{truncate_list(in_repair)}: drained for maintenance. Set it to serving with gpu_node, then run again."
        )
    queue = [site for site in queue if not site.is_skipped]
    plan += impact_of([*(site for site in moving if site.record.purpose == Purpose.UPGRADE), *queue])
    plan.refusals += halted_nodes(queue, sites)
    _count_down(plan)
    plan += admit(sites, queue, slots, consent, halts)
    # A mark changes the node's version, so its slot has to wait for the next pass.
    if all(site.state == UpgradeState.REQUIRED for site in slots.taken):
        plan.steps += slots.steps(now, Purpose.UPGRADE)
    return plan


def _count_down(plan: Plan) -> None:
    left = set(plan.upgrades)
    for index, step in enumerate(plan.steps):
        if step.is_news and isinstance(step.after, Node) and not is_in_progress(step.after):
            left.discard(step.key.name)
            plan.steps[index] = replace(step, remark=f" ({len(left)} more in this run)")
