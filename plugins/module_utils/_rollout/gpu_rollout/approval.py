"""This module binds a saved plan to one cluster and one spec."""

from __future__ import annotations

from ..._common.data import checksum
from ..._engine.conditions import Reason, RefusedError
from ..._fleet.fleet import Fleet
from ..._values.upgrade_plan import SavedPlan
from .driver_target import driver_targets

_PREVIEW_AGAIN = "Preview the upgrade again, and approve that plan."


def spec_checksum(fleet: Fleet) -> str:
    """The result is the same before and after an edit is stored. The drivers' checksums cover the files they mount."""
    specs = {
        name: (pool.nvidia_driver or pool.gpu_cluster_spec or pool.spec).dump()
        for name, pool in fleet.pools_by_name.items()
        if not pool.is_being_deleted
    }
    return checksum([specs, {name: target.driver.checksum for name, target in driver_targets(fleet).items()}])


def refuse_foreign_plan(plan: SavedPlan | None, fleet: Fleet) -> None:
    """The UID of the policy stands for the cluster."""
    if plan is None:
        return
    if plan.policy_uid != fleet.scope.owner.uid:
        message = f"The plan was made for another cluster, or for an earlier install of {fleet.scope.owner}."
        raise RefusedError.because(Reason.PLAN_MISMATCH, "", message, f"Check the context. {_PREVIEW_AGAIN}")
    if plan.spec_checksum != spec_checksum(fleet):
        message = "The plan was made for another spec than the one that this run would upgrade to."
        remediation = f"Give the file that was previewed, as it was then. If it is meant to differ: {_PREVIEW_AGAIN}"
        raise RefusedError.because(Reason.PLAN_MISMATCH, "", message, remediation)
