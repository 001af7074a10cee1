"""Keeps a plan from taking a driver away under GPU jobs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property

from ..._common.data import dig
from ..._common.text import truncate_list
from ..._engine.plan import Plan, Step
from ..._fleet.facts import config_files_in
from ..._fleet.fleet import Fleet
from ..._fleet.gpu_pods import GpuPods, pod_names
from ..._fleet.node_labels import VM_DRIVERS
from ..._fleet.pools import Pool
from ..._fleet.workloads import LiveWorkload
from ..._k8s.kinds import DAEMON_SET, Key
from ..._k8s.objects import Manifest
from ..._k8s.selectors import matches_labels
from ..._k8s.snapshot import FULL_NODES
from ..._k8s.views import Node
from ..._operands.base.operand import Files, Operand
from ..._operands.device_plugin import MPS_DAEMON
from ..._operands.plugin_config import shares_by_mps
from ..._rollout.admission import PodAdmission
from ..workloads.operands import reconcile_operands


class DriverGuard:
    def __init__(self, fleet: Fleet, *, force: bool) -> None:
        self.fleet, self.force = fleet, force
        self._gpu_pods = GpuPods(fleet)

    def jobs_on(self, nodes: Collection[str]) -> list[str]:
        return pod_names(self._gpu_pods.on(nodes))

    @cached_property
    def nodes_with_vm_drivers(self) -> set[str]:
        scope = self.fleet.scope
        makers = (live for live in scope.workloads if VM_DRIVERS & live.pod_spec.node_selector.keys())
        return {pod.node_name for live in makers for pod in LiveWorkload(scope, live).pods}

    @cached_property
    def nodes_with_mps(self) -> set[str]:
        scope = self.fleet.scope
        daemons = (live for live in scope.workloads if live.name == MPS_DAEMON)
        running = (live for live in daemons if dig(live, "status", "currentNumberScheduled"))
        return {pod.node_name for live in running for pod in LiveWorkload(scope, live).pods}

    def objection(self, nodes: Collection[str], deed: str, what: str = "the driver") -> str:
        """Why `what` must stay on `nodes`; empty if it may go."""
        jobs = [] if self.force else self.jobs_on(nodes)
        if not jobs:
            return ""
        way = "Stop those GPU pods first, or set force: true (operands_force)."
        return f"{deed} would take {what} from under {truncate_list(jobs, 10)}. {way}"

    def toll(self, nodes: Collection[str]) -> list[str]:
        """A warning of what it costs to take the driver from `nodes`."""
        jobs = self.jobs_on(nodes)
        victims = f", and with it the GPUs of {truncate_list(jobs, 10)}" if jobs else ""
        return [f"This removes the driver from {truncate_list(sorted(nodes))}{victims}."] if nodes else []

    def forced_toll(self, nodes: Collection[str]) -> list[str]:
        """For an uninstall, where the loss of the driver is news only if it ends jobs."""
        return self.toll(nodes) if self.force and self.jobs_on(nodes) else []

    def converge(
        self, pool: Pool, operands: Sequence[Operand], nodes: Sequence[Node], coming: Mapping[str, Files]
    ) -> Plan:
        """If the spec would remove a driver that jobs are using, the driver is held as it is."""
        plan = reconcile_operands(pool.scope, operands, coming)
        steps = plan.steps + plan.later
        interrupted = {step.key for step in steps if step.restarts or step.after is None}
        daemon_set_steps = {step.key: step for step in steps if step.key.kind == DAEMON_SET}
        spared = [self._sparing_vms(pool, operand, interrupted) for operand in operands]
        spared = [self._sparing_mps(pool, operand, interrupted, nodes, coming) for operand in spared]
        spared = [self._unless_refused(pool, operand, daemon_set_steps) for operand in spared]
        if spared != list(operands):
            operands, plan = spared, reconcile_operands(pool.scope, spared, coming)
        losses = self._losses(pool, plan, nodes)
        is_enabled = any(operand.name == pool.operand and operand.enabled for operand in operands)
        deed = "the new tolerations or node selector" if is_enabled else "driver.enabled: false"
        if objection := self.objection(losses, deed):
            held = [replace(o, enabled=True, blocked=objection) if o.name == pool.operand else o for o in operands]
            plan = reconcile_operands(pool.scope, held, coming)
            plan.vetoes.append(f"{pool.operand}: {objection}")
        else:
            plan.notices += self.toll(losses)
        return plan

    def _sparing_vms(self, pool: Pool, operand: Operand, interrupted: Set[Key]) -> Operand:
        """These have no upgrade of their own, so they are not restarted or removed while machines run."""
        workloads = pool.scope.workloads_of(operand.name) if operand.holds_gpus else []
        affected = (live for live in workloads if live.key in interrupted)
        nodes = {pod.node_name for live in affected for pod in LiveWorkload(pool.scope, live).pods}
        objection = self.objection(nodes, "restarting or removing it")
        return replace(operand, enabled=True, blocked=objection) if objection else operand

    def _sparing_mps(
        self,
        pool: Pool,
        operand: Operand,
        interrupted: Set[Key],
        nodes: Sequence[Node],
        coming: Mapping[str, Files],
    ) -> Operand:
        """Kubernetes removes the MPS daemon from a node, even under OnDelete, once GFD no longer reports MPS there."""
        workloads = pool.scope.workloads_of(operand.name) if operand.name in ("device-plugin", "gfd") else []
        if interrupted.isdisjoint(workload.key for workload in workloads):
            return operand
        config_maps = {**config_files_in(pool.scope), **coming}
        losing = {
            node.name
            for node in nodes
            if node.name in self.nodes_with_mps
            and not (operand.enabled and shares_by_mps(pool.spec, config_maps, node.labels))
        }
        objection = self.objection(losing, "this change", "the MPS daemon")
        return replace(operand, enabled=True, blocked=objection) if objection else operand

    def _unless_refused(self, pool: Pool, operand: Operand, steps: Mapping[Key, Step]) -> Operand:
        """A rollout deletes a working pod before it learns that admission refuses the next one."""
        for live in pool.scope.workloads_of(operand.name) if steps and not operand.blocked else ():
            step = steps.get(live.key)
            if not (step and step.after):
                continue
            rolls_later = live.name in operand.idle_only and step.after.pod_spec != live.pod_spec
            for pod in LiveWorkload(pool.scope, live).pods[:1] if step.restarts or rolls_later else ():
                if reason := PodAdmission(self.fleet, {step.key: step.after}).denial_reason(live, pod.node_name):
                    return replace(operand, blocked=reason)
        return operand

    def _losses(self, pool: Pool, plan: Plan, nodes: Sequence[Node]) -> set[str]:
        """The nodes whose driver pod Kubernetes would delete after `plan`, which it does even under OnDelete."""
        targets = {step.key: step.after for step in plan.steps + plan.later}
        lost = set()
        for live in pool.scope.workloads_of(pool.operand):
            if excluded := self._excluded(live, targets.get(live.key, live), nodes):
                lost |= excluded & {pod.node_name for pod in LiveWorkload(pool.scope, live).pods}
        return lost

    def _excluded(self, live: Manifest, target: Manifest | None, nodes: Sequence[Node]) -> set[str]:
        if target is live:
            return set()
        before = live.pod_spec
        served = [node for node in nodes if matches_labels(before.get("nodeSelector", {}), node.labels)]
        if target is None:
            return {obj.name for obj in served}
        after = target.pod_spec
        excluded = {node.name for node in served if not matches_labels(after.get("nodeSelector", {}), node.labels)}
        kept = after.get("tolerations", [])
        if any(
            one not in kept and one.get("effect", "NoExecute") == "NoExecute" for one in before.get("tolerations", [])
        ):
            excluded |= {
                node.name
                for node in self.fleet.scope.snapshot.nodes(FULL_NODES)
                if any(taint.effect == "NoExecute" for taint in node.untolerated_taints(kept))
            }
        return excluded
