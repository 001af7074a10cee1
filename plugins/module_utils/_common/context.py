"""How Ansible wants a task run, apart from the task's own options."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

ProgressCallback = Callable[[str], None]


class ClusterInfo(NamedTuple):
    # Empty where no kubeconfig is used.
    context: str
    server: str
    is_verified: bool

    def __str__(self) -> str:
        context = f"context {self.context}" if self.context else "no context"
        return f"Cluster: {context}, server {self.server}" + ("" if self.is_verified else " (not verified by TLS)")


@dataclass(frozen=True)
class TaskContext:
    check_mode: bool = False
    diff: bool = False
    progress: ProgressCallback = lambda _line: None
    # Values that must reach no output. A task adds those that it learns of.
    secrets: set[str] = field(default_factory=set)
    # Why no further request may be sent, or else empty. It is asked before each one, retries included.
    objection: Callable[[], str] = lambda: ""
    on_connect: Callable[[ClusterInfo], None] = lambda _cluster: None
    # The values among the task's arguments that came from a vault.
    vaulted: Set[str] = frozenset()
