"""This module finds out whether a quarantined host has missed an upgrade of the driver that is installed on it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from datetime import datetime

from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason
from ..gpu_rollout.rollout import Rollout


def missed_host_driver(
    host: str, running: str, wanted: str, rollouts: Sequence[Rollout], since: datetime | None
) -> Condition | None:
    """`wanted` is the host's driver_version, if it has one. `rollouts` are those of its pool's hosts, oldest first."""
    began = timestamp(since) if since else ""
    missed = [
        rollout
        for rollout in rollouts
        if rollout.status.upgraded and not (rollout.is_halted or rollout.spec.state == "aborted")
        if not rollout.is_finished or rollout.status.finished_at >= began
    ]
    versions: list[str] = missed[-1].spec.target.settings.get("versions", []) if missed else []
    if re.fullmatch(r"[0-9.]+", wanted):
        versions = [version for version in versions if _is_within(version, wanted)] or [wanted]
    if not (running and versions) or any(_is_within(running, version) for version in versions):
        return None
    message = f"its host has driver {running}, and should have {' or '.join(versions)}."
    command = f"ansible-playbook gpufleet.nvidia.upgrade --limit {shlex.quote(host)} -e driver_version={versions[-1]}"
    return Condition.stalled(Reason.UPGRADE_REQUIRED, "", message, f"First run, with your inventory: {command}")


def _is_within(version: str, branch_or_version: str) -> bool:
    return f"{version}.".startswith(f"{branch_or_version}.")
