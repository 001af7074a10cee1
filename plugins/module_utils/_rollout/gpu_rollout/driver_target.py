"""This module describes a pool's driver pods as the target of a rollout, and finds the last good driver."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.driver import UpgradePolicy
from ..._api.nvidia_driver import NvidiaDriverSpec
from ..._api.rollout import Action, DriverVersion, GpuRolloutSpec
from ..._common.data import Json, checksum, compact, walk_strings
from ..._engine.vault import copy_vault_marks, marked_values
from ..._fleet.compatibility import KeptDriver
from ..._fleet.facts import build_stored_driver, sample_driver_pod
from ..._fleet.fleet import Fleet
from ..._fleet.pools import Pool
from ..._fleet.spec_record import last_valid_spec
from ..._k8s.kinds import GPU_ROLLOUT
from ..._k8s.objects import Manifest
from ..._k8s.pod_spec import PodSpec
from ..._k8s.views import manifest
from ..._operands.base.placement import pod_placement
from ..._operands.driver.daemon_set import driver_daemon_sets_in
from ..._operands.driver.install import download_checksum, driver_settings_of, install_checksum, installs_same_driver
from ..._values.parse import parse_leniently
from ..node_state import NodeUpgradeState, count_with_peers
from .lifecycle import stored_rollout_for
from .rollout import Rollout

# These fields say where a driver runs and how it gets there. All others belong to the driver itself.
_PLACEMENT_FIELDS = (
    *("enabled", "useNvidiaDriverCRD", "default", "driverType", "upgradePolicy", "serviceAccount"),
    *("nodeSelector", "affinity", "nodeAffinity", "tolerations", "labels", "annotations"),
)
# A ClusterPolicy has these beside its driver section, and an NVIDIADriver has them among its own fields.
_SIDECARS = ("gds", "gdrcopy")


class DriverTarget:
    action: Action = "ContainerDriver"

    def __init__(self, fleet: Fleet, pool: Pool) -> None:
        self._fleet = fleet
        self._pool = pool
        self.pool_name = pool.name
        self.policy: UpgradePolicy = pool.spec.driver.upgrade_policy
        # A pool's driver may mount a ConfigMap that the policy defines.
        self._resources = list(dict.fromkeys([pool, fleet.policy]))
        self.generation = sum(resource.stored.generation for resource in self._resources if resource.stored)
        self.next_generation = self.generation + sum(resource.is_edited for resource in self._resources)
        self.is_edited = self.next_generation > self.generation
        self.is_valid = pool.is_manageable and not pool.spec_error

    @cached_property
    def driver(self) -> DriverVersion:
        return _describe(self._pool)

    @cached_property
    def download_checksum(self) -> str:
        return download_checksum(sample_driver_pod(self._pool))

    @cached_property
    def secrets(self) -> set[str]:
        return {value for pool in self._resources for value in marked_values(pool.resource)}

    def new_manifest(self, revision: int, spec: GpuRolloutSpec, history: Sequence[Rollout]) -> Manifest:
        policy, pool = self._fleet.policy, self._pool
        rollout = manifest(GPU_ROLLOUT, f"{pool.operand}-{revision}")
        rollout = rollout.with_metadata(ownerReferences=[policy.scope.owner.reference] if policy.stored else None)
        sources = [pool.resource, pool.stored or pool.resource, *(earlier.manifest for earlier in history)]
        settings = [driver.settings for driver in (spec.target, spec.last_good) if driver]
        return copy_vault_marks(rollout, settings, sources)

    def find_last_good(self, nodes: Sequence[NodeUpgradeState], history: Sequence[Rollout]) -> DriverVersion | None:
        """Return the driver that most of the outdated nodes run well.

        A pod does not tell all the settings that it was made from, so they are looked for in earlier specs.
        """
        rejected = {self.driver.checksum, *(rollout.spec.target.checksum for rollout in history if rollout.is_halted)}
        running = self._working_drivers(nodes)
        best, best_count = None, 0
        for settings in self._earlier_settings(history) if running else ():
            pool = with_driver(self._fleet, self._pool, settings)
            count = self._count_nodes_running(pool, nodes, running)
            if count > best_count and (candidate := _describe(pool)).checksum not in rejected:
                best, best_count = candidate, count
        if best:
            return best
        inherited = [rollout.spec.last_good for rollout in reversed(history) if not rollout.is_finished]
        candidates = filter(None, [*inherited, self._with_earlier_image(nodes)])
        return next((candidate for candidate in candidates if candidate.checksum not in rejected), None)

    def _working_drivers(self, nodes: Sequence[NodeUpgradeState]) -> list[tuple[PodSpec, int]]:
        """Return the specs of the outdated driver pods that are ready, each with its number of nodes."""
        # Thousands of pods share one spec, so they are counted by its id.
        counts: dict[int, tuple[PodSpec, int]] = {}
        for node in (node for node in nodes if node.needs_upgrade):
            for spec in (driver.spec for driver in self._fleet.driver_pods[node.name] if driver.pod.is_ready):
                _, count = counts.get(id(spec), (spec, 0))
                counts[id(spec)] = spec, count + count_with_peers([node])
        return list(counts.values())

    def _earlier_settings(self, history: Sequence[Rollout]) -> list[Json]:
        pool = self._pool
        model: type[NvidiaDriverSpec | ClusterPolicySpec] = (
            NvidiaDriverSpec if pool.nvidia_driver else ClusterPolicySpec
        )
        specs = [pool.stored.get("spec") if pool.stored else None, last_valid_spec(pool.scope)]
        settings = [_driver_settings(parse_leniently(model, spec)) for spec in specs if spec]
        for rollout in reversed(history):
            settings += [driver.settings for driver in (rollout.spec.target, rollout.spec.last_good) if driver]
        return list({checksum(entry): entry for entry in settings}.values())

    def _count_nodes_running(
        self, pool: Pool, nodes: Sequence[NodeUpgradeState], running: Sequence[tuple[PodSpec, int]]
    ) -> int:
        fleet = self._fleet.with_pools({pool.name: pool})
        built = driver_daemon_sets_in([build_stored_driver(fleet, pool, [node.manifest for node in nodes])])
        return sum(
            count
            for spec, count in running
            if (placement := pod_placement(spec)) in built and installs_same_driver(spec, built[placement].pod_spec)
        )

    def _with_earlier_image(self, nodes: Sequence[NodeUpgradeState]) -> DriverVersion | None:
        """Return today's settings with the image that most nodes had. An earlier release kept no more than that."""
        counts: Counter[tuple[tuple[str, Any], ...]] = Counter()
        for node in nodes:
            earlier = node.record.previous or (node.settings if node.are_drivers_ready else {})
            if earlier.get("pool") == self.pool_name:
                counts[tuple(earlier.items())] += count_with_peers([node])
        if not counts:
            return None
        image = {name: value for name, value in counts.most_common(1)[0][0] if name != "pool"}
        return _describe(with_driver(self._fleet, self._pool, self.driver.settings | image))


def driver_targets(fleet: Fleet) -> dict[str, DriverTarget]:
    return {name: DriverTarget(fleet, pool) for name, pool in fleet.pools_by_name.items() if not pool.is_being_deleted}


def fleet_to_deploy(
    fleet: Fleet, targets: Mapping[str, DriverTarget], stored: Sequence[Rollout], kept: Mapping[str, KeptDriver]
) -> Fleet:
    """A pool whose rollout is halted has its last good driver, for the nodes that join.

    `kept` has, by pool, the driver that its blocked nodes need its DaemonSets to have.
    """
    pools = {}
    for name, target in targets.items():
        pool, rollout = fleet.pools_by_name[name], stored_rollout_for(target, stored)
        if rollout and rollout.is_halted and rollout.spec.last_good:
            pool = pools[name] = with_driver(fleet, pool, rollout.spec.last_good.settings)
        if name in kept and not kept[name].is_installed_by(sample_driver_pod(pool)):
            pools[name] = _with_kept_driver(fleet, pool, kept[name])
    return fleet.with_pools(pools) if pools else fleet


def _with_kept_driver(fleet: Fleet, pool: Pool, kept: KeptDriver) -> Pool:
    """The spec's pull secrets stay too, since they may have replaced those that the node had."""
    settings = _driver_settings(pool.nvidia_driver or pool.spec) | driver_settings_of(sample_driver_pod(pool))
    secrets = dict.fromkeys([*pool.spec.driver.image_pull_secrets, *filter(None, kept.pull_secrets.split(","))])
    return with_driver(fleet, pool, settings | kept.settings | compact(imagePullSecrets=list(secrets)))


def with_driver(fleet: Fleet, pool: Pool, settings: Json) -> Pool:
    """Return the pool with another driver. Its resource stays as it is."""
    data = spec_with_driver(pool, (pool.nvidia_driver or pool.spec).dump(), settings)
    if not pool.nvidia_driver:
        return replace(pool, spec=parse_leniently(ClusterPolicySpec, data))
    nvidia_driver = parse_leniently(NvidiaDriverSpec, data)
    return replace(pool, spec=nvidia_driver.as_policy(fleet.policy.spec), nvidia_driver=nvidia_driver)


def spec_with_driver(pool: Pool, spec: Json, settings: Json) -> Json:
    """Return a spec of the pool's resource, with all of the driver's own fields replaced."""
    section = spec if pool.nvidia_driver else spec.get("driver", {})
    driver = {name: value for name, value in section.items() if name in _PLACEMENT_FIELDS} | settings
    if pool.nvidia_driver:
        return driver
    sidecars = {name: driver.pop(name, {}) for name in _SIDECARS}
    config_maps = spec.get("configMaps", {}) | driver.pop("configMaps", {})
    return {**spec, **sidecars, **compact(configMaps=config_maps), "driver": driver}


def _driver_settings(spec: ClusterPolicySpec | NvidiaDriverSpec) -> Json:
    if isinstance(spec, NvidiaDriverSpec):
        fields = spec.dump()
    else:
        fields = {**spec.driver.dump(), **{name: getattr(spec, name).dump() for name in _SIDECARS}}
        # The files that the driver mounts belong to it, where the same spec defines them.
        named = set(walk_strings(fields))
        fields |= compact(configMaps={name: data for name, data in spec.config_maps.items() if name in named})
    return {name: value for name, value in fields.items() if name not in _PLACEMENT_FIELDS}


def _describe(pool: Pool) -> DriverVersion:
    return DriverVersion.model_construct(
        checksum=install_checksum(sample_driver_pod(pool)),
        version=pool.spec.driver.version or pool.spec.driver.image.rpartition("/")[2].partition(":")[2],
        settings=_driver_settings(pool.nvidia_driver or pool.spec),
    )
