"""This module keeps a plan from taking a driver, or anything else that GPU jobs run on, away from under them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress, Reason
from ..._engine.plan import Plan, Step
from ..._fleet.facts import config_files_in
from ..._fleet.fleet import Fleet
from ..._fleet.gpu_pods import GpuPods, pod_names
from ..._fleet.live_reads import reads_of_pods_on
from ..._fleet.node_labels import VM_DRIVER_LABELS
from ..._fleet.pools import Pool
from ..._fleet.scope import Scope
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import DAEMON_SET, Key
from ..._k8s.objects import Manifest
from ..._k8s.selectors import matches_labels
from ..._k8s.snapshot import FULL_NODES
from ..._k8s.views import Node, Pod, Workload
from ..._operands.base.operand import Files, Operand
from ..._operands.device_plugin import MPS_DAEMON
from ..._operands.plugin_config import uses_mps
from ..._rollout.admission import PodAdmission
from ..workloads.operands import reconcile_operands


class DriverGuard:
    def __init__(self, fleet: Fleet, *, force: bool) -> None:
        self.fleet = fleet
        self.force = force
        self._gpu_pods = GpuPods(fleet)
        # A change of the operands has been allowed because these nodes have no job, or no driver pod.
        self._idle_nodes: set[str] = set()

    def jobs_on(self, nodes: Collection[str]) -> list[str]:
        return pod_names(self._pods_on(nodes))

    def _pods_on(self, nodes: Collection[str]) -> list[Pod]:
        self.fleet.scope.snapshot.refuse_peers(nodes)
        return self._gpu_pods.on_nodes(nodes)

    @cached_property
    def nodes_with_vm_drivers(self) -> set[str]:
        scope = self.fleet.scope
        return _nodes_of(
            scope, [live for live in scope.workloads if VM_DRIVER_LABELS & live.pod_spec.node_selector.keys()]
        )

    @cached_property
    def nodes_with_mps(self) -> set[str]:
        scope = self.fleet.scope
        return _nodes_of(scope, [live for live in scope.workloads if live.name == MPS_DAEMON and live.current_count])

    def denial_reason(self, nodes: Collection[str], action: str, component: str = "the driver") -> Condition | None:
        """Return why `action` must not take `component` from these nodes."""
        pods = [] if self.force else self._pods_on(nodes)
        if not pods:
            self._idle_nodes.update(() if self.force else nodes)
            return None
        message = f"{action} would take {component} from under {truncate_list(pod_names(pods), 10)}."
        remediation = "Stop those GPU pods first, or set operands_force=true (force in a module)."
        busy_nodes = tuple(sorted({pod.node_name for pod in pods}))
        return Condition(Reason.GPUS_IN_USE, "", message, remediation, Progress.STALLED, busy_nodes, pod_names(pods)[0])

    def warn_of_driver_removal(self, nodes: Collection[str]) -> list[str]:
        if not nodes:
            return []
        jobs = self.jobs_on(nodes)
        lost_jobs = f", and with it the GPUs of {truncate_list(jobs, 10)}" if jobs else ""
        return [f"This removes the driver from {truncate_list(sorted(nodes))}{lost_jobs}."]

    def warn_of_forced_uninstall(self, nodes: Collection[str]) -> list[str]:
        """An uninstall is expected to remove the driver, so it warns only if that ends jobs."""
        return self.warn_of_driver_removal(nodes) if self.force and self.jobs_on(nodes) else []

    def reconcile(
        self, pool: Pool, operands: Sequence[Operand], nodes: Sequence[Node], config_maps: Mapping[str, Files]
    ) -> Plan:
        """Plan the operands, but hold each one whose change would harm running jobs.

        `config_maps` are those that the same run writes.
        """
        self._idle_nodes = set()
        plan = reconcile_operands(pool.scope, operands, config_maps)
        interrupted = {step.key for step in plan.all_steps if step.restarts or step.after is None}
        daemon_set_steps = {step.key: step for step in plan.all_steps if step.key.kind == DAEMON_SET}
        guarded = []
        for operand in operands:
            in_use = self._check_mps(pool, operand, interrupted, nodes, config_maps)
            if in_use := in_use or self._check_virtual_machines(pool, operand, interrupted):
                guarded.append(_held(operand, in_use))
            elif denial := self._check_admission(pool, operand, daemon_set_steps):
                guarded.append(replace(operand, blocked_reason=denial))
            else:
                guarded.append(operand)
        if guarded != list(operands):
            plan = reconcile_operands(pool.scope, guarded, config_maps)

        losing_driver = self._nodes_losing_driver(pool, plan, nodes)
        is_enabled = any(operand.name == pool.operand and operand.enabled for operand in guarded)
        action = "the new tolerations or node selector" if is_enabled else "driver.enabled: false"
        if denial := self.denial_reason(losing_driver, action):
            guarded = [_held(operand, denial) if operand.name == pool.operand else operand for operand in guarded]
            plan = reconcile_operands(pool.scope, guarded, config_maps)
            plan.conditions.append(denial.about(pool.operand).with_progress(Progress.REJECTED))
        else:
            plan.sticky_warnings += self.warn_of_driver_removal(losing_driver)
        plan.live_reads += reads_of_pods_on(self._idle_nodes)
        return plan

    def _check_virtual_machines(self, pool: Pool, operand: Operand, interrupted: Set[Key]) -> Condition | None:
        """The drivers for virtual machines have no upgrade of their own, so they are held while machines run."""
        if not operand.holds_gpus:
            return None
        affected = [live for live in pool.scope.workloads_of(operand.name) if live.key in interrupted]
        return self.denial_reason(_nodes_of(pool.scope, affected), "restarting or removing it")

    def _check_mps(
        self,
        pool: Pool,
        operand: Operand,
        interrupted: Set[Key],
        nodes: Sequence[Node],
        config_maps: Mapping[str, Files],
    ) -> Condition | None:
        """Kubernetes removes the MPS daemon from a node, even under OnDelete, once GFD no longer reports MPS there."""
        if operand.name not in ("device-plugin", "gfd"):
            return None
        if not any(live.key in interrupted for live in pool.scope.workloads_of(operand.name)):
            return None
        all_config_maps = {**config_files_in(pool.scope), **config_maps}
        losing_mps = {
            node.name
            for node in nodes
            if node.name in self.nodes_with_mps
            and not (operand.enabled and uses_mps(pool.spec, all_config_maps, node.labels))
        }
        return self.denial_reason(losing_mps, "this change", "the MPS daemon")

    def _check_admission(self, pool: Pool, operand: Operand, steps: Mapping[Key, Step]) -> Condition | None:
        """A rolling update deletes a working pod before it learns that admission refuses the next one."""
        if not steps or operand.blocked_reason:
            return None
        for live in pool.scope.workloads_of(operand.name):
            step = steps.get(live.key)
            if not (step and step.after):
                continue
            restarts_when_idle = live.name in operand.idle_only and step.after.pod_spec != live.pod_spec
            if (step.restarts or restarts_when_idle) and (pods := LiveWorkload(pool.scope, live).pods):
                admission = PodAdmission(self.fleet, {step.key: step.after})
                if denial := admission.denial_reason(live, pods[0].node_name):
                    return denial
        return None

    def _nodes_losing_driver(self, pool: Pool, plan: Plan, nodes: Sequence[Node]) -> set[str]:
        """Return the nodes whose driver pod Kubernetes would delete after the plan. It does so even under OnDelete."""
        targets = {step.key: step.after for step in plan.all_steps}
        losing = set()
        for live in pool.scope.workloads_of(pool.operand):
            if live.key in targets and (excluded := self._excluded_nodes(live, targets[live.key], nodes)):
                losing |= excluded & LiveWorkload(pool.scope, live).node_names
                self._idle_nodes |= excluded - losing
        return losing

    def _excluded_nodes(self, live: Workload, target: Manifest | None, nodes: Sequence[Node]) -> set[str]:
        """Return the nodes that `live` covers and `target` does not. A target of None is a deletion."""
        before = live.pod_spec
        covered = [node for node in nodes if matches_labels(before.node_selector, node.labels)]
        if target is None:
            return {node.name for node in covered}
        after = target.pod_spec
        excluded = {node.name for node in covered if not matches_labels(after.node_selector, node.labels)}
        removed = [toleration for toleration in before.tolerations if toleration not in after.tolerations]
        # A toleration without an effect covers NoExecute too.
        if any(toleration.get("effect", "NoExecute") == "NoExecute" for toleration in removed):
            for node in self.fleet.scope.snapshot.nodes(FULL_NODES):
                if any(taint.effect == "NoExecute" for taint in node.untolerated_taints(after.tolerations)):
                    excluded.add(node.name)
        return excluded


def _nodes_of(scope: Scope, workloads: Sequence[Workload]) -> set[str]:
    return {name for live in workloads for name in LiveWorkload(scope, live).node_names}


def _held(operand: Operand, reason: Condition) -> Operand:
    """A held operand counts as enabled, so that nothing of it is pruned."""
    return replace(operand, enabled=True, blocked_reason=reason)
