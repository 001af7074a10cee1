"""This module holds the tasks of cluster_policy, gpu_cluster and nvidia_driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from ..._api.base import Section
from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.gpu_cluster import GPU_CLUSTER_NAME, GpuClusterSpec
from ..._api.nvidia_driver import NvidiaDriverSpec, PoolName
from ..._api.scalars import Count, DnsLabel, IntOrPercent, Name
from ..._api.warnings import gpu_cluster_warnings
from ..._common.context import TaskContext
from ..._common.data import Json, checksum, dig
from ..._common.errors import FleetError, SpecError
from ..._common.text import truncate_lines
from ..._engine.cache_guard import with_cache_guard
from ..._engine.conditions import ConditionError, Reason
from ..._engine.options import WaitingOptions
from ..._engine.plan import Failures, Plan, Planner
from ..._engine.reconcile import OperatorContext, reconcile
from ..._engine.result import ReconcileResult, pending_upgrade_lines
from ..._engine.vault import values_of, without_public_values
from ..._fleet.down_nodes import UnreadyAllowance
from ..._fleet.pools import policies_by_age
from ..._health.failed_nodes import diagnose_failed_nodes
from ..._k8s.connection import connect
from ..._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER, GPU_ROLLOUT, NVIDIA_DRIVER, Key, Kind
from ..._k8s.live_snapshot import LiveSnapshot
from ..._k8s.snapshot import POLICIES, POOLS, Query, Snapshot
from ..._rollout.gpu_rollout.request import NO_REQUEST, RolloutRequest
from ..._values.parse import SpecInput, parse, validate_options
from ..._values.sources import declared_kind, input_from_params, read_pool, read_source
from ..common.store import ResourceRequest
from .kinds import POLICY_KINDS
from .planner import plan_policy

ResourcePlanner = Callable[[ResourceRequest, Snapshot, datetime, Failures], Plan]


@dataclass(frozen=True, kw_only=True)
class ResourceOptions(WaitingOptions):
    state: Literal["present", "absent", "reconciled", "released"]
    name: str = ""
    namespace: str = ""
    # This is the content of `spec` or of `src`.
    given: SpecInput | None = None
    is_from_file: bool
    takeover: bool
    reset_defaults: bool
    strict: bool
    force: bool
    additional_namespaces: list[str] | None = None
    # The operands role hands these checksums from one task to the next. Other modules have None.
    stored_specs: dict[str, str] | None = None
    rollout: RolloutRequest = NO_REQUEST
    max_unready: int | str = 0
    # The operands role hands this on too, so that a later task knows which nodes were down before the first.
    unready_baseline: Json | None = None

    @classmethod
    def from_params(
        cls, params: Mapping[str, Any], read: Callable[[str | bytes, str], SpecInput] = read_source
    ) -> ResourceOptions:
        stored_specs = (params["stored_specs"] or {}) if "stored_specs" in params else None
        rollout = NO_REQUEST
        if params["rollout"] is not None:
            rollout = RolloutRequest.from_params(params["rollout"], is_manual=True).sent_with_spec()
        return cls._build(
            params,
            given=input_from_params(params, read),
            is_from_file=bool(params["src"]),
            stored_specs=stored_specs,
            rollout=rollout,
            max_unready=validate_options(max_unready=(params["max_unready"], IntOrPercent))["max_unready"] or 0,
        )


@dataclass(kw_only=True)
class ResourceResult(ReconcileResult):
    stored_specs: dict[str, str] | None = None
    unready_baseline: Json | None = None
    # These lines of the summary tell of the upgrade that a later task of the operands role carries out.
    pending_upgrade: list[str] | None = None


def run_cluster_policy(params: Mapping[str, Any], context: TaskContext) -> ResourceResult:
    return _run_policy(CLUSTER_POLICY, ResourceOptions.from_params(params), context)


def run_gpu_cluster(params: Mapping[str, Any], context: TaskContext) -> ResourceResult:
    return _run_policy(GPU_CLUSTER, ResourceOptions.from_params(params), context)


def run_operands(params: Mapping[str, Any], context: TaskContext) -> ResourceResult:
    """Act as cluster_policy or as gpu_cluster, for the operands role."""
    options = ResourceOptions.from_params(params)
    return _run_policy(_choose_kind(options, context), options, context)


def run_nvidia_driver(params: Mapping[str, Any], context: TaskContext) -> ResourceResult:
    # Ansible compiles what a task imports for each run, and the other tasks do not need this planner.
    from .nvidia_driver import plan_pools

    options = ResourceOptions.from_params(params, lambda path, label: read_pool(path, label, params["name"] or ""))
    request, warnings = _build_request(options, context, NvidiaDriverSpec, PoolName)
    if not request.name and request.state != "reconciled":
        raise FleetError("name is required, unless src holds it or state is reconciled. Nothing was changed.")
    planner = StoreOncePlanner(plan_pools, replace(request, takeover=False), Key(NVIDIA_DRIVER, "", request.name))
    if not options.takeover:
        return _run(planner, warnings, options, context)

    # The GPU Operator cannot be stopped for one pool, so everything is first taken over as it is stored.
    as_stored = replace(
        options, name="", given=None, is_from_file=False, state="reconciled", reset_defaults=False, wait=False
    )
    takeover = _run_policy(_choose_kind(as_stored, context), as_stored, context)
    if takeover.has_failed or (context.check_mode and takeover.changed):
        return takeover
    result = _run(planner, warnings, options, context)
    if not takeover.changed:
        return result
    return replace(
        result,
        changed=True,
        changes=takeover.changes + result.changes,
        summary=takeover.summary + result.summary,
        warnings=takeover.warnings + result.warnings,
        diff=(takeover.diff or []) + (result.diff or []) or None,
    )


def _choose_kind(options: ResourceOptions, context: TaskContext) -> Kind:
    """Return the kind that the input says it is, or else the kind that is stored."""
    if options.given and (kind := declared_kind(options.given)):
        return kind
    with connect(options.connection, context) as client:
        if policies := policies_by_age(LiveSnapshot(client)):
            return policies[0].kind
    # Only a GPUCluster's uninstall can have left something for a later one.
    return GPU_CLUSTER if options.state == "absent" and options.name in ("", GPU_CLUSTER_NAME) else CLUSTER_POLICY


def _run_policy(kind: Kind, options: ResourceOptions, context: TaskContext) -> ResourceResult:
    given = options.given
    if given and given.kind not in (None, kind):
        raise FleetError(
            f"{given.source} describes a {given.kind.name}, which is for {POLICY_KINDS[given.kind].module}. "
            "Nothing was changed. In the chart's values, gpuCluster.deployCR chooses."
        )
    section = GpuClusterSpec if kind == GPU_CLUSTER else ClusterPolicySpec
    request, warnings = _build_request(options, context, section, Name)
    request = replace(request, kind=kind, file_namespace=given.namespace if given else "")
    if given and options.is_from_file and request.spec is not None:
        warnings += _check_rest_of_file(given, strict=options.strict)
        request = replace(request, pools={pool.name: pool.data for pool in given.pools})
        request = replace(request, has_chart_pool=any(pool.kind is None for pool in given.pools))
    if kind == GPU_CLUSTER:
        request = _with_gpu_cluster_options(request, options.additional_namespaces, warnings)
    planner = StoreOncePlanner(plan_policy, request, Key(kind, "", request.name or POLICY_KINDS[kind].default_name))
    result = _run(planner, warnings, options, context)
    if request.state == "present" and request.spec is None:
        result.summary.insert(0, "no spec or file was given, so the stored spec is used, or else the defaults")
    return result


def _build_request(
    options: ResourceOptions, context: TaskContext, section: type[Section], name_type: Any
) -> tuple[ResourceRequest, list[str]]:
    """Return the request and its warnings. Mistakes in the input show here, before the cluster is contacted."""
    given, state = options.given, options.state
    is_all_vaulted = bool(given and given.is_vaulted)
    vaulted = without_public_values(values_of(given.contents) if given and is_all_vaulted else context.vaulted)
    context.secrets.update(vaulted)
    name = options.name or (given.name if given else "")
    validate_options(
        name=(name, name_type), namespace=(options.namespace, DnsLabel), wait_timeout=(options.wait_timeout, Count)
    )
    if options.takeover and state not in ("present", "reconciled"):
        raise FleetError(f"takeover does not go with state: {state}. Nothing was changed. Take over first.")
    if options.reset_defaults and state != "present":
        raise FleetError(
            f"reset_defaults changes the spec, so it does not go with state: {state}. Nothing was changed."
        )
    request = ResourceRequest(
        state,
        name,
        options.namespace,
        strict=options.strict,
        force=options.force,
        in_operator=isinstance(context, OperatorContext),
        takeover=options.takeover,
        reset_defaults=options.reset_defaults,
        vaulted=frozenset(vaulted),
        is_all_vaulted=is_all_vaulted,
        rollout=options.rollout,
        wants_forecast=context.check_mode and options.rollout is not NO_REQUEST,
    )
    if given and state == "present":
        # The planner checks the images, once it has added what a takeover kept, such as cdi.enabled.
        _, warnings = parse(section, given, strict=options.strict, checks_images=False)
        return replace(request, spec=given.data), warnings
    if given and state == "reconciled":
        return request, [f"{given.source} is not stored: state: reconciled acts on the spec that is stored already."]
    return request, []


def _check_rest_of_file(given: SpecInput, *, strict: bool) -> list[str]:
    """Check the file's NVIDIADrivers, and the chart's values that a GPUCluster has no place for. Return warnings."""
    warnings = []
    for pool in given.pools:
        if not pool.name:
            raise SpecError(given.source, ["metadata.name: an NVIDIADriver needs one."])
        validate_options(**{"The name of an NVIDIADriver": (pool.name, PoolName)})
        warnings += parse(NvidiaDriverSpec, pool, strict=strict)[1]
    if given.policy_only_values:
        rest, unknown = parse(ClusterPolicySpec, given.policy_only_values, strict=strict, checks_images=False)
        warnings += unknown + gpu_cluster_warnings(rest, has_pool=bool(given.pools))
    return warnings


def _with_gpu_cluster_options(
    request: ResourceRequest, namespaces: list[str] | None, warnings: list[str]
) -> ResourceRequest:
    if request.name not in ("", GPU_CLUSTER_NAME):
        raise SpecError("The task", [f"name: a GPUCluster must be called {GPU_CLUSTER_NAME}."])
    validate_options(additional_namespaces=(namespaces, list[DnsLabel]))
    if namespaces is None or request.state in ("absent", "released"):
        return request
    if request.state == "reconciled":
        warnings.append(
            "additional_namespaces is not stored: state: reconciled acts on the spec that is stored already."
        )
        return request
    return replace(request, overlay={"draDriver": {"computeDomains": {"additionalNamespaces": namespaces}}})


def _run(
    planner: StoreOncePlanner, warnings: list[str], options: ResourceOptions, context: TaskContext
) -> ResourceResult:
    request = planner.request
    planner.stored_specs = options.stored_specs or {}
    allowance = UnreadyAllowance(options.max_unready, diagnose_failed_nodes, options.unready_baseline)

    def plan_with_allowance(snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        plan = planner(snapshot, now, failures)
        # An uninstall or a release is not finished while anything is left, whichever node it is on.
        if request.state in ("present", "reconciled"):
            allowance.apply_to(plan, snapshot, now)
        return plan

    with connect(options.connection, context) as client:
        outcome = reconcile(
            client,
            with_cache_guard(_on_sample_if_possible(plan_with_allowance, request), client),
            context,
            wait=options.wait,
            timeout=options.wait_timeout,
            beside_gpu_operator=request.takeover or request.state == "released",
        )
    outcome.remarks += allowance.remarks
    outcome.warnings = truncate_lines(warnings) + outcome.warnings
    result = ResourceResult.of(outcome, context)
    if options.stored_specs is not None:
        result.stored_specs, result.unready_baseline = planner.stored_specs, allowance.baseline
        result.pending_upgrade = pending_upgrade_lines(outcome.last_plan, context.check_mode)
    if request.kind == GPU_CLUSTER:
        result.add_leftovers(outcome, context)
    return result


def _on_sample_if_possible(planner: Planner, request: ResourceRequest) -> Planner:
    """A sample goes by the stored specs, so it serves only a task that stores none."""
    if not request.in_operator or request.state != "reconciled" or request.takeover:
        return planner
    # Ansible compiles what a task imports for each run, and only the operator has a cache to take samples of.
    from ..._rollout.sample.plans import on_sample

    sampled = on_sample(planner, (request.kind, request.name))

    def plan(snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        # A module without a resource reads no node, so no change of one wakes it.
        return (sampled if snapshot.list(Query(request.kind)) else planner)(snapshot, now, failures)

    return plan


class StoreOncePlanner:
    """This planner stores the given spec once, and fails if somebody replaces it during the run.

    Insisting on the spec through a long wait would fight with whoever edits it next.
    """

    def __init__(self, planner: ResourcePlanner, request: ResourceRequest, key: Key) -> None:
        self.request = request
        # This has the checksum of each spec that the run was given and has stored, by its resource.
        self.stored_specs: dict[str, str] = {}
        self._planner = planner
        self._key = key
        self._is_stored = False

    def __call__(self, snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
        if self._is_stored and snapshot.get(self._key) is None:
            raise ConditionError.because(Reason.NOT_FOUND, self._key, "it was deleted while this task was running.")
        self._refuse_replaced_spec(snapshot)
        plan = self._planner(self.request, snapshot, now, failures)
        pending = [*(step.key for step in plan.all_steps if step.verb != "status"), *failures, *plan.held]
        if not any(key.kind in (*POLICY_KINDS, NVIDIA_DRIVER, GPU_ROLLOUT) for key in pending):
            self.request = replace(self.request, rollout=NO_REQUEST)
        has_stored_specs = not any(key.kind in (*POLICY_KINDS, NVIDIA_DRIVER) for key in pending)
        if self.request.state == "present" and has_stored_specs and not self._is_stored:
            self._remember_stored_specs(snapshot)
        return plan

    def _remember_stored_specs(self, snapshot: Snapshot) -> None:
        request = self.request
        keys = [self._key] if request.spec is not None or request.overlay or request.reset_defaults else []
        keys += [Key(NVIDIA_DRIVER, "", name) for name in request.pools or ()]
        self.stored_specs = {str(key): checksum(dig(snapshot.get(key), "spec")) for key in keys}
        self.request = replace(request, spec=None, pools=None, overlay=None, reset_defaults=False)
        self._is_stored = True

    def _refuse_replaced_spec(self, snapshot: Snapshot) -> None:
        if not self.stored_specs:
            return
        live = {str(resource.key): resource for query in (*POLICIES, POOLS) for resource in snapshot.list(query)}
        for name, expected in self.stored_specs.items():
            if checksum(dig(live.get(name), "spec")) != expected:
                raise ConditionError.because(
                    Reason.SPEC_REPLACED,
                    "",
                    f"Somebody replaced the spec of {name} while this run was under way, so the cluster does not "
                    "have the one that you gave. Theirs was left as it is.",
                    "--check --diff shows what differs.",
                )
