"""Measure the plan of an upgrade for thousands of nodes and their jobs."""

import json

from .rollout import NEW_DRIVER

MAX_SECONDS, MAX_MEGABYTES = 60, 500
POLICIES = {
    "The default": {},
    "50 nodes at a time, in three waves": {"maxParallelUpgrades": 50, "waves": [1, "10%"], "soak": "30m"},
}


def measure(fleet):
    """Print the figures, and return the names of the cases that exceed a limit."""
    directory, missed = fleet.playbook.directory, []
    print(f"\nA plan for {fleet.size:,} nodes\n")
    print("| `upgradePolicy` | Jobs | On several nodes | Wall | CPU | Memory | Requests |")
    print("|---|---|---|---|---|---|---|")
    for case, policy in POLICIES.items():
        (directory / "values.yaml").write_text(json.dumps({"driver": {"version": NEW_DRIVER, "upgradePolicy": policy}}))
        with fleet.lab.audit() as requests:
            files = "operands_src=values.yaml upgrade_plan_out=plan.json"
            cost = fleet.playbook("gpufleet.nvidia.upgrade", "--check", "-e", files, sample_memory=True)
        plan = json.loads((directory / "plan.json").read_text())
        assert sum(bool(node["end"]) for node in plan["nodes"]) == fleet.size
        assert all(job["evicted_at"] for job in plan["jobs"])
        assert not requests.writes
        jobs = f"{len(plan['jobs']):,} | {sum(len(job['nodes']) > 1 for job in plan['jobs']):,}"
        spent = f"{cost.seconds:.0f} s | {cost.cpu:.0f} s | {cost.megabytes:.0f} MB | {len(requests):,}"
        print(f"| {case} | {jobs} | {spent} |")
        if cost.seconds > MAX_SECONDS or cost.megabytes > MAX_MEGABYTES:
            missed.append(f"the plan ({case.lower()})")
    return missed
