"""This module plans a node's release from quarantine: the driver that it has missed, its checks, and its return.

A failure leaves the node quarantined as it was, and counts against no rollout.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan, delete_step, patch_step
from ..._fleet.gpu_faults.fault import GpuFault, Source
from ..._fleet.gpu_faults.monitors import is_handled_by_nvsentinel
from ..._fleet.gpu_pods import pod_names
from ..._fleet.pod_conditions import NODE_NOT_READY
from ..._fleet.quarantine import one_line, update_quarantine, without_quarantine
from ..._k8s.views import Pod
from ..._operands.dra.common import KUBELET_PLUGIN
from ..checks.gpus import find_gpu_fault
from ..drain import plan_drain
from ..failure import failure_cause
from ..gpu_rollout.advance import AdvancedRollouts
from ..gpu_rollout.failures import has_succeeded
from ..gpu_rollout.gate import Gate
from ..health_stage import UNCHECKED
from ..interruption import RolloutEvictor
from ..node_state import VALIDATION_SECONDS, NodeUpgradeState
from ..pending import host_work_condition
from ..record import (
    BEFORE_RESTART,
    Purpose,
    UpgradeState,
    end_work_in_quarantine,
    enter_state,
    is_with_quarantine_task,
    release_node,
)
from ..state_machine import NodeStateMachine, start_node
from .isolation import drain_impact

_PLUGINS = ("device-plugin", KUBELET_PLUGIN)
# These keep their mark on a GPU until they restart, so it says nothing about a repair.
_MARKS_UNTIL_RESTART = (Source.DEVICE_PLUGIN, Source.DRA)
_MAX_FAILURE_LENGTH = 1000


@dataclass(frozen=True, kw_only=True)
class Release:
    """This is one node that is to be released, with what the task has found out about it."""

    node: NodeUpgradeState
    # These are the nodes of all pools.
    nodes: Sequence[NodeUpgradeState]
    gate: Gate | None
    faults: Sequence[GpuFault] = ()
    missed_host_driver: Condition | None = None
    # Its jobs may be evicted for the health checks.
    drains: bool = False
    # This run has tried already.
    was_attempted: bool = False

    @property
    def is_under_way(self) -> bool:
        return self.node.record.purpose == Purpose.RELEASE and is_with_quarantine_task(self.node.manifest)

    @property
    def has_failed(self) -> bool:
        """Return whether a release that is under way has failed, and has yet to record that on the quarantine."""
        return self.node.state == UpgradeState.FAILED or bool(self.node.record.failed_in_state)

    @property
    def is_driver_proven(self) -> bool:
        return self.gate is not None and has_succeeded(self.gate.rollout)

    @property
    def is_outdated(self) -> bool:
        return self.node.needs_upgrade or (self.node.is_changing_placement and bool(self.node.driver_pods))

    @property
    def replaces_driver(self) -> bool:
        has_begun = self.is_under_way and not self.node.is_untouched
        return self.is_outdated and (has_begun or not self.why_left_to_rollout)

    @property
    def why_left_to_rollout(self) -> str:
        """Return why an outdated node has missed nothing yet, and returns to its rollout's queue as it is."""
        node, gate = self.node, self.gate
        others = [other for other in self.nodes if other.pool == node.pool and not other.is_exempt_from_rollouts]
        due = {other.name for other in others if other.needs_upgrade or other.is_upgrading}
        if node.is_skipped:
            return "it is labelled to be skipped."
        if gate and (hold := _hold_on(node, gate)):
            return hold.message
        # Only a node that has no working driver to lose tries a new one, and only if no healthy node can.
        if not self.is_driver_proven and (due or node.has_ready_driver or (node.jobs and gate is None)):
            return "the new driver has yet to succeed on a healthy node."
        if shared := [str(job) for job in node.jobs if node.policy.jobs.together and due.intersection(job.nodes)]:
            return f"it goes together with the other nodes of {truncate_list(shared)}."
        return ""

    @property
    def is_trying_driver(self) -> bool:
        return self.is_under_way and (self.replaces_driver or bool(self.node.record.pods_to_replace))

    @property
    def wait_for_first_node(self) -> Condition | None:
        """Until the driver has succeeded, the releases of a pool try it one at a time, in the order of their starts."""
        if self.is_driver_proven or not self.node.is_untouched:
            return None
        quarantined = (other for other in self.nodes if other.pool == self.node.pool and other.quarantine)
        trying = [other for other in quarantined if replace(self, node=other).is_trying_driver]
        first = min([self.node, *trying], key=lambda node: (node.is_untouched, node.record.started, node.name))
        if first.name == self.node.name:
            return None
        message = f"waiting for the release of {first.name}, since the new driver has yet to succeed."
        return Condition.waiting(Reason.WAITING_FOR_FIRST_NODE, "", message, "If that is not running, run it again.")

    @property
    def refusal(self) -> Condition | None:
        """Return what no restart and no check can change."""
        if self.node.manifest.is_not_ready:
            return replace(NODE_NOT_READY, remediation="Bring it back first.")
        lasting = [fault for fault in self.faults if fault.source not in _MARKS_UNTIL_RESTART]
        return _fatal_fault(lasting) or self.missed_host_driver or self.awaited_driver or self.jobs_in_the_way

    @property
    def awaited_driver(self) -> Condition | None:
        """A node cannot return with a broken driver, to wait for its rollout in service."""
        if not (self.is_outdated and self.node.has_broken_driver) or self.replaces_driver:
            return None
        message = f"its driver does not work, and it cannot have the new one yet: {self.why_left_to_rollout}"
        return Condition.stalled(Reason.UPGRADE_REQUIRED, "", message, "Run the upgrade, and release it again.")

    @property
    def jobs_in_the_way(self) -> Condition | None:
        node = self.node
        if self.drains or self.replaces_driver or not (node.policy.health_checks and node.jobs):
            return None
        message = f"its health checks need the GPUs that {truncate_list([str(job) for job in node.jobs])} uses."
        return Condition.stalled(Reason.GPUS_IN_USE, "", message, "Let that finish, or set quarantine_drain=true.")

    @property
    def evicts(self) -> bool:
        return self.replaces_driver or (self.drains and bool(self.node.policy.health_checks))

    @property
    def is_marked(self) -> bool:
        return any(fault.source in _MARKS_UNTIL_RESTART for fault in self.faults)

    @property
    def gpu_problem(self) -> Condition | None:
        """Return why the node's GPUs would not pass as they are now."""
        node = self.node
        fault = find_gpu_fault(node, node.inspector.inventory(node)) if node.inspector else None
        return fault.cause if fault else None

    @property
    def pods_to_restart(self) -> list[Pod]:
        """The validator's result is from before the repair, and so is a plugin's mark on a GPU."""
        plugins = [pod for pod in self.node.operand_pods if pod.operand in _PLUGINS]
        return [*self.node.validators, *(plugins if self.is_marked or self.gpu_problem else [])]


def plan_releases(
    releases: Sequence[Release], rollouts: AdvancedRollouts, now: datetime, *, check_mode: bool = False
) -> Plan:
    """The rollouts are stored first, with the nodes' failures and the jobs that are evicted for their driver."""
    evictors = {pool: RolloutEvictor(gate, now) for pool, gate in rollouts.gates.items()}
    work = Plan()
    for release in releases:
        plan = _plan_release(release, evictors.get(release.node.pool), now, check_mode=check_mode)
        work += release.gate.after_rollout(plan, if_unchanged=False) if release.gate else plan
    if check_mode or not work.steps:
        return work
    # A release makes no rollout, so it must not retire the one that the next is made from.
    plan = replace(rollouts, cleanup=()).store(now, {pool: evictor.interrupted for pool, evictor in evictors.items()})
    plan += work
    return plan


def _plan_release(release: Release, evictor: RolloutEvictor | None, now: datetime, *, check_mode: bool) -> Plan:
    node = release.node
    if node.quarantine is None:
        return Plan()
    if node.is_under_maintenance and not node.record.work:
        return _stays(node, _under_maintenance(node))
    if node.record.work and not (node.state == UpgradeState.FAILED or _is_untouched_host(node)):
        return _stays(node, host_work_condition(node, "it"))
    if check_mode:
        return _stays(node, release.refusal) if release.refusal else _preview(release, now)
    if release.is_under_way:
        return _ReleaseMachine(release, now, evictor if release.replaces_driver else None).advance()
    if node.is_advancing:
        return NodeStateMachine(node, now).advance()
    if release.was_attempted:
        message = node.quarantine.release_failure or "somebody has quarantined it again."
        return _stays(node, Condition.stalled(Reason.QUARANTINED, "", message, "Repair it, and release it again."))
    if refusal := release.refusal:
        return _stays(node, refusal)
    return Plan([patch_step(node.manifest, _started(node, now).manifest, "its release begins", log_progress=True)])


class _ReleaseMachine(NodeStateMachine):
    def __init__(self, release: Release, now: datetime, evictor: RolloutEvictor | None) -> None:
        super().__init__(replace(release.node, awaited_on_linked_nodes=()), now, evictor=evictor)
        self._node_release = release

    def advance(self) -> Plan:
        node, release = self._node, self._node_release
        if node.state != UpgradeState.VALIDATE and (cleanup := self._health.remove_pods()):
            return cleanup
        if self._record.failed_in_state:
            return self._give_up(failure_cause(node))
        if node.state == UpgradeState.FAILED and (cause := self._drain_failure()):
            return self._give_up(cause.with_prefix("it was not drained in time:"))
        if release.replaces_driver and (wait := release.wait_for_first_node):
            return self._wait(wait)
        if node.state == UpgradeState.CORDON:
            return self._choose_pods_to_restart()
        if self._is_replacing:
            return self._drain() or self._replace_driver()
        if release.replaces_driver:
            blocker = node.daemonset_outdated or node.unschedulable_reason
            return self._give_up(blocker) if blocker else self._drain() or self._replace_driver()
        if node.state in (*BEFORE_RESTART, UpgradeState.FAILED):
            return (release.evicts and self._drain()) or self.enter(UpgradeState.VALIDATE, "its health is checked")
        plan = self._wait_for_driver() or self._restart_pods() or self._wait_for_validator() or self._health.verify()
        if plan:
            return plan
        fault = _fatal_fault(release.faults) or release.missed_host_driver
        return self._give_up(fault) if fault else self._return_to_service()

    def _drain_failure(self) -> Condition | None:
        drain = self._evictor.restrict(self._node, plan_drain(self._node))
        if drain.blockers or not drain.stopping:
            return next(iter(drain.blockers), None)
        names = truncate_list(pod_names(drain.stopping))
        return Condition.stalled(Reason.POD_TERMINATING, "", f"{names} does not stop.")

    def _choose_pods_to_restart(self) -> Plan:
        node, pods = self._node, self._node_release.pods_to_restart
        state = UpgradeState.VALIDATE
        if self._node_release.evicts:
            state = UpgradeState.WAIT_FOR_JOBS if node.awaited_pods else UpgradeState.EVICT
        why = "it gets the driver that it has missed" if self._node_release.replaces_driver else "its health is checked"
        plan = self.enter(state, why, pods_to_restart=[pod.uid for pod in pods])
        if self._node_release.is_marked and not node.policy.health_checks:
            plan.sticky_warnings.append(
                f"A restart clears the plugin's mark on a GPU of {node.name}, and only the validator tests that GPU. "
                "For a real test, add dcgmDiag to upgradePolicy.healthChecks."
            )
        return plan

    def _restart_pods(self) -> Plan | None:
        node = self._node
        pods = {pod.uid: pod for pod in (*node.operand_pods, *node.validators)}.values()
        old = [pod for pod in pods if pod.uid in self._record.pods_to_restart and not pod.is_terminating]
        if old:
            deletions = (delete_step(pod, f"restarted for the release of {node.name}") for pod in old)
            return Plan([replace(step, precondition=self._manifest.key, log_progress=True) for step in deletions])
        if unready := next((pod for pod in pods if pod.operand in _PLUGINS and not pod.is_ready), None):
            cause = node.pod_lister.diagnose(unready)
            if node.state == UpgradeState.VALIDATE and self._has_timed_out(VALIDATION_SECONDS):
                return self._give_up(cause.with_prefix("its plugin is not ready:"))
            return self._wait_in(UpgradeState.VALIDATE, "plugin", cause, VALIDATION_SECONDS)
        return None

    def _give_up(self, cause: Condition) -> Plan:
        failure = one_line(cause.message, _MAX_FAILURE_LENGTH)
        manifest = update_quarantine(end_work_in_quarantine(self._manifest), release_failure=failure)
        return self._health.remove_pods() or self._patch(manifest, "it stays quarantined")

    def _return_to_service(self) -> Plan:
        node = self._node
        is_claimed = is_handled_by_nvsentinel(self._manifest) or node.pod_lister.passed_over(node.name) is not None
        state = UpgradeState.DONE if self._record.pods_to_replace else None
        released = without_quarantine(release_node(self._manifest, state), keeps_cordon=is_claimed)
        plan = self._patch(released, "released" if released.is_cordoned else "released, and back in service")
        if self._node_release.is_outdated:
            why = self._node_release.why_left_to_rollout
            plan.sticky_warnings.append(f"{node.name} keeps its driver until an upgrade takes it: {why}")
        return plan


def _started(node: NodeUpgradeState, now: datetime) -> NodeUpgradeState:
    """A quarantine's drain, or a playbook's failed work, ends with this."""
    idle = replace(
        node,
        manifest=update_quarantine(end_work_in_quarantine(node.manifest), is_being_released=True, release_failure=""),
    )
    started = start_node(idle, now, "", purpose=Purpose.RELEASE.value, **UNCHECKED)
    return replace(idle, manifest=enter_state(started, UpgradeState.CORDON, int(now.timestamp())))


def _preview(release: Release, now: datetime) -> Plan:
    node = release.node
    plan = drain_impact(_started(node, now)) if release.evicts else Plan()
    released = without_quarantine(release_node(node.manifest, None))
    plan.steps.append(patch_step(node.manifest, released, "released, if it passes its checks"))
    if release.replaces_driver:
        plan.upgrades.append(node.name)
        plan.upgrade_restarts += node.restarted_daemon_sets
    elif pods := release.pods_to_restart:
        plan.notes.append(f"would restart {truncate_list(pod_names(pods))}")
    if problem := release.gpu_problem or _fatal_fault(release.faults):
        plan.warnings.append(f"{node.name} would stay quarantined unless its release cures this: {problem.message}")
    if node.quarantine and node.quarantine.release_failure:
        plan.warnings.append(f"The last release of {node.name} failed: {node.quarantine.release_failure}")
    return plan


def _hold_on(node: NodeUpgradeState, gate: Gate) -> Condition | None:
    """Windows and approvals are there for the sake of jobs, so they do not hold a node that has none."""
    holds, rollout = gate.progress.holds, gate.rollout
    if hold := gate.blocker or holds.by_state:
        return hold
    if node.jobs or not rollout.with_spec(approved_plan=None).covers(node):
        return holds.apart_from_jobs(node) or holds.job_limits.hold_on_node(node)
    return None


def _under_maintenance(node: NodeUpgradeState) -> Condition:
    holder = f" by {node.record.holder}" if node.record.holder else ""
    remediation = "Once that is done, set it to serving with gpu_node, and release it again."
    return Condition.stalled(Reason.UNDER_MAINTENANCE, "", f"it is drained for maintenance{holder}.", remediation)


def _is_untouched_host(node: NodeUpgradeState) -> bool:
    return not node.record.work.get("is_touched")


def _fatal_fault(faults: Sequence[GpuFault]) -> Condition | None:
    fault = next((fault for fault in faults if fault.is_fatal), None)
    if fault is None:
        return None
    return replace(fault.condition, remediation=fault.action.advice if fault.action else "")


def _stays(node: NodeUpgradeState, cause: Condition) -> Plan:
    """Waiting does not help, but the other nodes of the run go on."""
    condition = cause.with_prefix("it stays quarantined:").on_node(node.name).with_progress(Progress.STALLED)
    return Plan(conditions=[condition], unstartable_nodes=[condition])
