"""This module hands a cluster back to the GPU Operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._common.data import Json, compact, merged
from ..._common.text import truncate_list
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, in_stages, patch_step
from ..._fleet.fleet import Fleet
from ..._fleet.ownership import FINALIZER, RELEASED_ANNOTATION
from ..._fleet.pools import Pool
from ..._fleet.spec_record import delete_spec_record
from ..._operands.base.placement import pod_placement
from ..._rollout.abandon import delete_rollouts, remove_taints
from ..._rollout.record import is_in_progress
from .gpu_operator import GpuOperatorInstall

_CHART_LABELS = ("helm.sh/chart", "app.kubernetes.io/managed-by")


def release_all(fleet: Fleet) -> Plan:
    """Release the policy and all pools, and restore the GPU Operator's Helm release."""
    snapshot = fleet.scope.snapshot
    install = GpuOperatorInstall(snapshot, fleet.policy.stored)
    release_policy = release_resources([fleet.policy], _chart_labels_patch(fleet))
    if release_policy.steps and (upgrading := [node.name for node in snapshot.nodes() if is_in_progress(node)]):
        raise RefusedError.because(
            Reason.UPGRADE_IN_PROGRESS,
            "",
            f"{truncate_list(upgrading)} is drained or in mid-upgrade, and would stay so.",
            "First finish that, with driver_upgrade or gpu_node.",
        )
    stages = [
        # The policy comes first, because releasing it stops all our other runs.
        release_policy,
        release_resources(fleet.pools),
        delete_rollouts(snapshot, "released"),
        Plan(remove_taints(snapshot)),
        remove_namespace_owner([*fleet.pools_by_name.values()]),
        install.restore(),
    ]
    plan = in_stages(stages)
    if plan.steps:
        plan.sticky_warnings += _release_warnings(fleet, install)
    return plan


def release_resources(pools: Sequence[Pool], spec_patch: Json | None = None) -> Plan:
    """Mark the resources as released, and merge `spec_patch` into their specs. Their operands keep running."""
    plan = Plan()
    for pool in pools:
        stored, owner = pool.stored, pool.scope.owner
        if not stored:
            continue
        if stored.is_terminating:
            message = "it is being deleted, so releasing it would delete its operands at once."
            raise RefusedError.because(Reason.TERMINATING, owner, message)
        if RELEASED_ANNOTATION not in stored.annotations:
            released = stored.without_finalizer(FINALIZER).with_metadata(annotations={RELEASED_ANNOTATION: "true"})
            plan.steps.append(patch_step(stored, merged(released, compact(spec=spec_patch)), "released"))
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


def _release_warnings(fleet: Fleet, install: GpuOperatorInstall) -> list[str]:
    warnings = []
    if fleet.driver_pods:
        warnings.append(_warn_of_driver_restarts(fleet))
    if fleet.policy.spec.image_mirror:
        warnings.append(
            "The GPU Operator does not support imageMirror. Before you start it, set each repository instead."
        )
    if not install.deployments:
        warnings.append("No GPU Operator is installed, so nothing manages the operands now.")
    for deployment in install.deployments:
        if not deployment.replicas:
            command = f"kubectl scale deployment {deployment.name} --namespace {deployment.namespace} --replicas 1"
            warnings.append(f"To start the GPU Operator: {command}")
    return warnings


def _warn_of_driver_restarts(fleet: Fleet) -> str:
    nodes_with_our_pods = sorted(
        name
        for name, drivers in fleet.driver_pods.items()
        if any(pod_placement(driver.pod.pod_spec) for driver in drivers)
    )
    if nodes_with_our_pods:
        affected = f"those that we started, on {truncate_list(nodes_with_our_pods)}"
    else:
        affected = "all, if the spec has changed since the takeover"
    return (
        f"The GPU Operator replaces each driver pod that differs from what it would create: {affected}. To prevent "
        "that, turn upgradePolicy.autoUpgrade off before you start it."
    )


def _chart_labels_patch(fleet: Fleet) -> Json:
    """Return a spec patch with the labels that the chart adds to every pod.

    A values file does not have them, and without them the GPU Operator would take its own driver pods for outdated.
    """
    labels = _labels_of_adopted_driver_pod(fleet)
    return compact(daemonsets=compact(labels={key: labels[key] for key in _CHART_LABELS if key in labels}))


def _labels_of_adopted_driver_pod(fleet: Fleet) -> dict[str, str]:
    """Return the template labels of a driver pod that the GPU Operator created, which has no placement."""
    for placement, daemon_set in fleet.daemon_sets.items():
        if placement.pool != fleet.policy.name:
            continue
        workload = fleet.live_workload(daemon_set)
        for pod in workload.pods:
            template = workload.template_of(pod)
            if template and not pod_placement(template.spec):
                return template.labels
    return {}
