"""What a role would do on this host. Check mode, consent and the real run all read the same steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..base import Json, listed
from ..files import File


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
