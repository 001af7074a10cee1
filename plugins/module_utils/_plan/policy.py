"""Plans one pass over a ClusterPolicy or a GPUCluster: which is meant, what it should hold, and what follows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from .._data import Json, dig, merged
from .._errors import FleetError
from .._objects import (
    CRD,
    NAMESPACE,
    PREFIX,
    Key,
    Manifest,
    annotations_of,
    finalizers_of,
    is_terminating,
    key_of,
    kind_of,
    manifest,
    name_of,
    pod_spec_of,
    with_metadata,
)
from .._operands.nfd import NFD
from .._operands.operand import Operand
from .._operands.placement import placement_in
from .advice import idle_patches, overruled_labels, unfit_modules
from .discovery import await_discovery, unseen_by_preview, unused_settings
from .driver_guard import DriverGuard
from .fleet import Fleet
from .namespace import labels_for
from .node_labels import has_nfd_labels, is_gpu_node
from .nodes import label_nodes
from .openshift import CLUSTER_VERSIONS
from .pool_work import PoolWork, store_pools
from .pools import (
    POLICIES,
    POOLS,
    Pool,
    policies_by_age,
    read_policy,
    read_pools,
)
from .readiness import stranded, unready
from .resource import FINALIZER, Request, after_storing, operators_namespace, recorded_namespace, store
from .snapshot import NODES, Snapshot
from .stacks import STACKS
from .status import RECONCILED, report, report_ignored
from .steps import Figure, Plan, delete
from .takeover.adoption import Adoption
from .takeover.handover import chart_settings, has_anything_to_take, refuse_new_upgrades, release_all, running_driver
from .takeover.retirement import Upstream
from .takeover.upstream import OPERATORS, RELEASED, refuse_what_is_its
from .teardown import in_stages
from .upgrade.outlook import Outlook

# On a pool that came with the policy's file. It goes when the file no longer holds it.
_FROM_FILE = PREFIX + "stored-with-policy"


def plan_policy(request: Request, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str]) -> Plan:
    """`failures` are the objects whose steps have failed in this run."""
    kind, stack = request.kind, STACKS[request.kind]
    snapshot.expect([*POLICIES, POOLS, NODES, CLUSTER_VERSIONS, Key(CRD, "", f"{kind.plural}.{kind.group}")])
    policies = policies_by_age(snapshot)
    alike = [policy for policy in policies if kind_of(policy) == kind]
    covers_all = request.state == "reconciled" and not request.name
    name = request.name or (name_of(alike[0]) if covers_all and alike else stack.default_name)
    stored = next((policy for policy in alike if name_of(policy) == name), None)
    if covers_all and not stored:
        plan = Plan()
    elif policies and policies[0] is not stored:
        plan = _beside_another(request, Key(kind, "", name), stored, key_of(policies[0]))
    elif stored or request.state in ("present", "absent"):
        if request.takeover and not (request.namespace or recorded_namespace(stored)):
            request = replace(request, namespace=next((key_of(one).namespace for one in snapshot.list(OPERATORS)), ""))
        if not (stored or request.namespace or request.state == "absent"):
            request = replace(request, namespace=request.usual_namespace or operators_namespace(snapshot))
        plan = _Pass(request, snapshot, now, failures, stored or manifest(kind, name)).plan()
    else:
        plan = Plan(warnings=[f"No {kind.name} {name} is stored."])
    if covers_all:
        plan.steps += [step for younger in alike[1:] for step in report_ignored(younger)]
    plan.drop_blocked(failures)
    nodes = snapshot.list(NODES)
    plan.figures += [
        (Figure.POLICIES, len(policies)),
        (Figure.GPU_NODES, sum(map(is_gpu_node, nodes))),
        (Figure.HAS_NFD_LABELS, int(any(map(has_nfd_labels, nodes)))),
    ]
    return plan


def _beside_another(request: Request, meant: Key, stored: Manifest | None, oldest: Key) -> Plan:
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
        return Plan([] if is_terminating(stored) else [delete(stored, "uninstalled")])
    return Plan(report_ignored(stored), waits=[f"{meant} is ignored. {fact} Delete {meant.name}."])


class _Pass:
    def __init__(
        self, request: Request, snapshot: Snapshot, now: datetime, failures: Mapping[Key, str], resource: Manifest
    ) -> None:
        self.request, self.failures, self.resource = request, failures, resource
        spec = request.spec
        if request.overlay:
            spec = merged((resource.get("spec") or {}) if spec is None else spec, request.overlay)
        self.policy = read_policy(snapshot, now, resource, request.namespace, spec, strict=request.strict)
        self.scope, self.stack, self.is_new = self.policy.scope, STACKS[request.kind], spec is not None

    def plan(self) -> Plan:
        if self.request.state == "absent" and not self.policy.stored:
            return self._uninstall()
        self.scope.snapshot.expect([Key(NAMESPACE, "", self.scope.namespace), *self.scope.queries])
        if self.request.state == "released":
            return release_all(Fleet(self.policy, read_pools(self.policy, {})))
        if self.request.takeover and has_anything_to_take(
            upstream := Upstream(self.scope.snapshot, self.policy.stored), self.policy
        ):
            return self._take_over(upstream)
        refuse_what_is_its(self.scope, self.policy.stored)
        if self.request.state == "absent" or (self.policy.is_leaving and self.request.state == "reconciled"):
            plan = self._uninstall()
            return plan if plan.steps else self._reported(plan)
        if self.policy.is_leaving:
            raise FleetError(
                f"{self.scope.owner} is being deleted, which cannot be undone. Nothing was changed. Finish that with "
                "state: absent or the uninstall playbook, then install again."
            )
        return self._reported(Plan(errors=[self.policy.problem])) if self.policy.problem else self.install()

    def _take_over(self, upstream: Upstream) -> Plan:
        """All of it is planned before the first write, so whatever is refused leaves the GPU Operator running."""
        request, scope, stored = self.request, self.scope, self.policy.stored
        if self.policy.is_leaving or self.policy.problem:
            raise FleetError(
                self.policy.problem or f"{scope.owner} is being deleted, so it is too late to take it over."
            )
        stopping, retiring = upstream.stop(scope.now), upstream.retire(force=request.force)
        is_stored_by_us = stored and (FINALIZER in finalizers_of(stored) or RELEASED in annotations_of(stored))
        if request.spec is None and not is_stored_by_us:
            request = replace(request, overlay=merged(chart_settings(upstream), request.overlay or {}))

        def pass_on(snapshot: Snapshot) -> _Pass:
            return _Pass(request, snapshot, scope.now, self.failures, self.resource)

        def read(snapshot: Snapshot) -> tuple[Fleet, Sequence[Operand]]:
            fleet = pass_on(snapshot).fleet()
            return fleet, self.stack.operands(fleet, snapshot.list(NODES))[0]

        found = pass_on(scope.snapshot).fleet()
        knows_nfd = request.spec is not None or upstream.content or "nfd" in dig(found.policy.resource, "spec")
        adoption = Adoption(upstream, found, read, with_nfd=bool(knows_nfd))
        if image := running_driver(pass_on(adoption.snapshot).fleet(), [request.spec, dig(stored, "spec")]):
            request = replace(request, overlay=merged(image, request.overlay or {}))
            adoption = Adoption(upstream, found, read, with_nfd=bool(knows_nfd))
        others, daemon_sets = adoption.stages()
        plan = pass_on(adoption.snapshot).install(before=[stopping], after=[others, retiring, daemon_sets])
        if not request.force:
            refuse_new_upgrades(found, plan.upgrades)
        if plan.failures and stopping.steps:
            raise FleetError("\n".join([*plan.failures, "Nothing was changed."]))
        return plan

    def _uninstall(self) -> Plan:
        policy = replace(self.policy, is_leaving=True)
        guard = DriverGuard(Fleet(policy, read_pools(policy, {})), force=self.request.force)
        return self.stack.uninstall(guard, self.request, self.failures)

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

    def fleet(self) -> Fleet:
        return Fleet(self.policy, self._pools())

    def install(self, before: Sequence[Plan] = (), after: Sequence[Plan] = ()) -> Plan:
        """Those stages come before and after the storing, and all of them before the operands."""
        policy, scope, spec, fleet = self.policy, self.scope, self.policy.spec, self.fleet()
        labels = labels_for(
            scope.namespace,
            has_claims=bool(policy.dra),
            is_privileged=spec.psa.enabled,
            is_openshift=bool(fleet.openshift),
        )
        plan = store(scope.snapshot, self.stack.crd(), policy.stored, policy.resource, scope.namespace, labels)
        plan += store_pools(fleet)
        plan = in_stages([*before, plan, *after])
        plan.notices += policy.notices

        guard = DriverGuard(fleet, force=self.request.force)
        work, nodes = label_nodes(guard)
        operands, beside = self.stack.operands(fleet, nodes)
        work += beside
        # The GPU Operator's drivers select on NFD's labels, which may blink while that rolls.
        exposed = [key_of(live) for live in fleet.daemon_sets.values() if not placement_in(pod_spec_of(live))]
        operands = [replace(one, needs=exposed) if one.name == NFD else one for one in operands]
        work += guard.converge(policy, operands, nodes, spec.defined_config_maps)
        work.warnings += overruled_labels(spec, operands, scope.owner) + idle_patches(policy.dra or spec, operands)
        work.warnings += unfit_modules(fleet, nodes)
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

        if not after_storing(plan, work, is_new=self.is_new):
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
