"""Measure a run with nothing to do, the doctor and the labelling of new nodes on thousands of nodes."""

import statistics
import time
from collections import Counter
from contextlib import contextmanager

from ..lab.lab import running_lab
from ..lab.proxy import faulty_proxy
from .fleet import running_fleet

ROUNDS = 9
MAX_REQUESTS, MAX_CPU_RATIO, MAX_IDLE_MEGABYTES, MAX_MEGABYTES = 40, 2.5, 250, 500
# The proxy answers one in this many node writes with 429.
_THROTTLE_EVERY = 20


def measure(fleet):
    """Print the figures, and return the names of the cases that exceed a limit."""
    with running_fleet(max(fleet.size // 10, 2), fleet.playbook) as small:
        missed = _doctor(small, fleet) + _labelling(small, max(fleet.size // 5, _THROTTLE_EVERY))
    return missed + _idle(fleet)


def _idle(fleet):
    def cost(cluster):
        with cluster.audit() as requests:
            spent = fleet.playbook.on(cluster)(
                "gpufleet.nvidia.cluster", "-e", '{"operands_spec": {}}', sample_memory=True
            )
        return spent.cpu, spent.megabytes, len(requests), len(requests.writes)

    with running_lab() as lab:
        lab.add_gpu_nodes(3)
        fleet.playbook.on(lab)("gpufleet.nvidia.cluster")
        rounds = [(cost(lab), cost(fleet.lab)) for _ in range(ROUNDS + 1)][1:]
    ratio = statistics.median(large[0] / small[0] for small, large in rounds)
    print(f"\nNothing to do; medians of {ROUNDS} runs. The ratio of CPU is {ratio:.2f}.\n")
    print("| Nodes | CPU | Memory | Requests | Writes |\n|---|---|---|---|---|")
    for size, runs in zip((3, fleet.size), zip(*rounds, strict=True), strict=True):
        cpu, megabytes, requests, writes = map(statistics.median, zip(*runs, strict=True))
        print(f"| {size:,} | {cpu:.2f} s | {megabytes:.0f} MB | {requests} | {writes} |")
    is_over = ratio > MAX_CPU_RATIO or megabytes > MAX_IDLE_MEGABYTES or requests > MAX_REQUESTS or writes
    return ["nothing to do on a large fleet"] if is_over else []


def _doctor(small, large):
    print("\nThe doctor, with its JSON and page\n")
    print("| Nodes | Wall | CPU | Memory | Requests |\n|---|---|---|---|---|")
    seconds_per_node = []
    for fleet in (small, large):
        with fleet.with_broken_node(), fleet.lab.audit() as requests:
            files = "doctor_json=fleet.json doctor_html=fleet.html"
            cost = fleet.playbook("gpufleet.nvidia.doctor", "-e", files, sample_memory=True)
        assert f"{fleet.size - 1} of {fleet.size} nodes" in cost.printed.replace(",", "")
        times = f"{cost.seconds:.1f} s | {cost.cpu:.1f} s"
        print(f"| {fleet.size:,} | {times} | {cost.megabytes:.0f} MB | {len(requests)} |")
        seconds_per_node.append(cost.seconds / fleet.size)
    return ["the doctor"] if cost.megabytes > MAX_MEGABYTES or seconds_per_node[1] > seconds_per_node[0] else []


def _labelling(fleet, new_nodes):
    playbook = fleet.playbook
    tries, refused, backoffs, running, concurrency = Counter(), {}, [], [], []

    def throttle(method, path):
        if method != "PATCH" or "/nodes/" not in path:
            return None
        tries[path] += 1
        if path in refused:
            backoffs.append(time.monotonic() - refused.pop(path))
        elif len(tries) % _THROTTLE_EVERY == 0:
            refused[path] = time.monotonic()
            return 429, {}
        return None

    @contextmanager
    def relaying():
        running.append(None)
        concurrency.append(len(running))
        yield
        running.pop()

    fleet.add_new_nodes(new_nodes)
    with faulty_proxy(fleet.lab, throttle, relaying) as url, fleet.lab.audit() as requests:
        login = {"host": url, "api_key": fleet.lab.plane.tokens["gpufleet"]}
        cost = playbook(playbook.of_tasks("label", {"gpufleet.nvidia.cluster_policy": login}))
    writes = Counter(requests.written("nodes"))
    print(f"\nLabelling {new_nodes} new nodes\n")
    print("| Wall | Nodes written | Writes | Most at once | 429s | Shortest backoff |\n|---|---|---|---|---|---|")
    counts = f"{len(writes)} | {writes.total()} | {max(concurrency)} | {len(backoffs)}"
    print(f"| {cost.seconds:.1f} s | {counts} | {min(backoffs):.2f} s |")
    is_correct = len(writes) == writes.total() == new_nodes and max(concurrency) > 1 and min(backoffs) >= 0.1
    return [] if is_correct else ["labelling"]
