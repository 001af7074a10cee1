"""What a role would do on this host. Check mode, consent and the real run all read the same steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from ..agent import NVML_SECONDS
from ..base import HostError, Json, listed
from ..commands import output_of
from ..facts import gather
from ..files import File
from ..users import User, cut_off_by_a_reload, gpu_users


class Harm(NamedTuple):
    # As in "this <effect> <victims>".
    effect: str
    victims: Sequence[object]

    def __str__(self) -> str:
        return f"{self.effect} {listed(self.victims)}"


class Step(NamedTuple):
    # An order, such as "load the kernel modules".
    text: str
    do: Callable[[], object]
    harm: Harm | None = None
    diff: Json | None = None


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    # Raises unless the host works, and says in a line how it does. It follows the steps.
    verify: Callable[[], str] | None = None
    # Brings back as much as it can after a step has failed.
    recover: Callable[[], object] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Further keys of the result.
    results: Json = field(default_factory=dict)


@dataclass
class Host:
    # Where the files are that the controller has sent, and a directory that goes when the task ends.
    sent: Path
    scratch: Path
    is_preview: bool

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
    def users(self) -> list[User]:
        return gpu_users(self.facts)

    def to_jobs(self, effect: str) -> Harm:
        return Harm(effect, [user for user in self.users if user.is_job])

    @cached_property
    def by_a_reload(self) -> Harm:
        return Harm("reloads systemd, which takes the GPUs from the container of", cut_off_by_a_reload(self.users))


class Due(NamedTuple):
    """Work that a run has made necessary. It outlasts a killed run, and a reboot does it anyway."""

    name: str

    @property
    def _path(self) -> Path:
        return Path("/run/gpufleet", self.name)

    def __bool__(self) -> bool:
        return self._path.exists()

    @property
    def items(self) -> list[str]:
        return self._path.read_text().split() if self else []

    def add(self, *items: str) -> None:
        File(self._path, "\n".join(dict.fromkeys([*self.items, *items]))).write()

    def clear(self) -> None:
        File(self._path, None).write()

    def settled_by(self, step: Step) -> Step:
        return step._replace(do=lambda: (step.do(), self.clear()))


def writing(files: Iterable[File], making_due: Due | None = None) -> list[Step]:
    def write(file: File) -> None:
        if making_due is not None:
            making_due.add()
        file.write()

    return [
        Step(f"{'remove' if file.content is None else 'write'} {file.path}", partial(write, file), diff=file.diff)
        for file in files
        if file.differs
    ]


def carry_out(plan: Plan, host: Host, consent: str, *, has_consent: bool) -> Json:
    """`consent` is the name of the variable that gives it."""
    harmful = [step for step in plan.steps if step.harm and step.harm.victims]
    needs_consent = bool(harmful) and not has_consent
    way = f"Let them finish or drain the host, or set {consent}=true."
    if needs_consent and not host.is_preview:
        findings = "\n".join(f"It has to {step.text}. That {step.harm}." for step in harmful)
        raise HostError(f"{findings}\nNothing was changed. {way}")
    plan.notes += [f"A real run would refuse to disturb those. {way}"] * needs_consent
    plan.results.update(needs_consent=needs_consent, pending=host.is_preview and bool(plan.steps))
    lines = [step.text + (f", which {step.harm}" if step in harmful else "") for step in plan.steps]
    result = {"changed": bool(lines), "diff": [step.diff for step in plan.steps if step.diff]}
    done = 0
    try:
        for step in () if host.is_preview else plan.steps:
            step.do()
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
    lead = "would " if host.is_preview else "did "
    return {
        **result,
        **plan.results,
        "summary": [*(lead + line for line in lines), *plan.notes, *filter(None, verdict)],
    }
