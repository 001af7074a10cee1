"""This module reads the custom resources that give nodes a driver, each as a Pool.

They are the policy, which is the ClusterPolicy or the GPUCluster that is in force, and the NVIDIADrivers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Generic, NamedTuple

from .._api.cluster_policy import DEFAULT_DATA, ClusterPolicySpec
from .._api.component import is_full_reference
from .._api.gpu_cluster import GpuClusterSpec
from .._api.nvidia_driver import DEFAULT_POOL, IMMUTABLE_FIELDS, NvidiaDriverSpec, PoolName, pool_spec_from_policy
from .._api.pins import POLICY_IMAGES, POOL_IMAGES, pin_images
from .._api.problems import ProblemReason, SpecValidationError
from .._api.warnings import policy_warnings, pool_warnings
from .._common.data import Json, Path, dig, leaves, merged, only_paths, without_paths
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
from .kept_settings import KeptSettings
from .openshift import operand_kinds
from .ownership import FINALIZER, RELEASED_ANNOTATION, mark_as_managed, recorded_namespace, resolve_namespace
from .scope import Scope, gpu_cluster_scope
from .spec_record import last_valid_spec

DEFAULT_POLICY_NAME = "cluster-policy"


@dataclass(frozen=True, eq=False)
class Pool:
    """A pool is one custom resource that can give nodes a driver: the policy or an NVIDIADriver.

    Both are read into a ClusterPolicySpec, so the same code builds and upgrades every driver. A pool describes the
    resource as this run wants it, which differs from what is stored if the task gave a new spec.
    """

    # This is the NVIDIADriver's name, or POLICY_POOL for the policy.
    name: str
    scope: Scope
    # This is the resource as the API server has it, or None if it does not exist yet.
    stored: Manifest | None
    # This is the resource as it should be stored, with the new spec and our finalizer.
    resource: Manifest
    # For an NVIDIADriver, this is the policy's spec with the NVIDIADriver's settings laid over it.
    spec: ClusterPolicySpec
    # This is an NVIDIADriver's own spec. It is None for the policy.
    nvidia_driver: NvidiaDriverSpec | None
    warnings: Sequence[str]
    # This says why the stored resource cannot be acted on. The pool's nodes then stay as they are.
    problem: Condition | None
    # The resource is terminating, is about to be deleted by this run, or is a placeholder for a missing policy.
    is_being_deleted: bool
    # This is a GPUCluster's own spec. `spec` then holds the settings that it shares with a ClusterPolicy.
    gpu_cluster_spec: GpuClusterSpec | None = None
    # This says why the last valid spec is used instead of the stored one. Unlike `problem`, it blocks no new node.
    fallback_reason: Condition | None = None

    @property
    def spec_error(self) -> Condition | None:
        """Return what is wrong with the stored resource, whether or not an earlier spec replaces it."""
        return self.problem or self.fallback_reason

    @property
    def operand(self) -> str:
        """Return the value of the operand label on the objects of the pool's driver."""
        return pool_operand_name(self.name) if self.nvidia_driver else DRIVER

    @property
    def is_manageable(self) -> bool:
        return not (self.is_being_deleted or self.problem)

    @property
    def is_edited(self) -> bool:
        """Return whether this run creates the resource or changes its spec."""
        return self.stored is None or self.stored.get("spec") != self.resource.get("spec")


@dataclass(frozen=True)
class SpecEdit:
    """An edit says how a task changes a resource's spec. The empty one leaves the stored spec."""

    # This replaces the stored spec, except for the settings that a takeover has kept.
    spec: Json | None = None
    # This is merged into `spec`, or else into the stored spec.
    overlay: Json | None = None
    # This gives up what a takeover has kept. Without `spec`, the settings that the user had chosen stay.
    reset_defaults: bool = False


NO_EDIT = SpecEdit()


class _ParsedSpec(NamedTuple, Generic[SectionT]):
    spec: SectionT
    # This is the JSON to store as the resource's spec.
    data: Json
    warnings: list[str]
    problem: Condition | None = None
    fallback_reason: Condition | None = None


def policies_by_age(snapshot: Snapshot) -> list[Manifest]:
    """Return all ClusterPolicies and GPUClusters, oldest first.

    Timestamps have whole seconds. Of two policies from the same second, the one that we already manage comes first.
    """
    snapshot.prefetch(POLICIES)
    policies = [policy for query in POLICIES for policy in snapshot.list(query)]
    return sorted(policies, key=lambda policy: (policy.created_at, FINALIZER not in policy.finalizers, policy.name))


def stored_policy(snapshot: Snapshot, now: datetime, namespace: str = "") -> Pool:
    """Return the policy in force. If there is none, return one with the defaults that counts as being deleted."""
    if policies := policies_by_age(snapshot):
        return read_policy(snapshot, now, policies[0], namespace, NO_EDIT, strict=False)
    placeholder = read_policy(
        snapshot, now, manifest(CLUSTER_POLICY, DEFAULT_POLICY_NAME), namespace, NO_EDIT, strict=False
    )
    return replace(placeholder, is_being_deleted=True)


def read_policy(
    snapshot: Snapshot, now: datetime, resource: Manifest, namespace: str, edit: SpecEdit, *, strict: bool
) -> Pool:
    """Read a ClusterPolicy or a GPUCluster, which need not be stored yet, as it is after the edit."""
    stored = resource if resource.is_stored else None
    resource, new_spec = _apply_edit(resource, edit)
    scope = Scope(snapshot, Owner.of(resource), resolve_namespace(stored, namespace), now, operand_kinds(snapshot))
    parsed: _ParsedSpec[GpuClusterSpec] | _ParsedSpec[ClusterPolicySpec]
    if resource.kind == GPU_CLUSTER:
        parsed = _parse_spec(
            GpuClusterSpec, scope, resource, new_spec, previous={}, defaults={}, images=(), strict=strict
        )
        scope = gpu_cluster_scope(scope)
    else:
        parsed = _parse_spec(
            ClusterPolicySpec,
            scope,
            resource,
            new_spec,
            previous=_spec_of(resource),
            defaults=DEFAULT_DATA,
            images=POLICY_IMAGES,
            strict=strict,
        )
    if isinstance(parsed.spec, GpuClusterSpec):
        spec, gpu_cluster_spec = parsed.spec.as_policy(), parsed.spec
    else:
        spec, gpu_cluster_spec = parsed.spec, None
    return Pool(
        name=POLICY_POOL,
        scope=scope,
        stored=stored,
        resource=mark_as_managed(Manifest(resource, spec=parsed.data), scope.namespace),
        spec=spec,
        nvidia_driver=None,
        warnings=[*parsed.warnings, *policy_warnings(spec, KeptSettings.of(resource).defaults)],
        problem=parsed.problem,
        is_being_deleted=resource.is_terminating,
        gpu_cluster_spec=gpu_cluster_spec,
        fallback_reason=parsed.fallback_reason,
    )


def read_pools(policy: Pool, edits: Mapping[str, SpecEdit | None], *, strict: bool = False) -> list[Pool]:
    """Return the NVIDIADrivers as they are after `edits`, which maps a name to its edit, or to None for a delete."""
    stored = {resource.name: resource for resource in policy.scope.snapshot.list(POOLS)}
    deleted_names = {name for name, edit in edits.items() if edit is None}
    pools = []
    for name in sorted(stored.keys() | (edits.keys() - deleted_names)):
        pool = _read_pool(policy, name, stored.get(name), edits.get(name) or NO_EDIT, strict=strict)
        pools.append(replace(pool, is_being_deleted=True) if name in deleted_names else pool)
    return pools


def _apply_edit(resource: Manifest, edit: SpecEdit) -> tuple[Manifest, Json | None]:
    """Return the resource without the kept settings that the edit ends, and its new spec if it gets one."""
    kept, new_spec = KeptSettings.of(resource), edit.spec
    if edit.reset_defaults and kept.paths:
        remaining = KeptSettings(chosen=kept.chosen) if new_spec is None else KeptSettings()
        # The stored spec loses them too, since a driver's image would otherwise be pinned from there.
        resource = Manifest(resource, spec=without_paths(_spec_of(resource), {*kept.paths} - {*remaining.paths}))
        kept, new_spec = remaining, _spec_of(resource) if new_spec is None else new_spec
    elif new_spec is not None:
        kept = kept.left_open_by(new_spec, _spec_of(resource))
        new_spec = kept.added_to(new_spec, _spec_of(resource))
    if edit.overlay:
        new_spec = merged(_spec_of(resource) if new_spec is None else new_spec, edit.overlay)
    return resource.with_metadata(annotations=kept.annotation), new_spec


def _new_pool(policy: Pool, name: str) -> Manifest:
    """The chart's pool replaces the ClusterPolicy's driver, so it inherits the settings that are kept for that."""
    resource = manifest(NVIDIA_DRIVER, name)
    if name != DEFAULT_POOL:
        return resource
    kept, policy_spec = KeptSettings.of(policy.resource), policy.resource["spec"]
    defaults, chosen = (pool_spec_from_policy(only_paths(policy_spec, paths)) for paths in (kept.defaults, kept.chosen))
    inherited = KeptSettings(tuple(dict(leaves(defaults))), tuple(dict(leaves(chosen))))
    return Manifest(resource, spec=merged(defaults, chosen)).with_metadata(annotations=inherited.annotation)


def _read_pool(policy: Pool, name: str, stored: Manifest | None, edit: SpecEdit, *, strict: bool) -> Pool:
    resource, new_spec = _apply_edit(stored or _new_pool(policy, name), edit)
    snapshot = policy.scope.snapshot
    namespace = _pool_namespace(resource, policy)
    scope = Scope(snapshot, Owner.of(resource), namespace, policy.scope.now, operand_kinds(snapshot))
    parsed = _parse_spec(
        NvidiaDriverSpec,
        scope,
        resource,
        new_spec,
        # A new pool that names no version gets the policy's, so that moving to pools upgrades nothing by itself.
        previous=_spec_of(resource) if stored else pool_spec_from_policy(policy.resource["spec"]),
        defaults=pool_spec_from_policy(DEFAULT_DATA),
        images=POOL_IMAGES,
        strict=strict,
    )
    if stored and new_spec is not None:
        _refuse_invalid_update(stored, parsed.data)
    problem = _name_problem(scope.owner) or parsed.problem
    if RELEASED_ANNOTATION in resource.annotations and edit.spec is None:
        message = "it has been released, so its nodes stay as they are."
        remediation = "Store its spec to run it again."
        problem = Condition.failed(Reason.MANAGED_BY_GPU_OPERATOR, scope.owner, message, remediation)
    warnings = _nvidia_driver_warnings(policy, parsed, new_spec, is_new=not stored)
    return Pool(
        name=name,
        scope=scope,
        stored=stored,
        resource=mark_as_managed(Manifest(resource, spec=parsed.data), scope.namespace),
        spec=parsed.spec.as_policy(policy.spec),
        nvidia_driver=parsed.spec,
        warnings=[f"{scope.owner}: {warning}" for warning in warnings],
        problem=problem,
        is_being_deleted=resource.is_terminating,
        fallback_reason=parsed.fallback_reason,
    )


def _name_problem(owner: Owner) -> Condition | None:
    try:
        validate_options(name=(owner.name, PoolName))
    except SpecValidationError as error:
        return Condition.failed(Reason.INVALID_STORED_SPEC, owner, f"its name: {error.details[0].message}")
    return None


def _nvidia_driver_warnings(
    policy: Pool, parsed: _ParsedSpec[NvidiaDriverSpec], new_spec: Json | None, *, is_new: bool
) -> list[str]:
    warnings = [] if is_new else list(parsed.warnings)
    warnings += pool_warnings(parsed.spec)
    names_version = dig(new_spec, "version") or is_full_reference(dig(new_spec, "image"))
    if is_new and not names_version and not parsed.spec.default:
        source = "the default" if policy.gpu_cluster_spec else "the ClusterPolicy's"
        warnings.append(f"version is not set, so it is {source} {parsed.spec.version}.")
    omits_auto_upgrade = new_spec is not None and dig(new_spec, "upgradePolicy", "autoUpgrade") is None
    if omits_auto_upgrade and not policy.spec.driver.upgrade_policy.auto_upgrade:
        warnings.append(
            f"upgradePolicy.autoUpgrade is not set, so it is on. The {policy.scope.owner.kind}'s false does not "
            "reach pools."
        )
    return warnings


def _pool_namespace(resource: Manifest, policy: Pool) -> str:
    """Return the namespace of an NVIDIADriver's objects, which is normally the policy's.

    A pool that has outlived a GPUCluster stays where it runs, since a move would restart its drivers.
    """
    recorded = recorded_namespace(resource)
    if recorded in ("", policy.scope.namespace):
        return policy.scope.namespace
    if policy.is_being_deleted or resource.is_terminating:
        return recorded
    daemon_sets = policy.scope.snapshot.daemon_sets(Query(DAEMON_SET, recorded))
    still_runs_there = any(map(Owner.of(resource).controls, daemon_sets))
    return recorded if still_runs_there else policy.scope.namespace


def _refuse_invalid_update(stored: Manifest, spec: Json) -> None:
    """Raise RefusedError if the NVIDIADriver is being deleted, or the spec changes an immutable field."""
    owner = Owner.of(stored)
    if stored.is_terminating:
        raise RefusedError.because(
            Reason.TERMINATING,
            owner,
            "it is being deleted, which cannot be undone.",
            "Finish that with state: absent, or store the spec under another name.",
        )
    for field, default in IMMUTABLE_FIELDS.items():
        before, after = _spec_of(stored).get(field, default), spec.get(field, default)
        if before != after:
            raise RefusedError.because(
                Reason.IMMUTABLE_FIELD,
                owner,
                f"{field} cannot change from {str(before).lower()} to {str(after).lower()}.",
                "Make a new NVIDIADriver with that setting, and move the nodes to it by their labels.",
            )


def _spec_of(resource: Manifest) -> Json:
    return resource.get("spec") or {}


def _fallback_spec(scope: Scope, resource: Manifest, data: Json, error: SpecValidationError) -> Json | None:
    """Release 0.1.0 accepted any image and kept no last valid spec, so such a spec is its own fallback."""
    only_old_images = all(problem.reason == ProblemReason.IMAGE_TOO_OLD for problem in error.details)
    return last_valid_spec(scope) or (data if only_old_images and FINALIZER in resource.finalizers else None)


def _parse_spec(
    model: type[SectionT],
    scope: Scope,
    resource: Manifest,
    new_spec: Json | None,
    *,
    previous: Json,
    defaults: Json,
    images: Sequence[Path],
    strict: bool,
) -> _ParsedSpec[SectionT]:
    """Parse `new_spec`, or else the stored spec. An image that it leaves out is taken from `previous` or `defaults`.

    An invalid new spec raises SpecError. An invalid stored spec is reported in the result.
    """
    stored_spec = _spec_of(resource)
    data, image_warnings = pin_images(stored_spec if new_spec is None else new_spec, previous, defaults, images)
    title = f"The stored {scope.owner}" if new_spec is None else str(scope.owner)
    try:
        spec, unknown_field_warnings = parse(model, SpecInput(title, data), strict=strict)
    except SpecValidationError as error:
        if new_spec is not None:
            raise
        fallback_spec = None if resource.is_terminating else _fallback_spec(scope, resource, data, error)
        if fallback_spec is None:
            problem = Condition.failed(Reason.INVALID_STORED_SPEC, "", str(error))
            return _ParsedSpec(parse_leniently(model, data), stored_spec, [], problem)
        message = f"{title} is not valid, so its last valid spec stays in force."
        remediation = "Correct this: " + "\n".join(error.listed_problems)
        fallback_reason = Condition.failed(Reason.INVALID_STORED_SPEC, "", message, remediation)
        return _ParsedSpec(parse_leniently(model, fallback_spec), stored_spec, [], fallback_reason=fallback_reason)
    if new_spec is None and resource.is_stored:
        # A spec that someone else stored keeps its form.
        return _ParsedSpec(spec, data, truncate_lines(unknown_field_warnings) + image_warnings)
    # A spec that we store shows every setting, as Helm's does.
    return _ParsedSpec(spec, spec.dump(), image_warnings)
