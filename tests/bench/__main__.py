"""Run the benchmarks. `make bench` runs all parts, and `make bench ARGS=upgrade` runs one."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from ..lab import ansible
from ..lab.lab import running_lab
from . import clusters, idle, jobs, operator, oversized, scale, upgrade
from .playbook import Playbook

PARTS = {
    "idle": idle.measure,
    "input": oversized.measure,
    "upgrade": upgrade.measure,
    "jobs": jobs.measure,
    "operator": operator.measure,
    "scale": scale.measure,
    "clusters": clusters.measure,
}
# These parts run only on request, because they take a quarter of an hour or more.
LONG_PARTS = {"soak": operator.soak}


def main():
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{os.cpu_count()} {platform.machine()} cores")
    missed = []
    with running_lab() as lab, tempfile.TemporaryDirectory() as name:
        collections = f"{ansible.install(Path(name))}:{ansible.ROOT / '.venv' / 'peers'}"
        playbook = Playbook(Path(name), collections=collections, KUBECONFIG=lab.kubeconfig)
        for part in sys.argv[1:] or PARTS:
            lab.reset()
            missed += (PARTS | LONG_PARTS)[part](lab, playbook, Path(name))
    return f"Over the limits: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
