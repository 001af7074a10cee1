"""This module looks at a host's GPUs for a rollout: how many there are, who uses them, and what is wrong."""

from __future__ import annotations

from pathlib import Path

from .. import readiness, systemd
from ..base import Json
from ..commands import output_of, try_run
from ..conditions import Condition, ReadinessReason
from ..facts import gather_facts
from ..processes import find_gpu_processes

SLURMD = "slurmd.service"
_NVML_SECONDS = 60


def inspect(nvml_binding: str, *, is_in_slurm: bool) -> Json:
    facts = gather_facts(Path("/"), nvml_binding, output_of, _NVML_SECONDS)
    driver = facts["driver"]
    # A driver container's host has no library. Its node's validator shows whether that driver works.
    has_driver = facts["has_gpu"] and facts["nvml"]["state"] != "no_library"
    problems = readiness.check_host(facts) if has_driver else []
    if is_in_slurm and (slurmd := systemd.unit(SLURMD)).is_enabled and not slurmd.is_active:
        message, remediation = f"{SLURMD} is {slurmd.state}.", "Read its journal."
        problems.append(Condition(ReadinessReason.UNIT_NOT_ACTIVE, message, remediation, SLURMD))
    return {
        "gpus": len(facts["pci"]["gpus"]),
        "has_driver": has_driver,
        "driver": "" if driver["mismatch"] else driver["loaded"] or "",
        "gpu_jobs": [str(process) for process in find_gpu_processes(facts) if process.is_job] if has_driver else [],
        "problems": [problem.as_dict() for problem in problems],
        "is_booting": try_run("systemctl", "is-system-running").stdout.strip() in ("initializing", "starting"),
    }
