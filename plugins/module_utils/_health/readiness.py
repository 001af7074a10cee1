"""This module checks that every node has every operand that it should, and names each other node by its root cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from .._common.text import truncate_list
from .._engine.conditions import Condition, Progress, Reason
from .._engine.failure import shared_part
from .._engine.plan import Plan
from .._fleet.fleet import Fleet
from .._fleet.gpu_inventory import MIG_STATE_LABEL
from .._fleet.node_labels import runs_operands
from .._fleet.pod_conditions import tolerations_option
from .._fleet.quarantine import quarantine_of
from .._fleet.scope import Scope
from .._fleet.workloads import LiveWorkload
from .._k8s.kinds import NVIDIA_DRIVER, Key
from .._k8s.snapshot import FULL_NODES
from .._k8s.views import DaemonSet, Node, Workload
from .._operands.base.operand import Layer, Operand
from .._operands.base.placement import POLICY_POOL, node_placement, pod_placement
from .._rollout.gpu_rollout.rollout import read_rollouts
from .._rollout.neighbours import passed_over
from .._rollout.node_state import NodeUpgradeState
from .doctor.states import Diagnosis, Health, Link
from .workloads import WorkloadCheck

# Up to this many nodes are read one by one. For more, one list is cheaper.
_FEW_NODES = 3
# The planners have a condition of their own for every node with one of these causes.
_REPORTED_BY_PLANNERS = (Reason.OS_UNKNOWN, Reason.CONFLICTING_NODE_SELECTOR)
# A node with one of these is as its owner wants it, so only its pods can keep it from being ready.
_WITHOUT_PLUGIN_BY_CHOICE = (Reason.NO_DEVICE_PLUGIN, Reason.DISABLED_BY_LABEL)


class _Cause(NamedTuple):
    node: str
    condition: Condition
    # The node is listed under this workload. Without one, all of its pods are ready or it is held.
    check: WorkloadCheck | None = None


def readiness_conditions(
    scope: Scope,
    operands: Sequence[Operand],
    nodes: Sequence[Node],
    held: Collection[Key],
    idle_only: Collection[Key] = (),
) -> list[Condition]:
    """Return one condition for each cause, with the nodes that have it. A `held` workload has its condition already."""
    checks = list(_check_workloads(scope, operands, nodes, held, idle_only))
    is_pool = scope.owner.kind == NVIDIA_DRIVER.name
    causes, suspects = [], []
    affected = {name for check in checks for name in (*check.unready, *check.outdated)}
    for node in nodes:
        if quarantine := quarantine_of(node):
            if _pool_of(node) == (scope.owner.name if is_pool else POLICY_POOL):
                causes.append(_Cause(node.name, quarantine.condition))
        elif node.name in affected or (not is_pool and _may_lack_mig_layout(node)):
            suspects.append(node)
    if suspects:
        causes += _diagnose(scope, checks, suspects, held, is_pool=is_pool)
    conditions = _group(scope, causes)
    conditions += [condition for check in checks for condition in check.conditions_without_nodes()]
    # A kubelet keeps retrying a pod that has failed, and one that is overdue may only be slow, so a run waits for both.
    return [condition if condition.is_hold else condition.with_progress(Progress.WAITING) for condition in conditions]


def _check_workloads(
    scope: Scope, operands: Sequence[Operand], nodes: Sequence[Node], held: Collection[Key], idle_only: Collection[Key]
) -> Iterator[WorkloadCheck]:
    for operand in operands:
        for desired in operand.objects if operand.enabled else ():
            live = scope.snapshot.get(desired.key) if isinstance(desired, Workload) else None
            if not isinstance(live, Workload) or live.key in held:
                continue
            # The desired affinity decides, so that one added by hand excuses no node.
            affinity = desired.pod_spec.affinity
            eligible = [node for node in nodes if node.matches_affinity(affinity)] if affinity else nodes
            # The upgrade and the idle rollout decide when their outdated pods are replaced.
            may_be_outdated = operand.layer == Layer.DRIVER or live.key in idle_only
            workload, title = LiveWorkload(scope, live), _title(operand, live)
            yield WorkloadCheck(workload, title, eligible, may_be_outdated=may_be_outdated)


def _pool_of(node: Node) -> str:
    placement = node_placement(node)
    return placement.pool if placement else POLICY_POOL


def _may_lack_mig_layout(node: Node) -> bool:
    """Such a node can offer no GPU although all of its pods are ready."""
    return node.labels.get(MIG_STATE_LABEL, "success") != "success" and runs_operands(node)


def _diagnose(
    scope: Scope, checks: Sequence[WorkloadCheck], suspects: Sequence[Node], held: Collection[Key], *, is_pool: bool
) -> Iterator[_Cause]:
    # Ansible compiles what a task imports for each run, and a run on a healthy fleet needs no doctor.
    from .doctor.diagnosis import Doctor
    from .doctor.machine import removal_of
    from .doctor.setup import may_have_gpus

    snapshot = scope.snapshot
    if len(suspects) > _FEW_NODES:
        snapshot.prefetch([FULL_NODES])
    doctor = Doctor(snapshot, scope.now, snapshot.nodes(), reads_all_pods=True)
    with_pools = set() if is_pool else _reported_by_pools(doctor.fleet, suspects, held)
    for suspect in (suspect for suspect in suspects if suspect.name not in with_pools):
        node = snapshot.node(suspect.name) or suspect
        unready = [check for check in checks if node.name in check.unready]
        outdated = [check for check in checks if node.name in check.outdated]
        diagnosis = doctor.diagnose(node, doctor.facts_of(node)) if may_have_gpus(node) else None
        if diagnosis and diagnosis.condition.reason in _WITHOUT_PLUGIN_BY_CHOICE:
            diagnosis = doctor.diagnose_other_operands(node) or diagnosis
        if hold := diagnosis.condition if diagnosis and diagnosis.condition.is_hold else removal_of(node):
            yield _Cause(node.name, hold)
        elif diagnosis and _explains(diagnosis, has_unready_pod=bool(unready)):
            if not _is_reported_elsewhere(diagnosis, doctor.upgrade_of(node), scope, held):
                blamed = next((check for check in unready if check.key == diagnosis.daemon_set), None)
                condition = diagnosis.condition if blamed else diagnosis.as_condition()
                # A cause that is no single workload's is listed under the first that it holds up.
                yield _Cause(node.name, condition, blamed or next(iter(unready), None))
        elif check := next(iter(unready + outdated), None):
            yield _Cause(node.name, check.own_cause(node), check)


def _explains(diagnosis: Diagnosis, *, has_unready_pod: bool) -> bool:
    """A cordon keeps no pod from starting, and a node whose pods are ready fails no run while it still serves."""
    if has_unready_pod:
        return diagnosis.condition.reason != Reason.NODE_CORDONED
    return diagnosis.link == Link.MIG and diagnosis.health != Health.DEGRADED


def _reported_by_pools(fleet: Fleet, nodes: Sequence[Node], held: Collection[Key]) -> set[str]:
    """Return the nodes that the readiness of their NVIDIADriver names, which the policy's includes."""
    by_placement = defaultdict(list)
    for node in nodes:
        by_placement[node_placement(node)].append(node)
    names: set[str] = set()
    for placement, live in fleet.daemon_sets.items():
        pool = fleet.pools_by_name.get(placement.pool)
        if pool and pool.nvidia_driver and pool.is_manageable and fleet.is_enabled(pool) and live.key not in held:
            members = [node for node in by_placement[placement] if node.matches_affinity(live.pod_spec.affinity)]
            names.update(WorkloadCheck(fleet.live_workload(live), "", members, may_be_outdated=True).unready)
    return names


def _is_reported_elsewhere(
    diagnosis: Diagnosis, upgrade: NodeUpgradeState | None, scope: Scope, held: Collection[Key]
) -> bool:
    reason = diagnosis.condition.reason
    if reason == Reason.KERNEL_MODULE_IN_USE and upgrade:
        from .._rollout.gpu_rollout.holds import Holds

        # The pending upgrade gives this reason too, unless the node is left out of it.
        stored = read_rollouts(scope.snapshot)
        rollouts = [rollout for rollout in stored if rollout.spec.pool == upgrade.pool and not rollout.is_finished]
        holds = (Holds(rollout, upgrade.policy, [upgrade], stored, scope.now).of(upgrade) for rollout in rollouts[-1:])
        return not (upgrade.is_skipped or any(holds))
    return reason in _REPORTED_BY_PLANNERS or (reason == Reason.DAEMON_SET_MISSING and bool(held))


def _group(scope: Scope, causes: Sequence[_Cause]) -> list[Condition]:
    groups = defaultdict(list)
    for cause in sorted(causes, key=lambda cause: cause.node):
        # Each quarantine keeps its own time.
        shared = cause.condition if cause.condition.is_hold else shared_part(cause.condition, cause.node)
        groups[cause.check, shared].append(cause)
    conditions = []
    for group in groups.values():
        (_, condition, check), names = group[0], scope.snapshot.with_peers(cause.node for cause in group)
        condition = condition.on_nodes(names)
        if check:
            condition = condition.with_prefix(f"{check.count}, waiting for {truncate_list(names)}:").about(check.title)
        conditions.append(condition)
    return conditions


def _title(operand: Operand, workload: Workload) -> str:
    """Return the operand's name, with what tells this workload from the operand's others."""
    first = next(obj.name for obj in operand.objects if isinstance(obj, Workload))
    if placement := pod_placement(workload.pod_spec):
        variant = placement.tag_suffix if workload.name != first else ""
    elif "role" in workload.labels and not workload.name.startswith("nvidia-"):
        variant = workload.labels["role"]
    elif workload.name != first:
        variant = workload.name.removeprefix(first.removesuffix("-daemonset")).removeprefix("-daemonset").strip("-")
    else:
        variant = ""
    return f"{operand.name} ({variant})" if variant else operand.name


def warn_of_untolerated_taints(scope: Scope, plan: Plan) -> list[str]:
    """A node keeps its pods when it gets a taint, but a rolling update then removes them for good."""
    rolling = {step.key: step.after for step in plan.steps if step.restarts}
    # The controller counts misscheduled pods only when something else wakes it, so a rolling update is always checked.
    suspects = [
        live
        for live in scope.workloads
        if isinstance(live, DaemonSet) and (live.key in rolling or live.misscheduled_count)
    ]
    nodes = {node.name: node for node in scope.snapshot.nodes(FULL_NODES)} if suspects else {}
    tainted = defaultdict(set)
    for live in suspects:
        tolerations = (rolling.get(live.key) or live).pod_spec.tolerations
        for name in sorted(LiveWorkload(scope, live).node_names & nodes.keys()):
            taints = nodes[name].taints_to_tolerate(tolerations)
            if taints and not passed_over(nodes[name]):
                tainted[taints[0], tolerations_option(live.operand)].update(scope.snapshot.with_peers([name]))
    return [
        f"An operand's pod that stops or is rolled on {truncate_list(sorted(names))} will not come back, because of "
        f"the taint {taint}. Add it to {option}."
        for (taint, option), names in tainted.items()
    ]
