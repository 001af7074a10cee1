"""The stored status, in the GPU Operator's states and conditions."""

from __future__ import annotations

from datetime import datetime

from .._data import Json
from .._objects import Manifest, condition_of
from .scope import Scope
from .steps import Plan, Step, set_status

_MAX_MESSAGE = 32768
NOT_READY = "notReady"
RECONCILED = ("Reconciled", "All operands are ready.")


def report(
    resource: Manifest,
    plan: Plan,
    scope: Scope,
    when_ready: tuple[str, str] = RECONCILED,
    otherwise: tuple[str, str] = (NOT_READY, "OperandNotReady"),
) -> list[Step]:
    """A step if the stored status does not say what `plan` found.

    `when_ready` is a reason and its message, and `otherwise` a state and a reason.
    """
    state, cause = otherwise
    if plan.reasons:
        cause = "ReconcileFailed" if plan.failures and cause.endswith("NotReady") else cause
        conditions = [("Ready", "False", "Error", ""), ("Error", "True", cause, "\n".join(plan.reasons))]
    else:
        conditions = [("Ready", "True", *when_ready), ("Error", "False", "Ready", "")]
    status = {
        "state": state if plan.reasons else "ready",
        "namespace": scope.namespace,
        "conditions": [_condition(resource, scope.now, *condition) for condition in conditions],
    }
    return _write(resource, status)


def report_ignored(resource: Manifest) -> list[Step]:
    return _write(resource, {"state": "ignored"})


def _write(resource: Manifest, status: Json) -> list[Step]:
    stored = resource.get("status", {})
    return [] if all(stored.get(key) == value for key, value in status.items()) else [set_status(resource, status)]


def _condition(resource: Manifest, now: datetime, kind: str, status: str, reason: str, message: str) -> Json:
    stored = condition_of(resource, kind)
    since = stored["lastTransitionTime"] if stored.get("status") == status else now.strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message[:_MAX_MESSAGE],
        "lastTransitionTime": since,
        "observedGeneration": resource["metadata"]["generation"],
    }
