"""What is wrong on a node whose new driver has failed, and the way back."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from .._common.data import Json
from .._common.text import truncate_list
from .._fleet.pod_conditions import NODE_DOWN
from .._operands.base.placement import POLICY_POOL
from .node_state import NodeUpgradeState
from .record import SKIP_LABEL, Purpose, UpgradeState


def failure_of(site: NodeUpgradeState) -> str:
    what, pods = (
        ("validator", site.validators) if site.record.failed == UpgradeState.VALIDATE else ("driver", site.running)
    )
    unready = [pod for pod in pods if not pod.is_ready]
    trouble = (
        f"{site.surroundings.trouble(unready[0])} Its pod is {unready[0].qualified_name}."
        if unready
        else "it has no pod." * (not pods)
    )
    return f"{site.name}: its {what} has failed: {NODE_DOWN.cause if site.node.is_not_ready else trouble}".strip()


def module_in_use(site: NodeUpgradeState) -> str:
    jobs = truncate_list(site.jobs_holding_module, 10)
    return f"NVIDIA's driver manager keeps failing. It cannot unload the old driver while that is used by {jobs}."


def recovery_advice(site: NodeUpgradeState) -> str:
    if back := site.way_back(site.record.previous):
        prefix, place = ("driver.", "") if site.pool == POLICY_POOL else ("", f" in NVIDIADriver {site.pool}")
        settings = spelled_out(back, prefix + "{} to {}")
        way = f"set {settings}{place} and run again, which is what upgrade_rollback=true does"
    elif site.record.purpose == Purpose.UPGRADE:
        way = "undo the last change to the driver's settings or pools, and run again"
    else:
        way = "repair the host, and run again"
    return f"The way back: {way}. To go on without this node, label it {SKIP_LABEL}=true."


def spelled_out(edit: Json, form: str) -> str:
    values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in edit.items()}
    return " and ".join(form.format(name, value) for name, value in values.items())


def rollback_patches(sites: Sequence[NodeUpgradeState]) -> dict[str, Json]:
    """For each pool with a failed node, the edit that restores what most of its nodes ran."""
    ways = {}
    for pool, failed in {site.pool: site for site in sites if site.halts_its_pool}.items():
        earlier = (site.record.previous or site.settings for site in sites if site.pool == pool)
        edits = Counter(tuple(edit.items()) for edit in map(failed.way_back, earlier) if edit)
        if failed.way_back(failed.record.previous):
            ways[pool] = dict(edits.most_common(1)[0][0])
    return ways


def halted_pools(sites: Sequence[NodeUpgradeState]) -> dict[str, str]:
    failed = defaultdict(list)
    for site in sites:
        if site.halts_its_pool:
            failed[site.pool].append(site.name)
    return {pool: f"held back until {truncate_list(names)} has recovered." for pool, names in failed.items()}


def halted_nodes(queue: Sequence[NodeUpgradeState], sites: Sequence[NodeUpgradeState]) -> list[tuple[str, str]]:
    """The queued nodes that a failure keeps from starting. A failed node that is due itself may yet recover."""
    halts = halted_pools([site for site in sites if not site.needs_upgrade])
    return [(site.name, halts[site.pool]) for site in queue if site.pool in halts]
