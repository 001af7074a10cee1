"""`make bench`, or `make bench ARGS=upgrade` for one part."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from ..lab import ansible
from ..lab.lab import running_lab
from . import idle, operator, upgrade

PARTS = {"idle": idle.measure, "upgrade": upgrade.measure, "operator": operator.measure}
# Only on request, since it takes a quarter of an hour.
LONG_PARTS = {"soak": operator.soak}


class Playbook:
    def __init__(self, directory, **variables):
        self._directory, self._variables = directory, variables

    def __call__(self, *arguments):
        done = ansible.run("ansible-playbook", *arguments, cwd=self._directory, **self._variables)
        if done.returncode:
            sys.exit(done.stdout)

    def start(self, *arguments, log, **variables):
        return ansible.start("ansible-playbook", *arguments, log=log, **self._variables | variables)


def main():
    print(f"{os.cpu_count()} {platform.machine()} cores")
    missed = []
    with running_lab() as lab, tempfile.TemporaryDirectory() as name:
        collections = f"{ansible.install(Path(name))}:{ansible.ROOT / '.venv' / 'peers'}"
        playbook = Playbook(Path(name), collections=collections, KUBECONFIG=lab.kubeconfig, XDG_CACHE_HOME=name)
        for part in sys.argv[1:] or PARTS:
            lab.reset()
            missed += (PARTS | LONG_PARTS)[part](lab, playbook, Path(name))
    return f"Over the limits: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
