"""The resources that say which driver nodes get: the policy and the NVIDIADrivers, each read as a pool.

The policy is the ClusterPolicy or the GPUCluster that is in force.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Generic, NamedTuple

from .._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .._api.component import is_full_reference
from .._api.gpu_cluster import GpuClusterSpec
from .._api.nvidia_driver import IMMUTABLE_FIELDS, NvidiaDriverSpec, PoolName, pool_spec_from_policy
from .._api.pins import POLICY_IMAGES, POOL_IMAGES, pin_images
from .._api.problems import SpecValidationError
from .._api.warnings import policy_warnings, pool_warnings
from .._common.data import Json, Path, dig
from .._common.errors import SpecError
from .._common.text import truncate_lines
from .._engine.conditions import Condition, Reason, RefusedError
from .._k8s.kinds import CLUSTER_POLICY, DAEMON_SET, GPU_CLUSTER, NVIDIA_DRIVER
from .._k8s.objects import Manifest, Owner
from .._k8s.snapshot import POLICIES, POOLS, Query, Snapshot
from .._k8s.views import manifest
from .._operands.base.placement import POLICY_POOL
from .._operands.driver.daemon_set import DRIVER
from .._operands.driver.pools import pool_operand_name
from .._values.parse import SectionT, SpecInput, parse, parse_leniently, validate_options
from .openshift import operand_kinds
from .resources import FINALIZER, RELEASED_ANNOTATION, mark_as_managed, namespace_for, recorded_namespace
from .scope import Scope, gpu_cluster_scope
from .spec_record import last_valid_spec

DEFAULT_NAME = "cluster-policy"


@dataclass(frozen=True, eq=False)
class Pool:
    name: str
    scope: Scope
    stored: Manifest | None
    # The resource as it is to be stored.
    resource: Manifest
    # For an NVIDIADriver, its `own` spec laid over the policy's.
    spec: ClusterPolicySpec
    nvidia_driver: NvidiaDriverSpec | None
    warnings: Sequence[str]
    # What is wrong with the stored spec. The pool's nodes then stay as they are.
    problem: Condition | None
    # Deleted, or about to be.
    is_being_deleted: bool
    # A GPUCluster's own spec. `spec` then holds what it shares with a ClusterPolicy.
    dra: GpuClusterSpec | None = None
    # Why the last valid spec is served in place of the stored one. Unlike a `problem`, this holds up no new node.
    fallback_reason: Condition | None = None

    @property
    def spec_error(self) -> Condition | None:
        return self.problem or self.fallback_reason

    @property
    def operand(self) -> str:
        return pool_operand_name(self.name) if self.nvidia_driver else DRIVER

    @property
    def is_manageable(self) -> bool:
        return not (self.is_being_deleted or self.problem)

    @property
    def is_edited(self) -> bool:
        return self.stored is None or self.stored.get("spec") != self.resource.get("spec")


def policies_by_age(snapshot: Snapshot) -> list[Manifest]:
    """A timestamp has whole seconds, so of two that are as old, the one that we run already stays first."""
    snapshot.prefetch(POLICIES)
    return sorted(
        (one for query in POLICIES for one in snapshot.list(query)),
        key=lambda one: (one["metadata"]["creationTimestamp"], FINALIZER not in one.finalizers, one.name),
    )


def read_policy(
    snapshot: Snapshot, now: datetime, resource: Manifest, namespace: str, given: Json | None, *, strict: bool
) -> Pool:
    """`given` replaces the stored spec. A `resource` without a UID is not stored."""
    stored = resource if "uid" in resource["metadata"] else None
    scope = Scope(snapshot, Owner.of(resource), namespace_for(stored, namespace), now, operand_kinds(snapshot))
    if resource.kind == GPU_CLUSTER:
        dra, data, said, problem, fallback_reason = _read(GpuClusterSpec, scope, resource, given, {}, {}, (), strict)
        scope, spec = gpu_cluster_scope(scope), dra.as_policy()
    else:
        kept, dra = resource.get("spec") or {}, None
        reading = _read(ClusterPolicySpec, scope, resource, given, kept, DEFAULT_DATA, POLICY_IMAGES, strict)
        spec, data, said, problem, fallback_reason = reading
    wanted = mark_as_managed(Manifest(resource, spec=data), scope.namespace)
    said += policy_warnings(spec)
    return Pool(
        POLICY_POOL, scope, stored, wanted, spec, None, said, problem, resource.is_terminating, dra, fallback_reason
    )


def stored_policy(snapshot: Snapshot, now: datetime, namespace: str = "") -> Pool:
    """The one in force. Where there is none, one with the defaults that is leaving."""
    oldest = next(iter(policies_by_age(snapshot)), None)
    policy = read_policy(snapshot, now, oldest or manifest(CLUSTER_POLICY, DEFAULT_NAME), namespace, None, strict=False)
    return policy if oldest else replace(policy, is_being_deleted=True)


def read_pools(policy: Pool, given: Mapping[str, Json | None], *, strict: bool = False) -> list[Pool]:
    """The stored NVIDIADrivers, after what is `given`: a new spec, or None for one that is to go."""
    stored = {resource.name: resource for resource in policy.scope.snapshot.list(POOLS)}
    names = {*stored, *(name for name, spec in given.items() if spec is not None)}
    pools = (_read_pool(policy, name, stored.get(name), given.get(name), strict) for name in sorted(names))
    return [replace(pool, is_being_deleted=True) if given.get(pool.name, {}) is None else pool for pool in pools]


def _read_pool(policy: Pool, name: str, stored: Manifest | None, given: Json | None, strict: bool) -> Pool:
    resource = stored or manifest(NVIDIA_DRIVER, name)
    snapshot = policy.scope.snapshot
    scope = Scope(snapshot, Owner.of(resource), _home_of(resource, policy), policy.scope.now, operand_kinds(snapshot))
    # A new pool that names no version gets the policy's, so that moving to pools upgrades nothing by itself.
    kept = (stored.get("spec") or {}) if stored else pool_spec_from_policy(policy.resource["spec"])
    read = _read(
        NvidiaDriverSpec, scope, resource, given, kept, pool_spec_from_policy(DEFAULT_DATA), POOL_IMAGES, strict
    )
    if stored and given is not None:
        _refuse_the_impossible(stored, read.data)
    problem = read.problem
    try:
        validate_options(name=(name, PoolName))
    except SpecValidationError as error:
        problem = Condition.failed(Reason.INVALID_STORED_SPEC, scope.owner, f"its name: {error.details[0].message}")
    if RELEASED_ANNOTATION in resource.annotations and given is None:
        message = f"{scope.owner} has been released, so its nodes stay as they are."
        problem = Condition.failed(
            Reason.MANAGED_BY_GPU_OPERATOR, scope.owner, message, "Store its spec to run it again."
        )
    wanted = mark_as_managed(Manifest(resource, spec=read.data), scope.namespace)
    found = [*(read.notices if stored else []), *pool_warnings(read.spec)]
    if not stored and not (dig(given, "version") or is_full_reference(dig(given, "image"))):
        whose = "the default" if policy.dra else "the ClusterPolicy's"
        found += [f"version is not set, so it is {whose} {read.spec.version}."] * (not read.spec.default)
    is_manual = not policy.spec.driver.upgrade_policy.auto_upgrade
    if is_manual and given is not None and dig(given, "upgradePolicy", "autoUpgrade") is None:
        found.append(
            f"upgradePolicy.autoUpgrade is not set, so it is on. The {policy.scope.owner.kind}'s false does not "
            "reach pools."
        )
    said = [f"{scope.owner}: {notice}" for notice in found]
    spec = read.spec.as_policy(policy.spec)
    return Pool(
        name,
        scope,
        stored,
        wanted,
        spec,
        read.spec,
        said,
        problem,
        resource.is_terminating,
        fallback_reason=read.fallback_reason,
    )


def _home_of(pool: Manifest, policy: Pool) -> str:
    """A pool that has outlived a GPUCluster stays where it runs, since a move would restart its drivers."""
    last, usual = recorded_namespace(pool), policy.scope.namespace
    if last in ("", usual):
        return usual
    if policy.is_being_deleted or pool.is_terminating:
        return last
    return (
        last if any(map(Owner.of(pool).controls, policy.scope.snapshot.daemon_sets(Query(DAEMON_SET, last)))) else usual
    )


def _refuse_the_impossible(stored: Manifest, spec: Json) -> None:
    owner = Owner.of(stored)
    if stored.is_terminating:
        raise RefusedError.because(
            Reason.TERMINATING,
            owner,
            f"{owner} is being deleted, which cannot be undone.",
            "Finish that with state: absent, or store the spec under another name.",
        )
    for field, unset in IMMUTABLE_FIELDS.items():
        before, after = (stored.get("spec") or {}).get(field, unset), spec.get(field, unset)
        if before != after:
            raise RefusedError.because(
                Reason.IMMUTABLE_FIELD,
                owner,
                f"{field} cannot change from {str(before).lower()} to {str(after).lower()}.",
                "Make a new NVIDIADriver with that setting, and move the nodes to it by their labels.",
            )


class _Reading(NamedTuple, Generic[SectionT]):
    spec: SectionT
    data: Json
    notices: list[str]
    problem: Condition | None = None
    fallback_reason: Condition | None = None


def _read(
    section: type[SectionT],
    scope: Scope,
    resource: Manifest,
    given: Json | None,
    kept: Json,
    defaults: Json,
    images: Sequence[Path],
    strict: bool,
) -> _Reading[SectionT]:
    stored = resource.get("spec") or {}
    data, warnings = pin_images(stored if given is None else given, kept, defaults, images)
    title = f"The stored {Owner.of(resource)}" if given is None else str(Owner.of(resource))
    try:
        spec, unknown = parse(section, SpecInput(title, data), strict=strict)
    except SpecError as error:
        if given is not None:
            raise
        if not resource.is_terminating and (earlier := last_valid_spec(scope)) is not None:
            found = "\n".join(error.shown)
            message = f"{title} is not valid, so its last valid spec stays in force."
            fallback_reason = Condition.failed(Reason.INVALID_STORED_SPEC, "", message, f"Correct this: {found}")
            return _Reading(parse_leniently(section, earlier), stored, [], fallback_reason=fallback_reason)
        return _Reading(
            parse_leniently(section, data), stored, [], Condition.failed(Reason.INVALID_STORED_SPEC, "", str(error))
        )
    if given is None and "uid" in resource["metadata"]:
        # A resource that someone else wrote keeps its form; one of ours shows every setting, as Helm's does.
        return _Reading(spec, data, truncate_lines(unknown) + warnings)
    return _Reading(spec, spec.dump(), warnings)
