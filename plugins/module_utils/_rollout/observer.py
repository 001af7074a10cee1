"""This module reads each node's upgrade state from a snapshot."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from .._api.pods import Probe
from .._common.data import Json
from .._engine.conditions import Condition, Reason
from .._fleet.compatibility import Compatibility
from .._fleet.fleet import DriverPod, Fleet
from .._fleet.node_labels import is_gpu_node, is_pausable_label, is_paused, wants_driver
from .._fleet.pod_conditions import has_failed, has_failing_manager, untolerated_taint
from .._fleet.pools import Pool
from .._fleet.quarantine import is_quarantined
from .._k8s.kinds import CONFIG_MAP
from .._k8s.objects import files_of
from .._k8s.pod_spec import ConfigMapVolume, PodSpec
from .._k8s.views import DaemonSet, Node
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .._operands.base.operand import Operand
from .._operands.base.placement import Placement, node_placement, pod_placement
from .._operands.dra.common import DRA_VALIDATOR
from .._operands.driver.daemon_set import driver_daemon_sets_in
from .._operands.driver.install import download_settings, driver_settings_of, installs_same_driver
from .._operands.validator import VALIDATOR
from .admission import PodAdmission
from .inspector import SnapshotInspector
from .node_state import Driver, NodeUpgradeState
from .record import REQUESTED_ANNOTATION, is_in_progress

if TYPE_CHECKING:
    from .pod_lister import SnapshotPodLister

# A driver gets this much more than its startup probe allows, for stopping the old one and pulling the new image.
_SPARE_SECONDS = 600


class Observer:
    def __init__(self, fleet: Fleet, operands: Sequence[Operand], admission: PodAdmission | None = None) -> None:
        """`operands` hold the desired driver DaemonSets. Without `admission`, no dry run of a new pod is made."""
        self._fleet = fleet
        self._scope = fleet.scope
        self._admission = admission
        self._compatibility = Compatibility(fleet)
        self.desired = {
            placement: daemon_set
            for placement, daemon_set in driver_daemon_sets_in(operands).items()
            if fleet.pools_by_name[placement.pool].is_manageable
        }
        # Thousands of pods share one spec, so comparisons are cached by its id. Keeping the spec keeps the id unique.
        self._comparisons: dict[int, tuple[PodSpec, bool]] = {}
        self._outdated_conditions: dict[Placement, Condition | None] = {}

    @cached_property
    def _pod_lister(self) -> SnapshotPodLister:
        # Ansible compiles what a task imports for each run, and a run on a fleet that is up to date reads no pod.
        from .pod_lister import SnapshotPodLister

        return SnapshotPodLister(self._fleet)

    @cached_property
    def _inspector(self) -> SnapshotInspector:
        return SnapshotInspector(self._fleet, self._pod_lister)

    def is_up_to_date(self, nodes: Sequence[Node]) -> bool:
        """Return True if it is clear, without reading a pod, that no node has anything to do."""
        for node in nodes:
            if is_in_progress(node) or REQUESTED_ANNOTATION in node.annotations:
                return False
            if self._fleet.wanted_placement(node) != node_placement(node) or self._compatibility.blocker(node):
                return False
        return all(
            self._is_wanted(live.pod_spec, placement)
            and live.is_observed
            and not live.outdated_count
            and not live.unavailable_count
            and not live.misscheduled_count
            for placement, live in self._fleet.daemon_sets.items()
        )

    def observe(self, nodes: Sequence[Node], assumed_gpu_nodes: Collection[str] = ()) -> list[NodeUpgradeState]:
        return [
            self._observe(node, is_named=node.name in assumed_gpu_nodes)
            for node in nodes
            if is_gpu_node(node) or is_in_progress(node) or is_quarantined(node) or node.name in assumed_gpu_nodes
        ]

    def _observe(self, node: Node, *, is_named: bool) -> NodeUpgradeState:
        placement, pool = self._fleet.wanted_placement(node), self._fleet.pool_of(node)
        if incompatibility := self._compatibility.blocker(node):
            placement = node_placement(node)
        driver_pods = self._fleet.driver_pods.get(node.name, [])
        drivers = [
            Driver(driver.pod, self._is_wanted(driver.spec, placement) and not self._is_stuck(driver, placement))
            for driver in driver_pods
        ]
        desired = self.desired.get(placement) if placement and wants_driver(node) else None
        reads_operands = is_in_progress(node) or (is_named and is_quarantined(node))
        operand_pods = self._pod_lister.operand_pods(node.name) if reads_operands else []
        state = NodeUpgradeState(
            node,
            pool.name,
            pool.spec.driver.upgrade_policy,
            placement,
            self._pod_lister,
            drivers,
            validators=[pod for pod in operand_pods if pod.operand == VALIDATOR],
            operand_pods=operand_pods,
            expects_driver=wants_driver(node) and (desired is not None or placement in self._fleet.daemon_sets),
            expects_validator=self._expects_validator(node),
            startup_timeout=_startup_timeout(pool.spec.driver.startup_probe),
            inspector=self._inspector,
            incompatibility=incompatibility,
            peers=self._scope.snapshot.peers_of(node.name),
        )
        # The rest is costly, and matters only for a node whose driver may be replaced.
        is_affected = is_in_progress(node) or REQUESTED_ANNOTATION in node.annotations
        if not is_affected and all(driver.is_wanted and not has_failing_manager(driver.pod) for driver in drivers):
            return state
        running = next((driver.spec for driver in driver_pods if not driver.pod.is_terminating), None)
        if running:
            state = replace(state, settings=_settings(running))
        if not (placement and desired):
            return state
        # The next pod is created from the live template, which admission may have changed.
        live = self._fleet.daemon_sets.get(placement, desired)
        outdated = self._daemonset_outdated(placement)
        return replace(
            state,
            daemonset_outdated=outdated,
            unschedulable_reason=self._untolerated_taint(node, desired, pool)
            or self._denial_reason(state, live, running),
            wanted_settings=_settings((desired if outdated else live).pod_spec),
        )

    def _is_wanted(self, pod_spec: PodSpec, placement: Placement | None) -> bool:
        if placement is None or pod_placement(pod_spec) != placement:
            return False
        # A DaemonSet that the spec no longer describes has nothing to upgrade to.
        if placement not in self.desired:
            return True
        if id(pod_spec) not in self._comparisons:
            self._comparisons[id(pod_spec)] = pod_spec, installs_same_driver(pod_spec, self.desired[placement].pod_spec)
        return self._comparisons[id(pod_spec)][1]

    def _is_stuck(self, driver: DriverPod, placement: Placement | None) -> bool:
        """Return whether the pod cannot start while a new one might, as after a change of the mirror."""
        live = self._fleet.daemon_sets.get(placement) if placement and not driver.pod.is_ready else None
        # The DaemonSet of a halted rollout has the last good driver, which is no second try.
        if live is None or not self._is_wanted(live.pod_spec, placement):
            return False
        if download_settings(driver.spec) == download_settings(live.pod_spec):
            return False
        return has_failed(driver.pod, counts_restarts=True) or self._lacks_a_file(driver)

    def _lacks_a_file(self, driver: DriverPod) -> bool:
        """A kubelet starts no pod whose volume names a key that has been removed from its ConfigMap."""
        config_maps = self._fleet.scopes_by_namespace[driver.pod.namespace].by_name(CONFIG_MAP)
        return any(
            key not in files_of(config_maps.get(volume.name, {}))
            for volume in map(ConfigMapVolume, download_settings(driver.spec)["files"])
            for key in volume.required_keys
        )

    def _daemonset_outdated(self, placement: Placement) -> Condition | None:
        if placement not in self._outdated_conditions:
            self._outdated_conditions[placement] = self._check_daemon_set(placement)
        return self._outdated_conditions[placement]

    def _check_daemon_set(self, placement: Placement) -> Condition | None:
        pool, live = self._fleet.pools_by_name[placement.pool], self._fleet.daemon_sets.get(placement)
        if pool.fallback_reason:
            message = f"the stored spec of {pool.scope.owner} is not valid."
            return Condition.stalled(Reason.INVALID_STORED_SPEC, "", message, "Correct it first.")
        if live and self._is_wanted(live.pod_spec, placement):
            return None
        module = "gpu_cluster" if self._fleet.policy.gpu_cluster_spec else "cluster_policy"
        message = f"{self.desired[placement].key} does not have the stored spec yet."
        return Condition.stalled(Reason.DAEMON_SET_OUTDATED, "", message, f"{module} applies it, or says why not.")

    def _untolerated_taint(self, node: Node, desired: DaemonSet, pool: Pool) -> Condition | None:
        taints = self._pod_lister.full_nodes.get(node.name, node).untolerated_taints(desired.pod_spec.tolerations)
        # An autoscaler's taint is no fault of the spec.
        if not taints or self._pod_lister.passed_over(node.name):
            return None
        return untolerated_taint(taints[0], pool.operand).with_prefix("no new driver would start, because")

    def _denial_reason(self, node: NodeUpgradeState, driver: DaemonSet, running: PodSpec | None) -> Condition | None:
        if self._admission is None or running is None:
            return None
        return (
            self._admission.denial_reason(driver, node.name, running)
            or self._admission.first_denial(self._pod_lister.paused_daemon_sets(node.manifest), node.name)
            or self._admission.check_denial(node.pool, lambda: self._inspector.checks(node))
        )

    def _expects_validator(self, node: Node) -> bool:
        """A validator that is only paused is still expected."""
        label = node.labels.get(
            DEPLOY_LABEL_PREFIX + (DRA_VALIDATOR if self._fleet.policy.gpu_cluster_spec else "operator-validator"), ""
        )
        if label != "true" and not is_paused(label):
            return False
        return any(
            node.matches_affinity(spec.affinity)
            and all(
                is_pausable_label(key) or node.labels.get(key) == value for key, value in spec.node_selector.items()
            )
            for spec in self._validator_specs
        )

    @cached_property
    def _validator_specs(self) -> list[PodSpec]:
        return [workload.pod_spec for workload in self._scope.workloads_of(VALIDATOR)]


def _settings(pod_spec: PodSpec) -> Json:
    placement, settings = pod_placement(pod_spec), driver_settings_of(pod_spec)
    return {"pool": placement.pool, **settings} if placement and settings else {}


def _startup_timeout(probe: Probe) -> int:
    probing = (probe.period_seconds or 10) * (probe.failure_threshold or 3)
    return (probe.initial_delay_seconds or 0) + probing + _SPARE_SECONDS
