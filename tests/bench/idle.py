"""Measure a run with nothing to do, and compare it with kubernetes.core applying the same objects."""

import json
import statistics

from ..cluster.support import OPERAND, OWNED_KINDS

ROUNDS = 9
MAX_REQUESTS, MAX_CPU_SHARE = 25, 0.85
_BASELINE = "kubernetes.core, one list"


def _definition(obj):
    """Return the object's definition with the server's defaults, which is the easiest case for change detection."""
    metadata = {key: obj["metadata"][key] for key in ("name", "namespace", "labels") if key in obj["metadata"]}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def measure(lab, playbook, directory):
    """Print the figures, and return the names of the cases that exceed a limit."""
    (directory / "values.yaml").write_text("{}")
    lab.add_gpu_nodes(3)

    def cost(*arguments):
        with lab.audit() as requests:
            cpu = playbook(*arguments).cpu
        return cpu, len(requests), len(requests.writes)

    cluster_playbook = ("gpufleet.nvidia.cluster", "-e", "operands_src=values.yaml")
    playbook(*cluster_playbook)
    objects = [_definition(obj) for kind in OWNED_KINDS for obj in lab.api.list(kind, labels=OPERAND)]
    (directory / "objects.json").write_text(json.dumps(objects))
    baseline = {
        "kubernetes.core.k8s": {"definition": "{{ lookup('file', 'objects.json') | from_json }}", "apply": True}
    }
    our_task = {"gpufleet.nvidia.cluster_policy": {"src": "values.yaml"}}
    cases = {
        "`cluster_policy`, one task": (playbook.of_tasks("ours", our_task),),
        "The `cluster` playbook": cluster_playbook,
        _BASELINE: (playbook.of_tasks("baseline", baseline),),
        "A task that does nothing": (playbook.of_tasks("empty", {"debug": {}}),),
    }
    # The cases take turns, so that a busy moment affects them equally. The first round fills the caches.
    rounds = [{case: cost(*arguments) for case, arguments in cases.items()} for _ in range(ROUNDS + 1)][1:]

    print(f"\nNothing to do: {len(objects)} objects, 3 nodes; medians of {ROUNDS} runs\n")
    print("| Run | CPU | Share | Requests | Writes |\n|---|---|---|---|---|")
    missed = []
    for case in cases:
        cpu, requests, writes = map(statistics.median, zip(*(costs[case] for costs in rounds), strict=True))
        share = statistics.median(costs[case][0] / costs[_BASELINE][0] for costs in rounds)
        print(f"| {case} | {cpu:.2f} s | {share:.2f} | {requests} | {writes} |")
        if case != _BASELINE and (share > MAX_CPU_SHARE or requests > MAX_REQUESTS or writes):
            missed.append(case)
    return missed
