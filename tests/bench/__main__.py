"""Run the benchmarks. `make bench` runs all parts but soak, and `make bench ARGS="plan --nodes 200"` tries one."""

import argparse
import os
import platform
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ..lab import ansible
from ..lab.lab import running_lab
from . import clusters, idle, jobs, large_operator, operator, oversized, plan, rollout, scale, upgrade
from .fleet import running_fleet
from .playbook import Playbook
from .running import running_operator

ROLLOUT_NODES, LARGE_FLEET_NODES = 2000, 5000
# The parts of each group share what they run on. They run in this order, since the last one begins a rollout.
IN_THE_LAB = {
    "idle": idle.measure,
    "input": oversized.measure,
    "upgrade": upgrade.measure,
    "jobs": jobs.measure,
    "operator": operator.measure,
    "clusters": clusters.measure,
    "soak": operator.soak,
}
ON_THE_LARGE_FLEET = {"scale": scale.measure, "plan": plan.measure}
WITH_ITS_OPERATOR = {
    "others": large_operator.others,
    "edit": large_operator.edit,
    "restart": large_operator.restart,
    "memory": large_operator.memory,
}
PARTS = [*IN_THE_LAB, "rollout", *ON_THE_LARGE_FLEET, *WITH_ITS_OPERATOR]


def _options():
    parser = argparse.ArgumentParser("make bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(PARTS))
    parser.add_argument("--nodes", type=int, help="the size of the large fleets, for a quick try")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}. The parts are {', '.join(PARTS)}.")
    if options.nodes is not None and not rollout.SMALL <= options.nodes <= 10_000:
        parser.error(f"--nodes must be from {rollout.SMALL} to 10000.")
    options.parts = set(options.parts) or set(PARTS) - {"soak"}
    return options


def _prepared_parts(wanted, nodes, playbook):
    """Yield each wanted part's name and function. What it runs on is started first, and stopped after its last use."""

    def chosen(group):
        return [(name, part) for name, part in group.items() if name in wanted]

    if chosen(IN_THE_LAB):
        with running_lab() as lab:
            for name, part in chosen(IN_THE_LAB):
                lab.reset()
                yield name, partial(part, lab, playbook.on(lab), playbook.directory)
    if "rollout" in wanted:
        yield "rollout", partial(rollout.measure, nodes or ROLLOUT_NODES, playbook)
    if chosen(ON_THE_LARGE_FLEET | WITH_ITS_OPERATOR):
        with running_fleet(nodes or LARGE_FLEET_NODES, playbook) as fleet:
            for name, part in chosen(ON_THE_LARGE_FLEET):
                yield name, partial(part, fleet)
            if chosen(WITH_ITS_OPERATOR):
                with running_operator(fleet.lab, fleet.playbook) as running:
                    for name, part in chosen(WITH_ITS_OPERATOR):
                        yield name, partial(part, fleet, running)


def main():
    options, missed = _options(), []
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{os.cpu_count()} {platform.machine()} cores")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        playbook = Playbook(directory, collections=f"{ansible.install(directory)}:{ansible.ROOT / '.venv' / 'peers'}")
        parts, began = _prepared_parts(options.parts, options.nodes, playbook), time.monotonic()
        stack.callback(parts.close)
        for name, part in parts:
            prepared = time.monotonic()
            missed += part()
            ended = time.monotonic()
            print(f"\nThe part {name} took {ended - prepared:.0f} s, after {prepared - began:.0f} s to prepare.")
            began = ended
    return f"Over the limits: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
