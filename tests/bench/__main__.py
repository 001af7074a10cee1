"""`make bench`, or `make bench ARGS=upgrade` for one part."""

import os
import platform
import sys
import tempfile
from pathlib import Path

from ..lab import ansible
from ..lab.lab import running_lab
from . import idle, upgrade

PARTS = {"idle": idle.measure, "upgrade": upgrade.measure}


def main():
    # Users' runs find Python's bytecode cached.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(f"{os.cpu_count()} {platform.machine()} cores")
    missed = []
    with running_lab() as lab, tempfile.TemporaryDirectory() as name:
        collections = f"{ansible.install(Path(name))}:{ansible.ROOT / '.venv' / 'peers'}"

        def playbook(*arguments):
            done = ansible.run(
                "ansible-playbook",
                *arguments,
                cwd=name,
                collections=collections,
                KUBECONFIG=lab.kubeconfig,
                XDG_CACHE_HOME=name,
            )
            if done.returncode:
                sys.exit(done.stdout)

        for part in sys.argv[1:] or PARTS:
            lab.reset()
            missed += PARTS[part](lab, playbook, Path(name))
    return f"Over the limits: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
