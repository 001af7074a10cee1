"""This module looks after the nodes whose GPUs cannot run their pool's driver. No rollout takes such a node.

A blocked node shares its DaemonSet with the nodes that go on, so a new pod there would get the wrong driver. If that
happens, the DaemonSet has the node's own driver again until the pod has been replaced. It keeps that driver for good
while all of its pool's nodes are blocked. A DaemonSet that no spec describes any more goes back to an earlier revision.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from .._common.data import compact
from .._engine.conditions import Condition, Progress, Reason
from .._engine.plan import Plan, delete_step, patch_step
from .._fleet.advice import NodeAdvice
from .._fleet.compatibility import Compatibility, KeptDriver
from .._fleet.fleet import Fleet
from .._fleet.node_labels import SKIP_LABEL
from .._fleet.pod_conditions import diagnose_pod
from .._k8s.views import DaemonSet, Node, PodTemplate
from .._operands.base.placement import Placement, node_placement
from .node_state import NodeUpgradeState


class _BlockedNode(NamedTuple):
    node: Node
    placement: Placement
    kept_driver: KeptDriver
    lacks_its_pod: bool


class KeptDrivers:
    def __init__(self, fleet: Fleet, nodes: Sequence[Node]) -> None:
        self._fleet = fleet
        self._nodes = nodes
        self._compatibility = compatibility = Compatibility(fleet)
        # A blocked node does not move, so it counts where it is now, whichever pool it is meant for.
        self._blocked: list[_BlockedNode] = []
        self._pools_going_on: set[str] = set()
        self._shared_placements: set[Placement | None] = set()
        for node in nodes:
            if not (pool := compatibility.pool_for(node)):
                continue
            if not compatibility.blocker(node):
                self._pools_going_on.add(pool.name)
                self._shared_placements.add(node_placement(node))
            elif blocked := self._with_kept_driver(node):
                self._blocked.append(blocked)

    @property
    def pools(self) -> set[str]:
        """Return the pools whose spec builds the DaemonSet of a blocked node."""
        return {entry.placement.pool for entry in self._blocked if entry.placement in self._built_placements}

    def to_deploy(self) -> dict[str, KeptDriver]:
        """Return the driver of each pool whose DaemonSets must not have that of its spec at the moment."""
        built = [entry for entry in self._blocked if entry.placement in self._built_placements]
        drivers = {}
        for pool in self.pools:
            first = _most_urgent(entry for entry in built if entry.placement.pool == pool)
            if first.lacks_its_pod or pool not in self._pools_going_on:
                drivers[pool] = first.kept_driver
        return drivers

    def restore(self) -> Plan:
        """Replace the pods that cannot run on their node, and report the kept pods that are not ready."""
        plan = Plan()
        for placement in sorted({entry.placement for entry in self._blocked} - self._built_placements):
            first = _most_urgent(entry for entry in self._blocked if entry.placement == placement)
            if first.lacks_its_pod or placement not in self._shared_placements:
                plan += self._set_back(first)
        for entry in self._blocked:
            plan += self._replace_pod(entry) if entry.lacks_its_pod else self._report_unready_pod(entry.node)
        return plan

    @cached_property
    def _built_placements(self) -> set[Placement]:
        """No spec describes a DaemonSet that all of its nodes are meant to leave."""
        names = {entry.placement.pool for entry in self._blocked}
        return {
            daemon_set.placement
            for name, pool in self._fleet.pools_by_name.items()
            if name in names
            for daemon_set in self._fleet.driver_daemon_sets_of(pool, self._nodes)
            if not daemon_set.is_kept
        }

    def _set_back(self, entry: _BlockedNode) -> Plan:
        """Give a DaemonSet that no spec describes the pod that it had with the node's driver."""
        live = self._fleet.daemon_sets[entry.placement]
        if entry.kept_driver.is_installed_by(live.pod_spec) or not (template := self._earlier_template(entry)):
            return Plan()
        metadata = compact(labels=template.labels, annotations=template.annotations)
        fields = {"metadata": metadata, "spec": dict(template.spec)}
        after = DaemonSet({**live, "spec": {**live["spec"], "template": fields}})
        return Plan([patch_step(live, after, f"{entry.node.name} keeps driver {entry.kept_driver.version}")])

    def _earlier_template(self, entry: _BlockedNode) -> PodTemplate | None:
        workload = self._fleet.live_workload(self._fleet.daemon_sets[entry.placement])
        newest_first = sorted(workload.revisions.values(), key=lambda revision: -revision.get("revision", 0))
        templates = map(PodTemplate.of, newest_first)
        return next((template for template in templates if entry.kept_driver.is_installed_by(template.spec)), None)

    def _replace_pod(self, entry: _BlockedNode) -> Plan:
        """The pod is deleted only once its DaemonSet has the driver that the node keeps."""
        node, version, live = entry.node, entry.kept_driver.version, self._fleet.daemon_sets[entry.placement]
        has_driver = entry.kept_driver.is_installed_by(live.pod_spec)
        if not (has_driver or entry.placement in self._built_placements or self._earlier_template(entry)):
            message = f"{live.key} no longer has a revision with the driver that the node keeps, {version}."
            remediation = "Give the node an NVIDIADriver of that version."
            return Plan.of(Condition.stalled(Reason.DAEMON_SET_OUTDATED, "", message, remediation).on_node(node.name))
        message = f"waiting for a new pod with the driver that it keeps, {version}."
        plan = Plan.of(Condition(Reason.POD_PENDING, "", message, "", Progress.SETTLING).on_node(node.name))
        if live.is_observed and has_driver:
            pods = (pod for pod, _ in self._fleet.driver_pods.get(node.name, []) if not pod.is_terminating)
            steps = (delete_step(pod, f"its driver cannot run on {node.name}") for pod in pods)
            plan.steps += [replace(step, log_progress=True) for step in steps]
        return plan

    def _report_unready_pod(self, node: Node) -> Plan:
        """The other nodes must go on, so this neither fails a run at once nor holds up its next stage."""
        pods = self._fleet.driver_pods.get(node.name, [])
        unready = (pod for pod, spec in pods if not pod.is_ready and self._compatibility.can_run(node, spec))
        causes = (diagnose_pod(self._fleet.scopes_by_namespace[pod.namespace], pod) for pod in unready)
        prefix = "the driver that it keeps is not ready:"
        plan = Plan.of(*(cause.with_prefix(prefix).on_node(node.name) for cause in causes))
        plan.change_progress(Progress.FAILED, Progress.STALLED)
        plan.change_progress(Progress.SETTLING, Progress.WAITING)
        return plan

    def _with_kept_driver(self, node: Node) -> _BlockedNode | None:
        """Return None if the node has no driver to keep."""
        placement, running = node_placement(node), self._compatibility.usable_driver(node)
        live = self._fleet.daemon_sets.get(placement) if placement else None
        kept_driver = running or KeptDriver.recorded_on(node)
        if placement is None or live is None or not kept_driver.version:
            return None
        return _BlockedNode(node, placement, kept_driver, not running and self._can_get_pod(node, live))

    def _can_get_pod(self, node: Node, live: DaemonSet) -> bool:
        """The other nodes must not wait for a pod that cannot be replaced."""
        scope = self._fleet.scope
        is_stuck = any(pod.is_overdue(scope.now) for pod, _ in self._fleet.driver_pods.get(node.name, []))
        full_node = None if is_stuck or node.is_not_ready else scope.snapshot.node(node.name)
        return full_node is not None and not full_node.untolerated_taints(live.pod_spec.tolerations)


def _most_urgent(blocked: Iterable[_BlockedNode]) -> _BlockedNode:
    return min(blocked, key=lambda entry: (not entry.lacks_its_pod, entry.node.name))


def report_blocked_nodes(nodes: Iterable[NodeUpgradeState]) -> Plan:
    """The skip label accepts that a node stays on a driver that works, so such a node gets only a warning."""
    blocked: dict[Condition, list[str]] = defaultdict(list)
    skipped: dict[Condition, list[str]] = defaultdict(list)
    for node in nodes:
        if node.incompatibility and not node.is_held_by_quarantine:
            groups = skipped if node.is_skipped and node.has_ready_driver else blocked
            groups[node.incompatibility].append(node.name)
    blockers = [condition.on_nodes(names) for condition, names in blocked.items()]
    outcome = f"The label {SKIP_LABEL} keeps the present driver, which gets no updates."
    warnings = [str(replace(condition, remediation=outcome).on_nodes(names)) for condition, names in skipped.items()]
    return Plan(conditions=blockers, blockers=list(blockers), warnings=warnings)


def not_in_forecast(advice: Iterable[NodeAdvice], nodes: Iterable[NodeUpgradeState]) -> list[NodeAdvice]:
    """Return the advice without the nodes that an upgrade's plan advises on, so that a preview says it once."""
    planned = {node.name for node in nodes if not (node.is_up_to_date or node.is_exempt_from_rollouts)}
    return [
        entry._replace(condition=entry.condition.on_nodes(others))
        for entry in advice
        if (others := set(entry.condition.nodes) - planned) or not entry.condition.nodes
    ]


def running_versions(nodes: Iterable[NodeUpgradeState]) -> dict[str, str]:
    """Return the version of each outdated driver that works."""
    return {
        node.name: str(node.settings.get("version", ""))
        for node in nodes
        if node.needs_upgrade and node.has_ready_driver
    }
