"""This module finds the blocked nodes: those whose GPUs cannot run the driver that their pool's spec asks for."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import NamedTuple

from .._api.component import Image
from .._api.image_versions import split_reference
from .._engine.conditions import Condition, Reason
from .._k8s.pod_spec import PodSpec
from .._k8s.views import Node
from .._operands.base.daemon_set import DEPLOY_LABEL_PREFIX
from .._operands.base.placement import node_placement
from .._operands.driver.install import driver_settings_of
from .._versions import checks
from .._versions.gpus import GENERATIONS, Gpu, last_branch, newest_gpu
from .._versions.model import Advice, Setup
from .fleet import Fleet
from .node_gpus import (
    MAX_SINGLE_READS,
    GpuRecord,
    gpus_from_dra,
    gpus_from_gfd,
    gpus_from_nfd,
    gpus_known_without_driver,
)
from .node_labels import SKIP_LABEL, is_paused, wants_driver
from .pod_conditions import has_failed
from .pools import Pool

_GFD_LABEL = DEPLOY_LABEL_PREFIX + "gpu-feature-discovery"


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

    def as_setup(self, gpus: tuple[Gpu, ...]) -> Setup:
        modules = "" if self.kernel_module_type == "auto" else self.kernel_module_type
        return Setup(gpus, self.version, modules, has_driver_container=True)


class KeptDriver(NamedTuple):
    """These settings bring back the driver that a blocked node ran. A GpuRecord ends with the same fields."""

    version: str
    kernel_module_type: str
    repository: str
    image: str
    pull_secrets: str

    @classmethod
    def of_pod(cls, pod_spec: PodSpec) -> KeptDriver:
        settings = driver_settings_of(pod_spec)
        secrets = ",".join(sorted(secret.get("name", "") for secret in pod_spec.get("imagePullSecrets") or ()))
        repository, image = (str(settings.get(name, "")) for name in ("repository", "image"))
        return cls(*DriverBuild.of_pod(pod_spec), repository, image, secrets)

    @classmethod
    def recorded_on(cls, node: Node) -> KeptDriver:
        record = GpuRecord.of(node)
        return cls(*(getattr(record, name) for name in cls._fields))

    @property
    def settings(self) -> dict[str, str]:
        """Return the fields of a driver's spec that say what is installed."""
        settings = {"repository": self.repository, "image": self.image, "version": self.version}
        return {name: value for name, value in settings.items() if value} | {
            "kernelModuleType": self.kernel_module_type
        }

    def is_installed_by(self, pod_spec: PodSpec) -> bool:
        return self.settings.items() <= driver_settings_of(pod_spec).items()


def tag_of(image: Image) -> str:
    """Return the image's tag, whichever way the spec names it, or else its digest."""
    return image.version or split_reference(image.reference)[2]


@lru_cache(maxsize=256)
def _blocker(driver: DriverBuild, gpus: tuple[Gpu, ...]) -> Advice | None:
    return checks.blocker(driver.as_setup(gpus))


@lru_cache(maxsize=256)
def _drops_gpus(old: DriverBuild, new: DriverBuild) -> bool:
    kinds = ((Gpu(family),) for family in GENERATIONS)
    return any(_blocker(new, gpus) and not _blocker(old, gpus) for gpus in kinds)


def _ways_out(pool: Pool, branch: int | None) -> str:
    ways = (
        f"Stay on branch {branch}, label such nodes {SKIP_LABEL}=true to keep a driver that works, or give them an "
        "NVIDIADriver of that branch."
    )
    if pool.nvidia_driver:
        return ways
    return (
        f"{ways} Moving to NVIDIADrivers (driver.useNvidiaDriverCRD) restarts every node's driver once, so create them "
        "in the same edit as the upgrade."
    )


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
            remediation = _ways_out(pool, newest_gpu(gpus).generation.last_branch or last_branch(gpus))
        return Condition.stalled(reason, "", advice.message, remediation)

    def can_run(self, node: Node, pod_spec: PodSpec) -> bool:
        return _blocker(DriverBuild.of_pod(pod_spec), self.gpus_of(node)) is None

    def usable_driver(self, node: Node) -> KeptDriver | None:
        """Return the driver of the node's pod, unless that is terminating or cannot run there."""
        pods = self._fleet.driver_pods.get(node.name, [])
        usable = (spec for pod, spec in pods if not pod.is_terminating and self.can_run(node, spec))
        return next(map(KeptDriver.of_pod, usable), None)

    def record_for(self, node: Node, *, is_blocked: bool) -> GpuRecord:
        """Return what the node has to remember. Most nodes can run every new driver, and need no record."""
        gpu = newest_gpu(self.gpus_of(node))
        if is_blocked:
            return GpuRecord(gpu.family, gpu.product, *(self.usable_driver(node) or KeptDriver.recorded_on(node)))
        # The record also saves reading the node's NodeFeature again.
        is_only_source = not gpus_from_gfd(node) and (GpuRecord.of(node).family or node.name in self._inspected)
        return GpuRecord(gpu.family, gpu.product) if gpu.generation.last_branch or is_only_source else GpuRecord()

    @cached_property
    def _devices(self) -> dict[str, tuple[Gpu, ...]]:
        return gpus_from_dra(self._fleet.scope.snapshot)

    @cached_property
    def _inspected(self) -> dict[str, tuple[Gpu, ...]]:
        """Ask NFD about the unknown GPUs that may not run their driver. A node that it explains gets a record."""
        snapshot = self._fleet.scope.snapshot
        unknown = [node for node in snapshot.nodes() if self._is_unknown(node)]
        failing = sorted(node.name for node in unknown if self._has_failing_driver(node))
        at_risk = {node.name for node in unknown if self._may_lose_support(node)}
        snapshot.refuse_peers(at_risk)
        return gpus_from_nfd(snapshot, at_risk.union(failing[:MAX_SINGLE_READS]))

    def _is_unknown(self, node: Node) -> bool:
        return wants_driver(node) and not (gpus_from_gfd(node) or gpus_known_without_driver(node))

    def _has_failing_driver(self, node: Node) -> bool:
        pods = self._fleet.driver_pods.get(node.name, []) if self._has_unavailable_drivers else []
        return any(has_failed(pod, counts_restarts=True) for pod, _ in pods)

    @cached_property
    def _has_unavailable_drivers(self) -> bool:
        return any(live.unavailable_count for live in self._fleet.daemon_sets.values())

    def _may_lose_support(self, node: Node) -> bool:
        """Return whether the node is due for a driver that cannot run on some GPUs on which its present one can."""
        pool = self.pool_for(node)
        # An upgrade pauses GFD, whose labels then vanish. Such a node was looked at before its cordon.
        if pool is None or is_paused(node.labels.get(_GFD_LABEL, "")) or not self._may_change_driver(node):
            return False
        pods, wanted = self._fleet.driver_pods.get(node.name, []), DriverBuild.of_pool(pool)
        return any(_drops_gpus(DriverBuild.of_pod(spec), wanted) for _, spec in pods)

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
