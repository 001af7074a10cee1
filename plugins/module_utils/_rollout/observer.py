"""Reads the sites from a snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from .._api.pods import Probe
from .._common.data import Json, dig
from .._fleet.fleet import DriverPod, Fleet
from .._fleet.node_labels import is_gpu_node, is_paused, wants_driver
from .._fleet.pod_conditions import has_failed, has_failing_manager, kept_away
from .._k8s.kinds import CONFIG_MAP
from .._k8s.objects import files_of
from .._k8s.pod_spec import PodSpec
from .._k8s.selectors import matches_affinity
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import DaemonSet, Node
from .._operands.base.daemon_set import DEPLOY_LABEL
from .._operands.base.operand import Layer, Operand
from .._operands.base.placement import Placement, placement_in, placement_of
from .._operands.dra.validator import DRA_VALIDATOR
from .._operands.driver.install import download_settings, install_alike, settings_of
from .._operands.validator import VALIDATOR
from .admission import PodAdmission
from .node_state import Driver, NodeUpgradeState
from .pod_lister import SnapshotPodLister, is_pausable_label
from .record import REQUESTED, is_in_progress

# Beyond what the startup probe allows, for stopping the old driver and pulling the new image.
_SPARE_SECONDS = 600


class Observer:
    """`operands` hold the wanted driver DaemonSets. Without `admission`, no new pod is tried."""

    def __init__(self, fleet: Fleet, operands: Sequence[Operand], admission: PodAdmission | None = None) -> None:
        self.fleet, self.scope, self._admission = fleet, fleet.scope, admission
        self.surroundings = SnapshotPodLister(fleet)
        self.desired = {
            placement: obj
            for operand in operands
            for obj in (operand.objects if operand.enabled and operand.layer == Layer.DRIVER else ())
            if isinstance(obj, DaemonSet) and (placement := placement_in(obj.pod_spec))
            if fleet.by_name[placement.pool].is_steady
        }
        # By the id of a pod spec, which is kept so that the id stays its own. Thousands of pods share one.
        self._verdicts: dict[int, tuple[Json, bool]] = {}

    def is_at_rest(self, nodes: Sequence[Node]) -> bool:
        """Whether it is plain, without reading a pod, that no node has anything to do."""
        busy = (
            is_in_progress(node) or REQUESTED in node.annotations or self.fleet.wanted(node) != placement_of(node)
            for node in nodes
        )
        return not any(busy) and all(
            self._is_wanted(live.pod_spec, placement)
            and live.is_observed
            and not live.outdated_count
            and not dig(live, "status", "numberUnavailable")
            for placement, live in self.fleet.daemon_sets.items()
        )

    def sites(self, nodes: Sequence[Node], also: str = "") -> list[NodeUpgradeState]:
        return [self._site(one) for one in nodes if is_gpu_node(one) or is_in_progress(one) or one.name == also]

    def _site(self, node: Node) -> NodeUpgradeState:
        name, wanted = node.name, self.fleet.wanted(node)
        pool = self.fleet.pool_of(node)
        pods = self.fleet.driver_pods.get(name, [])
        running = next((one.spec for one in pods if not one.pod.is_terminating), None)
        desired = self.desired.get(wanted) if wanted and wants_driver(node) else None
        validation = node.labels.get(
            DEPLOY_LABEL + (DRA_VALIDATOR if self.fleet.policy.dra else "operator-validator"), ""
        )
        drivers = [
            Driver(one.pod, self._is_wanted(one.spec, wanted) and not self._is_stranded(one, wanted)) for one in pods
        ]
        is_due = not all(one.is_wanted for one in drivers) or is_in_progress(node) or REQUESTED in node.annotations
        is_due = is_due or any(has_failing_manager(driver.pod) for driver in drivers)
        obstacle = ""
        if wanted and desired and is_due:
            # The next pod is made from the live template, which admission may have changed.
            daemon_set = self.fleet.daemon_sets.get(wanted, desired)
            obstacle = self._taint_in_the_way(name, desired, pool.operand)
            obstacle = obstacle or self._denial_reason(node, daemon_set, running)
            desired = desired if self._lag(wanted, desired) else daemon_set
        clients = self.surroundings.clients(name) if is_in_progress(node) else []
        return NodeUpgradeState(
            node,
            pool.name,
            pool.spec.driver.upgrade_policy,
            wanted,
            self.surroundings,
            drivers,
            validators=[pod for pod in clients if pod.operand == VALIDATOR],
            clients=clients,
            expects_driver=wants_driver(node) and (desired is not None or wanted in self.fleet.daemon_sets),
            expects_validator=self._has_validator(node) and (validation == "true" or is_paused(validation)),
            patience=_patience(pool.spec.driver.startup_probe),
            lag=self._lag(wanted, desired) if wanted and desired and is_due else "",
            obstacle=obstacle,
            settings=_settings(running) if running and is_due else {},
            wanted_settings=_settings(desired.pod_spec) if desired and is_due else {},
        )

    def _denial_reason(self, node: Node, driver: DaemonSet, running: PodSpec | None) -> str:
        if self._admission is None or running is None:
            return ""
        reason = self._admission.denial_reason(driver, node.name, running)
        return reason or self._admission.first_denial(self.surroundings.dependents(node), node.name)

    def _is_wanted(self, pod_spec: PodSpec, wanted: Placement | None) -> bool:
        """A DaemonSet that the spec no longer describes has nothing to upgrade to."""
        if wanted is None or placement_in(pod_spec) != wanted:
            return False
        if id(pod_spec) not in self._verdicts:
            is_alike = wanted not in self.desired or install_alike(pod_spec, self.desired[wanted].pod_spec)
            self._verdicts[id(pod_spec)] = pod_spec, is_alike
        return self._verdicts[id(pod_spec)][1]

    def _is_stranded(self, driver: DriverPod, wanted: Placement | None) -> bool:
        """The pod cannot start, and the next one would download in another way, as after a change of the mirror."""
        live = self.fleet.daemon_sets.get(wanted) if wanted and not driver.pod.is_ready else None
        if live is None or download_settings(driver.spec) == download_settings(live.pod_spec):
            return False
        return has_failed(driver.pod, counts_restarts=True) or self._lacks_a_file(driver)

    def _lacks_a_file(self, driver: DriverPod) -> bool:
        """A kubelet starts no pod whose volume names a key that has been removed."""
        config_maps = self.fleet.scopes[driver.pod.namespace].by_name(CONFIG_MAP)
        return any(
            item["key"] not in files_of(config_maps.get(source["name"], {}))
            for source in download_settings(driver.spec)["files"]
            for item in source.get("items", [])
        )

    def _lag(self, wanted: Placement, desired: DaemonSet) -> str:
        pool, live = self.fleet.by_name[wanted.pool], self.fleet.daemon_sets.get(wanted)
        if pool.fallback_reason:
            return f"the stored spec of {pool.scope.owner} is not valid. Correct it first."
        if live and self._is_wanted(live.pod_spec, wanted):
            return ""
        module = "gpu_cluster" if self.fleet.policy.dra else "cluster_policy"
        return f"{desired.key} does not have the stored spec yet. {module} applies it, or says why not."

    def _taint_in_the_way(self, name: str, desired: DaemonSet, operand: str) -> str:
        node = self._whole_nodes.get(name)
        taints = node.untolerated_taints(desired.pod_spec.tolerations) if node else []
        return f"no new driver would start, because {kept_away(taints[0], operand)}" if taints else ""

    @cached_property
    def _whole_nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.scope.snapshot.nodes(FULL_NODES)}

    def _has_validator(self, node: Node) -> bool:
        """Whether its own settings let it run there, whatever the node's switches say."""
        return any(
            matches_affinity(pod.get("affinity"), node)
            and all(
                is_pausable_label(key) or node.labels.get(key) == value for key, value in pod["nodeSelector"].items()
            )
            for pod in self._validators
        )

    @cached_property
    def _validators(self) -> list[Json]:
        return [workload.pod_spec for workload in self.scope.workloads_of(VALIDATOR)]


def _settings(pod_spec: PodSpec) -> Json:
    placement, settings = placement_in(pod_spec), settings_of(pod_spec)
    return {"pool": placement.pool, **settings} if placement and settings else {}


def _patience(probe: Probe) -> int:
    probing = (probe.period_seconds or 10) * (probe.failure_threshold or 3)
    return (probe.initial_delay_seconds or 0) + probing + _SPARE_SECONDS
