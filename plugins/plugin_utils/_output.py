"""Print plain lines from an action, and fail it readably, under whichever callback Ansible uses.

A callback shows a result as JSON, on one line or as quoted list items. So text for people goes to the display.
"""

from __future__ import annotations

import hashlib
import io
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.utils.display import Display

from ..module_utils._common.data import Json
from ..module_utils._common.text import LINE_WIDTH, wrap_line

# Ansible repeats a failed task's message in a line of JSON, which has room for this much within 600 characters.
_MAX_MESSAGE_LENGTH = 450
# More lines of a result would push its message off the screen.
_MAX_INDENTED_LINES = 100
_SEE_ABOVE = "The lines above give the cause and the next step."
# From -vvv on, Ansible indents the results that it shows.
_RESULTS_VERBOSITY = 3
_ERROR_COLOR: str = constants.COLOR_ERROR  # type: ignore[attr-defined]
# Ansible makes this directory for one run, and removes it afterwards.
_RUN_DIRECTORY: str = constants.DEFAULT_LOCAL_TMP  # type: ignore[attr-defined]

# This runs in ansible-playbook itself, which prints our progress but never flushes it into a pipe or a journal.
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(line_buffering=True)


class Output:
    """The text must be free of secrets already, since a wrapped secret could no longer be recognised."""

    def __init__(self, task: Any, task_vars: Json, *, speaks_for_all_hosts: bool = False) -> None:
        self._is_hidden = bool(task.no_log)
        self._last_progress = ""
        # The output of several hosts is interleaved.
        is_one_of_many = len(task_vars.get("ansible_play_hosts_all", ())) > 1 and not task.run_once
        self._prefix = f"[{task_vars['inventory_hostname']}] " if is_one_of_many and not speaks_for_all_hosts else ""

    def print(self, lines: Iterable[str], color: str | None = None, width: int = LINE_WIDTH) -> None:
        wrapped = [self._prefix + part for line in lines for part in wrap_line(str(line), width - len(self._prefix))]
        if wrapped and not self._is_hidden:
            Display().display("\n".join(wrapped), color=color)

    def print_progress(self, line: str, width: int = LINE_WIDTH) -> None:
        """Print a line that may already tell the cause of a later failure."""
        # Requests that are retried report the same trouble again and again.
        if line != self._last_progress:
            self._last_progress = line
            self._note("progress").touch()
            self.print([line], width=width)

    def print_if_new(self, topic: str, line: str) -> None:
        """Print the line, unless it is the last one that this run has printed on the topic."""
        last_line, digest = self._note(topic), hashlib.sha256(line.encode()).hexdigest()
        if not (self._is_hidden or (last_line.exists() and last_line.read_text() == digest)):
            last_line.write_text(digest)
            self.print([line])

    def warn(self, text: str) -> None:
        if not self._is_hidden:
            Display().warning("\n".join(wrap_line(self._prefix + text, LINE_WIDTH - len("[WARNING]: "))))

    def fail(self, text: str) -> Json:
        """Return the result of a task that fails with this text, which may have several lines.

        Ansible prints the message twice. So the text is printed once instead if the run's progress may have told the
        cause before, or if it would make too long a line of JSON.
        """
        message = wrap_text(text)
        if self._is_hidden:
            message = "The task has failed, and no_log hides the cause."
        elif len(json.dumps(message)) > _MAX_MESSAGE_LENGTH or self._note("progress").exists():
            self.print(text.split("\n"), _ERROR_COLOR)
            message = _SEE_ABOVE
        return {"changed": False, "failed": True, "msg": message}

    def _note(self, topic: str) -> Path:
        """Each task has a process of its own, so only a file can remember what the run has printed."""
        return Path(_RUN_DIRECTORY, f"gpufleet-{hashlib.sha256((self._prefix + topic).encode()).hexdigest()}")


def readable_failure(result: Json) -> Json:
    """Return a failed result with all of its keys, for a user's own task. Ansible indents it, unless it is large."""
    result = {**result, "msg": wrap_text(str(result.get("msg", "")))}
    dump = json.dumps({key: value for key, value in result.items() if key != "diff"}, indent=0, default=str)
    is_indented = len(dump) > _MAX_MESSAGE_LENGTH and dump.count("\n") <= _MAX_INDENTED_LINES
    return {**result, "_ansible_verbose_always": True} if is_indented else result


def wrap_text(text: str) -> str:
    return "\n".join(part for line in text.split("\n") for part in wrap_line(line))


def quietly(result: Json) -> Json:
    """Return the result, marked so that -v does not add it to the output as one long line."""
    return result if Display().verbosity >= _RESULTS_VERBOSITY else {**result, "_ansible_verbose_override": True}
