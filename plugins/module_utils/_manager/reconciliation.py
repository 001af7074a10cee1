"""One pass: each listed module once, and what came of that."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from .._common.context import TaskContext
from .._common.data import Json
from .._common.errors import FleetError
from .._common.secrets import redact
from .._engine.plan import Metric, Plan, Step
from .._engine.reconcile import OperatorContext, Outcome
from .._k8s.live_snapshot import LiveSnapshot


class Module(NamedTuple):
    name: str
    task: Callable[[Mapping[str, Any], TaskContext], Json]
    params: Mapping[str, Any]


@dataclass
class Pass:
    results: list[Json] = field(default_factory=list)
    # Of each module that got as far as the cluster.
    outcomes: list[Outcome] = field(default_factory=list)
    # The loop's own, and those that a module's result holds only inside its message.
    failures: list[str] = field(default_factory=list)

    @property
    def snapshots(self) -> list[LiveSnapshot]:
        return [outcome.snapshot for outcome in self.outcomes if outcome.snapshot]

    @property
    def plans(self) -> list[Plan]:
        return [outcome.last for outcome in self.outcomes]

    @property
    def steps(self) -> list[Step]:
        return [step for outcome in self.outcomes for step in outcome.steps]

    @property
    def figures(self) -> dict[Metric, int]:
        return {name: value for plan in self.plans for name, value in plan.figures}

    @property
    def lacks_policy(self) -> bool:
        return self.figures.get(Metric.POLICIES) == 0

    @property
    def reasons(self) -> list[str]:
        return _unique([*self.failures, *(line for result in self.results for line in result.get("reasons", []))])

    @property
    def warnings(self) -> list[str]:
        return _unique(line for result in self.results for line in result.get("warnings", []))


def run_pass(modules: Sequence[Module], run: OperatorContext, on_steps: Callable[[Sequence[Step]], None]) -> Pass:
    """A module that fails does not keep the next from running."""
    done = Pass()
    for module in modules:
        own = replace(run, outcomes=[])
        result = _attempt(module, own)
        done.results.append({"module": module.name, **redact(result, set(run.secrets))})
        done.outcomes += own.outcomes
        if result.get("failed"):
            failure = next((one.failure for one in own.outcomes if one.failure), result["msg"])
            done.failures = _unique([*done.failures, redact(failure, set(run.secrets))])
        on_steps([step for outcome in own.outcomes for step in outcome.steps])
    return done


def _attempt(module: Module, run: OperatorContext) -> Json:
    try:
        return module.task(module.params, run)
    except FleetError as error:
        return {"failed": True, "changed": False, "msg": str(error)}
    except Exception as error:  # noqa: BLE001
        return {"failed": True, "changed": False, "msg": described_bug(module.name, error)}


def described_bug(subject: str, error: Exception) -> str:
    """Without the error's own text, which can quote anything."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = ", from ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return f"{subject} has a bug: {type(error).__name__} at {places}. Please report that."


def _unique(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))
