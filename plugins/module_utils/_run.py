"""How Ansible wants a task run, apart from the task's own options."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Run:
    check_mode: bool = False
    diff: bool = False
    progress: Progress = lambda _line: None
    # Values that must reach no output.
    secrets: Set[str] = frozenset()
    # Why no further request may be sent, or else empty. It is asked before each one, retries included.
    objection: Callable[[], str] = lambda: ""
