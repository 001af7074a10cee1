"""One pass over the policy in force: what it should hold, and what follows from that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from ..._common.data import Json, merged
from ..._common.errors import FleetError
from ..._engine.plan import Plan, in_stages
from ..._fleet.fleet import Fleet
from ..._fleet.nfd import (
    await_discovery,
    warn_if_nfd_labels_vanished,
    warn_of_uninspected_nodes,
    warn_of_unused_nfd_settings,
)
from ..._fleet.node_labels import has_nfd_labels, is_gpu_node
from ..._fleet.pools import Pool, read_policy, read_pools
from ..._fleet.resources import refuse_gpu_operator_objects
from ..._health.readiness import readiness_conditions, warn_of_untolerated_taints
from ..._health.status import RECONCILED, status_steps
from ..._k8s.kinds import NAMESPACE, Key
from ..._k8s.names import PREFIX
from ..._k8s.objects import Manifest
from ..._k8s.snapshot import POOLS, Snapshot
from ..._k8s.views import Node
from ..._operands.base.placement import placement_in
from ..._operands.nfd import NFD
from ..._rollout.pending import PendingUpgrades
from ..common.driver_guard import DriverGuard
from ..common.namespace import labels_for
from ..common.nodes import label_nodes
from ..common.pools import PoolPlans, recording, store_pools
from ..common.store import ResourceRequest, after_storing, store_resource
from .idle_rollout import roll_idle_nodes, rolls_on_idle_nodes
from .leftovers import remove_leftovers
from .stacks import STACKS
from .warnings import idle_patches, openshift_limits, overruled_labels, unfit_modules, unserved_monitor

# On a pool that came with the policy's file. It goes when the file no longer holds it.
_FROM_FILE = PREFIX + "stored-with-policy"


class PolicyReconciler:
    def __init__(
        self,
        request: ResourceRequest,
        snapshot: Snapshot,
        now: datetime,
        failures: Mapping[Key, str],
        resource: Manifest,
    ) -> None:
        self.request, self.failures, self.resource = request, failures, resource
        spec = request.spec
        if request.overlay:
            spec = merged((resource.get("spec") or {}) if spec is None else spec, request.overlay)
        self.policy = read_policy(snapshot, now, resource, request.namespace, spec, strict=request.strict)
        if request.spec is not None:
            self.policy = replace(self.policy, resource=request.marked(self.policy.resource, self.policy.stored))
        self.scope, self.stack, self.is_new = self.policy.scope, STACKS[request.kind], spec is not None

    def plan(self) -> Plan:
        if self.request.state == "absent" and not self.policy.stored:
            return self._uninstall()
        self.scope.snapshot.prefetch([Key(NAMESPACE, "", self.scope.namespace), *self.scope.queries])
        refuse_gpu_operator_objects(self.scope, self.policy.stored)
        if self.request.state == "absent" or (self.policy.is_leaving and self.request.state == "reconciled"):
            plan = self._uninstall()
            return plan if plan.steps else self._reported(plan)
        if self.policy.is_leaving:
            raise FleetError(
                f"{self.scope.owner} is being deleted, which cannot be undone. Nothing was changed. Finish that with "
                "state: absent or the uninstall playbook, then install again."
            )
        return self._reported(Plan(errors=[self.policy.problem])) if self.policy.problem else self.install()

    def _uninstall(self) -> Plan:
        policy = replace(self.policy, is_leaving=True)
        guard = DriverGuard(Fleet(policy, read_pools(policy, {})), force=self.request.force)
        leftovers = Plan() if policy.stored else remove_leftovers(guard)
        rest = self.stack.uninstall(guard, self.request, self.failures)
        return in_stages([leftovers, rest]) if leftovers.steps or leftovers.later or leftovers.settling else rest

    def _pools(self) -> list[Pool]:
        in_file = self.request.pools
        if in_file is None:
            return read_pools(self.policy, {})
        earlier = [one.name for one in self.scope.snapshot.list(POOLS) if _FROM_FILE in one.annotations]
        given: dict[str, Json | None] = {**dict.fromkeys(earlier), **in_file}
        return [
            replace(
                pool,
                resource=self.request.marked(pool.resource, pool.stored).with_metadata(
                    annotations={_FROM_FILE: "true"}
                ),
            )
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
        plan = store_resource(
            scope.snapshot,
            self.stack.crd(),
            type(policy.dra or spec),
            policy.stored,
            policy.resource,
            scope.namespace,
            labels,
        )
        plan += store_pools(fleet)
        plan = in_stages([*before, plan, *after])
        plan.notices += [*policy.notices, *openshift_limits(fleet), *unserved_monitor(fleet, self.request.spec)]

        guard = DriverGuard(fleet, force=self.request.force)
        work, nodes = label_nodes(guard)
        operands, beside = self.stack.operands(fleet, nodes)
        work += beside
        # The GPU Operator's drivers select on NFD's labels, which may blink while that rolls.
        exposed = [live.key for live in fleet.daemon_sets.values() if not placement_in(live.pod_spec)]
        operands = [replace(one, needs=exposed) if one.name == NFD else one for one in operands]
        work += guard.converge(policy, operands, nodes, spec.defined_config_maps)
        work += recording(policy)
        idle_only = rolls_on_idle_nodes(guard, operands)
        work += roll_idle_nodes(guard, idle_only, work)
        work.warnings += warn_if_nfd_labels_vanished(scope, spec)
        work.warnings += overruled_labels(spec, operands, scope.owner) + idle_patches(policy.dra or spec, operands)
        work.warnings += unfit_modules(fleet, nodes)
        pools = PoolPlans(guard, nodes, spec.defined_config_maps, self.failures)
        for pool in fleet.pools:
            own = pools.plans[pool.name]
            # Failing for one pool would keep a playbook from upgrading the others.
            work += replace(own, errors=[], stalls=own.errors + own.stalls)
            work.warnings += [pools.idleness(pool)] if fleet.why_idle(pool) and not pool.is_leaving else []
        work.drop_blocked(self.failures)
        outlook = PendingUpgrades(
            fleet, nodes, [*operands, *pools.operands.values()], is_replayed=self.request.is_replayed
        )
        work += outlook.of(*fleet.by_name)
        work.warnings += (
            warn_of_uninspected_nodes(work, nodes)
            + warn_of_unused_nfd_settings(scope, spec)
            + warn_of_untolerated_taints(scope, work)
        )

        if not after_storing(plan, work, is_new=self.is_new):
            return plan
        verdicts = Plan()
        for pool in fleet.pools:
            verdicts += pools.verdict(pool, outlook)
        plan.steps += verdicts.steps
        plan.waits[:0] = verdicts.waits + readiness_conditions(
            scope, operands, outlook.undisturbed, plan.held, idle_only
        )
        plan += await_discovery(scope, spec)
        return self._reported(plan, nodes)

    def _reported(self, plan: Plan, nodes: Sequence[Node] = ()) -> Plan:
        when_ready = RECONCILED
        if not plan.reasons and not any(map(is_gpu_node, nodes)):
            when_ready = ("NoGPUNodes", "No NVIDIA GPU was found on any node, so no operand runs.")
            if not any(map(has_nfd_labels, nodes)):
                when_ready = ("NFDLabelsMissing", "No node has NFD's labels, so no GPU can be found.")
            plan.warnings.append(when_ready[1])
        plan.steps += status_steps(self.resource, plan, self.scope, when_ready)
        return plan
