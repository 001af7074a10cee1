"""Plans one pass over a ClusterPolicy: which resource is meant, what it should hold, and what follows from that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from .._data import Json, some
from .._errors import FleetError
from .._objects import (
    CLUSTER_POLICY,
    NAMESPACE,
    PREFIX,
    WORKLOADS,
    Key,
    Manifest,
    Owner,
    annotations_of,
    is_terminating,
    key_of,
    kind_of,
    manifest,
    name_of,
    with_metadata,
)
from .._operands.cluster_policy import operands_of
from .._operands.nfd import NFD
from .._operands.operand import Operand
from .._spec.cluster_policy import ClusterPolicySpec
from .._spec.crd import cluster_policy_crd
from .discovery import await_discovery, unseen_by_preview, unused_settings
from .driver_guard import DriverGuard
from .facts import policy_facts
from .fleet import Fleet
from .node_labels import has_nfd_labels, is_gpu_node, unlabelled
from .nodes import label_nodes
from .objects import marked
from .pool_work import PoolWork, store_pools
from .pools import (
    DEFAULT_NAME,
    POLICIES,
    POOLS,
    Pool,
    policies_by_age,
    read_policy,
    read_pools,
    refuse_beside_gpu_operator,
)
from .readiness import stranded, unready
from .resource import Request, after_storing, operators_namespace, store
from .scope import OPERAND_KINDS
from .snapshot import NODES, Snapshot
from .status import RECONCILED, report, report_ignored
from .steps import Figure, Plan, delete
from .teardown import clean_nodes, in_stages
from .uninstall import uninstall
from .upgrade.outlook import Outlook
from .upgrade.record import abandon_upgrades
from .workloads import Template

# On a pool that came with the policy's file. It goes when the file no longer holds it.
_FROM_FILE = PREFIX + "stored-with-policy"


def plan_policy(request: Request, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
    """`failures` are the objects whose steps have failed in this run."""
    snapshot.expect([POLICIES, POOLS, NODES, key_of(cluster_policy_crd())])
    policies = policies_by_age(snapshot)
    oldest = name_of(policies[0]) if policies else ""
    name = request.name or (request.state == "reconciled" and oldest) or DEFAULT_NAME
    stored = next((policy for policy in policies if name_of(policy) == name), None)
    if oldest not in ("", name):
        plan = _beside_another(request, name, stored, oldest)
    elif stored or request.state == "present":
        if not (stored or request.namespace):
            request = replace(request, namespace=operators_namespace(snapshot))
        plan = _Pass(request, snapshot, now, failures, stored or manifest(CLUSTER_POLICY, name)).plan()
    elif request.state == "absent":
        plan = in_stages([abandon_upgrades(snapshot.list(NODES)), clean_nodes(snapshot, unlabelled)])
    else:
        plan = Plan(warnings=[f"No ClusterPolicy {name} is stored."] if request.name else [])
    if request.state == "reconciled" and not request.name:
        plan.steps += [step for younger in policies[1:] for step in report_ignored(younger)]
    plan.drop_blocked(failures)
    nodes = snapshot.list(NODES)
    plan.figures += [
        (Figure.POLICIES, len(policies)),
        (Figure.GPU_NODES, sum(map(is_gpu_node, nodes))),
        (Figure.HAS_NFD_LABELS, int(any(map(has_nfd_labels, nodes)))),
    ]
    return plan


def _beside_another(request: Request, name: str, stored: Manifest | None, oldest: str) -> Plan:
    fact = f"ClusterPolicy {oldest} is the one in force, and a cluster can have only one."
    if request.state == "present":
        raise FleetError(
            f"{fact} Nothing was changed. To change it, set name to {oldest} (operands_name). To replace it with "
            f"{name}, uninstall it first."
        )
    if stored is None:
        return Plan(warnings=[f"There is no ClusterPolicy {name}. {fact} To act on that, set name (operands_name)."])
    if request.state == "absent":
        return Plan([] if is_terminating(stored) else [delete(stored, "uninstalled")])
    return Plan(report_ignored(stored), waits=[f"ClusterPolicy {name} is ignored. {fact} Delete {name}."])


class _Pass:
    def __init__(
        self, request: Request, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str], resource: Manifest
    ) -> None:
        self.request, self.failures, self.resource = request, failures, resource
        self.policy = read_policy(snapshot, now, resource, request.namespace, request.spec, strict=request.strict)
        self.scope = self.policy.scope
        snapshot.expect([Key(NAMESPACE, "", self.scope.namespace), *map(self.scope.query, OPERAND_KINDS)])

    def plan(self) -> Plan:
        refuse_beside_gpu_operator(self.scope)
        if self.request.state == "absent" or (self.policy.is_leaving and self.request.state == "reconciled"):
            policy = replace(self.policy, is_leaving=True)
            guard = DriverGuard(Fleet(policy, read_pools(policy, {})), force=self.request.force)
            plan = uninstall(guard, self.resource, is_asked_for=self.request.state == "absent")
            return plan if plan.steps else self._reported(plan)
        if self.policy.is_leaving:
            raise FleetError(
                f"{self.scope.owner} is being deleted, which cannot be undone. Nothing was changed. Finish that with "
                "state: absent or the uninstall playbook, then install again."
            )
        return self._reported(Plan(errors=[self.policy.problem])) if self.policy.problem else self._install()

    def _pools(self) -> list[Pool]:
        in_file = self.request.pools
        if in_file is None:
            return read_pools(self.policy, {})
        earlier = [name_of(one) for one in self.scope.snapshot.list(POOLS) if _FROM_FILE in annotations_of(one)]
        given: dict[str, Json | None] = {**dict.fromkeys(earlier), **in_file}
        return [
            replace(pool, resource=with_metadata(pool.resource, annotations={_FROM_FILE: "true"}))
            if pool.name in in_file
            else pool
            for pool in read_pools(self.policy, given, strict=self.request.strict)
        ]

    def _install(self) -> Plan:
        policy, scope, spec = self.policy, self.scope, self.policy.spec
        fleet = Fleet(policy, self._pools())
        plan = store(scope.snapshot, cluster_policy_crd(), policy.stored, policy.resource, scope.namespace)
        plan += store_pools(fleet)
        plan.notices += policy.notices

        guard = DriverGuard(fleet, force=self.request.force)
        work, nodes = label_nodes(guard)
        operands = operands_of(spec, policy_facts(fleet, nodes))
        work += guard.converge(policy, operands, nodes, spec.defined_config_maps)
        work.warnings += _overruled_labels(spec, operands, scope.owner)
        pools = PoolWork(guard, nodes, spec.defined_config_maps, self.failures)
        for pool in fleet.pools:
            own = pools.plans[pool.name]
            # Failing for one pool would keep a playbook from upgrading the others.
            work += replace(own, errors=[], stalls=own.errors + own.stalls)
            work.warnings += [pools.idleness(pool)] if fleet.why_idle(pool) and not pool.is_leaving else []
        work.drop_blocked(self.failures)
        outlook = Outlook(fleet, nodes, [*operands, *pools.operands.values()], foresees=self.request.foresees)
        work += outlook.of(*fleet.by_name)
        work.warnings += unseen_by_preview(work, nodes) + unused_settings(scope, spec) + stranded(scope, work)

        if not after_storing(plan, work, is_new=self.request.spec is not None):
            return plan
        verdicts = Plan()
        for pool in fleet.pools:
            verdicts += pools.verdict(pool, outlook)
        plan.steps += verdicts.steps
        plan.waits[:0] = verdicts.waits + unready(scope, operands, outlook.undisturbed, plan.held)
        plan += await_discovery(scope, spec)
        return self._reported(plan, nodes)

    def _reported(self, plan: Plan, nodes: Sequence[Manifest] = ()) -> Plan:
        when_ready = RECONCILED
        if not plan.reasons and not any(map(is_gpu_node, nodes)):
            when_ready = ("NoGPUNodes", "No NVIDIA GPU was found on any node, so no operand runs.")
            if not any(map(has_nfd_labels, nodes)):
                when_ready = ("NFDLabelsMissing", "No node has NFD's labels, so no GPU can be found.")
            plan.warnings.append(when_ready[1])
        plan.steps += report(self.resource, plan, self.scope, when_ready)
        return plan


def _overruled_labels(spec: ClusterPolicySpec, operands: Sequence[Operand], owner: Owner) -> list[str]:
    warnings = []
    for key, value in spec.daemonsets.labels.items():
        overruled = [
            name_of(obj)
            for operand in operands
            for obj in operand.objects
            if operand.enabled and operand.name != NFD and kind_of(obj) in WORKLOADS
            if Template.of(marked(obj, operand.name, owner)).labels[key] != value
        ]
        if overruled:
            warnings.append(f"daemonsets.labels: {key} is not set on {some(overruled)}, whose pods are found by it.")
    return warnings
