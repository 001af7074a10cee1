"""The cluster_policy, gpu_cluster and nvidia_driver modules, from their options to their results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from ..._api.base import Section
from ..._api.cluster_policy import ClusterPolicySpec
from ..._api.gpu_cluster import GPU_CLUSTER_NAME, GpuClusterSpec
from ..._api.nvidia_driver import NvidiaDriverSpec, PoolName
from ..._api.scalars import Count, Name, ShortName
from ..._api.warnings import gpu_cluster_warnings
from ..._common.context import TaskContext
from ..._common.data import Json, checksum, compact, dig, nested
from ..._common.errors import FleetError, SpecError
from ..._common.text import truncate_lines
from ..._engine.plan import Plan
from ..._engine.reconcile import OperatorContext, reconcile
from ..._engine.result import as_result, with_leftovers
from ..._engine.vault import values_of, without_public_values
from ..._fleet.pools import policies_by_age
from ..._k8s.connection import connect
from ..._k8s.kinds import CLUSTER_POLICY, GPU_CLUSTER, NVIDIA_DRIVER, Key, Kind
from ..._k8s.live_snapshot import LiveSnapshot
from ..._k8s.snapshot import POLICIES, POOLS, Snapshot
from ..._values.parse import SpecInput, check_options, parse
from ..._values.sources import given_input, kind_in, read_pool, read_source
from ..common.store import ResourceRequest
from .nvidia_driver import plan_pools
from .planner import plan_policy
from .stacks import STACKS

ResourcePlanner = Callable[[ResourceRequest, Snapshot, datetime, Mapping[Key, str]], Plan]


def run_cluster_policy(params: Mapping[str, Any], options: TaskContext) -> Json:
    return _run_policy(CLUSTER_POLICY, given_input(params, read_source), params, options)


def run_gpu_cluster(params: Mapping[str, Any], options: TaskContext) -> Json:
    return _run_policy(GPU_CLUSTER, given_input(params, read_source), params, options)


def run_either(params: Mapping[str, Any], options: TaskContext) -> Json:
    """The kind that the input says it is, or else the stored one."""
    given = given_input(params, read_source)
    kind = given and kind_in(given)
    if not kind:
        with connect(params, options) as client:
            stored = next((obj.kind for obj in policies_by_age(LiveSnapshot(client))), None)
        # Only a GPUCluster's uninstall can have left something for a later one.
        is_late = params["state"] == "absent" and params["name"] in (None, "", GPU_CLUSTER_NAME)
        kind = stored or (GPU_CLUSTER if is_late else CLUSTER_POLICY)
    return _run_policy(kind, given, params, options)


def _run_policy(kind: Kind, given: SpecInput | None, params: Mapping[str, Any], options: TaskContext) -> Json:
    if given and given.kind not in (None, kind):
        raise FleetError(
            f"{given.source} describes a {given.kind.name}, which is for {STACKS[given.kind].module}. Nothing was "
            "changed. In the chart's values, gpuCluster.deployCR chooses."
        )
    request, warnings = _request(
        params, options, given, GpuClusterSpec if kind == GPU_CLUSTER else ClusterPolicySpec, Name
    )
    request = replace(request, kind=kind, usual_namespace=given.namespace if given else "")
    if given and params["src"] and request.spec is not None:
        for pool in given.pools:
            if not pool.name:
                raise SpecError(given.source, ["metadata.name: an NVIDIADriver needs one."])
            check_options(**{"The name of an NVIDIADriver": (pool.name, PoolName)})
            warnings += parse(NvidiaDriverSpec, pool, strict=request.strict)[1]
        request = replace(request, pools={pool.name: pool.data for pool in given.pools})
        if given.rest:
            rest, unknown = parse(ClusterPolicySpec, given.rest, strict=request.strict)
            warnings += unknown + gpu_cluster_warnings(rest, has_pool=bool(given.pools))
    if kind == GPU_CLUSTER:
        request = _for_gpu_cluster(request, params.get("additional_namespaces"), warnings)
    planner = StoringOnce(plan_policy, request, Key(kind, "", request.name or STACKS[kind].default_name))
    result = _run(planner, warnings, params, options)
    if request.state == "present" and request.spec is None:
        result["summary"].insert(0, "no spec or file was given, so the stored spec is used, or else the defaults")
    return result


def _for_gpu_cluster(request: ResourceRequest, namespaces: list[str] | None, warnings: list[str]) -> ResourceRequest:
    if request.name not in ("", GPU_CLUSTER_NAME):
        raise SpecError("The task", [f"name: a GPUCluster must be called {GPU_CLUSTER_NAME}."])
    check_options(additional_namespaces=(namespaces, list[ShortName]))
    if namespaces is None or request.state in ("absent", "released"):
        return request
    if request.state == "reconciled":
        warnings.append(
            "additional_namespaces is not stored: state: reconciled acts on the spec that is stored already."
        )
        return request
    return replace(request, overlay=nested(("draDriver", "computeDomains"), {"additionalNamespaces": namespaces}))


def run_nvidia_driver(params: Mapping[str, Any], options: TaskContext) -> Json:
    given = given_input(params, lambda path, label: read_pool(path, label, params["name"] or ""))
    request, warnings = _request(params, options, given, NvidiaDriverSpec, PoolName)
    if not request.name and request.state != "reconciled":
        raise FleetError("name is required, unless src holds it or state is reconciled. Nothing was changed.")
    planner = StoringOnce(plan_pools, replace(request, takeover=False), Key(NVIDIA_DRIVER, "", request.name))
    if not request.takeover:
        return _run(planner, warnings, params, options)
    # The GPU Operator cannot be stopped for one pool, so all is taken over as it is stored.
    whole = run_either(
        {**params, "name": None, "spec": None, "src": None, "state": "reconciled", "wait": False}, options
    )
    if whole.get("failed") or (options.check_mode and whole["changed"]):
        return whole
    own = _run(planner, warnings, params, options)
    sums = {part: whole.get(part, []) + own.get(part, []) for part in ("changes", "summary", "warnings", "diff")}
    return own | compact(**sums, changed=whole["changed"]) if whole["changed"] else own


def _run(planner: StoringOnce, warnings: list[str], params: Mapping[str, Any], options: TaskContext) -> Json:
    planner.request = replace(planner.request, is_replayed=isinstance(options, OperatorContext))
    planner.stored_specs = params.get("stored_specs") or {}
    with connect(params, options) as client:
        is_handover = planner.request.takeover or planner.request.state == "released"
        outcome = reconcile(
            client,
            planner,
            options,
            wait=params["wait"],
            timeout=params["wait_timeout"],
            beside_gpu_operator=is_handover,
        )
    outcome.warnings[:0] = truncate_lines(warnings)
    result = as_result(outcome, options)
    # The operands role hands these from task to task.
    if "stored_specs" in params:
        result["stored_specs"] = planner.stored_specs
    return with_leftovers(result, outcome, options) if planner.request.kind == GPU_CLUSTER else result


def _request(
    params: Mapping[str, Any], options: TaskContext, given: SpecInput | None, section: type[Section], name_type: Any
) -> tuple[ResourceRequest, list[str]]:
    """Every mistake in the input shows here, before the cluster is even contacted."""
    is_all_vaulted = bool(given and given.is_vaulted)
    vaulted = without_public_values(values_of(given.contents) if given and is_all_vaulted else options.vaulted)
    options.secrets.update(vaulted)
    name = params["name"] or (given.name if given else "")
    check_options(
        name=(name, name_type), namespace=(params["namespace"], ShortName), wait_timeout=(params["wait_timeout"], Count)
    )
    request = ResourceRequest(params["state"], name, params["namespace"] or "", None, params["strict"], params["force"])
    if params["takeover"] and request.state not in ("present", "reconciled"):
        raise FleetError(f"takeover does not go with state: {request.state}. Nothing was changed. Take over first.")
    request = replace(request, takeover=params["takeover"], vaulted=frozenset(vaulted), is_all_vaulted=is_all_vaulted)
    if given and request.state == "present":
        _, warnings = parse(section, given, strict=request.strict)
        return replace(request, spec=given.data), warnings
    if given and request.state == "reconciled":
        return request, [f"{given.source} is not stored: state: reconciled acts on the spec that is stored already."]
    return request, []


class StoringOnce:
    """Insisting on a spec through a long wait would fight with whoever edits it next, so the task fails instead."""

    def __init__(self, planner: ResourcePlanner, request: ResourceRequest, key: Key) -> None:
        self.planner, self.request, self.key = planner, request, key
        self.is_stored = False
        # By resource, the checksum of the spec that this run was given and has stored.
        self.stored_specs: dict[str, str] = {}

    def __call__(self, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
        if self.is_stored and snapshot.get(self.key) is None:
            raise FleetError(f"{self.key} was deleted while this task was running.")
        self._refuse_a_replaced_spec(snapshot)
        plan, request = self.planner(self.request, snapshot, now, failures), self.request
        if request.state == "present" and not self.is_stored:
            pending = [*(step.key for step in plan.steps + plan.later if step.verb != "status"), *failures, *plan.held]
            if not any(key.kind in (*STACKS, NVIDIA_DRIVER) for key in pending):
                given = [self.key] if request.spec is not None or request.overlay else []
                given += [Key(NVIDIA_DRIVER, "", name) for name in request.pools or ()]
                self.stored_specs = {str(key): checksum(dig(snapshot.get(key), "spec")) for key in given}
                self.is_stored, self.request = True, replace(request, spec=None, pools=None, overlay=None)
        return plan

    def _refuse_a_replaced_spec(self, snapshot: Snapshot) -> None:
        if not self.stored_specs:
            return
        live = {str(resource.key): resource for query in (*POLICIES, POOLS) for resource in snapshot.list(query)}
        for name, expected in self.stored_specs.items():
            if checksum(dig(live.get(name), "spec")) != expected:
                raise FleetError(
                    f"Somebody replaced the spec of {name} while this run was under way, so the cluster does not "
                    "have the one that you gave. Theirs was left as it is. --check --diff shows what differs."
                )
