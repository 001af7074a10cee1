"""What a role would do on this host. Check mode, consent and the real run all read the same steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..agent import NVML_SECONDS
from ..base import HostError, Json, listed
from ..commands import output_of
from ..facts import gather
from ..files import File
from ..users import User, cut_off_by_a_reload, gpu_users, idle_containers


class Harm(NamedTuple):
    # As in "this <effect> <victims>".
    effect: str
    # Asked again just before the step, since a job can start during a download.
    victims: Callable[[], Sequence[object]]

    def __str__(self) -> str:
        return f"{self.effect} {listed(self.victims())}"


class Step(NamedTuple):
    # An order, such as "load the kernel modules".
    text: str
    do: Callable[[], object]
    harm: Harm | None = None
    diff: Json | None = None

    @classmethod
    def foreseen(cls, text: str) -> Step:
        """For a preview alone, of work that cannot be planned before an earlier role has done its own."""
        return cls(text, lambda: None)

    @property
    def hurts(self) -> bool:
        return bool(self.harm and self.harm.victims())


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    # Raises unless the host works, and says in a line how it does. It follows the steps.
    verify: Callable[[], str] | None = None
    # Brings back as much as it can after a step has failed.
    recover: Callable[[], object] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Set by a step that cannot take effect otherwise.
    needs_reboot: bool = False
    # Further keys of the result.
    results: Json = field(default_factory=dict)

    def unless_rebooting(self, step: Step) -> Step:
        return step._replace(do=lambda: self.needs_reboot or step.do())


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


class Due(NamedTuple):
    """Work that a run has made necessary. It outlasts a killed run."""

    name: str
    is_done_by_a_reboot: bool = True

    @property
    def _path(self) -> Path:
        return Path("/run/gpufleet" if self.is_done_by_a_reboot else "/var/lib/gpufleet", self.name)

    def __bool__(self) -> bool:
        return self._path.exists()

    @property
    def items(self) -> list[str]:
        return self._path.read_text().split() if self else []

    def add(self, *items: str) -> None:
        File(self._path, "\n".join(dict.fromkeys([*self.items, *items]))).write()

    def clear(self) -> None:
        File(self._path, None).write()

    def caused_by(self, step: Step) -> Step:
        return step._replace(do=lambda: (self.add(), step.do()))

    def settled_by(self, step: Step) -> Step:
        return step._replace(do=lambda: (step.do(), self.clear()))


def writing(files: Iterable[File], making_due: Due | None = None) -> list[Step]:
    steps = [
        Step(f"{'remove' if file.content is None else 'write'} {file.path}", file.write, diff=file.diff)
        for file in files
        if file.differs
    ]
    return steps if making_due is None else list(map(making_due.caused_by, steps))


def carry_out(plan: Plan, host: Host) -> Json:
    harmful = [step for step in plan.steps if step.hurts]
    needs_consent = bool(harmful and host.lacking_consent)
    way = host.way_to_consent
    if needs_consent and not host.is_preview:
        findings = "\n".join(f"It has to {step.text}. That {step.harm}." for step in harmful)
        raise HostError(f"{findings}\nNothing was changed. {way}")
    plan.notes += [f"Not without consent: it {step.harm}. {way}" for step in harmful if needs_consent]
    plan.results.update(needs_consent=needs_consent, pending=host.is_preview and bool(plan.steps))
    lines = [step.text + (f", which {step.harm}" if step in harmful else "") for step in plan.steps]
    result = {"changed": bool(lines), "diff": [step.diff for step in plan.steps if step.diff]}
    done = 0
    try:
        for step in () if host.is_preview else plan.steps:
            host.take(step)
            done += 1
        verdict = [plan.verify()] if plan.verify and done == len(lines) else []
    except HostError as error:
        failure = str(error) if done == len(lines) else f"It could not {plan.steps[done].text}. {error}"
        if plan.recover and done < len(lines):
            try:
                plan.recover()
            except HostError as second:
                plan.warnings.append(str(second))
        progress = [f"Done before that: {'; '.join(lines[:done])}."] if done else []
        message = "\n".join([failure, *plan.warnings, *progress])
        return {**result, "changed": bool(done), "failed": True, "msg": message}
    plan.results["reboot_required"] = plan.needs_reboot
    lead = "would " if host.is_preview else "did "
    return {
        **result,
        **plan.results,
        "summary": [*(lead + line for line in lines), *plan.notes, *filter(None, verdict)],
    }
