"""The host as a role finds it: its facts, who uses its GPUs, and whether they may be disturbed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..agent import NVML_SECONDS
from ..base import HostError, Json
from ..commands import output_of
from ..facts import gather
from ..users import User, cut_off_by_a_reload, gpu_users, idle_containers
from .plan import Harm, Step


@dataclass
class Host:
    # Where the files are that the controller has sent, and a directory that goes when the task ends.
    sent: Path
    scratch: Path
    is_preview: bool
    # The variable that would give consent to harm. Empty if it is given.
    lacking_consent: str = ""

    @property
    def way_to_consent(self) -> str:
        return f"Let them finish or drain the host, or set {self.lacking_consent}=true."

    def take(self, step: Step) -> None:
        if self.lacking_consent and step.hurts:
            raise HostError(f"By now, that {step.harm}. {self.way_to_consent}")
        step.do()

    @property
    def binding(self) -> str:
        return str(self.sent / "pynvml.py")

    def look(self) -> Json:
        return gather(Path("/"), self.binding, output_of, NVML_SECONDS)

    @cached_property
    def facts(self) -> Json:
        """From before any step."""
        return self.look()

    @cached_property
    def _first_users(self) -> dict[int, User]:
        return {user.pid: user for user in gpu_users(self.facts)}

    def users(self) -> list[User]:
        """As they are now. Asking NVML again could load the module, so each newcomer counts as a job."""
        first = self._first_users
        staying = {pid: user for pid, user in first.items() if Path("/proc", str(pid)).exists() or not pid}
        return list(({user.pid: user for user in gpu_users(None)} | staying).values())

    def jobs(self) -> list[User]:
        return [user for user in self.users() if user.is_job]

    @property
    def to_jobs(self) -> Harm:
        return Harm("can end the GPU work of", self.jobs)

    @property
    def by_a_reload(self) -> Harm:
        def victims() -> list[User]:
            users = self.users()
            return cut_off_by_a_reload([*users, *idle_containers(users)])

        return Harm("reloads systemd, which takes the GPUs from the container of", victims)
