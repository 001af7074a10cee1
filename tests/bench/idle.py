"""What a run with nothing to do costs, beside kubernetes.core applying the same objects."""

import json
import statistics

from ..cluster.support import OPERAND, OWNED_KINDS

ROUNDS = 9
MAX_REQUESTS, MAX_CPU_SHARE = 25, 0.6
_THEIRS = "kubernetes.core, one list"


def _as_defined(obj):
    """With the server's defaults in it, which is the kindest case for change detection."""
    metadata = {key: obj["metadata"][key] for key in ("name", "namespace", "labels") if key in obj["metadata"]}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


def measure(lab, playbook, directory):
    """Prints the figures, and returns what is over its limit."""
    (directory / "values.yaml").write_text("{}")
    lab.add_gpu_nodes(3)

    def cost(*arguments):
        with lab.audit() as requests:
            cpu = playbook(*arguments).cpu
        return cpu, len(requests), len(requests.writes)

    shipped = ("gpufleet.nvidia.cluster", "-e", "operands_src=values.yaml")
    playbook(*shipped)
    objects = [_as_defined(obj) for kind in OWNED_KINDS for obj in lab.api.list(kind, labels=OPERAND)]
    (directory / "objects.json").write_text(json.dumps(objects))
    theirs = {"kubernetes.core.k8s": {"definition": "{{ lookup('file', 'objects.json') | from_json }}", "apply": True}}
    ours = {"gpufleet.nvidia.cluster_policy": {"src": "values.yaml"}}
    cases = {
        "cluster_policy, one task": (playbook.of_tasks("ours", ours),),
        "the cluster playbook": shipped,
        _THEIRS: (playbook.of_tasks("theirs", theirs),),
        "a task that does nothing": (playbook.of_tasks("empty", {"debug": {}}),),
    }
    # The cases take turns, so that a busy moment falls on all alike. The first round fills the caches.
    rounds = [{case: cost(*arguments) for case, arguments in cases.items()} for _ in range(ROUNDS + 1)][1:]

    print(f"\nNothing to do: {len(objects)} objects, 3 nodes; medians of {ROUNDS} runs\n")
    print("| Run | CPU | Share | Requests | Writes |\n|---|---|---|---|---|")
    missed = []
    for case in cases:
        cpu, requests, writes = map(statistics.median, zip(*(one[case] for one in rounds), strict=True))
        share = statistics.median(one[case][0] / one[_THEIRS][0] for one in rounds)
        print(f"| {case} | {cpu:.2f} s | {share:.2f} | {requests} | {writes} |")
        if case != _THEIRS and (share > MAX_CPU_SHARE or requests > MAX_REQUESTS or writes):
            missed.append(case)
    return missed
