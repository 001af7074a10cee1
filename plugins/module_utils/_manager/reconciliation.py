"""This module runs one reconciliation of the operator: the listed modules, each at most once, in order."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import FleetError
from .._engine.conditions import Condition, ConditionError, Reason
from .._engine.plan import Metric, Plan, Step
from .._engine.reconcile import OperatorContext, Outcome
from .._engine.result import ReconcileResult
from .._engine.task import TaskResult
from .._k8s.snapshot import Snapshot


class Module(NamedTuple):
    name: str
    # This is the module's task, with its parameters bound.
    run: Callable[[TaskContext], TaskResult]


@dataclass(frozen=True)
class ModuleResult:
    module: str
    result: TaskResult

    def as_dict(self) -> Json:
        return {"module": self.module, **self.result.as_dict()}


class ModuleRun(NamedTuple):
    result: ModuleResult
    # A module that got as far as the cluster has an outcome.
    outcomes: list[Outcome]

    @property
    def failures(self) -> list[Condition]:
        return [condition for condition in self.result.result.conditions or () if condition.is_failure]

    @property
    def steps(self) -> list[Step]:
        return [step for outcome in self.outcomes for step in outcome.steps]


@dataclass
class Reconciliation:
    results: list[ModuleResult] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    # These are the failures of the modules, and of the loop itself.
    failures: list[Condition] = field(default_factory=list)

    @classmethod
    def of(cls, runs: Sequence[ModuleRun]) -> Reconciliation:
        failures = dict.fromkeys(failure for run in runs for failure in run.failures)
        return cls([run.result for run in runs], [outcome for run in runs for outcome in run.outcomes], list(failures))

    @property
    def snapshots(self) -> list[Snapshot]:
        return [outcome.snapshot for outcome in self.outcomes if outcome.snapshot]

    @property
    def plans(self) -> list[Plan]:
        return [outcome.last_plan for outcome in self.outcomes]

    @property
    def steps(self) -> list[Step]:
        return [step for outcome in self.outcomes for step in outcome.steps]

    @property
    def metrics(self) -> dict[Metric, int]:
        return {name: value for plan in self.plans for name, value in plan.metrics}

    @property
    def lacks_policy(self) -> bool:
        return self.metrics.get(Metric.POLICIES) == 0

    @property
    def conditions(self) -> list[Condition]:
        of_modules = (condition for entry in self.results for condition in entry.result.conditions or ())
        return list(dict.fromkeys([*self.failures, *of_modules]))

    @property
    def is_ready(self) -> bool:
        return all(condition.is_hold for condition in self.conditions)

    @property
    def holds(self) -> list[str]:
        return [str(condition) for condition in self.conditions if condition.is_hold]

    @property
    def reasons(self) -> list[str]:
        results = (entry.result for entry in self.results if isinstance(entry.result, ReconcileResult))
        return list(dict.fromkeys([*map(str, self.failures), *(line for result in results for line in result.reasons)]))

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(line for entry in self.results for line in entry.result.warnings))


def run_module(module: Module, context: OperatorContext) -> ModuleRun:
    """A module that fails raises nothing, so that it does not keep the next from running."""
    module_context = replace(context, outcomes=[])
    result = _run_task(module, module_context)
    return ModuleRun(ModuleResult(module.name, result), module_context.outcomes)


def _run_task(module: Module, context: OperatorContext) -> TaskResult:
    try:
        return module.run(context)
    except FleetError as error:
        return TaskResult.from_error(error)
    except Exception as error:  # noqa: BLE001
        return TaskResult.from_error(ConditionError(internal_error(module.name, error)))


def internal_error(subject: str, error: Exception) -> Condition:
    """The exception's own text is left out, since it can quote a secret."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = ", from ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    message = f"it has a bug: {type(error).__name__} at {places}."
    return Condition.failed(Reason.INTERNAL_ERROR, subject, message, "Please report that.")
