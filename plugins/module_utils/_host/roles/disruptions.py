"""This module tells whose work each kind of change would disrupt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..base import HostError, truncate_list
from ..processes import GpuProcess, affected_by_daemon_reload, find_idle_containers


class Disruption(NamedTuple):
    """A disruption is what a step does to running work. It is true if there is such work, and then needs consent."""

    # The effect is a verb phrase whose object is the affected work, such as "kills".
    effect: str
    affected: Sequence[object]

    def __bool__(self) -> bool:
        return bool(self.affected)

    def __str__(self) -> str:
        return f"{self.effect} {truncate_list(self.affected)}"

    def refuse(self, consent_variable: str) -> None:
        """Raise HostError if there is affected work. Call this just before the step, as jobs can start any time."""
        if self:
            raise HostError(f"The next step {self}. {consent_remediation(consent_variable)}")


def of_unload(holders: Sequence[GpuProcess]) -> Disruption:
    return Disruption("kills", holders)


def of_restart(holders: Sequence[GpuProcess]) -> Disruption:
    return Disruption("can end the GPU work of", [process for process in holders if process.is_job])


def of_daemon_reload(holders: Sequence[GpuProcess]) -> Disruption:
    affected = affected_by_daemon_reload([*holders, *find_idle_containers(holders)])
    return Disruption("reloads systemd, which takes the GPUs from the container of", affected)


def consent_remediation(consent_variable: str) -> str:
    if not consent_variable:
        return "Wait for that work to finish, or drain the host."
    return f"Wait for that work to finish, drain the host, or set {consent_variable}=true."
