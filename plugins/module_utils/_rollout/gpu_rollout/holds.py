"""This module says what holds a node back on purpose: the scope, a pause, an abort, the schedule, a job or a fault."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from ..._api.driver import UpgradePolicy
from ..._api.schedule import Schedule
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..node_state import NodeUpgradeState
from ..units import sharing_jobs
from .job_limits import JobLimits
from .rollout import HOST_ACTIONS, Rollout
from .sick_nodes import hold_for_fault

# The nodes that these hold are still meant to get the driver, so a preview tells what they will lose.
HOLDS_THAT_END = (Reason.OUTSIDE_WINDOW, Reason.FROZEN, Reason.ROLLOUT_PAUSED)
_NOT_APPROVED = Condition.held(
    Reason.NODE_NOT_APPROVED, "", "held outside the approved plan.", "That lasts until you approve a new one."
)


class Holds:
    def __init__(
        self,
        rollout: Rollout,
        policy: UpgradePolicy,
        nodes: Sequence[NodeUpgradeState],
        stored: Sequence[Rollout],
        now: datetime,
    ) -> None:
        """`policy` has the rollout's overrides applied. `nodes` are those of its pool, and `stored` all rollouts."""
        self._rollout = rollout
        self._nodes = nodes
        self._stored = stored
        self.job_limits = JobLimits(rollout, policy, stored)
        self._out_of_scope = _scope_hold(rollout)
        self.by_state = _state_hold(rollout)
        schedule = Schedule(policy.windows, policy.freezes)
        # Nodes may start from this time on.
        self.opens_at = schedule.next_start(now)
        self.by_schedule = _schedule_hold(schedule, policy, now, self.opens_at) if self.opens_at > now else None
        if self.by_schedule and rollout.spec.action in HOST_ACTIONS:
            self.by_schedule = replace(self.by_schedule, remediation="Run the playbook again then.")

    def of(self, node: NodeUpgradeState) -> Condition | None:
        return self.apart_from_jobs(node) or self.by_job.get(node.name)

    @cached_property
    def due_nodes(self) -> list[NodeUpgradeState]:
        """Return the outdated nodes that have started, or that only a job could hold."""
        outdated = (node for node in self._nodes if node.needs_upgrade and not node.is_exempt_from_rollouts)
        return [node for node in outdated if node.is_upgrading or not self.apart_from_jobs(node)]

    @cached_property
    def by_job(self) -> dict[str, Condition]:
        """Return the reason for each node that a job holds. No pod is read while all are held for another reason."""
        held_by_limits = self.job_limits.held_nodes(self.due_nodes)
        return self._parted_from_their_unit() | self._sharing_jobs_with_sick_nodes() | held_by_limits

    def by_fault(self, node: NodeUpgradeState) -> Condition | None:
        return hold_for_fault(node, self._rollout, self._stored)

    def _sharing_jobs_with_sick_nodes(self) -> dict[str, Condition]:
        """A job ends with any of its pods, and is not evicted for only some of its nodes."""
        waiting = [node for node in self.due_nodes if not node.unit or node.is_waiting]
        covered = (node for node in self._nodes if waiting and not node.is_skipped and self._rollout.covers(node))
        sick = {node.name: node for node in covered if self.by_fault(node)}
        holds: dict[str, Condition] = {}
        for group in sharing_jobs([*sick.values(), *waiting]) if sick else ():
            if holder := next((node.name for node in group if node.name in sick), None):
                message = f"it shares a job with {holder}, which is held for a fatal GPU fault."
                remediation = "That lasts until the job ends, or that node is repaired, drained or upgraded on request."
                hold = Condition.held(Reason.JOB_ON_SICK_NODE, "", message, remediation)
                holds |= {node.name: hold for node in group if node.name not in sick}
        return holds

    def _parted_from_their_unit(self) -> dict[str, Condition]:
        """A job is not evicted for some of its nodes once a pause or the schedule keeps the others from following."""
        hold = self.by_state or self.by_schedule
        if not (hold and any(node.is_upgrading and node.is_untouched for node in self.due_nodes)):
            return {}
        outdated = [
            node
            for node in self._nodes
            if node.needs_upgrade and node.is_untouched and not node.is_exempt_from_rollouts
        ]
        groups = sharing_jobs([node for node in outdated if node.is_upgrading or self._rollout.covers(node)])
        parted = (group for group in groups if not all(node.is_in_progress for node in group))
        return {node.name: hold for group in parted for node in group if node.is_upgrading}

    def apart_from_jobs(self, node: NodeUpgradeState) -> Condition | None:
        if not self._rollout.covers(node):
            is_approved = self._rollout.spec.reverts_pods_since or self._rollout.approves(node)
            return self._out_of_scope if is_approved else _NOT_APPROVED
        return self.by_fault(node) or self.by_state or self.by_schedule or node.pod_lister.passed_over(node.name)


def group_by_condition(conditions: Iterable[tuple[NodeUpgradeState, Condition]]) -> list[Condition]:
    """Return each distinct condition once, about all the nodes that have it."""
    groups: dict[Condition, list[str]] = defaultdict(list)
    for node, condition in conditions:
        groups[condition] += [node.name, *node.peers]
    return [condition.on_nodes(names) for condition, names in groups.items()]


def _scope_hold(rollout: Rollout) -> Condition:
    if rollout.spec.reverts_pods_since:
        message = f"held, because {rollout.key} only sets back the nodes that had changed."
        return Condition.held(
            Reason.OUT_OF_SCOPE, "", message, "To upgrade the others, run the upgrade playbook again."
        )
    message = f"held outside the scope of {rollout.key}, which is {rollout.spec.node_selector}."
    remediation = (
        f"That lasts until you run the {rollout.playbook} playbook with a wider upgrade_node_selector, or none."
    )
    return Condition.held(Reason.OUT_OF_SCOPE, "", message, remediation)


def _state_hold(rollout: Rollout) -> Condition | None:
    if rollout.spec.state == "paused":
        remediation = f"That lasts until you run the {rollout.playbook} playbook with upgrade_state=running."
        return Condition.held(Reason.ROLLOUT_PAUSED, "", f"held, because {rollout.key} is paused.", remediation)
    if rollout.spec.state == "aborted":
        failed = truncate_list([failure.node for failure in rollout.status.failures])
        cause = f" Its {rollout.change} has failed on {failed}." if failed else ""
        message = f"held, because {rollout.key} is aborted.{cause}"
        remediation = f"That lasts until you run the {rollout.playbook} playbook."
        if failed and rollout.spec.last_good and rollout.spec.action not in HOST_ACTIONS:
            version = rollout.spec.last_good.version
            remediation = f"Go back to driver {version} in your file. To try again instead, run the upgrade playbook."
        return Condition.held(Reason.ROLLOUT_ABORTED, "", message, remediation)
    return None


def _schedule_hold(schedule: Schedule, policy: UpgradePolicy, now: datetime, opens_at: datetime) -> Condition:
    until = f"{opens_at.astimezone(schedule.zone):%a %Y-%m-%d %H:%M} {schedule.zone}"
    remediation = "The operator goes on then, and so does a playbook that runs then."
    if freeze := schedule.freeze_at(now):
        return Condition.held(Reason.FROZEN, "", f"held until {until} by the freeze {freeze.text}.", remediation)
    message = f"held until {until}, outside the window {'; '.join(policy.windows)}."
    return Condition.held(Reason.OUTSIDE_WINDOW, "", message, remediation)
