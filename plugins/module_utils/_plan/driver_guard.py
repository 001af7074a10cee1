"""Keeps a plan from taking a driver away under GPU jobs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from .._data import some
from .._objects import Manifest, key_of, labels_of, matches, name_of, pod_spec_of
from .._operands.driver import DRIVER
from .gpu_pods import gpu_pods, pod_names
from .scope import Scope
from .snapshot import WHOLE_NODES
from .steps import Plan
from .taints import untolerated
from .workloads import Workload, node_of


@dataclass(frozen=True)
class DriverGuard:
    scope: Scope
    runtime_class: str
    force: bool

    def jobs_on(self, nodes: Collection[str]) -> list[str]:
        return pod_names(gpu_pods(self.scope, nodes, self.runtime_class))

    def objection(self, nodes: Collection[str], deed: str) -> str:
        """Why the driver must stay on `nodes`; empty if it may go."""
        jobs = [] if self.force else self.jobs_on(nodes)
        if not jobs:
            return ""
        way = "Stop those GPU pods first, or set force: true (operands_force)."
        return f"{deed} would take the driver from under {some(jobs, 10)}. {way}"

    def toll(self, nodes: Collection[str]) -> list[str]:
        """A warning of what it costs to take the driver from `nodes`."""
        jobs = self.jobs_on(nodes)
        victims = f", and with it the GPUs of {some(jobs, 10)}" if jobs else ""
        return [f"This removes the driver from {some(sorted(nodes))}{victims}."] if nodes else []

    def nodes_of(self, daemon_sets: Iterable[Manifest] | None = None) -> set[str]:
        """Where these driver DaemonSets, or all of them, have a pod."""
        chosen = self.scope.workloads_of(DRIVER) if daemon_sets is None else daemon_sets
        return {node_of(pod) for live in chosen for pod in Workload(self.scope, live).pods}

    def losses(self, plan: Plan, nodes: Sequence[Manifest]) -> set[str]:
        """The nodes whose driver pod Kubernetes would delete after `plan`, which it does even under OnDelete."""
        targets = {step.key: step.after for step in plan.steps + plan.later}
        lost = set()
        for live in self.scope.workloads_of(DRIVER):
            target = targets.get(key_of(live), live)
            if target is None:
                lost |= self.nodes_of([live])
            elif excluded := self._excluded(live, target, nodes):
                lost |= self.nodes_of([live]) & excluded
        return lost

    def _excluded(self, live: Manifest, target: Manifest, nodes: Sequence[Manifest]) -> set[str]:
        before, after = pod_spec_of(live), pod_spec_of(target)
        excluded = set()
        if (selector := after.get("nodeSelector", {})) != before.get("nodeSelector"):
            excluded |= {name_of(node) for node in nodes if not matches(selector, labels_of(node))}
        kept = after.get("tolerations", [])
        if any(
            one not in kept and one.get("effect", "NoExecute") == "NoExecute" for one in before.get("tolerations", [])
        ):
            excluded |= {
                name_of(node)
                for node in self.scope.snapshot.list(WHOLE_NODES)
                if any(taint["effect"] == "NoExecute" for taint in untolerated(node, kept))
            }
        return excluded
