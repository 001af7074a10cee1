"""The host's own programs. Nothing goes through a shell."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from .base import HostError, last_lines

_NOT_INSTALLED, _TIMED_OUT = 127, 124


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return last_lines(f"{self.out}\n{self.err}".splitlines())


def find(program: str) -> str | None:
    """Under sudo, the path can lack the administrator's directories."""
    return shutil.which(program, path=f"{os.environ.get('PATH', os.defpath)}:/usr/local/sbin:/usr/sbin:/sbin")


def attempt(program: str, *arguments: str, env: Mapping[str, str] | None = None, timeout: float | None = None) -> Done:
    path = find(program)
    if path is None:
        return Done(_NOT_INSTALLED, "", f"{program} is not installed")
    try:
        done = subprocess.run(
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
        return Done(_TIMED_OUT, "", f"{program} did not return within {timeout:g} s")
    return Done(done.returncode, done.stdout, done.stderr)


def run(program: str, *arguments: str) -> str:
    done = attempt(program, *arguments)
    if done.status:
        raise HostError(f"{program} failed:{done.complaint}")
    return done.out


def output_of(command: list[str]) -> str:
    """Empty if it fails or is not installed."""
    done = attempt(*command)
    return "" if done.status else done.out
