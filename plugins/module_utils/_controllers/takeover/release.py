"""This module hands a cluster back to the GPU Operator."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..._common.data import Json, merged
from ..._common.text import MAX_LISTED, pluralize, truncate_list
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, in_stages, patch_step
from ..._fleet.fleet import Fleet
from ..._fleet.ownership import FINALIZER, RELEASED_ANNOTATION
from ..._fleet.pools import Pool
from ..._fleet.quarantine import is_quarantined
from ..._fleet.spec_record import delete_spec_record
from ..._fleet.workloads import is_driver
from ..._k8s.names import OPERAND_LABEL
from ..._k8s.objects import Manifest
from ..._operands.device_plugin import MPS_DAEMON
from ..._operands.mig_manager import MIG_MANAGER_NAME
from ..._operands.nfd import NFD
from ..._rollout.abandon import delete_rollouts, remove_taints
from ..._rollout.record import is_in_progress
from .auto_upgrade import (
    auto_upgrade_patch,
    needs_switching_off,
    released_annotation,
    switch_on_command,
    was_switched_off,
)
from .driver_handover import DriverHandover
from .gpu_operator import GpuOperatorInstall
from .helm_handover import hand_over_to_helm, versions_unlike_chart
from .original_spec import OriginalSpec

_HARM_OF_RESTART = {MPS_DAEMON: "ends MPS clients", MIG_MANAGER_NAME: "applies the nodes' MIG layouts again"}


def release_all(fleet: Fleet, *, force: bool) -> Plan:
    """Release the policy and all pools, and restore the GPU Operator's Helm release. No pod restarts."""
    snapshot = fleet.scope.snapshot
    install = GpuOperatorInstall(snapshot, fleet.policy.stored)
    drivers = DriverHandover(fleet)
    release_policy = release_resources([fleet.policy], drivers.chart_labels_patch())
    if release_policy.steps:
        _refuse_mid_upgrade(fleet)
        if not force:
            _refuse_quarantined_nodes(fleet)
            drivers.refuse_unfinished_moves()
    stages = [
        # The policy comes first, because releasing it stops all our other runs.
        release_policy,
        release_resources(fleet.pools),
        delete_rollouts(snapshot, "released"),
        Plan(remove_taints(snapshot)),
        remove_namespace_owner([*fleet.pools_by_name.values()]),
        *drivers.stages(),
        *hand_over_to_helm(install, fleet.scope),
        install.restore(),
    ]
    plan = in_stages(stages)
    if plan.steps:
        restarts = _count_pods_to_restart(fleet)
        plan.notes += [
            f"the GPU Operator will restart {pluralize(restarts[name], 'pod')} of {name}" for name in restarts
        ]
        plan.notes += drivers.describe() + _next_steps(fleet, install, drivers)
        plan.sticky_warnings += _release_warnings(fleet, install, restarts) + drivers.warnings()
    return plan


def release_resources(pools: Sequence[Pool], spec_patch: Json | None = None) -> Plan:
    """Mark the resources as released, and merge `spec_patch` into their specs. Their operands keep running."""
    plan = Plan()
    for pool in pools:
        stored = pool.stored
        if stored and stored.is_terminating:
            message = "it is being deleted, so releasing it would delete its operands at once."
            raise RefusedError.because(Reason.TERMINATING, pool.scope.owner, message)
        if not stored or RELEASED_ANNOTATION in stored.annotations:
            continue
        if FINALIZER in stored.finalizers:
            spec = merged(_spec_for_gpu_operator(pool, stored), spec_patch or {})
            released = Manifest(stored, spec=spec).without_finalizer(FINALIZER)
            released = released.with_metadata(annotations=released_annotation(pool))
            why = "released, with autoUpgrade off" if needs_switching_off(pool) else "released"
        else:
            # The resource is not ours, and the GPU Operator may be acting on its spec.
            released, why = stored.with_metadata(annotations={RELEASED_ANNOTATION: "true"}), "released"
        plan.steps.append(patch_step(stored, released, why))
    return plan


def remove_namespace_owner(pools: Sequence[Pool]) -> Plan:
    """Remove the objects' second owner, because the GPU Operator relies on the garbage collector to delete them."""
    plan = Plan()
    for pool in pools:
        for live in pool.scope.owned_objects:
            if live.namespace_owner:
                after = live.with_metadata(ownerReferences=live.owners)
                step = patch_step(live, after, "released", any_version="status" in live)
                plan.steps.append(replace(step, is_bookkeeping=True))
        plan += delete_spec_record(pool.scope)
    return plan


def _spec_for_gpu_operator(pool: Pool, stored: Manifest) -> Json:
    """The GPU Operator has other defaults, so it gets the spec in full, unless it is to build its old driver pod."""
    spec: Json = stored.get("spec") or {}
    if not pool.spec_error:
        section = pool.nvidia_driver or pool.gpu_cluster_spec or pool.spec
        original = OriginalSpec.of(stored)
        spec = original.without_added_defaults(section) if original.has_same_driver_pod(pool.spec) else section.dump()
    return merged(spec, auto_upgrade_patch(pool, is_on=False)) if needs_switching_off(pool) else spec


def _refuse_mid_upgrade(fleet: Fleet) -> None:
    if upgrading := [node.name for node in fleet.scope.snapshot.nodes() if is_in_progress(node)]:
        raise RefusedError.because(
            Reason.UPGRADE_IN_PROGRESS,
            "",
            f"{truncate_list(upgrading)} is drained or in mid-upgrade, and would stay so.",
            "First finish that, with driver_upgrade or gpu_node.",
        )


def _refuse_quarantined_nodes(fleet: Fleet) -> None:
    if risk := _risk_to_quarantines(fleet):
        remediation = "Release it from its quarantine first, or set operands_force=true (force in a module)."
        raise RefusedError.because(Reason.QUARANTINED, "", risk, remediation)


def _risk_to_quarantines(fleet: Fleet) -> str:
    names = [node.name for node in fleet.scope.snapshot.nodes() if is_quarantined(node)]
    risk = "Under the GPU Operator, NVIDIA's driver manager can uncordon it whenever its driver pod starts."
    return f"{truncate_list(names)} is quarantined. {risk}" if names else ""


def _count_pods_to_restart(fleet: Fleet) -> dict[str, int]:
    """The GPU Operator rewrites each DaemonSet, which replaces the pods that were made from a template of ours."""
    counts = {}
    for live in fleet.scope.workloads:
        if not is_driver(live) and live.operand != NFD:
            workload = fleet.live_workload(live)
            templates = filter(None, map(workload.template_of, workload.pods))
            counts[live.name] = sum(OPERAND_LABEL in template.labels for template in templates)
    return {name: count for name, count in counts.items() if count}


def _next_steps(fleet: Fleet, install: GpuOperatorInstall, drivers: DriverHandover) -> list[str]:
    steps = [
        f"to start it: kubectl scale deployment {deployment.name} --namespace {deployment.namespace} --replicas 1"
        for deployment in install.deployments
        if not deployment.replicas
    ]
    when = "once it has restarted the operands"
    if drivers.outdated_nodes:
        when = "once it runs, and those nodes may be drained"
    for pool in fleet.pools_by_name.values():
        is_ours = pool.stored and FINALIZER in pool.stored.finalizers
        if (is_ours and needs_switching_off(pool)) or was_switched_off(pool):
            steps.append(f"{when}, switch autoUpgrade on again: {switch_on_command(pool)}")
    return steps


def _release_warnings(fleet: Fleet, install: GpuOperatorInstall, restarted: Collection[str]) -> list[str]:
    warnings = [
        f"The GPU Operator restarts {name} even under GPU jobs, which {harm}. Start it when those nodes are idle."
        for name, harm in _HARM_OF_RESTART.items()
        if name in restarted
    ]
    if risk := _risk_to_quarantines(fleet):
        warnings.append(risk)
    if versions := versions_unlike_chart(install, fleet.policy):
        warnings.append(
            f"The spec has other versions than the Helm release: {truncate_list(versions, MAX_LISTED)}. They may not "
            "work in the pods of that GPU Operator. Set them back, or upgrade the chart."
        )
    if fleet.policy.spec.image_mirror:
        warnings.append(
            "The GPU Operator does not support imageMirror. Before you start it, set each repository instead."
        )
    if not install.deployments:
        warnings.append("No GPU Operator is installed, so nothing manages the operands now.")
    return warnings
