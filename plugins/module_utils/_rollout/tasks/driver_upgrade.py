"""This module is the task of driver_upgrade."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._common.context import TaskContext
from ..._common.data import changed_paths
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.failure import describe_conditions
from ..._engine.plan import Planner
from ..._engine.reconcile import Outcome
from ..._fleet.node_labels import SKIP_LABEL
from ..._k8s.connection import connect
from ..._versions.checks import downgrade
from ..fleet_state import FleetState
from ..gpu_rollout.failures import as_condition, justifies_rollback
from ..gpu_rollout.rollout import Rollout
from ..rollback import due_rollbacks
from .result import UpgradeResult
from .runner import UpgradeOptions, UpgradeRunner


def run_driver_upgrade(params: Mapping[str, Any], context: TaskContext, *, plan_operands: Planner) -> UpgradeResult:
    options = UpgradeOptions.from_params(params, context)
    with connect(options.connection, context) as client:
        runner = UpgradeRunner(client, options, context, plan_operands)
        outcome = runner.run()
    state = runner.state
    if state is None:
        return UpgradeResult.of_drain(outcome, context)
    if runner.rolled_back:
        _fail_for_rollback(outcome, state, runner.rolled_back)
    outcome.warnings += _warn_of_downgrades(
        [*runner.rolled_back, *(gate.rollout for gate in due_rollbacks(state).values())]
    )
    if outcome.failure:
        outcome.remarks += _explain_missing_rollback(state) + _describe_cordoned_nodes(state)
    if context.check_mode:
        lines = [f"would roll back {_describe_rollback(state, gate.rollout)}" for gate in due_rollbacks(state).values()]
    else:
        lines = [_describe_rollout(gate.rollout) for gate in state.gates if not gate.rollout.is_finished]
    return UpgradeResult.of_drain(outcome, context, lines)


def _fail_for_rollback(outcome: Outcome, state: FleetState, rollouts: Sequence[Rollout]) -> None:
    """The cluster does not have what the user asked for, so the task fails even if the rollback went well."""
    versions = truncate_list(sorted({rollout.spec.last_good.version for rollout in rollouts if rollout.spec.last_good}))
    ending = f"Go back to driver {versions} in your own file too."
    if outcome.failure:
        ending += " Then run again, to finish the rollback."
        outcome.remarks += ["The rollback is not finished.", *describe_conditions(outcome.last_plan.unready_conditions)]
    # The failures' own remediations are about pods that the rollback has replaced.
    causes = (as_condition(failure) for rollout in rollouts for failure in rollout.status.failures)
    errors = [replace(cause, remediation="", progress=Progress.FAILED) for cause in dict.fromkeys(causes)]
    description = " and ".join(_describe_rollback(state, rollout) for rollout in rollouts)
    errors.append(Condition.failed(Reason.ROLLED_BACK, "", f"Rolled back {description}.", ending))
    outcome.failure = "\n".join(map(str, errors))
    outcome.errors = errors + outcome.errors


def _describe_rollout(rollout: Rollout) -> str:
    return f"{rollout.key} is {rollout.status.phase}, at {rollout.status.progress} nodes"


def _describe_rollback(state: FleetState, rollout: Rollout) -> str:
    target, last_good = rollout.spec.target, rollout.spec.last_good or rollout.spec.target
    fields = dict.fromkeys(path[0] for path in changed_paths(target.settings, last_good.settings))
    owner = state.fleet.pools_by_name[rollout.spec.pool].scope.owner
    restored = "" if list(fields) == ["version"] else f", by restoring {truncate_list(fields, 10)}"
    return f"{owner} to version {last_good.version}{restored}"


def _warn_of_downgrades(rollouts: Iterable[Rollout]) -> list[str]:
    return [
        advice.explanation
        for rollout in rollouts
        if rollout.spec.last_good
        for advice in downgrade(rollout.spec.target.version, rollout.spec.last_good.version)
    ]


def _explain_missing_rollback(state: FleetState) -> list[str]:
    for gate in state.gates:
        rollout = gate.rollout
        if not (rollout.is_halted and rollout.spec.rollback):
            continue
        if not rollout.spec.last_good:
            return ["It was not rolled back: no earlier driver of its pool is known to go back to."]
        if not justifies_rollback(rollout, gate.progress.halting_failures):
            return ["It was not rolled back: a node that is down or gone does not show that the driver is the cause."]
    return []


def _describe_cordoned_nodes(state: FleetState) -> list[str]:
    advancing = [node for node in state.gpu_nodes if node.is_advancing]
    cordoned = [node.name for node in advancing if node.manifest.is_cordoned]
    if not cordoned:
        return []
    text = f"Left cordoned, for the next run to finish: {truncate_list(cordoned, 10)}."
    if any(node.needs_upgrade and not node.record.pods_to_replace for node in advancing):
        text += f" To have one back with its old driver instead, label it {SKIP_LABEL}=true first."
    return [text]
