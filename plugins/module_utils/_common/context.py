"""This module holds what a task knows about its run, apart from its own options."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

ProgressCallback = Callable[[str], None]


class ClusterInfo(NamedTuple):
    # The context is empty where no kubeconfig is used.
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
    # These values must reach no output. A task adds those that it learns of.
    secrets: set[str] = field(default_factory=set)
    # This is called before each request and each retry. If it returns a reason, the request is not sent.
    stop_reason: Callable[[], str] = lambda: ""
    on_connect: Callable[[ClusterInfo], None] = lambda _cluster: None
    # These are the values among the task's arguments that came from a vault.
    vaulted: Set[str] = frozenset()
    # With -v, a diff shows every object whole.
    is_verbose: bool = False
    # This prints the line that names the cluster. Without it, that line is one of progress.
    name_cluster: ProgressCallback | None = None
