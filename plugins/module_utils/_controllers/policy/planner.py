"""Plans for a ClusterPolicy or a GPUCluster: which resource is meant, and what kind of pass it gets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from ..._common.errors import FleetError
from ..._engine.guards import GPU_OPERATOR_DEPLOYMENTS
from ..._engine.plan import Metric, Plan, delete_step
from ..._fleet.fleet import Fleet
from ..._fleet.node_labels import has_nfd_labels, is_gpu_node
from ..._fleet.openshift import CLUSTER_VERSIONS
from ..._fleet.pools import policies_by_age, read_policy, read_pools
from ..._fleet.resources import operators_namespace, recorded_namespace
from ..._health.status import ignored_status_steps
from ..._k8s.kinds import CRD, Key
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import NODES, POLICIES, POOLS, Snapshot
from ..._k8s.views import manifest
from ..common.store import ResourceRequest
from .leftovers import with_owners_restored
from .reconciler import PolicyReconciler
from .stacks import STACKS


def plan_policy(request: ResourceRequest, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
    """`failures` are the objects whose steps have failed in this run."""
    kind, stack = request.kind, STACKS[request.kind]
    snapshot.prefetch([*POLICIES, POOLS, NODES, CLUSTER_VERSIONS, Key(CRD, "", kind.crd_name)])
    policies = policies_by_age(snapshot)
    alike = [policy for policy in policies if policy.kind == kind]
    covers_all = request.state == "reconciled" and not request.name
    name = request.name or (alike[0].name if covers_all and alike else stack.default_name)
    stored = next((policy for policy in alike if policy.name == name), None)
    if covers_all and not stored:
        plan = Plan()
    elif policies and policies[0] is not stored:
        plan = _beside_another(request, Key(kind, "", name), stored, policies[0].key)
    elif stored or request.state in ("present", "absent"):
        if request.takeover and not (request.namespace or recorded_namespace(stored)):
            request = replace(
                request, namespace=next((one.key.namespace for one in snapshot.list(GPU_OPERATOR_DEPLOYMENTS)), "")
            )
        if not (stored or request.namespace or request.state == "absent"):
            request = replace(request, namespace=request.usual_namespace or operators_namespace(snapshot))
        resource = stored or manifest(kind, name)
        if any(obj.is_terminating for obj in (resource, *snapshot.list(POOLS))):
            policy = read_policy(snapshot, now, resource, request.namespace, None, strict=False)
            snapshot = with_owners_restored(Fleet(policy, read_pools(policy, {})))
        plan = _planned(PolicyReconciler(request, snapshot, now, failures, resource))
    else:
        plan = Plan(warnings=[f"No {kind.name} {name} is stored."])
    if covers_all:
        plan.steps += [step for younger in alike[1:] for step in ignored_status_steps(younger)]
    nodes = snapshot.nodes()
    plan.figures += [
        (Metric.POLICIES, len(policies)),
        (Metric.GPU_NODES, sum(map(is_gpu_node, nodes))),
        (Metric.HAS_NFD_LABELS, int(any(map(has_nfd_labels, nodes)))),
    ]
    return plan


def _planned(one: PolicyReconciler) -> Plan:
    if not (one.request.takeover or one.request.state == "released"):
        return one.plan()
    # Every task is a new process, and few have a use for these.
    from ..takeover.planner import take_over
    from ..takeover.release import release_all

    if one.request.state == "released":
        return release_all(Fleet(one.policy, read_pools(one.policy, {})))
    return take_over(one) or one.plan()


def _beside_another(request: ResourceRequest, meant: Key, stored: Manifest | None, oldest: Key) -> Plan:
    if meant.kind == oldest.kind:
        fact, way = "a cluster can have only one", f"set name to {oldest.name} (operands_name)"
    else:
        fact, way = f"a {meant.kind.name} cannot run beside it", f"use the module {STACKS[oldest.kind].module}"
    fact = f"{oldest} is the one in force, and {fact}."
    if request.state == "present":
        raise FleetError(
            f"{fact} Nothing was changed. To change it, {way}. To replace it with {meant}, uninstall it first."
        )
    if stored is None or request.state == "released":
        return Plan(warnings=[f"There is no {meant}{' in force' * bool(stored)}. {fact} To act on that, {way}."])
    if request.state == "absent":
        return Plan([] if stored.is_terminating else [delete_step(stored, "uninstalled")])
    return Plan(ignored_status_steps(stored), waits=[f"{meant} is ignored. {fact} Delete {meant.name}."])
