"""Which driver DaemonSet serves which nodes, and which nodes have another driver than they should."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from .._data import some
from .._objects import Manifest, key_of, labels_of, name_of, pod_spec_of
from .._operands.driver import DAEMON_SET_NAME, DRIVER, OS_LABEL
from .._operands.driver_install import installed_by
from .._operands.operand import DriverPool
from .driver_guard import DriverGuard
from .node_labels import reported_os, wants_driver
from .scope import Scope
from .steps import Plan
from .workloads import Workload, is_observed, node_of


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


def survey(guard: DriverGuard, plan: Plan, nodes: Sequence[Manifest]) -> Plan:
    """What is left to do about drivers once `plan` is carried out."""
    served = {name_of(node): node for node in nodes if wants_driver(node)}
    systems = {name: labels_of(node).get(OS_LABEL) for name, node in served.items()}
    outdated = sorted(_outdated(guard.scope, plan) & served.keys())
    moved = [name for name, system in systems.items() if system and reported_os(served[name]) not in ("", system)]
    upgrades = sorted({*outdated, *moved})
    found = Plan(upgrades=upgrades, evictions=guard.jobs_on(set(upgrades)))
    if unknown := [name for name, system in systems.items() if not system]:
        found.waits.append(
            f"driver: NFD has not reported the operating system of {some(unknown)}, so no image can be chosen. "
            "Check its worker."
        )
    if outdated:
        found.stalls.append(
            f"driver: the wanted driver is not yet on {some(outdated)}. Drain each node, then delete its driver pod."
        )
    if moved:
        found.stalls.append(
            f"driver: the operating system of {some(moved)} has changed. "
            f"Drain each node, then remove its label {OS_LABEL}."
        )
    return found


def _outdated(scope: Scope, plan: Plan) -> set[str]:
    targets = {step.key: step.after for step in plan.steps + plan.later}
    nodes = set()
    for live in scope.workloads_of(DRIVER):
        workload, target = Workload(scope, live), targets.get(key_of(live), live)
        if target and (target is not live or workload.outdated or not is_observed(live)):
            wanted = installed_by(pod_spec_of(target))
            nodes |= {node_of(pod) for pod in workload.pods if installed_by(workload.spec_of(pod)) != wanted}
    return nodes
