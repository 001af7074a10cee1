"""This module turns a task's options into what it asks of the rollouts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..._api.driver import Waves
from ..._api.rollout import Approval, NodeName, PolicyOverrides, State
from ..._api.scalars import IntOrPercent, LabelKey
from ..._api.schedule import FreezeText, TimeSpan, WindowText
from ..._common.data import Json
from ..._engine.conditions import Reason, RefusedError
from ..._values.parse import parse_node_selector, validate_options
from ..._values.upgrade_plan import SavedPlan, read_plan
from .rollout import Rollout

# A plan keeps these options.
PLANNED_OPTIONS = ("node_selector", "canary", "order", "rollback", *PolicyOverrides.model_fields)


@dataclass(frozen=True)
class RolloutRequest:
    """What a request leaves out stays as it is stored, except that a manual one without a scope means all nodes."""

    # Somebody ran `upgrade`, as opposed to the operator or to autoUpgrade.
    is_manual: bool = False
    # Such a request applies only where the task changes the spec, or creates the rollout.
    comes_with_spec: bool = False
    state: State | None = None
    node_selector: str | None = None
    canary: list[str] | None = None
    order: list[str] | None = None
    rollback: bool | None = None
    overrides: PolicyOverrides | None = None
    # This has the nodes whose failures are accepted, by the name of their rollout.
    accepted: Mapping[str, Sequence[str]] = field(default_factory=dict)
    ends_abort: bool = False
    plan: SavedPlan | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any], *, is_manual: bool) -> RolloutRequest:
        """Read the options that driver_upgrade has. Raise SpecError if one is not valid."""
        request = cls._without_plan(params, is_manual=is_manual)
        if params["plan"] in (None, ""):
            return request
        plan, given = read_plan(params["plan"]), request.as_options()
        # The plan was approved with its options. A run may add one, unless that could loosen the upgradePolicy.
        for name, value in given.items():
            if plan.options.get(name, None if name in PolicyOverrides.model_fields else value) != value:
                in_plan = repr(plan.options[name]) if name in plan.options else "none"
                message = f"the plan was made with {in_plan}, and this run has {value!r}."
                raise RefusedError.because(Reason.PLAN_MISMATCH, name, message, "Leave it out, or preview again.")
        planned = {name: value for name, value in plan.options.items() if name in PLANNED_OPTIONS}
        return replace(cls._without_plan({**params, **planned}, is_manual=is_manual), plan=plan)

    @classmethod
    def _without_plan(cls, params: Mapping[str, Any], *, is_manual: bool) -> RolloutRequest:
        selector = params["node_selector"]
        nodes = validate_options(canary=(params["canary"], list[NodeName]), order=(params["order"], list[NodeName]))
        overrides = validate_options(
            topology_key=(params["topology_key"], LabelKey),
            waves=(_stripped(params["waves"]), Waves),
            soak=(params["soak"], TimeSpan),
            max_failures=(params["max_failures"], IntOrPercent),
            windows=(_split_windows(params["windows"]), list[WindowText]),
            freezes=(_stripped(params["freezes"]), list[FreezeText]),
        )
        given = {name: value for name, value in overrides.items() if value not in (None, "")}
        return cls(
            is_manual=is_manual,
            state=params["state"],
            node_selector=None if selector is None else str(parse_node_selector(selector)),
            canary=nodes["canary"],
            order=nodes["order"],
            rollback=validate_options(rollback=(params["rollback"], bool))["rollback"],
            overrides=PolicyOverrides.model_construct(**given),
        )

    def as_options(self) -> Json:
        """Return the options that shape the rollout, as driver_upgrade takes them."""
        values = {**vars(self), **dict(self.overrides or ())}
        return {name: values[name] for name in PLANNED_OPTIONS if values.get(name) is not None}

    def sent_with_spec(self) -> RolloutRequest:
        """Return the request of a task that stores a spec. Only driver_upgrade resumes a rollout."""
        request = replace(self, comes_with_spec=True)
        return replace(request, state=None, is_manual=False) if self.state == "running" else request

    @property
    def asks_for_upgrade(self) -> bool:
        """Return whether somebody asks for the upgrade itself, and not for a change of its state."""
        return self.is_manual and self.state is None

    def resolved_against(self, stored: Sequence[Rollout]) -> RolloutRequest:
        """Settle what `running` means, once, by the rollouts as its author could see them."""
        if self.state != "running":
            return self
        unfinished = [rollout for rollout in stored if not rollout.is_finished]
        halted = [rollout for rollout in unfinished if rollout.status.phase == "Halted"]
        accepted = {rollout.key.name: [failure.node for failure in rollout.status.failures] for rollout in halted}
        # Resuming one pool must not undo the abort of another.
        means_another = halted or any(rollout.spec.state == "paused" for rollout in unfinished)
        return replace(self, accepted=accepted, ends_abort=not means_another)

    def applied_to(self, rollout: Rollout) -> Rollout:
        if self is NO_REQUEST:
            return rollout
        spec = rollout.spec
        changes: Json = {
            "state": self.state if spec.state != "aborted" or self.ends_abort else None,
            "node_selector": "" if self.node_selector is None and self.asks_for_upgrade else self.node_selector,
            "canary": self.canary,
            "order": self.order,
            "rollback": self.rollback,
            "overrides": spec.overrides.updated_with(self.overrides) if self.overrides else None,
        }
        # A run that sets a driver back must not reach the nodes that never changed. Only a later run does.
        if self.asks_for_upgrade and rollout.status.phase == "Complete":
            changes["reverts_pods_since"] = ""
            # Likewise, a plan that has been carried out does not bind a later run.
            rollout = rollout.with_spec(approved_plan=None)
        if self.plan:
            changes["approved_plan"] = _approval(self.plan, spec.pool)
        if accepted := self.accepted.get(rollout.key.name):
            changes["accepted_failures"] = sorted({*spec.accepted_failures, *accepted})
        wanted = rollout.with_spec(**{name: value for name, value in changes.items() if value is not None})
        return replace(wanted, is_requested=rollout.is_requested or wanted.spec != spec)


NO_REQUEST = RolloutRequest()


def _approval(plan: SavedPlan, pool: str) -> Approval:
    rows = Counter(job.owner_id for job in plan.jobs)
    return Approval.model_construct(
        created_at=plan.created_at,
        nodes=sorted(node.name for node in plan.nodes if node.pool == pool),
        jobs=sorted({entry for job in plan.jobs for entry in job.ids}),
        # If somebody has deleted the row of a replica, no replacement can be told from that one.
        replicas=sorted(f"{name}:{owner.pods}" for name, owner in plan.owners.items() if rows[name] >= owner.rows),
    )


def _stripped(items: Sequence[object] | None) -> list[object] | None:
    """Ansible splits a variable's text at its commas, and leaves the spaces."""
    return None if items is None else [item.strip() if isinstance(item, str) else item for item in items]


def _split_windows(given: object) -> object:
    """Commas separate the days of a window, so a variable's text has semicolons or line breaks between windows."""
    if not isinstance(given, str):
        return given
    return [window.strip() for window in re.split("[;\n]", given) if window.strip()] or None
