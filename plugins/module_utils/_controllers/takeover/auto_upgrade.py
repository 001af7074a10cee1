"""This module switches autoUpgrade off in a resource that is released, and on again if it is taken back.

The returning GPU Operator compares the driver pods with their DaemonSet before it has rewritten that. With autoUpgrade
on, it drains every node whose pod differs.
"""

from __future__ import annotations

import json

from ..._common.data import Json, Path, dig, merged, nested
from ..._fleet.ownership import RELEASED_ANNOTATION
from ..._fleet.pools import Pool

# The annotation of a released resource has this value if the release switched autoUpgrade off, and else "true".
_SWITCHED_OFF = "auto-upgrade-switched-off"


def auto_upgrade_patch(pool: Pool, *, is_on: bool) -> Json:
    """Return a merge patch for the pool's spec."""
    return nested(_upgrade_policy_path(pool), {"autoUpgrade": is_on})


def switch_on_command(pool: Pool) -> str:
    owner, patch = pool.scope.owner, json.dumps({"spec": auto_upgrade_patch(pool, is_on=True)}, separators=(",", ":"))
    return f"kubectl patch {owner.kind.lower()} {owner.name} --type merge --patch '{patch}'"


def needs_switching_off(pool: Pool) -> bool:
    """A ClusterPolicy's setting also counts beside pools, since before v26.7 the GPU Operator applies it to them."""
    driver = pool.spec.driver
    return not pool.gpu_cluster_spec and driver.enabled and driver.upgrade_policy.auto_upgrade


def released_annotation(pool: Pool) -> dict[str, str]:
    return {RELEASED_ANNOTATION: _SWITCHED_OFF if needs_switching_off(pool) else "true"}


def was_switched_off(pool: Pool) -> bool:
    return bool(pool.stored and pool.stored.annotations.get(RELEASED_ANNOTATION) == _SWITCHED_OFF)


def with_auto_upgrade_restored(pool: Pool) -> Json:
    """Return the pool's stored spec, with autoUpgrade on if a release had switched it off."""
    spec: Json = dig(pool.stored, "spec") or {}
    return merged(spec, auto_upgrade_patch(pool, is_on=True)) if was_switched_off(pool) else spec


def _upgrade_policy_path(pool: Pool) -> Path:
    return ("upgradePolicy",) if pool.nvidia_driver else ("driver", "upgradePolicy")
