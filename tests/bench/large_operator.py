"""Measure the operator on thousands of nodes. The parts share one run of it, and `memory` comes last."""

import statistics
import time

from ..cluster.support import PLUGIN, pod_spec
from .rollout import FIRST_NODES, running_upgrade, set_new_driver, upgrade_nodes
from .traffic import (
    TURNS,
    WRITES_PER_TURN,
    await_quiet,
    by_resource,
    cost_of_other_people,
    heartbeats,
    lists_in,
    other_people,
)

EDITS, SECONDS_BETWEEN_EDITS = 10, 5
MAX_EDIT_SECONDS, MAX_OPERATOR_MEGABYTES, MAX_PLAYBOOK_MEGABYTES = 1, 400, 500


def _print_result(fleet, *rows):
    print(f"\nThe operator on {fleet.size:,} nodes with {fleet.pods:,} pods\n\n| Measure | Result |\n|---|---|")
    for measure, result in rows:
        print(f"| {measure} | {result} |")


def others(fleet, operator):
    """Print the figures, and return the names of the cases that exceed a limit. So do the other parts."""
    with operator.profiled("others"):
        lists, cpu = cost_of_other_people(fleet, operator)
    result = f"{lists.total()} LISTs, {cpu:.2f} s of CPU"
    _print_result(fleet, (f"Other people's {TURNS * WRITES_PER_TURN} writes, with no rollout", result))
    print(f"\nIt listed: {by_resource(lists)}.")
    return ["LISTs for other people's writes (no rollout)"] if lists else []


def edit(fleet, operator):
    """Every second edit undoes the one before, so that the device plugin does not roll over the whole fleet."""
    api = fleet.lab.api

    def image():
        return pod_spec(api, PLUGIN)["containers"][0]["image"]

    def seconds_until_acted_on(version):
        before, began = image(), time.monotonic()
        api.patch("ClusterPolicy", "cluster-policy", {"spec": {"devicePlugin": {"version": version}}})
        operator.wait_for(lambda: image() != before, "the DaemonSet")
        seconds = time.monotonic() - began
        time.sleep(SECONDS_BETWEEN_EDITS)
        return seconds

    await_quiet(fleet.lab, operator)
    with heartbeats(fleet), operator.profiled("edit"):
        seconds = [seconds_until_acted_on(None if turn % 2 else f"v{turn}") for turn in range(EDITS)]
    fleet.await_operands(fleet.size)
    median = statistics.median(seconds)
    _print_result(fleet, ("From an edit to its DaemonSet", f"{median:.2f} s; the slowest {max(seconds):.2f} s"))
    return ["from an edit to its DaemonSet"] if median > MAX_EDIT_SECONDS else []


def restart(fleet, operator):
    """A ServiceAccount is deleted once the API server is back. Its return shows that the operator works again."""
    api = fleet.lab.api
    await_quiet(fleet.lab, operator)
    cpu = operator.cpu_seconds
    with fleet.lab.audit() as requests, operator.profiled("restart"):
        with fleet.lab.plane.outage():
            pass
        began = time.monotonic()
        api.delete("ServiceAccount", "nvidia-device-plugin")
        operator.wait_for(lambda: api.get("ServiceAccount", "nvidia-device-plugin"), "the ServiceAccount")
        seconds = time.monotonic() - began
        await_quiet(fleet.lab, operator)
    lists = lists_in(requests)
    most = max(lists.values(), default=0)
    result = f"{lists.total()} LISTs, at most {most} of one kind, {operator.cpu_seconds - cpu:.1f} s of CPU"
    _print_result(fleet, ("After the API server's restart", f"{result}; it works again after {seconds:.0f} s"))
    print(f"\nIt listed: {by_resource(lists)}.")
    return ["LISTs after a restart"] if most > 1 else []


def memory(fleet, operator):
    """The operator begins a rollout, and the upgrade playbook takes that further."""
    await_quiet(fleet.lab, operator)
    idle = operator.megabytes
    with heartbeats(fleet), other_people(fleet):
        set_new_driver(fleet)
        first = upgrade_nodes(fleet, operator, FIRST_NODES)
        operator.stop()
        with running_upgrade(fleet) as upgrade:
            upgrade_nodes(fleet, upgrade, FIRST_NODES)
    _print_result(
        fleet,
        ("The operator's peak", f"{operator.peak_megabytes:.0f} MB; idle {idle:.0f} MB"),
        ("The `upgrade` playbook's peak", f"{upgrade.peak_megabytes:.0f} MB"),
    )
    cost = f"{first.seconds:.0f} s, {first.cpu:.0f} s of CPU and {first.requests:,} requests"
    print(f"\nThe operator's first {FIRST_NODES} nodes took {cost}.")
    limits = ((operator, MAX_OPERATOR_MEGABYTES), (upgrade, MAX_PLAYBOOK_MEGABYTES))
    return [f"memory on a large fleet ({running.name})" for running, limit in limits if running.peak_megabytes > limit]
