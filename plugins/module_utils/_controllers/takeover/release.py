"""Releases a cluster to the GPU Operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._common.data import Json, compact, merged
from ..._common.text import truncate_list
from ..._engine.conditions import Reason, RefusedError
from ..._engine.plan import Plan, in_stages, patch_step
from ..._fleet.fleet import Fleet
from ..._fleet.pools import Pool
from ..._fleet.resources import FINALIZER, RELEASED_ANNOTATION
from ..._fleet.spec_record import drop_record
from ..._operands.base.placement import pod_placement
from ..._rollout.record import is_in_progress
from .gpu_operator import GpuOperatorInstall

_CHARTS_LABELS = ("helm.sh/chart", "app.kubernetes.io/managed-by")


def release_resources(pools: Sequence[Pool], spec: Json | None = None) -> Plan:
    """Everything keeps running, and keeps its owner. `spec` is laid over theirs."""
    plan = Plan()
    for pool in pools:
        if pool.stored and pool.stored.is_terminating:
            raise RefusedError.because(
                Reason.TERMINATING,
                pool.scope.owner,
                f"{pool.scope.owner} is being deleted, and would take its operands along at once.",
            )
        if pool.stored and RELEASED_ANNOTATION not in pool.stored.annotations:
            after = pool.stored.without_finalizer(FINALIZER).with_metadata(annotations={RELEASED_ANNOTATION: "true"})
            plan.steps.append(patch_step(pool.stored, merged(after, compact(spec=spec)), "released"))
    return plan


def remove_namespace_owner(pools: Sequence[Pool]) -> Plan:
    """The GPU Operator leaves it to the garbage collector to remove what a deleted resource owned."""
    plan = Plan()
    for pool in pools:
        for live in (obj for obj in pool.scope.ours if obj.namespace_owner):
            step = patch_step(
                live, live.with_metadata(ownerReferences=live.owners), "released", any_version="status" in live
            )
            plan.steps.append(replace(step, is_bookkeeping=True))
        plan += drop_record(pool.scope)
    return plan


def release_all(fleet: Fleet) -> Plan:
    """The policy comes first, since no run of ours goes on once that is released."""
    snapshot = fleet.scope.snapshot
    upstream, policy = (
        GpuOperatorInstall(snapshot, fleet.policy.stored),
        release_resources([fleet.policy], _charts_labels(fleet)),
    )
    if policy.steps and (busy := [node.name for node in snapshot.nodes() if is_in_progress(node)]):
        raise RefusedError.because(
            Reason.UPGRADE_IN_PROGRESS,
            "",
            f"{truncate_list(busy)} is drained or in mid-upgrade, and would stay so.",
            "First finish that, with driver_upgrade or gpu_node.",
        )
    plan = in_stages(
        [policy, release_resources(fleet.pools), remove_namespace_owner([*fleet.by_name.values()]), upstream.restore()]
    )
    if not plan.steps:
        return plan
    if fleet.driver_pods:
        ours = sorted(
            name for name, pods in fleet.driver_pods.items() if any(pod_placement(one.pod.pod_spec) for one in pods)
        )
        which = (
            f"those that we started, on {truncate_list(ours)}"
            if ours
            else "all, if the spec has changed since the takeover"
        )
        plan.sticky_warnings.append(
            f"The GPU Operator replaces each driver pod that differs from what it would make: {which}. To keep it "
            "from that, switch upgradePolicy.autoUpgrade off before you start it."
        )
    if fleet.policy.spec.image_mirror:
        plan.sticky_warnings.append(
            "The GPU Operator knows no imageMirror. Before you start it, set each repository instead."
        )
    plan.sticky_warnings += ["No GPU Operator is installed, so nothing manages the operands now."] * (
        not upstream.deployments
    )
    plan.sticky_warnings += [
        f"To start the GPU Operator: kubectl scale deployment {key.name} --namespace {key.namespace} --replicas 1"
        for key in (one.key for one in upstream.deployments if not one["spec"].get("replicas"))
    ]
    return plan


def _charts_labels(fleet: Fleet) -> Json:
    """The chart adds these to every pod, and a values file has none. Without them, the drivers would look outdated."""
    own = (fleet.workload(live) for placement, live in fleet.daemon_sets.items() if placement.pool == fleet.policy.name)
    templates = (workload.template_of(pod) for workload in own for pod in workload.pods)
    labels = next((one.labels for one in templates if one and not pod_placement(one.spec)), {})
    return compact(daemonsets=compact(labels={key: labels[key] for key in _CHARTS_LABELS if key in labels}))
