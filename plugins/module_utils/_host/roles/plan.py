"""This module defines a role's plan and executes it. Check mode and a real run read the same steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..agent import NVML_TIMEOUT
from ..base import HostError, Json, truncate_list
from ..commands import output_of
from ..facts import HostFacts, gather_facts
from ..files import File
from ..processes import GpuProcess, affected_by_daemon_reload, find_gpu_processes, find_idle_containers


class Disruption(NamedTuple):
    """A disruption is what a step does to running work. It needs the user's consent."""

    # The effect is a verb phrase whose object is the affected work, such as "kills".
    effect: str
    # This is called again just before the step, because a job can start during a download.
    affected: Callable[[], Sequence[object]]

    def __str__(self) -> str:
        return f"{self.effect} {truncate_list(self.affected())}"


class Step(NamedTuple):
    # The description is an imperative, such as "load the kernel modules".
    description: str
    action: Callable[[], object]
    disruption: Disruption | None = None
    diff: Json | None = None

    @classmethod
    def placeholder(cls, description: str) -> Step:
        """Return a step for check mode only, for work that cannot be planned until an earlier role has run."""
        return cls(description, lambda: None)

    @property
    def is_disruptive(self) -> bool:
        return bool(self.disruption and self.disruption.affected())


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    # This runs after the steps. It returns a line for the summary, or raises HostError if the host does not work.
    verify: Callable[[], str] | None = None
    # This runs after a step has failed, and restores as much as it can.
    recover: Callable[[], object] | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # A step sets this if it cannot take effect without a reboot.
    needs_reboot: bool = False
    # These keys are added to the module's result.
    results: Json = field(default_factory=dict)

    def unless_rebooting(self, step: Step) -> Step:
        """Return the step, changed so that it is skipped if an earlier step has asked for a reboot."""

        def action() -> None:
            if not self.needs_reboot:
                step.action()

        return step._replace(action=action)


class PendingMarker(NamedTuple):
    """A marker is a file that records work still to be done, so that the next run finishes a killed one.

    A marker is true while its file exists.
    """

    name: str
    cleared_by_reboot: bool = True

    @property
    def _path(self) -> Path:
        return Path("/run/gpufleet" if self.cleared_by_reboot else "/var/lib/gpufleet", self.name)

    def __bool__(self) -> bool:
        return self._path.exists()

    @property
    def items(self) -> list[str]:
        return self._path.read_text().split() if self else []

    def add(self, *items: str) -> None:
        """Create the marker if it is missing, and add the items to it."""
        File(self._path, "\n".join(dict.fromkeys([*self.items, *items]))).write()

    def clear(self) -> None:
        File(self._path, None).write()

    def set_before(self, step: Step) -> Step:
        """Return the step, changed so that it creates this marker first."""

        def action() -> None:
            self.add()
            step.action()

        return step._replace(action=action)

    def clear_after(self, step: Step) -> Step:
        """Return the step, changed so that it clears this marker once it has succeeded."""

        def action() -> None:
            step.action()
            self.clear()

        return step._replace(action=action)


def write_steps(files: Iterable[File], marker: PendingMarker | None = None) -> list[Step]:
    """Return a step for each file that differs. Each step sets `marker` first."""
    steps = [
        Step(f"{'remove' if file.content is None else 'write'} {file.path}", file.write, diff=file.diff)
        for file in files
        if file.differs
    ]
    return steps if marker is None else [marker.set_before(step) for step in steps]


@dataclass
class Host:
    """This is the host as a role finds it: its facts, its GPU processes, and whether they may be disrupted."""

    # This directory holds the files that the controller has sent.
    bundle: Path
    # This directory is removed when the task ends.
    scratch: Path
    check_mode: bool
    # This names the variable that would allow a disruption. It is empty if the user has allowed one.
    missing_consent: str = ""

    @property
    def consent_remediation(self) -> str:
        return f"Wait for that work to finish, drain the host, or set {self.missing_consent}=true."

    def run_step(self, step: Step) -> None:
        """Run the step. Raise HostError instead if it has become disruptive and consent is missing."""
        if self.missing_consent and step.is_disruptive:
            raise HostError(f"This step now {step.disruption}. {self.consent_remediation}")
        step.action()

    @property
    def binding(self) -> str:
        return str(self.bundle / "pynvml.py")

    def gather_facts(self) -> HostFacts:
        return gather_facts(Path("/"), self.binding, output_of, NVML_TIMEOUT)

    @cached_property
    def facts(self) -> HostFacts:
        """These facts are gathered once, before any step runs."""
        return self.gather_facts()

    @cached_property
    def _initial_processes(self) -> dict[int, GpuProcess]:
        return {process.pid: process for process in find_gpu_processes(self.facts)}

    def gpu_processes(self) -> list[GpuProcess]:
        """Return the processes that use a GPU now.

        Querying NVML again could load the module, so every process that has started since counts as a job.
        """
        still_running = {
            pid: process
            for pid, process in self._initial_processes.items()
            if Path("/proc", str(pid)).exists() or not pid
        }
        current = {process.pid: process for process in find_gpu_processes(None)}
        return list((current | still_running).values())

    def jobs(self) -> list[GpuProcess]:
        return [process for process in self.gpu_processes() if process.is_job]

    @property
    def job_disruption(self) -> Disruption:
        return Disruption("can end the GPU work of", self.jobs)

    @property
    def daemon_reload_disruption(self) -> Disruption:
        def affected() -> list[GpuProcess]:
            processes = self.gpu_processes()
            return affected_by_daemon_reload([*processes, *find_idle_containers(processes)])

        return Disruption("reloads systemd, which takes the GPUs from the container of", affected)


def execute(plan: Plan, host: Host) -> Json:
    """Run the plan, or only report it in check mode, and return the module's result.

    Raise HostError before the first step if any step is disruptive and consent is missing.
    """
    disruptive = [step for step in plan.steps if step.is_disruptive]
    needs_consent = bool(disruptive and host.missing_consent)
    refusals = []
    if needs_consent:
        if not host.check_mode:
            causes = "\n".join(f"The role has to {step.description}. That {step.disruption}." for step in disruptive)
            raise HostError(f"{causes}\nNothing was changed. {host.consent_remediation}")
        refusals = [f"Consent is needed: the role {step.disruption}. {host.consent_remediation}" for step in disruptive]
    plan.notes += refusals
    plan.results.update(
        needs_consent=needs_consent, consent_refusals=refusals, pending=host.check_mode and bool(plan.steps)
    )
    descriptions = [
        f"{step.description}, which {step.disruption}" if step in disruptive else step.description
        for step in plan.steps
    ]
    result = {"changed": bool(plan.steps), "diff": [step.diff for step in plan.steps if step.diff]}
    completed, verification = 0, ""
    try:
        if not host.check_mode:
            for step in plan.steps:
                host.run_step(step)
                completed += 1
        if plan.verify and completed == len(descriptions):
            verification = plan.verify()
    except HostError as error:
        failure = str(error)
        if completed < len(descriptions):
            failure = f"Could not {plan.steps[completed].description}. {error}"
            _recover(plan)
        progress = [f"Completed steps: {'; '.join(descriptions[:completed])}."] if completed else []
        message = "\n".join([failure, *plan.warnings, *progress])
        return {**result, "changed": bool(completed), "failed": True, "msg": message}
    plan.results["reboot_required"] = plan.needs_reboot
    verb = "would" if host.check_mode else "did"
    summary = [*(f"{verb} {description}" for description in descriptions), *plan.notes]
    if verification:
        summary.append(verification)
    return {**result, **plan.results, "summary": summary}


def _recover(plan: Plan) -> None:
    if plan.recover:
        try:
            plan.recover()
        except HostError as error:
            plan.warnings.append(str(error))
