"""This module is the task of driver_upgrade."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._common.context import TaskContext
from ..._common.text import truncate_list
from ..._k8s.connection import connect
from ..fleet_state import FleetState
from ..record import SKIP_LABEL
from .result import UpgradeResult
from .rollback import Rollback, StoreSpec
from .runner import UpgradeOptions, UpgradeRunner


def run_driver_upgrade(params: Mapping[str, Any], context: TaskContext, *, store_spec: StoreSpec) -> UpgradeResult:
    """A rollback needs `store_spec` from the controllers, which this folder may not import."""
    options = UpgradeOptions.from_params(params)
    first_lines = []
    with connect(options.connection, context) as client:
        runner = UpgradeRunner(client, options, context)
        outcome = runner.run()
        if options.rollback and runner.state and not runner.retargeted and (outcome.failure or context.check_mode):
            rollback = Rollback(runner, runner.state)
            if rollback.patches and context.check_mode:
                outcome = rollback.preview()
                first_lines.append(f"would roll back {rollback.description}")
            elif rollback.patches:
                outcome = rollback.run(outcome, store_spec)
                runner = rollback.runner
            elif rollback.causes and outcome.failure:
                outcome.failure += "\nIt was not rolled back: no earlier image is known to go back to."
    if outcome.failure and runner.state:
        outcome.failure += _describe_cordoned_nodes(runner.state)
    return UpgradeResult.of_drain(outcome, context, first_lines)


def _describe_cordoned_nodes(state: FleetState) -> str:
    advancing = [node for node in state.gpu_nodes if node.is_advancing]
    cordoned = [node.name for node in advancing if node.manifest.is_cordoned]
    if not cordoned:
        return ""
    text = f"\nLeft cordoned, for the next run to finish: {truncate_list(cordoned, 10)}."
    if any(node.needs_upgrade and not node.record.pods_to_replace for node in advancing):
        text += f" To have one back with its old driver instead, label it {SKIP_LABEL}=true first."
    return text
