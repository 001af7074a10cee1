"""Removes a GPUCluster as far as it can. It waits for no job and no daemon, and takes from them nothing they run on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ..._common.text import truncate_list
from ..._engine.conditions import Condition, Progress
from ..._engine.plan import Failures, Plan, delete_step, in_stages, patch_step
from ..._fleet.facts import build_driver_operand
from ..._fleet.nfd import has_leftover_nfd_labels, mark_nfd_labels_as_leftover, runs_our_nfd, without_nfd_labels
from ..._fleet.pools import Pool
from ..._fleet.resources import FINALIZER
from ..._fleet.scope import Scope
from ..._fleet.spec_record import drop_record
from ..._k8s.kinds import CONFIG_MAP, DRA_VERSIONS, Key
from ..._k8s.objects import Manifest
from ..._k8s.views import Node
from ..._operands.base.operand import Facts, Operand
from ..._operands.dra.controller import CONTROLLER
from ..._operands.dra.kubelet_plugin import KUBELET_PLUGIN
from ..._operands.driver.pools import is_pool_operand
from ..._operands.gpu_cluster import gpu_cluster_operands
from ..._operands.nfd import NFD
from ..._rollout.record import abandon_upgrades
from ..common.driver_guard import DriverGuard
from ..common.namespace import restore_namespace
from ..common.nodes import without_our_labels
from ..common.pools import pool_teardown
from ..common.store import ResourceRequest
from ..common.teardown import (
    UNINSTALLED,
    clean_nodes,
    drop_finalizer,
    drop_lease,
    first_stages,
    held_by_finalizers,
    remaining_objects,
    stop_operands,
)
from ..workloads.usage import references
from .daemon_account import plan_identity
from .survey import Survey

_NOT_REACHED = "it goes once the steps before it are done."


def uninstall_dra(guard: DriverGuard, _request: ResourceRequest, failures: Failures) -> Plan:
    teardown = _Teardown(guard, failures)
    plan = in_stages(teardown.stages())
    left = dict(teardown.left() + plan.remaining)
    failed = {key: str(condition) for key, condition in failures.items()}
    plan.remaining = list((left | failed).items())
    return plan


def _finalizers_on(obj: Manifest) -> list[Condition]:
    return [held.with_progress(Progress.WAITING) for held in held_by_finalizers(obj)] if obj.is_terminating else []


class _Teardown:
    def __init__(self, guard: DriverGuard, failures: Failures) -> None:
        self.guard, self.fleet, self.scope, self.failures = guard, guard.fleet, guard.fleet.scope, failures
        self.nodes = self.scope.snapshot.nodes()
        # By operand, why it cannot be removed in this run. For a pool in use, that is no failure.
        self.stuck: dict[str, str] = {}
        self.in_use: dict[str, str] = {}

    def stages(self) -> Iterator[Plan]:
        scope, policy = self.scope, self.fleet.policy
        if not (policy.stored and policy.dra):
            yield self._despite_failures(abandon_upgrades(self.nodes))
            yield self._pools()
            yield self._nodes(has_nfd=False)
            yield self._despite_failures(plan_identity(Survey.take(scope.snapshot, None)))
            return
        operands = gpu_cluster_operands(policy.dra, Facts(scope.namespace, dra_version=DRA_VERSIONS[0]))
        yield from first_stages(scope, policy.stored, operands)
        yield self._despite_failures(abandon_upgrades(self.nodes))
        yield Plan(sticky_warnings=self._toll())
        yield from self._workloads()
        yield self._pools()
        yield self._nodes(has_nfd=runs_our_nfd(scope) and NFD not in self.stuck)
        yield self._despite_failures(self._identity())
        yield self._despite_failures(self._rest(operands))
        # Kubernetes would otherwise remove what is left, in no order.
        if held := [line for obj in scope.ours for line in _finalizers_on(obj)]:
            yield Plan.of(*held)
        elif not (self.stuck or self.failures):
            yield drop_finalizer(policy.stored, FINALIZER, UNINSTALLED)

    def left(self) -> list[tuple[Key, str]]:
        """Ask after the stages. What a pool in use consists of is not listed apart from it."""
        found = []
        for pool in (*self.fleet.pools, self.fleet.policy):
            if pool.stored and pool.operand in self.in_use:
                found.append((pool.stored.key, self.in_use[pool.operand]))
            elif pool.stored:
                found += [
                    (obj.key, next(map(str, _finalizers_on(obj)), self.stuck.get(obj.operand, _NOT_REACHED)))
                    for obj in pool.scope.ours
                ]
                found.append((pool.stored.key, self.stuck.get(pool.operand, "it goes last.")))
        return found

    def _toll(self) -> list[str]:
        jobs = self.guard.jobs_on([node.name for node in self.nodes]) if self.scope.workloads_of(KUBELET_PLUGIN) else []
        cost = "Until a DRA driver is back, no new pod can prepare a claim, and these cannot finish stopping"
        return [f"Running pods go on. {cost}: {truncate_list(jobs, 10)}."] * bool(jobs)

    def _despite_failures(self, stage: Plan) -> Plan:
        stage.drop_blocked(self.failures)
        return stage

    def _attempt(self, scope: Scope, operand: str, part: Plan) -> Plan:
        """A part that cannot go on is noted, and holds up no later stage."""
        pods = [pod for pod in scope.pods if pod.operand == operand]
        if causes := [self.failures[step.key] for step in part.steps if step.key in self.failures]:
            self.stuck[operand] = f"{operand} could not be removed: {causes[0]}"
            return self._despite_failures(Plan(part.steps))
        if held := [line for obj in scope.workloads_of(operand) if not part.steps for line in _finalizers_on(obj)]:
            self.stuck[operand] = str(held[0])
            return Plan.of(*held)
        stopping = part.conditions_with(Progress.SETTLING)
        if stopping and not part.steps and all(pod.is_overdue(scope.now) for pod in pods):
            self.stuck[operand] = str(stopping[0])
            return Plan.of(*(condition.with_progress(Progress.WAITING) for condition in stopping))
        return part

    def _workloads(self) -> Iterator[Plan]:
        running = [obj for obj in (*self.scope.workloads, *self.scope.pods) if obj.operand]
        operands = {name for name in (obj.operand for obj in running) if not is_pool_operand(name)}
        holders = {obj.operand for obj in running if obj.pod_spec.has_resource_claims}
        yield self._stop(holders)
        if self.stuck:
            self.stuck[KUBELET_PLUGIN] = f"{truncate_list(sorted(self.stuck))} cannot stop without it."
        else:
            yield self._stop({KUBELET_PLUGIN})
        yield self._stop(operands - holders - {KUBELET_PLUGIN})

    def _stop(self, operands: Collection[str]) -> Plan:
        stage = Plan()
        for name in sorted(operands):
            stage += self._attempt(self.scope, name, stop_operands(self.scope, name.__eq__, force=self.guard.force))
        return stage

    def _pools(self) -> Plan:
        stage, is_needed = Plan(), KUBELET_PLUGIN in self.stuck
        for pool in self.fleet.pools:
            if jobs := self._jobs_of(pool):
                why = f"its driver is used by {truncate_list(jobs)}. Uninstall again once those have ended."
                self.in_use[pool.operand] = why
                stage.warnings.append(f"{pool.scope.owner} stays, because {why}")
            elif is_needed:
                self.stuck[pool.operand] = f"{KUBELET_PLUGIN} still runs on it."
            else:
                steps = pool_teardown(
                    pool, build_driver_operand(self.fleet, pool, self.nodes, {}), force=self.guard.force
                )
                stage += self._attempt(pool.scope, pool.operand, in_stages([self._orphans(pool, stage), *steps]))
        return stage

    def _orphans(self, pool: Pool, stage: Plan) -> Plan:
        """The ConfigMaps that an earlier uninstall let go of for this pool, unless another still needs them."""
        others = self._used_by([one.operand for one in self.fleet.pools if self._jobs_of(one)])
        keys = self._used_by([pool.operand]) - others - {step.key for step in stage.steps}
        maps = (obj for obj in pool.scope.live(CONFIG_MAP) if obj.key in keys)
        return Plan([delete_step(obj, UNINSTALLED) for obj in maps if obj.operand and not obj.owners])

    def _jobs_of(self, pool: Pool) -> list[str]:
        return self.guard.jobs_on(self.fleet.nodes_running([pool.operand]))

    def _used_by(self, operands: Collection[str]) -> set[Key]:
        workloads = (*self.scope.workloads, *self.fleet.daemon_sets.values())
        return {key for live in workloads if live.operand in operands for key in references(live)}

    def _nodes(self, *, has_nfd: bool) -> Plan:
        """A node with a job keeps its labels, since DaemonSets that the job relies on may select on them."""
        keeps_ours, busy = (
            self.stuck or self.in_use,
            {name for name in (node.name for node in self.nodes) if self.guard.jobs_on([name])},
        )

        def clean(node: Node) -> Node:
            if node.name in busy:
                return mark_nfd_labels_as_leftover(node) if has_nfd else node
            node = node if keeps_ours else without_our_labels(node)
            return without_nfd_labels(node) if has_nfd or has_leftover_nfd_labels(node) else node

        stage = clean_nodes(self.scope.snapshot, clean)
        why = "it keeps our labels while jobs or daemons run on it. Uninstall again once those have ended."
        stage.remaining += [
            (node.key, why) for node in self.nodes if node.name in busy and without_our_labels(node) != node
        ]
        # Its objects are how the next run knows whose the labels are.
        return self._attempt(self.scope, NFD, stage) if has_nfd else self._despite_failures(stage)

    def _identity(self) -> Plan:
        """This stage is due only once our controller has stopped, unless that is stuck."""
        survey = Survey.take(self.scope.snapshot, self.fleet.policy)
        if CONTROLLER not in self.stuck and all(workload.owners for workload in self.scope.workloads_of(CONTROLLER)):
            survey = survey.without(lambda obj: obj.operand == CONTROLLER)
        return plan_identity(survey)

    def _rest(self, operands: Sequence[Operand]) -> Plan:
        stage, needed, lent = drop_lease(self.scope), self._used_by(self.stuck), self._used_by(self.in_use)
        stage += drop_record(self.scope)
        for obj in remaining_objects(self.scope, operands):
            if obj.key in lent and obj.kind == CONFIG_MAP:
                stage.steps.append(patch_step(obj, obj.with_metadata(ownerReferences=None), "a driver still needs it"))
            elif obj.operand not in self.stuck and obj.key not in needed:
                stage.steps.append(delete_step(obj, UNINSTALLED))
        if not (self.stuck or (self.in_use and (self.fleet.openshift or self.fleet.policy.spec.psa.enabled))):
            stage += restore_namespace(self.scope.snapshot, self.scope.namespace)
        return stage
