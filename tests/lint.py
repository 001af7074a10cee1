"""This module runs the checks of `make lint` that need more than one command."""

import sys
import tempfile
from pathlib import Path

from plugins.module_utils._operands.base import scripts

from .lab.ansible import ROOT, install, run
from .lab.hosts.packages import PROGRAMS

# The other checks of ansible-test each fetch an environment of their own.
_SANITY = """action-plugin-docs compile empty-init ignores line-endings no-assert no-get-exception no-illegal-filenames
    no-smart-quotes replace-urlopen shebang shellcheck symlinks use-argspec-type-path use-compat-six"""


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
        python = ".".join(map(str, sys.version_info[:2]))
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
            ("antsibull-changelog", "lint-changelog-yaml", "--strict", "changelogs/changelog.yaml"),
            (
                "ansible-test",
                "sanity",
                "--local",
                f"--python={python}",
                *(f"--test={test}" for test in _SANITY.split()),
            ),
        ]
        failed = False
        for command in checks:
            process = run(*command, collections=collections, cwd=installed if command[0] == "ansible-test" else ROOT)
            print(f"{command[0]}: {'failed' if process.returncode else 'passed'}", flush=True)
            if process.returncode:
                failed = True
                print(process.stdout)
    return failed


if __name__ == "__main__":
    sys.exit(main())
