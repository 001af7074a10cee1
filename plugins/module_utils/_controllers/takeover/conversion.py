"""This module makes the GPU Operator's custom resources ours, with a spec that means what theirs meant.

A file that comes with the takeover is then stored as an ordinary edit.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..._api.base import Section
from ..._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from ..._api.crd import cluster_policy_crd, gpu_cluster_crd, nvidia_driver_crd
from ..._api.gpu_cluster import GpuClusterSpec
from ..._api.nvidia_driver import NvidiaDriverSpec, pool_spec_from_policy
from ..._api.pins import POLICY_IMAGES, POOL_IMAGES, pin_images
from ..._common.data import Json, dig, leaves, merged
from ..._common.errors import SpecError
from ..._engine.conditions import ConditionError, Reason
from ..._engine.plan import Plan
from ..._fleet.fleet import Fleet
from ..._fleet.kept_settings import KeptSettings
from ..._fleet.ownership import FINALIZER
from ..._fleet.pools import Pool
from ..._k8s.kinds import Key
from ..._k8s.objects import Manifest
from ..._values.parse import SectionT, SpecInput, parse
from ..common.store import ResourceRequest, store_resource
from .auto_upgrade import with_auto_upgrade_restored
from .gpu_operator import GpuOperatorInstall
from .original_spec import DRIVER_SECTIONS, OriginalSpec
from .settings import FoundSettings, SettingsFinder


class Conversion:
    """`resources` holds the converted resources, and `plan` stores them."""

    def __init__(self) -> None:
        self.resources: dict[Key, Manifest] = {}
        self.plan = Plan()

    def convert(self, install: GpuOperatorInstall, fleet: Fleet, request: ResourceRequest) -> None:
        """Convert those of the fleet's resources that are not ours yet."""
        finder, policy = SettingsFinder(install, fleet), fleet.policy
        policy_crd = gpu_cluster_crd() if policy.gpu_cluster_spec else cluster_policy_crd()
        stored_spec = with_auto_upgrade_restored(policy)
        knows_nfd = request.spec is not None or bool(install.content) or bool(dig(stored_spec, "nfd", "enabled"))
        keeps_nfd = dig(request.spec, "nfd", "enabled") is not False
        adopts_nfd = knows_nfd and keeps_nfd and bool(install.unadopted_nfd_workloads(fleet.scope))

        found = finder.of_policy(stored_spec, adopts_nfd=adopts_nfd)
        policy_spec = policy.spec
        if not (policy.stored and FINALIZER in policy.stored.finalizers):
            policy_spec = self._convert_policy(policy, found, policy_crd, is_edited=request.spec is not None)
        elif adopts_nfd and not policy.spec.nfd.enabled:
            self._add_nfd(policy, found, policy_crd)

        in_file: Mapping[str, Json] = request.pools or {}
        for pool in fleet.pools:
            if pool.stored and FINALIZER not in pool.stored.finalizers and not pool.is_being_deleted:
                found_in_pool = finder.of_pool(pool, with_auto_upgrade_restored(pool), found)
                self._convert_pool(pool, found_in_pool, policy_spec, is_edited=pool.name in in_file)

    def _convert_policy(self, pool: Pool, found: FoundSettings, crd: Manifest, *, is_edited: bool) -> ClusterPolicySpec:
        if pool.gpu_cluster_spec:
            gpu_cluster = self._parse(GpuClusterSpec, pool, found.spec, is_edited=is_edited)
            self._store(pool, gpu_cluster, _kept_settings(found, gpu_cluster).annotation, crd)
            return gpu_cluster.as_policy()
        data, _ = pin_images(found.spec, {}, DEFAULT_DATA, POLICY_IMAGES)
        spec = self._parse(ClusterPolicySpec, pool, data, is_edited=is_edited)
        spelled_out = spec.dump()
        original = OriginalSpec.record(found.spec, {name: spelled_out[name] for name in DRIVER_SECTIONS}, spec)
        self._store(pool, spec, _kept_settings(found, spec).annotation | original.annotation, crd)
        self.plan.sticky_warnings += found.warnings
        return spec

    def _convert_pool(self, pool: Pool, found: FoundSettings, policy: ClusterPolicySpec, *, is_edited: bool) -> None:
        data, _ = pin_images(found.spec, {}, pool_spec_from_policy(DEFAULT_DATA), POOL_IMAGES)
        spec = self._parse(NvidiaDriverSpec, pool, data, is_edited=is_edited)
        original = OriginalSpec.record(found.spec, spec.dump(), spec.as_policy(policy))
        self._store(pool, spec, _kept_settings(found, spec).annotation | original.annotation, nvidia_driver_crd())

    def _add_nfd(self, pool: Pool, found: FoundSettings, crd: Manifest) -> None:
        """An earlier takeover had no file, and so left NFD alone."""
        model = type(pool.gpu_cluster_spec or pool.spec)
        spec = self._parse(model, pool, merged(pool.resource["spec"], {"nfd": found.spec["nfd"]}), is_edited=True)
        before = KeptSettings.of(pool.resource)
        of_nfd = tuple(path for path in _kept_settings(found, spec).paths if path[0] == "nfd")
        self._store(pool, spec, KeptSettings((*before.defaults, *of_nfd), before.chosen).annotation, crd)

    def _parse(self, model: type[SectionT], pool: Pool, data: Json, *, is_edited: bool) -> SectionT:
        """A mistake in the stored spec ends the takeover. Only an image that is too old may be replaced by a file."""
        source = SpecInput(f"The stored {pool.scope.owner}", data)
        try:
            spec, warnings = parse(model, source, strict=False, checks_images=not is_edited)
        except SpecError as error:
            raise ConditionError.because(Reason.INVALID_STORED_SPEC, "", str(error)) from error
        self.plan.sticky_warnings += warnings
        return spec

    def _store(self, pool: Pool, spec: Section, annotations: Mapping[str, str | None], crd: Manifest) -> None:
        resource = Manifest(pool.resource, spec=spec.dump()).with_metadata(annotations=annotations)
        self.resources[resource.key] = resource
        self.plan += store_resource(replace(pool, resource=resource), crd, type(spec), why="taken over")


def _kept_settings(found: FoundSettings, spec: Section) -> KeptSettings:
    """Return the settings in which the spec differs from our defaults."""
    our_defaults = type(spec).model_validate({}).dump()
    paths = [path for path, value in leaves(spec.dump()) if value != dig(our_defaults, *path)]
    return KeptSettings(
        defaults=tuple(path for path in paths if found.is_default(path)),
        chosen=tuple(path for path in paths if not found.is_default(path)),
    )
