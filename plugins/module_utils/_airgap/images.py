"""This module lists the images that a spec needs, by reading them from the objects that it would deploy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .._common.errors import FleetError
from .._fleet.fleet import Fleet
from .._fleet.pools import Pool
from .._k8s.views import Workload
from .._operands.base.operand import DriverDaemonSet, Facts, Operand
from .._operands.base.placement import Placement
from .._operands.driver.daemon_set import driver
from .._operands.gpu_cluster import operands_for_inspection
from .._operands.health_check import check_pod_spec
from .._operands.mirror import mirrored_image
from .systems import SYSTEM_EXAMPLE, System

_NO_MIRROR = {"image_mirror": ""}


@dataclass(frozen=True)
class Image:
    source: str
    mirror: str
    operands: list[str]


def driver_pools(fleet: Fleet) -> list[Pool]:
    return [pool for pool in fleet.pools_by_name.values() if fleet.is_enabled(pool)]


def images_of(fleet: Fleet, systems: Sequence[System]) -> list[Image]:
    """Return each image with its name on the mirror and the operands that use it."""
    operands_by_image = defaultdict(set)
    for name, operand in _operands(fleet, systems):
        if not operand.enabled:
            continue
        for workload in (obj for obj in operand.objects if isinstance(obj, Workload)):
            for container in workload.pod_spec.all_containers:
                operands_by_image[container.image].add(name)
    for pool in fleet.pools_by_name.values():
        for check in pool.spec.driver.upgrade_policy.health_checks:
            for container in check_pod_spec(check, fleet.policy.spec, Facts("")).all_containers:
                operands_by_image[container.image].add("health-checks")
    mirror = fleet.policy.spec.image_mirror
    return [
        Image(image, mirrored_image(image, mirror), sorted(names)) for image, names in sorted(operands_by_image.items())
    ]


def _operands(fleet: Fleet, systems: Sequence[System]) -> Iterator[tuple[str, Operand]]:
    """Yield each operand with its name, built for every operating system and without the mirror."""
    spec = fleet.policy.spec.model_copy(update=_NO_MIRROR)
    dra = fleet.policy.gpu_cluster_spec.model_copy(update=_NO_MIRROR) if fleet.policy.gpu_cluster_spec else None
    has_vgpu_manager = spec.sandbox_workloads.enabled and spec.vgpu_manager.enabled
    if not systems and (driver_pools(fleet) or has_vgpu_manager):
        raise FleetError(
            f"A driver's image depends on the system, so list yours in systems (airgap_systems): {SYSTEM_EXAMPLE}."
        )
    facts = Facts("", needs_nfd=spec.nfd.enabled is not False)
    # The vGPU manager is built for one operating system at a time.
    facts_by_system = [replace(facts, vgpu_systems=[system.tag]) for system in systems]
    for system_facts in facts_by_system or [facts]:
        for operand in operands_for_inspection(spec, dra, system_facts):
            yield operand.name, operand
    for pool in driver_pools(fleet):
        driver_daemon_sets = [DriverDaemonSet("driver", _placement(pool, system)) for system in systems]
        yield pool.operand, driver(pool.spec, Facts("", driver_daemon_sets=driver_daemon_sets))


def _placement(pool: Pool, system: System) -> Placement:
    if not pool.spec.driver.use_precompiled:
        return Placement(pool.name, system.tag)
    if not system.kernel:
        raise FleetError(f"{pool.scope.owner} is precompiled, so {system} needs its kernel, as in {SYSTEM_EXAMPLE}.")
    return Placement(pool.name, system.tag, system.kernel)
