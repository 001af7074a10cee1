"""This module finds the blocked nodes: those whose GPUs cannot run the driver that their pool's spec asks for."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import NamedTuple

from .._api.component import Image
from .._api.image_versions import split_reference
from .._engine.conditions import Condition, Reason
from .._k8s.pod_spec import PodSpec
from .._k8s.views import Node
from .._operands.base.placement import node_placement
from .._operands.driver.install import driver_settings_of
from .._versions import checks
from .._versions.gpus import Gpu, last_branch
from .._versions.model import Advice, Setup
from .fleet import Fleet
from .node_gpus import GpuRecord, gpus_from_dra, gpus_from_gfd, gpus_from_nfd, gpus_known_without_driver
from .node_labels import wants_driver
from .pod_conditions import has_failed
from .pools import Pool

# A NodeFeature is large, so one plan reads at most this many.
_MAX_INSPECTED = 10


class DriverBuild(NamedTuple):
    """These two settings of a driver decide which GPUs it runs on."""

    version: str
    kernel_module_type: str

    @classmethod
    def of_pool(cls, pool: Pool) -> DriverBuild:
        return cls(tag_of(pool.spec.driver), pool.spec.driver.kernel_module_type)

    @classmethod
    def of_pod(cls, pod_spec: PodSpec) -> DriverBuild:
        settings = driver_settings_of(pod_spec)
        return cls(str(settings.get("version", "")), str(settings.get("kernelModuleType", "auto")))

    def on(self, gpus: tuple[Gpu, ...]) -> Setup:
        modules = "" if self.kernel_module_type == "auto" else self.kernel_module_type
        return Setup(gpus, self.version, modules, has_driver_container=True)


def tag_of(image: Image) -> str:
    """Return the image's tag, whichever way the spec names it, or else its digest."""
    return image.version or split_reference(image.reference)[2]


@lru_cache(maxsize=256)
def _blocker(driver: DriverBuild, gpus: tuple[Gpu, ...]) -> Advice | None:
    return checks.blocker(driver.on(gpus))


class Compatibility:
    """This class goes by the specs, even where the fleet deploys another driver for now."""

    def __init__(self, fleet: Fleet, *, always_reads_devices: bool = False) -> None:
        """A fleet's ResourceSlices are large, so by default they are read only while a driver changes."""
        self._fleet = fleet.as_specified
        self._always_reads_devices = always_reads_devices

    def gpus_of(self, node: Node) -> tuple[Gpu, ...]:
        """Return the node's kinds of GPUs. There are none if nothing says which it has."""
        has_dra = self._fleet.policy.gpu_cluster_spec is not None
        reads_devices = has_dra and (self._always_reads_devices or self._may_change_driver(node))
        devices = self._devices.get(node.name, ()) if reads_devices else ()
        return devices or gpus_from_gfd(node) or gpus_known_without_driver(node) or self._inspected.get(node.name, ())

    def pool_for(self, node: Node) -> Pool | None:
        """Return the pool whose driver the node is meant to get."""
        placement = self._fleet.wanted_placement(node) if wants_driver(node) else None
        pool = self._fleet.pools_by_name.get(placement.pool) if placement else None
        return pool if pool and pool.is_manageable and self._fleet.is_enabled(pool) else None

    def blocker(self, node: Node) -> Condition | None:
        """Return why the node must not get its pool's driver. Callers add the subject."""
        pool = self.pool_for(node)
        gpus = self.gpus_of(node) if pool else ()
        advice = _blocker(DriverBuild.of_pool(pool), gpus) if pool else None
        if pool is None or advice is None:
            return None
        for pod, spec in self._fleet.driver_pods.get(node.name, []):
            # A driver that works, and should not for the same reason, shows that the GPUs are not what they seem.
            running = _blocker(DriverBuild.of_pod(spec), gpus) if pod.is_ready else None
            if running and running.reason == advice.reason:
                return None
        reason, remediation = Reason(advice.reason.value), advice.remediation
        if reason == Reason.DRIVER_UNSUPPORTED:
            switch = "" if pool.nvidia_driver else " That takes driver.useNvidiaDriverCRD: true."
            branch = last_branch(gpus)
            remediation = f"Stay on branch {branch}, or give such nodes an NVIDIADriver of that branch.{switch}"
        return Condition.stalled(reason, "", advice.message, remediation)

    def can_run(self, node: Node, pod_spec: PodSpec) -> bool:
        return _blocker(DriverBuild.of_pod(pod_spec), self.gpus_of(node)) is None

    def usable_driver(self, node: Node) -> DriverBuild | None:
        """Return the driver of the node's pod, unless that is terminating or cannot run there."""
        pods = self._fleet.driver_pods.get(node.name, [])
        usable = (spec for pod, spec in pods if not pod.is_terminating and self.can_run(node, spec))
        return next(map(DriverBuild.of_pod, usable), None)

    def record_for(self, node: Node, *, is_blocked: bool) -> GpuRecord:
        """Return what the node has to remember. Most nodes can run every new driver, and need no record."""
        gpus, stored = self.gpus_of(node), GpuRecord.of(node)
        limited = [gpu for gpu in gpus if gpu.generation.last_branch or (is_blocked and gpu.kernel_modules)]
        if not limited:
            return GpuRecord()
        gpu = min(limited, key=lambda gpu: gpu.generation.last_branch or float("inf"))
        if not is_blocked:
            return GpuRecord(gpu.family, gpu.product)
        kept = self.usable_driver(node) or DriverBuild(stored.version, stored.kernel_module_type)
        return GpuRecord(gpu.family, gpu.product, *kept)

    @cached_property
    def _devices(self) -> dict[str, tuple[Gpu, ...]]:
        return gpus_from_dra(self._fleet.scope.snapshot)

    @cached_property
    def _inspected(self) -> dict[str, tuple[Gpu, ...]]:
        """Ask NFD about the nodes whose first driver fails. Those that it explains get a record, and make room."""
        fleet, snapshot = self._fleet, self._fleet.scope.snapshot
        if not any(live.unavailable_count for live in fleet.daemon_sets.values()):
            return {}
        failing = {
            name
            for name, drivers in fleet.driver_pods.items()
            if any(has_failed(pod, counts_restarts=True) for pod, _ in drivers)
        }
        nodes = (node for node in snapshot.nodes() if node.name in failing) if failing else ()
        unknown = sorted(node.name for node in nodes if not (gpus_from_gfd(node) or gpus_known_without_driver(node)))
        return {name: gpus_from_nfd(snapshot, name) for name in unknown[:_MAX_INSPECTED]}

    def _may_change_driver(self, node: Node) -> bool:
        pool, placement = self.pool_for(node), node_placement(node)
        return pool is not None and (placement != self._fleet.wanted_placement(node) or pool.name in self._changing)

    @cached_property
    def _changing(self) -> set[str]:
        """Return the pools in which a pod may have another driver than the spec."""
        pools = self._fleet.pools_by_name
        return {
            placement.pool
            for placement, live in self._fleet.daemon_sets.items()
            if placement.pool in pools
            if live.outdated_count
            or not live.is_observed
            or DriverBuild.of_pod(live.pod_spec) != DriverBuild.of_pool(pools[placement.pool])
        }
