"""This module joins what the hosts have reported with what the cluster and the stored rollouts say about them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches

from ..._api.rollout import Action
from ..._common.times import timestamp
from ..._engine.conditions import Condition, Reason, RefusedError
from ..._engine.plan import Step
from ..._fleet.gpu_inventory import MIG_CONFIG_LABEL, MIG_MANAGER, MIG_STATE_LABEL
from ..._fleet.node_labels import is_gpu_node
from ..._k8s.views import Node
from ..._operands.driver.daemon_set import DRIVER
from ..admission import PodAdmission
from ..fleet_state import ClusterState
from ..gpu_rollout.lifecycle import stored_rollout_for
from ..gpu_rollout.request import RolloutRequest
from ..gpu_rollout.rollout import HOST_ACTIONS, Rollout, nodes_due_for_host_work, read_rollouts
from ..node_state import NodeUpgradeState
from .adoption import is_left_by_format_1
from .lister import HostPodLister
from .memory import RunMemory
from .reports import Host
from .state import HostState
from .store import POOLS, HostStore
from .target import HostTarget, choose_target, most_common_previous, policy_in_cluster, policy_outside_cluster
from .work import HostStep, Work

_NOT_IN_RUN = Condition.held(Reason.HOST_NOT_IN_RUN, "", "still due, and not among the hosts of this run.")
_RUN_IS_ENDING = Condition.held(Reason.LEFT_FOR_NEXT_RUN, "", "left for the next run.")
_HAS_FAILED = Condition.held(
    Reason.UPGRADE_FAILED, "", "back in service after its failure.", "The next run tries it again."
)


class HostFleet:
    """One instance serves one plan."""

    def __init__(
        self,
        work: Work,
        hosts: Sequence[Host],
        cluster: ClusterState | None,
        store: HostStore,
        serial: int,
        secrets: Set[str],
        now: datetime,
        *,
        closed_rollouts: Set[str],
        replaces_aborted: bool,
    ) -> None:
        """The rollouts named in `closed_rollouts` count as finished, and `closing_steps` stores that."""
        self.work, self.cluster, self._store, self._serial, self._now = work, cluster, store, serial, now
        self._hosts = {host.planned_name: host for host in hosts}
        in_cluster = self._observe_cluster(cluster) if cluster else []
        outside = {*store.hosts}
        self.stored = [
            *(read_rollouts(cluster.fleet.scope.snapshot, [work.action]) if cluster else ()),
            *store.rollouts,
        ]
        self.closing_steps: list[Step] = []
        for index, rollout in enumerate(self.stored):
            if rollout.key.name in closed_rollouts and not rollout.is_finished:
                self.stored[index] = rollout.with_status(in_progress=[], finished_at=timestamp(now))
                self.closing_steps += self.stored[index].write_steps()
        absent = {
            node.name: (node, rollout.spec.pool)
            for rollout in self.stored
            if rollout.spec.pool in POOLS.values() and not rollout.is_finished
            if not (replaces_aborted and rollout.spec.state == "aborted")
            for node in store.absent_nodes(rollout)
        }
        store.nodes = {name: node for name, (node, _) in absent.items()} | store.nodes
        outside |= absent.keys()
        rebooted = self._hosts.keys() if work.reboot else ()
        self._lister = HostPodLister(in_cluster[0].pod_lister if in_cluster else None, hosts, outside, rebooted, now)
        pools = {host.name: POOLS[host.scheduler] for host in store.hosts.values()} | {
            name: pool for name, (_, pool) in absent.items()
        }
        self._nodes = [node for node in in_cluster if node.name not in outside]
        self._nodes += [self._outside_cluster(store.nodes[name], pool) for name, pool in pools.items()]
        self.targets = self._find_targets(secrets)
        self.stored = [rollout for rollout in self.stored if rollout.spec.pool in self.targets]

    def continued_rollouts(self, request: RolloutRequest) -> dict[str, Rollout]:
        """Return, by pool, the stored rollouts that the run goes on with. Asking for the work ends an aborted one."""
        current = {pool: stored_rollout_for(target, self.stored) for pool, target in self.targets.items()}
        return {
            pool: rollout
            for pool, rollout in current.items()
            if rollout and not (rollout.spec.state == "aborted" and request.asks_for_upgrade)
        }

    def nodes(self, request: RolloutRequest, memory: RunMemory) -> list[HostState]:
        rollouts = self.continued_rollouts(request)
        due = {name for rollout in rollouts.values() for name in rollout.status.due_hosts}
        done = {name for rollout in rollouts.values() for name in rollout.status.done_hosts} | memory.finished_earlier
        unwatched = {name for rollout in rollouts.values() for name in rollout.status.unwatched_hosts}
        failed = {
            failure.node
            for rollout in rollouts.values()
            for failure in rollout.status.failures
            if memory.retried_failures.get(failure.node) != failure.failed_at
        }
        elsewhere = self._due_for_other_playbook()
        admission = PodAdmission(self.cluster.fleet) if self.cluster else None
        states = []
        for node in self._nodes:
            host, rollout = self._hosts.get(node.name), rollouts.get(node.pool)
            target = self.targets.get(node.pool)
            steps = self.work.steps(self._mig_step(node, host)) if host else []
            is_due = node.name in due
            if host and not self.work.only_sets_state:
                is_new = _needs_driver(host) if self.work.is_driver else bool(steps) and node.name not in done
                is_due = (is_new or is_left_by_format_1(node, host, self.work)) and node.name not in memory.finished
            is_held = _is_held_by_quarantine(node, host)
            is_due = is_due and not is_held
            has_had_work = not is_due and (node.name in done or node.name in memory.finished)
            state = HostState.of(
                node,
                work=self.work,
                host=host,
                policy=target.policy if target else node.policy,
                pod_lister=self._lister,
                target=target.driver.checksum if target else "",
                steps=steps,
                is_due=is_due,
                is_done=has_had_work and not is_held,
                is_done_but_quarantined=has_had_work and is_held,
                is_due_elsewhere=node.needs_upgrade or node.name in elsewhere,
                position=host.position if host else 0,
                may_roll_back=bool(rollout and rollout.spec.rollback),
                is_run_ending=bool(memory.failure),
                pending_order=self._store.pending_order(node.name) if node.name in self._store.hosts else None,
                host_problem=self._host_problem(host) if host and not (is_held or node.name in unwatched) else None,
                inspector=node.inspector if is_gpu_node(node.manifest) else None,
                daemonset_outdated=None,
                incompatibility=None,
                unschedulable_reason=_denial(admission, node) if is_due and host and not node.is_in_progress else None,
            )
            states.append(
                replace(state, is_retried=True) if memory.retried_orders.get(node.name) == state.order_id else state
            )
            if is_due and (hold := self._hold_on(host, has_failed=node.name in failed, is_ending=bool(memory.failure))):
                self._lister.holds[node.name] = hold
        return states

    def _observe_cluster(self, cluster: ClusterState) -> list[NodeUpgradeState]:
        names = {name for name, host in self._hosts.items() if host.is_in_kubernetes}
        return cluster.observer().observe(cluster.nodes, names | nodes_due_for_host_work(cluster.fleet.scope.snapshot))

    def refuse_unknown_nodes(self) -> None:
        known = {node.name for node in self._nodes}
        for host in (host for name, host in self._hosts.items() if name not in known):
            names = [node.name for node in self.cluster.nodes] if self.cluster else []
            hint = "".join(f" Did you mean {name}?" for name in get_close_matches(host.node_name, names, 1))
            remediation = "Check the context, or set upgrade_node_name or upgrade_scheduler for that host."
            raise RefusedError.because(
                Reason.NOT_FOUND, host.name, f"the cluster has no node {host.node_name}.{hint}", remediation
            )

    def _outside_cluster(self, node: Node, pool: str) -> NodeUpgradeState:
        policy = policy_outside_cluster(self._serial)
        return NodeUpgradeState(
            node, pool, policy, None, self._lister, expects_driver=False, expects_validator=False, never_evicts=True
        )

    def _find_targets(self, secrets: Set[str]) -> dict[str, HostTarget]:
        hosts_by_pool, policies = defaultdict(list), {}
        taking_part = {name for name, host in self._hosts.items() if not host.is_excluded_by_quarantine}
        for node in (node for node in self._nodes if node.name in taking_part):
            hosts_by_pool[node.pool].append(self._hosts[node.name])
            policies[node.pool] = policy_in_cluster(node.policy, self._serial)
        targets = {}
        for name, hosts in hosts_by_pool.items():
            unfinished = [rollout for rollout in self.stored if rollout.spec.pool == name and not rollout.is_finished]
            pool = self.cluster.fleet.pools_by_name.get(name) if self.cluster else None
            if driver := choose_target(self.work, hosts, unfinished):
                targets[name] = HostTarget(
                    action=self.work.action,
                    pool_name=name,
                    name_suffix=pool.operand.removeprefix(DRIVER) if pool else f"-{name.lower()}",
                    policy=policies[name],
                    driver=driver,
                    previous_version=most_common_previous(hosts) if self.work.is_driver else "",
                    owner=self.cluster.owner if self.cluster and pool else None,
                    secrets=secrets,
                    now=self._now,
                )
        return targets

    def _due_for_other_playbook(self) -> set[str]:
        others: list[Action] = [action for action in HOST_ACTIONS if action != self.work.action]
        return nodes_due_for_host_work(self.cluster.fleet.scope.snapshot, others) if self.cluster else set()

    def _mig_step(self, node: NodeUpgradeState, host: Host) -> HostStep | None:
        """A MIG manager would undo a layout that the role applies, so where one runs, it is asked instead."""
        if not self.work.mig_config:
            return None
        if not has_mig_manager(node):
            return HostStep.MIG if host.role_plan and host.role_plan.pending else None
        labels = node.manifest.labels
        has_layout = (labels.get(MIG_CONFIG_LABEL), labels.get(MIG_STATE_LABEL)) == (self.work.mig_config, "success")
        return None if has_layout else HostStep.MIG_LABEL

    def _host_problem(self, host: Host) -> Condition | None:
        problem = next(iter(host.inspection.problems), None)
        return host.out_of_reach(self._now.timestamp()) or (host.inspection.as_condition(problem) if problem else None)

    def _hold_on(self, host: Host | None, *, has_failed: bool, is_ending: bool) -> Condition | None:
        if host is None:
            return _NOT_IN_RUN
        lost = host.out_of_reach(self._now.timestamp())
        if lost and not lost.is_retryable:
            return lost
        if has_failed:
            return _HAS_FAILED
        return _RUN_IS_ENDING if is_ending else None


def has_mig_manager(node: NodeUpgradeState) -> bool:
    return any(daemon_set.operand == MIG_MANAGER for daemon_set in node.pod_lister.paused_daemon_sets(node.manifest))


def _is_held_by_quarantine(node: NodeUpgradeState, host: Host | None) -> bool:
    if host is None:
        return node.is_held_by_quarantine
    return host.is_excluded_by_quarantine or (
        not host.is_under_repair and bool(node.quarantine or host.slurm_quarantine)
    )


def _needs_driver(host: Host) -> bool:
    """A change that disturbs nothing needs no drain. A marker on a host that is ready is out of date."""
    plan = host.role_plan
    if plan is None or plan.is_blocked:
        return False
    return (plan.pending and plan.disrupts) or bool(host.marker_at_start and not plan.was_ready)


def _denial(admission: PodAdmission | None, node: NodeUpgradeState) -> Condition | None:
    """A node must not be drained if the pods that it needs to return to service would be refused."""
    inspector = node.inspector
    if admission is None or inspector is None or not is_gpu_node(node.manifest):
        return None
    return admission.first_denial(
        node.pod_lister.paused_daemon_sets(node.manifest), node.name
    ) or admission.check_denial(node.pool, lambda: inspector.checks(node))
