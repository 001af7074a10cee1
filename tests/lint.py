"""The checks of `make lint` that need more than one command."""

import sys
import tempfile
from pathlib import Path

from plugins.module_utils._operands import scripts

from .lab.ansible import install, run
from .lab.hosts.packages import PROGRAMS


def _write_scripts(directory):
    for name, text in vars(scripts).items():
        if name.isupper() and not name.startswith("_") and "\n" in text:
            (directory / f"{name}.sh").write_text(text)
    return sorted(directory.glob("*.sh"))


def _stand_ins():
    return sorted(path for path in PROGRAMS.iterdir() if path.read_text().startswith("#!/bin/sh"))


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        collections = install(directory)
        installed = collections / "ansible_collections" / "gpufleet" / "nvidia"
        checks = [
            ("lint-imports", "--no-cache"),
            ("shellcheck", "--shell=sh", *_write_scripts(directory), *_stand_ins()),
            ("ansible-lint", "--strict"),
            (
                "antsibull-docs",
                "lint-collection-docs",
                "--plugin-docs",
                "--validate-collection-refs=dependent",
                installed,
            ),
        ]
        failed = False
        for command in checks:
            done = run(*command, collections=collections)
            print(f"{command[0]}: {'failed' if done.returncode else 'passed'}", flush=True)
            if done.returncode:
                failed = True
                print(done.stdout)
    return failed


if __name__ == "__main__":
    sys.exit(main())
