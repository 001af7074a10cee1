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
from ..._fleet.workloads import LiveWorkload, node_of
from ..._k8s.objects import DAEMON_SET, Key, Manifest, key_of, labels_of, matches_labels, name_of, pod_spec_of
from ..._k8s.snapshot import FULL_NODES
from ..._k8s.taints import untolerated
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
        makers = (live for live in scope.workloads if VM_DRIVERS & pod_spec_of(live).get("nodeSelector", {}).keys())
        return {node_of(pod) for live in makers for pod in LiveWorkload(scope, live).pods}

    @cached_property
    def nodes_with_mps(self) -> set[str]:
        scope = self.fleet.scope
        daemons = (live for live in scope.workloads if name_of(live) == MPS_DAEMON)
        running = (live for live in daemons if dig(live, "status", "currentNumberScheduled"))
        return {node_of(pod) for live in running for pod in LiveWorkload(scope, live).pods}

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
        self, pool: Pool, operands: Sequence[Operand], nodes: Sequence[Manifest], coming: Mapping[str, Files]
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
        affected = (live for live in workloads if key_of(live) in interrupted)
        nodes = {node_of(pod) for live in affected for pod in LiveWorkload(pool.scope, live).pods}
        objection = self.objection(nodes, "restarting or removing it")
        return replace(operand, enabled=True, blocked=objection) if objection else operand

    def _sparing_mps(
        self,
        pool: Pool,
        operand: Operand,
        interrupted: Set[Key],
        nodes: Sequence[Manifest],
        coming: Mapping[str, Files],
    ) -> Operand:
        """Kubernetes removes the MPS daemon from a node, even under OnDelete, once GFD no longer reports MPS there."""
        workloads = pool.scope.workloads_of(operand.name) if operand.name in ("device-plugin", "gfd") else []
        if interrupted.isdisjoint(map(key_of, workloads)):
            return operand
        config_maps = {**config_files_in(pool.scope), **coming}
        losing = {
            name_of(node)
            for node in nodes
            if name_of(node) in self.nodes_with_mps
            and not (operand.enabled and shares_by_mps(pool.spec, config_maps, labels_of(node)))
        }
        objection = self.objection(losing, "this change", "the MPS daemon")
        return replace(operand, enabled=True, blocked=objection) if objection else operand

    def _unless_refused(self, pool: Pool, operand: Operand, steps: Mapping[Key, Step]) -> Operand:
        """A rollout deletes a working pod before it learns that admission refuses the next one."""
        for live in pool.scope.workloads_of(operand.name) if steps and not operand.blocked else ():
            step = steps.get(key_of(live))
            if not (step and step.after):
                continue
            rolls_later = name_of(live) in operand.idle_only and pod_spec_of(step.after) != pod_spec_of(live)
            for pod in LiveWorkload(pool.scope, live).pods[:1] if step.restarts or rolls_later else ():
                if reason := PodAdmission(self.fleet, {step.key: step.after}).denial_reason(live, node_of(pod)):
                    return replace(operand, blocked=reason)
        return operand

    def _losses(self, pool: Pool, plan: Plan, nodes: Sequence[Manifest]) -> set[str]:
        """The nodes whose driver pod Kubernetes would delete after `plan`, which it does even under OnDelete."""
        targets = {step.key: step.after for step in plan.steps + plan.later}
        lost = set()
        for live in pool.scope.workloads_of(pool.operand):
            if excluded := self._excluded(live, targets.get(key_of(live), live), nodes):
                lost |= excluded & {node_of(pod) for pod in LiveWorkload(pool.scope, live).pods}
        return lost

    def _excluded(self, live: Manifest, target: Manifest | None, nodes: Sequence[Manifest]) -> set[str]:
        if target is live:
            return set()
        before = pod_spec_of(live)
        served = [node for node in nodes if matches_labels(before.get("nodeSelector", {}), labels_of(node))]
        if target is None:
            return set(map(name_of, served))
        after = pod_spec_of(target)
        excluded = {
            name_of(node) for node in served if not matches_labels(after.get("nodeSelector", {}), labels_of(node))
        }
        kept = after.get("tolerations", [])
        if any(
            one not in kept and one.get("effect", "NoExecute") == "NoExecute" for one in before.get("tolerations", [])
        ):
            excluded |= {
                name_of(node)
                for node in self.fleet.scope.snapshot.list(FULL_NODES)
                if any(taint["effect"] == "NoExecute" for taint in untolerated(node, kept))
            }
        return excluded
