"""This module judges the pod of a health check."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

from ..._api.health_check import HealthCheck
from ..._common.credentials import mask_credentials
from ..._common.data import dig
from ..._common.errors import AccessDenied, ApiError
from ..._common.times import format_duration
from ..._engine.conditions import Condition, Reason
from ..._fleet.pod_conditions import has_failed
from ..._k8s.views import Pod
from ..node_state import NodeInspector, NodeUpgradeState
from .dcgm import dcgm_problem

_TAIL_LINES = 10
_MAX_TEXT_LENGTH = 400
_DCGM_REPORT_LINES = 100_000


def check_result(
    check: HealthCheck, pod: Pod, node: NodeUpgradeState, inspector: NodeInspector, now: datetime
) -> Condition | None:
    """Return nothing if the check has passed, a waiting condition while it runs, and a stalled one if it has failed."""
    is_late = now > pod.created_at + check.time_limit
    activity = ""
    if pod.has_finished:
        try:
            problem = _result_of(check, pod, inspector)
        except ApiError as error:
            # The driver is not to blame for a missing permission.
            if isinstance(error, AccessDenied):
                raise
            activity = f"Its log cannot be read: {error.cause}."
        else:
            return _failure(check, pod, inspector, f"has failed: {problem}") if problem else None
    elif pod.is_pending:
        diagnosis = node.pod_lister.diagnose(pod)
        activity = diagnosis.explanation
        if has_failed(pod, counts_restarts=False):
            return _failure(check, pod, inspector, f"cannot start: {activity}")
    limit = format_duration(check.time_limit)
    if is_late:
        return _failure(check, pod, inspector, f"has not passed within {limit}. {activity}".strip())
    message = f"waiting up to {limit} for the health check {check.name}."
    if activity:
        message = f"{message[:-1]}: {activity}"
    return replace(Condition.waiting(Reason.HEALTH_CHECK_RUNNING, "", message), pod=pod.qualified_name)


def _result_of(check: HealthCheck, pod: Pod, inspector: NodeInspector) -> str:
    """Return why a pod that has finished is no pass."""
    exit_code = next(filter(None, (status.exit_code for status in pod.unready_containers)), 0)
    if pod.phase == "Failed" and (not exit_code or dig(pod, "status", "reason")):
        # The kubelet has refused the pod, or has ended it.
        return f"{dig(pod, 'status', 'reason') or 'Failed'}. {dig(pod, 'status', 'message') or ''}".strip()
    if check.dcgm_diag:
        log = inspector.log_of(pod, _container_to_report(pod), _DCGM_REPORT_LINES)
        return dcgm_problem(log, check.dcgm_diag.level, exit_code)
    return f"its container {_container_to_report(pod)} exited with {exit_code}." if exit_code else ""


def _failure(check: HealthCheck, pod: Pod, inspector: NodeInspector, what: str) -> Condition:
    """The pod is about to be deleted, so the message keeps the end of its log."""
    message = f"its health check {check.name} {mask_credentials(what)[:_MAX_TEXT_LENGTH]}"
    try:
        lines = mask_credentials(inspector.log_of(pod, _container_to_report(pod), _TAIL_LINES)).splitlines()
        # The end of DCGM's report is only brackets, and the message has what matters of it.
        if check.dcgm_diag and lines[-1:] == ["}"]:
            lines = []
        tail = " | ".join(" ".join(line.split()) for line in lines if line.strip())
        printable = "".join(character if character.isprintable() else "?" for character in tail[-_MAX_TEXT_LENGTH:])
        message += f' Its log ends: "{printable}".' if tail else ""
    except ApiError as error:
        message += "" if pod.is_pending else f" Its log cannot be read: {error.cause}."
    return replace(Condition.stalled(Reason.UPGRADE_FAILED, "", message), pod=pod.qualified_name)


def _container_to_report(pod: Pod) -> str:
    """Return the container that has failed, or else the first one that runs."""
    started = [status for status in pod.unready_containers if not status.waiting_reason]
    failed = [status for status in started if status.exit_code]
    return next((status.name for status in failed + started), pod.pod_spec.containers[0].name)
