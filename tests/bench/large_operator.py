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


def others(fleet, operator):
    """Print the figures, and return the names of the cases that exceed a limit. So do the other parts."""
    with operator.profiled("others"):
        lists, cpu = cost_of_other_people(fleet, operator)
    print(f"\nOther people's {TURNS * WRITES_PER_TURN} writes, with no rollout\n")
    print(f"| Nodes | CPU | LISTs |\n|---|---|---|\n| {fleet.size:,} | {cpu:.2f} s | {by_resource(lists)} |")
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
    print(f"\nFrom an edit to its DaemonSet; {EDITS} edits\n")
    print(f"| Nodes | Median | Slowest |\n|---|---|---|\n| {fleet.size:,} | {median:.2f} s | {max(seconds):.2f} s |")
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
    print("\nAfter the API server's restart\n")
    print("| Nodes | Works again after | CPU | LISTs | Most of one kind |\n|---|---|---|---|---|")
    print(f"| {fleet.size:,} | {seconds:.1f} s | {operator.cpu_seconds - cpu:.1f} s | {lists.total()} | {most} |")
    print(f"\nIt listed: {by_resource(lists)}.")
    return ["LISTs after a restart"] if most > 1 else []


def memory(fleet, operator):
    """The operator begins a rollout, and the upgrade playbook takes that further."""
    await_quiet(fleet.lab, operator)
    idle = operator.megabytes
    print(f"\nMemory on {fleet.size:,} nodes with {fleet.pods:,} pods\n")
    print(f"| Run | Idle | Peak | Until {FIRST_NODES} nodes are upgraded: wall | CPU | Requests |")
    print("|---|---|---|---|---|---|")

    def peak_in_rollout(case, running, idle_text):
        span = upgrade_nodes(fleet, running, FIRST_NODES)
        cost = f"{span.seconds:.0f} s | {span.cpu:.0f} s | {span.requests:,}"
        print(f"| {case} | {idle_text} | {running.peak_megabytes:.0f} MB | {cost} |")
        return running.peak_megabytes

    with heartbeats(fleet), other_people(fleet):
        set_new_driver(fleet)
        is_over = peak_in_rollout("The operator", operator, f"{idle:.0f} MB") > MAX_OPERATOR_MEGABYTES
        missed = ["the operator's memory on a large fleet"] if is_over else []
        operator.stop()
        with running_upgrade(fleet) as upgrade:
            is_over = peak_in_rollout("The `upgrade` playbook", upgrade, "") > MAX_PLAYBOOK_MEGABYTES
    return missed + (["the upgrade playbook's memory"] if is_over else [])
