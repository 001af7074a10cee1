"""Measure a run with nothing to do, the doctor, an upgrade and the labelling of new nodes on thousands of nodes."""

import statistics
import time
from collections import Counter
from contextlib import contextmanager

from ..lab.lab import running_lab
from ..lab.proxy import faulty_proxy
from .fleet import Fleet

SMALL, LARGE, NEW_NODES, ROUNDS = 500, 5000, 1000, 9
MAX_REQUESTS, MAX_CPU_RATIO, MAX_IDLE_MEGABYTES, MAX_MEGABYTES = 40, 2.5, 250, 500
# The proxy answers one in this many node writes with 429.
_THROTTLE_EVERY = 20


def measure(lab, playbook, _directory):
    """Print the figures, and return the names of the cases that exceed a limit."""
    with _fleet(SMALL, playbook) as fleet:
        missed = _labelling(fleet, playbook.on(fleet.lab))
    with _fleet(SMALL, playbook) as fleet:
        small = _heavy_work(fleet, playbook.on(fleet.lab))
    with _fleet(LARGE, playbook) as fleet:
        missed += _idle(lab, fleet, playbook)
        large = _heavy_work(fleet, playbook.on(fleet.lab))
    print(f"\nWith {fleet.pods // LARGE} pods on each node\n")
    print("| Run | Nodes | Wall | CPU | Memory | Requests | Reconciles |\n|---|---|---|---|---|---|---|")
    for case in small:
        for size, (cost, requests, reconciles) in ((SMALL, small[case]), (LARGE, large[case])):
            times = f"{cost.seconds:.1f} s | {cost.cpu:.1f} s"
            print(f"| {case} | {size} | {times} | {cost.megabytes:.0f} MB | {requests} | {reconciles} |")
        before, after = (costs[case][0].seconds / costs[case][2] for costs in (small, large))
        if large[case][0].megabytes > MAX_MEGABYTES or after / before > LARGE / SMALL:
            missed.append(case)
    return missed


@contextmanager
def _fleet(size, playbook):
    with running_lab() as lab:
        fleet = Fleet(lab, lambda: playbook.on(lab)("gpufleet.nvidia.cluster"))
        fleet.grow(size)
        yield fleet


def _idle(lab, fleet, playbook):
    def cost(cluster):
        with cluster.audit() as requests:
            spent = playbook.on(cluster)("gpufleet.nvidia.cluster", "-e", '{"operands_spec": {}}', sample_memory=True)
        return spent.cpu, spent.megabytes, len(requests), len(requests.writes)

    lab.add_gpu_nodes(3)
    playbook("gpufleet.nvidia.cluster")
    rounds = [(cost(lab), cost(fleet.lab)) for _ in range(ROUNDS + 1)][1:]
    ratio = statistics.median(large[0] / small[0] for small, large in rounds)
    print(f"\nNothing to do; medians of {ROUNDS} runs. The ratio of CPU is {ratio:.2f}.\n")
    print("| Nodes | CPU | Memory | Requests | Writes |\n|---|---|---|---|---|")
    for size, runs in zip((3, fleet.size), zip(*rounds, strict=True), strict=True):
        cpu, megabytes, requests, writes = map(statistics.median, zip(*runs, strict=True))
        print(f"| {size} | {cpu:.2f} s | {megabytes:.0f} MB | {requests} | {writes} |")
    is_over = ratio > MAX_CPU_RATIO or megabytes > MAX_IDLE_MEGABYTES or requests > MAX_REQUESTS or writes
    return ["nothing to do on a large fleet"] if is_over else []


def _heavy_work(fleet, playbook):
    """Measure the doctor, and an upgrade that marks every node as upgrade-required, starts one and evicts its jobs."""

    def cost(*arguments):
        with fleet.lab.audit() as requests:
            spent = playbook(*arguments, sample_memory=True)
        lists = [event["requestURI"] for event in requests if event["requestURI"].startswith("/api/v1/nodes?")]
        return spent, len(requests), sum("continue=" not in uri and "watch=" not in uri for uri in lists)

    fleet.break_the_model()
    doctor = cost("gpufleet.nvidia.doctor", "-e", "doctor_json=fleet.json doctor_html=fleet.html")
    assert f"Serving: {fleet.size - 1} of {fleet.size} nodes." in doctor[0].printed
    fleet.set_driver("600.1")
    upgrade = cost(playbook.of_tasks("upgrade", {"gpufleet.nvidia.driver_upgrade": {"wait": False}}))
    assert "evicted from gpu-" in upgrade[0].printed
    return {"The doctor": doctor, "driver_upgrade": upgrade}


def _labelling(fleet, playbook):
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

    fleet.add_new_nodes(NEW_NODES)
    with faulty_proxy(fleet.lab, throttle, relaying) as url, fleet.lab.audit() as requests:
        login = {"host": url, "api_key": fleet.lab.plane.tokens["gpufleet"]}
        cost = playbook(playbook.of_tasks("label", {"gpufleet.nvidia.cluster_policy": login}))
    writes = Counter(requests.written("nodes"))
    print(f"\nLabelling {NEW_NODES} new nodes\n")
    print("| Wall | Nodes written | Writes | Most at once | 429s | Shortest backoff |\n|---|---|---|---|---|---|")
    counts = f"{len(writes)} | {writes.total()} | {max(concurrency)} | {len(backoffs)}"
    print(f"| {cost.seconds:.1f} s | {counts} | {min(backoffs):.2f} s |")
    is_correct = len(writes) == writes.total() == NEW_NODES and max(concurrency) > 1 and min(backoffs) >= 0.1
    return [] if is_correct else ["labelling"]
