"""This module plans the next step for one host that holds a slot: drain, work, check, and return to service."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from ..._common.data import dig
from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Reason
from ..._engine.plan import Plan, patch_step
from ..._fleet.gpu_inventory import MIG_CONFIG_LABEL, MIG_STATE_LABEL
from ..._k8s.views import Node
from ..failure import upgrade_failure
from ..health_stage import UNCHECKED
from ..pending import host_work_condition
from ..record import UpgradeState, cordon, enter_state, protect_from_autoscalers, update_record
from ..state_machine import NodeStateMachine
from .reports import REBOOT_SECONDS, Host, StepOutcome
from .state import HostState
from .verification import failed_check, find_host_fault
from .work import HostStep

# The daemons and the fabric may take this long after the work, and so may the kubelet after a reboot.
_SETTLE_SECONDS = 600
_MAX_MESSAGE_LENGTH = 2000
_DESCRIPTIONS = {
    HostStep.DRIVER: "the new driver",
    HostStep.ROLL_BACK: "the rollback",
    HostStep.KEEP_DRIVER: "the check of its old driver",
    HostStep.TASKS: "maintain_tasks",
    HostStep.MIG: "the MIG layout",
    HostStep.REBOOT: "its reboot",
    HostStep.HEALTH_CHECKS: "its health checks",
}


def step_needs_idle_gpus(node: HostState) -> bool:
    """Return whether its current step would end the GPU processes that a drain has left. The roles look themselves."""
    is_disruptive = node.progress.step in (HostStep.TASKS, HostStep.REBOOT)
    return is_disruptive and node.host is not None and not node.host.allows_disruption


class HostStateMachine(NodeStateMachine):
    """The playbook is given an order for a host whose condition is HostStepRunning, and looks at one that waits."""

    @property
    def _state(self) -> HostState:
        return cast(HostState, self._node)

    def advance(self) -> Plan:
        node = self._state
        if node.is_held_by_quarantine and node.is_upgrading and not node.progress.stays_drained:
            return self._leave_to_quarantine()
        if node.is_held_by_quarantine and node.is_upgrading:
            return self._release(UpgradeState.REQUIRED, "left in quarantine")
        if node.host is None or not node.is_upgrading:
            busy = host_work_condition(node, "it")
            return Plan.of(
                Condition.held(Reason.HOST_NOT_IN_RUN, "", busy.message, busy.remediation).on_node(node.name)
            )
        is_rebooting = node.progress.step == HostStep.REBOOT and node.progress.has_begun
        lost = node.host.out_of_reach(self._now.timestamp(), is_rebooting=is_rebooting)
        if node.pending_order and not (lost and not lost.is_retryable):
            return self._wait(node.pending_order)
        if (protected := protect_from_autoscalers(self._manifest)) != self._manifest:
            return self._patch(protected, "protected from autoscalers")
        if node.state != UpgradeState.VALIDATE and (cleanup := self._health.remove_pods()):
            return cleanup
        if plan := self._give_back(node.host):
            return plan
        if node.work.only_sets_state:
            return Plan()
        if lost and not lost.is_retryable:
            if node.has_failed:
                return Plan.of(upgrade_failure(node))
            if node.progress.steps or not node.is_in_kubernetes:
                return self._fail(lost.message)
        return self._begin_again() or self._recover(node.host) or self._work(node.host) or self._return_to_service()

    def _give_back(self, host: Host) -> Plan | None:
        node = self._state
        if not node.is_untouched or not (host.is_in_kubernetes or host.out_of_reach(self._now.timestamp()) is None):
            return None
        if not node.is_due:
            return self._release(UpgradeState.DONE, "back in service, as it needs no work any more")
        if self._orders.is_aborted or node.is_run_ending:
            cause = "its rollout is aborted" if self._orders.is_aborted else "the run is ending"
            return self._release(UpgradeState.REQUIRED, f"back in service unchanged, as {cause}")
        return None

    def _begin_again(self) -> Plan | None:
        """Maintenance goes on from the step that failed, so what had succeeded is not repeated."""
        node, progress = self._state, self._state.progress
        if not node.begins_again:
            return None
        changes: dict[str, Any] = {"target": node.target, "recovery": None, "failure": "", "passed_checks": []}
        if node.work.is_driver or progress.target != node.target:
            steps = list(node.steps) or [HostStep.VERIFY]
            changes |= {"steps": steps, "boot_id": "", "has_rebooted": False}
        has_steps = changes.get("steps", progress.steps)
        why = "it is tried again" if progress.target == node.target else "it gets the work that this run was given"
        state = UpgradeState.EVICT if has_steps else UpgradeState.VALIDATE
        return self.enter(state, why, work=self._next_order(**changes), failed_in_state="", **UNCHECKED)

    def _recover(self, host: Host) -> Plan | None:
        """After a failure, a host returns to service if it has kept its old driver, or can be given that again."""
        node, progress = self._state, self._state.progress
        if not node.has_failed:
            return None
        recovery = None
        if node.work.is_driver and progress.previous_driver and not progress.recovery:
            if host.inspection.driver == progress.previous_driver and progress.step == HostStep.DRIVER:
                recovery = HostStep.KEEP_DRIVER
            elif node.may_roll_back:
                recovery = HostStep.ROLL_BACK
        if recovery is None:
            # A node whose validator has failed may still recover by itself.
            return Plan.of(upgrade_failure(node)) if progress.steps or not node.is_in_kubernetes else None
        steps, failure = [recovery], upgrade_failure(node).message
        changes = {"boot_id": "", "has_rebooted": False, "passed_checks": []}
        work = self._next_order(steps=steps, recovery=recovery, failure=failure, **changes)
        verb = "is rolled back to" if recovery == HostStep.ROLL_BACK else "still has"
        return self.enter(UpgradeState.EVICT, f"it {verb} driver {progress.previous_driver}", work=work, **UNCHECKED)

    def _work(self, host: Host) -> Plan | None:
        node = self._state
        if node.progress.step is None:
            return None
        if node.is_untouched and (plan := self._check_preconditions()):
            return plan
        if node.progress.has_begun and (plan := self._finish_step(host)):
            return plan
        # The node is looked at again before each step, since somebody may have let jobs onto it.
        if plan := self._drain() or self._stop_operands_for_work():
            return plan
        if step_needs_idle_gpus(node) and (jobs := host.inspection.gpu_jobs):
            message = f"waiting for {truncate_list(jobs)} to stop using its GPUs."
            remediation = "To end that work instead, set hosts_allow_disruption=true."
            return self._wait(Condition.waiting(Reason.GPUS_IN_USE, "", message, remediation))
        return self._run_step(host, node.progress.step)

    def _drain(self) -> Plan | None:
        node = self._state
        if node.is_in_kubernetes:
            return super()._drain()
        if not self._manifest.is_cordoned:
            return self._patch(cordon(self._manifest), "drained again")
        if not node.jobs:
            return None
        if node.state != UpgradeState.WAIT_FOR_JOBS:
            return self.enter(UpgradeState.WAIT_FOR_JOBS, "its jobs may finish first")
        message = f"waiting for {truncate_list([str(job) for job in node.jobs])} to finish in Slurm."
        return self._wait(Condition.waiting(Reason.WAITING_FOR_JOBS, "", message))

    def _stop_operands_for_work(self) -> Plan | None:
        plan = self._stop_operands()
        return plan if plan.steps or plan.conditions else None

    def _run_step(self, host: Host, step: HostStep) -> Plan:
        node, progress = self._state, self._state.progress
        if not progress.has_begun:
            work = progress.dump(has_begun=True, is_touched=True, **self._notes_before(host, step))
            begun = enter_state(self._manifest, UpgradeState.MAINTENANCE, int(self._now.timestamp()), work=work)
            return Plan([patch_step(self._manifest, begun, f"its step {step} begins")])
        if step == HostStep.MIG_LABEL:
            # Until the manager has run again, the state label would tell of the old layout.
            labels = {MIG_CONFIG_LABEL: node.work.mig_config, MIG_STATE_LABEL: "pending"}
            return self._next_step(
                f"labelled for the MIG layout {node.work.mig_config}", self._manifest.with_metadata(labels=labels)
            )
        if step == HostStep.VERIFY:
            return self._verify(host)
        if step == HostStep.HEALTH_CHECKS and all(
            check.name in progress.passed_checks for check in node.work.health_checks
        ):
            return self._next_step("it has passed its health checks")
        return self._wait(Condition.waiting(Reason.HOST_STEP_RUNNING, "", f"waiting for {_DESCRIPTIONS[step]}."))

    def _notes_before(self, host: Host, step: HostStep) -> dict[str, Any]:
        progress, inspection = self._state.progress, host.inspection
        # A reboot that is tried again may have happened meanwhile.
        notes: dict[str, Any] = {"boot_id": progress.boot_id or host.boot_id} if step == HostStep.REBOOT else {}
        if not progress.is_touched:
            notes |= {"gpus": inspection.gpus, "had_driver": inspection.has_driver}
            notes |= {"known_problems": [problem.key for problem in inspection.problems]}
        return notes | {"previous_driver": progress.previous_driver or _driver_to_go_back_to(host)}

    def _finish_step(self, host: Host) -> Plan | None:
        node, progress = self._state, self._state.progress
        outcome = host.outcome if host.outcome and host.outcome.order_id == node.order_id else None
        if progress.step == HostStep.REBOOT and host.boot_id != progress.boot_id:
            return self._next_step("it has rebooted", has_rebooted=True)
        if outcome is None or progress.step is None:
            return None
        description = _DESCRIPTIONS[progress.step]
        if outcome.status == "failed":
            # The playbook has just printed the cause.
            return self._fail(f"{description} failed: {outcome.message}", why=f"{description} failed")
        if progress.step == HostStep.REBOOT:
            if self._has_timed_out(REBOOT_SECONDS):
                return self._fail(f"it is not back from its reboot after {REBOOT_SECONDS} s.")
            return self._wait(
                Condition.waiting(Reason.WAITING_FOR_HOST, "", "waiting for it to reboot."), REBOOT_SECONDS
            )
        if progress.step == HostStep.HEALTH_CHECKS:
            return self._finish_check(outcome)
        if outcome.status == "done":
            return self._next_step(f"done with {description}")
        if progress.has_rebooted:
            return self._fail(f"{description} still needs a reboot after it has had one.")
        # A reboot that was to come later is the same one.
        steps = [HostStep.REBOOT, *(step for step in progress.steps if step != HostStep.REBOOT)]
        return self.enter(UpgradeState.MAINTENANCE, f"{description} needs a reboot", work=self._next_order(steps=steps))

    def _finish_check(self, outcome: StepOutcome) -> Plan:
        passed = self._state.progress.passed_checks
        check = next(check for check in self._state.work.health_checks if check.name not in passed)
        if problem := failed_check(check, outcome):
            return self._fail(problem)
        work = self._next_order(passed_checks=[*passed, check.name])
        return self.enter(UpgradeState.MAINTENANCE, f"passed the health check {check.name}", work=work)

    def _verify(self, host: Host) -> Plan:
        if host.is_inspection_stale:
            return self._wait(Condition.waiting(Reason.WAITING_FOR_HOST, "", "waiting for a look at its GPUs."))
        fault = find_host_fault(self._state.progress, host.inspection)
        if fault is None:
            return self._next_step("its host is healthy")
        if not fault.is_retryable or self._has_timed_out(_SETTLE_SECONDS):
            return self._fail(f"after the work, its host has a fault: {fault.message}", fault.remediation)
        waiting = replace(fault.with_prefix("waiting for its host:"), reason=Reason.WAITING_FOR_HOST, remediation="")
        return self._wait(waiting, _SETTLE_SECONDS)

    def _next_step(self, why: str, manifest: Node | None = None, **changes: Any) -> Plan:
        progress = self._state.progress
        steps = progress.steps[1:]
        # The checks come last. They are those of this run, which may have more than the one that started the host.
        if not steps and progress.step != HostStep.HEALTH_CHECKS and self._state.work.health_checks:
            steps = [HostStep.HEALTH_CHECKS]
        work = self._next_order(steps=steps, **changes)
        # With another MIG layout, the number of GPUs from before says nothing.
        record: dict[str, Any] = {"gpus": {}} if progress.step == HostStep.MIG else {}
        state = UpgradeState.MAINTENANCE if steps else UpgradeState.VALIDATE
        return self.enter(state, why, manifest, work=work, **record)

    def _next_order(self, **changes: Any) -> dict[str, Any]:
        progress = self._state.progress
        return progress.dump(order_number=progress.order_number + 1, has_begun=False, **changes)

    def _fail(self, message: str, remediation: str = "", *, why: str = "") -> Plan:
        message = message[:_MAX_MESSAGE_LENGTH]
        if earlier := self._state.progress.failure:
            message = f"{earlier}\nThen {message}"
        failure = {"message": message, "remediation": remediation}
        why = why or message.partition("\n")[0].removesuffix(".")
        return self.enter(
            UpgradeState.FAILED, why, failed_in_state=UpgradeState.MAINTENANCE.value, health_failure=failure
        )

    def _return_to_service(self) -> Plan:
        node = self._state
        if node.is_in_kubernetes and not node.progress.stays_drained:
            plan = self._wait_for_kubelet() or self._wait_for_driver() or self._wait_for_validator()
            if plan := plan or self._health.verify():
                return plan
        if node.progress.recovery:
            return self._release(UpgradeState.REQUIRED, f"back in service with driver {node.progress.previous_driver}")
        return self._release(UpgradeState.DONE, "back in service")

    def _wait_for_kubelet(self) -> Plan | None:
        """For a while after a reboot, the node's status is still the one from before it."""
        progress = self._state.progress
        is_stale = progress.has_rebooted and dig(self._manifest, "status", "nodeInfo", "bootID") == progress.boot_id
        if not (is_stale or self._manifest.is_not_ready):
            return None
        if self._state.has_failed:
            return Plan.of(upgrade_failure(self._node))
        if self._has_timed_out(_SETTLE_SECONDS):
            return self._fail(
                f"its kubelet is not ready {_SETTLE_SECONDS} s after the work.", "Read the kubelet's journal."
            )
        return self._wait(Condition.waiting(Reason.NODE_NOT_READY, "", "waiting for its kubelet."), _SETTLE_SECONDS)

    def _release(self, state: UpgradeState, why: str) -> Plan:
        if self._state.progress.stays_drained:
            drained = update_record(self._manifest, work={}, failed_in_state="", **UNCHECKED)
            return self.enter(UpgradeState.MAINTENANCE, "left drained, as it was found", drained)
        plan = super()._release(state, why)
        after = plan.steps[0].after
        if isinstance(after, Node) and after.is_cordoned:
            plan.steps[0] = replace(plan.steps[0], why="left out of service, as it was found")
        return plan


def _driver_to_go_back_to(host: Host) -> str:
    """If the host is ready, somebody has fixed it since an earlier run, and that run's marker is out of date."""
    plan = host.role_plan
    if plan and host.marker_at_start and not plan.was_ready:
        return str(host.marker_at_start.get("previous") or "")
    return (plan.previous or "") if plan else ""
