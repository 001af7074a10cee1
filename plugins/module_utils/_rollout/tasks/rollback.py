"""This module rolls back an upgrade that has failed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..._common.context import TaskContext
from ..._common.data import Json, merged
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.reconcile import Outcome
from ..._fleet.pools import Pool
from ..._k8s.client import Client
from ..failure import describe_patch, rollback_patches, upgrade_failure
from ..fleet_state import FleetState
from ..pending import impact_of
from ..planner import predicted_steps
from ..queue import RolloutOptions
from .runner import UpgradeRunner

# This stores a pool's new spec and updates its DaemonSets, within a timeout. The policy controller provides it.
StoreSpec = Callable[[Client, Pool, Json, TaskContext, int], Outcome]


class Rollback:
    """A rollback restores the spec of each pool with a failed node, and upgrades to that. The task still fails."""

    def __init__(self, failed: UpgradeRunner, state: FleetState) -> None:
        self._state = state
        self.patches = rollback_patches(state.gpu_nodes)
        self.causes = [upgrade_failure(node) for node in state.gpu_nodes if node.halts_its_pool]
        self.description = " and ".join(
            f"{state.fleet.pools_by_name[name].scope.owner} to {describe_patch(patch, '{} {}')}"
            for name, patch in self.patches.items()
        )
        # A rollback must cost no job on a node that the failed upgrade never reached.
        untouched = {node.name for node in state.gpu_nodes if node.needs_upgrade or node.pool not in self.patches}
        rollout = RolloutOptions(failed.options.rollout.selector, failed.options.rollout.only_auto, excluded=untouched)
        self.runner = UpgradeRunner(failed.client, replace(failed.options, rollout=rollout), failed.context)

    def preview(self) -> Outcome:
        rollout = self.runner.options.rollout
        nodes = [
            node
            for node in self._state.gpu_nodes
            if node.driver_pods and (node.halts_its_pool or (rollout.covers(node) and not node.is_skipped))
        ]
        impact = impact_of(nodes)
        return Outcome(predicted_steps(nodes), impact, impact.warnings)

    def run(self, failed: Outcome, store_spec: StoreSpec) -> Outcome:
        runner, steps = self.runner, list(failed.steps)
        runner.context.progress(f"Rolling back {self.description}")
        for name, patch in self.patches.items():
            pool = self._state.fleet.pools_by_name[name]
            spec = merged(pool.resource["spec"], patch if pool.nvidia_driver else {"driver": patch})
            stored = store_spec(runner.client, pool, spec, runner.context, runner.options.wait_timeout)
            steps += stored.steps
            if stored.failure:
                failure = f"{failed.failure}\nThe rollback failed too: {stored.failure}"
                errors = stored.errors + stored.last_plan.failures
                return Outcome(steps, failed.last_plan, failed.warnings, failure, errors)
        outcome = runner.run()
        ending = f"That is not finished. {outcome.failure}" if outcome.failure else "Set it back in your own file too."
        # The causes' own remediations are about pods that the rollback has replaced.
        errors = [replace(cause, remediation="", progress=Progress.FAILED) for cause in self.causes]
        errors.append(Condition.failed(Reason.ROLLED_BACK, "", f"Rolled back {self.description}.", ending))
        failure = "\n".join(map(str, errors))
        warnings = failed.warnings + outcome.warnings
        return Outcome(steps + outcome.steps, outcome.last_plan, warnings, failure, errors + outcome.errors)
