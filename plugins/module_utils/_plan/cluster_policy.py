"""Plans one pass over a ClusterPolicy: which resource is meant, what it should hold, and what follows from that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from .._data import Json, some
from .._errors import FleetError, SpecError
from .._objects import (
    CLUSTER_POLICY,
    DAEMON_SET,
    NAMESPACE,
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
    operand_of,
)
from .._operands.cluster_policy import operands_of
from .._operands.driver import DRIVER
from .._operands.nfd import NFD
from .._operands.operand import Operand
from .._spec.cluster_policy import ClusterPolicySpec
from .._spec.crd import cluster_policy_crd
from .._spec.notices import notices
from .._spec.parse import Input, parse, salvage
from .._spec.pins import with_pins
from .converge import converge
from .discovery import await_discovery, runs_our_nfd, unseen_by_preview, unused_settings, without_nfd_labels
from .driver_guard import DriverGuard
from .driver_pools import survey
from .facts import gather_facts
from .node_labels import has_nfd_labels, is_gpu_node, unlabelled
from .nodes import label_nodes
from .objects import marked
from .readiness import stranded, unready
from .resource import managed, namespace_for, store
from .scope import OPERAND_KINDS, Scope
from .snapshot import NODES, Query, Snapshot
from .status import RECONCILED, report, report_ignored
from .steps import Plan, delete
from .teardown import clean_nodes, hand_back, tear_down
from .workloads import Template

DEFAULT_NAME = "cluster-policy"
_POLICIES = Query(CLUSTER_POLICY)


@dataclass(frozen=True)
class Request:
    state: Literal["present", "absent", "reconciled"] = "present"
    name: str = ""
    namespace: str = ""
    # Known to be valid. None means the stored spec.
    spec: Json | None = None
    strict: bool = True
    force: bool = False


def plan_policy(request: Request, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
    """`failures` are the objects whose steps have failed in this run."""
    snapshot.expect([_POLICIES, NODES, key_of(cluster_policy_crd())])
    policies = sorted(snapshot.list(_POLICIES), key=lambda one: (one["metadata"]["creationTimestamp"], name_of(one)))
    oldest = name_of(policies[0]) if policies else ""
    name = request.name or (request.state == "reconciled" and oldest) or DEFAULT_NAME
    stored = next((policy for policy in policies if name_of(policy) == name), None)
    if oldest not in ("", name):
        plan = _beside_another(request, name, stored, oldest)
    elif stored or request.state == "present":
        plan = _Pass(request, snapshot, now, failures, stored or manifest(CLUSTER_POLICY, name)).plan()
    else:
        missing = Plan(warnings=[f"No ClusterPolicy {name} is stored."] if request.name else [])
        plan = clean_nodes(snapshot, unlabelled) if request.state == "absent" else missing
    if request.state == "reconciled" and not request.name:
        plan.steps += [step for younger in policies[1:] for step in report_ignored(younger)]
    plan.drop_blocked(failures)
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
        self.stored = resource if "uid" in resource["metadata"] else None
        namespace = namespace_for(self.stored, request.namespace)
        self.scope = Scope(snapshot, Owner.of(resource), namespace, now)
        snapshot.expect([Key(NAMESPACE, "", namespace), *map(self.scope.query, OPERAND_KINDS)])

    def plan(self) -> Plan:
        self._refuse_beside_gpu_operator()
        if self.request.state == "absent":
            return self._uninstall()
        if not is_terminating(self.resource):
            return self._install()
        if self.request.state == "reconciled":
            return self._uninstall()
        raise FleetError(
            f"{self.scope.owner} is being deleted, which cannot be undone. Nothing was changed. Finish that with "
            "state: absent or the uninstall playbook, then install again."
        )

    def _refuse_beside_gpu_operator(self) -> None:
        for live in self.scope.live(DAEMON_SET):
            if "nvidia.com/last-applied-hash" in annotations_of(live) and not operand_of(live):
                raise FleetError(
                    f"{key_of(live)} is managed by NVIDIA's GPU Operator, and taking over from it is not built yet. "
                    "Nothing was changed. Uninstall the GPU Operator first."
                )

    def _install(self) -> Plan:
        request, scope = self.request, self.scope
        kept = self.resource.get("spec") or {}
        given, warnings = with_pins(kept if request.spec is None else request.spec, kept)
        try:
            spec, unknown = parse(ClusterPolicySpec, Input(f"The stored {scope.owner}", given), strict=request.strict)
        except SpecError as error:
            if request.spec is not None:
                raise
            return self._reported(Plan(errors=[str(error)]))
        # A resource that someone else wrote keeps its form; one of ours shows every setting, as Helm's does.
        stored_spec = given if self.stored and request.spec is None else spec.dump()
        wanted = managed({**self.resource, "spec": stored_spec}, scope.namespace)
        plan = store(scope.snapshot, cluster_policy_crd(), self.stored, wanted, scope.namespace)
        plan.notices += (unknown if request.spec is None else []) + warnings + notices(spec)

        guard = DriverGuard(scope, spec.operator.runtime_class, request.force)
        work, nodes = label_nodes(guard, spec)
        operands = operands_of(spec, gather_facts(scope, spec, nodes))
        work += _converge_guarded(guard, operands, nodes)
        work.warnings += _overruled_labels(spec, operands, scope.owner)
        work.drop_blocked(self.failures)
        if spec.driver.enabled:
            work += survey(guard, work, nodes)
        work.warnings += unseen_by_preview(work, nodes) + unused_settings(scope, spec) + stranded(scope, work)

        if plan.steps or plan.later or plan.held:
            if work.vetoes and request.spec is not None:
                raise FleetError("\n".join([*work.vetoes, "Nothing was changed."]))
            plan += work.postpone()
            return plan
        plan += work
        if plan.steps:
            return plan
        plan.waits[:0] = unready(scope, operands, nodes, plan.held)
        plan += await_discovery(scope, spec)
        return self._reported(plan, nodes)

    def _uninstall(self) -> Plan:
        scope = self.scope
        spec = salvage(ClusterPolicySpec, self.resource.get("spec") or {})
        operands = operands_of(spec, gather_facts(scope, spec, scope.snapshot.list(NODES)))
        guard = DriverGuard(scope, spec.operator.runtime_class, self.request.force)
        served = guard.nodes_of(filter(scope.owner.owns, scope.workloads_of(DRIVER)))
        if objection := guard.objection(served, "Uninstalling"):
            if not is_terminating(self.resource):
                raise FleetError(f"{objection} Nothing was changed.")
            plan = hand_back(scope, operands)
            (plan.errors if self.request.state == "absent" else plan.waits).append(objection)
            return self._reported(plan)
        clean = (lambda node: without_nfd_labels(unlabelled(node))) if runs_our_nfd(scope) else unlabelled
        plan = tear_down(scope, self.resource, operands, clean, force=self.request.force)
        if self.request.force and guard.jobs_on(served):
            plan.notices += guard.toll(served)
        return plan if plan.steps else self._reported(plan)

    def _reported(self, plan: Plan, nodes: Sequence[Manifest] = ()) -> Plan:
        when_ready = RECONCILED
        if not plan.reasons and not any(map(is_gpu_node, nodes)):
            when_ready = ("NoGPUNodes", "No NVIDIA GPU was found on any node, so no operand runs.")
            if not any(map(has_nfd_labels, nodes)):
                when_ready = ("NFDLabelsMissing", "No node has NFD's labels, so no GPU can be found.")
            plan.warnings.append(when_ready[1])
        plan.steps += report(self.resource, plan, self.scope.namespace, self.scope.now, when_ready)
        return plan


def _converge_guarded(guard: DriverGuard, operands: Sequence[Operand], nodes: Sequence[Manifest]) -> Plan:
    """If the spec would remove a driver that jobs are using, the driver is held as it is."""
    plan = converge(guard.scope, operands)
    losses = guard.losses(plan, nodes)
    is_enabled = any(operand.name == DRIVER and operand.enabled for operand in operands)
    deed = "the new tolerations or node selector" if is_enabled else "driver.enabled: false"
    if objection := guard.objection(losses, deed):
        held = [replace(one, enabled=True, blocked=objection) if one.name == DRIVER else one for one in operands]
        plan = converge(guard.scope, held)
        plan.vetoes.append(f"{DRIVER}: {objection}")
    else:
        plan.notices += guard.toll(losses)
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
