"""This module plans the last stage before a node returns to service: counting its GPUs, and its health checks."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import replace
from datetime import datetime

from .._common.data import Json, compact
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, create_step
from .._operands.health_check import CheckPod
from .checks.gpus import GpuFault, find_gpu_fault
from .checks.pods import check_result
from .failure import upgrade_failure
from .inspector import delete_check_pods
from .node_state import NodeInspector, NodeUpgradeState
from .record import UpgradeState
from .stage import Stage

# With these fields in its record, a node takes all checks again.
UNCHECKED: Json = {"passed_checks": [], "health_failure": {}}


def failed_checks(nodes: Iterable[NodeUpgradeState]) -> frozenset[str]:
    """Return the UIDs of the pods whose checks keep these nodes out of service."""
    return frozenset(str(uid) for node in nodes if (uid := node.record.health_failure.get("uid")))


class HealthStage(Stage):
    """A check's pod exists only while the node is in VALIDATE, and its result is kept in the node's record."""

    def __init__(self, node: NodeUpgradeState, now: datetime, retried_checks: Set[str]) -> None:
        super().__init__(node, now)
        self._retried_checks = retried_checks

    def verify(self) -> Plan | None:
        node, inspector = self._node, self._node.inspector
        # A node that has left all pools has no driver, and so no GPUs.
        if inspector is None or (self._record.pods_to_replace and not node.expects_driver):
            return self.remove_pods()
        checks = (check for check in inspector.checks(node) if check.pod.name not in self._record.passed_checks)
        check, failure = next(checks, None), self._record.health_failure
        fault = find_gpu_fault(node, inspector.inventory(node))
        if not (check or fault):
            return self.remove_pods()
        if not self._manifest.is_cordoned:
            return self._cordon_again()
        if node.state == UpgradeState.FAILED and failure:
            # A fault of the GPUs ends by itself. A check's failure stands until it is edited, or somebody retries it.
            has_failed_check = check is not None and failure.get("check") == check.pod.name
            if fault or (has_failed_check and failure.get("uid") not in self._retried_checks):
                return Plan.of(upgrade_failure(node))
        if node.state != UpgradeState.VALIDATE:
            return self.enter(UpgradeState.VALIDATE, "its health is checked", health_failure={})
        if fault:
            return self._wait_for_gpus(fault)
        return self._run(check, inspector) if check else None

    def remove_pods(self, keep: str = "") -> Plan | None:
        """Delete the pods of checks, except the named one. They hold GPUs, so the node goes on once they have gone."""
        node = self._node
        pods = [pod for pod in node.inspector.check_pods(node.name) if pod.name != keep] if node.inspector else []
        if steps := delete_check_pods(pods):
            return Plan(steps)
        if not pods or self._manifest.is_not_ready:
            return None
        message = f"waiting for {pods[0].qualified_name} to stop."
        progress = Progress.STALLED if pods[0].is_overdue(self._now) else Progress.WAITING
        plan = Plan.of(Condition(Reason.POD_TERMINATING, "", message, progress=progress).on_node(node.name))
        if node.state == UpgradeState.FAILED and self._record.failed_in_state:
            plan.conditions.append(upgrade_failure(node))
        return plan

    def _wait_for_gpus(self, fault: GpuFault) -> Plan:
        ready_times = (pod.condition("Ready").changed_at for pod in self._node.validators)
        validated_at = max((int(moment.timestamp()) for moment in ready_times if moment), default=0)
        timeout = fault.timeout + max(validated_at - self._record.since, 0)
        if self._has_timed_out(timeout):
            driver = next((pod.qualified_name for pod in self._node.driver_pods), "")
            return self._fail(replace(fault.cause, pod=driver))
        return self._wait(replace(fault.cause.with_prefix("waiting for its GPUs:"), remediation=""), timeout)

    def _run(self, check: CheckPod, inspector: NodeInspector) -> Plan:
        node, name = self._node, check.check.name
        if cleanup := self.remove_pods(keep=check.pod.name):
            return cleanup
        pod = next((pod for pod in inspector.check_pods(node.name) if pod.name == check.pod.name), None)
        if pod is None:
            missing = [obj for obj in check.prerequisites if not inspector.exists(obj)]
            # A run that has fallen behind must not start a check on a node that is back in service.
            start = create_step(check.pod, f"runs the health check {name} on {node.name}")
            start = replace(start, precondition=self._manifest.key, log_progress=True)
            return Plan([create_step(obj, "it gives health checks their GPUs") for obj in missing] or [start])
        if pod.is_terminating:
            return self.remove_pods() or Plan()
        result = check_result(check.check, pod, node, inspector, self._now)
        if result is None:
            passed = [*self._record.passed_checks, pod.name]
            return self.enter(UpgradeState.VALIDATE, f"passed the health check {name}", passed_checks=passed)
        if result.progress == Progress.STALLED:
            retry = "gpu_node" if not node.is_upgrading else "the upgrade playbook"
            remediation = f"If the node can be repaired, do so and run {retry} again, which repeats the check."
            return self._fail(replace(result, remediation=remediation), check=pod.name, uid=pod.uid)
        return Plan(conditions=[result.on_node(node.name)], requeue_at=[pod.created_at + check.check.time_limit])

    def _fail(self, cause: Condition, **details: str) -> Plan:
        failure = compact(message=cause.message, remediation=cause.remediation, pod=cause.pod, **details)
        why = cause.message.removesuffix(".")
        return self.enter(UpgradeState.FAILED, why, failed_in_state=UpgradeState.VALIDATE.value, health_failure=failure)
