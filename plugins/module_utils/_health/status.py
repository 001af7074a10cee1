"""The stored status, in the GPU Operator's states and conditions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime

from .._common.data import Json, dig
from .._engine.plan import Plan, Step, status_step
from .._fleet.resources import FINALIZER
from .._fleet.scope import Scope
from .._k8s.objects import Manifest

_MAX_MESSAGE = 32768
NOT_READY = "notReady"
RECONCILED = ("Reconciled", "All operands are ready.")


def status_steps(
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
        conditions = _unready(cause, "\n".join(plan.reasons))
    else:
        conditions = [("Ready", "True", *when_ready), ("Error", "False", "Ready", "")]
    status = {
        "state": state if plan.reasons else "ready",
        "namespace": scope.namespace,
        "conditions": [_condition(resource, scope.now, *condition) for condition in conditions],
    }
    return _write(resource, status)


def failure_status_steps(
    resource: Manifest, planned: Step | None, failures: Sequence[str], now: datetime
) -> list[Step]:
    """For failures that no plan knew of. They go before what a `planned` status says.

    A status that another operator keeps is left to it.
    """
    if resource.get("status") and FINALIZER not in resource.finalizers:
        return []
    message = "\n".join([*failures, complaint_of(planned.after if planned else None)]).strip()
    conditions = _unready("ReconcileFailed", message)
    return _write(resource, {"state": NOT_READY, "conditions": [_condition(resource, now, *one) for one in conditions]})


def _unready(cause: str, message: str) -> list[tuple[str, str, str, str]]:
    return [("Ready", "False", "Error", message.partition("\n")[0]), ("Error", "True", cause, message)]


def says(resources: Iterable[Manifest], failure: str) -> bool:
    """Whether their statuses, taken together, hold each line of it."""
    said = "\n".join(map(complaint_of, resources))
    return all(line in said for line in failure.splitlines())


def only_rewords(step: Step) -> bool:
    def gist(resource: Manifest | None) -> list[object]:
        conditions = dig(resource, "status", "conditions") or []
        return [dig(resource, "status", "state"), *({**one, "message": ""} for one in conditions)]

    return gist(step.before) == gist(step.after)


def complaint_of(resource: Manifest | None) -> str:
    return resource.condition("Error").message if resource else ""


def ignored_status_steps(resource: Manifest) -> list[Step]:
    return _write(resource, {"state": "ignored"})


def _write(resource: Manifest, status: Json) -> list[Step]:
    stored = resource.get("status", {})
    return [] if all(stored.get(key) == value for key, value in status.items()) else [status_step(resource, status)]


def _condition(resource: Manifest, now: datetime, kind: str, status: str, reason: str, message: str) -> Json:
    stored = resource.condition(kind)
    since = stored["lastTransitionTime"] if stored.get("status") == status else now.strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message[:_MAX_MESSAGE],
        "lastTransitionTime": since,
        "observedGeneration": resource["metadata"]["generation"],
    }
