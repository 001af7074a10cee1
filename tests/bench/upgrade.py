"""Measure how long the upgrade playbook takes on a fleet whose pods start quickly."""

import json
import statistics

from ..cluster.support import drivers

NODES, AT_ONCE, ROUNDS = 10, 2, 3
START_SECONDS, MAX_SECONDS = 0.5, 31


def measure(lab, playbook, directory):
    """Print the figures, and return the names of the cases that exceed a limit."""

    def play(name, version):
        values = {"driver": {"version": version, "upgradePolicy": {"maxParallelUpgrades": AT_ONCE}}}
        (directory / "values.yaml").write_text(json.dumps(values))
        return playbook(f"gpufleet.nvidia.{name}", "-e", "operands_src=values.yaml").seconds

    lab.add_gpu_nodes(NODES, start_seconds=START_SECONDS)
    play("cluster", "600.0")
    rounds = []
    for version in (f"600.{index + 1}" for index in range(ROUNDS)):
        with lab.history() as history, lab.audit() as requests:
            seconds = play("upgrade", version)
        assert set(drivers(lab.api).values()) == {f"{version}-ubuntu24.04"}
        rounds.append((seconds, history.most_at_once, len(history.restarts), len(requests), len(requests.writes)))

    print(f"\nUpgrading {NODES} nodes, {AT_ONCE} at a time; a pod starts in {START_SECONDS} s\n")
    print("| Wall | Most cordoned | Driver restarts | Requests | Writes |\n|---|---|---|---|---|")
    seconds, *counts = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {seconds:.1f} s | {' | '.join(map(str, counts))} |")
    print(f"\nMedians of {ROUNDS} upgrades, which took {', '.join(f'{row[0]:.1f}' for row in rounds)} s.")
    is_over = any(row[0] > MAX_SECONDS or row[1:3] != (AT_ONCE, NODES) for row in rounds)
    return ["the upgrade"] if is_over else []
