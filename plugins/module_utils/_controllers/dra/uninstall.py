"""This module removes as much of a GPUCluster as it can.

It does not wait for jobs or ComputeDomain daemons, and it leaves in place whatever they still need.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress
from ..._engine.plan import Failures, Plan, delete_step, in_stages, patch_step
from ..._fleet.facts import build_driver_operand
from ..._fleet.nfd import has_leftover_nfd_labels, mark_nfd_labels_as_leftover, runs_our_nfd, without_nfd_labels
from ..._fleet.ownership import FINALIZER
from ..._fleet.pools import Pool
from ..._fleet.scope import Scope
from ..._fleet.spec_record import delete_spec_record
from ..._k8s.kinds import CONFIG_MAP, DRA_VERSIONS, Key
from ..._k8s.objects import Manifest
from ..._k8s.views import Node
from ..._operands.base.operand import Facts, Operand
from ..._operands.dra.common import CONTROLLER, KUBELET_PLUGIN
from ..._operands.driver.pools import is_pool_operand
from ..._operands.gpu_cluster import gpu_cluster_operands
from ..._operands.nfd import NFD
from ..._rollout.abandon import abandon_upgrades
from ..common.driver_guard import DriverGuard
from ..common.namespace import restore_namespace
from ..common.nodes import without_our_labels
from ..common.store import ResourceRequest
from ..common.teardown import (
    UNINSTALLED,
    clean_nodes,
    drop_finalizer,
    drop_lease,
    first_stages,
    held_by_finalizers,
    pool_teardown,
    remaining_objects,
    stop_named_operands,
)
from ..workloads.usage import referenced_keys
from .components import DomainComponents
from .daemon_account import plan_daemon_rbac


def uninstall_dra(guard: DriverGuard, _request: ResourceRequest, failures: Failures) -> Plan:
    teardown = _Teardown(guard, failures)
    plan = in_stages(teardown.stages())
    remaining = dict(teardown.remaining() + plan.remaining)
    remaining |= {key: str(condition) for key, condition in failures.items()}
    plan.remaining = list(remaining.items())
    return plan


def _pending_finalizers(objects: Sequence[Manifest]) -> list[Condition]:
    terminating = [obj for obj in objects if obj.is_terminating]
    return [condition.with_progress(Progress.WAITING) for obj in terminating for condition in held_by_finalizers(obj)]


class _Teardown:
    def __init__(self, guard: DriverGuard, failures: Failures) -> None:
        self.guard = guard
        self.fleet = guard.fleet
        self.scope = guard.fleet.scope
        self.failures = failures
        self.nodes = self.scope.snapshot.nodes()
        # Both map an operand to the reason why this run cannot remove it. A driver that is in use is not a failure.
        self.stuck: dict[str, str] = {}
        self.drivers_in_use: dict[str, str] = {}

    def stages(self) -> Iterator[Plan]:
        scope, policy = self.scope, self.fleet.policy
        if not (policy.stored and policy.gpu_cluster_spec):
            yield self._skip_failed(abandon_upgrades(scope.snapshot, scope.now))
            yield self._remove_pools()
            yield self._clean_nodes(has_nfd=False)
            yield self._skip_failed(plan_daemon_rbac(DomainComponents.discover(scope.snapshot, None)))
            return
        operands = gpu_cluster_operands(policy.gpu_cluster_spec, Facts(scope.namespace, dra_version=DRA_VERSIONS[0]))
        yield from first_stages(scope, policy.stored, operands)
        yield self._skip_failed(abandon_upgrades(scope.snapshot, scope.now))
        yield Plan(sticky_warnings=self._warn_of_running_jobs())
        yield from self._stop_workloads()
        yield self._remove_pools()
        yield self._clean_nodes(has_nfd=runs_our_nfd(scope) and NFD not in self.stuck)
        yield self._skip_failed(self._plan_daemon_rbac())
        yield self._skip_failed(self._delete_remaining_objects(operands))
        # Our finalizer stays while anything is left, or the garbage collector would delete the rest in any order.
        if pending := _pending_finalizers(scope.owned_objects):
            yield Plan.of(*pending)
        elif not (self.stuck or self.failures):
            yield drop_finalizer(policy.stored, FINALIZER, UNINSTALLED)

    def remaining(self) -> list[tuple[Key, str]]:
        """Return what is not removed yet, and why. Call this after `stages`. A pool in use is one entry."""
        remaining = []
        for pool in (*self.fleet.pools, self.fleet.policy):
            if not pool.stored:
                continue
            if pool.operand in self.drivers_in_use:
                remaining.append((pool.stored.key, self.drivers_in_use[pool.operand]))
            else:
                remaining += [(obj.key, self._why_remaining(obj)) for obj in pool.scope.owned_objects]
                remaining.append((pool.stored.key, self.stuck.get(pool.operand, "it is removed last.")))
        return remaining

    def _why_remaining(self, obj: Manifest) -> str:
        if pending := _pending_finalizers([obj]):
            return str(pending[0])
        return self.stuck.get(obj.operand, "it is removed once the earlier steps are done.")

    def _skip_failed(self, stage: Plan) -> Plan:
        """Drop the steps that have already failed, so that they do not hold up later stages."""
        stage.drop_blocked(self.failures)
        return stage

    def _skip_if_stuck(self, scope: Scope, operand: str, plan: Plan) -> Plan:
        """Return the operand's plan. If it cannot progress, record why, and keep it from holding up later stages."""
        pods = [pod for pod in scope.pods if pod.operand == operand]
        if causes := [self.failures[step.key] for step in plan.steps if step.key in self.failures]:
            self.stuck[operand] = f"{operand} could not be removed: {causes[0]}"
            return self._skip_failed(Plan(plan.steps))
        if plan.steps:
            return plan
        if pending := _pending_finalizers(scope.workloads_of(operand)):
            self.stuck[operand] = str(pending[0])
            return Plan.of(*pending)
        stopping = plan.conditions_with(Progress.SETTLING)
        if stopping and all(pod.is_overdue(scope.now) for pod in pods):
            self.stuck[operand] = str(stopping[0])
            return Plan.of(*(condition.with_progress(Progress.WAITING) for condition in stopping))
        return plan

    def _warn_of_running_jobs(self) -> list[str]:
        if not self.scope.workloads_of(KUBELET_PLUGIN):
            return []
        jobs = self.guard.jobs_on([node.name for node in self.nodes])
        if not jobs:
            return []
        return [
            "Running pods keep running. Until a DRA driver is installed again, no new pod can prepare a claim, and "
            f"these cannot finish stopping: {truncate_list(jobs, 10)}."
        ]

    def _stop_workloads(self) -> Iterator[Plan]:
        """Stop the operands that have ResourceClaims, then the kubelet plugin that they need, then the others."""
        running = [obj for obj in (*self.scope.workloads, *self.scope.pods) if obj.operand]
        operands = {obj.operand for obj in running if not is_pool_operand(obj.operand)}
        with_claims = {obj.operand for obj in running if obj.pod_spec.has_resource_claims}
        yield self._stop(with_claims)
        if self.stuck:
            self.stuck[KUBELET_PLUGIN] = f"{truncate_list(sorted(self.stuck))} cannot stop without it."
        else:
            yield self._stop({KUBELET_PLUGIN})
        yield self._stop(operands - with_claims - {KUBELET_PLUGIN})

    def _stop(self, operands: Collection[str]) -> Plan:
        stage = Plan()
        for operand in sorted(operands):
            plan = stop_named_operands(self.scope, {operand}, force=self.guard.force)
            stage += self._skip_if_stuck(self.scope, operand, plan)
        return stage

    def _remove_pools(self) -> Plan:
        stage = Plan()
        for pool in self.fleet.pools:
            if jobs := self._jobs_of(pool):
                why = f"its driver is used by {truncate_list(jobs)}. Uninstall again once those have ended."
                self.drivers_in_use[pool.operand] = why
                stage.warnings.append(f"{pool.scope.owner} stays, because {why}")
            elif KUBELET_PLUGIN in self.stuck:
                self.stuck[pool.operand] = f"{KUBELET_PLUGIN} still runs on it."
            else:
                driver = build_driver_operand(self.fleet, pool, self.nodes, {})
                stages = [self._delete_orphaned_config_maps(pool, stage)]
                stages += pool_teardown(pool, driver, force=self.guard.force)
                stage += self._skip_if_stuck(pool.scope, pool.operand, in_stages(stages))
        return stage

    def _delete_orphaned_config_maps(self, pool: Pool, planned: Plan) -> Plan:
        """Delete the ConfigMaps that an earlier uninstall left for this pool, unless a pool in use needs them."""
        still_needed = self._keys_used_by([other.operand for other in self.fleet.pools if self._jobs_of(other)])
        keys = self._keys_used_by([pool.operand]) - still_needed - {step.key for step in planned.steps}
        orphans = [
            obj for obj in pool.scope.list_objects(CONFIG_MAP) if obj.key in keys and obj.operand and not obj.owners
        ]
        return Plan([delete_step(obj, UNINSTALLED) for obj in orphans])

    def _jobs_of(self, pool: Pool) -> list[str]:
        return self.guard.jobs_on(self.fleet.nodes_running([pool.operand]))

    def _keys_used_by(self, operands: Collection[str]) -> set[Key]:
        workloads = (*self.scope.workloads, *self.fleet.daemon_sets.values())
        return {key for live in workloads if live.operand in operands for key in referenced_keys(live)}

    def _clean_nodes(self, *, has_nfd: bool) -> Plan:
        """Remove the nodes' labels. A node with a job keeps them, since DaemonSets that it needs may select on them."""
        keeps_our_labels = bool(self.stuck or self.drivers_in_use)
        busy_nodes = {node.name for node in self.nodes if self.guard.jobs_on([node.name])}

        def clean(node: Node) -> Node:
            if node.name in busy_nodes:
                return mark_nfd_labels_as_leftover(node) if has_nfd else node
            if not keeps_our_labels:
                node = without_our_labels(node)
            return without_nfd_labels(node) if has_nfd or has_leftover_nfd_labels(node) else node

        stage = clean_nodes(self.scope.snapshot, clean)
        why = "it keeps our labels while jobs or daemons run on it. Uninstall again once those have ended."
        stage.remaining += [
            (node.key, why) for node in self.nodes if node.name in busy_nodes and without_our_labels(node) != node
        ]
        # If this stage fails, NFD's objects have to stay. They tell the next run that NFD's labels are ours.
        return self._skip_if_stuck(self.scope, NFD, stage) if has_nfd else self._skip_failed(stage)

    def _plan_daemon_rbac(self) -> Plan:
        components = DomainComponents.discover(self.scope.snapshot, self.fleet.policy)
        # Our controller has stopped by the time this stage runs, unless it is stuck or orphaned.
        if CONTROLLER not in self.stuck and all(workload.owners for workload in self.scope.workloads_of(CONTROLLER)):
            components = components.without(lambda obj: obj.operand == CONTROLLER)
        return plan_daemon_rbac(components)

    def _delete_remaining_objects(self, operands: Sequence[Operand]) -> Plan:
        stage = drop_lease(self.scope)
        used_by_stuck = self._keys_used_by(self.stuck)
        used_by_drivers = self._keys_used_by(self.drivers_in_use)
        stage += delete_spec_record(self.scope)
        for obj in remaining_objects(self.scope, operands):
            if obj.key in used_by_drivers and obj.kind == CONFIG_MAP:
                stage.steps.append(patch_step(obj, obj.with_metadata(ownerReferences=None), "a driver still needs it"))
            elif obj.operand not in self.stuck and obj.key not in used_by_stuck:
                stage.steps.append(delete_step(obj, UNINSTALLED))
        if not (self.stuck or self._drivers_need_namespace_labels()):
            stage += restore_namespace(self.scope.snapshot, self.scope.namespace)
        return stage

    def _drivers_need_namespace_labels(self) -> bool:
        return bool(self.drivers_in_use and (self.fleet.openshift or self.fleet.policy.spec.psa.enabled))
