"""What is wrong on a node whose new driver has failed, and the way back."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from ..._data import Json, some
from ..._operands.placement import POLICY_POOL
from ..diagnosis import NODE_DOWN, is_down, is_ready
from ..gpu_pods import pod_name
from .record import SKIP, Purpose, State
from .site import Site


def failure_of(site: Site) -> str:
    what, pods = ("validator", site.validators) if site.record.failed == State.VALIDATE else ("driver", site.running)
    unready = [pod for pod in pods if not is_ready(pod)]
    trouble = (
        f"{site.surroundings.trouble(unready[0])} Its pod is {pod_name(unready[0])}."
        if unready
        else "it has no pod." * (not pods)
    )
    return f"{site.name}: its {what} has failed: {NODE_DOWN.cause if is_down(site.node) else trouble}".strip()


def module_in_use(site: Site) -> str:
    jobs = some(site.jobs_holding_module, 10)
    return f"NVIDIA's driver manager keeps failing. It cannot unload the old driver while that is used by {jobs}."


def advice_on_failure(site: Site) -> str:
    if back := site.way_back(site.record.previous):
        prefix, place = ("driver.", "") if site.pool == POLICY_POOL else ("", f" in NVIDIADriver {site.pool}")
        settings = spelled_out(back, prefix + "{} to {}")
        way = f"set {settings}{place} and run again, which is what upgrade_rollback=true does"
    elif site.record.purpose == Purpose.UPGRADE:
        way = "undo the last change to the driver's settings or pools, and run again"
    else:
        way = "repair the host, and run again"
    return f"The way back: {way}. To go on without this node, label it {SKIP}=true."


def spelled_out(edit: Json, form: str) -> str:
    values = {name: str(value).lower() if isinstance(value, bool) else value for name, value in edit.items()}
    return " and ".join(form.format(name, value) for name, value in values.items())


def ways_back(sites: Sequence[Site]) -> dict[str, Json]:
    """For each pool with a failed node, the edit that restores what most of its nodes ran."""
    ways = {}
    for pool, failed in {site.pool: site for site in sites if site.halts_its_pool}.items():
        earlier = (site.record.previous or site.settings for site in sites if site.pool == pool)
        edits = Counter(tuple(edit.items()) for edit in map(failed.way_back, earlier) if edit)
        if failed.way_back(failed.record.previous):
            ways[pool] = dict(edits.most_common(1)[0][0])
    return ways


def halted_pools(sites: Sequence[Site]) -> dict[str, str]:
    failed = defaultdict(list)
    for site in sites:
        if site.halts_its_pool:
            failed[site.pool].append(site.name)
    return {pool: f"held back until {some(names)} has recovered." for pool, names in failed.items()}


def held_back(queue: Sequence[Site], sites: Sequence[Site]) -> list[tuple[str, str]]:
    """The queued nodes that a failure keeps from starting. A failed node that is due itself may yet recover."""
    halts = halted_pools([site for site in sites if not site.needs_upgrade])
    return [(site.name, halts[site.pool]) for site in queue if site.pool in halts]
