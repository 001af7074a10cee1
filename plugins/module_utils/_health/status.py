"""This module plans the status of a custom resource, in the GPU Operator's states and conditions."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from .._common.data import Json, dig
from .._common.secrets import redact
from .._common.text import MAX_LISTED
from .._common.times import timestamp
from .._engine.conditions import Condition
from .._engine.plan import Plan, Step, status_step
from .._fleet.ownership import FINALIZER
from .._fleet.scope import Scope
from .._k8s.objects import Manifest

_MAX_MESSAGE_LENGTH = 32768
_MAX_DETAIL_LENGTH = 2048
NOT_READY = "notReady"


class ReadyStatus(NamedTuple):
    """A resource that is ready has this reason and message in its Ready condition."""

    reason: str = "Reconciled"
    message: str = "All operands are ready."


class UnreadyStatus(NamedTuple):
    """A resource that is not ready has this state, and one of these reasons in its Error condition."""

    state: str = NOT_READY
    reason: str = "OperandNotReady"
    reason_on_failure: str = "ReconcileFailed"


def status_steps(
    resource: Manifest, plan: Plan, scope: Scope, if_ready: ReadyStatus, if_unready: UnreadyStatus
) -> list[Step]:
    """Return a step if the stored status does not say what the plan found."""
    if plan.is_ready:
        state = "ready"
        message = "\n".join([if_ready.message, *map(str, plan.holds)])[:_MAX_MESSAGE_LENGTH]
        conditions = [
            _status_condition(resource, scope.now, "Ready", "True", if_ready.reason, message),
            _status_condition(resource, scope.now, "Error", "False", "Ready", ""),
        ]
    else:
        state = if_unready.state
        reason = if_unready.reason_on_failure if plan.failures else if_unready.reason
        conditions = _unready_conditions(resource, scope.now, reason, plan.unready_messages)
    details = [_as_detail(condition) for condition in plan.unready_conditions[:MAX_LISTED]]
    status = {"state": state, "namespace": scope.namespace, "conditions": conditions, "details": details or None}
    return _steps_if_changed(resource, status)


def with_failures_reported(
    steps: Sequence[Step],
    policy: Manifest,
    others: Sequence[Manifest],
    failures: Sequence[Condition],
    now: datetime,
    secrets: Set[str],
) -> list[Step]:
    """Return the planned status steps, with each failure that no other status shows added to the policy's.

    `others` are the other stored resources. A planner cannot report another module's failure, or its own crash.
    """
    planned = {step.key: step.after for step in steps}
    statuses = {**{resource.key: resource for resource in others}, **planned}
    shown = redact([detail for resource in statuses.values() for detail in details_of(resource)], secrets)
    redacted = (_redacted(failure, secrets) for failure in failures)
    missing = [failure for failure in redacted if _as_detail(failure) not in shown]
    # Without a planned step, the stored status may be the planner's own, and may have these failures already.
    stored = [] if policy.key in planned else redact(details_of(policy), secrets)
    if all(_as_detail(failure) in stored for failure in missing):
        return list(steps)
    other_steps = [step for step in steps if step.key != policy.key]
    return other_steps + _failure_status_steps(policy, planned.get(policy.key), missing, now)


def _redacted(failure: Condition, secrets: Set[str]) -> Condition:
    subject, message, remediation = redact([failure.subject, failure.message, failure.remediation], secrets)
    return replace(failure, subject=subject, message=message, remediation=remediation)


def _failure_status_steps(
    resource: Manifest, planned: Manifest | None, failures: Sequence[Condition], now: datetime
) -> list[Step]:
    # A status that another operator keeps is left to it.
    if resource.get("status") and FINALIZER not in resource.finalizers:
        return []
    lines = list(map(str, failures))
    if planned and (message := planned.condition("Error").message):
        lines.append(message)
    status = {
        "state": NOT_READY,
        "conditions": _unready_conditions(resource, now, "ReconcileFailed", lines),
        "details": [*map(_as_detail, failures), *details_of(planned)][:MAX_LISTED],
    }
    return _steps_if_changed(resource, status)


def ignored_status_steps(resource: Manifest) -> list[Step]:
    return _steps_if_changed(resource, {"state": "ignored"})


def _as_detail(condition: Condition) -> dict[str, str]:
    """Return the condition as an entry of `status.details`."""
    return {
        "subject": condition.subject,
        "reason": condition.reason.value,
        "message": condition.message[:_MAX_DETAIL_LENGTH],
        "remediation": condition.remediation[:_MAX_DETAIL_LENGTH],
    }


def details_of(resource: Manifest | None) -> list[dict[str, str]]:
    return dig(resource, "status", "details") or []


def changes_only_messages(step: Step) -> bool:
    def without_messages(resource: Manifest | None) -> list[object]:
        conditions = dig(resource, "status", "conditions") or []
        return [dig(resource, "status", "state"), *({**condition, "message": ""} for condition in conditions)]

    return without_messages(step.before) == without_messages(step.after)


def _unready_conditions(resource: Manifest, now: datetime, reason: str, lines: Sequence[str]) -> list[Json]:
    return [
        _status_condition(resource, now, "Ready", "False", "Error", lines[0].splitlines()[0]),
        _status_condition(resource, now, "Error", "True", reason, "\n".join(lines)),
    ]


def _status_condition(resource: Manifest, now: datetime, kind: str, status: str, reason: str, message: str) -> Json:
    stored = resource.condition(kind)
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message[:_MAX_MESSAGE_LENGTH],
        "lastTransitionTime": stored["lastTransitionTime"] if stored.status == status else timestamp(now),
        "observedGeneration": resource.generation,
    }


def _steps_if_changed(resource: Manifest, status: Json) -> list[Step]:
    # The details follow from the conditions, and a CRD from an earlier release drops them, so they are not compared.
    stored = resource.get("status", {})
    is_unchanged = all(stored.get(key) == value for key, value in status.items() if key != "details")
    return [] if is_unchanged else [status_step(resource, status)]
