"""The next step for one node that holds a slot. It follows from the node and its pods, so any run can take it."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from .._common.text import truncate_list
from .._engine.plan import Plan, delete_step, evict_step, patch_step
from .._fleet.gpu_pods import pod_names
from .._fleet.pod_conditions import NODE_DOWN
from .._k8s.objects import Manifest
from .._k8s.views import Node
from .._operands.base.daemon_set import DEPLOY_LABEL
from .._operands.base.placement import placement_patch
from .._operands.dra.kubelet_plugin import KUBELET_PLUGIN
from .drain import DrainPlan, plan_evictions
from .failure import failure_of, recovery_advice
from .node_state import NodeUpgradeState
from .pod_lister import is_pausable_label
from .record import (
    BEFORE_RESTART,
    REQUESTED,
    SKIP_LABEL,
    Purpose,
    UpgradeState,
    cordoned,
    entered,
    kept_drained,
    noting_evictions,
    paused,
    released,
    restraining_the_manager,
    resumed,
    without_our_pause,
)

# The GPU Operator's limit.
VALIDATION_SECONDS = 600
# A kubelet tries a failed pull or start again after ten seconds. A run that waits sees that through.
KUBELET_RETRY_SECONDS = 15
_A_DAY = 86400


def started(site: NodeUpgradeState, now: datetime, purpose: Purpose, domain: str, holder: str) -> Manifest:
    state = UpgradeState.WAIT_FOR_JOBS if site.policy.wait_for_completion.pod_selector else UpgradeState.EVICT
    node = restraining_the_manager(cordoned(site.node))
    return entered(
        node, state, int(now.timestamp()), purpose=purpose.value, domain=domain, holder=holder, previous=site.settings
    )


class NodeStateMachine:
    """`halt` says why the pool's nodes must keep the driver that they have."""

    def __init__(self, site: NodeUpgradeState, now: datetime, halt: str = "") -> None:
        self.site, self.record, self.halt = site, site.record, halt
        self.moment, self.now = now, int(now.timestamp())

    def advance(self) -> Plan:
        site, record = self.site, self.record
        if not record.since:
            return self.enter(site.state or UpgradeState.CORDON, "its upgrade is taken up")
        if record.purpose == Purpose.MAINTENANCE:
            return self._empty() or self._quiet()
        doomed = [pod for pod in site.running if pod.uid in record.doomed]
        if record.purpose == Purpose.UPGRADE and (doomed or site.needs_upgrade or site.is_moving):
            if (record.doomed or record.failed) and not site.node.is_cordoned:
                return self._cordon_again()
            return (None if doomed else self._hold()) or self._empty() or self._replace()
        if site.state in BEFORE_RESTART and not record.doomed and all(pod.is_ready for pod in site.running):
            return self._write(
                released(site.node, UpgradeState.DONE), "back in service, as it needs no upgrade any more"
            )
        return self._await_driver() or self._await_validation() or self._release()

    def enter(self, state: UpgradeState, news: str, node: Node | None = None, **changes: Any) -> Plan:
        return self._write(entered(node or self.site.node, state, self.now, **changes), news)

    def _write(self, after: Manifest, news: str) -> Plan:
        return Plan([patch_step(self.site.node, after, news, is_news=True)])

    def _cordon_again(self) -> Plan:
        return self._write(cordoned(self.site.node), "cordoned again, because it has no validated driver yet")

    def _wait(self, line: str, limit: int = 0) -> Plan:
        return Plan(waits=[f"{self.site.name}: {line}"], deadlines=self._deadline(limit))

    def _deadline(self, limit: int) -> list[datetime]:
        left = self.record.since + limit + 1 - self.moment.timestamp()
        return [self.moment + timedelta(seconds=min(left, _A_DAY))] if limit and not self._is_past(limit) else []

    def _is_past(self, limit: int) -> bool:
        """A limit of 0 is none. `since` was rounded down."""
        return bool(limit) and self.now > self.record.since + limit

    def _hold(self) -> Plan | None:
        site = self.site
        is_untouched = not self.record.doomed and not self.record.failed
        if site.is_skipped and is_untouched:
            return self._write(
                released(site.node, UpgradeState.REQUIRED), f"back in service, as it is labelled {SKIP_LABEL}"
            )
        reason = site.lag or site.obstacle or (self.halt if is_untouched else "")
        return Plan(stalls=[f"{site.name}: {reason}"]) if reason else None

    def _empty(self) -> Plan | None:
        """None once the node is cordoned and no GPU pod is left."""
        site, policy = self.site, self.site.policy
        if not site.node.is_cordoned:
            return self._write(cordoned(site.node), "cordoned")
        if site.state in (UpgradeState.CORDON, UpgradeState.WAIT_FOR_JOBS):
            return self._await_jobs()
        is_draining = policy.drain.enable and site.state in (UpgradeState.DRAIN, UpgradeState.FAILED)
        clearance = plan_evictions(site, draining=is_draining)
        if clearance.is_done:
            return None
        if site.state not in (UpgradeState.EVICT, UpgradeState.DRAIN, UpgradeState.FAILED):
            return self.enter(UpgradeState.EVICT, "a GPU pod has come back")
        return self._evict(clearance, (policy.drain if is_draining else policy.pod_deletion).timeout_seconds)

    def _await_jobs(self) -> Plan:
        site, rule = self.site, self.site.policy.wait_for_completion
        jobs = pod_names(site.awaited_pods)
        if jobs and site.state == UpgradeState.CORDON:
            return self.enter(UpgradeState.WAIT_FOR_JOBS, "its jobs may finish first")
        if jobs and not self._is_past(rule.timeout_seconds):
            return self._wait(f"waiting for {truncate_list(jobs)} to finish (waitForCompletion).", rule.timeout_seconds)
        return self.enter(UpgradeState.EVICT, "waitForCompletion has run out" if jobs else "no job is left to wait for")

    def _evict(self, clearance: DrainPlan, limit: int) -> Plan:
        site = self.site
        is_late = site.state == UpgradeState.FAILED or self._is_past(limit)
        stuck = [pod for pod in clearance.leaving if pod.is_overdue(self.moment) or not pod.is_terminating]
        falls_back = clearance.refusals or (clearance.protections and is_late)
        if site.state == UpgradeState.EVICT and site.policy.drain.enable and falls_back:
            return self.enter(UpgradeState.DRAIN, "its GPU pods cannot all be evicted, so it is drained")
        if site.state != UpgradeState.FAILED and is_late and (clearance.blockers or stuck) and not clearance.evictions:
            return self.enter(UpgradeState.FAILED, f"still not empty after {limit} s; it keeps its driver")
        if clearance.switches:
            return self._write(
                paused(site.node, clearance.switches), f"paused {truncate_list(sorted(clearance.switches))}"
            )
        if not all(map(self.record.is_to_evict, clearance.evictions)):
            return Plan([patch_step(site.node, noting_evictions(site.node, clearance.due), "its GPU pods are to go")])
        plan = Plan([evict_step(pod, f"evicted from {site.name}") for pod in clearance.evictions])
        lines = list(clearance.blockers)
        if going := pod_names(clearance.leaving + clearance.evictions):
            lines.append(f"{site.name}: waiting for {truncate_list(going)} to stop.")
        is_hopeless = is_late and len(stuck) == len(clearance.leaving)
        (plan.stalls if is_hopeless else plan.waits).extend(lines)
        plan.deadlines += self._deadline(limit)
        return plan

    def _quiet(self) -> Plan:
        """No driver manager runs for a host's driver, so the operands that hold the GPUs open are stopped here."""
        site = self.site
        switches = [key for key, value in site.node.labels.items() if is_pausable_label(key) and value == "true"]
        # A pod with a claim cannot stop without the DRA driver.
        holders = [pod for pod in site.clients if pod.pod_spec.has_resource_claims]
        if due := [key for key in switches if not (holders and key == DEPLOY_LABEL + KUBELET_PLUGIN)]:
            return self._write(paused(site.node, due), "its operands are paused")
        if (drained := kept_drained(site.node)) != site.node:
            return self._write(drained, "its operands are paused")
        if site.clients:
            return self._wait(f"waiting for {truncate_list(pod_names(holders or site.clients))} to stop.")
        return Plan() if site.state == UpgradeState.MAINTENANCE else self.enter(UpgradeState.MAINTENANCE, "drained")

    def _replace(self) -> Plan:
        site = self.site
        is_noted = site.state == UpgradeState.RESTART and {obj.uid for obj in site.running} <= set(self.record.doomed)
        if not is_noted or REQUESTED in site.node.annotations:
            doomed = [pod.uid for pod in (*site.running, *site.validators)]
            node = site.node.with_metadata(annotations={REQUESTED: None})
            return self.enter(UpgradeState.RESTART, "no GPU pod is left", node, doomed=doomed)
        if site.is_moving:
            where = f"moved to {site.wanted}" if site.wanted else "taken out of its pool"
            move = patch_step(
                site.node, site.node.with_metadata(labels=placement_patch(site.wanted)), where, is_news=True
            )
            return Plan([replace(move, restarted=site.restarted)])
        deletions = [delete_step(pod, f"replaced on {site.name}") for pod in site.running]
        return Plan([replace(step, is_news=True, restarted=site.restarted) for step in deletions])

    def _await_driver(self) -> Plan | None:
        site = self.site
        pods = [one.pod for one in site.drivers]
        if site.node.is_not_ready:
            trouble = NODE_DOWN.cause
        elif unready := [pod for pod in pods if not pod.is_ready]:
            pod = min(unready, key=lambda one: not one.is_terminating)
            trouble = site.surroundings.trouble(pod)
            return self._await(UpgradeState.RESTART, "driver", trouble, site.patience, is_lost=site.has_broken_driver)
        elif site.expects_driver and not pods:
            trouble = site.obstacle or "its pod is about to be made."
        else:
            return None
        return self._await(UpgradeState.RESTART, "driver", trouble, site.patience)

    def _await_validation(self) -> Plan | None:
        site = self.site
        if self.record.paused or without_our_pause(site.node) != site.node:
            return self._write(resumed(site.node), "its operands may start again")
        # A node that has left all pools has no driver to validate.
        if not site.expects_validator or (self.record.doomed and not site.expects_driver):
            return None
        # NVIDIA's driver manager restarts the validator, but not when it finds no driver loaded.
        if stale := [pod for pod in site.validators if pod.uid in self.record.doomed and not pod.is_terminating]:
            return Plan([delete_step(pod, f"it validated the old driver on {site.name}") for pod in stale])
        if any(pod.is_ready for pod in site.validators):
            return None
        trouble = site.surroundings.trouble(site.validators[0]) if site.validators else "its pod is about to be made."
        return self._await(UpgradeState.VALIDATE, "validator", trouble, VALIDATION_SECONDS)

    def _await(self, state: UpgradeState, what: str, trouble: str, limit: int, *, is_lost: bool = False) -> Plan:
        site = self.site
        if not site.node.is_cordoned:
            return self._cordon_again()
        if site.state == UpgradeState.FAILED and self.record.failed == state:
            lines = [f"{failure_of(site)} {recovery_advice(site)}"]
            second_chance = self._deadline(KUBELET_RETRY_SECONDS)
            return Plan(waits=lines, deadlines=second_chance) if second_chance else Plan(stalls=lines)
        if site.state != state:
            return self.enter(
                state, "its driver is ready" if state == UpgradeState.VALIDATE else "its driver is not ready"
            )
        if is_lost or self._is_past(limit):
            late = "" if is_lost else f", as it is not ready after {limit} s"
            return self.enter(UpgradeState.FAILED, f"its {what} has failed{late}", failed=state.value)
        return self._wait(f"waiting for the {what}: {trouble}", limit)

    def _release(self) -> Plan:
        after = released(self.site.node, UpgradeState.REQUIRED if self.site.needs_upgrade else UpgradeState.DONE)
        return self._write(after, "done, and left cordoned as it was found" if after.is_cordoned else "back in service")
