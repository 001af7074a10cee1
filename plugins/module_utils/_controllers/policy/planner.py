"""This module finds the ClusterPolicy or GPUCluster that a request means, and hands it to the right planner."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from functools import partial

from ..._engine.conditions import Condition, Reason, RefusedError
from ..._engine.guards import GPU_OPERATOR_DEPLOYMENTS
from ..._engine.plan import Failures, Metric, Plan, delete_step
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import has_nfd_labels, is_gpu_node
from ..._fleet.openshift import CLUSTER_VERSIONS
from ..._fleet.ownership import operator_namespace, recorded_namespace
from ..._fleet.pools import NO_EDIT, policies_by_age, read_policy, read_pools
from ..._health.status import ignored_status_steps
from ..._k8s.kinds import CRD, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import NODES, POLICIES, POOLS, ROLLOUTS, Query, Snapshot
from ..._k8s.views import manifest
from ..common.live_reads import with_live_reads
from ..common.store import ResourceRequest
from .kinds import POLICY_KINDS
from .reconciler import PolicyReconciler


def plan_policy(request: ResourceRequest, snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
    kind = request.kind
    covers_all = request.state == "reconciled" and not request.name
    if covers_all and request.in_operator and not snapshot.list(Query(kind)) and (others := policies_by_age(snapshot)):
        # The module of the other kind counts the nodes, so that their changes need not wake this one.
        return Plan(metrics=[(Metric.POLICIES, len(others))])
    snapshot.prefetch([*POLICIES, POOLS, ROLLOUTS, NODES, CLUSTER_VERSIONS, Key(CRD, "", kind.crd_name)])
    policies = policies_by_age(snapshot)
    of_kind = [policy for policy in policies if policy.kind == kind]
    name = request.name or (of_kind[0].name if covers_all and of_kind else POLICY_KINDS[kind].default_name)
    stored = next((policy for policy in of_kind if policy.name == name), None)
    if covers_all and not stored:
        plan = Plan()
    elif policies and policies[0] is not stored:
        plan = _plan_ignored_policy(request, Key(kind, "", name), stored, in_force=policies[0].key)
    elif stored or request.state in ("present", "absent"):
        request = replace(request, namespace=_choose_namespace(request, snapshot, stored))
        plan = _plan_policy_in_force(request, snapshot, now, failures, stored or manifest(kind, name))
    else:
        plan = Plan(warnings=[f"No {kind.name} {name} is stored."])
    if covers_all:
        plan.steps += [step for younger in of_kind[1:] for step in ignored_status_steps(younger)]
    nodes = snapshot.nodes()
    plan.metrics += [
        (Metric.POLICIES, len(policies)),
        (Metric.GPU_NODES, snapshot.count_with_peers(node.name for node in nodes if is_gpu_node(node))),
        (Metric.HAS_NFD_LABELS, int(any(map(has_nfd_labels, nodes)))),
    ]
    return with_live_reads(plan, snapshot)


def plan_stored_operands(snapshot: Snapshot, now: datetime, failures: Failures) -> Plan:
    """Plan the operands of the policy in force and of its pools, as they are stored. driver_upgrade needs this."""
    request = ResourceRequest("reconciled", strict=False, in_operator=True, kind=policies_by_age(snapshot)[0].kind)
    return plan_policy(request, snapshot, now, failures)


def _choose_namespace(request: ResourceRequest, snapshot: Snapshot, stored: Manifest | None) -> str:
    """An empty result leaves the choice to what the resource has recorded, or else to the default."""
    if request.namespace:
        return request.namespace
    if request.takeover and not recorded_namespace(stored) and (operators := snapshot.list(GPU_OPERATOR_DEPLOYMENTS)):
        return operators[0].namespace
    if stored or request.state == "absent":
        return ""
    return request.file_namespace or operator_namespace(snapshot)


def _plan_policy_in_force(
    request: ResourceRequest, snapshot: Snapshot, now: datetime, failures: Failures, resource: Manifest
) -> Plan:
    # Ansible compiles what a task imports for each run, and few runs uninstall, take over or release.
    if any(obj.is_terminating for obj in (resource, *snapshot.list(POOLS))):
        from .leftovers import with_owners_restored

        policy = read_policy(snapshot, now, resource, request.namespace, NO_EDIT, strict=False)
        snapshot = with_owners_restored(Fleet(policy, read_pools(policy, {})))
    new_reconciler = partial(PolicyReconciler, now=now, failures=failures, key=resource.key)
    if request.takeover:
        from ..takeover.planner import take_over

        if plan := take_over(request, snapshot, new_reconciler):
            return plan
    reconciler = new_reconciler(request, snapshot)
    if request.state == "released":
        from ..takeover.release import release_all

        return release_all(Fleet(reconciler.policy, read_pools(reconciler.policy, {})), force=request.force)
    return reconciler.plan()


def _plan_ignored_policy(request: ResourceRequest, meant: Key, stored: Manifest | None, in_force: Key) -> Plan:
    if meant.kind == in_force.kind:
        rule, advice = "a cluster can have only one", f"set name to {in_force.name} (operands_name)"
    else:
        rule, advice = (
            f"a {meant.kind.name} cannot run beside it",
            f"use the module {POLICY_KINDS[in_force.kind].module}",
        )
    cause = f"{in_force} is the one in force, and {rule}."
    if request.state == "present":
        remediation = f"To change it, {advice}. To replace it with {meant}, uninstall it first."
        raise RefusedError.because(
            Reason.OTHER_POLICY_IN_FORCE, in_force, f"it is the one in force, and {rule}.", remediation
        )
    if stored is None or request.state == "released":
        missing = f"{meant} in force" if stored else str(meant)
        return Plan(warnings=[f"There is no {missing}. {cause} To act on that, {advice}."])
    if request.state == "absent":
        from ..common.teardown import UNINSTALLED

        return Plan([] if stored.is_terminating else [delete_step(stored, UNINSTALLED)])
    ignored = Condition.waiting(Reason.OTHER_POLICY_IN_FORCE, meant, f"it is ignored. {cause}", f"Delete {meant.name}.")
    return Plan(ignored_status_steps(stored), conditions=[ignored])
