"""This module runs the host's own programs, never through a shell."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from .base import HostError, last_lines

_NOT_INSTALLED, _TIMED_OUT = 127, 124


class CommandResult(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    @property
    def output_tail(self) -> str:
        return last_lines(f"{self.stdout}\n{self.stderr}".splitlines())


def which(program: str) -> str | None:
    """Return the program's path. The sbin directories are searched too, because PATH can lack them under sudo."""
    return shutil.which(program, path=f"{os.environ.get('PATH', os.defpath)}:/usr/local/sbin:/usr/sbin:/sbin")


def try_run(
    program: str, *arguments: str, env: Mapping[str, str] | None = None, timeout: float | None = None
) -> CommandResult:
    """Run a program and return its result. A missing program or a timeout gives a non-zero return code."""
    path = which(program)
    if path is None:
        return CommandResult(_NOT_INSTALLED, "", f"{program} is not installed")
    try:
        process = subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C", **(env or {})},
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return CommandResult(_TIMED_OUT, "", f"{program} did not return within {timeout:g} s")
    return CommandResult(process.returncode, process.stdout, process.stderr)


def run(program: str, *arguments: str) -> str:
    """Run a program and return its output. Raise HostError if it fails."""
    result = try_run(program, *arguments)
    if result.returncode:
        raise HostError(f"{program} failed:{result.output_tail}")
    return result.stdout


def output_of(command: list[str]) -> str:
    """Return a command's output, or an empty string if the command fails or is not installed."""
    result = try_run(*command)
    return "" if result.returncode else result.stdout
