"""This module reconciles the ClusterPolicy or the GPUCluster that is in force."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from ..._api.nvidia_driver import DEFAULT_POOL
from ..._common.data import dig
from ..._engine.conditions import Condition, Progress, Reason, RefusedError
from ..._engine.plan import Failures, Plan, in_stages
from ..._fleet.fleet import Fleet
from ..._fleet.nfd import (
    plan_wait_for_nfd,
    warn_if_nfd_labels_vanished,
    warn_of_uninspected_nodes,
    warn_of_unused_nfd_settings,
)
from ..._fleet.node_labels import has_nfd_labels, is_gpu_node
from ..._fleet.ownership import refuse_gpu_operator_objects
from ..._fleet.pools import Pool, SpecEdit, read_policy, read_pools
from ..._health.readiness import readiness_conditions, warn_of_untolerated_taints
from ..._health.status import ReadyStatus, UnreadyStatus, status_steps
from ..._k8s.kinds import NAMESPACE, NVIDIA_DRIVER, Key
from ..._k8s.names import PREFIX
from ..._k8s.snapshot import POOLS, Snapshot
from ..._k8s.views import Node, manifest
from ..._operands.base.operand import Files, Operand
from ..._operands.base.placement import pod_placement
from ..._operands.config_maps import CONFIG_MAPS
from ..._operands.driver.daemon_set import DRIVER
from ..._operands.nfd import NFD
from ..._rollout.pending import PendingUpgrades
from ..common.driver_guard import DriverGuard
from ..common.namespace import required_namespace_labels
from ..common.pools import inactive_condition, record_valid_spec
from ..common.reconciler import Reconciler
from ..common.store import ResourceRequest, store_resource
from .idle_rollout import idle_only_daemon_sets, restart_pods_on_idle_nodes
from .kinds import POLICY_KINDS
from .warnings import (
    warn_of_cleared_faults,
    warn_of_missing_monitor_crd,
    warn_of_openshift_limits,
    warn_of_overruled_labels,
    warn_of_unmatched_patches,
    warn_of_unsupported_modules,
)

# A pool with this annotation came with the policy's file, and is deleted when the file no longer holds it.
_FROM_FILE = PREFIX + "stored-with-policy"


class PolicyReconciler(Reconciler):
    def __init__(
        self, request: ResourceRequest, snapshot: Snapshot, *, now: datetime, failures: Failures, key: Key
    ) -> None:
        resource = snapshot.get(key) or manifest(key.kind, key.name)
        edit = SpecEdit(request.spec, request.overlay, request.reset_defaults)
        policy = read_policy(snapshot, now, resource, request.namespace, edit, strict=request.strict)
        super().__init__(request, policy if request.spec is None else request.with_vault_marks(policy), failures)
        self._resource = resource
        self._kind = POLICY_KINDS[request.kind]

    def plan(self) -> Plan:
        """Install, update or uninstall, by the request's state and the resource's."""
        policy, state = self.policy, self.request.state
        if state == "absent" and not policy.stored:
            return self._uninstall()
        self.scope.snapshot.prefetch([Key(NAMESPACE, "", self.scope.namespace), *self.scope.queries])
        refuse_gpu_operator_objects(self.scope, policy.stored)
        if state == "absent" or (policy.is_being_deleted and state == "reconciled"):
            plan = self._uninstall()
            return plan if plan.steps else self._with_status(plan)
        if policy.is_being_deleted:
            raise RefusedError.because(
                Reason.TERMINATING,
                self.scope.owner,
                "it is being deleted, which cannot be undone.",
                "Finish that with state: absent or the uninstall playbook, then install again.",
            )
        return self._with_status(Plan.of(policy.problem)) if policy.problem else self.reconcile()

    def read_fleet(self) -> Fleet:
        request, stored = self.request, self.scope.snapshot.list(POOLS)
        in_file = dict(request.pools or {})
        if self._ignores_pool_selector:
            in_file[DEFAULT_POOL] = in_file[DEFAULT_POOL] | {"default": True, "nodeSelector": None}
        edits: dict[str, SpecEdit | None] = {
            name: SpecEdit(in_file.get(name), reset_defaults=request.reset_defaults)
            for name in (*(pool.name for pool in stored), *in_file)
        }
        if request.pools is not None:
            edits |= {pool.name: None for pool in stored if _FROM_FILE in pool.annotations and pool.name not in in_file}
        pools = read_pools(self.policy, edits, strict=request.strict and request.pools is not None)
        return Fleet(self.policy, [self._mark_as_from_file(pool) if pool.name in in_file else pool for pool in pools])

    def build_operands(self, fleet: Fleet, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
        return self._kind.operands(fleet, nodes)

    @property
    def _ignores_pool_selector(self) -> bool:
        """The chart v26.7 and release 0.1.0 ignore that value. Heeding it would take drivers from a pool of theirs."""
        if not (self.request.has_chart_pool and dig(self.request.pools, DEFAULT_POOL, "nodeSelector")):
            return False
        return bool(dig(self.scope.snapshot.get(Key(NVIDIA_DRIVER, "", DEFAULT_POOL)), "spec", "default"))

    def _mark_as_from_file(self, pool: Pool) -> Pool:
        pool = self.request.with_vault_marks(pool)
        return replace(pool, resource=pool.resource.with_metadata(annotations={_FROM_FILE: "true"}))

    def _uninstall(self) -> Plan:
        # Ansible compiles what a task imports for each run, and few runs uninstall.
        from .leftovers import remove_leftovers

        policy = replace(self.policy, is_being_deleted=True)
        guard = DriverGuard(Fleet(policy, read_pools(policy, {})), force=self.request.force)
        leftovers = Plan() if policy.stored else remove_leftovers(guard)
        rest = self._kind.uninstall(guard, self.request, self.failures)
        return in_stages([leftovers, rest]) if leftovers.is_unfinished else rest

    def _reports_on(self, pool: Pool) -> bool:
        return True

    def _store(self, fleet: Fleet) -> Plan:
        policy = self.policy
        namespace_labels = required_namespace_labels(
            self.scope.namespace,
            has_claims=bool(policy.gpu_cluster_spec),
            is_privileged=policy.spec.psa.enabled,
            is_openshift=bool(fleet.openshift),
        )
        plan = store_resource(policy, self._kind.crd(), type(policy.gpu_cluster_spec or policy.spec), namespace_labels)
        plan += super()._store(fleet)
        plan.sticky_warnings += [
            *policy.warnings,
            *warn_of_openshift_limits(fleet),
            *warn_of_missing_monitor_crd(fleet, self.request.spec),
        ]
        if self.request.reset_defaults:
            # Ansible compiles what a task imports for each run, and few runs need anything of a takeover.
            from ..takeover.summary import describe_reset

            plan.notes += describe_reset(fleet)
        if self._ignores_pool_selector:
            plan.sticky_warnings.append(
                f"driver.nvidiaDriverCRD.nodeSelector has no effect, since the NVIDIADriver {DEFAULT_POOL} already "
                "takes all nodes. To restrict it, set deployDefaultCR: false and put that NVIDIADriver into the file."
            )
        return plan

    def _written_config_maps(self) -> Mapping[str, Files]:
        return self.policy.spec.defined_config_maps

    def _reconcile_operands(self, guard: DriverGuard, nodes: Sequence[Node]) -> tuple[list[Operand], Plan]:
        fleet, policy, spec = guard.fleet, self.policy, self.policy.spec
        operands, work = self.build_operands(fleet, nodes)
        if fleet.policy is not policy:
            # A halt sets back only the driver and its files. An older validator could let the failed node pass.
            last_good = {operand.name: operand for operand in operands if operand.name in (DRIVER, CONFIG_MAPS)}
            wanted, work = self.build_operands(fleet.with_pools({policy.name: policy}), nodes)
            operands = [last_good.get(operand.name, operand) for operand in wanted]
        # The GPU Operator's drivers select on NFD's labels, which can vanish while NFD restarts, so they change first.
        exposed = [live.key for live in fleet.daemon_sets.values() if not pod_placement(live.pod_spec)]
        operands = [replace(operand, depends_on=exposed) if operand.name == NFD else operand for operand in operands]
        work += guard.reconcile(policy, operands, nodes, fleet.policy.spec.defined_config_maps)
        work += record_valid_spec(policy)
        work += restart_pods_on_idle_nodes(guard, idle_only_daemon_sets(policy, operands), work)
        work.sticky_warnings += warn_of_cleared_faults(self.scope, work)
        work.warnings += warn_if_nfd_labels_vanished(self.scope, spec)
        work.warnings += warn_of_overruled_labels(spec, operands, self.scope.owner)
        work.warnings += warn_of_unmatched_patches(policy.gpu_cluster_spec or spec, operands)
        work.warnings += warn_of_unsupported_modules(fleet, nodes)
        return operands, work

    def _report_pool(self, fleet: Fleet, pool: Pool, work: Plan) -> Plan:
        reported = replace(work, warnings=list(work.warnings))
        # Failing for one pool would keep a playbook from upgrading the others.
        reported.change_progress(Progress.FAILED, Progress.STALLED)
        if inactive := inactive_condition(fleet, pool):
            reported.warnings.append(str(inactive))
        return reported

    def _warn(self, fleet: Fleet, nodes: Sequence[Node], work: Plan) -> list[str]:
        return [
            *warn_of_uninspected_nodes(self.scope, work, nodes),
            *warn_of_unused_nfd_settings(self.scope, self.policy.spec),
            *warn_of_untolerated_taints(self.scope, work),
        ]

    def _check_operands(self, operands: Sequence[Operand], pending: PendingUpgrades, plan: Plan) -> list[Condition]:
        idle_only = idle_only_daemon_sets(self.policy, operands)
        return readiness_conditions(self.scope, operands, pending.undisturbed_nodes, plan.held, idle_only)

    def _finish(self, plan: Plan, nodes: Sequence[Node]) -> Plan:
        plan += plan_wait_for_nfd(self.scope, self.policy.spec)
        return self._with_status(plan, nodes)

    def _with_status(self, plan: Plan, nodes: Sequence[Node] = ()) -> Plan:
        if_ready = ReadyStatus()
        if plan.is_ready and not any(map(is_gpu_node, nodes)):
            if any(map(has_nfd_labels, nodes)):
                if_ready = ReadyStatus("NoGPUNodes", "No NVIDIA GPU was found on any node, so no operand runs.")
            else:
                if_ready = ReadyStatus("NFDLabelsMissing", "No node has NFD's labels, so no GPU can be found.")
            plan.warnings.append(if_ready.message)
        plan.steps += status_steps(self._resource, plan, self.scope, if_ready, UnreadyStatus())
        return plan
