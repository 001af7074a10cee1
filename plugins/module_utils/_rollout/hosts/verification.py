"""This module judges a host after its work, from what the playbook has reported."""

from __future__ import annotations

from ..._common.credentials import mask_credentials
from ..._common.times import format_duration
from ..._engine.conditions import Condition
from ..checks.dcgm import dcgm_problem
from .reports import Inspection, Problem, StepOutcome
from .work import HostCheck, WorkRecord

# coreutils' timeout exits with the first if its command ends on SIGTERM, and with the second if it has to be killed.
_TIMED_OUT = (124, 137)
_QUOTED_LINES = 5


def find_host_fault(before: WorkRecord, inspection: Inspection) -> Condition | None:
    """Return a fault that the host did not have before. The work may not have been meant to repair an older one."""
    problems = [problem for problem in inspection.problems if problem.key not in before.known_problems]
    if inspection.gpus < before.gpus:
        message = f"It has {inspection.gpus} GPUs on the PCI bus, and had {before.gpus}."
        problems.insert(0, Problem(reason="GpuMissing", message=message, remediation="Read dmesg."))
    elif before.had_driver and not inspection.has_driver:
        problems.insert(0, Problem(reason="NvmlUnavailable", message="Its driver is no longer installed."))
    return inspection.as_condition(problems[0]) if problems else None


def failed_check(check: HostCheck, outcome: StepOutcome) -> str:
    """Return why the check has failed, or an empty string if it has passed."""
    if outcome.exit_code in _TIMED_OUT:
        return f"its health check {check.name} has not ended within {format_duration(check.time_limit)}."
    last_lines = "\n".join(mask_credentials(outcome.output).splitlines()[-_QUOTED_LINES:])
    if check.dcgm_diag:
        problem = dcgm_problem(outcome.output, check.dcgm_diag.level, outcome.exit_code)
        if problem and "{" not in outcome.output:
            problem += f" It exited with {outcome.exit_code}. {last_lines}"
    else:
        problem = f"it exited with {outcome.exit_code}. {last_lines}" if outcome.exit_code else ""
    problem = mask_credentials(problem)
    return f"its health check {check.name} has failed: {problem.strip().removesuffix('.')}." if problem else ""
