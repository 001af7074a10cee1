"""This module checks a node that is in mid-upgrade, or whose new driver cannot start without an upgrade."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ..._common.text import truncate_list
from ..._common.times import parse_duration
from ..._engine.conditions import Condition, Progress, Reason
from ..._fleet.commands import playbook_command
from ..._fleet.gpu_pods import pod_names
from ..._fleet.pod_conditions import diagnose_stopping_pod
from ..._fleet.waits import Wait, latest
from ..._operands.driver.manager import DRIVER_MANAGER_CONTAINER
from ..._rollout.drain import DrainPlan, plan_drain
from ..._rollout.failure import module_in_use_message, recovery_advice, upgrade_failure
from ..._rollout.gpu_rollout.rollout import playbook_of
from ..._rollout.node_state import VALIDATION_SECONDS, NodeUpgradeState
from ..._rollout.record import STATE_LABEL, UpgradeState
from .states import Diagnosis, Health, Link

# A run ends each state by the state's own timeout. If a node stays this much longer, no run is looking at it.
_MARGIN = timedelta(minutes=10)
# A playbook's work on a host has no timeout, and may be as long as a firmware update.
_HOST_WORK_LIMIT = timedelta(hours=4)
_MAX_UNIX_TIME = 2**33


def check_module_in_use(upgrade: NodeUpgradeState | None) -> Diagnosis | None:
    if not upgrade or not upgrade.jobs_holding_module or upgrade.manifest.is_not_ready:
        return None
    remediation = f"Stop those pods, or have the node drained: {playbook_command('upgrade')}"
    condition = Condition.stalled(Reason.KERNEL_MODULE_IN_USE, "", module_in_use_message(upgrade), remediation)
    pod = upgrade.driver_pods[0].qualified_name
    return Diagnosis.at(Link.DRIVER, replace(condition, pod=pod, container=DRIVER_MANAGER_CONTAINER))


def diagnose_upgrade(node: NodeUpgradeState, cause: Diagnosis | None, now: datetime) -> Diagnosis:
    """The operands of a node in mid-upgrade are expected to be down, so `cause` counts only if it is a real failure."""
    has_failed = node.state == UpgradeState.FAILED
    failure = cause if cause and cause.health == Health.BROKEN else None
    if has_failed and (node.record.health_failure or node.record.failed_in_state) and not node.record.work:
        pods = (*node.driver_pods, *node.validators)
        if node.record.health_failure or not all(pod.is_ready for pod in pods):
            # An upgrade and readiness report a failed node with this very condition.
            return Diagnosis.at(failure.link if failure else Link.UPGRADE, replace(upgrade_failure(node), nodes=()))
    if failure and (failure.link == Link.NODE or failure.condition.pod or (has_failed and failure.link != Link.LABELS)):
        advice = recovery_advice(node) if node.record.failed_in_state else ""
        message = f"{failure.condition.message} It is in state {node.state}."
        return failure.changed(message=message, remediation=f"{advice} {failure.condition.remediation}".strip())
    if has_failed and node.record.health_failure:
        return Diagnosis.at(Link.UPGRADE, replace(upgrade_failure(node), nodes=()))
    return Diagnosis.at(Link.UPGRADE, _upgrade_condition(node, now))


def _upgrade_condition(node: NodeUpgradeState, now: datetime) -> Condition:
    if node.is_under_maintenance and node.state == UpgradeState.MAINTENANCE and not node.record.work:
        message = "it is drained for maintenance."
        return Condition.stalled(Reason.UNDER_MAINTENANCE, "", message, "Set it to serving with gpu_node.")
    drain = DrainPlan() if node.record.pods_to_replace else plan_drain(node)
    if blocker := next(iter(drain.blockers), None) or _pod_that_will_not_stop(node, drain, now):
        return replace(blocker.with_prefix("it cannot be drained:"), nodes=())
    if node.record.failed_in_state:
        return Condition.stalled(
            Reason.UPGRADE_FAILED, "", "its new driver was not ready in time.", recovery_advice(node)
        )
    if node.state == UpgradeState.FAILED and not drain.stopping:
        message = "its upgrade has failed, and nothing blocks it now."
        return Condition.stalled(Reason.UPGRADE_FAILED, "", message, _how_to_finish(node))

    awaited = pod_names(drain.stopping or node.awaited_pods)
    message = f"it is in mid-upgrade ({node.state})"
    message += (
        f", waiting for {truncate_list(awaited)} to {'stop' if drain.stopping else 'finish'}." if awaited else "."
    )
    waiting = Condition.waiting(Reason.UPGRADE_IN_PROGRESS, "", message)
    return _wait_in_state(node, drain).judge(waiting, now, f"No run is advancing it. {_how_to_finish(node)}")


def _pod_that_will_not_stop(node: NodeUpgradeState, drain: DrainPlan, now: datetime) -> Condition | None:
    for pod in drain.stopping:
        condition = diagnose_stopping_pod(pod, now, has_timed_out=node.state == UpgradeState.FAILED)
        if condition.progress == Progress.STALLED:
            return condition
    return None


def _wait_in_state(node: NodeUpgradeState, drain: DrainPlan) -> Wait:
    """The GPU Operator keeps no time for most states, so the write of the state's label stands in."""
    recorded = node.record.since
    since = datetime.fromtimestamp(recorded, UTC) if 0 < recorded < _MAX_UNIX_TIME else None
    since = since or node.manifest.write_of(STATE_LABEL).at
    policy, timeout = node.policy, 0.0
    if node.state in (UpgradeState.CORDON, UpgradeState.WAIT_FOR_JOBS):
        timeout = policy.wait_for_completion.timeout_seconds
        # The policy lets a node wait for as long as its jobs take, or for a slot after that.
        if policy.wait_for_completion.max_waiting or (not timeout and (node.awaited_pods or node.jobs)):
            since = None
    elif node.state in (UpgradeState.EVICT, UpgradeState.DRAIN):
        rule = policy.drain if node.state == UpgradeState.DRAIN else policy.pod_deletion
        timeout = rule.timeout_seconds + parse_duration(policy.jobs.notice).total_seconds()
    elif node.state == UpgradeState.RESTART:
        timeout = node.startup_timeout
    elif node.state == UpgradeState.VALIDATE:
        # The GPUs may take as long to appear as the validator did.
        timeout = 2 * VALIDATION_SECONDS + sum(check.time_limit.total_seconds() for check in policy.health_checks)
    limit = timedelta(seconds=timeout) + (_HOST_WORK_LIMIT if node.record.work else _MARGIN)
    return Wait(since, limit).not_before(latest(*(pod.stop_deadline for pod in drain.stopping)))


def _how_to_finish(node: NodeUpgradeState) -> str:
    if node.is_under_maintenance and not node.record.work:
        return "Finish its drain with gpu_node, or set it to serving."
    resume = "with upgrade_state=running if its rollout is paused or halted"
    if node.record.work:
        playbook = playbook_of(str(node.record.work.get("action")))
        return f"The {playbook} playbook finishes it, given the same inventory and variables, and {resume}."
    return f"Finish it, {resume}: {playbook_command('upgrade')}"
