"""This module runs the commands of a page of the manual, and checks or rewrites the output that the page shows.

A block of type `console` has commands after `$ `, each followed by its output. A block of type `sh` has commands whose
output is not shown. Any other block that begins with a comment such as `# values.yaml` is a file of that name.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import ansible, transcript

_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
_COMMAND = r"(?:.*\\\n)*.*\n"
_FILE_NAME = re.compile(r"# ([\w./-]+)\n")
# The shell saves its environment when it ends, so that an `export` or a `cd` lasts until the next command.
_SHELL = 'trap \'env -0 >"$SAVED_ENVIRONMENT"\' EXIT; set -o pipefail; eval "$1"'


@dataclass(frozen=True)
class File:
    name: str
    content: str


@dataclass(frozen=True)
class Command:
    text: str
    # This is where the page has the command's output. It is None in a block that shows no output.
    output: slice | None = None


def steps_of(page):
    """Yield the files and the commands of a page, in their order."""
    for block in _BLOCK.finditer(page):
        kind, body = block.groups()
        if kind == "console":
            for found in re.compile(rf"(?m)^\$ ({_COMMAND})((?:(?!\$ ).*\n)*)").finditer(page, *block.span(2)):
                yield Command(found[1].strip(), slice(*found.span(2)))
        elif kind == "sh":
            texts = (text.strip() for text in re.findall(_COMMAND, body))
            yield from (Command(text) for text in texts if text and not text.startswith("#"))
        elif name := _FILE_NAME.match(body):
            yield File(name[1], body)


class Guide:
    """A Guide goes through one page in `directory`. With REFRESH_GUIDES set, it rewrites the page's output.

    The commands that contain a text of `not_run` are left out. `check` gets the output of each playbook.
    `variables` are those of `ansible.environment`.
    """

    def __init__(self, page, directory, not_run=(), check=None, **variables):
        self._path = ansible.ROOT / page
        self._page, self._not_run, self._check = self._path.read_text(), not_run, check
        self._steps = list(steps_of(self._page))
        self._saved = Path(directory, ".environment")
        self._environment = ansible.environment(**variables) | {"PWD": str(directory)}
        self._paths = {str(directory): "~", self._environment["ANSIBLE_COLLECTIONS_PATH"]: "~/.ansible/collections"}
        self._printed = []
        for text in not_run:
            left_out = [step for step in self._steps if isinstance(step, Command) and text in step.text]
            assert left_out, f"{page} has no command with {text!r}."
            assert not any(step.output and self._page[step.output] for step in left_out), f"{text!r} shows output."

    def run(self, text, *, fails=False):
        """Go on to the next command that contains `text`, and return all that it printed. Only that one may fail."""
        while self._steps:
            step = self._steps.pop(0)
            if isinstance(step, Command) and text in step.text:
                return self._run(step, fails)
            self._take(step)
        raise AssertionError(f"{self._path.name} has no further command with {text!r}.")

    def finish(self):
        """Run the rest of the page, and then check or rewrite its output."""
        while self._steps:
            self._take(self._steps.pop(0))
        if os.environ.get("REFRESH_GUIDES"):
            page = self._page
            for command, printed in reversed(self._printed):
                page = page[: command.output.start] + transcript.shortened(printed) + page[command.output.stop :]
            self._path.write_text(page)
            return
        stale = [
            f"$ {command.text}\n{difference}"
            for command, printed in self._printed
            if (difference := transcript.difference(self._page[command.output], printed))
        ]
        assert not stale, "\n".join([f"{self._path.name} shows stale output. `make guides` rewrites it.", *stale])

    def _take(self, step):
        if isinstance(step, File):
            path = Path(self._environment["PWD"], step.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(step.content)
        elif not any(text in step.text for text in self._not_run):
            self._run(step, fails=False)

    def _run(self, command, fails):
        process = subprocess.run(
            ["bash", "-ec", _SHELL, "bash", command.text],
            cwd=self._environment["PWD"],
            env=self._environment | {"SAVED_ENVIRONMENT": str(self._saved)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        print(f"$ {command.text}\n{process.stdout}")
        assert bool(process.returncode) == fails, f"{command.text} ended with {process.returncode}:\n{process.stdout}"
        assert "Traceback" not in process.stdout
        if self._check and command.text.startswith("ansible-playbook"):
            self._check(process.stdout)
        self._environment = dict(entry.split("=", 1) for entry in self._saved.read_text().split("\0") if entry)
        if command.output:
            printed = process.stdout
            for path in sorted(self._paths, key=len, reverse=True):
                printed = printed.replace(path, self._paths[path])
            self._printed.append((command, printed))
        return process.stdout
