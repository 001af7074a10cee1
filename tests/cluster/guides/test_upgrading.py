import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ...lab.api import eventually
from ...lab.lab import JOBS
from ...lab.machines import Machine, change_machine
from ..support import cordoned, drivers, jobs

OLD, NEW, UNPUBLISHED = "580.178.04", "620.70.10", "620.70.99"
NODES = ["gpu-0", "gpu-1", "gpu-2", "gpu-3"]


def on(*names):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": names}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    }


@pytest.fixture
def training_cluster(lab, policy):
    """One job has two nodes, one would not survive an eviction, and the last node is idle."""
    # The monitoring pods play no part here, and each pod costs the lab CPU.
    off = {f"nvidia.com/gpu.deploy.{name}": "false" for name in ("dcgm-exporter", "gpu-feature-discovery")}
    lab.add_gpu_nodes(len(NODES), labels=off | Machine().gfd_labels)
    policy(spec={"driver": {"version": OLD}}, wait=True)
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    shape = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "podFailurePolicy": {"rules": [rule]}}
    lab.add_batch_job("pretrain", on("gpu-0", "gpu-1"), gpus=8, **shape)
    lab.add_batch_job("sweep", on("gpu-2"), gpus=2, labels={"class": "short"}, backoffLimit=0)


def test_upgrading_and_the_readme(lab, api, policy, follow, home, training_cluster):
    """The README shows the guide's first plan, so the two share a cluster."""
    guide, readme = follow("docs/guides/upgrading.md"), follow("README.md", not_run=["make demo", "make test"])
    with lab.audit() as requests:
        guide.run("--check")
        readme.run("--check")
        printed = guide.run("upgrade_plan_out")
    plan = json.loads((home / "plan.json").read_text())
    assert requests.writes == []
    assert {job["name"]: job["outcome"] for job in plan["jobs"]} == {"pretrain": "restarts", "sweep": "waitedFor"}
    assert " ".join(" ".join(plan["text"]).split()) in " ".join(printed.split())
    assert "pretrain" in (home / "plan.html").read_text()

    (sweep,) = (name for name in jobs(api) if "sweep" in name)
    with lab.history() as history, ThreadPoolExecutor() as pool:
        run = pool.submit(guide.run, "upgrade_plan=")
        try:
            eventually(lambda: run.done() or "gpu-2" in cordoned(api), "the upgrade to wait for the job", 400)
            assert sweep in jobs(api)
        finally:
            api.delete("Job", "sweep", JOBS, propagationPolicy="Background")
        run.result()
    assert (history.restarts[0], sorted(history.restarts), history.victims) == ("gpu-3", NODES, [])
    assert drivers(api) == dict.fromkeys(NODES, f"{NEW}-ubuntu24.04")
    guide.run("kubectl get gpurollouts")

    lab.await_batch_job("pretrain")
    running = jobs(api)
    readme.finish()
    for name in NODES:
        change_machine(api, name, unpullable=UNPUBLISHED)
    with lab.history() as history:
        printed = guide.run("upgrade_rollback=true", fails=True)
    (tried,) = set(history.restarts)
    assert all(word in printed for word in (tried, "ImagePullBackOff", NEW))
    assert api.get("ClusterPolicy", "cluster-policy")["spec"]["driver"]["version"] == NEW
    assert (set(drivers(api).values()), cordoned(api), jobs(api)) == ({f"{NEW}-ubuntu24.04"}, set(), running)

    policy(spec={"driver": {"version": OLD}})
    guide.finish()
    assert "paused" in [rollout["spec"]["state"] for rollout in api.list("GPURollout")]
