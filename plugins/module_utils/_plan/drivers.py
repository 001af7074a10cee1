"""Keeps a plan from taking a driver away under GPU jobs, and finds the nodes whose driver is out of date."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from .._data import some
from .._objects import Manifest, key_of, labels_of, matches, name_of, pod_spec_of, with_metadata
from .._operands.driver import DAEMON_SET_NAME, DRIVER, OS_LABEL
from .._operands.driver_install import installed_by
from .._operands.operand import DriverPool, Operand
from .._spec.cluster_policy import ClusterPolicySpec
from .gpu_pods import gpu_pods, pod_names
from .node_labels import DRIVER_LABEL, labelled, reported_os
from .scope import Scope
from .snapshot import NODES, WHOLE_NODES
from .steps import Plan, edit
from .taints import untolerated
from .workloads import Workload, is_observed, node_of


def wants_driver(node: Manifest) -> bool:
    return labels_of(node).get(DRIVER_LABEL) == "true"


def driver_pools(scope: Scope, nodes: Sequence[Manifest]) -> list[DriverPool]:
    """The first system gets upstream's DaemonSet name and keeps it, even while it has no node."""
    systems = Counter(labels_of(node)[OS_LABEL] for node in nodes if OS_LABEL in labels_of(node))
    names = {
        system: name_of(live)
        for live in scope.workloads_of(DRIVER)
        if (system := pod_spec_of(live).get("nodeSelector", {}).get(OS_LABEL))
        and (system in systems or name_of(live) == DAEMON_SET_NAME)
    }
    for system in sorted(systems.keys() - names.keys(), key=lambda one: (-systems[one], one)):
        is_taken = DAEMON_SET_NAME in names.values()
        names[system] = f"{DAEMON_SET_NAME}-{system.lower().replace('_', '-')}" if is_taken else DAEMON_SET_NAME
    return [DriverPool(name, system) for system, name in names.items()]


@dataclass(frozen=True)
class Drivers:
    scope: Scope
    spec: ClusterPolicySpec
    force: bool

    def nodes_with_driver(self) -> set[str]:
        workloads = (Workload(self.scope, live) for live in self.scope.workloads_of(DRIVER))
        return {node_of(pod) for workload in workloads for pod in workload.pods}

    def jobs_on(self, nodes: Collection[str]) -> list[Manifest]:
        return gpu_pods(self.scope, nodes, self.spec.operator.runtime_class)

    def objection(self, nodes: Collection[str], deed: str) -> str:
        """Why the driver must stay on `nodes`; empty if it may go."""
        jobs = [] if self.force else pod_names(self.jobs_on(nodes))
        if not jobs:
            return ""
        return (
            f"{deed} would take the driver from under {some(jobs, 10)}. Stop those GPU pods first, or set force: true."
        )

    def label_nodes(self) -> tuple[Plan, list[Manifest]]:
        """One write for each node that needs it, and all nodes as they will be."""
        plan, nodes = Plan(), []
        for node in self.scope.snapshot.list(NODES):
            name, after = name_of(node), labelled(node, self.spec)
            system, now_runs = labels_of(after).get(OS_LABEL), reported_os(node)
            if system and now_runs and system != now_runs and name not in self.nodes_with_driver():
                after = with_metadata(after, labels={OS_LABEL: now_runs})
            if wants_driver(node) and not wants_driver(after):
                held = self.objection(self.nodes_with_driver() & {name}, f"withdrawing the operands from {name}")
                if held:
                    plan.waits.append(f"driver: {held}")
                    after = node
            if after["metadata"] != node["metadata"]:
                withdrawn = wants_driver(node) and not wants_driver(after)
                plan.steps.append(edit(node, after, "its operands are withdrawn" if withdrawn else "it has a GPU"))
            nodes.append(after)
        return plan, nodes

    def protect(self, driver: Operand) -> tuple[Plan, Operand]:
        """The driver's operand, held as it is if the spec would remove a driver that jobs are using."""
        if driver.enabled:
            held = self.objection(self._shaken_off(driver), "dropping a toleration from daemonsets.tolerations")
        else:
            held = self.objection(self.nodes_with_driver(), "driver.enabled: false")
        if not held:
            return Plan(), driver
        return Plan(vetoes=[f"driver: {held}"]), replace(driver, enabled=True, blocked=held)

    def _shaken_off(self, driver: Operand) -> set[str]:
        """Kubernetes deletes a pod that stops tolerating a NoExecute taint, whatever the update strategy."""
        wanted = [toleration.dump() for toleration in self.spec.daemonsets.tolerations]
        live = (one for ds in self.scope.workloads_of(driver.name) for one in pod_spec_of(ds).get("tolerations", []))
        if all(one in wanted or one.get("effect", "NoExecute") != "NoExecute" for one in live):
            return set()
        return self.nodes_with_driver() & {
            name_of(node)
            for node in self.scope.snapshot.list(WHOLE_NODES)
            if any(taint["effect"] == "NoExecute" for taint in untolerated(node, wanted))
        }

    def survey(self, plan: Plan, nodes: Sequence[Manifest]) -> Plan:
        """The nodes that have another driver than they should, once `plan` is carried out."""
        targets = {step.key: step.after for step in plan.steps + plan.later}
        outdated = set()
        for live in self.scope.workloads_of(DRIVER):
            workload, target = Workload(self.scope, live), targets.get(key_of(live), live)
            if target and (target is not live or workload.outdated or not is_observed(live)):
                wanted = installed_by(pod_spec_of(target))
                outdated |= {node_of(pod) for pod in workload.pods if installed_by(workload.spec_of(pod)) != wanted}
        served = [node for node in nodes if wants_driver(node) and self.spec.driver.enabled]
        unknown = [name_of(node) for node in served if OS_LABEL not in labels_of(node)]
        moved = [name_of(n) for n in served if reported_os(n) and not matches({OS_LABEL: reported_os(n)}, labels_of(n))]
        outdated &= {name_of(node) for node in served}
        advice = (
            (unknown, "NFD has not reported the operating system of {}, so no image can be chosen. Check its worker."),
            (sorted(outdated), "the wanted driver is not yet on {}. Drain each node, then delete its driver pod."),
            (moved, f"the operating system of {{}} has changed. Drain each node, then remove its label {OS_LABEL}."),
        )
        upgrades = sorted({*outdated, *moved})
        return Plan(
            waits=[f"driver: {text.format(some(names))}" for names, text in advice if names],
            upgrades=upgrades,
            evictions=pod_names(self.jobs_on(set(upgrades))),
        )
