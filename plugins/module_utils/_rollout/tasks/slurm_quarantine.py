"""This module is the task of _slurm_quarantine. It decides, and a host carries out its orders."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..._common.data import Json
from ..._common.text import MAX_LISTED, truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.task import TaskResult
from ..._fleet.quarantine import MAX_REASON_LENGTH, MAX_USER_LENGTH, Quarantine, one_line
from ..._k8s.objects import Manifest
from ..gpu_rollout.rollout import parse_rollouts
from ..hosts.reports import Inspection, SlurmJob, SlurmNode, StepOutcome
from ..hosts.store import newest_rollouts
from ..hosts.verification import failed_check
from ..hosts.work import HostCheck
from ..quarantine.host_driver import missed_host_driver

# This gives an order to a host, and returns its report.
Ask = Callable[[Json], Json]

_POLL_SECONDS = 2


@dataclass(kw_only=True)
class SlurmResult(TaskResult):
    summary: list[str] = field(default_factory=list)

    def as_dict(self) -> Json:
        return super().as_dict() | {"ready": not self.has_failed}


@dataclass(frozen=True, kw_only=True)
class SlurmRelease:
    # These are the host's names in the inventory and in Slurm.
    host: str
    node: str
    driver_version: str = ""
    # These are the copies of the rollouts that the cluster's hosts have.
    rollouts: Sequence[Json] = ()
    checks: Sequence[HostCheck] = ()
    drains: bool = False


def quarantine_in_slurm(
    ask: Ask, names: Sequence[str], by: str, reason: str, *, drains: bool, check_mode: bool
) -> SlurmResult:
    wanted = {"by": one_line(by, MAX_USER_LENGTH), "reason": one_line(reason, MAX_REASON_LENGTH)}
    report = ask({"nodes": names, "quarantine": wanted, "requeue": drains})
    verb = "would be" if check_mode else "is"
    summary = [
        f"{name} {verb} quarantined in Slurm" if name in report["quarantined"] else f"{name} needs no change"
        for name in names
    ]
    jobs = _job_names([job for node in report["nodes"].values() for job in SlurmNode.model_validate(node).jobs])
    if check_mode and drains:
        summary.append(f"would requeue {jobs or 'no job'}")
    elif jobs and not drains:
        summary.append(f"left running: {jobs}")
    result = _with_requeues(SlurmResult(changed=bool(report["quarantined"]), summary=summary), report)
    result.changed |= bool(check_mode and drains and jobs)
    return result


def release_in_slurm(ask: Ask, release: SlurmRelease, *, check_mode: bool) -> SlurmResult:
    report = ask({"nodes": [release.node], "inspect": True})
    node = SlurmNode.model_validate(report["nodes"][release.node])
    if node.quarantine is None:
        return SlurmResult(summary=[f"{release.node} needs no change"])
    result, quarantine = SlurmResult(), Quarantine(**node.quarantine.model_dump())
    cause = _refusal(release, node, quarantine, Inspection.model_validate(report["inspection"]))
    if not cause and release.checks and node.is_busy:
        cause = _make_room_for_checks(ask, release, node, result, check_mode=check_mode)
    if not (cause or check_mode):
        cause = next(filter(None, (_run_check(ask, check) for check in release.checks)), None)
    checked = report["nodes"][release.node]["quarantine"]
    if not cause and ask({"nodes": [release.node], "release": checked}).get("has_newer_quarantine"):
        message = "somebody has quarantined it again during its checks."
        cause = Condition.stalled(Reason.QUARANTINED, "", message, "Repair it, and release it again.")
    if cause:
        failure = cause.with_prefix("it stays quarantined:").on_node(release.node)
        result.msg, result.conditions = str(failure), [failure]
        return result
    result.changed = True
    result.summary.append(f"{release.node} {'would be' if check_mode else 'is'} released in Slurm")
    if earlier := checked["earlier_reason"]:
        result.warnings.append(f"{release.node} stays drained, as somebody else had drained it: {earlier}")
    return result


def _refusal(release: SlurmRelease, node: SlurmNode, quarantine: Quarantine, host: Inspection) -> Condition | None:
    if host.problems:
        return host.as_condition(host.problems[0])
    if host.gpus < node.configured_gpus:
        message = f"it has {host.gpus} GPUs on the PCI bus, and Slurm expects {node.configured_gpus}."
        return Condition.stalled(Reason.GPUS_MISSING, "", message, "Read dmesg.")
    if not host.has_driver:
        return Condition.stalled(Reason.HOST_FAULT, "", "it has no GPU, or no driver.", "Run the doctor on it.")
    rollouts = parse_rollouts(map(Manifest, newest_rollouts(release.rollouts).values()), ["HostDriver"])
    return missed_host_driver(release.host, host.driver, release.driver_version, rollouts, quarantine.started_at)


def _make_room_for_checks(
    ask: Ask, release: SlurmRelease, node: SlurmNode, result: SlurmResult, *, check_mode: bool
) -> Condition | None:
    jobs = _job_names(node.jobs) or "a job"
    if release.drains and check_mode:
        result.summary.append(f"would requeue {jobs}")
        return None
    if release.drains and not _with_requeues(result, ask({"nodes": [release.node], "requeue": True})).has_failed:
        # Slurm's KillWait and the epilog take their time.
        for _ in range(60):
            if not ask({"nodes": [release.node]})["nodes"][release.node]["is_busy"]:
                return None
            time.sleep(_POLL_SECONDS)
    remediation = "Let that finish." if release.drains else "Let that finish, or set quarantine_drain=true."
    return Condition.stalled(Reason.GPUS_IN_USE, "", f"its health checks need the GPUs that {jobs} uses.", remediation)


def _run_check(ask: Ask, check: HostCheck) -> Condition | None:
    order = {"id": uuid.uuid4().hex, "check": check.order | {"command": check.order["command"] or check.command}}
    while (outcome := ask(order)["check"]) is None:
        time.sleep(_POLL_SECONDS)
    problem = failed_check(check, StepOutcome(order_id="", **outcome))
    return Condition.stalled(Reason.HOST_FAULT, "", problem) if problem else None


def _with_requeues(result: SlurmResult, report: Json) -> SlurmResult:
    requeues = report.get("requeues", [])
    if done := [SlurmJob.model_validate(job) for job in requeues if not job["refusal"]]:
        result.changed = True
        result.summary.append(f"requeued {_job_names(done)}")
    result.conditions = [
        Condition.stalled(
            Reason.EVICTION_REFUSED,
            _job_names([SlurmJob.model_validate(job)]),
            f"it still runs, since Slurm does not requeue it: {job['refusal']}",
            f"Let it finish, or end it with: scancel {job['id']}",
        )
        for job in requeues
        if job["refusal"]
    ]
    if result.conditions:
        result.msg = "\n".join([*map(str, result.conditions), *result.summary])
    return result


def _job_names(jobs: Sequence[SlurmJob]) -> str:
    names = dict.fromkeys(f"{job.user}/{one_line(job.name, 60)}[{job.id}]" for job in jobs)
    return truncate_list(names, MAX_LISTED)
