"""This module plans the next step for one node that holds a slot: cordon, drain, replace, validate, uncordon.

The step follows from the node and its pods alone, so any run can take it.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, Step, delete_step, patch_step
from .._fleet.gpu_inventory import GpuInventory
from .._fleet.gpu_pods import pod_names
from .._fleet.node_labels import SKIP_LABEL, is_pausable_label
from .._fleet.pod_conditions import NODE_NOT_READY, POD_PENDING
from .._k8s.views import Node, Pod
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .._operands.base.placement import placement_patch
from .._operands.dra.common import KUBELET_PLUGIN
from .drain import DrainPlan, plan_evictions
from .failure import blame, upgrade_failure
from .health_stage import UNCHECKED, HealthStage
from .jobs.evictor import Evictor
from .jobs.notice import announced_time
from .node_state import VALIDATION_SECONDS, NodeUpgradeState
from .record import (
    BEFORE_RESTART,
    REQUESTED_ANNOTATION,
    UpgradeState,
    cordon,
    disable_driver_manager_drain,
    end_work_in_quarantine,
    enter_state,
    keep_drained,
    pause_operands,
    protect_from_autoscalers,
    record_evictions,
    release_node,
    resume_operands,
    with_pending_taint,
    without_our_pause,
)
from .stage import Stage

# A kubelet retries a failed pull or start after ten seconds, and a run that waits sees that through.
KUBELET_RETRY_SECONDS = 15


def start_node(node: NodeUpgradeState, now: datetime, unit: str, **purpose: Any) -> Node:
    """Return the node cordoned and in its first state. `purpose` has fields of its record."""
    wait = node.policy.wait_for_completion
    inventory = node.inspector.inventory(node) if node.inspector else GpuInventory({}, {})
    return enter_state(
        protect_from_autoscalers(disable_driver_manager_drain(cordon(with_pending_taint(node.manifest, None)))),
        UpgradeState.WAIT_FOR_JOBS if wait.pod_selector or wait.max_waiting else UpgradeState.EVICT,
        int(now.timestamp()),
        started=int(now.timestamp()),
        domain=node.domain,
        unit=unit,
        previous=node.settings,
        # While a plugin restarts, the capacity is still that of its last configuration, and none is allocatable.
        gpus={name: count for name, count in inventory.capacity.items() if inventory.allocatable.get(name)},
        gpu_layout=inventory.layout,
        **purpose,
    )


def delete_driver_pods(node: NodeUpgradeState) -> list[Step]:
    deletions = (delete_step(pod, f"replaced on {node.name}") for pod in node.driver_pods)
    return [replace(step, log_progress=True, restarted_daemon_sets=node.restarted_daemon_sets) for step in deletions]


class Orders(NamedTuple):
    """This is what a rollout, or the run, asks of one node."""

    # This says why the node must keep its jobs and its driver, if it still has them.
    drain_wait: Condition | None = None
    # This says why a job keeps the node from being drained, and whether it may stay cordoned until that has ended.
    job_hold: Condition | None = None
    may_run_empty: bool = False
    # This says why a fatal GPU fault, which has come since its start, keeps the node from being changed.
    fault_hold: Condition | None = None
    is_aborted: bool = False
    # These are the UIDs of the pods of failed health checks that are to be tried again.
    retried_checks: Set[str] = frozenset()


_NO_ORDERS = Orders()


class NodeStateMachine(Stage):
    """Each method for a stage returns a plan while it has something to do or to wait for, and None once it is done."""

    def __init__(
        self, node: NodeUpgradeState, now: datetime, orders: Orders = _NO_ORDERS, evictor: Evictor | None = None
    ) -> None:
        super().__init__(node, now)
        self._orders = orders
        self._evictor = evictor or Evictor(now)
        self._health = HealthStage(node, now, orders.retried_checks)

    def advance(self) -> Plan:
        node, record = self._node, self._record
        if node.is_held_by_quarantine and not node.is_under_maintenance:
            return self._leave_to_quarantine()
        if not record.since:
            return self.enter(node.state or UpgradeState.CORDON, "its upgrade is resumed")
        if (protected := protect_from_autoscalers(self._manifest)) != self._manifest:
            return self._patch(protected, "protected from autoscalers")
        if node.state != UpgradeState.VALIDATE and (cleanup := self._health.remove_pods()):
            return cleanup
        if node.is_under_maintenance:
            return self._drain() or self._stop_operands()
        if self._orders.is_aborted and node.is_upgrading and node.is_untouched and node.needs_upgrade:
            return self._release(
                UpgradeState.REQUIRED, "back in service with its old driver, as its rollout is aborted"
            )
        is_replacing = self._is_replacing
        if node.incompatibility and node.is_upgrading and (is_replacing or node.is_untouched):
            return self._release(UpgradeState.REQUIRED, "back in service, as its GPUs cannot run the new driver")
        is_due = (node.needs_upgrade or node.is_changing_placement) and not self._orders.is_aborted
        if node.is_upgrading and (is_replacing or is_due):
            if not node.is_untouched and not self._manifest.is_cordoned:
                return self._cordon_again()
            if not is_replacing and (plan := self._check_preconditions()):
                return plan
            return self._drain() or self._replace_driver()
        has_its_driver = node.has_ready_driver if node.expects_driver else node.are_drivers_ready
        if node.state in BEFORE_RESTART and not record.pods_to_replace and has_its_driver:
            return self._release(UpgradeState.DONE, "back in service, as it needs no upgrade any more")
        return self._wait_for_driver() or self._wait_for_validator() or self._health.verify() or self._uncordon()

    @property
    def _is_replacing(self) -> bool:
        return any(pod.uid in self._record.pods_to_replace for pod in self._node.driver_pods)

    def _leave_to_quarantine(self) -> Plan:
        """End the work on a quarantined node. A driver that any run may delete by now does not stay behind."""
        node = self._node
        if self._is_replacing and not (node.incompatibility or node.pod_lister.gpu_pods(node.name)):
            return self._replace_driver()
        return self._health.remove_pods() or self._patch(end_work_in_quarantine(self._manifest), "left in quarantine")

    def _check_preconditions(self) -> Plan | None:
        """Do not drain a node for a driver that could not start there, or that has failed elsewhere."""
        node = self._node
        if node.is_skipped and node.is_untouched:
            return self._release(UpgradeState.REQUIRED, f"back in service, as it is labelled {SKIP_LABEL}")
        if hold := self._orders.fault_hold:
            return self._release(UpgradeState.REQUIRED, f"left unchanged: {hold.message.removesuffix('.')}")
        if (hold := self._orders.job_hold) and node.is_untouched:
            if self._orders.may_run_empty:
                return Plan.of(hold.with_prefix("cordoned to run empty, and").on_node(node.name))
            return self._release(UpgradeState.REQUIRED, f"back in service unchanged: {hold.message.removesuffix('.')}")
        blocker = node.daemonset_outdated or node.unschedulable_reason
        # While a rollout is halted its DaemonSet has the last good driver, so the halt is the real cause.
        if self._orders.drain_wait and (node.is_untouched or node.daemonset_outdated):
            blocker = self._orders.drain_wait
        return Plan.of(blocker.on_node(node.name)) if blocker else None

    def _drain(self) -> Plan | None:
        node, policy = self._node, self._node.policy
        if not self._manifest.is_cordoned:
            return self._patch(cordon(self._manifest), "cordoned")
        if node.state in (UpgradeState.CORDON, UpgradeState.WAIT_FOR_JOBS):
            return self._wait_for_jobs()
        full_drain = policy.drain.enable and node.state in (UpgradeState.DRAIN, UpgradeState.FAILED)
        drain = plan_evictions(node, full_drain=full_drain)
        if drain.is_done:
            return None
        if node.state not in (UpgradeState.EVICT, UpgradeState.DRAIN, UpgradeState.FAILED):
            return self.enter(UpgradeState.EVICT, "a GPU pod has come back")
        timeout = (policy.drain if full_drain else policy.pod_deletion).timeout_seconds
        # The time of a notice does not count against the timeout.
        if timeout and (evict_at := announced_time(drain.to_evict + drain.stopping, node, self._now)):
            timeout += max(int(evict_at.timestamp()) - self._record.since, 0)
        return self._evict(self._evictor.restrict(node, drain), timeout)

    def _wait_for_jobs(self) -> Plan:
        jobs = pod_names(self._node.awaited_pods)
        timeout = self._node.policy.wait_for_completion.timeout_seconds
        if not jobs:
            return self.enter(UpgradeState.EVICT, "no job is left to wait for")
        if self._node.state == UpgradeState.CORDON:
            return self.enter(UpgradeState.WAIT_FOR_JOBS, "its jobs may finish first")
        if self._has_timed_out(timeout):
            return self.enter(UpgradeState.EVICT, "waitForCompletion has run out")
        message = f"waiting for {truncate_list(jobs)} to finish (waitForCompletion)."
        return self._wait(Condition.waiting(Reason.WAITING_FOR_JOBS, "", message), timeout)

    def _evict(self, drain: DrainPlan, timeout: int) -> Plan:
        node = self._node
        is_late = node.state == UpgradeState.FAILED or self._has_timed_out(timeout)
        stuck = [pod for pod in drain.stopping if pod.is_overdue(self._now) or not pod.is_terminating]
        needs_full_drain = drain.denied_by_policy or (drain.denied_by_budget and is_late)
        if node.state == UpgradeState.EVICT and node.policy.drain.enable and needs_full_drain:
            return self.enter(UpgradeState.DRAIN, "its GPU pods cannot all be evicted, so it is drained")
        if node.state != UpgradeState.FAILED and is_late and (drain.blockers or stuck) and not drain.evict_now:
            return self.enter(UpgradeState.FAILED, f"still not drained after {timeout} s; it stays unchanged")
        if drain.labels_to_pause:
            paused = pause_operands(self._manifest, drain.labels_to_pause)
            return self._patch(paused, f"paused {truncate_list(sorted(drain.labels_to_pause))}")
        if not all(map(self._record.is_to_evict, drain.evict_now)):
            recorded = record_evictions(self._manifest, drain.to_evict)
            return Plan([patch_step(self._manifest, recorded, "its GPU pods are to be evicted")])

        plan, conditions = self._evictor.evict(node, drain), drain.blockers
        if stopping := drain.stopping + [pod for pod in drain.evict_now if pod.uid in self._evictor.evicted]:
            conditions.append(_pods_stopping(stopping).on_node(node.name))
        progress = Progress.STALLED if is_late and len(stuck) == len(drain.stopping) else Progress.WAITING
        plan.conditions += [condition.with_progress(progress) for condition in conditions]
        plan.requeue_at += self._requeue_at(timeout)
        return plan

    def _stop_operands(self) -> Plan:
        """No driver manager runs for a host's driver, so the operands that hold the GPUs open are stopped here."""
        node = self._node
        labels = [key for key, value in self._manifest.labels.items() if is_pausable_label(key) and value == "true"]
        # A pod with a claim cannot stop without the DRA driver.
        claim_holders = [pod for pod in node.operand_pods if pod.pod_spec.has_resource_claims]
        if claim_holders:
            labels = [key for key in labels if key != DEPLOY_LABEL_PREFIX + KUBELET_PLUGIN]
        paused = pause_operands(self._manifest, labels) if labels else keep_drained(self._manifest)
        if paused != self._manifest:
            return self._patch(paused, "its operands are paused")
        if node.operand_pods:
            return self._wait(_pods_stopping(claim_holders or node.operand_pods))
        return Plan() if node.state == UpgradeState.MAINTENANCE else self.enter(UpgradeState.MAINTENANCE, "drained")

    def _replace_driver(self) -> Plan:
        node = self._node
        is_recorded = all(pod.uid in self._record.pods_to_replace for pod in node.driver_pods)
        if node.state != UpgradeState.RESTART or not is_recorded or REQUESTED_ANNOTATION in self._manifest.annotations:
            uids = [pod.uid for pod in (*node.driver_pods, *node.validators)]
            manifest = self._manifest.with_metadata(annotations={REQUESTED_ANNOTATION: None})
            return self.enter(UpgradeState.RESTART, "no GPU pod is left", manifest, pods_to_replace=uids, **UNCHECKED)
        if node.is_changing_placement:
            why = f"moved to {node.wanted_placement}" if node.wanted_placement else "taken out of its pool"
            moved = self._manifest.with_metadata(labels=placement_patch(node.wanted_placement))
            step = patch_step(self._manifest, moved, why, log_progress=True)
            return Plan([replace(step, restarted_daemon_sets=node.restarted_daemon_sets)])
        return Plan(delete_driver_pods(node))

    def _wait_for_driver(self) -> Plan | None:
        node = self._node
        has_failed = False
        if self._manifest.is_not_ready:
            cause = replace(NODE_NOT_READY, remediation="")
        elif unready := [driver.pod for driver in node.drivers if not driver.pod.is_ready]:
            # An old pod that is still terminating explains why the new one is not ready.
            cause = node.pod_lister.diagnose(max(unready, key=lambda pod: pod.is_terminating))
            has_failed = node.has_broken_driver
        elif node.expects_driver and not node.drivers:
            cause = node.unschedulable_reason or POD_PENDING
        else:
            return None
        return self._wait_in(UpgradeState.RESTART, "driver", cause, node.startup_timeout, has_failed=has_failed)

    def _wait_for_validator(self) -> Plan | None:
        node, old_pods = self._node, self._record.pods_to_replace
        if self._record.paused or without_our_pause(self._manifest) != self._manifest:
            return self._patch(resume_operands(self._manifest), "its operands may start again")
        # A node that has left all pools has no driver to validate.
        if not node.expects_validator or (old_pods and not node.expects_driver):
            return None
        # NVIDIA's driver manager restarts the validator, but not when it finds no driver loaded.
        if stale := [pod for pod in node.validators if pod.uid in old_pods and not pod.is_terminating]:
            return Plan([delete_step(pod, f"it validated the old driver on {node.name}") for pod in stale])
        if any(pod.is_ready for pod in node.validators):
            return None
        component, cause = "validator", POD_PENDING
        if node.validators:
            component, cause = blame(node, component, node.validators[0])
        return self._wait_in(UpgradeState.VALIDATE, component, cause, VALIDATION_SECONDS)

    def _wait_in(
        self, state: UpgradeState, component: str, cause: Condition, timeout: int, *, has_failed: bool = False
    ) -> Plan:
        """Wait in `state` for the driver or the validator, and fail the node if that has failed or timed out."""
        node = self._node
        if not self._manifest.is_cordoned:
            return self._cordon_again()
        if node.state == UpgradeState.FAILED and self._record.failed_in_state == state:
            if self._requeue_at(KUBELET_RETRY_SECONDS):
                return self._wait(upgrade_failure(node), KUBELET_RETRY_SECONDS)
            return Plan.of(upgrade_failure(node))
        if node.state != state:
            why = "its driver is ready" if state == UpgradeState.VALIDATE else "its driver is not ready"
            return self.enter(state, why, **UNCHECKED)
        if has_failed:
            return self.enter(UpgradeState.FAILED, f"its {component} has failed", failed_in_state=state.value)
        if self._has_timed_out(timeout):
            why = f"its {component} has failed, as it is not ready after {timeout} s"
            return self.enter(UpgradeState.FAILED, why, failed_in_state=state.value)
        return self._wait(cause.with_prefix(f"waiting for the {component}:"), timeout)

    def _release(self, state: UpgradeState, why: str) -> Plan:
        return self._patch(release_node(self._manifest, state), why)

    def _uncordon(self) -> Plan:
        released = release_node(
            self._manifest, UpgradeState.REQUIRED if self._node.needs_upgrade else UpgradeState.DONE
        )
        why = "done, and left cordoned as it was found" if released.is_cordoned else "back in service"
        return self._patch(released, why)


def _pods_stopping(pods: Sequence[Pod]) -> Condition:
    return Condition.waiting(Reason.POD_TERMINATING, "", f"waiting for {truncate_list(pod_names(pods))} to stop.")
