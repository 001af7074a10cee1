"""The images of a spec, taken from the very objects that it would deploy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .._common.data import Json
from .._common.errors import FleetError
from .._fleet.fleet import Fleet
from .._fleet.pools import Pool
from .._k8s.views import Workload
from .._operands.base.operand import DriverDaemonSet, Facts, Operand
from .._operands.base.placement import Placement
from .._operands.driver.daemon_set import driver
from .._operands.gpu_cluster import operands_anywhere
from .._operands.mirror import on_mirror
from .systems import EXAMPLE, System

_NO_MIRROR = {"image_mirror": ""}


def driver_pools(fleet: Fleet) -> list[Pool]:
    return list(filter(fleet.is_chosen, fleet.by_name.values()))


def images_of(fleet: Fleet, systems: Sequence[System]) -> list[Json]:
    users = defaultdict(set)
    for name, operand in _operands(fleet, systems):
        for obj in operand.objects if operand.enabled else ():
            for container in obj.pod_spec.all_containers if isinstance(obj, Workload) else ():
                users[container["image"]].add(name)
    mirror = fleet.policy.spec.image_mirror
    return [
        {"source": image, "mirror": on_mirror(image, mirror), "operands": sorted(names)}
        for image, names in sorted(users.items())
    ]


def _operands(fleet: Fleet, systems: Sequence[System]) -> Iterator[tuple[str, Operand]]:
    policy = fleet.policy
    spec, dra = policy.spec.model_copy(update=_NO_MIRROR), policy.dra and policy.dra.model_copy(update=_NO_MIRROR)
    if not systems and (driver_pools(fleet) or (spec.sandbox_workloads.enabled and spec.vgpu_manager.enabled)):
        raise FleetError(
            f"A driver's image depends on the system, so list yours in systems (airgap_systems): {EXAMPLE}."
        )
    for tags in [[one.tag] for one in systems] or [[]]:
        facts = Facts("", needs_nfd=spec.nfd.enabled is not False, vgpu_systems=tags)
        yield from ((one.name, one) for one in operands_anywhere(spec, dra, facts))
    for pool in driver_pools(fleet):
        is_precompiled = pool.spec.driver.use_precompiled
        if is_precompiled and (bare := [one for one in systems if not one.kernel]):
            raise FleetError(f"{pool.scope.owner} is precompiled, so {bare[0]} needs its kernel, as in {EXAMPLE}.")
        sets = [
            DriverDaemonSet("driver", Placement(pool.name, one.tag, one.kernel * is_precompiled)) for one in systems
        ]
        yield pool.operand, driver(pool.spec, Facts("", driver_sets=sets))
