"""Measure the operator's latency, writes and memory. The operator runs with its ServiceAccount's token."""

import statistics
import subprocess
import time
from contextlib import contextmanager

from ..cluster.operators import await_ready
from ..cluster.support import EXPORTER, PLUGIN, pod_spec
from ..lab.api import eventually
from ..lab.binaries import binary
from ..lab.machines import heartbeat
from .running import running_operator

NODES, ROUNDS, IDLE_SECONDS, RECONCILES = 3, 9, 130, 2000
MAX_SECONDS, MAX_WRITES, MAX_MEGABYTES, MAX_GROWTH = 1, 10, 150, 0.1
# This is longer than the operator delays a status write that only changes a message.
_QUIET_SECONDS = 11


@contextmanager
def _running(lab, playbook):
    lab.add_gpu_nodes(NODES, start_seconds=0.5)
    playbook("gpufleet.nvidia.cluster")
    with running_operator(lab, playbook) as running:
        yield running


def _writes(requests):
    return [event for event in requests.writes if event["objectRef"]["resource"] != "leases"]


def measure(lab, playbook, _directory):
    """Print the figures, and return the names of the cases that exceed a limit."""
    api = lab.api

    def kubectl(*arguments):
        command = (binary("kubectl"), "--kubeconfig", lab.kubeconfig, "--namespace=gpu-operator", *arguments)
        subprocess.run(command, check=True, capture_output=True)

    def image_of(name):
        return pod_spec(api, name)["containers"][0]["image"]

    def edit(turn):
        patch = f'{{"spec": {{"devicePlugin": {{"version": "v{turn}"}}}}}}'
        kubectl("patch", "clusterpolicy", "cluster-policy", "--type=merge", "--patch", patch)
        return lambda: image_of(PLUGIN).endswith(f":v{turn}")

    def change_image(_turn):
        kubectl("set", "image", f"daemonset/{EXPORTER}", f"{EXPORTER}=by-hand")
        return lambda: image_of(EXPORTER) != "by-hand"

    def delete(_turn):
        kubectl("delete", "serviceaccount", "nvidia-device-plugin", "--wait=false")
        return lambda: api.get("ServiceAccount", "nvidia-device-plugin")

    def cost(act, turn):
        with lab.audit() as requests:
            is_done, began = act(turn), time.monotonic()
            eventually(is_done)
            seconds = time.monotonic() - began
            running.await_quiet(1.5)
            await_ready(api)
            running.await_quiet(_QUIET_SECONDS if turn == 0 else 1.5)
        return seconds, len(_writes(requests))

    cases = {
        "An edit of the ClusterPolicy": edit,
        "An image that was changed by hand": change_image,
        "A deleted ServiceAccount": delete,
    }
    missed = []
    with _running(lab, playbook) as running:
        print(f"\nThe operator, on {NODES} nodes; {ROUNDS} rounds\n")
        print("| Cause | Corrected after, median | Slowest | Most writes until quiet |\n|---|---|---|---|")
        for case, act in cases.items():
            seconds, writes = zip(*(cost(act, turn) for turn in range(ROUNDS)), strict=True)
            print(f"| {case} | {statistics.median(seconds):.2f} s | {max(seconds):.2f} s | {max(writes)} |")
            if statistics.median(seconds) > MAX_SECONDS or max(writes) > MAX_WRITES:
                missed.append(case)
        return missed + _idle(lab, running)


def _idle(lab, running):
    reconciles, printed, cpu = running.reconciles, len(running.log.read_text()), running.cpu_seconds
    with lab.audit() as requests:
        for second in range(IDLE_SECONDS):
            heartbeat(lab.api, f"gpu-{second % NODES}")
            time.sleep(1)
    activity = running.reconciles - reconciles, len(_writes(requests)), len(running.log.read_text()) - printed
    print(f"\nIdle for {IDLE_SECONDS} s, with a heartbeat each second\n")
    print("| Reconciles | Writes, except to the Lease | Printed | Share of a core | Memory |\n|---|---|---|---|---|")
    share, memory = (running.cpu_seconds - cpu) / IDLE_SECONDS, running.megabytes
    print(f"| {activity[0]} | {activity[1]} | {activity[2]} bytes | {share:.3f} | {memory:.0f} MB |")
    return ["the idle operator"] if any(activity) or memory > MAX_MEGABYTES else []


def soak(lab, playbook, _directory):
    """Measure memory over many reconciles, each of which rolls an operand, relabels all pods or checks a node."""
    api, rows = lab.api, []
    turns = (
        lambda n: api.patch("ClusterPolicy", "cluster-policy", {"spec": {"gfd": {"version": f"v{n}"}}}),
        lambda n: api.patch("ClusterPolicy", "cluster-policy", {"spec": {"daemonsets": {"labels": {"turn": f"{n}"}}}}),
        *[lambda n: api.label("gpu-0", {"turn": f"{n}"})] * 98,
    )
    with _running(lab, playbook) as running:
        print("\nThe operator's memory\n\n| Reconciles | Allocated | With mapped files |\n|---|---|---|")
        turn = 0
        for goal in (20, *range(RECONCILES // 4, RECONCILES + 1, RECONCILES // 4)):
            while (reconciles := running.reconciles) < goal:
                turn += 1
                turns[turn % len(turns)](turn)
                eventually(lambda reconciles=reconciles: running.reconciles > reconciles, "a reconcile")
            rows.append((running.allocated, running.megabytes))
            print(f"| {reconciles} | {rows[-1][0]:.1f} MB | {rows[-1][1]:.1f} MB |", flush=True)
    allocated, totals = zip(*rows, strict=True)
    is_over = max(totals) > MAX_MEGABYTES or allocated[-1] > allocated[0] * (1 + MAX_GROWTH)
    return ["the operator's memory"] if is_over else []
