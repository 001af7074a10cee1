"""Measure what one node's upgrade costs in a small fleet and in a large one, while the rollout really moves."""

import time
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

from .fleet import running_fleet
from .running import RunningPlaybook, running_operator
from .traffic import TURNS, WRITES_PER_TURN, by_resource, cost_of_other_people, heartbeats, lists_in, other_people

SMALL = 20
NEW_DRIVER = "600.1"
# Each run first upgrades a few nodes that are reported apart, since it reads the fleet and marks the due nodes then.
FIRST_NODES, MEASURED_NODES = 2, 6
MAX_CPU_RATIO, MAX_LISTS = 1.5, 10


class Span(NamedTuple):
    """A span lasts until the end of a node's upgrade."""

    seconds: float
    cpu: float
    requests: int
    lists: Counter


class Run(NamedTuple):
    first: Span
    measured: Span
    lists_for_others: Counter
    cpu_for_others: float


def set_new_driver(fleet):
    fleet.lab.api.patch("ClusterPolicy", "cluster-policy", {"spec": {"driver": {"version": NEW_DRIVER}}})


@contextmanager
def running_upgrade(fleet):
    """Run the upgrade playbook, which takes the stored rollout further."""
    upgrade = RunningPlaybook(fleet.playbook, "upgrade")
    try:
        yield upgrade
    finally:
        upgrade.stop()


def upgrade_nodes(fleet, running, count):
    """Wait until so many more nodes are upgraded, and return what that has cost."""
    goal, began, cpu = len(fleet.kubelets.upgraded) + count, time.monotonic(), running.cpu_seconds
    with fleet.lab.audit() as requests:
        running.wait_for(lambda: len(fleet.kubelets.upgraded) >= goal, f"{goal} upgraded nodes")
        seconds, cpu = time.monotonic() - began, running.cpu_seconds - cpu
    return Span(seconds, cpu, len(requests), lists_in(requests))


def _run(fleet, running):
    with heartbeats(fleet), other_people(fleet):
        first = upgrade_nodes(fleet, running, FIRST_NODES)
    # Those writes cost CPU by the second, and a large lab is slower. So they are measured by themselves, below.
    with running.profiled(f"rollout-{fleet.size}"):
        measured = upgrade_nodes(fleet, running, MEASURED_NODES)
    # The next node's new driver does not get ready meanwhile, so the rollout itself gives no cause for a request.
    with fleet.kubelets.holding_pods():
        return Run(first, measured, *cost_of_other_people(fleet, running))


def _runs(size, playbook):
    with running_fleet(size, playbook) as fleet:
        with running_operator(fleet.lab, fleet.playbook) as operator:
            set_new_driver(fleet)
            runs = {"The operator": _run(fleet, operator)}
        with running_upgrade(fleet) as upgrade:
            return runs | {"The `upgrade` playbook": _run(fleet, upgrade)}


def measure(size, playbook):
    """Print the figures, and return the names of the cases that exceed a limit."""
    fleets = [(nodes, _runs(nodes, playbook)) for nodes in (SMALL, size)]
    rows = [(case, nodes, runs[case]) for case in fleets[0][1] for nodes, runs in fleets]
    missed = []
    print(f"\nOne node's upgrade; the mean of {MEASURED_NODES} nodes\n")
    print("| Run by | Nodes | Wall | CPU | Ratio | Requests | LISTs |\n|---|---|---|---|---|---|---|")
    for case, nodes, run in rows:
        seconds, cpu, requests, lists = (x / MEASURED_NODES for x in (*run.measured[:3], run.measured.lists.total()))
        ratio = run.measured.cpu / fleets[0][1][case].measured.cpu
        print(f"| {case} | {nodes:,} | {seconds:.1f} s | {cpu:.2f} s | {ratio:.2f} | {requests:.0f} | {lists:.1f} |")
        limits = {
            "CPU for a node": ratio > MAX_CPU_RATIO,
            "LISTs for a node": lists > MAX_LISTS,
            "LISTs for other people's writes": run.lists_for_others,
        }
        missed += [f"{limit} ({case.lower()}, {nodes} nodes)" for limit, is_over in limits.items() if is_over]

    print(f"\nUntil {FIRST_NODES} nodes are upgraded; and {TURNS * WRITES_PER_TURN} writes of other people\n")
    print("| Run by | Nodes | First nodes: wall | CPU | Requests | Others' writes: CPU | LISTs |")
    print("|---|---|---|---|---|---|---|")
    for case, nodes, run in rows:
        first = f"{run.first.seconds:.0f} s | {run.first.cpu:.1f} s | {run.first.requests:,}"
        print(f"| {case} | {nodes:,} | {first} | {run.cpu_for_others:.2f} s | {run.lists_for_others.total()} |")
    print()
    for case, nodes, run in rows:
        print(f"{case} on {nodes:,} nodes listed for {MEASURED_NODES} of them: {by_resource(run.measured.lists)}.")
        if run.lists_for_others:
            print(f"For other people's writes it listed: {by_resource(run.lists_for_others)}.")
    return missed
